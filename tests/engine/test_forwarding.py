"""The two fields besides the messages that Onward may change: `stream_options` and the output cap."""

import pytest

from tests.support.proxy import error_response, new_conversation, when


def asks_usage(seen):
    return "stream_options" in seen.body


async def test_usage_is_asked_for_past_40_percent_and_its_chunk_is_hidden(proxy, provider):
    answer = await proxy.send(new_conversation(12), stream=True)
    assert provider.calls[0].body == new_conversation(12).body(stream=True, stream_options={"include_usage": True})
    assert all(event["choices"] for event in answer.events)
    assert answer.raw.endswith(b"data: [DONE]\n\n")
    assert (await proxy.events())[0]["prompt_tokens"] == provider.calls[0].tokens


async def test_a_client_that_asks_for_usage_gets_the_providers_own(proxy, provider):
    answer = await proxy.send(new_conversation(40), stream=True, stream_options={"include_usage": True})
    assert answer.events[-1]["usage"]["prompt_tokens"] == provider.views[0].tokens


@pytest.mark.parametrize("message", ["Unknown parameter: 'stream_options'.", "Extra inputs are not permitted."])
async def test_an_upstream_that_rejects_stream_options_is_asked_once(proxy, provider, message):
    provider.intercept = when(asks_usage, lambda _: error_response(message, 422))
    answers = await proxy.work(new_conversation(12), 3, stream=True)
    assert [asks_usage(seen) for seen in provider.calls] == [True, False, False, False]
    assert answers[0].action == "pass"


async def test_an_unrelated_refusal_is_not_blamed_on_stream_options(proxy, provider):
    conversation = new_conversation(12)
    provider.intercept = when(
        lambda seen: "top_k" in seen.body, lambda _: error_response("Unsupported value of top_k.")
    )
    statuses = [(await proxy.send(conversation, stream=True, top_k=value)).status for value in (1, None, 1)]
    assert statuses == [400, 200, 400]
    assert [asks_usage(seen) for seen in provider.calls] == [True, False, True, True]


async def test_a_rejected_stream_option_does_not_use_up_the_retry(proxies, provider):
    provider.intercept = when(asks_usage, lambda _: error_response("stream_options is not supported"))
    answer = await (await proxies(context_window=40_000)).send(new_conversation(35), stream=True)
    assert (answer.ok, [seen.outcome for seen in provider.calls]) == (True, ["scripted", "overflow", "ok"])


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
async def test_a_cap_that_cannot_fit_is_lowered_and_nothing_else_changes(proxy, provider, field):
    conversation = new_conversation(10, cap=None)
    answer = await proxy.send(conversation, **{field: 32_000})
    [seen] = provider.seen
    assert (answer.status, answer.action) == (200, "pass,cap")
    assert seen.body == conversation.body(**{field: seen.body[field]})
    assert seen.body[field] > (provider.window - seen.tokens) / 2
