"""The stream of events at /onward/events."""

import asyncio
import json
import socket

import aiohttp

from onward.core.records import SessionIdentity
from onward.inspector.event_stream import EventPoller
from onward.store.models import Event, EventKind, PendingWrites, encode_record
from tests.inspector.own_site import ADMIN, TOKEN


async def take(response, count):
    """The data of the next events, each checked against its `id` and `event` lines."""
    events = []
    async with asyncio.timeout(60):
        while len(events) < count:
            frame = (await response.content.readuntil(b"\n\n")).decode()
            if not frame.startswith(":"):
                fields = dict(line.split(": ", 1) for line in frame.strip().splitlines())
                events.append(json.loads(fields["data"]))
                assert (int(fields["id"]), fields["event"]) == (events[-1]["number"], events[-1]["kind"])
    return events


async def test_a_replica_streams_a_compaction_from_start_to_end(site, start_site):
    replica = await start_site()
    await replica.call("earlier")
    async with site.http.get(f"{replica.root}/onward/events", headers=ADMIN) as response:
        await site.compact("work")
        events = await take(response, 3)
    assert response.content_type == "text/event-stream"
    assert [event["kind"] for event in events] == ["summary_started", "summary", "call"]
    assert {event["name"] for event in events} == {"work"}


async def test_a_stream_resumes_where_it_broke_off_and_can_keep_to_one_session(site):
    for name in ("work", "other", "work"):
        await site.call(name)
    first, second = (await site.get("sessions/work/events"))["events"]
    resuming = {"last-event-id": str(first["number"])}
    async with site.http.get(f"{site.root}/onward/events?session=work", headers=ADMIN | resuming) as response:
        assert await take(response, 1) == [second]


async def test_an_event_that_is_committed_out_of_order_is_given_once(site):
    store = site.server.engine.store
    identity = SessionIdentity("scope", "work")
    await store.write_batch({identity: PendingWrites()})
    poller = EventPoller(store, 0, None)
    polls = []
    for number in (2, 1, 3):
        row = (number, identity.key, "call", encode_record(Event(EventKind.CALL, 0)))
        await store.write([("INSERT INTO onward_events VALUES (?, ?, ?, ?)", [row])])
        polls.append([event["number"] async for batch in poller.poll() for event in batch])
    assert polls == [[2], [1], [3]]


async def test_an_open_stream_ends_cleanly_on_sigterm(onward):
    async with (
        aiohttp.ClientSession() as http,
        http.get(f"{onward.root}/onward/events", headers=onward.admin) as response,
    ):
        assert await onward.stop() == 0
        assert await response.read() == b": alive\n\n"


async def test_a_client_that_has_stopped_reading_does_not_hold_up_shutdown(site):
    backlog = [Event(EventKind.CALL, 0, "m" * 20_000)] * 500  # more than the sockets' buffers hold
    await site.server.engine.store.write_batch({SessionIdentity("scope", "work"): PendingWrites(events=backlog)})
    with socket.create_connection(("127.0.0.1", int(site.root.rpartition(":")[2]))) as stalled:
        stalled.sendall(
            f"GET /onward/events?cursor=0 HTTP/1.1\r\nhost: localhost\r\nx-onward-token: {TOKEN}\r\n\r\n".encode()
        )
        connections = site.server.server_state.connections
        async with asyncio.timeout(60):
            while not any(connection.flow.write_paused for connection in connections):
                await asyncio.sleep(0.01)
            await site.server.shutdown()
        assert not connections
