"""What only the Messages API has."""

import aiohttp
import pytest

from tests.support.client import KEY, send
from tests.support.conversation import Conversation
from tests.support.provider import Provider
from tests.support.rules import MAX_CACHE_MARKS, OrderingRules, cache_marks
from tests.support.samples import png, prose
from tests.support.sdk import Sdk
from tests.support.wire import parts_of, prompt_tokens

TASK = "Find out why the nightly import drops rows."
MARK = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
async def sdk(request, endpoint):
    async with Sdk(endpoint.root, "messages", request.param) as sdk:
        yield sdk


@pytest.fixture
def conversation():
    return Conversation("messages").user(TASK)


def blocks(messages: list[dict], kind: str) -> list[dict]:
    return [block for message in messages for block in parts_of(message["content"]) if block["type"] == kind]


async def count_tokens(sdk: Sdk, conversation: Conversation) -> int:
    return (await sdk.client.messages.count_tokens(**conversation.body(max_tokens=None))).input_tokens


async def test_system_blocks_are_untouched_and_in_order(provider, sdk, conversation):
    lines = ("x-anthropic-billing-header: cc_version=1;", "You are an agent.", "Today is Monday.")
    system = [{"type": "text", "text": line} for line in lines]
    system[1] |= MARK
    assert "compact" in (await sdk.call(conversation.work(40).body(system=system))).action
    assert provider.views[-1].body["system"] == system


async def test_the_key_and_beta_headers_reach_both_calls(provider, endpoint, conversation):
    assert (await send(endpoint.root, conversation.work(40), {"anthropic-beta": "one,two"})).ok
    assert provider.summaries
    assert {(seen.headers["x-api-key"], seen.headers["anthropic-beta"]) for seen in provider.seen} == {(KEY, "one,two")}


async def test_a_compacted_system_message_is_still_in_force(provider, sdk, conversation):
    provider.rules = OrderingRules(system_first=False)
    notice = "Plan mode is on: edit nothing."
    assert "compact" in (await sdk.call(conversation.work(2).notice(notice).work(40).body())).action
    assert notice in provider.views[-1].text
    assert OrderingRules().violation("messages", provider.views[-1].body) is None


async def test_pruning_a_result_spares_the_users_text_beside_it(provider, sdk, conversation):
    words = f"Stop, and keep this in mind: {prose(300)}"
    body = conversation.work(1, result=1000, say=5).user(words).work(25, result=1000, say=5).body()
    assert "prune" in (await sdk.call(body)).action
    result, text = provider.views[-1].messages[2]["content"]
    assert len(str(result)) < len(str(body["messages"][2]["content"][0]))
    assert text == {"type": "text", "text": words}


async def test_an_image_inside_a_result_counts_by_its_pixels(provider, sdk, conversation):
    body = conversation.step("A screenshot.", png(padding=500_000)).body()
    await sdk.call(body)
    assert [seen.messages for seen in provider.seen] == [body["messages"]]


async def test_count_tokens_answers_for_the_view(provider, sdk, conversation):
    await sdk.call(conversation.work(40).body())
    assert await count_tokens(sdk, conversation) == provider.views[-1].tokens < prompt_tokens(conversation.body())


async def test_count_tokens_never_starts_a_summary(provider, sdk, conversation):
    assert await count_tokens(sdk, conversation.work(40)) > 0
    await sdk.call(Conversation("messages").user("Something else.").body())  # a summary would have arrived by now
    assert (provider.summaries, provider.faults) == ([], [])


@pytest.mark.parametrize("marked", [(0, 2, -1), (-5, -3, -1), (0,)], ids=["spread", "in the tail", "all folded"])
async def test_a_compacted_view_is_cacheable_within_four_marks(provider, sdk, conversation, marked):
    body = conversation.work(40).body(system=[{"type": "text", "text": conversation.system, **MARK}])
    for index in marked:
        body["messages"][index]["content"][-1] |= MARK
    assert "compact" in (await sdk.call(body)).action
    view = provider.views[-1]
    assert provider.faults == []
    assert 0 < cache_marks(view.messages) < cache_marks(view.body) <= MAX_CACHE_MARKS


async def test_a_moving_cache_mark_does_not_lose_the_checkpoint(provider, sdk, conversation):
    conversation.work(40)
    checkpoints = set()
    for _ in range(3):
        body = conversation.work(1).body()
        body["messages"][-1]["content"][-1] |= MARK
        checkpoints.add((await sdk.call(body)).headers["x-onward-checkpoint"])
        assert cache_marks(provider.views[-1].messages[-1]) == 1
    assert len(checkpoints) == 1


async def test_thinking_ahead_of_the_first_pruned_result_is_kept_and_the_rest_dropped(provider, sdk, conversation):
    conversation.step("ok", thinking="Before any edit.")
    for n in range(25):
        conversation.step(prose(1000, n), thinking=f"Thought {n}.")
    assert "prune" in (await sdk.call(conversation.body())).action
    kept = [block["thinking"] for block in blocks(provider.views[-1].messages, "thinking")]
    assert kept == ["Before any edit.", "Thought 0."]


async def test_a_lowered_cap_keeps_the_thinking_budget_valid(provider, sdk, conversation):
    conversation.cap = 16_000
    await sdk.call(conversation.work(8).body(thinking={"type": "enabled", "budget_tokens": 15_000}))
    [seen] = provider.seen
    assert 1024 <= seen.body["thinking"]["budget_tokens"] < seen.body["max_tokens"] < conversation.cap


async def test_history_before_a_providers_compaction_block_is_not_counted(provider, sdk, conversation):
    provider.window = 1_000_000  # like the real one, it is not troubled by what precedes the block
    body = conversation.work(40).assistant("Carrying on.").user("Go on.").body()
    body["messages"][-2]["content"].insert(0, {"type": "compaction", "content": "So far.", "signature": "abc"})
    await sdk.call(body)
    assert provider.summaries == []
    assert provider.views[-1].messages[-2:] == body["messages"][-2:]


async def test_one_onward_serves_both_providers(provider, start_endpoint):
    async with Provider() as anthropic, aiohttp.ClientSession() as http:
        endpoint = await start_endpoint(anthropic_upstream=anthropic.root)
        for api in ("chat", "responses", "messages"):
            assert (await send(endpoint.root, Conversation(api).user(TASK).work(40), key=f"key-{api}")).ok
        for path, headers in [("/files", {}), ("/skills", {"anthropic-version": "2023-06-01"})]:
            (await http.get(endpoint.root + "/v1" + path, headers=headers)).release()

    assert {seen.api for seen in provider.summaries} == {"chat", "responses"}
    assert {seen.api for seen in anthropic.seen} == {"messages"}
    for server, own, foreign in [(provider, "/v1/files", "/v1/skills"), (anthropic, "/v1/skills", "/v1/files")]:
        paths = [seen.request.path for seen in server.others]
        assert own in paths
        assert foreign not in paths
    assert not any("key-messages" in str(seen.headers) for seen in provider.seen + provider.others)
    assert not any("key-chat" in str(seen.headers) for seen in anthropic.seen + anthropic.others)
