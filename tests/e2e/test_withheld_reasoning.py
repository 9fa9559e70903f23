"""Newer OpenAI models withhold the reasoning that follows a changed prefix, and list it in their reply."""

import json

import pytest
from aiohttp import web

from onward.compaction.checkpoint import Trigger
from tests.support import bodies
from tests.support.planner import OfflinePlanner
from tests.support.provider import stream
from tests.support.proxy import COMPACT_NOW, new_conversation
from tests.support.reply import Reply
from tests.support.samples import prose

REASONING_TOKENS = 300


class Model:
    """An intercept that takes each new reasoning item to follow the input of the previous call."""

    def __init__(self, reason):
        self.reason = reason
        self.prefixes = {}
        self.previous = []
        self.withheld = []

    async def __call__(self, seen):
        if seen.is_summary:
            return None
        self.withheld = [
            item["id"]
            for position, item in enumerate(seen.messages)
            if item.get("type") == "reasoning"
            and self.prefixes.setdefault(item["id"], self.previous) != seen.messages[:position]
        ]
        self.previous = seen.messages
        answer = bodies.whole(
            "responses", seen.body, Reply("Done."), seen.tokens - REASONING_TOKENS * len(self.withheld)
        )
        answer["input_transformations"] = [
            {"type": "reasoning", "id": name, "action": "removed", "reason": self.reason} for name in self.withheld
        ]
        if not seen.body.get("stream"):
            return web.json_response(answer)
        return await stream(
            seen, [f"data: {json.dumps({'type': 'response.completed', 'response': answer})}\n\n".encode()]
        )


def think(conversation):
    number = len(conversation.turns)
    return conversation.step("ok", say=prose(100, number), thinking=prose(REASONING_TOKENS, ("thought", number)))


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(("reason", "is_dropped"), [("prefix_mismatch", True), ("model_mismatch", False)])
async def test_stale_reasoning_is_dropped_once_the_model_has_reported_it(proxy, provider, reason, is_dropped, streams):
    provider.intercept = model = Model(reason)
    conversation = new_conversation(api="responses")
    await proxy.send(conversation)
    has_withheld = []
    for _ in range(2):
        for _ in range(10):
            assert (await proxy.send(think(conversation), stream=streams)).ok
        assert "compact" in (await proxy.send(think(conversation), COMPACT_NOW, stream=streams)).action
        has_withheld.append(bool(model.withheld))
    assert has_withheld == [True, not is_dropped]

    await proxy.send(think(conversation))
    assert provider.calls[-1].messages[-4:] == conversation.body()["input"][-4:]
    assert not provider.faults


async def test_withheld_reasoning_does_not_lower_the_estimate_of_what_follows(proxy, provider):
    provider.intercept = Model("turn_boundary")
    conversation = new_conversation(api="responses")
    for _ in range(15):
        think(conversation)
    await proxy.send(conversation)
    await proxy.send(conversation.step(prose(4000)))
    counted = provider.calls[-1].tokens - 15 * REASONING_TOKENS
    assert (await proxy.events())[-1]["view_tokens"] == pytest.approx(counted, rel=0.1)


def test_reasoning_stays_with_an_item_that_is_invalid_without_it():
    conversation = new_conversation(12, api="responses")
    body = think(conversation).body()
    body["input"].insert(-2, {"type": "web_search_call", "id": "ws_1", "status": "completed"})
    view = OfflinePlanner(api="responses").view(body, forced_trigger=Trigger.MANUAL, withholds_stale_reasoning=True)
    assert view["input"][-5:] == body["input"][-5:]
