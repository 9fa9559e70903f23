"""Sessions, checkpoints and summaries, on any `Database`.

Each change to a session that other processes must notice gives it a new random revision. A checkpoint is written
only if the revision is still the one that its planner saw, which serialises decisions across processes without
a lock.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
from cachetools import LRUCache

from onward.compaction.checkpoint import Checkpoint, Head, Summary
from onward.core.state import MOST_HEADS, MOST_SUMMARIES, Limits, Pin, State, Suppression
from onward.store import activity as activities
from onward.store.access import Access
from onward.store.database import Database, Row, Statement, StoreError
from onward.store.held_words import HeldWords
from onward.store.processes import is_gone, this_process
from onward.store.records import (
    INTERRUPTED,
    Activity,
    Event,
    Identity,
    SessionRow,
    decode,
    decode_shown,
    encode,
    with_message,
)

Column = Literal["suppression", "supplied", "compact", "carried"]
EXPIRE_BATCH = 20  # sessions in one transaction, so that calls can write in between
FORGOTTEN_SECONDS = 86400.0  # for which no call that was in flight can bring a session back
NOTED_SESSIONS = 16_384  # more than one process has calls in flight
HELD_ERROR_MESSAGES = 1000  # the latest, which the inspector can show
MOST_UNFINISHED = 1000
CHECKPOINT_BATCH = 50

_NAMES = json.JSONEncoder(separators=(",", ":"))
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


class Store(Access):
    def __init__(self, database: Database, key: bytes | None = None, *, records: bool = False) -> None:
        super().__init__(database, key)
        self.held_words = HeldWords()
        self._records = records
        self._last_calls: LRUCache[str, float] = LRUCache(NOTED_SESSIONS)
        self._error_messages: LRUCache[tuple[str, float], str] = LRUCache(HELD_ERROR_MESSAGES)

    def event(self, text: str, key: str) -> Event:
        """Decode a stored event of the session `key`."""
        try:
            event = with_message(decode(text, Event), key, self.seal.open)
        except ValueError as error:
            raise self._damaged() from error
        event.message = event.message or self._error_messages.get((key, event.at), "")
        return event

    def _encoded_event(self, event: Event, key: str) -> str:
        """Encode an event. A provider's error message may quote the request, so only `record` stores it."""
        if event.message and not self._records:
            self._error_messages[key, event.at] = event.message
            event = msgspec.structs.replace(event, message="")
        return encode(with_message(event, key, self.seal.close))

    def task(self, key: str, thread: str, stored: str | None) -> str | None:
        """Return the start of a thread's first request, from its column `stored` or else from memory."""
        if stored:
            return self.decoded(stored, str, "task", key, thread)
        return self.held_words.task(key, thread) or None

    async def unfinished(self, key: str) -> list[Event]:
        """Oldest first. One whose process is gone has the outcome `interrupted`."""
        query = "SELECT data, process, heard FROM onward_unfinished WHERE session = ? ORDER BY began DESC LIMIT ?"
        events = []
        for data, process, heard in reversed(await self.fetch(query, key, MOST_UNFINISHED)):
            events.append(event := self.event(data, key))
            event.outcome = INTERRUPTED if is_gone(process, heard) else ""
        return events

    async def beat(self) -> None:
        """Notes that this process's unfinished calls go on."""
        if await self.fetch("SELECT 1 FROM onward_unfinished WHERE process = ? LIMIT 1", this_process()):
            await self.write(
                [("UPDATE onward_unfinished SET heard = ? WHERE process = ?", [(time.time(), this_process())])]
            )

    async def session_row(self, identity: Identity, subject: str) -> SessionRow:
        [(revision, calls, baselines, limits, forgotten)] = await self.peek(
            _SESSION_ROW, identity.key, subject, identity.key
        )
        learned = self.decoded(limits, Limits) if limits else None
        return SessionRow(revision or "", calls or 0, baselines or "", learned, forgotten)

    async def state(self, key: str) -> State:
        columns = "suppression, supplied, compact, carried, supplied_for, compact_for"
        row = await self.fetch(f"SELECT {columns} FROM onward_sessions WHERE session = ?", key)
        suppression, supplied, compact, carried, *pins = row[0] if row else [None] * 6
        newest = "WHERE session = ? ORDER BY number DESC LIMIT ?"
        heads = await self.fetch(f"SELECT id, length, link, budget FROM onward_checkpoints {newest}", key, MOST_HEADS)
        summaries = await self.fetch(f"SELECT data FROM onward_summaries {newest}", key, MOST_SUMMARIES)
        return State(
            [Head(id, length, bytes.fromhex(link), budget) for id, length, link, budget in reversed(heads)],
            [self.decoded(data, Summary, "summary", key) for (data,) in reversed(summaries)],
            self.decoded(suppression, Suppression) if suppression else None,
            self.decoded(supplied, str, "supplied", key) if supplied else "",
            self.decoded(compact, str, "compact", key) if compact else None,
            self.decoded(carried, Summary, "carried", key) if carried else None,
            *(self.decoded(each, list[Pin]) if each else () for each in pins),
        )

    async def former_pins(self, key: str) -> list[Sequence[Pin]]:
        """The histories of which a session has anything to lose. Empty unless an earlier release began it."""
        if not await self.fetch("SELECT 1 FROM onward_sessions WHERE session = ? AND is_former = 1", key):
            return []
        state = await self.state(key)
        made: list[Head | Summary] = [*state.heads, *state.summaries]
        ordered = (each for each in (state.supplied_for, state.compact_for) if any(pin.length > 1 for pin in each))
        return [*([Pin(each.length, each.link)] for each in made), *ordered]

    async def summaries(self, key: str) -> list[Summary]:
        rows = await self.fetch("SELECT data FROM onward_summaries WHERE session = ? ORDER BY number", key)
        return [self.decoded(data, Summary, "summary", key) for (data,) in rows]

    async def checkpoint(self, key: str, id: str) -> Checkpoint | None:
        rows = await self.fetch("SELECT data FROM onward_checkpoints WHERE session = ? AND id = ?", key, id)
        return self.decoded(rows[0][0], Checkpoint, "checkpoint", key, id) if rows else None

    async def shown_by_checkpoints(self, key: str) -> dict[str, Checkpoint]:
        """All of a session's by id, oldest first, with only what they put into a view."""
        query = (
            "SELECT number, id, data FROM onward_checkpoints WHERE session = ? AND number > ? ORDER BY number LIMIT ?"
        )
        found, after = dict[str, Checkpoint](), 0

        def read(rows: Sequence[Row]) -> dict[str, Checkpoint]:
            return {id: decode_shown(self.seal.open(data, "checkpoint", key, id)) for _, id, data in rows}

        while rows := await self.fetch(query, key, after, CHECKPOINT_BATCH):
            try:
                found, after = found | await asyncio.to_thread(read, rows), rows[-1][0]
            except ValueError as error:
                raise self._damaged() from error
        return found

    async def commit(self, identity: Identity, revision: str, checkpoint: Checkpoint) -> str | None:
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
            await asyncio.to_thread(self.sealed, checkpoint, "checkpoint", key, checkpoint.id),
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
            (insert, [(key, self.sealed(summary, "summary", key))]),
            *also,
        ]
        is_added = await self.write(statements, guard=0)
        if not is_added and "write" in self._failing:  # not forgotten: the session could never be written
            raise StoreError(self._failing["write"])
        return is_added

    async def put(self, identity: Identity, column: Column, value: Any, pins: Sequence[Pin] = ()) -> None:
        if column != "supplied" and identity.key in await self._forgotten_meanwhile():
            return
        text = encode(value) if column == "suppression" else self.sealed(value, column, identity.key)
        values = {"revision": secrets.token_hex(8), column: None if value is None else text}
        if column in ("supplied", "compact"):
            values[f"{column}_for"] = encode(pins) if pins else None
        update = f"UPDATE onward_sessions SET {' = ?, '.join(values)} = ? WHERE session = ?"
        await self.write([(_TOUCH, [_touch(identity)]), (update, [(*values.values(), identity.key)])])
        if column == "supplied":  # unlike all else in the store, no later call can restore it
            await self.sync()

    async def learn(self, subject: str, limits: Limits) -> None:
        upsert = (
            "INSERT INTO onward_limits VALUES (?, ?, ?) "
            "ON CONFLICT (subject) DO UPDATE SET expires = excluded.expires, data = excluded.data"
        )
        await self.write([(upsert, [(subject, limits.expires, encode(limits))])])

    async def learned(self) -> list[Limits]:
        rows = await self.fetch("SELECT data FROM onward_limits WHERE expires >= ? ORDER BY expires", time.time())
        return [self.decoded(data, Limits) for (data,) in rows]

    async def unlearn(self) -> int:
        """Deletes all learned limits, and says how many still held."""
        held = await self.fetch("SELECT 1 FROM onward_limits WHERE expires >= ?", time.time())
        await self.write([("DELETE FROM onward_limits", [()])])
        return len(held)

    async def was_answered(self, key: str, mark: str) -> bool:
        return bool(await self.fetch("SELECT 1 FROM onward_answered WHERE session = ? AND mark = ?", key, mark))

    async def record(self, batch: Mapping[Identity, Activity]) -> None:
        gone = await self._forgotten_meanwhile()
        entries = [entry for entry in batch.items() if entry[0].key not in gone]
        entries.sort(key=lambda entry: entry[0].key)  # one order, so that replicas cannot deadlock
        statements = activities.statements(entries, self.seal, self._encoded_event)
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


def subject_of(*names: str) -> str:
    """A key of fixed size and plain letters, for names that a client chose."""
    return hashlib.sha256(_NAMES.encode(names).encode()).hexdigest()[:32]


def _touch(identity: Identity, activity: Activity | None = None) -> Row:
    now, activity = time.time(), activity or Activity()
    baselines = encode(activity.baselines) if activity.baselines else None
    return identity.key, identity.scope, identity.name, now, now, activity.calls, baselines
