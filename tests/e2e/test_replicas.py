"""Real processes that share one store."""

import asyncio
import re

import aiohttp
import pytest
from aiohttp import web

from tests.support.client import Answer, send
from tests.support.conversation import Conversation
from tests.support.onward import WAIT_TIMEOUT_SECONDS, Onward, wait_until
from tests.support.postgres import ESCAPED, PASSWORD, Link, running_server
from tests.support.provider import Provider, ReceivedRequest
from tests.support.reply import Reply
from tests.support.samples import summary, summary_numbers

SESSION = {"x-session-id": "shared"}
RULE = "Port the parser. Never touch vendor/."


@pytest.fixture(autouse=True)
def admin_token(monkeypatch):
    monkeypatch.setenv("ONWARD_ADMIN_TOKEN", "admin-token-of-the-tests")  # or one is generated in the user's home


@pytest.fixture
def url() -> str:
    return running_server().new_database()


@pytest.fixture
def start_replicas(start_onward, provider, url):
    """Two at once, on an empty database."""

    async def start(*flags: object, **options: object) -> list[Onward]:
        flags = flags or ("--context-window", provider.window)
        return await asyncio.gather(*(start_onward(*flags, store=url, **options) for _ in range(2)))

    return start


def task(steps: int = 0) -> Conversation:
    return Conversation().user(RULE).work(steps, result=20)


async def call(onward: Onward, conversation: Conversation, headers: dict[str, str] = SESSION) -> Answer:
    answer = await send(onward.root, conversation, headers)
    assert answer.ok, answer.raw
    return answer


async def call_until_sound(onward: Onward) -> None:
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while "x-onward-warning" in (await call(onward, task(), {"x-session-id": "probe"})).headers:
            await asyncio.sleep(0.1)


async def work_until_a_summary_starts(onward: Onward, provider: Provider) -> Conversation:
    """Stops between the share of the budget that starts a summary and the share that waits for it."""
    conversation = task()
    while int((await call(onward, conversation)).headers["x-onward-view-tokens"]) < 0.73 * (provider.window - 1024):
        conversation.work(1, result=20)
    await wait_until(lambda: provider.summaries)
    return conversation


async def test_two_replicas_give_the_views_and_make_the_summaries_of_one(start_replicas, start_onward):
    """With `keep_recent = 0` no summary is made in the background, so no view depends on timing."""
    settings = {"toml": "keep_recent = 0"}
    async with Provider() as single, Provider() as shared:
        alone, pair = await asyncio.gather(
            start_onward("--context-window", single.window, upstream=single.url, **settings),
            start_replicas(upstream=shared.url, **settings),
        )
        conversation = task()
        for step in range(120):
            answers = await asyncio.gather(call(alone, conversation), call(pair[step % 2], conversation))
            assert not any("x-onward-warning" in answer.headers for answer in answers)
            conversation.work(1, result=20)
    assert len(shared.summaries) == len(single.summaries) >= 3
    assert [seen.messages for seen in shared.calls] == [seen.messages for seen in single.calls]
    assert not any("ERROR" in replica.log for replica in pair)


async def test_background_summaries_are_made_once_and_views_extend_across_replicas(start_replicas, provider):
    async def slowly(seen: ReceivedRequest) -> None:
        if seen.is_summary:  # so that the other replica is sure to want the same one
            calls = len(provider.calls)
            await wait_until(lambda: len(provider.calls) >= min(calls + 2, 120))

    provider.intercept = slowly
    pair = await start_replicas()
    conversation = task()
    actions = []
    for step in range(120):
        actions.append((await call(pair[step % 2], conversation)).action)
        conversation.work(1, result=20)
    views = provider.views
    compactions = sum("compact" in action for action in actions)
    assert 3 <= compactions <= len(provider.summaries) <= compactions + 1  # the last may not be needed yet
    assert summary_numbers("".join(view.text for view in views)) == set(range(1, compactions + 1))
    for before, view, action in zip(views, views[1:], actions[1:], strict=False):
        assert RULE in view.text
        assert action not in ("pass", "reuse") or view.messages[: len(before.messages)] == before.messages
    assert not provider.faults and not provider.overflows


async def test_a_replica_takes_over_the_summary_of_one_that_is_killed(start_replicas, provider):
    async def hang_the_first(seen: ReceivedRequest) -> None:
        if provider.summaries == [seen]:
            await asyncio.Event().wait()

    provider.intercept = hang_the_first
    owner, other = await start_replicas()
    conversation = await work_until_a_summary_starts(owner, provider)
    for _ in range(2):
        await call(other, conversation.work(1, result=20))
    assert len(provider.summaries) == 1
    await owner.kill()
    answer = await call(other, conversation.work(8, result=20))
    assert "compact" in answer.action and summary_numbers(provider.views[-1].text) == {1}
    assert [seen.outcome for seen in provider.summaries] == ["cancelled", "ok"]


