"""Histories that hold the provider's own compactions."""

import json

import pytest

from tests.support import wire
from tests.support.client import post
from tests.support.planner import history_of, user
from tests.support.proxy import new_conversation


def compaction(name, characters=400):
    return {"type": "compaction", "id": f"cmp_{name}", "encrypted_content": "gAAAA" + name * characters}


@pytest.mark.parametrize("content", [{"content": None}, {}])
async def test_a_failed_compaction_hides_nothing(proxy, provider, content):
    body = new_conversation(60, api="messages").body()
    for position in (3, -2):
        body["messages"][position]["content"].insert(0, {"type": "compaction", **content})
    answer = await post(proxy.root, "messages", body)
    assert (answer.ok, answer.action) == (True, "compact")
    assert (provider.overflows, provider.faults) == ([], [])
    assert provider.views[-1].messages[0]["role"] == "user"
    assert provider.views[-1].messages[-2:] == body["messages"][-2:]


def test_a_compaction_item_weighs_as_much_as_the_same_encrypted_reasoning():
    item = compaction("a", 12_000)
    _, compacted, reasoning = history_of(
        {"input": [user("Go."), item, item | {"type": "reasoning"}]}, "responses"
    ).messages
    assert compacted.tokens == reasoning.tokens > 2000


async def test_only_the_newest_compaction_item_outlives_a_compaction(proxy, provider):
    items = [compaction(name, 12_000) for name in "abcdefgh"]
    body = new_conversation(40, api="responses").body()
    for number, item in enumerate(items):
        body["input"].insert(4 * number + 1, item)
    assert (await post(proxy.root, "responses", body)).action == "compact"
    assert [item for item in provider.views[-1].messages if item.get("type") == "compaction"] == items[-1:]


@pytest.mark.parametrize("skips", [True, False])
async def test_usage_after_a_compaction_item_is_not_taken_for_truncation(proxies, provider, cli, skips):
    def count(body):
        kinds = [item.get("type") for item in body["input"]]
        start = kinds.index("compaction") if skips and "compaction" in kinds else 0
        return wire.prompt_tokens(body | {"input": body["input"][start:]})

    provider.count = count
    provider.window = 400_000
    store = str(cli.home / "store.db")
    conversation = new_conversation(100, api="responses", model="gpt-5")
    position = len(conversation.body()["input"])
    conversation.work(15)
    async with proxies.running(context_window=None, store=store) as proxy:
        for _ in range(6):
            body = conversation.work(1).body()
            body["input"].insert(position, compaction("a"))
            answer = await post(proxy.root, "responses", body)
            assert (answer.action, answer.headers.get("x-onward-warning")) == ("pass", None)
        assert not any(event.get("warning") for event in await proxy.events())
    assert json.loads((await cli("limits", "--json", "--store", store)).out)["limits"] == []
