"""`sessions`, `show`, `compact`, `forget` and `export`, which work on the store directly."""

import pytest

from tests.support.client import send
from tests.support.conversation import Conversation
from tests.support.postgres import ESCAPED, running_server

NAME = "[red]work"
NAMED = {"x-session-id": NAME}
COMMANDS = [["sessions"], ["show", "x"], ["compact", "x"], ["forget", "x"], ["export", "x"]]


async def listed(cli, onward, *flags):
    return (await cli("sessions", "--store", onward.store, "--json", *flags)).json["sessions"]


async def written(cli, onward, calls):
    """Waits for the proxy's batch of writes."""
    for _ in range(20):
        if sum(session["calls"] for session in await listed(cli, onward)) == calls:
            return
    pytest.fail("the calls were not recorded")


async def test_a_stopped_proxys_session_is_listed_shown_and_exported(cli, onward):
    await send(onward.root, Conversation().user("Keep [bold]this[/] \x1b[31m名前.").work(40), NAMED)
    await onward.stop()
    store = ("--store", onward.store)
    [session] = await listed(cli, onward)
    assert (session["name"], session["calls"]) == (NAME, 1)
    assert (await cli("sessions", *store)).out.splitlines()[1].split()[:2] == [session["id"], NAME]
    shown = await cli("show", session["id"], *store)
    assert "1 call, 0 prunes, 1 compaction." in shown.out
    assert "Tokens before" in shown.out
    assert "No saving is claimed" in shown.out
    exported = await cli("export", NAME, *store)
    assert exported.out.startswith("# Compacted history")
    assert "Keep [bold]this[/] \\x1b[31m名前." in exported.out
    parts = (await cli("export", NAME, "--json", *store)).json["handoff"]["parts"]
    assert any("\x1b[31m名前" in part["text"] for part in parts)
    assert (await cli("export", NAME, *store, env={"PYTHONIOENCODING": "ascii"})).code == 0


async def test_a_running_proxy_compacts_at_the_next_call_only(cli, provider, onward):
    conversation = Conversation().user("Fix the build.").work(10)
    assert (await send(onward.root, conversation, NAMED)).action == "pass"
    await written(cli, onward, 1)
    assert (await cli("export", NAME, "--store", onward.store)).code == 1
    assert (await cli("compact", NAME, "--focus", "the linker flags", "--store", onward.store)).code == 0
    assert "compact" in (await send(onward.root, conversation.work(1), NAMED)).action
    assert "the linker flags" in provider.summaries[0].text
    assert (await send(onward.root, conversation.work(1), NAMED)).action == "reuse"


async def test_a_short_session_is_said_to_have_too_little_to_compact(cli, provider, onward):
    conversation = Conversation().user("Fix the build.").work(1)
    await send(onward.root, conversation, NAMED)
    await written(cli, onward, 1)
    assert "too short to compact" in (await cli("compact", NAME, "--store", onward.store)).out
    assert (await send(onward.root, conversation, NAMED)).headers["x-onward-warning"] == "too-short"
    await onward.stop()
    assert "State: too short to compact." in (await cli("show", NAME, "--store", onward.store)).out
    assert provider.summaries == []


async def test_a_running_proxy_drops_a_forgotten_sessions_checkpoint(cli, onward):
    conversation = Conversation().user("Fix the build.").work(10)
    assert "compact" in (await send(onward.root, conversation, NAMED | {"x-onward-compact": "now"})).action
    await written(cli, onward, 1)
    assert (await cli("forget", NAME, "--store", onward.store, "--json")).json["forgotten"]
    assert await listed(cli, onward) == []
    assert (await send(onward.root, conversation.work(1), NAMED)).action == "pass"


async def test_a_name_that_is_unknown_or_shared_changes_nothing(cli, onward):
    for key in ("sk-one", "sk-two"):
        await send(onward.root, Conversation().user("Hello."), NAMED, key)
    await onward.stop()
    unknown, shared = [await cli("forget", name, "--store", onward.store) for name in ("other", NAME)]
    sessions = await listed(cli, onward)
    assert (unknown.code, shared.code, len(sessions)) == (1, 1, 2)
    assert all(session["id"] in shared.err for session in sessions)
    assert await listed(cli, onward, "--limit", 1) == sessions[:1]


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: words[0])
async def test_no_command_creates_a_store(cli, words):
    done = await cli(*words)
    assert done.code == 1
    assert "There is no store" in done.err
    assert not list(cli.home.iterdir())


async def test_postgres_is_read_but_never_set_up(cli, start_onward):
    server = running_server()
    url = server.new_database()
    done = await cli("sessions", "--store", url)
    assert done.code == 1
    assert "There is no store" in done.err
    assert ESCAPED not in done.err
    assert server.sql(url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "0"
    onward = await start_onward(store=url)
    await send(onward.root, Conversation().user("Hello."), NAMED)
    await onward.stop()
    assert [session["name"] for session in await listed(cli, onward)] == [NAME]
