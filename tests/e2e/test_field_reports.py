"""Faults that users of other compactors have reported, each replayed over chat completions."""

import itertools
import json

import aiohttp
import pytest
from aiohttp import test_utils, web

from tests.support import bodies, wire
from tests.support.client import post
from tests.support.conversation import Conversation, Result
from tests.support.proxy import (
    COMPACT_NOW,
    TASK,
    answer_summaries_with,
    error_response,
    extends,
    new_conversation,
    query_rows,
    when,
)
from tests.support.reply import Call, Reply
from tests.support.rules import OrderingRules
from tests.support.samples import png, prose


def roles(seen):
    return [message["role"] for message in seen.messages]


@pytest.mark.parametrize("size", [100, 1500, 9000])
async def test_parallel_calls_and_their_results_stay_together(proxy, provider, size):
    conversation = new_conversation(30)
    for step in range(2):
        calls = tuple(Call("read_file", id=f"{name}{step}") for name in "abc")
        conversation.add(Reply(calls=calls), *(Result(call.id, prose(size, call.id)) for call in calls))
    assert "compact" in (await proxy.send(conversation)).action
    assert (roles(provider.views[0])[-4:], provider.faults) == (["assistant", "tool", "tool", "tool"], [])


async def test_no_view_has_a_user_message_after_a_user_message_or_a_result(proxy, provider):
    provider.rules = OrderingRules(no_user_after_result=True)
    await proxy.work(new_conversation(20), 35)
    assert all(seen.outcome == "ok" and roles(seen).count("user") == 1 for seen in provider.calls)
    assert (len(provider.faults) <= 1, "SUMMARY-" in provider.views[-1].text) == (True, True)


async def test_no_system_message_is_added(proxy, provider):
    conversation = new_conversation()
    for number in range(40):
        conversation.assistant(prose(500, number)).user(f"Question {number}?")
    assert "compact" in (await proxy.send(conversation)).action
    assert (roles(provider.views[0])[:2], roles(provider.views[0]).count("system")) == (["system", "user"], 1)


@pytest.mark.parametrize(("result", "action"), [(20, "compact"), (3000, "prune")])
async def test_assistant_messages_are_the_clients_own_with_whole_arguments_and_reasoning(
    proxy, provider, result, action
):
    conversation = new_conversation()
    for number in range(16 if action == "compact" else 4):
        write = Call("write_file", {"path": f"{number}.txt", "content": prose(1250 if result < 100 else 600, number)})
        conversation.step(prose(result, number), thinking=f"Thought {number}.", call=write)
    for _ in range(3):
        conversation.step("Fine.", thinking="Checking.")
    assert action in (await proxy.send(conversation)).action
    kept = [message for message in provider.views[0].messages if message["role"] == "assistant"]
    own = [message for message in conversation.body()["messages"] if message["role"] == "assistant"]
    assert (kept, provider.faults) == (own[-len(kept) :], [])


async def test_project_rules_in_a_user_message_survive_verbatim(proxy, provider):
    provider.rules = OrderingRules(alternation=False)
    rules = "# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>\nIndent with three spaces.\n</INSTRUCTIONS>"
    await proxy.work(Conversation().user(rules).user(TASK).work(25), 25)
    assert len(provider.summaries) >= 2
    assert all("Indent with three spaces." in view.text and TASK in view.text for view in provider.views)


async def test_a_finished_task_is_only_history(proxy, provider):
    await proxy.send(new_conversation(20, task="Do X.").assistant("X is done.").user("Now do Y.").work(20))
    handoff = provider.views[0].messages[1]["content"]
    earlier, _, current = handoff.partition("<onward_current_request>")
    assert ("Do X." in earlier, "past requests" in earlier) == (True, True)
    assert current.partition("</onward_current_request>")[0].strip() == "Now do Y."


async def test_a_pruning_notice_says_that_only_this_copy_is_shorter(proxy, provider):
    assert (await proxy.send(new_conversation().step(prose(13_000)).work(4, say=5))).action == "prune"
    notice = provider.views[0].messages[3]["content"]
    assert ("this copy" in notice, "again" in notice) == (True, True)


async def test_the_summary_request_of_a_history_of_three_windows_fits(proxy, provider):
    assert (await proxy.send(new_conversation(95))).ok
    assert (provider.overflows, "SUMMARY-" in provider.views[0].text) == ([], True)


