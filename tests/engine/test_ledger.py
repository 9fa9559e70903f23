"""The estimate, and what the provider's usage teaches."""

import pytest
from aiohttp import web

from tests.support import bodies
from tests.support.reply import Reply
from tests.support.rig import NOW, TASK, started, when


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
    provider.skew, conversation = skew, started(12)
    await proxy.send(conversation, stream=stream)
    answer = await proxy.send(conversation.work(2), stream=stream)
    assert estimate(answer) == pytest.approx(provider.views[-1].tokens, rel=0.01)


async def test_the_ratio_reseeds_the_estimate_after_a_compaction(proxy, provider):
    provider.skew, conversation = 1.45, started(12)
    await proxy.send(conversation)
    answer = await proxy.send(conversation.work(1), NOW)
    assert estimate(answer) == pytest.approx(provider.views[-1].tokens, rel=0.1)
    assert int(answer.headers["x-onward-history-tokens"]) == pytest.approx(provider.count(conversation.body()), rel=0.1)


async def test_the_baseline_outlives_the_process(proxies, provider, tmp_path):
    provider.skew, conversation = 1.45, started(10)
    for _ in range(2):
        async with proxies.running(store=str(tmp_path / "kept.db")) as proxy:
            answer = await proxy.send(conversation.work(1))
    assert estimate(answer) == pytest.approx(provider.views[-1].tokens, rel=0.01)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_provider_that_counts_45_percent_more_never_overflows(proxy, provider, stream):
    provider.skew = 1.45
    await proxy.work(started(), 50, stream=stream)
    assert provider.summaries
    assert (provider.overflows, provider.faults) == ([], [])


@pytest.mark.parametrize("steps", [23, 60])
async def test_a_cold_start_on_such_a_provider_succeeds(proxy, provider, steps):
    provider.skew = 1.45
    await proxy.work(started(steps), 20)
    assert len([seen for seen in provider.calls if seen.outcome == "overflow"]) <= 1
    assert "SUMMARY-" in provider.views[-1].text


@pytest.mark.parametrize("constant", [0, 1, 10**9])
async def test_usage_that_cannot_be_true_leaves_the_local_count(proxy, provider, constant):
    provider.intercept = reporting(lambda _: constant)
    answers = await proxy.work(started(10), 3)
    assert estimate(answers[-1]) == pytest.approx(provider.calls[-1].tokens, rel=0.3)


@pytest.mark.parametrize("steps", [0, 30])
async def test_silent_truncation_is_noticed_and_later_views_fit(proxies, provider, steps):
    provider.intercept = reporting(lambda seen: min(seen.tokens, 6000))
    answers = await (await proxies(context_window=200_000)).work(started(steps), 35)
    cut = [seen for seen in provider.calls if seen.tokens > 6000]
    assert 1 <= len(cut) <= 3
    assert "truncated" in [answer.headers.get("x-onward-warning") for answer in answers]
    assert TASK in provider.calls[-1].text


async def test_a_change_of_tokenizer_is_not_taken_for_truncation(proxy, provider):
    provider.skew, conversation, tokenizer = 0.8, started(10), proxy.engine.tokenizer
    usual, tokenizer.count = tokenizer.count, lambda text: len(text) // 4
    await proxy.send(conversation)
    tokenizer.count = usual
    assert "x-onward-warning" not in (await proxy.send(conversation.step("Fine."))).headers


@pytest.mark.parametrize(("constant", "steps"), [(1234, 0), (1234, 20), (3000, 0), (3000, 20)])
async def test_a_constant_usage_does_not_shrink_the_window(proxies, provider, constant, steps):
    provider.intercept = reporting(lambda _: constant)
    conversation = started(steps)
    await (await proxies(context_window=200_000)).work(conversation, 20)
    assert provider.calls[-1].messages == conversation.body()["messages"]
