"""Errors of the clouds that pass by themselves do not cost a summary, or its cheap form."""

import httpx
import pytest
from aiohttp import web

from onward.summary import writer
from tests.support.clouds import Cloud, frame, frames
from tests.support.proxy import COMPACT_NOW, new_conversation, summary_form, when

BEDROCK = "/model/us.anthropic.claude-sonnet-4-5-20250929-v1:0/invoke-with-response-stream"
GEMINI = "/v1beta/models/gemini-2.5-pro:generateContent"


@pytest.fixture
async def provider(monkeypatch):
    monkeypatch.setattr(writer, "FIRST_RETRY_SECONDS", 0)
    async with Cloud() as cloud:
        yield cloud


def fail_first_summary(provider, respond):
    provider.intercept = when(lambda seen: seen.is_summary and len(provider.summaries) == 1, respond)


async def compact(proxy, path, body):
    del body["model"]
    async with httpx.AsyncClient(headers={"authorization": "Bearer key", **COMPACT_NOW}, timeout=60) as client:
        assert (await client.post(proxy.root + path, json=body)).status_code == 200


@pytest.mark.parametrize("failure", ["internalServerException", "modelStreamErrorException", 424])
async def test_a_failure_of_bedrocks_model_is_retried_in_the_same_form(proxies, provider, failure):
    def respond(seen):
        if failure == 424:
            return web.json_response({"message": "Something happened."}, status=424)
        return frames(seen, [frame({"message": "Something happened."}, failure)])

    fail_first_summary(provider, respond)
    proxy = await proxies(upstream=provider.root)
    await compact(proxy, BEDROCK, new_conversation(10, api="messages").body(anthropic_version="bedrock-2023-05-31"))
    assert [summary_form(seen) for seen in provider.summaries] == ["view", "view"]
    assert "<onward_summary>" in provider.views[-1].text


@pytest.mark.parametrize(("delay", "outcome", "attempts"), [("0.01s", "ok", 2), ("600s", "rate_limit", 1)])
async def test_geminis_quota_for_a_minute_is_waited_for_as_it_asks(proxies, provider, delay, outcome, attempts):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    error = {"code": 429, "message": "You exceeded your current quota.", "details": details}
    fail_first_summary(provider, lambda _: web.json_response({"error": error}, status=429))
    proxy = await proxies(upstream=provider.root)
    await compact(proxy, GEMINI, new_conversation(10, api="gemini").body())
    [event] = await proxy.events("summary")
    assert (event["outcome"], event["attempts"]) == (outcome, attempts)
