"""What only the Responses API has."""

import json

import aiohttp
import pytest

from tests.support.client import post
from tests.support.conversation import Conversation
from tests.support.reply import Call
from tests.support.rules import OrderingRules
from tests.support.samples import prose
from tests.support.sdk import Sdk

TASK = "Find out why the nightly import drops rows."


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
async def sdk(request, endpoint):
    async with Sdk(endpoint.root, "responses", request.param) as sdk:
        yield sdk


@pytest.fixture
def conversation():
    return Conversation("responses").user(TASK)


async def test_a_string_is_a_valid_input(provider, sdk, conversation):
    received = await sdk.call(conversation.body(input=TASK))
    assert received.reply.text == "Done."
    assert provider.views[-1].body["input"] == TASK


async def test_instructions_and_leading_developer_items_stay_in_place(provider, sdk, conversation):
    body = conversation.work(40).body()
    leading = [{"type": "message", "role": "developer", "content": text} for text in ("Be brief.", "Use the sandbox.")]
    body["input"][:0] = leading
    assert "compact" in (await sdk.call(body)).action
    assert provider.views[-1].body["instructions"] == conversation.system
    assert provider.views[-1].messages[:2] == leading


async def test_a_compacted_developer_item_is_still_in_force(provider, sdk, conversation):
    provider.rules = OrderingRules(system_first=False)
    notice = "The sandbox is now read-only."
    assert "compact" in (await sdk.call(conversation.work(2).notice(notice).work(40).body())).action
    assert notice in provider.views[-1].text
    assert OrderingRules().violation("responses", provider.views[-1].body) is None


async def test_custom_tool_calls_are_pruned_like_any_other(provider, sdk, conversation):
    for n in range(30):
        conversation.step(prose(1000, n), call=Call("exec", f"cat part_{n}.txt"))
    assert "prune" in (await sdk.call(conversation.body())).action
    kinds = [item.get("type") for item in provider.views[-1].messages]
    assert kinds.count("custom_tool_call") == kinds.count("custom_tool_call_output") == 30


async def test_tools_carried_in_an_input_item_are_never_compacted(provider, sdk, conversation):
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "custom", "name": "exec"}]}
    body = conversation.work(40).body(tools=None)
    body["input"].insert(0, tools)
    body["input"].insert(5, tools | {"tools": [{"type": "custom", "name": "browse"}]})
    assert "compact" in (await sdk.call(body)).action
    assert provider.views[-1].messages[0] == tools
    assert body["input"][5] in provider.views[-1].messages


async def test_reasoning_in_the_tail_is_untouched_and_stays_with_its_item(provider, sdk, conversation):
    for n in range(40):
        conversation.step("ok", say=prose(450, n), thinking=f"Thought {n}.")
    body = conversation.body()
    assert "compact" in (await sdk.call(body)).action
    tail = provider.views[-1].messages[1:]
    assert tail[0]["type"] == "reasoning"
    assert tail == body["input"][-len(tail) :]


async def test_an_unknown_item_in_the_tail_is_carried_along(provider, sdk, conversation):
    body = conversation.work(40).body()
    body["input"].insert(-2, {"type": "telescope_call", "id": "tc_1", "aim": {"at": "moon"}})
    assert "compact" in (await sdk.call(body)).action
    assert provider.views[-1].messages[-4:] == body["input"][-4:]


async def test_a_providers_compaction_item_is_kept_verbatim(provider, sdk, conversation):
    item = {"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAA" + "x" * 2000}
    body = conversation.work(40).body()
    body["input"].insert(1, item)
    assert "compact" in (await sdk.call(body)).action
    assert provider.views[-1].messages.count(item) == 1


@pytest.mark.parametrize("state", [{"previous_response_id": "resp_1"}, {"conversation": "conv_1"}])
async def test_a_history_kept_by_the_provider_passes_through(provider, endpoint, conversation, state):
    raw = json.dumps(conversation.work(40).body(**state)).encode()
    answer = await post(endpoint.root, "responses", raw)
    assert [seen.raw for seen in provider.seen] == [raw]
    assert answer.json["error"]["code"] == "context_length_exceeded"


async def test_a_stream_that_overflows_twice_is_passed_on_with_its_opening(provider, endpoint, conversation):
    provider.window = 100
    answer = await post(endpoint.root, "responses", conversation.work(18).body(stream=True))
    kinds = [event["type"] for event in answer.events]
    assert kinds == ["response.created", "response.in_progress", "error", "response.failed"]
    assert len(provider.calls) == 2


async def test_a_websocket_upgrade_gets_426(endpoint):
    async with aiohttp.ClientSession() as http:
        with pytest.raises(aiohttp.WSServerHandshakeError) as raised:
            await http.ws_connect(endpoint.root + "/v1/responses")
    assert raised.value.status == 426
