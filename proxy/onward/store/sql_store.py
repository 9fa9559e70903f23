"""Loads and saves sessions, checkpoints, summaries and learned limits, on any `Database`.

Several processes may share one store. Each change to a session that other processes must notice gives the session a new
random *revision*. A checkpoint is written only if the revision is still the revision that its planner saw. That
serialises decisions across processes without a lock: the process that loses reloads the session and plans again.

A `key` in this module is `SessionIdentity.key`.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

import msgspec
from cachetools import LRUCache

from onward.compaction.checkpoint import Checkpoint, CheckpointRef, Summary
from onward.core.records import (
    MAX_CHECKPOINT_REFS,
    MAX_LOADED_SUMMARIES,
    Backoff,
    HistoryRef,
    LearnedLimits,
    SessionIdentity,
    SessionRecord,
)
from onward.errors import StoreError
from onward.store.backends.base import Database, Row, Statement
from onward.store.batch_statements import build_batch_statements, touch_session_statement
from onward.store.connection import StoreConnection, StoreOperation
from onward.store.live_messages import LiveUserMessages
from onward.store.liveness import current_process_name, is_process_gone
from onward.store.models import (
    Event,
    EventOutcome,
    PendingWrites,
    SessionRow,
    decode_checkpoint_layout,
    decode_record,
    decrypt_event,
    encode_record,
    encrypt_event,
)

T = TypeVar("T")
# The columns of `onward_sessions` that hold, in this order, a `SessionRecord`'s `backoff`, `supplied_state`,
# `pending_compaction` and `restored_user_text`.
SessionColumn = Literal["suppression", "supplied", "compact", "carried"]

EXPIRY_BATCH_SESSIONS = 20  # Sessions that are deleted in one transaction, so that calls can write in between.
CHECKPOINT_BATCH_ROWS = 50  # Checkpoints that are read at once. Each can take a megabyte.
TOMBSTONE_SECONDS = 86400.0  # How long a forgotten session is protected from calls that were in flight.
MAX_TRACKED_SESSIONS = 16_384  # This is more than one process has calls in flight.
MAX_CACHED_ERROR_MESSAGES = 1000  # The inspector can show this many of the latest, though they are not stored.
MAX_UNFINISHED_CALLS = 1000  # The newest of a session's unfinished calls that are listed.
REVISION_BYTES = 8

_SELECT_SESSION_ROW = (
    "SELECT s.revision, s.calls, s.baselines, l.data, f.forgotten FROM (SELECT 1) AS one "
    "LEFT JOIN onward_sessions s ON s.session = ? LEFT JOIN onward_limits l ON l.subject = ? "
    "LEFT JOIN onward_forgotten f ON f.session = ?"
)
_SELECT_SESSION_FIELDS = (
    "SELECT suppression, supplied, compact, carried, supplied_for, compact_for FROM onward_sessions WHERE session = ?"
)
_NO_SESSION_FIELDS = (None, None, None, None, None, None)
_SELECT_TOMBSTONES = (
    "SELECT session, forgotten FROM onward_forgotten f "
    "WHERE NOT EXISTS (SELECT 1 FROM onward_sessions s WHERE s.session = f.session)"
)
_UPSERT_TOMBSTONE = (
    "INSERT INTO onward_forgotten VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET forgotten = excluded.forgotten"
)
_DELETE_IF_REVIVED = (
    "DELETE FROM onward_sessions WHERE session = ? AND created = ? "
    "AND EXISTS (SELECT 1 FROM onward_forgotten f WHERE f.session = ? AND f.forgotten >= ?)"
)
_INSERT_CHECKPOINT = (
    "INSERT INTO onward_checkpoints (session, id, length, link, budget, created, has_handoff, data) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
)
_UPSERT_LIMITS = (
    "INSERT INTO onward_limits VALUES (?, ?, ?) "
    "ON CONFLICT (subject) DO UPDATE SET expires = excluded.expires, data = excluded.data"
)
# The time is tested twice, because a replica may serve a session between its selection and its deletion.
_DELETE_IDLE_SESSIONS = (
    "DELETE FROM onward_sessions WHERE updated < ? AND session IN "
    f"(SELECT session FROM onward_sessions WHERE updated < ? LIMIT {EXPIRY_BATCH_SESSIONS})"
)


class SqlStore(StoreConnection):
    """The store of all sessions. Every method that reads or writes may raise `StoreError`.

    `key` is the encryption key, and `records` is the setting `record`.

    Attributes:
        live_messages: The user's messages that are in this process's memory, for titles and search.
    """

    def __init__(self, database: Database, key: bytes | None = None, *, records: bool = False) -> None:
        super().__init__(database, key)
        self.live_messages = LiveUserMessages()
        self._stores_error_messages = records
        self._last_call_times: LRUCache[str, float] = LRUCache(MAX_TRACKED_SESSIONS)
        # The keys of this cache are a session's key and an event's time.
        self._error_messages: LRUCache[tuple[str, float], str] = LRUCache(MAX_CACHED_ERROR_MESSAGES)

    # Sessions

    async def load_session_row(self, identity: SessionIdentity, model_key: str) -> SessionRow:
        """Return what every call must check, in one query. An unknown session gives an empty row."""
        [row] = await self.lookup(_SELECT_SESSION_ROW, identity.key, model_key, identity.key)
        revision, calls, baselines, encoded_limits, forgotten = row
        limits = self.read_record(encoded_limits, LearnedLimits) if encoded_limits else None
        return SessionRow(revision or "", calls or 0, baselines or "", limits, forgotten)

    async def load_state(self, key: str) -> SessionRecord:
        """Return a session's stored state, with its newest summaries and references to its newest checkpoints."""
        rows = await self.fetch(_SELECT_SESSION_FIELDS, key)
        suppression, supplied, compact, carried, supplied_for, compact_for = rows[0] if rows else _NO_SESSION_FIELDS
        return SessionRecord(
            checkpoint_refs=await self._load_checkpoint_refs(key),
            summaries=await self._load_newest_summaries(key),
            backoff=self._read_optional(suppression, Backoff),
            supplied_state=self._read_optional(supplied, str, "supplied", key) or "",
            pending_compaction=self._read_optional(compact, str, "compact", key),
            restored_user_text=self._read_optional(carried, Summary, "carried", key),
            supplied_state_for=self._read_optional(supplied_for, list[HistoryRef]) or (),
            pending_compaction_for=self._read_optional(compact_for, list[HistoryRef]) or (),
        )

    async def load_legacy_pins(self, key: str) -> list[Sequence[HistoryRef]]:
        """Return the histories for which a session from before format 3 holds something that would be lost.

        Unnamed sessions were named in another way then, and a history keeps its old session only if it matches an item
        of this list. Each item has the histories that one checkpoint, summary or request applies to. The list is empty
        for a session that began later.
        """
        if not await self.fetch("SELECT 1 FROM onward_sessions WHERE session = ? AND is_former = 1", key):
            return []
        state = await self.load_state(key)
        pins: list[Sequence[HistoryRef]] = [[HistoryRef(ref.length, ref.link)] for ref in state.checkpoint_refs]
        pins += [[HistoryRef(summary.length, summary.link)] for summary in state.summaries]
        for histories in (state.supplied_state_for, state.pending_compaction_for):
            if any(history.length > 1 for history in histories):
                pins.append(histories)
        return pins

    async def set_session_field(
        self, identity: SessionIdentity, column: SessionColumn, value: Any, pins: Sequence[HistoryRef] = ()
    ) -> None:
        """Set one field of a session's state, or clear the field if `value` is None.

        `pins` limits supplied state or a pending compaction to certain histories, in a session that no client named.
        """
        # Supplied state comes from a client's own request, which may create a session. The rest comes from calls.
        if column != "supplied" and identity.key in await self._forgotten_during_calls():
            return
        updates = {"revision": _new_revision(), column: self._encode_session_field(identity.key, column, value)}
        if column in ("supplied", "compact"):
            updates[f"{column}_for"] = encode_record(pins) if pins else None
        assignments = ", ".join(f"{name} = ?" for name in updates)
        update = f"UPDATE onward_sessions SET {assignments} WHERE session = ?"
        now = time.time()
        statements = [touch_session_statement(identity, now), (update, [(*updates.values(), identity.key)])]
        if column == "supplied":  # Unlike everything else in the store, no later call could restore it.
            await self.write(statements)
            await self.sync()
        else:
            await self.write([*statements, *self._undo_revival([identity.key], now)])

    async def forget(self, key: str) -> bool:
        """Delete everything that is stored of a session, and return whether the session existed.

        A tombstone is left, so that a call in flight in any process cannot bring the session back.
        """
        statements: list[Statement] = [
            ("DELETE FROM onward_sessions WHERE session = ?", [(key,)]),
            (_UPSERT_TOMBSTONE, [(key, time.time())]),
        ]
        existed = await self.write(statements, guard=0)
        if existed:
            with contextlib.suppress(StoreError):
                await self.database.erase_deleted()
        return existed

    async def expire(self, idle_since: float) -> None:
        """Delete the sessions that have been idle since this time, along with lapsed limits and old tombstones."""
        now = time.time()
        await self._delete("DELETE FROM onward_limits WHERE expires < ?", now)
        await self._delete("DELETE FROM onward_forgotten WHERE forgotten < ?", now - TOMBSTONE_SECONDS)
        while await self._delete(_DELETE_IDLE_SESSIONS, idle_since, idle_since):
            pass
        # This runs on every sweep, since a reader may have kept the previous attempt from finishing.
        await self.database.erase_deleted()

    # Checkpoints and summaries

    async def load_checkpoint(self, key: str, checkpoint_id: str) -> Checkpoint | None:
        """Return one of a session's checkpoints, or None if the session has no checkpoint with this id."""
        rows = await self.fetch("SELECT data FROM onward_checkpoints WHERE session = ? AND id = ?", key, checkpoint_id)
        if not rows:
            return None
        return self.read_record(rows[0][0], Checkpoint, "checkpoint", key, checkpoint_id)

    async def load_checkpoint_layouts(self, key: str) -> dict[str, Checkpoint]:
        """Return all of a session's checkpoints by id, oldest first, with only the fields that decide their views."""
        query = (
            "SELECT number, id, data FROM onward_checkpoints WHERE session = ? AND number > ? ORDER BY number LIMIT ?"
        )
        layouts: dict[str, Checkpoint] = {}
        last_number = 0
        while rows := await self.fetch(query, key, last_number, CHECKPOINT_BATCH_ROWS):
            try:
                layouts |= await asyncio.to_thread(self._decode_layouts, key, rows)
            except ValueError as error:
                raise self._report_damaged_record() from error
            last_number = rows[-1][0]
        return layouts

    async def commit_checkpoint(self, identity: SessionIdentity, revision: str, checkpoint: Checkpoint) -> str | None:
        """Store a checkpoint if the session is still at `revision`, and return the session's new revision.

        If another process has changed the session since then, nothing is written and the result is None.
        """
        key = identity.key
        if key in await self._forgotten_during_calls():
            raise StoreError("the session has been forgotten")
        data = await asyncio.to_thread(self.encrypt_record, checkpoint, "checkpoint", key, checkpoint.id)
        has_handoff = int(checkpoint.handoff is not None)
        now = time.time()
        row = (
            key,
            checkpoint.id,
            checkpoint.length,
            checkpoint.link.hex(),
            checkpoint.budget,
            now,
            has_handoff,
            data,
        )
        new_revision = _new_revision()
        compare_and_swap = "UPDATE onward_sessions SET revision = ? WHERE session = ? AND revision = ?"
        statements: list[Statement] = [
            touch_session_statement(identity, now),
            (compare_and_swap, [(new_revision, key, revision)]),
            (_INSERT_CHECKPOINT, [row]),
            *self._undo_revival([key], now),
        ]
        if await self.write(statements, guard=1):
            return new_revision
        return None

    async def load_summaries(self, key: str) -> list[Summary]:
        """Return all of a session's summaries, oldest first."""
        rows = await self.fetch("SELECT data FROM onward_summaries WHERE session = ? ORDER BY number", key)
        return [self.read_record(data, Summary, "summary", key) for (data,) in rows]

    async def add_summary(self, key: str, summary: Summary, also: Sequence[Statement] = ()) -> bool:
        """Store a summary, end any back-off, and run the statements in `also`, all in one transaction.

        The result is False if the session has been forgotten in the meantime.
        """
        data = self.encrypt_record(summary, "summary", key)
        statements: list[Statement] = [
            ("UPDATE onward_sessions SET revision = ?, suppression = NULL WHERE session = ?", [(_new_revision(), key)]),
            ("INSERT INTO onward_summaries (session, data) VALUES (?, ?)", [(key, data)]),
            *also,
        ]
        if await self.write(statements, guard=0):
            return True
        if write_fault := self._active_faults.get(StoreOperation.WRITE):
            raise StoreError(write_fault)  # The session was not forgotten. Its row could never be written.
        return False

    # Calls and their events

    def note_call_started(self, key: str, started_at: float) -> None:
        """Remember when this process began a session's latest call, to compare with the session's tombstone."""
        self._last_call_times[key] = started_at

    async def write_batch(self, batch: Mapping[SessionIdentity, PendingWrites]) -> None:
        """Store the pending writes of several sessions in one transaction."""
        forgotten = await self._forgotten_during_calls()
        entries = [(identity, writes) for identity, writes in batch.items() if identity.key not in forgotten]
        entries.sort(key=lambda entry: entry[0].key)  # Replicas lock rows in the same order, and so cannot deadlock.
        now = time.time()
        statements = build_batch_statements(entries, self.cipher, self._encode_event, now)
        await self.write([*statements, *self._undo_revival([identity.key for identity, _ in entries], now)])

    async def was_answered(self, key: str, fingerprint: str) -> bool:
        """Return whether the provider has answered the history that has this fingerprint."""
        return bool(await self.fetch("SELECT 1 FROM onward_answered WHERE session = ? AND mark = ?", key, fingerprint))

    async def load_unfinished_calls(self, key: str) -> list[Event]:
        """Return a session's calls that have not ended, oldest first. A call whose process is gone is `INTERRUPTED`."""
        query = "SELECT data, process, heard FROM onward_unfinished WHERE session = ? ORDER BY began DESC LIMIT ?"
        calls = []
        for data, process_name, last_heartbeat in reversed(await self.fetch(query, key, MAX_UNFINISHED_CALLS)):
            call = self.decode_event(data, key)
            if is_process_gone(process_name, last_heartbeat):
                call.outcome = EventOutcome.INTERRUPTED.value
            else:
                call.outcome = EventOutcome.PENDING.value
            calls.append(call)
        return calls

    async def heartbeat(self) -> None:
        """Record that this process's unfinished calls are still going on."""
        process_name = current_process_name()
        if await self.fetch("SELECT 1 FROM onward_unfinished WHERE process = ? LIMIT 1", process_name):
            update = "UPDATE onward_unfinished SET heard = ? WHERE process = ?"
            await self.write([(update, [(time.time(), process_name)])])

    def decode_event(self, text: str, key: str) -> Event:
        """Decode a stored event of a session. Its error message comes from memory if the message was not stored."""
        try:
            event = decrypt_event(decode_record(text, Event), key, self.cipher)
        except ValueError as error:
            raise self._report_damaged_record() from error
        if not event.message:
            event.message = self._error_messages.get((key, event.at), "")
        return event

    def thread_task(self, key: str, thread_id: str, stored_task: str | None) -> str | None:
        """Return the start of a thread's first request, from its column `task` or else from memory."""
        if stored_task:
            return self.read_record(stored_task, str, "task", key, thread_id)
        return self.live_messages.task(key, thread_id) or None

    # Limits that were learned from providers' errors

    async def save_limits(self, model_key: str, limits: LearnedLimits) -> None:
        """Store what has been learned about one model, replacing what was known before."""
        await self.write([(_UPSERT_LIMITS, [(model_key, limits.expires, encode_record(limits))])])

    async def load_limits(self) -> list[LearnedLimits]:
        """Return every model's learned limits that have not expired, with the soonest to expire first."""
        rows = await self.fetch("SELECT data FROM onward_limits WHERE expires >= ? ORDER BY expires", time.time())
        return [self.read_record(data, LearnedLimits) for (data,) in rows]

    async def clear_limits(self) -> None:
        """Delete all learned limits."""
        await self.write([("DELETE FROM onward_limits", [()])])

    # Helpers

    async def _load_checkpoint_refs(self, key: str) -> list[CheckpointRef]:
        query = "SELECT id, length, link, budget FROM onward_checkpoints WHERE session = ? ORDER BY number DESC LIMIT ?"
        rows = await self.fetch(query, key, MAX_CHECKPOINT_REFS)
        return [
            CheckpointRef(checkpoint_id, length, bytes.fromhex(prefix_hash), budget)
            for checkpoint_id, length, prefix_hash, budget in reversed(rows)
        ]

    async def _load_newest_summaries(self, key: str) -> list[Summary]:
        query = "SELECT data FROM onward_summaries WHERE session = ? ORDER BY number DESC LIMIT ?"
        rows = await self.fetch(query, key, MAX_LOADED_SUMMARIES)
        return [self.read_record(data, Summary, "summary", key) for (data,) in reversed(rows)]

    def _read_optional(self, text: str | None, kind: type[T], *context: str) -> T | None:
        if not text:
            return None
        return self.read_record(text, kind, *context)

    def _decode_layouts(self, key: str, rows: Sequence[Row]) -> dict[str, Checkpoint]:
        return {
            checkpoint_id: decode_checkpoint_layout(self.cipher.decrypt(data, "checkpoint", key, checkpoint_id))
            for _, checkpoint_id, data in rows
        }

    def _encode_session_field(self, key: str, column: SessionColumn, value: Any) -> str | None:
        if value is None:
            return None
        if column == "suppression":  # This is the only one of these columns that holds no user's text.
            return encode_record(value)
        return self.encrypt_record(value, column, key)

    def _encode_event(self, event: Event, key: str) -> str:
        """Encode an event. A provider's error message may quote the request, so it is stored only under `record`."""
        if event.message and not self._stores_error_messages:
            self._error_messages[key, event.at] = event.message
            event = msgspec.structs.replace(event, message="")
        return encode_record(encrypt_event(event, key, self.cipher))

    async def _forgotten_during_calls(self) -> set[str]:
        """Return the sessions that were forgotten after this process began their latest call, and are still absent."""
        rows = await self.lookup(_SELECT_TOMBSTONES)
        return {key for key, forgotten_at in rows if forgotten_at >= self._last_call_times.get(key, math.inf)}

    def _undo_revival(self, keys: Sequence[str], created: float) -> list[Statement]:
        """Return the statements that must end a transaction which writes for calls, and creates sessions at this time.

        A session can be forgotten between `_forgotten_during_calls` and the transaction. The transaction then creates
        the session's row anew, and these statements delete that row again, with everything that refers to it.
        """
        rows = [(key, created, key, self._last_call_times[key]) for key in keys if key in self._last_call_times]
        return [(_DELETE_IF_REVIVED, rows)] if rows else []

    async def _delete(self, sql: str, *values: Any) -> bool:
        """Run a deletion, and return whether it deleted any row."""
        return await self.write([(sql, [values])], guard=0)


def _new_revision() -> str:
    return secrets.token_hex(REVISION_BYTES)
