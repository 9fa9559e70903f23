"""People who share one key, and whose clients name no session, stay apart."""

import json
import re

import httpx
import pytest

import onward
from tests.support.client import KEY
from tests.support.conversation import Conversation
from tests.support.proxy import COMPACT_NOW, new_conversation, summary_form
from tests.support.reply import Call
from tests.support.samples import prose
from tests.support.wire import view_text


def name_of(answer):
    return answer.headers["x-onward-session"]


async def order(proxy, method, path, **options):
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {KEY}"}) as http:
        return await http.request(method, f"{proxy.root}/onward/sessions/{path}", **options)


@pytest.mark.parametrize(
    "says",
    [
        lambda who: {"user": who},
        lambda who: {"safety_identifier": who},
        lambda who: {"prompt_cache_key": who},
        lambda who: {"metadata": {"user_id": who}},
        lambda who: {"headers": {"x-openwebui-user-id": who}},
        lambda who: {"headers": {"x-onward-memory": who}},
    ],
)
async def test_a_requests_own_identity_is_part_of_its_sessions_name(proxy, says):
    talks = [
        (new_conversation(task="Hi"), "a"),
        (new_conversation(2, task="Hi"), "a"),
        (new_conversation(task="Hi"), "b"),
    ]
    first, later, other = [name_of(await proxy.send(conversation, **says(who))) for conversation, who in talks]
    assert first == later != other


async def test_what_changes_with_each_call_does_not_part_a_session(proxy):
    sent = [proxy.send(new_conversation(n), {"x-request-id": str(n)}, metadata={"trace_id": str(n)}) for n in range(2)]
    assert len({name_of(await each) for each in sent}) == 1


async def test_chats_that_open_with_a_greeting_are_told_apart_by_the_users_first_words(proxy):
    talks = [Conversation().assistant("Welcome!").user(words) for words in ("A refund.", "A new card.")]
    first, other, later = [name_of(await proxy.send(each)) for each in [*talks, talks[0].fork().work(1)]]
    assert first == later != other


async def test_a_guessed_session_takes_no_text_and_compacts_only_the_history_that_it_holds(proxy, provider):
    name = name_of(await proxy.send(mine := new_conversation(task="Hi")))
    await proxy.work(mine, 4)
    for method, path, body in [("PUT", "state", "PRIVATE"), ("POST", "compact", '{"focus": "PRIVATE"}')]:
        refused = await order(proxy, method, f"{name}/{path}", content=body)
        assert refused.status_code == 409 and "X-Session-Id" in refused.text
    assert (await order(proxy, "POST", f"{name}/compact")).status_code == 202
    theirs = new_conversation(task="Hi").assistant("Hello.").user("Another person.").work(10)
    assert (await proxy.send(theirs)).action == "pass"
    assert (await proxy.send(mine.work(4))).action == "compact"
    focused = await proxy.send(mine.work(4), {"x-session-id": name, "x-onward-focus": "PRIVATE"} | COMPACT_NOW)
    assert focused.headers["x-onward-warning"] == "focus-ignored"  # sending the name back does not make it one's own
    assert not any("PRIVATE" in seen.text for seen in provider.seen)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_a_clock_in_the_system_prompt_costs_no_checkpoint_or_summary(proxy, provider, api):
    conversation = new_conversation(api=api)
    for minute in range(60):
        conversation.system = f"It is 10:{minute:02}."
        await proxy.work(conversation, 1)
    assert len({json.dumps(seen.messages[api == "chat"]) for seen in provider.views}) <= 5
    assert len(await proxy.events("summary")) <= 4 and "SUMMARY-" in provider.views[-1].text


@pytest.mark.parametrize(
    ("settings", "options", "expected"),
    [({}, {}, "text"), ({}, {"system": "", "tools": ()}, "view"), ({"single_user": True}, {}, "view")],
    ids=["a system prompt", "only messages", "one user"],
)
async def test_a_guessed_sessions_summary_uses_the_cache_only_where_nothing_could_leak(
    proxies, provider, settings, options, expected
):
    await (await proxies(**settings)).work_until(new_conversation(**options), "compact")
    assert summary_form(provider.summaries[0]) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"chat_template_kwargs": {"documents": [{"text": "PRIVATE"}], "enable_thinking": False}},
        {"chat_template_kwargs": {"custom_instructions": "PRIVATE", "enable_thinking": False}},
        {"chat_template": "PRIVATE {{ messages }}", "chat_template_kwargs": {"enable_thinking": False}},
        {
            "persona": {"notes": "The PRIVATE facts about this user."},
            "chat_template_kwargs": {"enable_thinking": False},
        },
        {"system_prompt": "PRIVATE", "chat_template_kwargs": {"enable_thinking": False}},
    ],
)
async def test_a_guessed_sessions_summariser_reads_no_text_that_a_chat_template_would_insert(proxy, provider, fields):
    await proxy.work(new_conversation(system="", tools=()), 30, **fields)
    assert provider.summaries
    for seen in provider.summaries:
        assert "PRIVATE" not in json.dumps(seen.body)
        assert seen.body["chat_template_kwargs"] == {"enable_thinking": False}


async def test_several_histories_are_forgotten_only_when_all_are_asked_for(proxy, cli):
    for _ in range(2):
        name = name_of(await proxy.send(new_conversation(task="Hi")))
    refused = await order(proxy, "DELETE", name)
    done = await cli("forget", name, "--store", proxy.engine.settings.store)
    assert (refused.status_code, done.code) == (409, 1) and "2 conversations" in refused.text and "--all" in done.err
    assert (await order(proxy, "DELETE", f"{name}?all=true")).status_code == 204


@pytest.mark.parametrize("headers", [{}, {"user-agent": "GeminiCLI/0.61.0"}], ids=["any client", "one that masks"])
async def test_histories_that_differ_only_in_their_results_stay_apart(proxies, provider, headers):
    proxy = await proxies(max_context=6000)
    compactor = onward.Compactor(context_window=8000)
    talks = {f"PERSON_{who}": new_conversation(task="Review my account.") for who in range(2)}
    for page in range(14):
        for mark, conversation in talks.items():
            conversation.step(f"{mark} {prose(900, (mark, page)) if page else ''}", call=Call("lookup", {"page": page}))
            await proxy.send(conversation, headers)
            for view in (provider.views[-1].text, view_text(compactor.view(conversation.body()))):
                assert set(re.findall(r"PERSON_\d", view)) == {mark}
    assert len(provider.views[-1].text) < len(view_text(conversation.body()))


async def test_a_long_name_is_still_a_name(proxy, provider):
    long = {"x-session-id": "x" * 300}
    name = name_of(await proxy.send(new_conversation(), long))
    assert (await order(proxy, "PUT", f"{name}/state", content="SUPPLIED")).status_code == 204
    await proxy.send(new_conversation(12), long | COMPACT_NOW)
    assert "SUPPLIED" in provider.views[-1].text
