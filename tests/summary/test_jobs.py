"""Summaries as jobs: in the background, one at a time, and held back after failures."""

import asyncio
import itertools

import pytest

from onward.limits.discovery import DiscoveredLimits
from tests.support.onward import wait_until
from tests.support.proxy import (
    COMPACT_NOW,
    ERROR_WITHOUT_LIMIT,
    TASK,
    Gate,
    answer_summaries_with,
    error_response,
    extends,
    new_conversation,
)
from tests.support.reply import Reply
from tests.support.samples import prose

DENIED = answer_summaries_with(lambda _: error_response("Invalid API key.", 401))
JUNK = answer_summaries_with(lambda _: Reply("<summary>No.</summary>"))


async def until_a_summary_starts(proxy, conversation):
    for _ in range(60):
        assert (await proxy.send(conversation.work(1))).action == "pass"
        if proxy.engine.summary_jobs.in_flight:
            return


async def test_the_agent_goes_on_while_one_summary_repeats_its_last_view(proxy, provider):
    provider.intercept = (gate := Gate())
    conversation = new_conversation(10)
    await until_a_summary_starts(proxy, conversation)
    await gate.reached()
    assert extends(provider.summaries[0], provider.views[-1])
    assert provider.seen[-1].is_summary  # after the agent's own call, which fills the cache
    for _ in range(3):
        answers = await asyncio.gather(proxy.send(conversation.work(1)), proxy.send(conversation))
        assert [answer.action for answer in answers] == ["pass", "pass"]
    gate.open()
    await proxy.work_until(conversation, "compact")
    assert (len(provider.summaries), "SUMMARY-1" in provider.views[-1].text) == (1, True)
    assert not any("waited_seconds" in event for event in await proxy.events())


async def test_the_steps_taken_during_a_summary_stay_in_view(proxy, provider):
    provider.intercept = (gate := Gate())
    conversation = new_conversation(10)
    await until_a_summary_starts(proxy, conversation)
    covered = len(conversation.body()["messages"])
    await proxy.send(conversation.work(3))
    gate.open()
    await proxy.idle()
    await proxy.work_until(conversation, "compact")
    after = conversation.body()["messages"][covered:]
    assert provider.views[-1].messages[-len(after) :] == after


async def test_a_summary_of_a_rewound_prefix_is_never_applied(proxy, provider):
    provider.intercept = (gate := Gate())
    conversation = new_conversation(10)
    await until_a_summary_starts(proxy, conversation)
    await gate.reached()
    rewound = conversation.fork(len(conversation.turns) - 4).step("Another way.")
    await proxy.send(rewound)
    gate.open()
    await proxy.work_until(rewound, "compact")
    assert "SUMMARY-2" in provider.views[-1].text
    assert not any("SUMMARY-1" in seen.text for seen in provider.seen)


async def test_a_rewind_reuses_a_summary_of_what_is_left(proxy, provider):
    conversation = new_conversation(10)
    await proxy.work_until(conversation, "compact")
    await proxy.work_until(conversation.fork(len(conversation.turns) - 2).step("Another way."), "compact")
    assert (len(provider.summaries), "SUMMARY-1" in provider.views[-1].text) == (1, True)


async def test_a_server_with_one_slot_gets_no_background_summary(proxies, provider, monkeypatch):
    async def one_slot(fetch, *_):
        await fetch("GET", "/v1/models", None)  # What a server is said to have stated counts only if it has answered.
        return DiscoveredLimits(provider.window, slots=1, is_local=True)

    monkeypatch.setattr("onward.limits.registry.discover_limits", one_slot)
    proxy = await proxies(context_window=None)
    await proxy.work_until(new_conversation(10), "compact")
    assert [seen.is_summary for seen in provider.seen[-2:]] == [True, False]
    assert (await proxy.events())[-1]["waited_seconds"] > 0


