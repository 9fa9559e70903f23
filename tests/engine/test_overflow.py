"""Refusals: the one retry, and what is learned for later calls."""

import json
import sqlite3
from contextlib import closing

import aiohttp
import pytest
from aiohttp import web

from onward.engine import forwarding
from tests.support import bodies, wire
from tests.support.provider import stream
from tests.support.proxy import (
    ERROR_WITHOUT_LIMIT,
    TASK,
    Gate,
    answer_summaries_with,
    error_response,
    new_conversation,
    when,
)
from tests.support.samples import png, prose
from tests.support.shared import shared

OPENING = b': waiting\n\ndata: {"choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}\n\n'


def corpus(*kinds):
    lines = map(json.loads, shared("provider-errors.jsonl").read_text("utf-8").splitlines())
    return [line for line in lines if line["kind"] in kinds and not line.get("ambiguous")]


def body_of(line):
    return (line["body"] if isinstance(line["body"], str) else json.dumps(line["body"])).encode()


def once(provider, line, carrier="body"):
    """Refuses the next call with a line of the corpus: under its own status, under a 200, or in a stream."""

    def respond(seen):
        provider.intercept = None
        if carrier == "stream":
            return stream(seen, [OPENING, b"data: %s\n\n" % body_of(line)])
        status = line["status"] if carrier == "body" else 200
        return web.Response(body=body_of(line), status=status, headers={"retry-after": "7"})

    provider.seen.clear()
    provider.intercept = when(lambda seen: not seen.is_summary, respond)


def blind(provider):
    return when(
        lambda seen: seen.tokens + wire.output_cap(seen.body) > provider.window,
        lambda _: error_response(ERROR_WITHOUT_LIMIT),
    )


@pytest.mark.parametrize("carrier", ["body", "200", "stream"])
async def test_every_context_error_of_the_corpus_gets_one_smaller_retry(proxies, provider, carrier):
    proxy = await proxies(context_window=None, summary=False)
    for line in corpus("context"):
        once(provider, line, carrier)
        conversation = new_conversation(20, model=line["id"], cap=None)
        answer = await proxy.send(conversation, {"x-session-id": line["id"]}, stream=carrier == "stream")
        assert (answer.ok, len(provider.calls)) == (True, 2), line["id"]
        refused, retried = provider.calls
        assert retried.tokens < min(refused.tokens, line.get("limit") or 1e9), line["id"]
        assert TASK in retried.text
        assert b"waiting" not in answer.raw


@pytest.mark.parametrize("carrier", ["body", "stream"])
async def test_every_look_alike_passes_through_and_teaches_nothing(proxies, provider, carrier):
    proxy = await proxies(context_window=None)
    conversation = new_conversation(20)
    for line in corpus("rate_limit", "quota", "auth", "transient", "other"):
        once(provider, line, carrier)
        answer = await proxy.send(conversation, stream=carrier == "stream")
        assert (body_of(line) in answer.raw, len(provider.seen)) == (True, 1), line["id"]
        assert carrier == "stream" or (answer.status, answer.headers["retry-after"]) == (line["status"], "7")
    assert not any("window" in event for event in await proxy.events())


async def test_every_size_error_of_the_corpus_evicts_images_and_retries_once(proxy, provider):
    for line in corpus("payload"):
        conversation = new_conversation(task=line["id"])
        for number in range(4):
            conversation.assistant("Next?").user("Look.", png(64, 64, seed=number, padding=9000))
        once(provider, line)
        answer = await proxy.send(conversation)
        assert (answer.ok, answer.action) == (True, "evict,retry"), line["id"]
        assert [wire.image_count(seen.body) for seen in provider.seen] in ([4, 1], [4, 2], [4, 3]), line["id"]


async def test_every_cap_error_of_the_corpus_lowers_the_cap_or_goes_back(proxies, provider):
    proxy = await proxies(context_window=None)
    provider.window = 300_000
    for line in corpus("output_limit"):
        once(provider, line)
        conversation = new_conversation(4, model=line["id"], cap=line.get("completion_tokens") or 100_000)
        answer = await proxy.send(conversation)
        assert all(seen.messages == conversation.body()["messages"] for seen in provider.seen), line["id"]
        if line.get("limit"):
            assert (answer.ok, provider.views[0].body["max_tokens"] < line["limit"]) == (True, True), line["id"]
        else:
            assert (answer.raw, len(provider.seen)) == (body_of(line), 1), line["id"]


@pytest.mark.parametrize("told", [None, 200_000])
async def test_a_stated_limit_costs_one_overflow_in_a_whole_session(proxies, provider, told):
    proxy = await proxies(context_window=told)
    await proxy.work(new_conversation(25), 40)
    assert len(provider.overflows) == 1
    [event] = [event for event in await proxy.events() if event["attempts"] == 2]
    assert (event["action"], event["trigger"], event["window"]) == ("compact,retry", "context_error", provider.window)


async def test_a_second_error_goes_back_unchanged(proxy, provider):
    provider.intercept = when(
        lambda seen: not seen.is_summary, lambda _: error_response(f"{ERROR_WITHOUT_LIMIT} #{len(provider.calls)}")
    )
    answer = await proxy.send(new_conversation(20))
    assert (answer.status, answer.json, len(provider.calls)) == (
        400,
        bodies.error("chat", f"{ERROR_WITHOUT_LIMIT} #2"),
        2,
    )


