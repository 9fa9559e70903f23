"""Lifecycle events as SSE. They are read back from the store, so any worker or replica can tell of them all."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections import deque
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from onward.core.records import SessionIdentity
from onward.errors import StoreError
from onward.inspector.access import Caller, session_to_read
from onward.store.queries.events import EVENT_BATCH_SIZE, last_event_number, list_events_after, parse_event_cursor
from onward.store.queries.responses import EventInfo
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer

POLL_SECONDS = 0.25
LATE_POLLS = 8  # replicas can commit their events out of numerical order, so each poll looks this far back
HEARTBEAT_SECONDS = 15.0  # well within the idle time-out of load balancers


class Reader:
    """Gives each event after `start` once."""

    def __init__(self, store: SqlStore, start: int, identity: SessionIdentity | None) -> None:
        self._store, self._identity = store, identity
        self._marks = deque([start], maxlen=LATE_POLLS)  # the highest number seen, as of each recent poll
        self._seen: set[int] = set()

    async def poll(self) -> AsyncIterator[list[EventInfo]]:
        after = self._marks[0]
        self._seen = {number for number in self._seen if number > after}
        while batch := await list_events_after(self._store, after, EVENT_BATCH_SIZE, self._identity):
            after = batch[-1]["number"]
            if new := [event for event in batch if event["number"] not in self._seen]:
                self._seen.update(event["number"] for event in new)
                yield new
            if len(batch) < EVENT_BATCH_SIZE:
                break
            self._marks.extend([max(after, self._marks[-1])] * LATE_POLLS)  # a backlog is read only once
        self._marks.append(max(after, self._marks[-1]))


async def feed(store: SqlStore, journal: WriteBehindBuffer, draining: asyncio.Event, request: Request) -> Response:
    caller: Caller = request.state.caller
    caller.require_admin()
    await journal.flush()
    identity = None
    if (id := request.query_params.get("session")) is not None:
        identity = await session_to_read(store, caller, id)
    cursor = request.headers.get("last-event-id") or request.query_params.get("cursor")
    start = parse_event_cursor(cursor) if cursor else await last_event_number(store)
    frames = _frames(Reader(store, start, identity), draining) if request.method == "GET" else ()
    return StreamingResponse(frames, media_type="text/event-stream", headers={"x-accel-buffering": "no"})


async def _frames(reader: Reader, draining: asyncio.Event) -> AsyncIterator[str]:
    heartbeat = time.monotonic()
    while not draining.is_set():
        if time.monotonic() >= heartbeat:
            heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            yield ": alive\n\n"
        with contextlib.suppress(StoreError):
            async for events in reader.poll():
                yield "".join(f"id: {e['number']}\nevent: {e['kind']}\ndata: {json.dumps(e)}\n\n" for e in events)
        await asyncio.sleep(POLL_SECONDS)
