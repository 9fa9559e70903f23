"""The store as the API and the command line show it. The keys of these dicts are a public format.

Only `checkpoint` and `latest_handoff` give conversation text. Every function may raise StoreError. A `cursor` is
the `next` of the page before; one that no page gave raises BadCursor.
"""

from __future__ import annotations

import math
import time
from typing import Any

import msgspec

from onward.compaction.checkpoint import Action, Checkpoint
from onward.store.database import Row
from onward.store.records import Event, EventKind, Identity
from onward.store.store import Store
from onward.store.tally import Tally

Json = dict[str, Any]
PAGE = 100
BATCH = 500  # events decoded between two turns of the event loop
MOST_CHECKPOINTS = 1000  # the newest of a session that are listed
SUMMARY_TIMEOUT = 300.0  # seconds after which a summary that never ended is taken to have died with its process

_LAST = (
    "(SELECT data FROM onward_events e WHERE e.session = s.session AND e.kind {} 'call' ORDER BY number DESC LIMIT 1)"
)
_SESSIONS = (
    f"SELECT s.session, s.scope, s.name, s.created, s.updated, s.calls, s.compact, {_LAST.format('=')}, "
    f"{_LAST.format('<>')} FROM onward_sessions s"
)


class BadCursor(ValueError):
    def __init__(self) -> None:
        super().__init__("`cursor` must be the `next` of an earlier page.")


async def sessions(
    store: Store,
    limit: int = PAGE,
    cursor: str | None = None,
    scope: str | None = None,
    *,
    summary_timeout: float = SUMMARY_TIMEOUT,
) -> Json:
    """`{"sessions": [...], "next": cursor or None}`, the most recently active first."""
    conditions, values = ["1 = 1"], list[object]()
    if cursor:
        conditions.append("(s.updated, s.session) < (?, ?)")
        values += _position(cursor)
    if scope is not None:
        conditions.append("s.scope = ?")
        values.append(scope)
    query = f"{_SESSIONS} WHERE {' AND '.join(conditions)} ORDER BY s.updated DESC, s.session DESC LIMIT ?"
    rows = await store.fetch(query, *values, limit + 1)
    page = [_figures(store, row, summary_timeout) for row in rows[:limit]]
    return {"sessions": page, "next": f"{page[-1]['updated']!r}_{page[-1]['id']}" if len(rows) > limit else None}


async def resolve(store: Store, id: str, scope: str | None = None) -> list[Identity]:
    """The session with this key, or else all with this name, the most recently active first."""
    if not id.isprintable():  # no name is, and a database may refuse such text
        return []
    query = "SELECT scope, name FROM onward_sessions WHERE session = ? OR name = ? ORDER BY updated DESC"
    found = [Identity(*row) for row in await store.fetch(query, id, id) if scope in (None, row[0])]
    return [identity for identity in found if identity.key == id] or found


async def session(store: Store, identity: Identity, *, summary_timeout: float = SUMMARY_TIMEOUT) -> Json | None:
    """Its figures as in `sessions`, with `totals`, `savings` and `checkpoints` (oldest first, without text)."""
    rows = await store.fetch(f"{_SESSIONS} WHERE s.session = ?", identity.key)
    if not rows:
        return None
    tally, after = Tally(), 0
    makers: dict[str, Event] = {}
    while batch := await _events(store, identity, after, BATCH):
        for _, event in batch:
            tally.add(event)
            if event.trigger:
                makers.setdefault(event.checkpoint, event)
        after = batch[-1][0]
    return _figures(store, rows[0], summary_timeout) | {
        "totals": tally.totals(),
        "savings": tally.savings(),
        "checkpoints": await _checkpoints(store, identity, makers),
    }


async def events(store: Store, identity: Identity, limit: int = PAGE, cursor: str | None = None) -> Json:
    """`{"events": [...], "next": cursor or None}`, oldest first. An event's `number` is a cursor too."""
    found = await _events(store, identity, event_number(cursor or "0"), limit + 1)
    page = [_event(identity.key, identity.name, *each) for each in found[:limit]]
    return {"events": page, "next": str(page[-1]["number"]) if len(found) > limit else None}


