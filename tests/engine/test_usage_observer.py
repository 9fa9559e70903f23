"""The estimate, and what the provider's usage teaches."""

import pytest
from aiohttp import web

from tests.support import bodies
from tests.support.proxy import COMPACT_NOW, TASK, new_conversation, when
from tests.support.reply import Reply


def estimate(answer):
    return int(answer.headers["x-onward-view-tokens"])


def reporting(tokens):
    return when(
        lambda seen: not seen.is_summary,
        lambda seen: web.json_response(bodies.whole("chat", seen.body, Reply("Done."), tokens(seen))),
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("skew", [0.8, 1.45])
async def test_one_reply_anchors_the_estimate_and_scales_what_is_new(proxy, provider, skew, stream):
    provider.skew = skew
    conversation = new_conversation(12)
    await proxy.send(conversation, stream=stream)
    answer = await proxy.send(conversation.work(2), stream=stream)
    assert estimate(answer) == pytest.approx(provider.views[-1].tokens, rel=0.01)


async def test_the_ratio_reseeds_the_estimate_after_a_compaction(proxy, provider):
    provider.skew = 1.45
    conversation = new_conversation(12)
    await proxy.send(conversation)
    answer = await proxy.send(conversation.work(1), COMPACT_NOW)
    assert estimate(answer) == pytest.approx(provider.views[-1].tokens, rel=0.1)
    assert int(answer.headers["x-onward-history-tokens"]) == pytest.approx(provider.count(conversation.body()), rel=0.1)


async def test_the_usage_sample_outlives_the_process(proxies, provider, tmp_path):
    provider.skew = 1.45
    conversation = new_conversation(10)
    for _ in range(2):
        async with proxies.running(store=str(tmp_path / "kept.db")) as proxy:
            answer = await proxy.send(conversation.work(1))
    assert estimate(answer) == pytest.approx(provider.views[-1].tokens, rel=0.01)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_provider_that_counts_45_percent_more_never_overflows(proxy, provider, stream):
    provider.skew = 1.45
    await proxy.work(new_conversation(), 50, stream=stream)
    assert provider.summaries
    assert (provider.overflows, provider.faults) == ([], [])


@pytest.mark.parametrize("steps", [23, 60])
async def test_a_cold_start_on_such_a_provider_succeeds(proxy, provider, steps):
    provider.skew = 1.45
    await proxy.work(new_conversation(steps), 20)
    assert len([seen for seen in provider.calls if seen.outcome == "overflow"]) <= 1
    assert "SUMMARY-" in provider.views[-1].text


@pytest.mark.parametrize("constant", [0, 1, 10**9])
async def test_usage_that_cannot_be_true_leaves_the_local_count(proxy, provider, constant):
    provider.intercept = reporting(lambda _: constant)
    answers = await proxy.work(new_conversation(10), 3)
    assert estimate(answers[-1]) == pytest.approx(provider.calls[-1].tokens, rel=0.3)


@pytest.mark.parametrize("steps", [0, 30])
async def test_silent_truncation_is_noticed_and_later_views_fit(proxies, provider, steps):
    provider.intercept = reporting(lambda seen: min(seen.tokens, 6000))
    provider.window = 200_000
    answers = await (await proxies(context_window=None)).work(new_conversation(steps), 35)
    cut = [seen for seen in provider.calls if seen.tokens > 6000]
    assert 1 <= len(cut) <= 4
    assert "truncated" in [answer.headers.get("x-onward-warning") for answer in answers]
    assert TASK in provider.calls[-1].text


async def test_a_change_of_tokenizer_is_not_taken_for_truncation(proxy, provider):
    provider.skew = 0.8
    conversation = new_conversation(10)
    tokenizer = proxy.engine.tokenizer
    usual = tokenizer.count
    tokenizer.count = lambda text: len(text) // 4
    await proxy.send(conversation)
    tokenizer.count = usual
    assert "x-onward-warning" not in (await proxy.send(conversation.step("Fine."))).headers


@pytest.mark.parametrize(("constant", "steps"), [(1234, 0), (1234, 20), (3000, 0), (3000, 20)])
async def test_a_constant_usage_does_not_shrink_the_window(proxies, provider, constant, steps):
    provider.intercept = reporting(lambda _: constant)
    conversation = new_conversation(steps)
    await (await proxies(context_window=200_000)).work(conversation, 20)
    assert provider.calls[-1].messages == conversation.body()["messages"]


async def test_a_guess_never_lowers_a_configured_window(proxies, provider):
    provider.intercept = reporting(lambda seen: min(seen.tokens, 6000))
    conversation = new_conversation(30)
    answers = await (await proxies(context_window=200_000)).work(conversation, 5)
    assert answers[-1].headers["x-onward-warning"] == "truncated"
    assert provider.calls[-1].messages == conversation.body()["messages"]


@pytest.mark.parametrize("window", [None, 131_072])
@pytest.mark.parametrize("steps", [1, 5, 20])
async def test_usage_without_the_cached_tokens_moves_nothing(proxies, provider, window, steps):
    def uncached(seen):
        return seen.tokens - max((call.tokens for call in provider.calls[:-1]), default=0)

    provider.intercept = reporting(uncached)
    provider.window = 131_072
    conversation = new_conversation(10)
    proxy = await proxies(context_window=window)
    for _ in range(4):
        answer = await proxy.send(conversation.work(steps))
        assert provider.calls[-1].messages == conversation.body()["messages"]
    assert estimate(answer) == pytest.approx(provider.calls[-1].tokens, rel=0.05)
    assert not await proxy.engine.store.load_limits()


def searched(reply):
    reply["usage"] |= {
        "input_tokens": 2 * reply["usage"]["input_tokens"],
        "server_tool_use": {"web_search_requests": 1},
    }


def ran_code(reply):
    reply["usage"]["input_tokens"] *= 2
    reply["content"].append({"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {}})


def iterated(reply):
    once = reply["usage"]["input_tokens"]
    reply["usage"] |= {"input_tokens": 2 * once, "iterations": [{"type": "message", "input_tokens": once}] * 2}


def edited(reply):
    reply["usage"]["input_tokens"] = int(0.8 * reply["usage"]["input_tokens"])
    reply["context_management"] = {"applied_edits": [{"type": "clear_tool_uses_20250919", "cleared_input_tokens": 9}]}


def searched_files(reply):
    reply["usage"]["input_tokens"] *= 2
    reply["output"].append({"type": "file_search_call", "id": "f"})


@pytest.mark.parametrize("amend", [searched, ran_code, iterated, edited, searched_files])
async def test_usage_that_the_server_has_adjusted_is_not_the_prompts_size(proxies, provider, amend):
    def respond(seen):
        amend(reply := bodies.whole(seen.api, seen.body, Reply("Done."), seen.tokens))
        return web.json_response(reply)

    conversation = new_conversation(10, api="responses" if amend is searched_files else "messages")
    proxy = await proxies(context_window=100_000)
    await proxy.send(conversation)
    provider.intercept = when(lambda _: True, respond)
    answers = await proxy.work(conversation, 4)
    assert estimate(answers[-1]) == pytest.approx(provider.calls[-1].tokens, rel=0.03)


@pytest.mark.parametrize(("times", "factor"), [(1, 1), (2, 2)])
async def test_a_surprising_count_is_believed_only_when_the_next_agrees(proxies, provider, times, factor):
    proxy = await proxies(context_window=100_000)
    conversation = new_conversation(10)
    await proxy.send(conversation)
    provider.intercept = reporting(lambda seen: 2 * seen.tokens)
    answers = await proxy.work(conversation, times + 1)
    assert estimate(answers[-1]) == pytest.approx(factor * provider.calls[-1].tokens, rel=0.03)


async def test_clearing_the_learned_limits_reaches_a_running_proxy(proxies, provider):
    proxy = await proxies(context_window=None)
    conversation = new_conversation(40)
    await proxy.send(conversation)
    assert [(each.model, each.total) for each in await proxy.engine.store.load_limits()] == [
        ("scripted", provider.window)
    ]
    await proxy.engine.store.clear_limits()
    provider.window = 100_000
    other = new_conversation(40, "Another task.")
    await proxy.send(other)
    assert provider.calls[-1].messages == other.body()["messages"]
