"""Histories at the edge of what can be served."""

import pytest

from onward.summary.transcript import MAX_CHUNKS
from tests.support.proxy import TASK, new_conversation
from tests.support.reply import Call
from tests.support.samples import prose

pytestmark = pytest.mark.filterwarnings("ignore:Sending a large body:ResourceWarning")
RULE = "Amounts are always whole cents."


@pytest.mark.parametrize("told", [True, False])
@pytest.mark.parametrize("windows", [10, 100])
async def test_a_cold_start_takes_a_bounded_number_of_summary_calls(proxies, provider, windows, told):
    provider.window = 4096
    proxy = await proxies(context_window=provider.window if told else None)
    conversation = new_conversation(5, cap=512).assistant("Anything else?").user(RULE).work(8 * windows)
    answer = await proxy.send(conversation)
    assert (answer.ok, len(provider.overflows)) == (True, 0 if told else 1)
    assert 1 <= len(provider.summaries) <= MAX_CHUNKS
    assert all(text in provider.views[0].text for text in (TASK, RULE, "SUMMARY-"))
    assert provider.views[0].messages[-1] == conversation.body()["messages"][-1]


@pytest.mark.parametrize("steps", [0, 20])
async def test_a_giant_result_keeps_both_ends_and_the_session_goes_on(proxy, provider, steps):
    conversation = new_conversation(steps).step(f"FIRST LINE\n{prose(100_000)}\nLAST LINE")
    assert "clip" in (await proxy.send(conversation)).action
    result = provider.views[0].messages[-1]["content"]
    assert (result.startswith("FIRST LINE"), "LAST LINE\n[" in result) == (True, True)
    await proxy.work(conversation, 15)
    assert (provider.overflows, TASK in provider.views[-1].text) == ([], True)


async def test_giant_arguments_are_compacted_whole(proxy, provider):
    conversation = new_conversation(2).step(
        "Written.", call=Call("write_file", {"path": "big.txt", "content": prose(30_000)})
    )
    assert (await proxy.send(conversation)).ok
    assert [message["role"] for message in provider.views[0].messages] == ["system", "user"]
    assert TASK in provider.views[0].text


async def test_a_persons_message_that_cannot_fit_is_not_cut(proxy, provider):
    conversation = new_conversation(10)
    answer = await proxy.send(conversation.fork().assistant("Yes?").user(pasted := prose(20_000)))
    assert (answer.status, answer.json["error"]["code"]) == (400, "context_length_exceeded")
    assert (provider.summaries, all(pasted in seen.text for seen in provider.calls)) == ([], True)
    assert (await proxy.send(conversation.assistant("Yes?").user("Never mind."))).action == "pass"


async def test_a_system_prompt_over_the_window_is_named_as_the_cause(proxy, provider, caplog):
    answer = await proxy.send(new_conversation(10, system=prose(20_000)))
    assert (answer.status, answer.headers["x-onward-warning"], len(provider.seen)) == (400, "no-room", 1)
    assert "system prompt and tools" in caplog.text


@pytest.mark.parametrize("system", [13_000, 15_000, 15_900])
async def test_a_system_prompt_that_leaves_little_room_is_served_without_a_summary_per_call(proxy, provider, system):
    await proxy.work(new_conversation(system=prose(system)), 20)
    assert all(TASK in view.text for view in provider.views)
    assert len(await proxy.events("summary")) <= 10


async def test_a_request_that_stays_over_the_trigger_is_not_compacted_on_every_call(proxy, provider):
    conversation = new_conversation(task=prose(13_300))
    answers = [await proxy.send(conversation.work(1, result=10, say=20)) for _ in range(20)]
    assert all(answer.ok for answer in answers)
    assert sum("compact" in answer.action for answer in answers) <= 2
