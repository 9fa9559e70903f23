"""What crosses the proxy unchanged, in both directions."""

import asyncio
import gzip
import json
import random

import aiohttp
import pytest
from aiohttp import test_utils, web
from yarl import URL

from tests.support import bodies, client
from tests.support.onward import wait_until
from tests.support.proxy import COMPACT_NOW, Gate, new_conversation, when
from tests.support.reply import Reply

CHAT = "/v1/chat/completions"


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(auto_decompress=False, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield session


class HalfStream:
    """An intercept that sends the first content of a stream, and the rest only when told."""

    def __init__(self):
        self.finish = asyncio.Event()

    async def __call__(self, seen):
        self.events = bodies.events("chat", seen.body, Reply("First half. Second half."), seen.tokens)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(seen.request)
        await response.write(b"".join(self.events[:2]))
        await self.finish.wait()
        await response.write(b"".join(self.events[2:]))
        return response


@pytest.mark.parametrize("stream", [False, True])
async def test_a_small_request_goes_upstream_byte_for_byte(proxy, provider, stream):
    raw = (
        json.dumps(new_conversation(9).body(stream=stream, novel="é"), indent=3).encode()[:-1] + b', "top_p": 1.50 }\n'
    )
    answer = await client.post(proxy.root, "chat", raw)
    assert (answer.action, provider.calls[0].raw) == ("pass", raw)


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "HEAD"])
async def test_other_paths_and_methods_are_relayed(proxy, provider, http, method):
    target = "/v1/files/a%2Fb%20c?x=1&x=2&y=%2B+z&empty"
    body = b"" if method in ("GET", "HEAD") else b"\x00not json"
    async with http.request(method, URL(proxy.root + target, encoded=True), data=body or None) as response:
        assert response.status == 404
        assert method == "HEAD" or b"unknown_url" in await response.read()
    [seen] = provider.others
    assert (seen.request.method, seen.request.raw_path, seen.raw) == (method, target, body)


async def test_a_get_of_the_managed_path_is_relayed(proxy, provider, http):
    async with http.get(proxy.root + CHAT) as response:
        assert (response.status, provider.others[0].request.path) == (404, CHAT)


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_large_upload_arrives_whole(proxy, provider, http, chunked):
    data = random.Random(1).randbytes(3 << 20)

    async def pieces():
        yield data[:100]
        yield data[100:]

    headers = {} if chunked else {"content-length": str(len(data))}
    async with http.post(proxy.root + "/v1/files", data=pieces(), headers=headers):
        assert provider.others[0].raw == data


@pytest.mark.parametrize("steps", [1, 40])
async def test_request_headers_pass_but_for_hop_by_hop_and_onwards_own(proxy, provider, http, steps):
    headers = [("x-many", "1"), ("x-many", "2"), ("x-title", "café"), ("authorization", "Bearer k")]
    dropped = [("connection", "x-private"), ("x-private", "1"), ("te", "trailers"), ("x-onward-memory", "bank")]
    async with http.post(proxy.root + CHAT + "?v=1", json=new_conversation(steps).body(), headers=headers + dropped):
        request = provider.calls[0].request
    assert [(name, value) for name in dict(headers) for value in request.headers.getall(name)] == headers
    assert not any(name in request.headers for name, _ in dropped)
    assert (request.query_string, request.host) == ("v=1", provider.root.removeprefix("http://"))


async def test_status_headers_and_body_come_back_unchanged_and_no_cookie_is_kept(proxy, provider, http):
    headers = [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("connection", "x-hop"), ("x-hop", "1"), ("server", "s")]
    provider.intercept = when(bool, lambda _: web.Response(status=418, body=b"\xffteapot", headers=headers))
    for _ in range(2):
        async with http.post(proxy.root + CHAT, json=new_conversation().body()) as response:
            assert (response.status, await response.read()) == (418, b"\xffteapot")
    assert response.headers.getall("set-cookie") == ["a=1", "b=2"]
    assert response.headers.getall("server") == ["s"]
    assert "x-hop" not in response.headers
    assert "cookie" not in provider.calls[1].headers


async def test_a_redirect_is_passed_back_and_not_followed(proxy, provider, http):
    location = provider.root + "/elsewhere"
    provider.intercept = when(bool, lambda _: web.Response(status=307, headers={"location": location}))
    async with http.post(proxy.root + CHAT, json=new_conversation().body(), allow_redirects=False) as response:
        assert (response.status, response.headers["location"]) == (307, location)
    assert "/elsewhere" not in [seen.request.path for seen in provider.others]


async def test_a_compressed_reply_passes_as_it_is_and_its_usage_is_read(proxy, provider, http):
    packed = gzip.compress(json.dumps(bodies.whole("chat", {"model": "m"}, Reply("Hi."), 77)).encode())
    provider.intercept = when(bool, lambda _: web.Response(body=packed, headers={"content-encoding": "gzip"}))
    async with http.post(
        proxy.root + CHAT, json=new_conversation().body(), headers={"accept-encoding": "br, deflate, gzip"}
    ) as response:
        assert (await response.read(), response.headers["content-encoding"]) == (packed, "gzip")
    assert provider.calls[0].headers["accept-encoding"] == "gzip"
    assert (await proxy.events())[0]["prompt_tokens"] == 77


