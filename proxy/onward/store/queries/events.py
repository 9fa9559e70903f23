"""Reads the events of calls and summaries. Each stored event has a rising number, which also serves as a cursor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, cast

import msgspec

from onward.core.records import SessionIdentity
from onward.store.connection import placeholders
from onward.store.explanations import explain_outcome
from onward.store.models import Event, EventKind, EventOutcome
from onward.store.queries.paging import DEFAULT_PAGE_SIZE, BadCursorError
from onward.store.queries.responses import EventFields, EventInfo, EventPage
from onward.store.sql_store import SqlStore

EVENT_BATCH_SIZE = 500  # Events that are decoded between two turns of the event loop.
MAX_CURSOR_DIGITS = 18  # A longer number might not fit the database's integer type.


class NumberedEvent(NamedTuple):
    """An event, with its number in the store."""

    number: int
    event: Event


async def iter_events(store: SqlStore, key: str) -> AsyncIterator[Event]:
    """Yield all of a session's events, oldest first."""
    last_number = 0
    while batch := await _fetch_events(store, key, last_number, EVENT_BATCH_SIZE):
        for _, event in batch:
            yield event
        last_number = batch[-1].number


async def iter_events_by_session(
    store: SqlStore, keys: Sequence[str], after_number: int
) -> AsyncIterator[dict[str, list[NumberedEvent]]]:
    """Yield the events of several sessions that follow a number, in batches that are keyed by session.

    The sessions come one after another, each with its events oldest first. So only the last session of a batch can
    continue in the next batch. This serves to add up figures, so an event's `message` is not decrypted.
    """
    query = (
        f"SELECT session, number, data FROM onward_events WHERE session IN ({placeholders(len(keys))}) "
        "AND number > ? AND (session, number) > (?, ?) ORDER BY session, number LIMIT ?"
    )
    last_key = ""
    last_number = 0
    while rows := await store.fetch(query, *keys, after_number, last_key, last_number, EVENT_BATCH_SIZE):
        batch = defaultdict[str, list[NumberedEvent]](list)
        # One JSON array decodes much faster than its items do one by one.
        events = store.read_record(f"[{','.join(data for _, _, data in rows)}]", list[Event])
        if len(events) != len(rows):  # A row is damaged, and reading each row by itself reports that.
            events = [store.read_record(data, Event) for _, _, data in rows]
        for (key, number, _), event in zip(rows, events, strict=True):
            batch[key].append(NumberedEvent(number, event))
        yield batch
        if len(rows) < EVENT_BATCH_SIZE:
            return
        last_key, last_number, _ = rows[-1]


async def list_events(
    store: SqlStore, identity: SessionIdentity, limit: int = DEFAULT_PAGE_SIZE, cursor: str | None = None
) -> EventPage:
    """Return a page of a session's events, oldest first, with the providers' error messages."""
    after_number = parse_event_cursor(cursor) if cursor else 0
    found = await _fetch_events(store, identity.key, after_number, limit + 1)
    events = [
        _describe_stored_event(identity.key, identity.name, number, event, with_message=True)
        for number, event in found[:limit]
    ]
    next_cursor = str(events[-1]["number"]) if len(found) > limit else None
    return EventPage(events=events, next=next_cursor)


async def list_events_after(
    store: SqlStore, after_number: int, limit: int, identity: SessionIdentity | None = None
) -> list[EventInfo]:
    """Return the events that follow a number, without error messages, for one session or for all sessions."""
    if identity:
        found = await _fetch_events(store, identity.key, after_number, limit)
        return [_describe_stored_event(identity.key, identity.name, number, event) for number, event in found]
    query = (
        "SELECT s.session, s.name, e.number, e.data FROM onward_events e "
        "JOIN onward_sessions s ON s.session = e.session WHERE e.number > ? ORDER BY e.number LIMIT ?"
    )
    rows = await store.fetch(query, after_number, limit)
    return [
        _describe_stored_event(key, name, number, store.decode_event(data, key)) for key, name, number, data in rows
    ]


async def list_latest_calls(store: SqlStore, limit: int) -> list[Event]:
    """Return the latest calls of all sessions, newest first. Their error messages are not decrypted."""
    query = "SELECT data FROM onward_events WHERE kind = ? ORDER BY number DESC LIMIT ?"
    return [store.read_record(data, Event) for (data,) in await store.fetch(query, EventKind.CALL.value, limit)]


async def last_event_number(store: SqlStore) -> int:
    """Return the number of the newest event in the store, or 0 if there is no event."""
    [(number,)] = await store.fetch("SELECT coalesce(max(number), 0) FROM onward_events")
    return int(number)


def parse_event_cursor(cursor: str) -> int:
    """Return the event number that a cursor stands for. Raises `BadCursorError` if the cursor is not a number."""
    if not (cursor.isascii() and cursor.isdecimal() and len(cursor) <= MAX_CURSOR_DIGITS):
        raise BadCursorError
    return int(cursor)


def describe_unfinished_call(call: Event) -> EventFields:
    """Return the public fields of a call that has not ended. Such a call has failed only if it was interrupted."""
    fields = _describe_event(call, with_message=False)
    if call.outcome == EventOutcome.PENDING:
        fields["failed"] = False
        fields["explanation"] = ""
    return fields


async def _fetch_events(store: SqlStore, key: str, after_number: int, limit: int) -> list[NumberedEvent]:
    query = "SELECT number, data FROM onward_events WHERE session = ? AND number > ? ORDER BY number LIMIT ?"
    rows = await store.fetch(query, key, after_number, limit)
    return [NumberedEvent(number, store.decode_event(data, key)) for number, data in rows]


def _describe_stored_event(key: str, name: str, number: int, event: Event, *, with_message: bool = False) -> EventInfo:
    return {"number": number, "session": key, "name": name, **_describe_event(event, with_message=with_message)}


def _describe_event(event: Event, *, with_message: bool) -> EventFields:
    fields = msgspec.structs.asdict(event)
    del fields["position"]
    fields["kind"] = event.kind.value
    fields["explanation"] = "" if event.failure is None else explain_outcome(event.failure)
    fields["failed"] = event.has_failed
    if not with_message:
        fields["message"] = ""
    return cast(EventFields, fields)
