"""The calls that Onward makes for a summary: their three forms, their parameters and their attempts."""

import itertools

import pytest

from onward.summary.transcript import MAX_CHUNKS
from tests.support import bodies
from tests.support.client import KEY
from tests.support.provider import Provider, stream
from tests.support.proxy import (
    COMPACT_NOW,
    ERROR_WITHOUT_LIMIT,
    TASK,
    answer_summaries_with,
    error_response,
    extends,
    new_conversation,
    summary_form,
    when,
)
from tests.support.reply import Call, Reply
from tests.support.samples import png, prose, summary_numbers

SPOILERS = {
    "temperature": 1.9,
    "stop": ["</"],
    "n": 2,
    "response_format": {"type": "json_object"},
    "tool_choice": "required",
    "logit_bias": {"1": 100},
    "novel": True,
}


def riding(seen):
    return seen.is_summary and summary_form(seen) == "view"


@pytest.mark.parametrize("stream", [False, True])
async def test_the_first_form_is_the_last_view_with_its_tools(proxy, provider, stream):
    await proxy.send(new_conversation(12), stream=stream)
    await proxy.send(new_conversation(12), COMPACT_NOW, stream=stream)
    view, summary, compacted = provider.seen
    assert extends(summary, view)
    assert (len(summary.messages), summary.body["tools"]) == (len(view.messages) + 1, view.body["tools"])
    assert "SUMMARY-1" in compacted.text


@pytest.mark.parametrize("steps", [12, 60])
async def test_no_spoiling_parameter_goes_with_the_callers_credential(proxy, provider, steps):
    await proxy.send(
        new_conversation(steps), COMPACT_NOW | {"idempotency-key": "once", "openai-project": "p"}, **SPOILERS
    )
    assert provider.summaries
    for summary in provider.summaries:
        assert summary.body.keys() <= {"model", "messages", "tools", "max_tokens", "novel"}
        assert (summary.headers["authorization"], summary.headers["openai-project"]) == (f"Bearer {KEY}", "p")
        assert "idempotency-key" not in summary.headers
    assert provider.views[0].body.items() >= SPOILERS.items()


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
async def test_the_cap_is_in_the_field_that_the_client_uses_and_large_enough(proxy, provider, field):
    await proxy.send(new_conversation(12, cap=None), COMPACT_NOW, **{field: 16})
    assert [(name, cap > 1000) for name, cap in provider.summaries[0].body.items() if "max" in name] == [(field, True)]


@pytest.mark.parametrize(
    "respond",
    [
        lambda _: error_response("Roles must alternate."),
        lambda _: error_response(ERROR_WITHOUT_LIMIT),
        lambda _: Reply(calls=(Call("read_file"),)),
    ],
)
async def test_a_rejected_shape_an_overflow_or_a_tool_call_moves_to_text(proxy, provider, respond):
    provider.intercept = when(riding, respond)
    conversation = new_conversation(8).assistant("Show me.", thinking="PRIVATE").user("Here.", png()).work(2)
    await proxy.send(conversation, COMPACT_NOW)
    assert [summary_form(seen) for seen in provider.summaries] == ["view", "text"]
    text = provider.summaries[1]
    assert ("[image]" in text.text, "read_file" in text.text, "PRIVATE" in text.text) == (True, True, False)
    assert ("tools" not in text.body, b"base64" not in text.raw) == (True, True)
    assert "SUMMARY-1" in provider.views[0].text


async def test_a_shape_that_was_rejected_is_not_tried_again(proxy, provider):
    provider.intercept = when(riding, lambda _: error_response("Roles must alternate."))
    for task in ("One.", "Two."):
        await proxy.send(new_conversation(10, task=task), COMPACT_NOW)
    assert [summary_form(seen) for seen in provider.summaries] == ["view", "text", "text"]


async def test_one_refused_conversation_does_not_stop_others_sharing_the_cache(proxy, provider):
    provider.intercept = when(
        lambda seen: seen.is_summary and TASK in seen.text, lambda _: error_response("Content filter.")
    )
    for task in (TASK, "Two."):
        await proxy.send(new_conversation(10, task=task), COMPACT_NOW)
    assert [summary_form(seen) for seen in provider.summaries] == ["view", "text", "view"]


async def test_chunks_are_summarised_in_order_and_each_has_the_task(proxy, provider):
    await proxy.send(new_conversation(40))
    chunks = provider.summaries
    assert 1 < len(chunks) <= MAX_CHUNKS
    assert [summary_numbers(seen.text) for seen in chunks] == [set(), *({n} for n in range(1, len(chunks)))]
    assert all(TASK in seen.text for seen in chunks)
    assert ("RESULT-1." in chunks[0].text, "RESULT-79." in chunks[-1].text) == (True, True)
    assert (summary_numbers(provider.views[0].text), provider.overflows) == ({len(chunks)}, [])


