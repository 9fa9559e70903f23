"""Clients whose history the provider holds: chains of `previous_response_id`, and `item_reference`."""

import asyncio
import json
from dataclasses import dataclass, field, replace

import httpx
import openai
import pytest
from aiohttp import web

import onward
from onward.engine.stored.fetching import ChainLoader
from tests.support.client import KEY, post
from tests.support.conversation import Conversation
from tests.support.provider import MODEL
from tests.support.proxy import COMPACT_NOW, TASK, Proxy, when
from tests.support.reply import Call, Reply
from tests.support.samples import prose
from tests.support.storing_provider import StoringProvider

WINDOW = 6000
THREE_WINDOWS = 36
RULE = "Never answer in French."
FACT = "The ferry to the island leaves from pier_58."
TOOLS = [{"type": "function", "name": "look", "parameters": {"type": "object"}}]


@pytest.fixture
async def provider():
    async with StoringProvider(window=WINDOW) as provider:
        provider.reply = lambda seen: numbered_reply(len(provider.views))
        yield provider


@pytest.fixture
async def proxy(proxies):
    return await proxies(context_window=WINDOW)


def numbered_reply(number):
    """Every third reply reasons and calls a tool."""
    text = f"Reply {number}. {prose(220, number)}\n{FACT * (number == 2)}\n{prose(220, -number)}"
    if number % 3:
        return Reply(text)
    return Reply(text, (Call("look", {"page": number}),), thinking=f"Thought {number}.")


@dataclass
class Client:
    """Chains its responses, or else refers to their items as Vercel's AI SDK does."""

    proxy: Proxy
    chains: bool
    fields: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    response: dict = field(default_factory=lambda: {"id": None, "output": []})
    turns: int = 0

    async def turn(self, words=None):
        output = self.response["output"]
        new = [
            {"type": "function_call_output", "call_id": item["call_id"], "output": "Nothing there."}
            for item in output
            if item["type"] == "function_call"
        ]
        if words or not new:
            words = words or {0: TASK, 1: RULE}.get(self.turns, f"Take option {self.turns}.")
            new.append({"role": "user", "content": words})
        self.turns += 1
        for item in output:
            self.history.append(item if "call_id" in item else {"type": "item_reference", "id": item["id"]})
        self.history += new
        state = {"previous_response_id": self.response["id"], "input": new} if self.chains else {"input": self.history}
        self.sent = json.dumps({"model": MODEL, "tools": TOOLS, "max_output_tokens": 500, **state, **self.fields})
        answer = await post(self.proxy.root, "responses", self.sent.encode(), self.headers)
        assert answer.ok
        self.response = answer.events[-1]["response"] if self.fields.get("stream") else answer.json
        await self.proxy.idle()
        return answer

    async def talk(self, turns):
        return [await self.turn() for _ in range(turns)]


def assert_protected(provider, overflows=0):
    assert (provider.faults, len(provider.calls) - len(provider.views)) == ([], overflows)
    assert TASK in provider.views[-1].text and RULE in provider.views[-1].text


def fetches(provider):
    return [seen for seen in provider.others if "/responses/" in seen.request.path]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("chains", [False, True], ids=["references", "chain"])
async def test_a_stored_history_is_counted_summarised_and_recalled(proxy, provider, chains, stream):
    client = Client(proxy, chains, {"stream": stream, "instructions": "Be brief."})
    answers = await client.talk(THREE_WINDOWS)
    assert_protected(provider)
    assert not any("x-onward-warning" in answer.headers for answer in answers)
    assert len({answer.headers["x-onward-session"] for answer in answers}) == 1
    assert any(FACT in seen.text for seen in provider.summaries)
    assert len(provider.responses) == THREE_WINDOWS  # No summary was stored.
    assert not any(b"previous_response_id" in seen.raw for seen in provider.summaries)
    assert FACT not in provider.views[-1].text and not fetches(provider)
    await client.turn("Which pier does the ferry to the island leave from?")
    assert FACT in provider.views[-1].text


async def test_a_chain_is_forwarded_unchanged_except_at_a_checkpoint(proxy, provider):
    client = Client(proxy, chains=True)
    actions = set()
    for _ in range(THREE_WINDOWS):
        answer = await client.turn()
        actions.add(answer.action)
        if answer.action in ("pass", "reuse"):
            assert provider.views[-1].raw == client.sent.encode()
        else:
            assert b"previous_response_id" not in provider.views[-1].raw
    assert {"pass", "reuse", "compact"} <= actions