async def test_replicas_serve_through_a_restart_of_the_database(start_replicas, provider):
    server = running_server()
    pair = await start_replicas()
    conversation = task(34)
    checkpoint = (await call(pair[0], conversation)).headers["x-onward-checkpoint"]
    view = provider.views[-1].messages

    await asyncio.to_thread(server.stop)
    longer = conversation.fork().work(34, result=20)
    for replica in pair:
        answer = await call(replica, longer)
        assert answer.headers["x-onward-warning"] == "store" and "x-onward-checkpoint" not in answer.headers
        assert RULE in provider.views[-1].text

    await asyncio.to_thread(server.start)
    for replica in pair:
        await call_until_sound(replica)
        assert (await call(replica, conversation)).headers["x-onward-checkpoint"] == checkpoint
        assert provider.views[-1].messages == view
    [later] = {(await call(replica, longer)).headers["x-onward-checkpoint"] for replica in pair}
    assert later != checkpoint and not provider.overflows
    for replica in pair:
        assert "the store cannot read" in replica.log and "the store can read again" in replica.log
        assert PASSWORD not in replica.log and ESCAPED not in replica.log


async def test_a_database_that_is_silent_at_the_start_is_joined_when_it_answers(start_onward, provider, url):
    flags = ("--context-window", provider.window)
    conversation = task(34)
    first = await start_onward(*flags, store=url)
    checkpoint = (await call(first, conversation)).headers["x-onward-checkpoint"]
    async with Link(running_server(), url) as link:
        with link.silent():
            late = await start_onward(*flags, store=link.url)
            assert (await call(late, conversation)).headers["x-onward-warning"] == "store"
        await call_until_sound(late)
        assert (await call(late, conversation)).headers["x-onward-checkpoint"] == checkpoint


async def test_windows_backoff_memories_and_the_session_list_are_shared(start_replicas, provider):
    async def refuse(seen: ReceivedRequest) -> web.Response | None:
        error = {"error": {"message": "Incorrect API key provided.", "code": "invalid_api_key"}}
        return web.json_response(error, status=401) if seen.is_summary else None

    async def recount(seen: ReceivedRequest) -> Reply | None:
        return (
            Reply(summary(1, 300).replace("SUMMARY-1.", "The zeppelin hangar code is 4711."))
            if seen.is_summary
            else None
        )

    first, second = await start_replicas("--summary", "on", env={"ONWARD_ADMIN_TOKEN": "admin"})
    await call(first, task(45), {"x-session-id": "learns"})
    assert "retry" not in (await call(second, task(45), {"x-session-id": "knows"})).action
    assert len(provider.overflows) == 1

    provider.intercept = refuse
    conversation = task(45)  # past the window, so that the call waits for its summary
    await call(first, conversation)
    refused = [seen for seen in provider.summaries if seen.outcome == "scripted"]
    await call(second, conversation.work(34, result=20))
    assert refused == [seen for seen in provider.summaries if seen.outcome == "scripted"] != []
    await wait_until(lambda: "suppressed=auth" in second.log)

    provider.intercept = recount
    bank = {"x-onward-memory": "team"}
    await call(first, task(45), {"x-session-id": "tells", **bank})
    await call(second, Conversation().user("What is the zeppelin hangar code?"), {"x-session-id": "asks", **bank})
    assert "4711" in provider.views[-1].text

    async with (
        aiohttp.ClientSession() as http,
        http.get(second.root + "/onward/sessions", headers={"x-onward-token": "admin"}) as response,
    ):
        assert {"learns", "tells"} <= set(re.findall(r"\w+", await response.text()))


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_workers_share_one_summary_and_one_checkpoint(start_onward, provider, database):
    store = running_server().new_database() if database == "postgres" else None
    onward = await start_onward("--context-window", provider.window, "--workers", 2, store=store)
    conversation = task()
    for compactions in range(1, 3):
        conversation.work(34, result=20)
        answers = await asyncio.gather(*(call(onward, conversation) for _ in range(12)))
        assert len({answer.headers["x-onward-checkpoint"] for answer in answers}) == 1
        assert len({seen.text for seen in provider.views[-12:]}) == 1
        assert onward.log.count(" summary session=") == compactions
    assert await onward.stop() == 0
    assert "ERROR" not in onward.log
