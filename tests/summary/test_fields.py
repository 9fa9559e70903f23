"""The summary call is the client's request, with as little changed as possible."""

import json

import pytest

from tests.support.client import post
from tests.support.proxy import COMPACT_NOW, answer_summaries_with, error_response, new_conversation, summary_form
from tests.support.rules import OrderingRules

GOVERNING = {"provider": {"zdr": True}, "inference_geo": "us", "user": "u1", "metadata": {"team": "a"}, "novel": 1}
SPOILING = {"temperature": 1.5, "stop": ["."], "response_format": {"type": "json_object"}, "tool_choice": "required"}
CACHED = {
    "chat": {"reasoning_effort": "high", "tool_choice": "auto", "prompt_cache_retention": "24h", "verbosity": "low"},
    "responses": {"text": {"verbosity": "low"}, "parallel_tool_calls": False, "service_tier": "flex"},
    "messages": {"cache_control": {"type": "ephemeral"}, "output_config": {"effort": "max"}, "speed": "fast"},
}


@pytest.mark.parametrize(("steps", "settings"), [(12, {}), (90, {}), (12, {"summary_model": "small"})])
async def test_every_form_keeps_what_governs_the_data_and_drops_what_spoils(proxies, provider, steps, settings):
    await (await proxies(**settings)).send(new_conversation(steps), COMPACT_NOW, **GOVERNING, **SPOILING)
    assert provider.summaries
    for seen in provider.summaries:
        assert GOVERNING.items() <= seen.body.items()
        assert not SPOILING.keys() & seen.body.keys()


@pytest.mark.parametrize("api", CACHED)
async def test_a_cache_sharing_call_keeps_what_the_cache_depends_on(proxy, provider, api):
    fields = {
        name: value | {"format": {"type": "json_schema"}} if name in ("text", "output_config") else value
        for name, value in CACHED[api].items()
    }
    await proxy.send(new_conversation(12, api=api), COMPACT_NOW, **fields)
    assert CACHED[api].items() <= provider.summaries[0].body.items()


@pytest.mark.parametrize(("effort", "kept"), [("none", "none"), ("high", None)])
async def test_a_transcript_is_summarised_without_more_thinking_than_needed(proxy, provider, effort, kept):
    await proxy.send(new_conversation(90), reasoning_effort=effort)
    assert (summary_form(provider.summaries[0]), provider.summaries[0].body.get("reasoning_effort")) == ("text", kept)


async def test_it_is_valid_after_a_trailing_system_message(proxy, provider):
    provider.rules = OrderingRules(system_first=False)
    body = new_conversation(12, api="messages").body()
    body["messages"].append({"role": "system", "content": "Keep the user updated."})
    await post(proxy.root, "messages", body, COMPACT_NOW)
    assert [each["role"] for each in provider.summaries[0].messages[-3:]] == ["system", "assistant", "user"]


async def test_a_mark_that_stays_behind_with_the_newest_step_is_replaced(proxy, provider):
    body = new_conversation(17, api="messages").work(1, result=9000).body()
    body["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    await post(proxy.root, "messages", body, COMPACT_NOW)
    assert (summary_form(provider.summaries[0]), provider.summaries[0].raw.count(b'"ttl":"1h"')) == ("view", 1)


async def test_the_providers_own_compaction_is_not_asked_for_again(proxy, provider):
    body = new_conversation(12, api="responses").body()
    body["input"].append({"type": "compaction_trigger"})
    await post(proxy.root, "responses", body, COMPACT_NOW)
    assert "compaction_trigger" not in json.dumps(provider.summaries[0].body)
    assert provider.calls[-1].messages[-1] == {"type": "compaction_trigger"}
    assert "SUMMARY-" in provider.calls[-1].text


@pytest.mark.parametrize("steps", [12, 200])
async def test_no_more_is_asked_for_than_the_cap_holds(proxies, provider, steps, monkeypatch):
    asked = []
    monkeypatch.setattr("onward.summary.writer.SummaryTask.target_tokens", 5000)
    monkeypatch.setattr(
        "onward.summary.prompt.build_instruction", lambda n, *_: asked.append(n) or "<onward_summary_request>"
    )
    provider.window = 65_536
    thinking = {"type": "enabled", "budget_tokens": 2048}
    await (await proxies()).send(
        new_conversation(steps, api="messages"), COMPACT_NOW, max_tokens=3000, thinking=thinking
    )
    body = provider.summaries[-1].body
    assert asked[-1] <= 0.8 * (body["max_tokens"] - body.get("thinking", {}).get("budget_tokens", 0))


@pytest.mark.parametrize(("message", "stops"), [("Error", True), ("Limit of 50 requests per minute", False)])
async def test_a_provider_that_keeps_refusing_is_no_longer_asked(proxy, provider, monkeypatch, caplog, message, stops):
    monkeypatch.setattr("onward.summary.writer.FIRST_RETRY_SECONDS", 0)
    provider.intercept = answer_summaries_with(lambda _: error_response(message, 429))
    for number in range(4):
        await proxy.work(new_conversation(40, f"Task {number}."), 1)
    assert len(provider.summaries) == (6 if stops else 12)
    assert caplog.text.count("ONWARD_SUMMARY_API_KEY") == stops