async def test_a_hanging_summariser_is_waited_for_once_and_its_late_result_repairs_the_handoff(proxies, provider):
    provider.intercept = (gate := Gate())
    proxy = await proxies(summary_wait=0.05)
    conversation = new_conversation(40)
    assert (await proxy.send(conversation)).action == "compact"
    await gate.reached()
    for _ in range(3):
        assert (await proxy.send(conversation.work(1))).action == "reuse"
    assert ["waited_seconds" in event for event in await proxy.events()] == [True, False, False, False]
    assert (len(provider.summaries), TASK in provider.views[-1].text) == (1, True)
    gate.open()
    await proxy.idle()
    await proxy.send(conversation.work(1))
    assert ("SUMMARY-" in provider.views[-1].text, (await proxy.events())[-1]["trigger"]) == (True, "late_summary")


async def test_a_client_that_gives_up_and_retries_does_not_restart_the_wait(proxies, provider):
    provider.intercept = Gate()
    proxy = await proxies(summary_wait=0.6)
    async with asyncio.timeout(60):
        while not provider.views:
            call = asyncio.create_task(proxy.send(new_conversation(40)))
            await asyncio.wait([call], timeout=0.4)
            call.cancel()
    assert TASK in provider.views[0].text


async def test_a_summary_call_that_never_ends_is_given_up(proxies, provider):
    provider.intercept = Gate()
    proxy = await proxies(summary_timeout=0.2)
    assert (await proxy.send(new_conversation(40))).action == "compact"
    await wait_until(lambda: all(seen.outcome == "cancelled" for seen in provider.summaries))
    assert [event["outcome"] for event in await proxy.events("summary")] == ["timeout"]


async def test_an_outage_keeps_the_previous_summary_and_the_next_one_covers_the_gap(proxy, provider):
    conversation = new_conversation(10)
    await proxy.work_until(conversation, "compact")
    provider.intercept = DENIED
    conversation.step("GAP", say="I chose the second design, as the first leaks.")
    await proxy.work_until(conversation, "compact")
    handoff = provider.views[-1].messages[1]["content"]
    assert ("SUMMARY-1" in handoff, TASK in handoff, "I chose the second design, as the first leaks." in handoff) == (
        True,
        True,
        True,
    )
    provider.intercept, failed = None, len(provider.summaries)
    await proxy.work_until(conversation, "compact")
    repair = "".join(seen.text for seen in provider.summaries[failed:])
    assert ("SUMMARY-1" in repair, "I chose the second design, as the first leaks." in repair) == (True, True)
    assert "SUMMARY-1." not in provider.views[-1].text


async def test_failures_back_off_in_calls(proxy, provider):
    provider.intercept = JUNK
    conversation = new_conversation(40)
    tried = []
    for call in range(40):
        before = len(provider.summaries)
        await proxy.work(conversation, 1)
        tried += [call] * (len(provider.summaries) > before)
    assert [later - earlier - 1 for earlier, later in itertools.pairwise(tried)] == [4, 8, 16]


async def test_an_auth_failure_holds_until_the_credential_changes(proxies, provider):
    provider.intercept = DENIED
    proxy = await proxies(scope="shared")
    conversation = new_conversation(40)
    await proxy.work(conversation, 3, key="expired")
    assert (len(provider.summaries), (await proxy.events())[-1].get("suppressed")) == (1, "auth")
    provider.intercept = None
    await proxy.work(conversation, 2, key="renewed")
    assert "SUMMARY-" in provider.views[-1].text


@pytest.mark.parametrize("message", [ERROR_WITHOUT_LIMIT, "Unsupported parameter."])
@pytest.mark.parametrize("change", ["model", "rewind"])
async def test_size_and_schema_failures_hold_until_a_switch_or_a_rewind(proxy, provider, message, change):
    provider.intercept = answer_summaries_with(lambda _: error_response(message))
    conversation = new_conversation(40)
    await proxy.work(conversation, 25)
    assert len(await proxy.events("summary")) == 1
    provider.intercept = None
    if change == "model":
        conversation.model = "other"
    else:
        conversation = conversation.fork(71).step("Another way.")
    await proxy.work_until(conversation, "compact")
    await proxy.work(conversation, 1)
    assert "SUMMARY-" in provider.views[-1].text


