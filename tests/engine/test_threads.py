"""Sub-agents and side calls share a session with the main conversation, and take nothing from it."""

import json

import pytest

from onward.adapters import CHAT
from onward.adapters.digest import message_digest
from onward.adapters.prompt_cache import ANTHROPIC_BREAKPOINT
from onward.core.parse_cache import ParseCache
from tests.support.client import post
from tests.support.proxy import COMPACT_NOW, TASK, answer_summaries_with, error_response, new_conversation
from tests.support.samples import prose

MAIN = {"x-claude-code-session-id": "one"}


def child(number):
    return MAIN | {"x-claude-code-agent-id": f"agent-{number}"}


@pytest.mark.parametrize("tasks", [[f"Task {n}." for n in range(40)], [TASK] * 40], ids=["own tasks", "forks"])
def test_interleaved_threads_are_each_read_only_as_far_as_they_are_new(tasks):
    cache = ParseCache()
    conversations = [
        new_conversation(3, task).user(f"Part {n}.").assistant(f"On part {n}.") for n, task in enumerate(tasks)
    ]
    for turn in range(4):
        for n, conversation in enumerate(conversations):
            known = len(conversation.body()["messages"])
            body = conversation.user(f"Go on, {n}.").assistant(f"Turn {turn} of {n}.").body()
            raw = json.dumps(body).encode()
            cached = cache.parse(CHAT, raw, len, cache.find_closest(CHAT, raw, len)[0], 10**6)
            assert not turn or cached.request.envelope.shared_count == known


@pytest.mark.parametrize("restarts", [False, True])
async def test_dozens_of_sub_agents_leave_the_main_ones_summary_and_usage_sample(
    proxies, provider, restarts, monkeypatch
):
    for module in ("store.sql_store", "core.session"):
        monkeypatch.setattr(f"onward.{module}.MAX_LOADED_SUMMARIES", 4)
    monkeypatch.setattr("onward.core.eviction.MAX_THREADS", 8)
    provider.skew = 1.3
    proxy = await proxies()
    main = new_conversation(10)
    await proxy.send(main, MAIN | COMPACT_NOW)
    for number in range(12):
        await proxy.send(new_conversation(3, f"Task {number}."), child(number) | COMPACT_NOW)
    await proxy.engine.write_buffer.flush()
    proxy = await proxies(store=proxy.engine.settings.store) if restarts else proxy
    answer = await proxy.send(main.work(1), MAIN)
    assert int(answer.headers["x-onward-view-tokens"]) == pytest.approx(provider.views[-1].tokens, rel=0.03)
    provider.intercept = answer_summaries_with(lambda _: error_response("Bad key.", 401))
    assert "compact" in (await proxy.send(main.work(1), MAIN | COMPACT_NOW)).action
    assert "SUMMARY-1" in provider.views[-1].text


async def test_one_threads_failed_summary_does_not_hold_back_anothers(proxy, provider):
    provider.intercept = answer_summaries_with(lambda _: error_response("Too long for the context window.", 400))
    await proxy.send(new_conversation(40), MAIN)
    provider.intercept = None
    await proxy.send(new_conversation(40, "A part of it."), child(1))
    assert "SUMMARY-" in provider.views[-1].text
    asked = len(provider.summaries)
    await proxy.work(new_conversation(40), 1, MAIN)
    assert len(provider.summaries) == asked


async def test_the_budget_stays_under_the_point_at_which_the_client_compacts(proxies, provider):
    provider.window = 1_000_000
    for window in (None, provider.window):
        await (await proxies(context_window=window)).work(new_conversation(15), 25, {"x-onward-client-limit": "12000"})
    assert max(seen.tokens for seen in provider.views) < 12_000


@pytest.mark.parametrize("window", [None, 16_384])
async def test_an_agents_own_oversized_compaction_call_loses_its_middle(proxies, provider, window):
    system = "You are a context summarization assistant. Do NOT continue the conversation."
    ask = "The messages above are a conversation to summarize. Create a structured context checkpoint summary."
    text = f"<conversation>\n[User]: {TASK}\n{prose(40_000)}\n</conversation>\n\n{ask}"
    body = {"model": "m", "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}]}
    assert (await post((await proxies(context_window=window)).root, "chat", body)).ok
    sent = provider.views[-1].messages[-1]["content"]
    assert (sent[:200], sent[-200:], "The middle is left out" in sent) == (text[:200], text[-200:], True)


async def mask_old_results(proxies, headers, restart_at=None, **settings):
    """Fifty calls of a client that keeps only its last ten results."""
    proxy = await proxies(**settings)
    conversation = new_conversation(20)
    for step in range(50):
        body = conversation.work(1, result=300).body()
        for old in [message for message in body["messages"] if message["role"] == "tool"][:-10]:
            old["content"] = "Old output omitted."
        proxy = await proxies(store=proxy.engine.settings.store, **settings) if step == restart_at else proxy
        assert (await post(proxy.root, "chat", body, headers)).ok
        await proxy.idle()
    return proxy


@pytest.mark.parametrize(
    ("headers", "settings"), [({"x-session-id": "one"}, {}), ({}, {"single_user": True})], ids=["named", "one user"]
)
async def test_a_client_that_masks_its_old_results_keeps_its_handoff(proxies, provider, headers, settings):
    await mask_old_results(proxies, headers, restart_at=40, **settings)
    assert len({seen.messages[1]["content"] for seen in provider.views[-30:]}) <= 5
    assert all("SUMMARY-" in seen.text for seen in provider.views[-30:])


async def test_a_masking_client_that_could_be_anyone_gets_summaries_of_what_it_has_masked(proxies, provider):
    proxy = await mask_old_results(proxies, {})
    assert all("SUMMARY-" in seen.text for seen in provider.views[-30:])
    assert len(await proxy.events("summary")) <= 10


async def test_a_large_system_prompt_is_named_once_and_does_not_rebuild_every_view(proxies, provider, caplog):
    provider.window = 32_768
    conversation = new_conversation()
    actions = []
    proxy = await proxies()
    for _ in range(24):
        body = conversation.work(1, result=1000, say=10).body(max_tokens=8000)
        body["messages"][0]["content"] = prose(24_000)
        answer = await post(proxy.root, "chat", body)
        await proxy.idle()
        assert (answer.ok, answer.headers["x-onward-warning"]) == (True, "small-window") or not actions
        actions.append("compact" in answer.action or "prune" in answer.action)
    assert sum(actions) <= 12
    assert caplog.text.count("of a window of 32768") == 1


async def test_a_checkpoint_made_when_openais_cache_marks_were_hashed_still_matches(proxies, provider, monkeypatch):
    def marked(conversation):
        body = conversation.body()
        body["input"][0]["content"] = [
            {"type": "input_text", "text": TASK, "prompt_cache_breakpoint": {"mode": "explicit"}}
        ]
        return body

    conversation = new_conversation(40, api="responses")
    proxy = await proxies()
    with monkeypatch.context() as first_release:
        first_release.setattr(
            "onward.adapters.base.message_digest", lambda item, *_: message_digest(item, (ANTHROPIC_BREAKPOINT,))
        )
        before = await post(proxy.root, "responses", marked(conversation))
    await proxy.engine.write_buffer.flush()
    await proxy.engine.store.write([("UPDATE onward_sessions SET is_former = 1", [()])])  # as its migration does
    after = await post(
        (await proxies(store=proxy.engine.settings.store)).root, "responses", marked(conversation.work(1))
    )
    assert (after.action, after.headers["x-onward-checkpoint"]) == ("reuse", before.headers["x-onward-checkpoint"])
