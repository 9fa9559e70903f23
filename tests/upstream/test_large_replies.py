"""Replies of any size or compression ratio pass through whole, in bounded memory."""

import asyncio
import contextlib
import functools
import json
import struct
import tracemalloc
import zlib

import aiohttp
import pytest
import zstandard

from onward.adapters import framing
from onward.adapters.apis import bedrock
from tests.support import raw
from tests.support.onward import WAIT_TIMEOUT_SECONDS, wait_until
from tests.support.proxy import COMPACT_NOW, new_conversation

MIB = 1 << 20
FILLER = b"a" * MIB
SIZE_MIB = 120
MAX_TRACED_BYTES = 80 * MIB  # the JSON parser reserves twelve times the size of its input
CHAT = "/v1/chat/completions"
USAGE = b'"usage":{"prompt_tokens":77,"completion_tokens":5}'
OPENING = b'{"choices":[{"index":0,"delta":{"content":"'
ENDING = b'"}}],%s}' % USAGE
COMPRESSORS = {
    "gzip": lambda: zlib.compressobj(1, wbits=31),
    "deflate": lambda: zlib.compressobj(1),
    "zstd": lambda: zstandard.ZstdCompressor().compressobj(),
}


@functools.cache
def wire_pieces(encoding, start, end):
    """Return the chunks of a huge body. An encoding that Onward cannot read stands for itself."""
    pieces = [start, *[FILLER] * SIZE_MIB, end]
    if encoding not in COMPRESSORS:
        return pieces
    compressor = COMPRESSORS[encoding]()
    return [b"".join(map(compressor.compress, pieces)) + compressor.flush()]


def sending(head, pieces):
    async def respond(writer):
        writer.write(head)
        for piece in pieces:
            writer.write(raw.chunk(piece))
            await writer.drain()
        writer.write(raw.LAST_CHUNK)

    return respond


def checksum(pieces):
    return functools.reduce(lambda value, piece: zlib.crc32(piece, value), pieces, 0)


@contextlib.contextmanager
def bounded_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < MAX_TRACED_BYTES
    finally:
        tracemalloc.stop()


async def fetch(url, body):
    """Return the status, content encoding and checksum of a reply, without holding its body."""
    async with aiohttp.request("POST", url, json=body, auto_decompress=False) as response:
        value = 0
        async for chunk in response.content.iter_any():
            value = zlib.crc32(chunk, value)
        return response.status, response.headers.get("content-encoding", ""), value


@pytest.mark.parametrize("encoding", ["", *COMPRESSORS, "br"])
@pytest.mark.parametrize(("status", "stream"), [(200, False), (200, True), (500, False)])
async def test_a_huge_reply_passes_unchanged_and_its_usage_is_counted(proxies, encoding, status, stream):
    pieces = wire_pieces(encoding, b"data: " + OPENING, ENDING + b"\n\n")
    if not stream:
        pieces = wire_pieces(encoding, OPENING, ENDING)
    head = raw.head("text/event-stream" if stream else "application/json", status, encoding)
    async with raw.raw_upstream(sending(head, pieces)) as server:
        proxy = await proxies(upstream=server.url)
        with bounded_memory():
            assert await fetch(proxy.root + CHAT, new_conversation().body(stream=stream)) == (
                status,
                encoding,
                checksum(pieces),
            )
    [event] = await proxy.events()
    assert event.get("prompt_tokens", 0) == (77 if status == 200 and encoding != "br" else 0)


@pytest.mark.parametrize("encoding", ["", *COMPRESSORS])
async def test_a_huge_stream_loses_only_the_usage_that_onward_asked_for(proxies, encoding):
    start = b"data: " + OPENING
    end = b'"}}]}\n\n'
    pieces = wire_pieces(encoding, start, end + b'data: {"choices":[],%s}\n\n' % USAGE)
    expected = checksum(wire_pieces("", start, end))
    async with raw.raw_upstream(sending(raw.head(encoding=encoding), pieces)) as server:
        proxy = await proxies(upstream=server.url)
        with bounded_memory():
            assert await fetch(proxy.root + CHAT, new_conversation(15).body(stream=True)) == (200, "", expected)


@pytest.mark.parametrize(("encoding", "stream"), [("", True), ("zstd", False)])
async def test_a_huge_summary_is_given_up(proxies, encoding, stream):
    head = raw.head("text/event-stream" if stream else "application/json", encoding=encoding)
    huge = sending(head, wire_pieces(encoding, OPENING, ENDING))
    async with raw.raw_upstream(huge) as server:
        proxy = await proxies(summary_upstream=server.url, summary_model="other")
        with bounded_memory():
            assert (await proxy.send(new_conversation(20), COMPACT_NOW, stream=stream)).ok
            await proxy.idle()
    [summary] = await proxy.events("summary")
    assert server.posts
    assert summary["outcome"] != "ok"


@pytest.mark.parametrize("encoding", ["", "gzip"])
async def test_a_huge_listing_of_models_is_ignored(proxies, monkeypatch, encoding):
    monkeypatch.setattr("onward.upstream.reply.MAX_LISTING_BYTES", MIB)
    listing = sending(raw.head("application/json", encoding=encoding), wire_pieces(encoding, OPENING, ENDING))
    async with raw.raw_upstream(raw.writing(raw.OK), to_get=listing) as server:
        proxy = await proxies(upstream=server.url, context_window=None)
        with bounded_memory():
            answer = await proxy.send(new_conversation())
    assert (answer.status, answer.action) == (200, "pass")


def test_an_oversized_object_in_an_array_leaves_its_usage_and_its_neighbours():
    framer = framing.ArrayFramer()
    chunks = [b'[{"a":1},{"text":"{', *[FILLER] * 9, b'","usageMetadata":{"promptTokenCount":7}},{"b":2}]']
    first, large, last = (payload for chunk in chunks for payload in framer.feed(chunk))
    assert (json.loads(first), json.loads(last)) == ({"a": 1}, {"b": 2})
    assert len(large) <= framing.MAX_EVENT_BYTES
    assert framing.find_usage_in_fragment(large) == {"usageMetadata": {"promptTokenCount": 7}}


@pytest.mark.parametrize("length", [0, 20 * MIB, 2**32 - 1])
def test_a_bedrock_frame_of_an_implausible_length_passes_unread(length):
    prelude = struct.pack("!II", length, 0)
    framer = bedrock.BedrockFramer()
    framer.feed(prelude + struct.pack("!I", zlib.crc32(prelude)))
    assert [framer.feed(FILLER) for _ in range(6)][-1] == [bedrock.UNREADABLE_EVENT]


@pytest.mark.parametrize("path", [CHAT, "/v1/files"])
async def test_a_client_that_never_reads_is_dropped_with_its_upstream_call(proxies, caplog, path):
    has_ended = asyncio.Event()

    async def endless(writer):
        try:
            await sending(raw.head(), iter(lambda: raw.CONTENT * 1000, None))(writer)
        finally:
            has_ended.set()

    async with raw.raw_upstream(endless) as server:
        proxy = await proxies(upstream=server.url, timeout=1)
        async with aiohttp.request("POST", proxy.root + path, json=new_conversation().body(stream=True)) as response:
            await wait_until(lambda: "dropped a client" in caplog.text)
            await asyncio.wait_for(has_ended.wait(), WAIT_TIMEOUT_SECONDS)
            with pytest.raises(aiohttp.ClientError):
                await response.read()
