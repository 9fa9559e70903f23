"""The safety net under a view that the provider refuses, and reasoning that follows the provider."""

import hashlib
import json

import pytest

from tests.support.client import post
from tests.support.proxy import COMPACT_NOW, TASK, error_response, new_conversation, when
from tests.support.rules import OrderingRules

APIS = ["chat", "responses", "messages"]


def has_tail(seen):
    return "<onward_" in seen.text and not seen.is_summary and "call_" in json.dumps(seen.messages[-2:])


def refuse(which, message="Unsupported item.", status=400):
    return when(which, lambda _: error_response(message, status))


def refused(provider):
    return [seen for seen in provider.calls if seen.outcome == "scripted"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_the_clients_own_request_is_sent_if_it_fits(proxy, provider, api, stream):
    provider.intercept = refuse(has_tail)
    conversation = new_conversation(12, api=api)
    answer = await proxy.send(conversation, COMPACT_NOW, stream=stream)
    assert (answer.ok, answer.headers["x-onward-fallback"]) == (True, "original")
    assert provider.calls[-1].body == conversation.body(stream=stream)
    sent = len(provider.calls)
    assert sent == 2 + (stream and api == "chat")  # the usage that Onward asked for is suspected first
    await proxy.work(conversation, 10)
    assert len(provider.calls) == sent + 10
    assert [event.get("fallback") for event in await proxy.events()] == ["original"] + [None] * 10


@pytest.mark.parametrize("api", APIS)
async def test_otherwise_a_handoff_with_no_tail_is_sent_and_remembered(proxies, provider, api, tmp_path):
    def cut_inside(seen):  # only what follows a handoff that ended a view is taken
        return has_tail(seen) and not any(
            seen.messages[: len(view.messages)] == view.messages for view in provider.views
        )

    provider.intercept = refuse(cut_inside)
    conversation = new_conversation(40, api=api)
    answers = []
    for steps in (2, 50):
        async with proxies.running(store=str(tmp_path / "kept.db")) as proxy:
            answers += await proxy.work(conversation, steps)
    assert answers[0].headers["x-onward-fallback"] == "handoff"
    assert TASK in provider.views[0].text
    assert (len(refused(provider)), provider.faults, provider.overflows) == (1, [], [])
    assert any("compact" in answer.action for answer in answers[1:])


async def test_a_refusal_of_both_is_passed_on_and_teaches_nothing(proxy, provider):
    provider.intercept = refuse(lambda seen: not seen.is_summary, "Bad temperature.")
    conversation = new_conversation(12)
    answer = await proxy.send(conversation, COMPACT_NOW)
    assert (answer.status, len(provider.calls)) == (400, 2)
    provider.intercept = None
    assert (await proxy.send(conversation.work(1))).action == "reuse"


@pytest.mark.parametrize(
    ("message", "status", "calls"),
    [
        ("Bad key.", 401, 1),
        ("Slow down.", 429, 1),
        ("Overloaded.", 529, 1),
        ("The server had an error. Include the request ID in your message.", 500, 1),
        ("Jinja: roles must alternate", 500, 2),
        ("No user query found in messages.", 500, 2),
        ("System message must be at the beginning.", 500, 2),
    ],
)
async def test_only_a_refusal_of_the_views_form_is_answered(proxy, provider, message, status, calls):
    provider.intercept = refuse(has_tail, message, status)
    await proxy.send(new_conversation(12), COMPACT_NOW)
    assert len(provider.calls) == calls


async def test_a_refusal_of_an_unchanged_request_is_the_clients_own(proxy, provider):
    provider.intercept = refuse(lambda _: True)
    assert ((await proxy.send(new_conversation(2))).status, len(provider.calls)) == (400, 1)


async def test_an_overflow_of_the_fallback_still_gets_its_one_retry(proxies, provider):
    provider.intercept = refuse(has_tail)
    answer = await (await proxies(context_window=100_000)).send(new_conversation(40), COMPACT_NOW)
    assert (answer.ok, [seen.outcome for seen in provider.calls]) == (True, ["scripted", "overflow", "ok"])


def without_thinking(seen):
    kinds = [{block["type"] for block in each["content"]} for each in seen.messages if each["role"] == "assistant"]
    return any("tool_use" in kind and "thinking" not in kind for kind in kinds)


@pytest.mark.parametrize(("model", "refusals"), [("deepseek-v4", 0), ("unheard-of", 1)])
async def test_a_provider_that_demands_its_reasoning_gets_it(proxy, provider, model, refusals):
    provider.rules = OrderingRules(signatures=False)
    provider.intercept = refuse(without_thinking, "The thinking must be passed back to the API.")
    conversation = new_conversation(api="messages")
    for _ in range(70):
        body = conversation.work(1).body(model=model)
        for message in body["messages"][1::2]:
            message["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "5f0c"})
        assert (await post(proxy.root, "messages", body)).ok
        await proxy.idle()
    assert len(refused(provider)) == refusals
    assert has_tail(provider.views[-1])


CARRIERS = {
    "thinking_blocks": {"type": "thinking", "thinking": ""},
    "reasoning_details": {"type": "reasoning.text", "text": "", "format": "anthropic-claude-v1"},
}


def seal(messages):
    bare = [{name: value for name, value in each.items() if name not in CARRIERS} for each in messages]
    return hashlib.sha256(json.dumps(bare, sort_keys=True).encode()).hexdigest()


@pytest.mark.parametrize("refresh_at", [None, 35])
@pytest.mark.parametrize("carrier", CARRIERS)
async def test_signatures_hold_through_a_chat_gateway_and_a_change_of_token(proxy, provider, carrier, refresh_at):
    def is_unbound(seen):
        signed = enumerate(seen.messages)
        return any(
            block["signature"] != seal(seen.messages[:n]) for n, each in signed for block in each.get(carrier, ())
        )

    provider.intercept = refuse(is_unbound, "Invalid `signature` in `thinking` block.")
    conversation = new_conversation()
    blocks = {}
    key = "first"
    for step in range(45):
        body = conversation.body()
        key = "second" if step == refresh_at else key
        for index, block in blocks.items():
            body["messages"][index][carrier] = [block]
        assert (await post(proxy.root, "chat", body, key=key)).ok
        await proxy.idle()
        blocks[len(body["messages"])] = CARRIERS[carrier] | {"signature": seal(provider.calls[-1].messages)}
        conversation.work(1)
    assert not refused(provider)
    assert any(carrier in each for each in provider.calls[-1].messages)


async def test_stale_signatures_in_a_short_history_are_dropped_after_one_refusal(proxy, provider):
    conversation = new_conversation(3, api="messages")
    answers = []
    for _ in range(2):
        body = conversation.work(1).body()
        body["messages"][1]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "elsewhere"})
        answers.append(await post(proxy.root, "messages", body))
    assert [(answer.ok, answer.headers.get("x-onward-fallback")) for answer in answers] == [
        (True, "unsigned"),
        (True, None),
    ]