@pytest.mark.parametrize(
    "junk",
    [
        Reply(thinking=f"JUNK {prose(400)}"),
        Reply(f"<summary>JUNK {prose(400)} and then the fi", cut_off=True),
        Reply(f"JUNK {prose(400)} and then the fi", cut_off=True),
        Reply(f"<tool_call>{json.dumps({'name': 'JUNK', 'arguments': {'text': prose(400)}})}</tool_call>"),
    ],
    ids=["only reasoning", "cut off", "cut off without tags", "tool markup"],
)
@pytest.mark.parametrize("stream", [False, True])
async def test_junk_is_never_stored_as_a_summary(proxy, provider, junk, stream):
    provider.intercept = answer_summaries_with(lambda _: junk)
    assert (await proxy.send(new_conversation(12), COMPACT_NOW, stream=stream)).ok
    assert ("JUNK" in provider.views[0].text, TASK in provider.views[0].text) == (False, True)
    assert query_rows(proxy.engine.settings.store, "SELECT * FROM onward_summaries") == []
    assert 1 <= len(provider.summaries) <= 6


@pytest.mark.filterwarnings("ignore:Sending a large body:ResourceWarning")
async def test_a_large_image_is_not_counted_as_text(proxies, provider):
    raw = json.dumps(Conversation().user("What is this?", png(padding=3 << 20)).body()).encode()
    answer = await post((await proxies(context_window=128_000)).root, "chat", raw)
    assert [seen.raw for seen in provider.seen] == [raw]
    assert int(answer.headers["x-onward-view-tokens"]) < 2000


async def test_throttling_in_the_words_of_an_overflow_passes_through(proxies, provider):
    words = "Too many tokens, please wait before trying again."
    proxy = await proxies(context_window=None)
    provider.intercept = when(bool, lambda _: error_response(words, 429, retry_after="12"))
    answer = await proxy.send(new_conversation(10))
    assert (answer.status, answer.json, answer.headers["retry-after"]) == (429, bodies.error("chat", words), "12")
    assert (len(provider.seen), query_rows(proxy.engine.settings.store, "SELECT * FROM onward_limits")) == (1, [])


@pytest.mark.parametrize("told", [131_072, None])
async def test_a_cap_as_large_as_the_window_is_lowered_without_a_summary(proxies, provider, told):
    provider.window = 131_072
    conversation = new_conversation(task=prose(8000), cap=131_072)
    assert (await (await proxies(context_window=told)).send(conversation)).ok
    assert [seen.messages for seen in provider.seen] == [conversation.body()["messages"]] * (1 if told else 2)


@pytest.mark.parametrize("headers", [{}, {"x-session-id": "same"}])
async def test_interleaved_threads_never_see_each_others_text(proxy, provider, headers):
    def echo(seen):
        found = " ".join(name for name in names if name in seen.text)
        return Reply(f"<summary>1. NOTES {found} {prose(300)}</summary>")

    names = ("APPLE", "QUINCE")
    provider.intercept = answer_summaries_with(echo)
    conversations = [new_conversation(22, task=f"Count every {name}.") for name in names]
    for conversation in conversations * 14:
        await proxy.work(conversation, 1, headers)
    assert all(sum(name in seen.text for name in names) == 1 for seen in provider.seen)
    assert all("NOTES" in view.text for view in provider.views[-2:])


async def test_a_moving_cache_mark_does_not_break_the_cache(proxy, provider):
    conversation = new_conversation(20)
    rewrites = []
    for _ in range(20):
        body = conversation.work(1).body()
        last = body["messages"][-1]
        last["content"] = [{"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}]
        rewrites.append((await post(proxy.root, "chat", body)).action not in ("pass", "reuse"))
        await proxy.idle()
        shown = provider.views[-1].messages[-1]
        assert shown == last
        shown["content"] = last["content"][0]["text"]
    assert [not extends(later, earlier) for earlier, later in itertools.pairwise(provider.views)] == rewrites[1:]
    assert 1 <= sum(rewrites) <= 2


async def test_a_local_servers_loaded_window_beats_the_table(proxies, provider):
    async def loaded(_):
        return web.json_response({"models": [{"name": model, "model": model, "context_length": 4096}]})

    async def complete(request):
        prompts.append(await request.json())
        async with aiohttp.request("POST", provider.url + "/chat/completions", json=prompts[-1]) as response:
            return web.json_response(await response.json())

    model = "gpt-5"
    prompts = []
    app = web.Application()
    app.add_routes([web.get("/api/ps", loaded), web.post("/v1/chat/completions", complete)])
    async with test_utils.TestServer(app) as ollama:
        proxy = await proxies(upstream=str(ollama.make_url("/v1")), context_window=None)
        assert (await proxy.send(new_conversation(model=model, cap=None).step(prose(6000)))).ok
        assert (wire.prompt_tokens(prompts[-1]) < 4096, TASK in wire.view_text(prompts[-1])) == (True, True)
        answer = await proxy.send(new_conversation(model=model, system=prose(6000)))
    assert answer.headers["x-onward-warning"] == "no-room"
