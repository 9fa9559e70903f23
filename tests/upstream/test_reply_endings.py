"""A reply with status 200 succeeds only if it is whole, and reaches the client unchanged either way."""

import base64
import gzip
import json

import aiohttp
import pytest
from aiohttp import web

from tests.support import bodies
from tests.support.client import KEY
from tests.support.clouds import Cloud, frame
from tests.support.conversation import Conversation
from tests.support.onward import wait_until
from tests.support.proxy import Gate, new_conversation, when
from tests.support.reply import Reply

APIS = ["chat", "responses", "messages"]
PAGE = f"<!doctype html>\n\n<style>p {{ color: red }}</style>\n\n<p>Blocked: {KEY}</p>\n".encode()
GEMINI_TEXT = {"candidates": [{"content": {"role": "model", "parts": [{"text": "So far"}]}}]}
GEMINI_END = {"candidates": [{"finishReason": "STOP"}]}
GEMINI_BLOCKED = {"promptFeedback": {"blockReason": "SAFETY"}}


@pytest.fixture
async def provider():
    async with Cloud() as cloud:
        yield cloud


def events_of(api, reply=None):
    return bodies.events(api, {"model": "scripted"}, reply or Reply("One, two."), 10)


def answering(body, content_type="text/event-stream", **headers):
    return when(lambda _: True, lambda _: web.Response(body=body, content_type=content_type, headers=headers))


@pytest.mark.parametrize("api", APIS)
async def test_a_stream_is_incomplete_until_its_final_event(proxy, provider, api):
    events = events_of(api)
    needed = len(events) - 1 if api == "chat" else len(events)  # `[DONE]` may be left out after a finish reason.
    for length in range(len(events) + 1):
        provider.intercept = answering(body := b"".join(events[:length]))
        assert (await proxy.send(Conversation(api).user("Count."), stream=True)).raw == body
    outcomes = [event["outcome"] for event in await proxy.events()]
    assert outcomes == ["incomplete"] * needed + ["ok"] * (len(events) + 1 - needed)


@pytest.mark.parametrize(
    ("api", "body", "content_type", "outcome"),
    [
        ("chat", b"".join([*events_of("chat")[:2], b"data: [DONE]"]), "text/event-stream", "ok"),
        (
            "chat",
            b"".join(events_of("chat", Reply("data: [DONE] data: [DONE]"))[:3]),
            "text/event-stream",
            "incomplete",
        ),
        ("chat", b"".join(events_of("chat")), "application/json", "ok"),
        ("chat", b"".join(events_of("chat")), "text/plain", "ok"),
        ("responses", b"".join(events_of("responses", Reply("One", cut_off=True))), "text/event-stream", "ok"),
        ("messages", b"".join(events_of("messages"))[:-6], "text/event-stream", "incomplete"),
        ("messages", b"".join(events_of("messages")).replace(b"\n", b"\r\n"), "text/event-stream", "ok"),
    ],
    ids=["only DONE", "DONE in the text", "as JSON", "as text", "output cap", "cut in an event", "CRLF"],
)
async def test_the_ways_in_which_providers_end_a_stream(proxy, provider, api, body, content_type, outcome):
    provider.intercept = answering(body, content_type)
    assert (await proxy.send(Conversation(api).user("Count."), stream=True)).raw == body
    assert (await proxy.events())[0]["outcome"] == outcome


async def test_a_compressed_stream_and_one_whose_usage_onward_asked_for_are_judged_too(proxy, provider):
    for events in (events_of("chat"), events_of("chat")[:2]):
        provider.intercept = answering(gzip.compress(b"".join(events)), **{"content-encoding": "gzip"})
        for steps in (0, 14):
            assert (await proxy.send(new_conversation(steps), stream=True)).raw == b"".join(events)
    assert ["stream_options" in seen.body for seen in provider.calls] == [False, True] * 2
    assert [event["outcome"] for event in await proxy.events()] == ["ok", "ok", "incomplete", "incomplete"]


@pytest.mark.parametrize("is_array", [False, True])
async def test_a_stream_of_geminis_ends_with_a_finish_reason_or_a_block(proxies, provider, is_array):
    proxy = await proxies(upstream=provider.root)
    url = f"{proxy.root}/v1beta/models/gemini-2.5-pro:streamGenerateContent"
    for events in ([GEMINI_TEXT, GEMINI_END], [GEMINI_BLOCKED], [GEMINI_TEXT, GEMINI_TEXT]):
        body = (json.dumps(events) if is_array else "".join(f"data: {json.dumps(e)}\n\n" for e in events)).encode()
        provider.intercept = answering(body, "application/json" if is_array else "text/event-stream")
        request = {"contents": [{"role": "user", "parts": [{"text": "Count."}]}]}
        async with aiohttp.ClientSession() as http, http.post(url, json=request) as response:
            assert await response.read() == body
    assert [event["outcome"] for event in await proxy.events()] == ["ok", "ok", "incomplete"]


async def test_a_stream_of_bedrocks_ends_with_the_final_event_in_a_frame(proxies, provider):
    proxy = await proxies(upstream=provider.root)
    url = f"{proxy.root}/model/anthropic.claude-sonnet-4-5/invoke-with-response-stream"
    request = {
        "anthropic_version": "bedrock-2023-05-31",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": "Hi"}],
    }
    frames = [
        frame({"bytes": base64.b64encode(event.partition(b"data: ")[2]).decode()}) for event in events_of("messages")
    ]
    for body in (b"".join(frames), b"".join(frames[:-1])):
        provider.intercept = answering(body, "application/vnd.amazon.eventstream")
        async with aiohttp.ClientSession() as http, http.post(url, json=request) as response:
            assert await response.read() == body
    assert [event["outcome"] for event in await proxy.events()] == ["ok", "incomplete"]


@pytest.mark.parametrize("api", APIS)
async def test_a_web_page_is_a_failure_in_the_event_and_the_metrics(proxy, provider, api):
    for stream, content_type in ((False, "text/html"), (True, "text/html"), (True, "application/json")):
        provider.intercept = answering(PAGE, content_type)
        answer = await proxy.send(Conversation(api).user("Count."), stream=stream)
        assert (answer.status, answer.raw) == (200, PAGE)
    assert len(provider.calls) == 3
    assert {(event["outcome"], event["status"]) for event in await proxy.events()} == {("malformed", 200)}
    async with aiohttp.ClientSession() as http, http.get(f"{proxy.root}/onward/metrics") as response:
        assert 'onward_calls_total{action="pass",outcome="malformed"} 3.0' in await response.text()


async def test_a_client_that_hangs_up_after_the_final_event_has_succeeded(proxy, provider, caplog):
    caplog.set_level("INFO", "onward")
    gate = Gate(lambda _: True)

    async def linger(seen):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(seen.request)
        await response.write(b"".join(events_of("responses")))
        await gate(seen)
        return response

    provider.intercept = linger
    body = Conversation("responses").user("Count.").body(stream=True)
    async with aiohttp.ClientSession() as http, http.post(f"{proxy.root}/v1/responses", json=body) as response:
        await response.content.readuntil(b'"type": "response.completed"')
        await response.content.readuntil(b"\n\n")
    await wait_until(lambda: "took=" in caplog.text)
    assert (await proxy.events())[0]["outcome"] == "ok"


async def test_a_silent_upstream_is_said_not_to_have_answered(proxies, provider):
    provider.intercept = Gate(lambda _: True)
    answer = await (await proxies(timeout=0.5)).send(Conversation().user("Count."))
    assert answer.status == 504 and answer.json["error"]["message"].endswith("did not answer in time.")
