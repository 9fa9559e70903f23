"""A call that goes upstream before its newest messages are read must not differ from one that is planned."""

import asyncio
import json
import random

import pytest

from onward.engine import ahead
from onward.upstream.reply import ReadReply
from tests.support.client import post
from tests.support.conversation import Conversation
from tests.support.reply import Call
from tests.support.rig import NOW, Gate, refusal, started, when
from tests.support.samples import png, prose
from tests.support.wire import DIALECTS

SESSION = {"x-session-id": "one"}
TOLD = ("action", "session", "history-tokens", "view-tokens", "warning")


@pytest.fixture
def went_ahead(monkeypatch):
    """The calls that did, in order."""
    calls, send = [], ahead.Ahead.send

    async def noting(self, incoming, sender):
        if early := await send(self, incoming, sender):
            calls.append(incoming)
        return early

    monkeypatch.setattr(ahead.Ahead, "send", noting)
    return calls


def calls_of(dialect, seed):
    """One session's requests: mostly short steps, with a rewind, an image or a large result now and then."""
    dice, talk = random.Random(seed), Conversation(dialect).user("Begin.")
    extra = {"stream": seed != 0}
    talk.cap = dice.choice([100, 4000, 12_000])
    for number in range(45):
        roll = dice.random()
        if roll < 0.04:
            talk.assistant("Show me.").user("A picture.", png())
        elif roll < 0.08:
            talk = talk.fork(1).work(number // 2, say=40)
        elif roll < 0.2:
            talk.assistant("Done.").user(f"Now take up part {number}: 继续。")
        else:
            talk.step(prose(dice.choice([20, 20, 200, 200, 1500]), number), say=prose(30, number))
        yield talk.body(**extra), NOW if roll > 0.99 else {}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_the_provider_and_the_client_see_no_difference(proxies, provider, monkeypatch, went_ahead, dialect, seed):
    provider.skew, calls = 1 + seed / 5, list(calls_of(dialect, seed))
    window, open_reply = {"context_window": 200_000} if seed == 3 else {}, ReadReply.open  # told a wrong one

    async def run():
        async def noting_hold(reply, streamed, hold):
            told.append(hold if streamed else None)
            await open_reply(reply, streamed, hold)

        monkeypatch.setattr(ReadReply, "open", noting_hold)
        proxy, told = await proxies(summary=False, images_max_count=1, **window), []
        provider.seen.clear()
        for body, headers in calls:
            answer = await post(proxy.root, dialect, body, headers | (SESSION if seed % 2 else {}))
            told.append([answer.status, *(answer.headers.get(f"x-onward-{name}") for name in TOLD)])
        return told, [seen.body for seen in provider.calls]

    fast = await run()
    taken = len(went_ahead)
    monkeypatch.setattr(ahead, "TOKENS_PER_BYTE", 1e9)
    assert await run() == fast
    assert 0 < taken == len(went_ahead) < len(calls)


@pytest.fixture
async def talk(proxy):
    """A session whose next short step may go ahead."""
    talk = started(1)
    assert (await proxy.send(talk, SESSION)).ok
    return talk.step("Short.")


async def test_a_checkpoint_from_another_process_is_seen_first(proxies, proxy, talk):
    other = await proxies(store=proxy.engine.settings.store)
    assert "compact" in (await other.send(talk, SESSION | NOW)).action
    assert (await proxy.send(talk.step("Short."), SESSION)).action == "reuse"


async def test_a_request_for_a_recall_is_answered(proxy, provider, talk):
    talk.step("onward-recall @1", call=Call("bash", {"command": "echo onward-recall @1"}))
    assert (await proxy.send(talk, SESSION)).action == "recall"


async def test_a_message_over_the_most_never_reaches_the_provider(proxies, provider):
    proxy, talk = await proxies(max_messages=5), started(1)
    assert (await proxy.send(talk, SESSION)).ok
    assert (await proxy.send(talk.step("Short."), SESSION)).status == 413
    assert len(provider.calls) == 1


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


async def test_a_new_message_in_an_unknown_shape_is_relayed_and_teaches_nothing(proxy, provider, talk, went_ahead):
    provider.intercept = when(lambda _: True, lambda _: refusal("This model's maximum context length is 2000 tokens."))
    body = talk.body()
    body["messages"].append({"role": "narrator", "content": "Meanwhile."})
    answer = await post(proxy.root, "chat", body, SESSION)
    assert (answer.status, answer.action) == (400, "relay")
    assert [name for name in answer.headers if name.startswith("x-onward")] == ["x-onward-action"]
    assert (len(went_ahead), len(provider.calls), await proxy.engine.store.learned()) == (1, 2, [])
    assert (await proxy.events())[-1]["action"] == "relay"


async def test_a_context_error_is_retried_with_the_newest_messages(proxies, provider, went_ahead):
    proxy, talk = await proxies(context_window=1_000_000), started(27)
    assert (await proxy.send(talk, SESSION)).ok
    answer = await proxy.send(talk.step(prose(3000) + " THE END"), SESSION)
    assert (answer.ok, answer.action, len(went_ahead)) == (True, "compact,retry", 1)
    assert "THE END" in provider.views[-1].text


async def test_a_client_that_hangs_up_leaves_an_event_with_true_figures(proxy, provider, talk, went_ahead):
    provider.intercept = gate = Gate(lambda _: True)
    sending = asyncio.create_task(proxy.send(talk, SESSION))
    await gate.reached()
    sending.cancel()
    while len(events := await proxy.events()) < 2:
        await asyncio.sleep(0.005)
    gate.open()
    assert (len(went_ahead), events[1]["outcome"]) == (1, "disconnected")
    assert 0 < events[1]["view_tokens"] - events[0]["prompt_tokens"] < 60
