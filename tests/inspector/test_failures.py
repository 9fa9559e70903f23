"""What is recorded of calls that fail, hang or are only relayed."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.inspector.own_site import OWNER
from tests.support.client import KEY, send
from tests.support.conversation import Conversation
from tests.support.onward import wait_until
from tests.support.proxy import Gate

CHUNK = {"choices": [{"index": 0, "delta": {"content": "So far"}}]}


def streaming(*events, then=None):
    async def intercept(seen):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(seen.request)
        for event in events:
            await response.write(f"data: {json.dumps(event)}\n\n".encode())
        if then:
            await then(seen)
        return response

    return intercept


def streamed(site):
    return send(site.root, Conversation().user("Hello."), {"x-session-id": "work"}, stream=True)


async def test_an_error_in_mid_stream_is_a_failure_with_its_words(site, provider):
    provider.intercept = streaming(CHUNK, {"error": {"message": f"The server broke for {KEY}."}})
    await streamed(site)
    [event] = (await site.get("sessions/work/events"))["events"]
    assert (event["status"], event["failed"], event["message"]) == (200, True, "The server broke for [secret].")


@pytest.mark.parametrize("hangs", ["before its headers", "before content", "after content"])
async def test_giving_up_on_a_provider_that_has_said_nothing_is_a_failure(site, provider, caplog, hangs):
    gate = Gate(lambda _: True)
    has_content = hangs == "after content"
    provider.intercept = gate if "headers" in hangs else streaming(*[CHUNK] * has_content, then=gate)
    headers = OWNER | {"x-session-id": "work"}
    body = Conversation().user("Hello.").body(stream=True)
    asking = asyncio.ensure_future(site.http.post(f"{site.root}/v1/chat/completions", json=body, headers=headers))
    await gate.reached()
    assert (await site.get("sessions/work"))["unfinished_calls"] == 1
    if "headers" in hangs:
        asking.cancel()
    else:
        (await asking).close()
    await wait_until(lambda: "outcome=disconnected" in caplog.text)
    session = await site.get("sessions/work")
    assert (session["unfinished_calls"], session["failing"]) == (0, None if has_content else "unanswered")


async def test_relayed_calls_are_listed_and_cost_nothing(site):
    await site.call("work", x_onward_compact="off")
    async with site.http.post(f"{site.root}/v1/completions", json={}, headers=OWNER) as response:
        await response.read()
    listed = {
        session["name"]: (session["calls"], session["action"]) for session in (await site.get("sessions"))["sessions"]
    }
    assert listed == {"work": (1, "off"), "relayed": (1, "relay")}
    assert (await site.get("savings"))["total"]["calls"] == 0