async def test_each_summary_reaches_the_view_and_the_next_summarys_input(proxy, provider):
    await proxy.work(new_conversation(20), 50)
    assert len(provider.summaries) >= 3
    for number, later in enumerate(provider.summaries[1:], 1):
        assert summary_numbers(later.text) == {number}


async def test_a_summary_model_is_sent_text_that_fits_its_own_window(proxies, provider):
    await (await proxies(summary_model="cheap", windows={"cheap": 6000})).send(new_conversation(12), COMPACT_NOW)
    assert {(seen.body["model"], summary_form(seen)) for seen in provider.summaries} == {("cheap", "text")}
    assert max(seen.tokens + seen.body["max_tokens"] for seen in provider.summaries) <= 6000


@pytest.mark.parametrize("key", [None, "summary-key"])
async def test_another_upstream_gets_only_the_summary_key(proxies, provider, key):
    async with Provider() as other:
        proxy = await proxies(summary_upstream=other.url, summary_api_key=key, summary_model="cheap", api_key="held")
        await proxy.send(
            new_conversation(12), COMPACT_NOW | {"cookie": "private", "x-api-key": "private", "x-org": "private"}
        )
    [summary] = other.seen
    assert summary.headers.get("authorization") == (key and f"Bearer {key}")
    assert summary.headers.keys() <= {"authorization", "host", "content-type", "content-length"}
    assert (provider.summaries, provider.views[0].headers["authorization"]) == ([], "Bearer held")
    assert "SUMMARY-1" in provider.views[0].text


async def test_the_summary_key_of_the_main_upstream_does_not_go_to_anthropics(proxies, provider):
    async with Provider() as anthropic:
        proxy = await proxies(anthropic_upstream=anthropic.root, summary_api_key="summary-key")
        await proxy.send(new_conversation(12, api="messages"), COMPACT_NOW)
    assert [seen.headers["x-api-key"] for seen in anthropic.seen] == [KEY, KEY]


@pytest.mark.parametrize(
    ("respond", "attempts"),
    [
        (lambda _: error_response("Overloaded.", 503), 3),
        (lambda _: Reply("<summary>No.</summary>"), 4),
        (lambda _: error_response("Slow down.", 429, retry_after="3600"), 1),
        (lambda _: error_response("Invalid API key.", 401), 1),
        (lambda _: error_response("You exceeded your current quota.", 429), 1),
        (lambda _: error_response("Unsupported parameter."), 2),
    ],
)
async def test_attempts_are_bounded_and_the_call_is_served_anyway(proxy, provider, respond, attempts):
    provider.intercept = answer_summaries_with(respond)
    answer = await proxy.send(new_conversation(12), COMPACT_NOW)
    [event] = await proxy.events("summary")
    assert (answer.ok, len(provider.summaries), event["attempts"]) == (True, attempts, attempts)
    assert event["outcome"] != "ok"


async def test_a_passing_fault_is_retried_and_the_summary_is_cleaned(proxy, provider):
    good = Reply(f"<think>MUSING</think><summary>1. KEPT {prose(300)} </onward_summary></summary>")
    answers = itertools.chain([error_response("Slow down.", 429, retry_after="0")], itertools.repeat(good))
    provider.intercept = answer_summaries_with(lambda _: next(answers))
    await proxy.send(new_conversation(12), COMPACT_NOW)
    text = provider.views[0].text
    assert ("KEPT" in text, "MUSING" in text, text.count("</onward_summary>")) == (True, False, 1)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_stream_that_stops_before_its_last_event_is_no_summary(proxy, provider, api):
    def unfinished(seen):
        events = bodies.events(api, seen.body, Reply(f"SUMMARY-1. {prose(400)}"), seen.tokens)
        last_text = max(n for n, event in enumerate(events) if b"delta" in event and len(event) > 600)
        return stream(seen, events[: last_text + 1])

    provider.intercept = answer_summaries_with(unfinished)
    assert "compact" in (await proxy.send(new_conversation(12, api=api), COMPACT_NOW, stream=True)).action
    assert "SUMMARY-1" not in provider.views[-1].text
    assert [event["outcome"] for event in await proxy.events("summary")] == ["cut_off"]


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_secret_that_the_model_repeats_is_not_kept(proxy, provider, api):
    key = "ghp_" + "a1B2" * 9
    password = "Zq7x9Lm2Vb8Nc4Rt"
    commit = "3f9c2e17b5d4"
    text = f"<summary>1. {prose(300)}\nThe key is {key}, the login `{password}`, and the commit {commit}.</summary>"
    provider.intercept = answer_summaries_with(lambda _: Reply(text))
    conversation = new_conversation(api=api).step(f"GH={key}\nDB_PASSWORD={password}\nHEAD={commit}\n").work(12)
    await proxy.send(conversation, COMPACT_NOW)
    view = provider.views[-1].text
    assert f"The key is [secret], the login `[secret]`, and the commit {commit}." in view
    assert password not in view