async def test_backoff_outlives_the_process(proxies, provider, tmp_path):
    provider.intercept = DENIED
    conversation = new_conversation(40)
    for _ in range(2):
        async with proxies.running(store=str(tmp_path / "kept.db")) as proxy:
            await proxy.work(conversation, 2)
    assert len(provider.summaries) == 1


async def test_a_manual_request_ignores_backoff(proxy, provider):
    provider.intercept = DENIED
    conversation = new_conversation(40)
    await proxy.work(conversation, 1)
    provider.intercept = None
    await proxy.work(conversation, 1, COMPACT_NOW)
    assert "SUMMARY-" in provider.views[-1].text


async def test_a_manual_request_never_sets_backoff(proxy, provider):
    provider.intercept = DENIED
    conversation = new_conversation(12)
    await proxy.work(conversation, 1, COMPACT_NOW)
    provider.intercept = None
    await proxy.work(conversation, 2)
    assert "SUMMARY-" in provider.views[-1].text


async def test_refused_manual_requests_never_pause_the_models_summaries(proxy, provider):
    provider.intercept = DENIED
    conversation = new_conversation(6)
    for _ in range(2):
        assert (await proxy.send(conversation.work(4), COMPACT_NOW)).action == "compact"
    provider.intercept = None
    await proxy.work_until(conversation, "compact")
    assert "SUMMARY-" in provider.views[-1].text


async def test_with_summaries_off_no_model_is_called(proxies, provider):
    await (await proxies(summary=False)).work(new_conversation(25), 30)
    assert (provider.summaries, provider.overflows, TASK in provider.views[-1].text) == ([], [], True)


@pytest.mark.parametrize("headers", [{}, {"x-session-id": "one"}])
async def test_a_client_that_rewrites_its_opening_does_not_cost_a_summary_on_every_call(proxy, provider, headers):
    for steps in range(35, 50):
        await proxy.work(new_conversation(steps, task=f"{TASK} The files, version {steps}."), 1, headers)
        assert f"version {steps}." in provider.views[-1].text
    assert len(await proxy.events("summary")) <= 3
    await proxy.work(new_conversation(50), 6, headers)
    assert "SUMMARY-" in provider.views[-1].text


async def test_a_client_that_rewrites_only_its_last_messages_still_gets_summaries(proxy, provider):
    conversation = new_conversation(20)
    for turn in range(45):
        conversation.assistant(prose(500, turn))
        assert (await proxy.send(conversation.fork().user(f"Edit {turn}. Reply with a diff."))).ok
        await proxy.idle()
        conversation.user(f"Edit {turn}.")
    assert all("SUMMARY-" in view.text for view in provider.views[-30:])
    assert len(await proxy.events("summary")) <= 7
    handoffs = {view.body["messages"][1]["content"] for view in provider.views[-30:]}
    assert len(handoffs) <= 5  # each is kept, and cached, for several calls


async def test_a_client_that_also_rewrites_its_opening_now_and_then_keeps_its_summaries(proxy, provider):
    for turn in range(30):
        conversation = new_conversation(35 + turn, task=f"{TASK} The files, version {turn // 5}.")
        assert (await proxy.send(conversation.assistant("Next?").user("Reply with a diff."))).ok
        await proxy.idle()
    assert len(await proxy.events("summary")) <= 6
    assert all("SUMMARY-" in view.text for view in provider.views[-20:])


async def test_a_process_that_is_overtaken_by_a_longer_summary_makes_none(proxies, provider, monkeypatch):
    monkeypatch.setattr("onward.engine.summaries.jobs.MAX_HEAD_START_SECONDS", 60)
    slow = await proxies()
    quick = await proxies(store=slow.engine.settings.store)
    provider.intercept = gate = Gate(lambda seen: seen is provider.seen[0])
    held = asyncio.create_task(slow.send(new_conversation(22)))
    await gate.reached()
    assert slow.engine.summary_jobs.in_flight
    await quick.work(new_conversation(22), 1)
    gate.open()
    assert (await held).ok
    await slow.idle()
    assert len(provider.summaries) == 1