async def events_after(store: Store, number: int, limit: int, identity: Identity | None = None) -> list[Json]:
    """Of one session or of all."""
    if identity:
        return [_event(identity.key, identity.name, *each) for each in await _events(store, identity, number, limit)]
    rows = await store.fetch(
        "SELECT s.session, s.name, e.number, e.data FROM onward_events e "
        "JOIN onward_sessions s ON s.session = e.session WHERE e.number > ? ORDER BY e.number LIMIT ?",
        number,
        limit,
    )
    return [_event(key, name, number, store.decoded(data, Event)) for key, name, number, data in rows]


async def last_event_number(store: Store) -> int:
    return int((await store.fetch("SELECT coalesce(max(number), 0) FROM onward_events"))[0][0])


def event_number(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) <= 18):
        raise BadCursor
    return int(cursor)


async def checkpoint(store: Store, identity: Identity, id: str) -> Json | None:
    """Why it was made, and its `handoff`, which is None until the first compaction."""
    return await _whole(store, identity, "id = ?", id) if id.isprintable() else None


async def latest_handoff(store: Store, identity: Identity) -> Json | None:
    """The newest checkpoint that has a handoff, as from `checkpoint`."""
    return await _whole(store, identity, "has_handoff = ?", 1)


def _position(cursor: str) -> tuple[float, str]:
    updated, _, key = cursor.partition("_")
    try:
        if math.isfinite(float(updated)) and key.isalnum():
            return float(updated), key
    except ValueError:
        pass
    raise BadCursor


def _figures(store: Store, row: Row, summary_timeout: float) -> Json:
    key, scope, name, created, updated, calls, compact, *latest = row
    call, summary = (store.decoded(data, Event) if data else Event(EventKind.CALL, 0) for data in latest)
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
    }


async def _events(store: Store, identity: Identity, after: int, limit: int) -> list[tuple[int, Event]]:
    query = "SELECT number, data FROM onward_events WHERE session = ? AND number > ? ORDER BY number LIMIT ?"
    return [(row[0], store.decoded(row[1], Event)) for row in await store.fetch(query, identity.key, after, limit)]


def _event(key: str, name: str, number: int, event: Event) -> Json:
    return {"number": number, "session": key, "name": name, **msgspec.structs.asdict(event), "kind": event.kind.value}


async def _checkpoints(store: Store, identity: Identity, makers: dict[str, Event]) -> list[Json]:
    """A checkpoint is large, so it is read only if no call's event tells of it."""
    query = "SELECT id, created, length FROM onward_checkpoints WHERE session = ? ORDER BY number DESC LIMIT ?"
    listed = []
    for id, created, length in reversed(await store.fetch(query, identity.key, MOST_CHECKPOINTS)):
        if (event := makers.get(id)) and event.attempts == 1:
            actions = tuple(action for action in Action if action in event.actions)
            reason = _reason(actions, event.trigger, event.tokens_before, event.view_tokens)
        elif stored := await store.checkpoint(identity.key, id):
            reason = _reason(stored.actions, stored.trigger, stored.tokens_before, stored.tokens_after)
        else:
            continue
        listed.append({"id": id, "created": created, "messages": length, **reason})
    return listed


def _reason(actions: tuple[Action, ...], trigger: str, before: int, after: int) -> Json:
    names = [action.value for action in Action if action in actions]
    return {"actions": names, "trigger": str(trigger), "tokens_before": before, "tokens_after": after}


async def _whole(store: Store, identity: Identity, condition: str, value: object) -> Json | None:
    query = (
        f"SELECT created, data FROM onward_checkpoints WHERE session = ? AND {condition} ORDER BY number DESC LIMIT 1"
    )
    rows = await store.fetch(query, identity.key, value)
    if not rows:
        return None
    stored = store.decoded(rows[0][1], Checkpoint)
    return {
        "id": stored.id,
        "created": rows[0][0],
        "messages": stored.length,
        **_reason(stored.actions, stored.trigger, stored.tokens_before, stored.tokens_after),
        "budget": stored.budget or None,
        "folded_messages": stored.fold,
        "edited_messages": len(stored.edits),
        "handoff": _handoff(stored),
    }


def _handoff(stored: Checkpoint) -> Json | None:
    """Its text is that of the parts, with an empty line between each and the next."""
    if (handoff := stored.handoff) is None:
        return None
    return {
        "tokens": handoff.weight.tokens,
        "images": len(handoff.images),
        "summarised_messages": handoff.summarised,
        "parts": [{"name": part.name, "tokens": part.tokens, "text": part.text} for part in handoff.sections],
    }
