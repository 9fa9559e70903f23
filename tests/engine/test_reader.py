"""A call that only adds a step to a remembered body is held to all that a first call is."""

import asyncio
import json

import pytest

from tests.support.client import post
from tests.support.rig import NOW, Gate, refusal, started, when
from tests.support.samples import png, prose

SESSION = {"x-session-id": "one"}


@pytest.fixture
async def talk(proxy):
    """A session that has made a call, with one more step."""
    talk = started(1)
    assert (await proxy.send(talk, SESSION)).ok
    return talk.step("Short.")


async def test_a_checkpoint_from_another_process_is_seen_first(proxies, proxy, talk):
    other = await proxies(store=proxy.engine.settings.store)
    assert "compact" in (await other.send(talk, SESSION | NOW)).action
    assert (await proxy.send(talk.step("Short."), SESSION)).action == "reuse"


async def test_new_images_count_towards_their_limit(proxies):
    proxy, talk = await proxies(images_max_count=1, context_window=1_000_000), started(1)
    assert (await proxy.send(talk, SESSION)).action == "pass"
    talk.assistant("Show me.").user("Two views.", png(), png(seed=1)).step("Short.")
    assert (await proxy.send(talk, SESSION)).action == "evict"


async def test_a_cap_that_the_new_step_leaves_no_room_for_is_lowered_at_once(proxy, provider):
    talk = started(1, cap=provider.window - 800)
    assert (await proxy.send(talk, SESSION)).action == "pass"
    assert (await proxy.send(talk.step(prose(250)), SESSION)).action == "pass,cap"


@pytest.mark.parametrize("content", [b"[" * 300 + b"]" * 300, b'"\xff"'])
async def test_a_new_message_past_a_limit_never_reaches_the_provider(proxy, provider, talk, content):
    body = json.dumps(talk.body()).encode()
    assert (await post(proxy.root, "chat", body, SESSION)).ok
    longer = json.dumps(talk.user("HOLE").body()).encode().replace(b'"HOLE"', content)
    assert (await post(proxy.root, "chat", longer, SESSION)).status == 400
    assert len(provider.calls) == 2


async def test_a_new_message_in_an_unknown_shape_is_relayed_and_teaches_nothing(proxy, provider, talk):
    provider.intercept = when(lambda _: True, lambda _: refusal("This model's maximum context length is 2000 tokens."))
    body = talk.body()
    body["messages"].append({"role": "narrator", "content": "Meanwhile."})
    answer = await post(proxy.root, "chat", body, SESSION)
    assert (answer.status, answer.action) == (400, "relay")
    assert [name for name in answer.headers if name.startswith("x-onward")] == ["x-onward-action"]
    assert (len(provider.calls), await proxy.engine.store.learned()) == (2, [])
    assert (await proxy.events())[-1]["action"] == "relay"


async def test_a_context_error_is_retried_with_the_newest_messages(proxies, provider):
    proxy, talk = await proxies(context_window=1_000_000), started(27)
    assert (await proxy.send(talk, SESSION)).ok
    answer = await proxy.send(talk.step(prose(3000) + " THE END"), SESSION)
    assert (answer.ok, answer.action) == (True, "compact,retry")
    assert "THE END" in provider.views[-1].text


async def test_a_client_that_hangs_up_leaves_an_event_with_true_figures(proxy, provider, talk):
    provider.intercept = gate = Gate(lambda _: True)
    sending = asyncio.create_task(proxy.send(talk, SESSION))
    await gate.reached()
    sending.cancel()
    while len(events := await proxy.events()) < 2:
        await asyncio.sleep(0.005)
    gate.open()
    assert events[1]["outcome"] == "disconnected"
    assert 0 < events[1]["view_tokens"] - events[0]["prompt_tokens"] < 60