async def test_a_compressed_stream_reaches_the_client_whole(proxy, provider):
    events = b"".join(bodies.events("chat", {"model": "m"}, Reply("Hi."), 77))
    headers = {"content-encoding": "gzip", "content-type": "text/event-stream"}
    provider.intercept = when(bool, lambda _: web.Response(body=gzip.compress(events), headers=headers))
    assert (await proxy.send(new_conversation(), stream=True)).raw == events


@pytest.mark.parametrize("steps", [1, 15])
async def test_a_stream_is_relayed_before_it_ends(proxy, provider, http, steps):
    provider.intercept = half = HalfStream()
    async with http.post(proxy.root + CHAT, json=new_conversation(steps).body(stream=True)) as response:
        received = await response.content.readuntil(b"First half")
        half.finish.set()
        received += await response.content.read()
    assert received == b"".join(event for event in half.events if b'"usage"' not in event)


async def test_a_stream_that_breaks_off_upstream_breaks_off_for_the_client(proxy, provider, http):
    provider.intercept = HalfStream()
    async with http.post(proxy.root + CHAT, json=new_conversation().body(stream=True)) as response:
        await response.content.readuntil(b"First half")
        provider.calls[0].request.transport.abort()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.content.read()
    assert len(provider.calls) == 1


async def test_hanging_up_before_the_reply_cancels_the_upstream_call(proxy, provider):
    provider.intercept = gate = Gate(bool)
    call = asyncio.create_task(proxy.send(new_conversation()))
    await gate.reached()
    call.cancel()
    await wait_until(lambda: provider.calls[0].outcome == "cancelled")
    assert [event["outcome"] for event in await proxy.events()] == ["disconnected"]


async def test_hanging_up_in_a_stream_cancels_the_upstream_call(proxy, provider, http):
    provider.intercept = HalfStream()
    async with http.post(proxy.root + CHAT, json=new_conversation().body(stream=True)) as response:
        await response.content.readuntil(b"First half")
        response.close()
    await wait_until(lambda: provider.calls[0].outcome != "pending")
    assert provider.calls[0].outcome == "cancelled"


async def test_hanging_up_does_not_cancel_a_summary(proxy, provider, caplog):
    provider.intercept = gate = Gate()
    conversation = new_conversation(32)
    call = asyncio.create_task(proxy.send(conversation))
    await gate.reached()
    call.cancel()
    await wait_until(lambda: "outcome=disconnected" in caplog.text)
    gate.open()
    await proxy.idle()
    asked = len(provider.summaries)
    assert (await proxy.send(conversation)).ok
    assert f"SUMMARY-{asked}" in provider.views[-1].text
    assert [seen.outcome for seen in provider.summaries] == ["ok"] * asked


async def test_sigterm_drains_open_streams(onward, provider, http):
    provider.intercept = half = HalfStream()
    async with http.post(onward.root + CHAT, json=new_conversation().body(stream=True)) as response:
        await response.content.readuntil(b"First half")
        onward.terminate()
        with pytest.raises(aiohttp.ClientConnectionError):
            async with asyncio.timeout(60):
                while True:
                    async with http.get(onward.root + "/onward/health"):
                        await asyncio.sleep(0.01)
        half.finish.set()
        assert (await response.content.read()).endswith(b"data: [DONE]\n\n")
    assert await onward.exited() == 0


async def test_azure_deployments_name_the_model_and_its_key_names_the_scope(proxies, provider, http):
    async def deployment(request):
        paths.append((request.path_qs, request.headers["api-key"], "model" in await request.json()))
        body = await request.json() | {"model": "scripted"}
        async with http.post(provider.root + CHAT, json=body) as response:
            return web.json_response(await response.json(), status=response.status)

    paths = []
    app = web.Application()
    app.router.add_post("/openai/deployments/{name}/chat/completions", deployment)
    async with test_utils.TestServer(app) as azure:
        proxy = await proxies(
            upstream=str(azure.make_url("")), context_window=None, windows={"prod-*": 16_384}, single_user=True
        )
        path = "/openai/deployments/prod-4o/chat/completions?api-version=2024-10-21"
        body = new_conversation(20, model="").body()
        async with http.post(proxy.root + path, json=body, headers={"api-key": "one", **COMPACT_NOW}) as response:
            assert response.headers["x-onward-action"] == "compact"
        async with http.post(proxy.root + path, json=body, headers={"api-key": "two"}) as response:
            assert response.headers["x-onward-action"] == "pass"
    assert paths == [(path, "one", False), (path, "one", False), (path, "two", False)]
    assert (await proxy.events())[0]["window"] == 16_384
