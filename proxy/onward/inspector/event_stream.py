"""The route that streams new events as server-sent events.

The events are read back from the store by polling, so any worker or replica can report the events of all of them.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from onward.core.records import SessionIdentity
from onward.errors import StoreError
from onward.inspector.access import find_session_to_read, get_caller
from onward.json_codec import encode_ascii
from onward.store.queries.events import EVENT_BATCH_SIZE, last_event_number, list_events_after, parse_event_cursor
from onward.store.queries.responses import EventInfo
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer

POLL_SECONDS = 0.25  # This is often enough for the page to feel live.
LOOKBACK_POLLS = 8  # Replicas can commit their events out of numerical order, so each poll looks this far back.
HEARTBEAT_SECONDS = 15.0  # This is well within the idle time-out of load balancers.


class EventPoller:
    """Finds each event with a number above `start` exactly once, for one session or for all."""

    def __init__(self, store: SqlStore, start: int, identity: SessionIdentity | None) -> None:
        self._store = store
        self._identity = identity
        self._high_water_marks = deque([start], maxlen=LOOKBACK_POLLS)  # The highest number as of each recent poll.
        self._seen_numbers: set[int] = set()

    async def poll(self) -> AsyncIterator[list[EventInfo]]:
        """Yield, in batches, the events that no earlier poll has yielded. Raises StoreError."""
        after = self._high_water_marks[0]
        self._seen_numbers = {number for number in self._seen_numbers if number > after}
        while batch := await list_events_after(self._store, after, EVENT_BATCH_SIZE, self._identity):
            after = batch[-1]["number"]
            new_events = [event for event in batch if event["number"] not in self._seen_numbers]
            if new_events:
                self._seen_numbers.update(event["number"] for event in new_events)
                yield new_events
            if len(batch) < EVENT_BATCH_SIZE:
                break
            # A full batch is a backlog. Moving every mark past it keeps the next polls from reading it again.
            self._add_mark(after, times=LOOKBACK_POLLS)
        self._add_mark(after)

    def _add_mark(self, number: int, times: int = 1) -> None:
        self._high_water_marks.extend([max(number, self._high_water_marks[-1])] * times)


class EventStreamRoute:
    """Serves `GET events`. Each stream ends when `draining` is set."""

    def __init__(self, store: SqlStore, write_buffer: WriteBehindBuffer, draining: asyncio.Event) -> None:
        self._store = store
        self._write_buffer = write_buffer
        self._draining = draining

    def routes(self) -> list[Route]:
        """Return the route."""
        return [Route("/onward/events", self._open_stream)]

    async def _open_stream(self, request: Request) -> Response:
        caller = get_caller(request)
        caller.require_admin()
        await self._write_buffer.flush()
        identity = None
        if "session" in request.query_params:
            identity = await find_session_to_read(self._store, caller, request.query_params["session"])
        if cursor := request.headers.get("last-event-id") or request.query_params.get("cursor"):
            start = parse_event_cursor(cursor)
        else:
            start = await last_event_number(self._store)
        poller = EventPoller(self._store, start, identity)
        frames = self._iter_frames(poller) if request.method == "GET" else ()  # A HEAD request must end at once.
        # The header tells nginx not to buffer the stream.
        return StreamingResponse(frames, media_type="text/event-stream", headers={"x-accel-buffering": "no"})

    async def _iter_frames(self, poller: EventPoller) -> AsyncIterator[str]:
        """Yield new events and heartbeats. The stream stays open while the store is faulty."""
        next_heartbeat = time.monotonic()
        while not self._draining.is_set():
            if time.monotonic() >= next_heartbeat:
                next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
                yield ": alive\n\n"
            with contextlib.suppress(StoreError):
                async for events in poller.poll():
                    yield "".join(map(_format_event, events))
            await asyncio.sleep(POLL_SECONDS)


def _format_event(event: EventInfo) -> str:
    return f"id: {event['number']}\nevent: {event['kind']}\ndata: {encode_ascii(event)}\n\n"
