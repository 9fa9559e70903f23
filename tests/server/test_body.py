"""Request bodies: compressed, oversized, invalid and unfamiliar."""

import gzip
import json
import zlib

import aiohttp
import pytest
import zstandard

from tests.support.client import post
from tests.support.proxy import new_conversation

pytestmark = pytest.mark.filterwarnings("ignore:Sending a large body:ResourceWarning")
PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


def encoded(steps, **extra):
    return json.dumps(new_conversation(steps).body(**extra)).encode()


@pytest.mark.parametrize("encoding", ["gzip", "deflate"])
async def test_a_small_compressed_request_stays_compressed(proxy, provider, encoding):
    packed = PACKERS[encoding](encoded(2))
    assert (await post(proxy.root, "chat", packed, {"content-encoding": encoding})).ok
    headers = provider.calls[0].headers
    assert (headers["content-encoding"], headers["content-length"]) == (encoding, str(len(packed)))


@pytest.mark.parametrize("encoding", PACKERS)
async def test_a_long_compressed_request_is_compacted_and_sent_plain(proxy, provider, encoding):
    headers = {"content-encoding": encoding, "content-digest": "sha-256=:of-the-original:"}
    answer = await post(proxy.root, "chat", PACKERS[encoding](encoded(40)), headers)
    assert (answer.status, answer.action) == (200, "compact")
    assert provider.summaries
    assert not any(headers.keys() & seen.headers.keys() for seen in provider.seen)


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize("damage", [lambda packed: packed[:-30], lambda packed: b"junk" + packed])
async def test_a_damaged_compressed_body_gets_a_400(proxy, provider, encoding, damage):
    answer = await post(proxy.root, "chat", damage(PACKERS[encoding](encoded(2))), {"content-encoding": encoding})
    assert (answer.status, provider.seen) == (400, [])


@pytest.mark.parametrize("encoding", ["identity", *PACKERS])
async def test_the_size_limit_holds_after_decompression(proxies, provider, encoding):
    proxy = await proxies(max_body_bytes=4096)
    body = PACKERS.get(encoding, bytes)(encoded(0, padding=" " * 100_000))
    answer = await post(proxy.root, "chat", body, {"content-encoding": encoding})
    assert (answer.status, provider.seen) == (413, [])
    assert "max_body_bytes" in answer.json["error"]["message"]


async def test_the_size_limit_holds_without_a_declared_length(proxies):
    async def pieces():
        for _ in range(10):
            yield b" " * 1000

    proxy = await proxies(max_body_bytes=4096)
    async with aiohttp.request("POST", proxy.root + "/v1/chat/completions", data=pieces()) as response:
        assert response.status == 413


async def test_too_many_messages_are_refused_by_the_settings_name(proxies, provider):
    proxy = await proxies(max_messages=10)
    assert (await proxy.send(new_conversation(4))).ok
    answer = await proxy.send(new_conversation(5))
    assert (answer.status, len(provider.seen)) == (413, 1)
    assert "max_messages" in answer.json["error"]["message"]


@pytest.mark.parametrize("depth", [300, 100_000])
@pytest.mark.parametrize("frame", [b'{"messages":[{"role":"user","content":%s}]}', b'{"messages":[],"extra":%s}'])
async def test_deep_nesting_is_refused(proxy, provider, frame, depth):
    answer = await post(proxy.root, "chat", frame % (b"[" * depth + b"]" * depth))
    assert (answer.status, provider.seen) == (400, [])
    assert "nested" in answer.json["error"]["message"]


@pytest.mark.parametrize("raw", [b"", b"{", b"hello", b'{"messages":[]} x', b'{"messages":[{"content":"\xff"}]}'])
async def test_invalid_json_gets_a_400_in_the_apis_shape(proxy, provider, raw):
    answer = await post(proxy.root, "chat", raw)
    assert (answer.status, answer.json["error"]["type"], provider.seen) == (400, "invalid_request_error", [])


@pytest.mark.parametrize(
    "raw",
    [
        b"[1]",
        b"null",
        b"{}",
        b'{"model":"m","messages":"hi"}',
        b'{"model":"m","messages":[]}',
        b'{"model":"m","messages":[7]}',
        b'{"model":"m","messages":[{"role":"critic","content":"x"}]}',
        b'{"model":"m","messages":[{"role":"user","content":{"a":1}}],"max_tokens":"9","tools":3,"stream":[]}',
        b'{"model":[],"messages":[{"role":"user","content":[null,{"type":"image_url"}],"tool_calls":[1]}]}',
        b'{"model":"m","messages":[],"messages":[{"role":"user","content":"x"}]}',
    ],
)
async def test_unfamiliar_json_is_forwarded_as_it_is(proxy, provider, raw):
    answer = await post(proxy.root, "chat", raw)
    assert [seen.raw for seen in provider.seen] == [raw]
    assert answer.headers.get("x-onward-warning") == ("unprotected" if answer.action == "relay" else None)


async def test_half_a_surrogate_pair_and_huge_numbers_survive_compaction(proxy, provider):
    body = new_conversation(40, task="Keep \ud83d this.").step("Cut \ud83d").body(seed=2**80, user="\udc00")
    body["messages"][-1]["trace"] = 10**30 + 1
    answer = await post(proxy.root, "chat", body, {"x-onward-memory": "bank"})
    [view] = provider.views
    assert answer.action == "compact"
    assert (view.body["seed"], view.body["user"], view.messages[-1]) == (2**80, "\udc00", body["messages"][-1])
    assert "Keep \ud83d this." in view.text
    assert "SUMMARY-" in view.text


async def test_a_million_spaces_and_a_special_token_are_only_text(onward, provider):
    body = new_conversation(2).step(" " * 1_000_000 + "<|endoftext|>").body()
    answer = await post(onward.root, "chat", body)
    assert answer.ok
    assert "x-onward-warning" not in answer.headers
    assert "<|endoftext|>" in provider.views[-1].text
