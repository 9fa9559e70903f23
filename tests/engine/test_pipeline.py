"""What each call reports, and what a bug in any stage costs."""

import re

import pytest

from tests.support.client import KEY, post, send
from tests.support.onward import wait_until
from tests.support.proxy import COMPACT_NOW, TASK, new_conversation
from tests.support.reply import Call


def broken(*_, **__):
    raise RuntimeError(TASK)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "stage",
    [
        "onward.engine.parser.RequestParser.parse",
        "onward.core.driver.Driver.prepare_view",
        "onward.core.tokens.estimator.TokenEstimator.estimate",
        "onward.core.driver.plan",
        "onward.adapters.request.Request.render_view",
        "onward.adapters.request.Request.build_body",
    ],
)
async def test_a_bug_before_forwarding_sends_the_original_request(proxy, provider, monkeypatch, caplog, stage, stream):
    monkeypatch.setattr(stage, broken)
    answer = await proxy.send(new_conversation(12), COMPACT_NOW, stream=stream)
    assert (answer.ok, answer.headers["x-onward-warning"]) == (True, "internal")
    assert answer.action in ("pass", "relay")
    assert provider.calls[0].body == new_conversation(12).body(stream=stream)
    assert ("RuntimeError" in caplog.text, TASK in caplog.text) == (True, False)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "stage",
    [
        "onward.core.tokens.calibration.Calibration.accept",
        "onward.engine.summaries.upstream_calls.UpstreamSummary.write",
    ],
)
async def test_a_bug_in_the_usage_observer_or_the_summariser_fails_no_call(proxy, monkeypatch, caplog, stage, stream):
    monkeypatch.setattr(stage, broken)
    answer = await proxy.send(new_conversation(40), stream=stream)
    assert (answer.ok, answer.action, "RuntimeError" in caplog.text) == (True, "compact", True)


async def test_a_bug_in_recovery_passes_the_providers_error_back(proxies, monkeypatch):
    monkeypatch.setattr("onward.engine.retry.overflow.OverflowHandler.learn_from_error", broken)
    answer = await (await proxies(context_window=None)).send(new_conversation(40))
    assert (answer.status, answer.json["error"]["code"]) == (400, "context_length_exceeded")


async def test_headers_and_events_say_what_was_done(proxy, provider):
    answer = await proxy.send(new_conversation(12), COMPACT_NOW | {"x-session-id": "one"})
    [call] = await proxy.events()
    [summary] = await proxy.events("summary")
    assert {name: value for name, value in answer.headers.items() if name.startswith("x-onward-")} == {
        "x-onward-action": "compact",
        "x-onward-session": "one",
        "x-onward-checkpoint": call["checkpoint"],
        "x-onward-history-tokens": str(call["history_tokens"]),
        "x-onward-view-tokens": str(call["view_tokens"]),
    }
    assert (call["trigger"], call["outcome"], call["prompt_tokens"]) == ("manual", "ok", provider.views[0].tokens)
    assert call["tokens_before"] > call["view_tokens"]
    assert (summary["outcome"], summary["attempts"], summary["form"]) == ("ok", 1, "view")
    assert summary["summary_characters"] > 1000


async def test_the_log_has_one_line_for_each_call_and_no_text(onward):
    await send(onward.root, new_conversation(1, model="forged\ncall status=500"))
    await send(onward.root, new_conversation(40), stream=True)
    await send(onward.root, new_conversation(1), {"x-onward-compact": "off"})
    await post(onward.root, "chat", {"messages": TASK})
    await wait_until(lambda: "action=relay" in onward.log)
    assert await onward.stop() == 0
    actions = re.findall(r"^\S+ \S+ \w+ +call .*\baction=(\S+)", onward.log, re.MULTILINE)
    assert sorted(actions) == ["compact", "off", "pass", "relay"]
    assert not any(text in onward.log for text in ("billing", "RESULT-", "SUMMARY-", KEY, "\ncall"))


async def test_a_shadow_reports_its_plan_and_changes_nothing(proxies, provider):
    provider.window = 100_000
    answer = await (await proxies(shadow=True, context_window=16_384)).send(new_conversation(40), stream=True)
    assert answer.action == "shadow,compact"
    assert [seen.body for seen in provider.seen] == [new_conversation(40).body(stream=True)]


async def test_configured_tools_extend_the_known_ones(proxies, provider):
    proxy = await proxies(tools={"Store": {"does": "edit", "path": "where"}})
    conversation = (
        new_conversation()
        .step("ok", call=Call("Store", {"where": "a/one.py"}))
        .step("ok", call=Call("Write", {"path": "b/two.py"}))
    )
    await proxy.send(conversation.work(12), COMPACT_NOW)
    assert "an edit tool on, newest first:\n- b/two.py\n- a/one.py" in provider.views[-1].text
