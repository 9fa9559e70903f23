"""People who share one key, and whose clients name no session, stay apart."""

import random
import re

import httpx
import pytest

import onward
from tests.support.client import KEY
from tests.support.conversation import Conversation
from tests.support.reply import Call
from tests.support.rig import NOW, started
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
    talks = [(started(task="Hi"), "a"), (started(2, task="Hi"), "a"), (started(task="Hi"), "b")]
    first, later, other = [name_of(await proxy.send(talk, **says(who))) for talk, who in talks]
    assert first == later != other


async def test_what_changes_with_each_call_does_not_part_a_session(proxy):
    sent = [proxy.send(started(n), {"x-request-id": str(n)}, metadata={"trace_id": str(n)}) for n in range(2)]
    assert len({name_of(await each) for each in sent}) == 1


async def test_chats_that_open_with_a_greeting_are_told_apart_by_the_users_first_words(proxy):
    talks = [Conversation().assistant("Welcome!").user(words) for words in ("A refund.", "A new card.")]
    first, other, later = [name_of(await proxy.send(each)) for each in [*talks, talks[0].fork().work(1)]]
    assert first == later != other


async def test_state_is_refused_while_anyone_could_have_that_history_and_then_pinned_to_it(proxy, provider):
    name = name_of(await proxy.send(mine := started(task="Hi")))
    early = await order(proxy, "PUT", f"{name}/state", content="PRIVATE")
    assert early.status_code == 409 and "X-Session-Id" in early.text
    await proxy.work(mine, 4)
    assert (await order(proxy, "PUT", f"{name}/state", content="PRIVATE")).status_code == 204
    assert (await order(proxy, "POST", f"{name}/compact", json={"focus": "MY FOCUS"})).status_code == 202
    theirs = started(task="Hi").assistant("Hello.").user("Another person.").work(10)
    assert (await proxy.send(theirs)).action == "pass"
    await proxy.send(theirs, {"x-session-id": name} | NOW)  # sending the name back does not make it theirs
    assert not any("PRIVATE" in seen.text or "MY FOCUS" in seen.text for seen in provider.seen)
    assert (await proxy.send(mine.work(4))).action == "compact"
    assert "PRIVATE" in provider.views[-1].text and "MY FOCUS" in provider.summaries[-1].text


async def test_several_histories_are_forgotten_only_when_all_are_asked_for(proxy, cli):
    for _ in range(2):
        name = name_of(await proxy.send(started(task="Hi")))
    refused, done = (
        await order(proxy, "DELETE", name),
        await cli("forget", name, "--store", proxy.engine.settings.store),
    )
    assert (refused.status_code, done.code) == (409, 1) and "2 histories" in refused.text and "--all" in done.err
    assert (await order(proxy, "DELETE", f"{name}?all=true")).status_code == 204


@pytest.mark.parametrize("headers", [{}, {"user-agent": "GeminiCLI/0.61.0"}], ids=["any client", "one that masks"])
async def test_histories_that_differ_only_in_their_results_stay_apart(proxies, provider, headers):
    proxy, compactor = await proxies(max_context=6000), onward.Compactor(context_window=8000)
    talks = {f"PERSON_{who}": started(task="Review my account.") for who in range(2)}
    for page in range(14):
        for mark, talk in talks.items():
            talk.step(f"{mark} {prose(900, (mark, page)) if page else ''}", call=Call("lookup", {"page": page}))
            await proxy.send(talk, headers)
            for view in (provider.views[-1].text, view_text(compactor.view(talk.body()))):
                assert set(re.findall(r"PERSON_\d", view)) == {mark}
    assert len(provider.views[-1].text) < len(view_text(talk.body()))


async def test_stock_answers_do_not_make_a_history_anyones_own(proxy, provider):
    talk = (
        Conversation(system="The customer is PERSON_0.").user("Show the policy.").assistant(prose(3000)).user("Go on")
    )
    name = name_of(await proxy.send(talk.assistant(prose(2000, 1)).user("Thanks."), NOW))
    assert provider.summaries and not any("PERSON_0" in seen.text for seen in provider.summaries)
    assert (await order(proxy, "PUT", f"{name}/state", content="PRIVATE")).status_code == 409


async def test_a_long_name_is_still_a_name(proxy, provider):
    long = {"x-session-id": "x" * 300}
    name = name_of(await proxy.send(started(), long))
    assert (await order(proxy, "PUT", f"{name}/state", content="SUPPLIED")).status_code == 204
    await proxy.send(started(12), long | NOW)
    assert "SUPPLIED" in provider.views[-1].text


@pytest.mark.parametrize("seed", range(6))
async def test_no_text_of_one_conversation_is_ever_in_anothers_view(proxies, provider, seed):
    proxy, chance = await proxies(max_context=6000), random.Random(seed)
    opening = [lambda: started(task="Hi"), lambda: Conversation().assistant("Welcome!").user("Hi")]
    talks = [chance.choice(opening)() for _ in range(4)]
    identities, names, taken = [chance.choice([{}, {"user": "a"}, {"user": f"u{n}"}]) for n in range(4)], {}, 0
    for _ in range(70):
        who = chance.randrange(4)
        talk, mark, before = talks[who], f"PERSON_{who}", len(provider.seen)
        if who in names and chance.random() < 0.3:
            method, path, options = chance.choice(
                [("PUT", "/state", {"content": mark})] * 4
                + [("POST", "/compact", {"json": {"focus": mark}})] * 2
                + [("DELETE", "", {})]
            )
            taken += (await order(proxy, method, names[who] + path, **options)).is_success
            continue
        if who in names:  # everyone's first turn is the same
            talk.assistant("How can I help?").user(mark if len(talk.turns) > 3 else "A refund.")
            talk.work(chance.choice([0, 3]) if len(talk.turns) > 4 else 0)
        headers = NOW | {"x-onward-focus": mark} if chance.random() < 0.2 else {}
        names[who] = name_of(await proxy.send(talk, headers, **identities[who]))
        await proxy.idle()
        assert {found for seen in provider.seen[before:] for found in re.findall(r"PERSON_\d", seen.text)} <= {mark}
    assert provider.summaries and (taken or len(set(names.values())) < 3)
