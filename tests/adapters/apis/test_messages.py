"""Citable blocks, screenshots, and what a handoff cannot put in words."""

import json

import pytest

from onward.adapters import CHAT, MESSAGES
from onward.adapters.base import Completion
from onward.compaction.context import ViewBudget
from tests.support.conversation import Conversation
from tests.support.planner import OfflinePlanner, user
from tests.support.samples import prose

LARGE = f"FIRST {prose(20_000)} LAST"
TEXT = {"type": "text", "text": LARGE}


@pytest.mark.parametrize(
    "block",
    [
        {"type": "document", "title": "t", "source": {"type": "text", "media_type": "text/plain", "data": LARGE}},
        {"type": "document", "title": "t", "source": {"type": "content", "content": [TEXT]}},
        {"type": "search_result", "title": "t", "source": "kb", "content": [TEXT]},
    ],
)
def test_a_citable_result_is_clipped_in_its_own_shape(block):
    body = Conversation("messages").user("Go.").step("x").body()
    planner = OfflinePlanner(api="messages")
    body["messages"][-1]["content"][0]["content"] = [block]
    [clipped] = planner.view(body)["messages"][-1]["content"][0]["content"]
    text = clipped["content"][0]["text"] if "content" in clipped else clipped["source"]["data"]
    assert (planner.actions, clipped["type"], clipped["title"]) == (("clip",), block["type"], "t")
    assert (text[:5], "LAST\n[" in text, len(text) < len(LARGE) / 2) == ("FIRST", True, True)


def test_an_evicted_screenshot_is_still_a_screenshot():
    items = [user("Go.")]
    image = {"type": "computer_screenshot", "image_url": "data:image/png;base64," + "QUJD" * 500}
    for n in range(8):
        items.append({"type": "computer_call", "call_id": f"k{n}", "action": {"type": "screenshot"}})
        items.append({"type": "computer_call_output", "call_id": f"k{n}", "output": image})
    view = OfflinePlanner(ViewBudget(10**6, 10**6, max_images=4), "responses").view({"model": "m", "input": items})[
        "input"
    ]
    assert [item["output"] == image for item in view[2::2]] == [False] * 6 + [True] * 2
    assert {item["output"]["type"] for item in view[2::2]} == {"computer_screenshot"}


def test_a_compacted_item_of_an_unknown_kind_is_named():
    body = Conversation("responses").user("Go.").work(30).body()
    body["input"][1:1] = [{"type": "hologram_call"}, {"type": "hologram_call"}, {"type": "</onward_summary>"}]
    assert "2 hologram_call, 1 unknown" in json.dumps(OfflinePlanner(api="responses").view(body)["input"][0])


@pytest.mark.parametrize(
    ("adapter", "reply", "is_cut_off"),
    [
        (CHAT, {"choices": [{"finish_reason": "STOP"}]}, False),
        (CHAT, {"choices": [{"finish_reason": "insufficient_system_resource"}]}, True),
        (CHAT, {"choices": [{"finish_reason": "aborted"}]}, True),
        (MESSAGES, {"stop_reason": "end_turn"}, False),
        (MESSAGES, {"stop_reason": "pause_turn"}, True),
    ],
)
def test_a_reply_that_ended_for_an_unusual_reason_is_cut_off(adapter, reply, is_cut_off):
    completion = Completion()
    adapter.accumulate(completion, reply)
    assert completion.is_cut_off == is_cut_off


def test_each_sticky_system_message_stands_between_the_user_and_the_assistant():
    changes = [{"role": "system", "content": [{"type": kind}]} for kind in ("tool_removal", "tool_addition")]
    assert [turn["role"] for turn in MESSAGES.order_sticky_items(changes)] == ["user", "system", "assistant"] * 2