async def test_the_retry_does_not_depend_on_the_summariser(proxies, provider):
    provider.intercept = answer_summaries_with(lambda _: error_response("Invalid API key.", 401))
    assert (await (await proxies(context_window=None)).send(new_conversation(40))).ok
    assert TASK in provider.views[0].text


async def test_a_blind_retry_halves_the_prompt(proxies, provider):
    provider.intercept = blind(provider)
    assert (await (await proxies(context_window=None)).send(new_conversation(50))).ok
    assert provider.calls[1].tokens <= provider.calls[0].tokens / 2


async def test_a_blind_retry_is_sized_by_what_the_model_has_accepted(proxies, provider):
    provider.intercept = blind(provider)
    proxy = await proxies(context_window=None)
    await proxy.send(new_conversation(25, task="An earlier session."))
    assert (await proxy.send(new_conversation(5).step(prose(40_000)))).ok
    assert provider.calls[2].tokens <= provider.calls[0].tokens


@pytest.mark.parametrize("cap", [1024, 32_000])
async def test_blind_errors_become_rare_in_a_long_session(proxies, provider, cap):
    provider.intercept = blind(provider)
    await (await proxies(context_window=None)).work(new_conversation(3, cap=cap), 70)
    assert len([seen for seen in provider.calls if seen.outcome == "scripted"]) <= 4
    assert max(view.tokens for view in provider.views[-30:]) > provider.window / 4


async def test_a_window_that_shrinks_without_saying_to_what_is_learned(proxies, provider):
    provider.intercept = blind(provider)
    proxy = await proxies(context_window=None)
    conversation = new_conversation()
    await proxy.work(conversation, 25)
    provider.window = 9000
    await proxy.send(conversation, {"x-onward-compact": "now"})
    await proxy.work(conversation, 60)
    assert len([seen for seen in provider.calls if seen.outcome == "scripted"]) <= 3


async def test_a_learned_limit_belongs_to_one_scope_and_model_persists_and_expires(proxies, provider, tmp_path):
    async def overflows(task, key="first", model="scripted"):
        provider.seen.clear()
        async with proxies.running(context_window=None, summary=False, store=str(tmp_path / "kept.db")) as proxy:
            assert (await proxy.send(new_conversation(40, task=task, model=model), key=key)).ok
        return bool(provider.overflows)

    assert await overflows("Learn the limit.")
    assert not await overflows("Use it after a restart.")
    assert await overflows("Another credential.", key="second")
    assert await overflows("Another model.", model="other")
    with closing(sqlite3.connect(tmp_path / "kept.db")) as database, database:
        database.execute("UPDATE onward_limits SET data = json_set(data, '$.expires', expires - 25 * 3600)")
    assert await overflows("A day later.")


async def test_an_overflow_too_late_to_retry_teaches_the_next_call(proxies, provider, monkeypatch):
    async def late(seen):
        provider.intercept = None
        response = await stream(seen, [OPENING])
        await error_due(seen)
        await response.write(b"data: %s\n\n" % json.dumps(bodies.overflow("chat", 16_384, seen.tokens, 1024)).encode())
        await Gate(bool)(seen)

    monkeypatch.setattr(forwarding, "LONG_HOLD_SECONDS", 0.01)
    provider.intercept = late
    error_due = Gate(bool)
    proxy = await proxies(context_window=None)
    url = proxy.root + "/v1/chat/completions"
    headers = {"authorization": "Bearer k"}
    async with aiohttp.request("POST", url, json=new_conversation(40).body(stream=True), headers=headers) as response:
        error_due.open()
        await response.content.readuntil(b"context_length_exceeded")
    answer = await proxy.send(new_conversation(40), key="k", stream=True)
    assert (answer.ok, answer.action) == (True, "compact")


@pytest.mark.filterwarnings("ignore:Sending a large body:ResourceWarning")
async def test_a_body_of_text_over_a_gateways_limit_is_compacted(proxies, provider):
    provider.window = 1_000_000
    conversation = new_conversation().work(27, say=10_000)
    provider.intercept = when(lambda seen: len(seen.raw) > 1 << 20, lambda _: web.Response(status=413))
    proxy = await proxies()
    assert [answer.action for answer in await proxy.work(conversation, 2)] == ["compact,retry", "reuse"]
    assert (await proxy.events())[-1]["window"] == provider.window


async def test_a_size_error_for_a_small_body_without_images_goes_back(proxy, provider):
    provider.intercept = when(bool, lambda _: web.Response(status=413))
    assert ((await proxy.send(new_conversation(10))).status, len(provider.seen)) == (413, 1)


@pytest.mark.parametrize("price", [4000, 7000])
async def test_the_retry_fits_where_images_cost_far_more_than_usual(proxy, provider, price):
    provider.count = lambda body: wire.prompt_tokens(body) + price * wire.image_count(body)
    conversation = new_conversation(api="messages")
    shots = [png(200, 200, seed=n) for n in range(6)]
    assert (await proxy.send(conversation.step("Six shots.", *shots))).ok
    assert [shot in provider.views[-1].raw.decode() for shot in (shots[0], shots[-1])] == [False, True]