async def test_references_that_stay_in_view_are_still_sent_as_references(proxy, provider):
    await Client(proxy, chains=False).talk(THREE_WINDOWS)
    items = json.loads(provider.views[-1].raw)["input"]
    assert "item_reference" in [item.get("type") for item in items]
    assert "assistant" not in [item.get("role") for item in items]


@pytest.mark.parametrize("fork_turn", [4, 20])
async def test_a_fork_from_an_older_response_sees_nothing_later(proxy, provider, fork_turn):
    client = Client(proxy, chains=True)
    await client.talk(fork_turn)
    fork = Client(proxy, chains=True, response=client.response, turns=100)
    await client.talk(16)
    await fork.turn()
    assert f"Reply {fork_turn}." in provider.views[-1].text
    await fork.talk(14)
    assert_protected(provider)
    assert f"Take option {fork_turn + 1}." not in provider.views[-1].text


@pytest.mark.parametrize(("restart_turn", "lists_ancestors"), [(5, True), (8, False), (20, False), (23, True)])
async def test_after_a_restart_the_chain_is_fetched_page_by_page(proxies, provider, restart_turn, lists_ancestors):
    provider.max_page_items = 2
    provider.lists_ancestors = lists_ancestors
    client = Client(await proxies(context_window=WINDOW), chains=True)
    await client.talk(restart_turn)
    client.proxy = await proxies(context_window=WINDOW, store=client.proxy.engine.settings.store)
    answer = await client.turn()
    assert abs(int(answer.headers["x-onward-view-tokens"]) / provider.views[-1].tokens - 1) < 0.3
    fetch_count = len(fetches(provider))
    await client.talk(24)
    assert_protected(provider)
    assert provider.views[-1].text.count("This conversation is continuing") == 1
    assert len(fetches(provider)) == fetch_count > 0
    assert all(seen.headers["authorization"] == f"Bearer {KEY}" for seen in fetches(provider))


async def test_two_replicas_take_turns_on_one_chain(proxies, provider):
    first = await proxies(context_window=WINDOW)
    second = await proxies(context_window=WINDOW, store=first.engine.settings.store)
    client = Client(first, chains=True, headers={"x-session-id": "one"})
    for turn in range(THREE_WINDOWS):
        client.proxy = (first, second)[turn % 2]
        await client.turn()
    assert_protected(provider)


async def test_a_chain_past_the_limit_on_messages_goes_on_from_the_providers_short_chain(proxies, provider):
    client = Client(await proxies(context_window=WINDOW, max_messages=50), chains=True)
    answers = await client.talk(THREE_WINDOWS)
    assert_protected(provider)
    assert fetches(provider) and "relay" not in [answer.action for answer in answers]


@pytest.mark.parametrize("share", [0.01, 0.02])
async def test_a_message_that_is_evicted_and_fetched_is_not_taken_for_volatile(proxies, provider, monkeypatch, share):
    monkeypatch.setattr("onward.engine.session_cache.MAX_RESPONSES_SHARE", share)
    client = Client(await proxies(context_window=WINDOW, memory_bytes=1 << 20), chains=True)
    for _ in range(20):
        await client.turn()
        assert "renewed on every call" not in provider.seen[-1].text
    assert_protected(provider)
    assert fetches(provider)


async def test_a_fetched_response_without_output_brings_no_earlier_item_twice(proxy, provider):
    provider.lists_ancestors = True
    client = Client(proxy, chains=True)
    await client.talk(2)
    client.headers = {"x-onward-compact": "off"}  # Onward keeps no copy of these two responses.
    provider.rules = replace(provider.rules, alternation=False)
    await client.turn()
    provider.responses[client.response["id"]] |= {"status": "cancelled", "output": []}
    client.response["output"] = []
    await client.turn()
    client.headers = {}
    answer = await client.turn()
    assert abs(int(answer.headers["x-onward-view-tokens"]) / provider.views[-1].tokens - 1) < 0.3


async def test_a_provider_that_says_it_stores_nothing_is_not_taken_to_hold_a_chain(proxy, provider):
    stateless = {"id": "resp_1", "object": "response", "status": "completed", "store": False, "output": []}
    provider.intercept = when(bool, lambda _: web.json_response(stateless))
    await post(proxy.root, "responses", {"model": MODEL, "input": TASK})
    answer = await post(proxy.root, "responses", {"model": MODEL, "previous_response_id": "resp_1", "input": "Go on."})
    assert (answer.action, answer.headers["x-onward-warning"]) == ("relay", "unprotected")


