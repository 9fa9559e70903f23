"""Which checkpoint a request finds: scope, session and the hash chain."""

import asyncio
from types import SimpleNamespace

import pytest

from onward.engine.identity import ScopeResolver, hash_credentials
from tests.support.client import post
from tests.support.proxy import COMPACT_NOW, TASK, Gate, extends, new_conversation

SESSION = {"x-session-id": "one"}


def checkpoint(answer):
    return answer.headers.get("x-onward-checkpoint")


@pytest.mark.parametrize("name", ["X-Session-Id", "session_id", "x-claude-code-session-id", "x-litellm-session-id"])
async def test_a_header_that_agents_send_names_the_session(proxy, name):
    assert (await proxy.send(new_conversation(), {name: "abc"})).headers["x-onward-session"] == "abc"


async def test_without_a_header_the_opening_names_the_session(proxy):
    conversations = [
        new_conversation(),
        new_conversation(3, system="Today is Friday."),
        new_conversation(task="Something else."),
    ]
    first, later, other = [
        (await proxy.send(conversation)).headers["x-onward-session"] for conversation in conversations
    ]
    assert first == later != other


async def test_every_history_gets_the_same_view_again(proxy, provider):
    conversation = new_conversation(12)
    await proxy.work(conversation, 40)
    views = provider.views
    summaries = len(provider.summaries)
    assert summaries >= 2
    for back, view in enumerate(reversed(views)):
        await proxy.send(conversation.fork(len(conversation.turns) - 2 * back))
        assert provider.views[-1].raw == view.raw
    await proxy.idle()
    assert len(provider.summaries) == summaries


async def test_a_rewind_to_before_a_checkpoint_shows_nothing_from_after(proxy, provider):
    conversation = new_conversation(20)
    await proxy.send(conversation, COMPACT_NOW)
    rewound = conversation.fork(11).step("Another way.")
    assert (await proxy.send(rewound)).action == "pass"
    assert provider.views[-1].body == rewound.body()


async def test_an_edit_of_a_compacted_message_is_not_hidden_by_the_checkpoint(proxy, provider):
    await proxy.send(new_conversation(40), SESSION)
    stale = f"SUMMARY-{len(provider.summaries)}."
    await proxy.send(new_conversation(40, task="Delete the billing module."), SESSION)
    text = provider.views[-1].text
    assert "Delete the billing module." in text
    assert TASK not in text
    assert stale not in text


async def test_forks_share_the_checkpoint_before_them_and_nothing_after(proxy, provider):
    trunk = new_conversation(20)
    shared = checkpoint(await proxy.send(trunk, COMPACT_NOW))
    left, right = (trunk.fork().assistant("Done.").user(f"Go {way}.") for way in ("LEFT", "RIGHT"))
    assert checkpoint(await proxy.send(left)) == shared
    await proxy.send(left.work(10), COMPACT_NOW)
    assert checkpoint(await proxy.send(right.work(10))) == shared
    assert "LEFT" not in provider.views[-1].text


async def test_a_side_request_under_the_same_id_disturbs_nothing(proxy, provider):
    conversation = new_conversation(40)
    await proxy.send(conversation, SESSION)
    assert (await proxy.send(new_conversation(task="Write a title."), SESSION)).action == "pass"
    assert (await proxy.send(conversation.work(1), SESSION)).action == "reuse"
    assert extends(provider.views[2], provider.views[0])


async def test_the_system_prompt_is_always_fresh_and_equal_spellings_match(proxy, provider):
    conversation = new_conversation(40)
    first = await proxy.send(conversation)
    conversation.system = "Today is Saturday."
    body = conversation.work(1).body()
    body["messages"][1]["content"] = [{"type": "text", "text": TASK, "cache_control": {"type": "ephemeral"}}]
    body["messages"][2]["refusal"] = None
    assert checkpoint(await post(proxy.root, "chat", body)) == checkpoint(first)
    assert provider.views[-1].messages[0]["content"] == "Today is Saturday."


@pytest.mark.parametrize(("scope", "action"), [("credential", "pass"), ("shared", "reuse")])
async def test_credentials_share_state_only_when_told_to(proxies, scope, action):
    proxy = await proxies(scope=scope)
    await proxy.send(new_conversation(12), SESSION | COMPACT_NOW, key="first")
    assert (await proxy.send(new_conversation(12), SESSION, key="second")).action == action


async def test_simultaneous_duplicates_make_one_checkpoint_and_one_summary(proxy, provider):
    answers = await asyncio.gather(*(proxy.send(new_conversation(40)) for _ in range(6)))
    assert len({checkpoint(answer) for answer in answers}) == len({view.raw for view in provider.views}) == 1
    assert len(await proxy.events("summary")) == 1


async def test_a_session_that_waits_for_a_summary_holds_up_no_other(proxy, provider):
    provider.intercept = gate = Gate(lambda seen: seen.is_summary and TASK in seen.text)
    waiting = asyncio.create_task(proxy.send(new_conversation(40)))
    await gate.reached()
    assert (await proxy.send(new_conversation(40, task="Another task."))).action == "compact"
    assert not waiting.done()
    gate.open()
    assert (await waiting).ok


def test_a_gateways_headers_tell_users_apart_and_leave_other_scopes_as_they_were():
    key = (b"authorization", b"Bearer shared")
    scopes = ScopeResolver(
        SimpleNamespace(credential_headers=("x-team",), scope="", shadow=False), SimpleNamespace(salt=b"s")
    )
    for name in (b"cf-aig-authorization", b"x-auth-token", b"x-team"):
        assert scopes.resolve([key, (name, b"first")]) != scopes.resolve([key, (name, b"second")])
    assert scopes.resolve([key, (b"x-other", b"a"), (b"proxy-authorization", b"b")])[1] == hash_credentials(
        b"s", ["shared"]
    )


@pytest.mark.parametrize(("window_share", "action"), [(0.95, "pass"), (0.6, "compact")])
async def test_an_answered_view_outlasts_an_estimates_error_but_not_a_much_smaller_window(
    proxies, provider, tmp_path, window_share, action
):
    store = str(tmp_path / "answered.db")
    conversation = new_conversation().work(16, result=20, say=500)
    async with proxies.running(store=store) as proxy:
        assert (await proxy.send(conversation)).action == "pass"
    proxy = await proxies(store=store, context_window=int(window_share * provider.views[-1].tokens))
    assert (await proxy.send(conversation)).action.partition(",")[0] == action
