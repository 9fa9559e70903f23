"""Connections that close, and replies that are not valid HTTP."""

import asyncio
import contextlib
import socket
import sys

import aiohttp
import pytest

from onward.upstream import tcp, transport
from onward.upstream.address import Address
from onward.upstream.client import Upstream
from tests.support import raw
from tests.support.onward import WAIT_TIMEOUT_SECONDS
from tests.support.proxy import COMPACT_NOW, answer_summaries_with, new_conversation

PATHS = ["/v1/chat/completions", "/v1/batches"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a connection's byte counts")


async def post(upstream, url):
    async with contextlib.aclosing(await upstream.send("POST", url, [], b"{}")) as response:
        await response.aread()
        return response.status_code


@contextlib.asynccontextmanager
async def client_of(server):
    upstream = Upstream(Address.parse(server.url), WAIT_TIMEOUT_SECONDS)
    try:
        yield upstream
    finally:
        await upstream.close()


@pytest.mark.parametrize("ending", ["close", "reset"])
@pytest.mark.parametrize("answered", [0, 1])
async def test_a_post_that_the_server_read_is_not_sent_again(proxies, ending, answered):
    async def respond(writer):
        if len(server.posts) <= answered:
            writer.write(raw.OK)
            return
        if ending == "reset":
            tcp.reset_on_close(writer.get_extra_info("socket"))
        writer.close()

    async with raw.raw_upstream(respond) as server:
        proxy = await proxies(upstream=server.url)
        statuses = [(await proxy.send(new_conversation())).status for _ in range(answered + 1)]
    assert statuses == [200] * answered + [502]
    assert server.posts == [server.posts[0]] * (answered + 1)


async def test_a_summary_call_that_the_server_read_is_not_sent_again(proxy, provider):
    provider.intercept = answer_summaries_with(lambda seen: seen.request.transport.abort())
    assert (await proxy.send(new_conversation(20), COMPACT_NOW)).ok
    assert len(provider.summaries) == 1


@pytest.mark.parametrize("moment", ["before the check", pytest.param("after the check", marks=linux_only)])
async def test_a_connection_that_closed_before_the_request_is_replaced(monkeypatch, moment):
    sockets = []
    is_idle = tcp.is_idle

    async def respond(writer):
        sockets.append(writer.get_extra_info("socket"))
        writer.write(raw.OK)

    def close_during_check(connection):
        """Close the server's end while the event loop has no chance to notice."""
        was_idle = is_idle(connection)
        sockets[0].shutdown(socket.SHUT_RDWR)
        return was_idle if moment == "after the check" else is_idle(connection)

    monkeypatch.setattr(tcp, "is_idle", close_during_check)
    async with raw.raw_upstream(respond) as server, client_of(server) as upstream:
        assert [await post(upstream, server.url) for _ in range(2)] == [200, 200]
    assert len(server.posts) == len(set(server.posts)) == 2


async def test_an_error_reply_is_read_while_a_large_body_is_still_being_sent(monkeypatch):
    monkeypatch.setattr(transport, "PIECE_BYTES", 100)
    body = b"x" * 20_000  # fits the socket's buffer, so no write has to wait
    received = asyncio.get_running_loop().create_future()

    async def refuse(reader, writer):
        with contextlib.closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
            received.set_result(await reader.read())

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as listener:
        server = raw.RawUpstream(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1")
        async with client_of(server) as upstream:
            response = await upstream.send("POST", server.url, [], body)
            await response.aclose()
        assert response.status_code == 413
        assert len(await received) < len(body)


async def test_a_server_that_closes_after_each_stream_fails_no_call():
    async def respond(writer):
        writer.write(raw.head() + raw.chunk(raw.CONTENT) + raw.LAST_CHUNK)
        await asyncio.sleep(0.05)
        writer.close()

    async with raw.raw_upstream(respond) as server, client_of(server) as upstream:
        assert [await post(upstream, server.url) for _ in range(20)] == [200] * 20
    assert len(server.posts) == 20


@linux_only
async def test_connections_are_reused_and_have_tcp_keep_alive(monkeypatch):
    options = []

    def note_options(connection):
        is_on = connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        options.append((is_on, connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE)))
        return True

    monkeypatch.setattr(tcp, "is_idle", note_options)
    async with raw.raw_upstream(raw.writing(raw.OK)) as server, client_of(server) as upstream:
        for _ in range(2):
            await post(upstream, server.url)
    assert options == [(1, 60)]
    assert len(set(server.posts)) == 1


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("garbage", [b"zz\r\nabc\r\n", b"2\r\nabcdef\r\n", b"f" * 40 + b"\r\n"])
async def test_malformed_chunk_framing_breaks_off_the_reply(proxies, path, garbage):
    has_begun = asyncio.Event()

    async def respond(writer):
        writer.write(raw.head() + raw.chunk(raw.CONTENT))
        await has_begun.wait()
        writer.write(garbage)

    async with raw.raw_upstream(respond) as server, asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        proxy = await proxies(upstream=server.url)
        async with aiohttp.request("POST", proxy.root + path, json=new_conversation().body(stream=True)) as response:
            await response.content.readuntil(b"Hi.")
            has_begun.set()
            with pytest.raises(aiohttp.ClientPayloadError):
                await response.read()


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("status", [b"999", b"600", b"101", b"099", b"000", b"20", b"2000", b"abc"])
async def test_an_invalid_status_gets_a_502(proxies, path, status):
    async with raw.raw_upstream(raw.writing(raw.OK.replace(b"200", status))) as server:
        proxy = await proxies(upstream=server.url)
        async with aiohttp.request("POST", proxy.root + path, json=new_conversation().body()) as response:
            assert (response.status, (await response.json())["error"]["code"]) == (502, "onward_502")


async def test_a_header_that_cannot_be_sent_on_does_not_lose_the_reply(proxies):
    async with raw.raw_upstream(raw.writing(raw.OK.replace(b"\r\n", b"\r\nx-odd: a\x01b\r\n", 1))) as server:
        answer = await (await proxies(upstream=server.url)).send(new_conversation())
    assert (answer.status, answer.raw, "x-odd" in answer.headers) == (200, b"{}", False)
