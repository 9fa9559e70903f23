"""The budget for request bodies in flight."""

import asyncio
import contextlib
import gzip
import json
import random

import aiohttp
import pytest
from yarl import URL

from onward.server import body
from onward.server import body_budget as budget
from onward.server.body_budget import BodyBudget
from tests.support import raw
from tests.support.client import post
from tests.support.onward import WAIT_TIMEOUT_SECONDS, wait_until

MIB = 1 << 20
CHAT = "/v1/chat/completions"


def request_of(size):
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi."}], "pad": "x" * size}).encode()


LARGE = request_of(3 * MIB)


class OpenStreams:
    """An upstream's behaviour: begin each stream, and end it only when told."""

    def __init__(self):
        self.finish = asyncio.Event()

    async def __call__(self, writer):
        writer.write(raw.head() + raw.chunk(raw.CONTENT))
        await self.finish.wait()
        writer.write(raw.LAST_CHUNK)


async def metric(proxy, name):
    async with aiohttp.request("GET", proxy.root + "/onward/metrics") as response:
        lines = (await response.text()).splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith(f"onward_in_flight_{name} "))


async def until_metric(proxy, name, value):
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while await metric(proxy, name) != value:
            await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def partial_upload(proxy, declared, sent):
    """Send the start of a body and then nothing. Gives the reader of the reply."""
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.root).port)
    try:
        writer.write(f"POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {declared}\r\n\r\n".encode())
        writer.write(b" " * sent)
        yield reader
    finally:
        writer.transport.abort()


async def test_a_large_body_waits_for_memory_while_small_ones_pass(proxies):
    streams = OpenStreams()
    async with raw.raw_upstream(streams) as server:
        proxy = await proxies(upstream=server.url, in_flight_bytes=4 * MIB)
        calls = [asyncio.create_task(post(proxy.root, "chat", LARGE)) for _ in range(2)]
        await wait_until(lambda: len(server.posts) == 1)
        await until_metric(proxy, "waiting", 1)
        calls += [asyncio.create_task(post(proxy.root, "chat", request_of(size))) for size in (10, MIB)]
        await wait_until(lambda: len(server.posts) == 3)
        assert await metric(proxy, "waiting") == 1
        streams.finish.set()
        assert [answer.status for answer in await asyncio.gather(*calls)] == [200] * 4
        await until_metric(proxy, "bytes", 0)


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_body_that_finds_no_memory_gets_a_503_with_retry_after(proxies, monkeypatch, encoding):
    monkeypatch.setattr(budget, "MAX_WAIT_SECONDS", 0.05)
    content = gzip.compress(LARGE) if encoding == "gzip" else LARGE
    headers = {"content-encoding": encoding, "connection": "close"}
    streams = OpenStreams()
    async with raw.raw_upstream(streams) as server:
        proxy = await proxies(upstream=server.url, in_flight_bytes=4 * MIB)
        first = asyncio.create_task(post(proxy.root, "chat", content, headers))
        await wait_until(lambda: server.posts)
        refused = await post(proxy.root, "chat", content, headers)
        streams.finish.set()
        assert (await first).status == 200
    assert (refused.status, refused.headers["retry-after"], len(server.posts)) == (503, "5", 1)
    assert "in_flight_bytes" in refused.json["error"]["message"]
    assert await metric(proxy, "refusals_total") == 1


async def test_interleaved_uploads_of_unknown_length_all_finish(proxies):
    async def pieces():
        for start in range(0, len(LARGE), 100_000):
            yield LARGE[start : start + 100_000]
            await asyncio.sleep(0)

    async def upload():
        async with aiohttp.request("POST", proxy.root + CHAT, data=pieces()) as response:
            return response.status

    async with raw.raw_upstream(raw.writing(raw.OK)) as server:
        proxy = await proxies(upstream=server.url, in_flight_bytes=2 * MIB)
        assert await asyncio.gather(*(upload() for _ in range(12))) == [200] * 12


async def test_a_declared_length_takes_no_memory(proxies):
    proxy = await proxies(in_flight_bytes=4 * MIB)
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(20):
            await stack.enter_async_context(partial_upload(proxy, declared=100 * MIB, sent=1000))
        assert (await post(proxy.root, "chat", LARGE)).ok
        await until_metric(proxy, "bytes", 0)


async def test_a_stalled_upload_makes_way_for_a_request_that_waits(proxies, monkeypatch):
    monkeypatch.setattr(body, "MAX_OBSTRUCTION_SECONDS", 0.1)
    monkeypatch.setattr(body, "DISCARD_SECONDS", 0.01)
    proxy = await proxies(in_flight_bytes=4 * MIB)
    async with partial_upload(proxy, declared=9 * MIB, sent=3 * MIB) as stalled:
        await until_metric(proxy, "bytes", 3 * MIB)
        assert (await post(proxy.root, "chat", LARGE)).ok
        assert (await stalled.readline()).startswith(b"HTTP/1.1 503")


async def test_an_upload_that_stops_gets_a_408(proxies):
    async with partial_upload(await proxies(timeout=0.1), declared=MIB, sent=10) as stalled:
        assert (await stalled.readline()).startswith(b"HTTP/1.1 408")


async def test_a_client_that_hangs_up_gives_back_its_memory(proxy):
    async with partial_upload(proxy, declared=9 * MIB, sent=MIB):
        await until_metric(proxy, "bytes", MIB)
    await until_metric(proxy, "bytes", 0)


async def test_small_streams_never_wait(proxies):
    streams = OpenStreams()
    async with raw.raw_upstream(streams) as server:
        proxy = await proxies(upstream=server.url, in_flight_bytes=MIB)
        calls = [asyncio.create_task(post(proxy.root, "chat", request_of(50_000))) for _ in range(100)]
        await wait_until(lambda: len(server.posts) == 100)
        streams.finish.set()
        assert {answer.status for answer in await asyncio.gather(*calls)} == {200}


@pytest.mark.parametrize("seed", range(20))
async def test_any_order_of_growth_finishes_within_one_body_of_the_capacity(seed):
    dice = random.Random(seed)
    pool_bytes = 8 * MIB
    max_body_bytes = 10 * MIB
    bodies = BodyBudget(2 * pool_bytes, WAIT_TIMEOUT_SECONDS)

    async def call(size):
        lease = bodies.lease(None)
        received = 0
        while received < size:
            received = min(size, received + dice.randrange(MIB))
            await lease.grow_to(received)
            assert bodies.used < pool_bytes + max_body_bytes
            await asyncio.sleep(0)
        if dice.random() < 0.8:  # the others hang up
            lease.finish(size)
            await asyncio.sleep(0)
        lease.release()

    await asyncio.gather(*(call(dice.randrange(max_body_bytes)) for _ in range(40)))
    assert (bodies.used, bodies.waiting) == (0, 0)
