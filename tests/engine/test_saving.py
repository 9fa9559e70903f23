"""`--policy save` through the real proxy: its clock, and the summary that it writes during a pause."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from onward.core.records import SessionIdentity
from onward.engine import intake
from tests.support.client import KEY
from tests.support.onward import wait_until
from tests.support.proxy import new_conversation

SESSION = {"x-session-id": "one"}
LIFE = 300  # seconds, by default


@pytest.fixture
async def saver(proxies, provider):
    provider.window = 1_000_000
    return await proxies(policy="save")


@pytest.fixture
def short_pause(monkeypatch):
    """The summary is due as soon as a reply has ended."""
    monkeypatch.setattr("onward.core.driver.CACHE_EXPIRY_SHARE", 0)


def young_but_large():
    """Too few steps for a checkpoint to pay while the cache is warm."""
    return new_conversation().work(8, say=12_000)


async def test_a_long_session_is_compacted_far_below_the_window_and_no_call_waits(saver, provider):
    await saver.work(new_conversation(150), 2, SESSION)
    events = await saver.events()
    assert [(event["action"], event.get("trigger")) for event in events] == [("pass", None), ("compact", "saving")]
    assert events[1]["view_tokens"] < events[1]["history_tokens"] / 2
    assert not any("waited_seconds" in event for event in events)


async def test_a_pause_brings_one_summary_which_the_first_cold_call_uses(saver, provider, short_pause, monkeypatch):
    conversation = young_but_large()
    assert (await saver.send(conversation, SESSION)).action == "pass"
    await wait_until(lambda: provider.summaries)
    await saver.idle()
    monkeypatch.setattr(intake, "time", SimpleNamespace(time=lambda: time.time() + 2 * LIFE))
    assert (await saver.send(conversation.assistant("Done.").user("Next."), SESSION)).action == "compact"
    await saver.idle()
    assert (len(provider.summaries), "SUMMARY-" in provider.views[-1].text) == (1, True)


@pytest.mark.parametrize("end", ["a later call", "forgetting"])
async def test_a_wait_holds_its_credential_only_until(saver, provider, end):
    def waiting():
        return [task for task in asyncio.all_tasks() if "_summarise_when_idle" in repr(task)]

    conversation = young_but_large()
    await saver.send(conversation, SESSION)
    await wait_until(waiting)
    [first] = waiting()
    if end == "forgetting":
        await saver.engine.forget(
            SessionIdentity(saver.engine.scopes.resolve([(b"api-key", KEY.encode())])[1], "one").key
        )
    else:
        await saver.send(conversation.work(1), SESSION)
    await wait_until(first.cancelled)
    assert provider.summaries == []


async def test_no_summary_is_written_in_a_pause_under_fit_or_for_a_small_view(proxies, saver, provider, short_pause):
    await (await proxies()).send(young_but_large(), SESSION)
    await saver.send(new_conversation(20), SESSION)
    await asyncio.sleep(0.2)
    assert provider.summaries == []
