"""The store as the API and the command line show it. The keys of these dicts are a public format.

They hold session names and conversation text, so they are for the admin alone. Every
function may raise StoreError. A `cursor` is the `next` of the page before; one that no page gave raises
BadCursor.
"""

from __future__ import annotations

import math
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict
from typing import Any

from onward.compaction.checkpoint import Action, Checkpoint
from onward.core.state import Suppression
from onward.store import conversations, wording
from onward.store.database import Row
from onward.store.records import INTERRUPTED, Event, EventKind, Identity, shown
from onward.store.store import Store
from onward.store.tally import Tally
from onward.transcript.references import reference

Json = dict[str, Any]
PAGE = 100
BATCH = 500  # events decoded between two turns of the event loop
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
    f"AND m.id = (SELECT c.id {_WITHIN} {conversations.MAIN_FIRST} LIMIT 1)"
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
    keys: Sequence[str] | None = None,
) -> Json:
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


async def resolve(store: Store, id: str, scope: str | None = None) -> list[Identity]:
    """The session with this key, or else all with this name, the most recently active first."""
    if not id.isprintable():  # no name is, and a database may refuse such text
        return []
    query = "SELECT scope, name FROM onward_sessions WHERE session = ? OR name = ? ORDER BY updated DESC"
    found = [Identity(*row) for row in await store.fetch(query, id, id) if scope in (None, row[0])]
    return [identity for identity in found if identity.key == id] or found


async def session(store: Store, identity: Identity, *, summary_timeout: float = SUMMARY_TIMEOUT) -> Json | None:
    """Its figures as in `sessions`, with `totals`, `conversations`, `unfinished` and `checkpoints` (oldest first)."""
    rows = await store.fetch(f"{_SESSIONS} WHERE s.session = ?", identity.key)
    if not rows:
        return None
    tally = Tally()
    makers: dict[str, Event] = {}
    async for event in all_events(store, identity.key):
        tally.add(event)
        if event.trigger:
            makers.setdefault(event.checkpoint, event)
    return await _figures(store, rows[0], summary_timeout) | {
        "totals": tally.totals(),
        "conversations": await conversations.listed(store, identity),
        "unfinished": await conversations.unfinished(store, identity),
        "checkpoints": await _checkpoints(store, identity, makers),
    }


async def events(store: Store, identity: Identity, limit: int = PAGE, cursor: str | None = None) -> Json:
    """`{"events": [...], "next": cursor or None}`, oldest first. An event's `number` is a cursor too."""
    found = await stored_events(store, identity.key, event_number(cursor or "0"), limit + 1)
    page = [_event(identity.key, identity.name, *each, with_text=True) for each in found[:limit]]
    return {"events": page, "next": str(page[-1]["number"]) if len(found) > limit else None}


async def events_after(store: Store, number: int, limit: int, identity: Identity | None = None) -> list[Json]:
    """Of one session or of all."""
    if identity:
        found = await stored_events(store, identity.key, number, limit)
        return [_event(identity.key, identity.name, *each) for each in found]
    rows = await store.fetch(
        "SELECT s.session, s.name, e.number, e.data FROM onward_events e "
        "JOIN onward_sessions s ON s.session = e.session WHERE e.number > ? ORDER BY e.number LIMIT ?",
        number,
        limit,
    )
    return [_event(key, name, number, store.event(data, key)) for key, name, number, data in rows]


async def last_event_number(store: Store) -> int:
    return int((await store.fetch("SELECT coalesce(max(number), 0) FROM onward_events"))[0][0])


def event_number(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) <= 18):
        raise BadCursor
    return int(cursor)


async def checkpoint(store: Store, identity: Identity, id: str) -> Json | None:
    """Why it was made, and its `handoff`, which is None until the first compaction."""
    query = "SELECT created, data FROM onward_checkpoints WHERE session = ? AND id = ?"
    rows = await store.fetch(query, identity.key, id) if id.isprintable() else ()
    return _whole(rows[0][0], store.decoded(rows[0][1], Checkpoint, "checkpoint", identity.key, id)) if rows else None


