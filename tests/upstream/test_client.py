"""Upstreams that close connections, say nothing or are not there."""

import asyncio
import contextlib
import re
import socket

import pytest

from tests.support.client import post
from tests.support.rig import Gate, started


@contextlib.asynccontextmanager
async def closing_server(answers):
    """Answers so many requests on each connection, and closes it on reading the next. Yields its URL and a log."""
    requests, writers = [], []

    async def serve(reader, writer):
        writers.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            for number in range(answers + 1):
                head = await reader.readuntil(b"\r\n\r\n")
                requests.append(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
                if number < answers:
                    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", requests
        for writer in writers:
            writer.close()


async def test_a_reused_connection_that_closes_is_replaced_once(proxies):
    async with closing_server(answers=1) as (url, requests):
        proxy = await proxies(upstream=url)
        answers = [await proxy.send(started(steps)) for steps in (0, 1)]
    assert [(answer.status, answer.action) for answer in answers] == [(200, "pass")] * 2
    assert len(requests) == 3
    assert requests[1] == requests[2]


async def test_a_new_connection_that_closes_is_not_tried_again(proxies):
    async with closing_server(answers=0) as (url, requests):
        answer = await (await proxies(upstream=url)).send(started())
    assert (answer.status, len(requests)) == (502, 1)


@pytest.mark.parametrize("dialect", ["chat", "messages"])
async def test_an_unreachable_upstream_gives_502_in_the_apis_shape(proxies, dialect):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = await proxies(upstream=f"http://127.0.0.1:{deaf.getsockname()[1]}?key=hidden", context_window=None)
        answer = await proxy.send(started(dialect=dialect))
    assert answer.status == 502
    assert ("type" in answer.json) == (dialect == "messages")
    assert "upstream" in answer.json["error"]["message"]
    assert b"hidden" not in answer.raw


@pytest.mark.parametrize("stream", [False, True])
async def test_a_silent_upstream_gives_504(proxies, provider, stream):
    provider.intercept = Gate(bool)
    answer = await (await proxies(timeout=0.1)).send(started(), stream=stream)
    assert (answer.status, answer.json["error"]["type"]) == (504, "server_error")


@pytest.mark.filterwarnings("ignore:Sending a large body:ResourceWarning")
async def test_an_upstream_that_never_reads_a_large_body_gives_504(proxies):
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        proxy = await proxies(upstream=f"http://127.0.0.1:{stalled.getsockname()[1]}", timeout=0.2)
        answer = await post(proxy.root, "chat", b" " * (20 << 20), {"x-onward-compact": "off"})
    assert answer.status == 504
