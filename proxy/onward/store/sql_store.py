"""Sessions, checkpoints and summaries, on any `Database`.

Each change to a session that other processes must notice gives it a new random revision. A checkpoint is written
only if the revision is still the one that its planner saw, which serialises decisions across processes without
a lock.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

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
from onward.store import batch_statements as activities
from onward.store.backends.base import Database, Row, Statement
from onward.store.connection import StoreConnection
from onward.store.live_messages import LiveUserMessages
from onward.store.liveness import is_process_gone, this_process
from onward.store.models import (
    INTERRUPTED,
    Event,
    PendingWrites,
    SessionRow,
    decode_record,
    decode_shown,
    encode_record,
    with_message,
)

Column = Literal["suppression", "supplied", "compact", "carried"]
EXPIRE_BATCH = 20  # sessions in one transaction, so that calls can write in between
FORGOTTEN_SECONDS = 86400.0  # for which no call that was in flight can bring a session back
NOTED_SESSIONS = 16_384  # more than one process has calls in flight
HELD_ERROR_MESSAGES = 1000  # the latest, which the inspector can show
MAX_UNFINISHED_CALLS = 1000
CHECKPOINT_BATCH = 50

_SESSION_ROW = (
    "SELECT s.revision, s.calls, s.baselines, l.data, f.forgotten FROM (SELECT 1) AS one "
    "LEFT JOIN onward_sessions s ON s.session = ? LEFT JOIN onward_limits l ON l.subject = ? "
    "LEFT JOIN onward_forgotten f ON f.session = ?"
)
_FORGOTTEN = (
    "SELECT session, forgotten FROM onward_forgotten f "
    "WHERE NOT EXISTS (SELECT 1 FROM onward_sessions s WHERE s.session = f.session)"
)
_NOTE_FORGOTTEN = (
    "INSERT INTO onward_forgotten VALUES (?, ?) ON CONFLICT (session) DO UPDATE SET forgotten = excluded.forgotten"
)
_TOUCH = (
    "INSERT INTO onward_sessions (session, scope, name, created, updated, calls, baselines) "
    "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session) DO UPDATE SET updated = excluded.updated, "
    "calls = onward_sessions.calls + excluded.calls, "
    "baselines = coalesce(excluded.baselines, onward_sessions.baselines)"
)


class SqlStore(StoreConnection):
    def __init__(self, database: Database, key: bytes | None = None, *, records: bool = False) -> None:
        super().__init__(database, key)
        self.live_messages = LiveUserMessages()
        self._records = records
        self._last_calls: LRUCache[str, float] = LRUCache(NOTED_SESSIONS)
        self._error_messages: LRUCache[tuple[str, float], str] = LRUCache(HELD_ERROR_MESSAGES)

    def decode_event(self, text: str, key: str) -> Event:
        """Decode a stored event of the session `key`."""
        try:
            event = with_message(decode_record(text, Event), key, self.cipher.decrypt)
        except ValueError as error:
            raise self._damaged() from error
        event.message = event.message or self._error_messages.get((key, event.at), "")
        return event

    def _encoded_event(self, event: Event, key: str) -> str:
        """Encode an event. A provider's error message may quote the request, so only `record` stores it."""
        if event.message and not self._records:
            self._error_messages[key, event.at] = event.message
            event = msgspec.structs.replace(event, message="")
        return encode_record(with_message(event, key, self.cipher.encrypt))

    def thread_task(self, key: str, thread: str, stored: str | None) -> str | None:
        """Return the start of a thread's first request, from its column `stored` or else from memory."""
        if stored:
            return self.read_record(stored, str, "task", key, thread)
        return self.live_messages.task(key, thread) or None

    async def load_unfinished_calls(self, key: str) -> list[Event]:
        """Oldest first. One whose process is gone has the outcome `interrupted`."""
        query = "SELECT data, process, heard FROM onward_unfinished WHERE session = ? ORDER BY began DESC LIMIT ?"
        events = []
        for data, process, heard in reversed(await self.fetch(query, key, MAX_UNFINISHED_CALLS)):
            events.append(event := self.decode_event(data, key))
            event.outcome = INTERRUPTED if is_process_gone(process, heard) else ""
        return events

    async def heartbeat(self) -> None:
        """Notes that this process's unfinished calls go on."""
        if await self.fetch("SELECT 1 FROM onward_unfinished WHERE process = ? LIMIT 1", this_process()):
            await self.write(
                [("UPDATE onward_unfinished SET heard = ? WHERE process = ?", [(time.time(), this_process())])]
            )

    async def load_session_row(self, identity: SessionIdentity, subject: str) -> SessionRow:
        [(revision, calls, baselines, limits, forgotten)] = await self.peek(
            _SESSION_ROW, identity.key, subject, identity.key
        )
        learned = self.read_record(limits, LearnedLimits) if limits else None
        return SessionRow(revision or "", calls or 0, baselines or "", learned, forgotten)

    async def load_state(self, key: str) -> SessionRecord:
        columns = "suppression, supplied, compact, carried, supplied_for, compact_for"
        row = await self.fetch(f"SELECT {columns} FROM onward_sessions WHERE session = ?", key)
        suppression, supplied, compact, carried, *pins = row[0] if row else [None] * 6
        newest = "WHERE session = ? ORDER BY number DESC LIMIT ?"
        heads = await self.fetch(
            f"SELECT id, length, link, budget FROM onward_checkpoints {newest}", key, MAX_CHECKPOINT_REFS
        )
        summaries = await self.fetch(f"SELECT data FROM onward_summaries {newest}", key, MAX_LOADED_SUMMARIES)
        return SessionRecord(
            [CheckpointRef(id, length, bytes.fromhex(link), budget) for id, length, link, budget in reversed(heads)],
            [self.read_record(data, Summary, "summary", key) for (data,) in reversed(summaries)],
            self.read_record(suppression, Backoff) if suppression else None,
            self.read_record(supplied, str, "supplied", key) if supplied else "",
            self.read_record(compact, str, "compact", key) if compact else None,
            self.read_record(carried, Summary, "carried", key) if carried else None,
            *(self.read_record(each, list[HistoryRef]) if each else () for each in pins),
        )

    async def load_legacy_pins(self, key: str) -> list[Sequence[HistoryRef]]:
        """The histories of which a session has anything to lose. Empty unless an earlier release began it."""
        if not await self.fetch("SELECT 1 FROM onward_sessions WHERE session = ? AND is_former = 1", key):
            return []
        state = await self.load_state(key)
        made: list[CheckpointRef | Summary] = [*state.checkpoint_refs, *state.summaries]
        ordered = (
            each
            for each in (state.supplied_state_for, state.pending_compaction_for)
            if any(pin.length > 1 for pin in each)
        )
        return [*([HistoryRef(each.length, each.link)] for each in made), *ordered]

    async def load_summaries(self, key: str) -> list[Summary]:
        rows = await self.fetch("SELECT data FROM onward_summaries WHERE session = ? ORDER BY number", key)
        return [self.read_record(data, Summary, "summary", key) for (data,) in rows]

    async def load_checkpoint(self, key: str, id: str) -> Checkpoint | None:
        rows = await self.fetch("SELECT data FROM onward_checkpoints WHERE session = ? AND id = ?", key, id)
        return self.read_record(rows[0][0], Checkpoint, "checkpoint", key, id) if rows else None

    async def load_checkpoint_layouts(self, key: str) -> dict[str, Checkpoint]:
        """All of a session's by id, oldest first, with only what they put into a view."""
        query = (
            "SELECT number, id, data FROM onward_checkpoints WHERE session = ? AND number > ? ORDER BY number LIMIT ?"
        )
        found, after = dict[str, Checkpoint](), 0

        def read(rows: Sequence[Row]) -> dict[str, Checkpoint]:
            return {id: decode_shown(self.cipher.decrypt(data, "checkpoint", key, id)) for _, id, data in rows}

        while rows := await self.fetch(query, key, after, CHECKPOINT_BATCH):
            try:
                found, after = found | await asyncio.to_thread(read, rows), rows[-1][0]
            except ValueError as error:
                raise self._damaged() from error
        return found

    async def commit_checkpoint(self, identity: SessionIdentity, revision: str, checkpoint: Checkpoint) -> str | None:
        """The session's new revision, or None if it has changed since `revision` and nothing was written."""
        new, key = secrets.token_hex(8), identity.key
        if key in await self._forgotten_meanwhile():
            raise StoreError("the session has been forgotten")
        head = (checkpoint.id, checkpoint.length, checkpoint.link.hex(), checkpoint.budget)
        row = (
            key,
            *head,
            time.time(),
            int(checkpoint.handoff is not None),
            await asyncio.to_thread(self.encrypt_record, checkpoint, "checkpoint", key, checkpoint.id),
        )
        columns = "session, id, length, link, budget, created, has_handoff, data"
        statements: list[Statement] = [
            (_TOUCH, [_touch(identity)]),
            ("UPDATE onward_sessions SET revision = ? WHERE session = ? AND revision = ?", [(new, key, revision)]),
            (f"INSERT INTO onward_checkpoints ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [row]),
        ]
        return new if await self.write(statements, guard=1) else None

    async def add_summary(self, key: str, summary: Summary, also: Sequence[Statement] = ()) -> bool:
        """Ends any suppression. False if the session was forgotten meanwhile."""
        revise = "UPDATE onward_sessions SET revision = ?, suppression = NULL WHERE session = ?"
        insert = "INSERT INTO onward_summaries (session, data) VALUES (?, ?)"
        statements = [
            (revise, [(secrets.token_hex(8), key)]),
            (insert, [(key, self.encrypt_record(summary, "summary", key))]),
            *also,
        ]
        is_added = await self.write(statements, guard=0)
        if not is_added and "write" in self._failing:  # not forgotten: the session could never be written
            raise StoreError(self._failing["write"])
        return is_added

    async def set_session_field(
        self, identity: SessionIdentity, column: Column, value: Any, pins: Sequence[HistoryRef] = ()
    ) -> None:
        if column != "supplied" and identity.key in await self._forgotten_meanwhile():
            return
        text = encode_record(value) if column == "suppression" else self.encrypt_record(value, column, identity.key)
        values = {"revision": secrets.token_hex(8), column: None if value is None else text}
        if column in ("supplied", "compact"):
            values[f"{column}_for"] = encode_record(pins) if pins else None
        update = f"UPDATE onward_sessions SET {' = ?, '.join(values)} = ? WHERE session = ?"
        await self.write([(_TOUCH, [_touch(identity)]), (update, [(*values.values(), identity.key)])])
        if column == "supplied":  # unlike all else in the store, no later call can restore it
            await self.sync()

    async def save_limits(self, subject: str, limits: LearnedLimits) -> None:
        upsert = (
            "INSERT INTO onward_limits VALUES (?, ?, ?) "
            "ON CONFLICT (subject) DO UPDATE SET expires = excluded.expires, data = excluded.data"
        )
        await self.write([(upsert, [(subject, limits.expires, encode_record(limits))])])

    async def load_limits(self) -> list[LearnedLimits]:
        rows = await self.fetch("SELECT data FROM onward_limits WHERE expires >= ? ORDER BY expires", time.time())
        return [self.read_record(data, LearnedLimits) for (data,) in rows]

    async def clear_limits(self) -> int:
        """Deletes all learned limits, and says how many still held."""
        held = await self.fetch("SELECT 1 FROM onward_limits WHERE expires >= ?", time.time())
        await self.write([("DELETE FROM onward_limits", [()])])
        return len(held)

    async def was_answered(self, key: str, mark: str) -> bool:
        return bool(await self.fetch("SELECT 1 FROM onward_answered WHERE session = ? AND mark = ?", key, mark))

    async def write_batch(self, batch: Mapping[SessionIdentity, PendingWrites]) -> None:
        gone = await self._forgotten_meanwhile()
        entries = [entry for entry in batch.items() if entry[0].key not in gone]
        entries.sort(key=lambda entry: entry[0].key)  # one order, so that replicas cannot deadlock
        statements = activities.statements(entries, self.cipher, self._encoded_event)
        await self.write([(_TOUCH, [_touch(*entry) for entry in entries]), *statements])

    def note_call(self, key: str, at: float) -> None:
        self._last_calls[key] = at

    async def _forgotten_meanwhile(self) -> set[str]:
        """Sessions that were forgotten after this process began its last call of them, and that have not come back."""
        rows = await self.peek(_FORGOTTEN)
        return {key for key, at in rows if at >= self._last_calls.get(key, math.inf)}

    async def forget(self, key: str) -> bool:
        delete = "DELETE FROM onward_sessions WHERE session = ?"
        existed = await self.write([(delete, [(key,)]), (_NOTE_FORGOTTEN, [(key, time.time())])], guard=0)
        if existed:
            with contextlib.suppress(StoreError):
                await self.database.erase_deleted()
        return existed

    async def expire(self, idle_since: float) -> None:
        await self.write([("DELETE FROM onward_limits WHERE expires < ?", [(time.time(),)])], guard=0)
        long_ago = time.time() - FORGOTTEN_SECONDS
        await self.write([("DELETE FROM onward_forgotten WHERE forgotten < ?", [(long_ago,)])], guard=0)
        idle = f"SELECT session FROM onward_sessions WHERE updated < ? LIMIT {EXPIRE_BATCH}"
        # Tested twice, because a replica may serve the session between the selection and the deletion.
        delete = f"DELETE FROM onward_sessions WHERE updated < ? AND session IN ({idle})"
        while await self.write([(delete, [(idle_since, idle_since)])], guard=0):
            pass
        await self.database.erase_deleted()  # on every sweep, since a reader may have kept the last from finishing


def _touch(identity: SessionIdentity, activity: PendingWrites | None = None) -> Row:
    now, activity = time.time(), activity or PendingWrites()
    baselines = encode_record(activity.baselines) if activity.baselines else None
    return identity.key, identity.scope, identity.name, now, now, activity.calls, baselines
