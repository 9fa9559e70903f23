"""The store as the API and the command line show it. The keys of these dicts are a public format.

They hold session names and conversation text, so they are for the admin alone. Every
function may raise StoreError. A `cursor` is the `next` of the page before; one that no page gave raises
BadCursor.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from onward.compaction.checkpoint import Action
from onward.core.records import Backoff, SessionIdentity
from onward.store.backends.base import Row
from onward.store.explanations import explain_outcome, pause
from onward.store.models import INTERRUPTED, Event, EventKind
from onward.store.queries import threads as conversations
from onward.store.queries.checkpoints import (
    _reason,
)
from onward.store.queries.events import (
    iter_events,
)
from onward.store.queries.paging import DEFAULT_PAGE_SIZE, BadCursorError
from onward.store.queries.responses import EventInfo
from onward.store.queries.threads import MAIN_FIRST, list_threads
from onward.store.sql_store import SqlStore
from onward.store.stats import SessionStats

MOST_CHECKPOINTS = 1000  # the newest of a session that are listed
SUMMARY_TIMEOUT = 300.0  # seconds after which a summary that never ended is taken to have died with its process

_LAST = "(SELECT data FROM onward_events e WHERE e.session = s.session AND e.kind {} ORDER BY number DESC LIMIT 1)"
_LATEST = ", ".join(map(_LAST.format, ("= 'call'", "<> 'call'", "= 'summary'")))
_WITHIN = "FROM onward_conversations c WHERE c.session = s.session"
_SESSIONS = (
    "SELECT s.session, s.scope, s.name, s.created, s.updated, s.calls, s.compact, m.agent, m.task, m.id, "
    f"(SELECT sum(failures) {_WITHIN}), (SELECT count(*) {_WITHIN}), "
    "(SELECT count(*) FROM onward_unfinished u WHERE u.session = s.session), "
    f"s.suppression, m.last_call, {_LATEST} FROM onward_sessions s "
    "LEFT JOIN onward_conversations m ON m.session = s.session "
    f"AND m.id = (SELECT c.id {_WITHIN} {MAIN_FIRST} LIMIT 1)"
)


async def list_sessions(
    store: SqlStore,
    limit: int = DEFAULT_PAGE_SIZE,
    cursor: str | None = None,
    scope: str | None = None,
    *,
    summary_timeout: float = SUMMARY_TIMEOUT,
    keys: Sequence[str] | None = None,
) -> EventInfo:
    """`{"sessions": [...], "next": cursor or None}`, the most recently active first."""
    conditions, values = ["1 = 1"], list[object]()
    if cursor:
        conditions.append("(s.updated, s.session) < (?, ?)")
        values += _position(cursor)
    if scope is not None:
        conditions.append("s.scope = ?")
        values.append(scope)
    if keys is not None:
        conditions.append(f"s.session IN ({', '.join('?' * len(keys)) or 'NULL'})")
        values += keys
    query = f"{_SESSIONS} WHERE {' AND '.join(conditions)} ORDER BY s.updated DESC, s.session DESC LIMIT ?"
    rows = await store.fetch(query, *values, limit + 1)
    page = [await _figures(store, row, summary_timeout) for row in rows[:limit]]
    return {"sessions": page, "next": f"{page[-1]['updated']!r}_{page[-1]['id']}" if len(rows) > limit else None}


async def find_sessions(store: SqlStore, id: str, scope: str | None = None) -> list[SessionIdentity]:
    """The session with this key, or else all with this name, the most recently active first."""
    if not id.isprintable():  # no name is, and a database may refuse such text
        return []
    query = "SELECT scope, name FROM onward_sessions WHERE session = ? OR name = ? ORDER BY updated DESC"
    found = [SessionIdentity(*row) for row in await store.fetch(query, id, id) if scope in (None, row[0])]
    return [identity for identity in found if identity.key == id] or found


async def describe_session(
    store: SqlStore, identity: SessionIdentity, *, summary_timeout: float = SUMMARY_TIMEOUT
) -> EventInfo | None:
    """Its figures as in `sessions`, with `totals`, `conversations`, `unfinished` and `checkpoints` (oldest first)."""
    rows = await store.fetch(f"{_SESSIONS} WHERE s.session = ?", identity.key)
    if not rows:
        return None
    tally = SessionStats()
    makers: dict[str, Event] = {}
    async for event in iter_events(store, identity.key):
        tally.add(event)
        if event.trigger:
            makers.setdefault(event.checkpoint, event)
    return await _figures(store, rows[0], summary_timeout) | {
        "totals": tally.totals(),
        "conversations": await list_threads(store, identity),
        "unfinished": await conversations.unfinished(store, identity),
        "checkpoints": await _checkpoints(store, identity, makers),
    }


def _position(cursor: str) -> tuple[float, str]:
    updated, _, key = cursor.partition("_")
    try:
        if math.isfinite(float(updated)) and key.isalnum():
            return float(updated), key
    except ValueError:
        pass
    raise BadCursorError


async def _figures(store: SqlStore, row: Row, summary_timeout: float) -> EventInfo:
    key, scope, name, created, updated, calls, compact, agent, task, thread, failures, within, begun, held, *latest = (
        row
    )
    main, last, summary, ended = (
        store.decode_event(data, key) if data else Event(EventKind.CALL, 0) for data in latest
    )
    call, unfinished = main if main.at else last, await store.load_unfinished_calls(key) if begun else []
    cut_off = sum(each.outcome == INTERRUPTED for each in unfinished)
    failing = last.failure if last.at else None
    summary_failure = ended.cause or explain_outcome(ended.outcome) if ended.at and ended.has_failed else ""
    calls_left = store.read_record(held, Backoff).until - calls if held else 0
    return {
        "id": key,
        "name": name,
        "created": created,
        "updated": updated,
        "calls": calls,
        "model": call.model,
        "dialect": call.dialect,
        "history_tokens": call.history_tokens,
        "view_tokens": call.view_tokens,
        "window": call.window or None,
        "shadow": scope.startswith("shadow-"),
        "compacting": summary.kind is EventKind.SUMMARY_STARTED and time.time() < summary.at + summary_timeout,
        "compact_requested": compact is not None,
        "suppressed": call.suppressed or None,
        "agent": agent or None,
        "task": store.thread_task(key, thread, task),
        "text_shown": True,
        "action": call.action,
        "other_conversations": max(within - 1, 0),
        "unfinished_calls": len(unfinished) - cut_off,
        "failed_calls": (failures or 0) + cut_off,
        "failing": failing,
        "explanation": None if failing is None else explain_outcome(failing),
        "summary_failure": summary_failure or None,
        "pause": pause(call.suppressed, calls_left, summary_failure) if call.suppressed else None,
        "unmanaged": call.unmanaged or last.unmanaged or None,
    }


async def _checkpoints(store: SqlStore, identity: SessionIdentity, makers: dict[str, Event]) -> list[EventInfo]:
    """A checkpoint is large, so it is read only if no call's event tells of it."""
    query = "SELECT id, created, length FROM onward_checkpoints WHERE session = ? ORDER BY number DESC LIMIT ?"
    listed = []
    for id, created, length in reversed(await store.fetch(query, identity.key, MOST_CHECKPOINTS)):
        if (event := makers.get(id)) and event.attempts == 1:
            actions = tuple(action for action in Action if action in event.actions)
            reason = _reason(actions, event.trigger, event.tokens_before, event.view_tokens)
        elif stored := await store.load_checkpoint(identity.key, id):
            reason = _reason(stored.actions, stored.trigger, stored.tokens_before, stored.tokens_after)
        else:
            continue
        listed.append({"id": id, "created": created, "messages": length, **reason})
    return listed