@pytest.mark.parametrize("is_fetched", [False, True])
async def test_items_go_back_without_the_fields_that_only_an_output_may_have(proxy, provider, is_fetched):
    command = {"stdout": "a.py", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
    accepted = [
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": "Here."}]},
        {"type": "shell_call", "id": "sh_1", "call_id": "c", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "id": "sho_1", "call_id": "c", "output": [command]},
        {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": None},
    ]
    creator = {"created_by": "system"}
    extras = [{"status": None}, {}, creator, creator | {"output": [command | creator]}, {"action": "generate"}]
    provider.rules = replace(provider.rules, alternation=False)
    client = Client(proxy, chains=True)
    await client.talk(7)

    def answer_with_items(seen):
        output = [item | extra for item, extra in zip(accepted, extras, strict=True)]
        response = provider._answer(seen, Reply("Done.", id="last"))
        response["output"] = output
        return web.json_response(response)

    provider.intercept = when(bool, answer_with_items)
    client.headers = {"x-onward-compact": "off"} if is_fetched else {}
    await client.turn()
    provider.intercept = None
    client.headers = COMPACT_NOW
    await client.turn()
    assert json.loads(provider.calls[-1].raw)["input"][-6:-1] == accepted


@pytest.mark.parametrize("is_fetched", [False, True])
async def test_reasoning_in_which_a_response_was_cut_off_is_not_sent_back(proxy, provider, is_fetched):
    provider.rules = replace(provider.rules, alternation=False)
    client = Client(proxy, chains=True)
    await client.talk(7)

    def answer_with_reasoning(seen):
        response = provider._answer(seen, Reply("Never said.", thinking="Hm.", id="last"))
        response |= {"status": "incomplete", "output": response["output"][:1]}
        return web.json_response(response)

    provider.intercept = when(bool, answer_with_reasoning)
    client.headers = {"x-onward-compact": "off"} if is_fetched else {}
    await client.turn()
    provider.intercept = None
    client.headers = COMPACT_NOW
    assert (await client.turn()).action == "compact"
    assert not provider.faults


async def test_a_chain_of_background_responses_keeps_its_summaries_and_its_recall(proxy, provider):
    def queue(seen):
        response = provider._answer(seen, numbered_reply(len(provider.calls)).named(f"b{len(provider.calls)}"))
        return web.json_response(response | {"background": True, "status": "queued", "output": [], "usage": None})

    provider.intercept = when(lambda seen: seen.body.get("background"), queue)
    client = Client(proxy, chains=True, fields={"background": True})
    actions = []
    for _ in range(24):
        actions.append((await client.turn()).action)
        client.response = provider.responses[client.response["id"]]
    assert 0 < len(provider.summaries) <= 2 * actions.count("compact")
    assert len(fetches(provider)) == len(actions) - 1
    assert FACT not in provider.calls[-1].text
    await client.turn("Which pier does the ferry to the island leave from?")
    assert FACT in provider.calls[-1].text and RULE in provider.calls[-1].text
    assert not provider.faults


async def test_a_chain_that_cannot_be_fetched_is_relayed_and_named(proxy, provider, caplog):
    body = json.dumps({"model": MODEL, "previous_response_id": "resp/../x", "input": "Go on."}).encode()
    answer = await post(proxy.root, "responses", body)
    assert (answer.action, answer.status, provider.seen[-1].raw) == ("relay", 404, body)
    assert [seen.request.raw_path for seen in fetches(provider)] == ["/v1/responses/resp%2F..%2Fx"]
    assert "the provider answered 404" in caplog.text


async def test_another_key_is_given_nothing_from_memory(proxy, provider):
    client = Client(proxy, chains=True)
    await client.talk(2)
    client.headers = {"authorization": "Bearer another"}
    await client.turn()
    assert {seen.headers["authorization"] for seen in fetches(provider)} == {"Bearer another"}
    reference = {"type": "item_reference", "id": "msg_p1"}
    body = {
        "model": MODEL,
        "input": [{"role": "user", "content": "Hi."}, reference, {"role": "user", "content": "So?"}],
    }
    answer = await post(proxy.root, "responses", body, {"authorization": "Bearer a third"})
    assert answer.headers["x-onward-warning"] == "unknown-items"


async def test_the_sdk_can_chain_with_a_string_for_input(proxy, provider):
    provider.reply = lambda seen: Reply(prose(450, len(provider.views)))
    async with openai.AsyncOpenAI(base_url=proxy.root + "/v1", api_key=KEY, max_retries=0) as client:
        response = await client.responses.create(model=MODEL, input=TASK)
        for words in (RULE, *["Go on."] * 20):
            response = await client.responses.create(model=MODEL, input=words, previous_response_id=response.id)
            await proxy.idle()
    assert_protected(provider)


@pytest.mark.parametrize(("unseen_turns", "overflows"), [(6, 0), (THREE_WINDOWS, 1)])
async def test_unseen_references_are_sized_by_usage_and_cost_no_user_message(
    proxies, provider, caplog, unseen_turns, overflows
):
    provider.window = 100_000
    client = Client(await proxies(), chains=False)
    await client.talk(unseen_turns)
    provider.window = WINDOW
    client.proxy = await proxies(context_window=WINDOW)
    answers = await client.talk(16)
    assert_protected(provider, overflows)
    said = [item["content"] for item in client.history if item.get("role") == "user"]
    assert all(words in provider.views[-1].text for words in said)
    assert [answer.headers.get("x-onward-warning") for answer in answers] == ["unknown-items", *[None] * 15]
    assert caplog.text.count("that Onward has not seen") == 1


async def test_references_keep_their_checkpoint_across_a_restart(proxies, provider):
    client = Client(await proxies(context_window=WINDOW), chains=False)
    await client.talk(20)
    client.proxy = await proxies(context_window=WINDOW, store=client.proxy.engine.settings.store)
    await client.turn()
    assert "SUMMARY-" in provider.views[-1].text
    await client.talk(14)
    assert_protected(provider)


async def test_copies_are_forgotten_with_their_session_and_never_pile_up(proxy, provider):
    provider.reply = Reply("Done.")
    memory = proxy.engine.sessions.responses
    conversation = Conversation("responses").user(TASK)
    await proxy.send(conversation, store=False)
    assert memory.memory_bytes == 0
    for _ in range(20):
        await proxy.send(conversation.work(1, say=50))
    assert 0 < memory.memory_bytes < 3 * len(provider.views[-1].raw)
    [session] = proxy.engine.sessions.list_active()
    await proxy.engine.forget(session.identity.key)
    assert memory.memory_bytes == 0


def test_the_users_words_outlive_a_handoff_that_comes_back_as_history():
    said = [TASK, "Two lines,\nUser: the second like an entry.", *(f"Never do {number}." for number in range(30))]
    compactor = onward.Compactor(context_window=WINDOW)
    messages = []
    for number, words in enumerate(said):
        messages.append({"role": "user", "content": words})
        messages = compactor.view({"model": MODEL, "messages": messages})["messages"]
        messages.append({"role": "assistant", "content": prose(600, number)})
    text = "\n".join(message["content"] for message in messages)
    assert all(text.count(line) == 1 for words in said for line in words.split("\n"))
    assert text.count("This conversation is continuing") == 1


async def test_a_deleted_response_is_not_sent_again_and_the_chain_stays_protected(proxy, provider):
    client = Client(proxy, chains=True)
    await client.talk(20)
    del provider.responses["resp_p2"]
    async with httpx.AsyncClient(headers={"authorization": f"Bearer {KEY}"}) as http:
        await http.delete(f"{proxy.root}/v1/responses/resp_p2")
    answer = await client.turn("Which pier does the ferry to the island leave from?")
    assert answer.action != "relay"
    assert FACT not in provider.views[-1].text


async def test_a_provider_that_hangs_when_asked_for_a_chain_holds_up_only_one_call(proxies, provider, monkeypatch):
    monkeypatch.setattr("onward.engine.stored.fetching.MAX_FETCH_SECONDS", 0.01)
    client = Client(await proxies(), chains=True)
    await client.turn()
    client.proxy = await proxies()
    waits = []

    async def hang(loader, response_id):
        waits.append(response_id)
        await asyncio.Event().wait()

    with monkeypatch.context() as patch:
        patch.setattr(ChainLoader, "_fetch", hang)
        answers = [await client.turn()]
    answers += await client.talk(2)
    assert [answer.headers["x-onward-warning"] for answer in answers] == ["unprotected"] * 3
    assert (len(waits), fetches(provider)) == (1, [])
