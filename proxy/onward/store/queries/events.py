"""TODO."""

from __future__ import annotations

from collections.abc import AsyncIterator

from onward.core.records import SessionIdentity
from onward.store.models import Event, shown
from onward.store.queries.paging import DEFAULT_PAGE_SIZE, BadCursorError
from onward.store.queries.responses import EventInfo
from onward.store.sql_store import SqlStore

EVENT_BATCH_SIZE = 500  # events decoded between two turns of the event loop


async def list_events(
    store: SqlStore, identity: SessionIdentity, limit: int = DEFAULT_PAGE_SIZE, cursor: str | None = None
) -> EventInfo:
    """`{"events": [...], "next": cursor or None}`, oldest first. An event's `number` is a cursor too."""
    found = await stored_events(store, identity.key, parse_event_cursor(cursor or "0"), limit + 1)
    page = [_event(identity.key, identity.name, *each, with_text=True) for each in found[:limit]]
    return {"events": page, "next": str(page[-1]["number"]) if len(found) > limit else None}


async def list_events_after(
    store: SqlStore, number: int, limit: int, identity: SessionIdentity | None = None
) -> list[EventInfo]:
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
    return [_event(key, name, number, store.decode_event(data, key)) for key, name, number, data in rows]


async def last_event_number(store: SqlStore) -> int:
    return int((await store.fetch("SELECT coalesce(max(number), 0) FROM onward_events"))[0][0])


def parse_event_cursor(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) <= 18):
        raise BadCursorError
    return int(cursor)


async def stored_events(store: SqlStore, key: str, after: int, limit: int) -> list[tuple[int, Event]]:
    query = "SELECT number, data FROM onward_events WHERE session = ? AND number > ? ORDER BY number LIMIT ?"
    return [(row[0], store.decode_event(row[1], key)) for row in await store.fetch(query, key, after, limit)]


async def iter_event_batches(store: SqlStore, key: str, after: int = 0) -> AsyncIterator[list[tuple[int, Event]]]:
    """All of a session's events after that number, oldest first, each with its own."""
    while batch := await stored_events(store, key, after, EVENT_BATCH_SIZE):
        yield batch
        after = batch[-1][0]


async def iter_events(store: SqlStore, key: str) -> AsyncIterator[Event]:
    async for batch in iter_event_batches(store, key):
        for _, event in batch:
            yield event


def _event(key: str, name: str, number: int, event: Event, *, with_text: bool = False) -> EventInfo:
    return {"number": number, "session": key, "name": name, **shown(event, with_text=with_text)}