async def latest_handoff(store: Store, identity: Identity) -> Json | None:
    """The main conversation's newest checkpoint that has a handoff, as from `checkpoint`."""
    listed = await conversations.listed(store, identity)
    aside = {each["id"] for each in listed[1:]}
    others = {
        call["checkpoint"] for call in await conversations.unfinished(store, identity) if call["conversation"] in aside
    }
    if aside:
        events = all_events(store, identity.key)
        others |= {event.checkpoint async for event in events if event.trigger and event.conversation in aside}
    query = "SELECT id FROM onward_checkpoints WHERE session = ? AND has_handoff = 1 ORDER BY number DESC"
    newest = next((id for (id,) in await store.fetch(query, identity.key) if id not in others), None)
    return await checkpoint(store, identity, newest) if newest else None


def _position(cursor: str) -> tuple[float, str]:
    updated, _, key = cursor.partition("_")
    try:
        if math.isfinite(float(updated)) and key.isalnum():
            return float(updated), key
    except ValueError:
        pass
    raise BadCursor


async def _figures(store: Store, row: Row, summary_timeout: float) -> Json:
    key, scope, name, created, updated, calls, compact, agent, task, thread, failures, within, begun, held, *latest = (
        row
    )
    main, last, summary, ended = (store.event(data, key) if data else Event(EventKind.CALL, 0) for data in latest)
    call, unfinished = main if main.at else last, await store.unfinished(key) if begun else []
    cut_off = sum(each.outcome == INTERRUPTED for each in unfinished)
    failing = last.failure if last.at else None
    summary_failure = ended.cause or wording.explained(ended.outcome) if ended.at and ended.has_failed else ""
    calls_left = store.decoded(held, Suppression).until - calls if held else 0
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
        "task": store.task(key, thread, task),
        "text_shown": True,
        "action": call.action,
        "other_conversations": max(within - 1, 0),
        "unfinished_calls": len(unfinished) - cut_off,
        "failed_calls": (failures or 0) + cut_off,
        "failing": failing,
        "explanation": None if failing is None else wording.explained(failing),
        "summary_failure": summary_failure or None,
        "pause": wording.pause(call.suppressed, calls_left, summary_failure) if call.suppressed else None,
        "unmanaged": call.unmanaged or last.unmanaged or None,
    }


async def stored_events(store: Store, key: str, after: int, limit: int) -> list[tuple[int, Event]]:
    query = "SELECT number, data FROM onward_events WHERE session = ? AND number > ? ORDER BY number LIMIT ?"
    return [(row[0], store.event(row[1], key)) for row in await store.fetch(query, key, after, limit)]


async def batches(store: Store, key: str, after: int = 0) -> AsyncIterator[list[tuple[int, Event]]]:
    """All of a session's events after that number, oldest first, each with its own."""
    while batch := await stored_events(store, key, after, BATCH):
        yield batch
        after = batch[-1][0]


async def all_events(store: Store, key: str) -> AsyncIterator[Event]:
    async for batch in batches(store, key):
        for _, event in batch:
            yield event


def _event(key: str, name: str, number: int, event: Event, *, with_text: bool = False) -> Json:
    return {"number": number, "session": key, "name": name, **shown(event, with_text=with_text)}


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


def _whole(created: float, stored: Checkpoint) -> Json:
    return {
        "id": stored.id,
        "created": created,
        "messages": stored.length,
        **_reason(stored.actions, stored.trigger, stored.tokens_before, stored.tokens_after),
        "budget": stored.budget or None,
        "folded_messages": stored.fold,
        "edited_messages": len(stored.edits),
        "handoff": _handoff(stored),
        "contents": [{"reference": reference(item.index), **asdict(item)} for item in stored.contents],
        "recalled": _recalled(stored),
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


def _recalled(stored: Checkpoint) -> list[Json]:
    """The text that a recall put into the newest step. Earlier ones belong to earlier checkpoints."""
    texts = (
        (index, edit.appended or "\n".join(filter(None, edit.parts.values())))
        for index, edit in sorted(stored.edits.items())
        if Action.RECALL in stored.actions and (edit.appended or edit.saved.tokens < 0)
    )
    return [{"reference": reference(index), "text": text} for index, text in texts][-1:]
