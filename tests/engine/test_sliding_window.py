"""A client that keeps inside the window by itself is left alone."""

import json
import random

import pytest

import onward
from tests.support import wire
from tests.support.client import post
from tests.support.conversation import Conversation
from tests.support.proxy import COMPACT_NOW, new_conversation
from tests.support.samples import prose

NAMED = {"x-session-id": "chat"}


def sliding_requests(limit, turns, *, api="chat", pinned=0, down_to=1.0):
    """Yields each request of a chat that drops its oldest turns, with whether it has dropped any yet."""
    chance = random.Random(0)
    chat = Conversation(api, tools=(), cap=256).user("Good evening.")
    has_dropped = False
    for turn in range(turns):
        chat.assistant(prose(chance.randrange(100, 600), ("reply", turn))).user(prose(20, ("user", turn)))
        if wire.prompt_tokens(chat.body()) > limit:
            has_dropped = True
            while wire.prompt_tokens(chat.body()) > down_to * limit:
                del chat.turns[pinned : pinned + 2]
        yield chat.body(), has_dropped


@pytest.mark.parametrize(
    ("headers", "options"),
    [({}, {}), (NAMED, {}), ({}, {"pinned": 2}), (NAMED, {"down_to": 0.8}), ({}, {"api": "messages"})],
    ids=["unnamed", "named", "keeps its opening", "drops in batches", "messages"],
)
async def test_requests_go_unchanged_from_the_first_drop_on(proxy, provider, headers, options):
    summaries_before = None
    for body, has_dropped in sliding_requests(0.95 * provider.window, 80, **options):
        assert (await post(proxy.root, options.get("api", "chat"), body, headers)).ok
        await proxy.idle()
        if has_dropped:
            summaries_before = len(provider.summaries) if summaries_before is None else summaries_before
            assert json.loads(provider.views[-1].raw) == body
    assert len(provider.summaries) == summaries_before


async def test_a_client_that_trims_to_more_than_the_window_is_still_compacted(proxy, provider):
    for body, _ in sliding_requests(1.3 * provider.window, 75):
        assert (await post(proxy.root, "chat", body)).ok
    assert not provider.overflows


@pytest.mark.parametrize(("settings", "headers"), [({}, COMPACT_NOW), ({"max_context": 8000, "summary": False}, {})])
async def test_a_manual_compaction_and_max_context_still_apply(proxies, provider, settings, headers):
    proxy = await proxies(**settings)
    *earlier, (last, has_dropped) = sliding_requests(0.95 * provider.window, 52)
    for body, _ in earlier:
        await post(proxy.root, "chat", body)
    assert has_dropped and "compact" in (await post(proxy.root, "chat", last, headers)).action


async def test_a_client_that_compacted_once_is_not_taken_for_a_sliding_one(proxy, provider):
    conversation = new_conversation(20)
    await proxy.work(conversation, 2, NAMED)
    del conversation.turns[1:-8]
    conversation.user("Go on.")  # so that the ids of later calls are new
    await proxy.work_until(conversation, "compact", NAMED)
    assert max(seen.tokens for seen in provider.views) < 0.9 * provider.window


def test_the_library_leaves_such_a_client_alone_too():
    compactor = onward.Compactor(context_window=16_384)
    for body, has_dropped in sliding_requests(13_500, 60):
        assert compactor.view(body) == body or not has_dropped
