"""What sets off pruning, eviction and compaction."""

import itertools

import pytest

from tests.support import samples, wire
from tests.support.proxy import COMPACT_NOW, TASK, answer_summaries_with, extends, new_conversation
from tests.support.reply import Reply
from tests.support.samples import png, prose

WINDOWS = {"large": 200_000, "small": 16_384}


async def test_a_growing_session_compacts_in_time_and_views_extend_each_other_in_between(proxy, provider):
    answers = await proxy.work(new_conversation(), 70)
    for answer, (earlier, later) in zip(answers[1:], itertools.pairwise(provider.views), strict=True):
        assert extends(later, earlier) == (answer.action in ("pass", "reuse"))
        assert TASK in later.text
    triggers = [event["trigger"] for event in await proxy.events() if "compact" in event["action"]]
    assert set(triggers) == {"threshold"}
    assert 2 <= len(triggers) <= 5
    assert (provider.overflows, provider.faults) == ([], [])


async def test_where_pruning_is_enough_no_model_is_called(proxy, provider):
    conversation = new_conversation()
    actions = set()
    for _ in range(15):
        actions.add((await proxy.send(conversation.work(1, result=1200, say=5))).action)
    assert actions == {"pass", "prune", "reuse"}
    assert (provider.summaries, len(provider.views)) == ([], 15)


async def test_a_large_new_result_compacts_before_it_overflows(proxy, provider):
    conversation = new_conversation(12)
    await proxy.send(conversation)
    assert (await proxy.send(conversation.step(result := prose(10_000)))).ok
    assert provider.views[-1].messages[-1]["content"] == result
    assert ((await proxy.events())[-1]["trigger"], provider.overflows) == ("large_result", [])


async def test_a_switch_to_a_smaller_model_compacts_and_a_switch_back_restores_the_history(proxies, provider):
    proxy = await proxies(windows=WINDOWS)
    conversation = new_conversation(50, model="large")
    for model, action in [("large", "pass"), ("small", "compact"), ("large", "pass"), ("small", "reuse")]:
        conversation.model = model
        provider.window = WINDOWS[model]
        answer = await proxy.send(conversation.work(1))
        assert (answer.status, answer.action) == (200, action)
    assert ((await proxy.events())[1]["trigger"], provider.overflows) == ("model_switch", [])


async def test_a_switch_compacts_even_a_history_that_was_answered(proxies, provider):
    proxy = await proxies(windows=WINDOWS)
    provider.window = 200_000
    await proxy.send(new_conversation(28, model="large"))
    assert (await proxy.send(new_conversation(28, model="small"))).action == "compact"


async def test_the_manual_header_compacts_now_with_its_focus(proxies, provider):
    proxy = await proxies(single_user=True)
    conversation = new_conversation(10)
    await proxy.send(conversation)
    answer = await proxy.send(conversation, COMPACT_NOW | {"x-onward-focus": "the rounding rules"})
    assert "the rounding rules" in provider.summaries[0].text
    assert "SUMMARY-1" in provider.views[-1].text
    assert (answer.action, (await proxy.events())[-1]["trigger"]) == ("compact", "manual")
    assert (await proxy.send(conversation.work(1))).action == "reuse"


@pytest.mark.parametrize("window", [16_384, 200_000])
async def test_a_manual_compaction_shrinks_the_view_or_says_that_it_is_too_short(proxies, provider, window):
    provider.window = window
    proxy = await proxies()
    compacted = []
    for steps in (0, 1, 2, 3, 4, 6, 12):
        conversation = new_conversation(steps, f"Take {steps} steps.")
        answer = await proxy.send(conversation, COMPACT_NOW)
        if answer.action == "compact":
            compacted.append(steps)
            assert provider.views[-1].tokens < provider.count(conversation.body())
        else:
            assert (answer.action, answer.headers["x-onward-warning"]) == ("pass", "too-short")
            assert provider.views[-1].body == conversation.body()
        assert steps > 2 or not provider.summaries
    assert compacted[-2:] == [6, 12]


async def test_a_requested_summary_that_is_longer_than_its_history_is_no_failure(proxies, provider):
    provider.window = 200_000
    provider.intercept = answer_summaries_with(lambda _: Reply(samples.summary(1, 3000)))
    proxy = await proxies()
    conversation = new_conversation(4)
    await proxy.send(conversation, COMPACT_NOW)
    assert [event["outcome"] for event in await proxy.events("summary")] == ["unneeded"]
    assert provider.views[-1].tokens <= provider.count(conversation.body())


async def test_a_call_that_is_too_short_to_compact_is_still_made_to_fit(proxy, provider):
    answer = await proxy.send(new_conversation().step(samples.prose(30_000, 1)), COMPACT_NOW)
    assert (answer.ok, answer.action, provider.overflows) == (True, "clip", [])


async def test_the_manual_header_works_without_a_known_window(proxies, provider):
    assert (await (await proxies(context_window=None)).send(new_conversation(10), COMPACT_NOW)).action == "compact"
    assert "SUMMARY-1" in provider.views[-1].text


async def test_off_leaves_a_request_and_its_error_alone(proxy, provider):
    await proxy.send(new_conversation(40))
    answer = await proxy.send(new_conversation(40), {"x-onward-compact": "off"})
    assert (answer.status, answer.action, len(provider.calls)) == (400, "off", 2)
    assert provider.calls[-1].body == new_conversation(40).body()


async def test_another_value_of_the_header_is_refused(proxy, provider):
    assert ((await proxy.send(new_conversation(), {"x-onward-compact": "soon"})).status, provider.seen) == (400, [])


async def test_max_context_moves_the_triggers_but_not_what_fits(proxies, provider):
    proxy = await proxies(max_context=6000)
    conversation = new_conversation()
    await proxy.work(conversation, 25)
    assert max(view.tokens for view in provider.views) < 6500
    await proxy.send(conversation.step(result := prose(9000)))
    assert provider.views[-1].messages[-1]["content"] == result


@pytest.mark.parametrize("limit", [{"images_max_count": 4}, {"images_max_bytes": 60_000}])
async def test_the_oldest_images_are_evicted_in_a_batch_without_a_summary(proxies, provider, limit):
    proxy = await proxies(**limit)
    conversation = new_conversation()
    for number in range(6):
        await proxy.send(conversation.assistant("Next?").user("Look.", image := png(seed=number, padding=9000)))
        assert image.encode() in provider.views[-1].raw
    assert [wire.image_count(seen.body) for seen in provider.seen] == [1, 2, 3, 4, 2, 3]


async def test_reasoning_stays_valid_across_one_call_to_a_larger_model(proxies, provider):
    proxy = await proxies(windows=WINDOWS)
    provider.window = 100_000
    provider.reply = Reply("Done.", thinking="Hm.")
    conversation = new_conversation(30, api="messages", model="small")
    assert "compact" in (await proxy.send(conversation)).action
    conversation.work(1).model = "large"
    assert (await proxy.send(conversation)).ok
    assert provider.views[-1].body == conversation.body()
    conversation.add(provider.views[-1].reply).user("Go on, then.").model = "small"
    assert (await proxy.send(conversation)).ok
    assert provider.faults == []