async def test_state_that_the_provider_will_not_take_in_a_view_is_given_up_on_the_next_call(proxy, provider):
    provider.intercept = refuse(
        lambda seen: not seen.is_summary and seen.messages[0].get("type") == "configuration_update"
    )
    conversation = new_conversation(40, api="responses")
    answers = []
    for _ in range(3):
        body = conversation.work(1).body()
        body["input"].insert(1, {"type": "configuration_update", "reasoning": {"effort": "high"}})
        answers.append(await post(proxy.root, "responses", body))
    assert [(answer.ok, answer.headers.get("x-onward-fallback")) for answer in answers] == [
        (False, "handoff"),
        (True, "handoff"),
        (True, None),
    ]
    assert "1 configuration_update" in provider.views[-1].text


@pytest.mark.parametrize(
    ("message", "keeps_state"),
    [("No configuration_update may come first.", False), ("Invalid 'input[1]'.", False), ("Invalid 'input[5]'.", True)],
)
async def test_state_that_the_error_blames_is_given_up_at_once(proxy, provider, message, keeps_state):
    provider.intercept = refuse(has_tail, message)
    body = new_conversation(40, api="responses").body()
    body["input"].insert(1, {"type": "configuration_update", "reasoning": {"effort": "high"}})
    answer = await post(proxy.root, "responses", body)
    assert (answer.ok, answer.headers["x-onward-fallback"]) == (True, "handoff")
    assert any(item.get("type") == "configuration_update" for item in provider.calls[-1].messages) == keeps_state
