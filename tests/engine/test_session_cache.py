"""One budget of memory, heavy work in turns, and forgetting."""

import asyncio
import json
import threading
from types import SimpleNamespace

import httpx
import pytest

from onward.adapters import CHAT
from onward.compaction.planner import plan
from onward.core.call import CompactionSettings
from onward.core.parse_cache import ParseCache
from onward.core.records import SessionIdentity
from onward.engine.scheduling import HEAVY_BYTES, WorkScheduler
from onward.engine.session_cache import SessionCache
from tests.engine.test_self_compaction import CLAUDE, RULE, SUMMARY
from tests.support.onward import wait_until
from tests.support.planner import count
from tests.support.proxy import new_conversation

BODY = json.dumps(new_conversation(50).body()).encode()


def is_cold(sessions, name):
    session = sessions.get(SessionIdentity("scope", name))
    cache = session.parse_cache
    earlier, _ = cache.find_closest(CHAT, BODY, count)
    cache.parse(CHAT, BODY, count, earlier, 10**6)
    sessions.enforce_budget(session)
    assert sessions.memory_bytes <= sessions.max_bytes
    return earlier is None


@pytest.fixture
def twenty():
    """A budget that holds twenty sessions."""
    is_cold(one := SessionCache(None, CompactionSettings(), 1 << 40), "one")
    return SessionCache(None, CompactionSettings(), int(20.5 * one.memory_bytes))


def test_a_few_sessions_too_many_make_only_a_few_calls_cold(twenty):
    colds = [sum(is_cold(twenty, str(n)) for n in range(22)) for _ in range(4)]
    assert colds[0] == 22 and max(colds[1:]) <= 3


def test_sessions_that_have_ended_make_way_for_new_ones(twenty):
    for n in range(20):
        is_cold(twenty, f"old {n}")
    assert [sum(is_cold(twenty, str(n)) for n in range(15)) for _ in range(3)] == [15, 0, 0]


def size_after(*histories: list[str]) -> int:
    """Return the size that is counted for a conversation whose client sent these histories, one after the other."""
    cache = ParseCache()
    for texts in histories:
        messages = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
        body = json.dumps({"model": "m", "messages": messages}).encode()
        earlier, _ = cache.find_closest(CHAT, body, len)
        cache.parse(CHAT, body, len, earlier, 10**6)
    return cache.memory_bytes


def test_a_text_that_an_emoji_widens_counts_with_the_memory_that_it_takes():
    text = "a word, " * 20_000
    assert size_after([text]) < 2.1 * len(text)
    assert size_after(["😀" + text]) > 5 * len(text)


def test_a_history_counts_the_same_however_it_came_about():
    wide = "😀" + "a word, " * 20_000
    final = [wide, "Yes.", "Go on.", "Done.", wide]
    assert size_after(final[:1], [*final[:2], wide], final[:3], final) == size_after(final)


async def test_a_released_session_gets_the_same_view_and_holds_no_request_over_its_pause(proxies, provider):
    provider.window = 1_000_000
    proxy = await proxies(policy="save", memory_bytes=1 << 20)
    first = new_conversation(150)
    await proxy.work(first, 2, {"x-session-id": "first"})
    before = provider.views[-1].messages
    for n in range(4):
        await proxy.send(new_conversation().work(8, say=12_000), {"x-session-id": f"other-{n}"})
    await wait_until(lambda: sum("_summarise_when_idle" in repr(task) for task in asyncio.all_tasks()) == 1)
    assert (await proxy.send(first, {"x-session-id": "first"})).action == "reuse"
    assert provider.views[-1].messages == before
    async with httpx.AsyncClient() as http:
        metrics = (await http.get(f"{proxy.root}/onward/metrics")).text
    assert "onward_memory_bytes " in metrics and "onward_memory_releases_total 0" not in metrics


async def test_light_work_passes_a_queue_of_heavy_work_which_runs_in_order():
    scheduler = WorkScheduler()
    go = threading.Event()
    begun = []

    def heavy(n):
        incoming = SimpleNamespace(new_bytes=HEAVY_BYTES + 1, received_counter=n)
        return asyncio.create_task(scheduler.submit(incoming, lambda: (begun.append(n), go.wait())))

    tasks = [heavy(n) for n in (0, 1, *range(50, 1, -1))]
    await wait_until(lambda: begun)
    tasks.pop(5).cancel()
    assert await scheduler.submit(SimpleNamespace(new_bytes=1), lambda: len(begun)) == 1
    go.set()
    await asyncio.gather(*tasks)
    assert len(begun) == 50 and begun == sorted(begun)


async def test_a_retry_after_a_hang_up_joins_the_plan_in_flight(proxies, monkeypatch):
    go = threading.Event()
    plans = []

    def slow_plan(*arguments):
        plans.append(arguments)
        go.wait()
        return plan(*arguments)

    monkeypatch.setattr("onward.core.driver.plan", slow_plan)
    proxy = await proxies(summary=False)
    conversation = new_conversation(60)
    first = asyncio.create_task(proxy.send(conversation))
    await wait_until(lambda: plans)
    first.cancel()
    retry = asyncio.create_task(proxy.send(conversation))
    await asyncio.sleep(0.1)
    go.set()
    assert ((await retry).action, len(plans)) == ("reuse", 1)


async def test_what_another_process_forgets_leaves_this_ones_memory_too(proxy, provider, cli):
    await proxy.send(new_conversation(0, RULE), CLAUDE)
    await proxy.send(compacted := new_conversation(0, SUMMARY), CLAUDE)
    assert RULE in provider.views[-1].text
    await proxy.engine.write_buffer.flush()
    assert (await cli("forget", "s", "--store", proxy.engine.settings.store)).code == 0
    await proxy.send(compacted.work(1), CLAUDE)
    assert RULE not in provider.views[-1].text
