"""Generated conversations, judged by rules that share no code with the product."""

import json
import random

import pytest

from onward.compaction.context import ViewBudget
from onward.history.message import PartKind
from tests.support import signatures
from tests.support.conversation import Conversation, Result
from tests.support.planner import BY_NAME, OfflinePlanner, count, request_of
from tests.support.reply import Call, Reply
from tests.support.rules import OrderingRules, converse_as_messages
from tests.support.samples import png, prose
from tests.support.wire import image_count, messages_of, view_text

IMAGE = png(300, 300)
RULE = "Never touch the vendored folder."


def size(dice, budget):
    return int(budget * dice.choice([0.002, 0.01, 0.03, 0.03, 0.08, 0.08, 0.2, 0.6, 1.5]))


def grow(conversation, dice, budget, seen):
    """Adds one step. Returns the user's new request, if it ends with one."""
    n = len(conversation.turns)
    calls = tuple(
        Call("write_file", {"path": f"src/f{n}_{k}.py", "text": prose(size(dice, budget) // 2, (n, k))})
        for k in range(dice.choice([0, 1, 1, 1, 1, 3]))
    )
    thinking = prose(40, n) if dice.random() < 0.5 else ""
    reply = Reply(prose(size(dice, budget) // 2 + 2, -n), calls, thinking)
    if conversation.api in ("messages", "converse"):
        reply = reply.signed(signatures.whole(converse_as_messages(seen) if conversation.api == "converse" else seen))
    conversation.add(reply)
    for call in conversation.turns[-1].calls:
        conversation.add(Result(call.id, prose(size(dice, budget) + 1, call.id), [IMAGE] * (dice.random() < 0.2)))
    if calls and dice.random() > 0.1:
        return None
    request = f"Request {n}: {prose(dice.choice([5, 20, budget // 10]), n)} End {n}."
    conversation.user(request, *[IMAGE] * (dice.random() < 0.2))
    return request


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("api", BY_NAME)
def test_a_view_is_valid_fits_keeps_the_users_words_and_extends_the_one_before(api, seed):
    dice = random.Random(seed)
    budget = dice.choice([2000, 6000, 16_000])
    limits = ViewBudget(budget // dice.choice([1, 1, 2]), budget, max_images=4)
    planner = OfflinePlanner(limits, api, summaries=dice.random() < 0.7, keep_recent=dice.choice([0, 0.1, 0.3]))
    conversation = Conversation(api).user(RULE)
    request = RULE
    before = planner.view(conversation.body())
    compactions = 0
    for _ in range(30):
        request = grow(conversation, dice, budget, before) or request
        view = planner.view(conversation.body())
        text = view_text(view)
        history = request_of(view, api).history

        assert OrderingRules().violation(api, view) is None
        assert history.cumulative_sizes[-1].tokens <= budget * 1.01
        assert image_count(view) <= 4
        assert request in text
        assert RULE in text
        if not planner.actions:
            assert messages_of(view)[: len(messages_of(before))] == messages_of(before)
        for call in (part for message in history.messages for part in message.parts_of(PartKind.TOOL_CALL)):
            assert "this copy" not in json.loads(call.text)["text"]
        before = view
        compactions = compactions + ("compact" in planner.actions)
    assert compactions


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("api", BY_NAME)
def test_a_history_with_broken_pairs_gives_a_view_with_none(api, seed):
    dice = random.Random(seed)
    conversation = Conversation(api).user("Start.").work(12)
    planner = OfflinePlanner(3000, api)
    planner.view(conversation.body())
    for n in range(8):
        conversation.add(Reply("On it.", (Call("read_file", {"path": "a"}), Call("read_file", {"path": "b"}))))
        ids = [call.id for call in conversation.turns[-1].calls]
        replies = [Result(each, "fine") for each in dice.choices([*ids, f"orphan{n}"], k=dice.randint(1, 4))]
        conversation.add(*replies)
        if dice.random() < 0.3:
            conversation.user("Wait.").add(conversation.turns.pop(-2))
        view = planner.view(conversation.body())
        assert OrderingRules().violation(api, view) is None
    assert count(view_text(view)) < 3000
