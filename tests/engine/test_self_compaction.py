import pytest

from tests.support.conversation import Conversation, TextTurn

CLAUDE = {"x-claude-code-session-id": "s"}
RULE = "Leave the vendor folder alone."
SUMMARY = "This session is being continued from a previous conversation. It ported module {}."


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_the_users_words_outlast_the_clients_compactions_and_a_restart(proxies, provider, api):
    proxy = await proxies()
    await proxy.work(Conversation(api).user("Port it.").assistant("Yes.").user(RULE), 2, CLAUDE)
    for number in (1, 2):
        compacted = Conversation(api).user(SUMMARY.format(number))
        assert (await proxy.send(compacted, CLAUDE)).headers["x-onward-warning"] == "client-compacted"
        assert provider.views[-1].text.count(RULE) == 1
    for changed in (compacted.fork().notice("A notice."), compacted.fork().notice("Another."), compacted):
        assert "x-onward-warning" not in (await proxy.send(changed, CLAUDE)).headers
    first = provider.views[-1].text
    restarted = await proxies(store=proxy.engine.settings.store)
    [answer] = await restarted.work(compacted, 1, CLAUDE)
    assert "x-onward-warning" not in answer.headers
    assert provider.views[-1].text.startswith(first)
    await restarted.work_until(compacted, "compact", CLAUDE)
    assert RULE in provider.views[-1].text


@pytest.mark.parametrize(
    ("opening", "headers"),
    [("Something new.", {}), (SUMMARY, {"x-claude-code-agent-id": "a"}), (SUMMARY, {"x-claude-code-session-id": "t"})],
)
async def test_another_conversation_gets_none_of_them(proxies, provider, opening, headers):
    proxy = await proxies()
    await proxy.work(Conversation().user(RULE), 2, CLAUDE)
    assert "x-onward-warning" not in (await proxy.send(Conversation().user(opening), CLAUDE | headers)).headers
    assert RULE not in provider.views[-1].text


@pytest.mark.parametrize(("scope", "warning"), [("credential", "token-changed"), ("shared", None)])
async def test_a_token_that_changes_within_a_session_brings_a_hint(proxies, caplog, scope, warning):
    proxy = await proxies(scope=scope)
    conversation = Conversation().user(RULE)
    for token in ("first", "renewed"):
        [answer] = await proxy.work(conversation, 1, CLAUDE | {"authorization": f"Bearer {token}"})
    assert answer.headers.get("x-onward-warning") == warning
    assert ("ONWARD_SCOPE=shared" in caplog.text) == bool(warning)


async def test_a_stated_limit_that_is_no_number_is_refused(proxies):
    answer = await (await proxies()).send(Conversation().user(RULE), {"x-onward-client-limit": "soon"})
    assert answer.status == 400 and b"X-Onward-Client-Limit" in answer.raw


async def test_a_message_that_the_client_kept_renewing_is_restored_too(proxy, provider):
    conversation = Conversation().user(RULE)
    for minute in range(4):
        conversation.turns[0] = TextTurn("user", f"{RULE} It is 10:0{minute}.")
        await proxy.send(conversation.work(1), CLAUDE)
    await proxy.send(Conversation().user(SUMMARY.format(1)), CLAUDE)
    assert RULE in provider.views[-1].text
    assert "renewed on every call" not in provider.views[-1].text
