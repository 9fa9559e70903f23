"""The scripted provider is the judge of the end-to-end tests, so it is tested too."""

from dataclasses import replace

import pytest

from tests.support.client import post, send
from tests.support.conversation import Conversation, Result
from tests.support.provider import SUMMARY_REQUEST
from tests.support.reply import Call, Reply
from tests.support.samples import png, summary_numbers
from tests.support.sdk import API_ERRORS, Sdk
from tests.support.wire import APIS, IMAGE_TOKENS, prompt_tokens, text_tokens

CALL = Reply(calls=(Call("read_file", id="call_a"),))
every_dialect = pytest.mark.parametrize("api", APIS)
both_ways = pytest.mark.parametrize("stream", [False, True])


@every_dialect
@both_ways
async def test_an_sdk_reads_a_reply_and_can_send_it_back(provider, api, stream):
    provider.reply = Reply("Reading it.", (Call("read_file", {"path": "a.py"}),), "It may be in a.py.")
    conversation = Conversation(api).user("Find the bug.", png()).step("x = 1", png(), thinking="Look first.")
    async with Sdk(provider.root, api, stream) as sdk:
        for _ in range(2):
            received = await sdk.call(conversation.body())
            conversation.add(received.reply).result("y = 2")
    assert received.reply.chat_message() == provider.views[-1].reply.chat_message()
    assert received.prompt_tokens == (None if stream and api == "chat" else provider.views[-1].tokens)


@every_dialect
@both_ways
async def test_the_window_holds_prompt_and_output_cap_together(provider, api, stream):
    conversation = Conversation(api).user("Go.").work(3)
    provider.window = prompt_tokens(conversation.body()) + conversation.cap
    async with Sdk(provider.root, api, stream) as sdk:
        await sdk.call(conversation.body())
        provider.window -= 1
        with pytest.raises(API_ERRORS, match="context"):
            await sdk.call(conversation.body())


@every_dialect
@pytest.mark.parametrize(
    ("rule", "spoil"),
    [
        ("pairing", lambda conversation: conversation.assistant("Hm.").add(Result("call_a", "orphan"))),
        ("pairing", lambda conversation: conversation.add(CALL).user("Never mind.")),
        ("unique_ids", lambda conversation: conversation.add(CALL).result("1").add(CALL).result("2")),
        ("alternation", lambda conversation: conversation.user("And again.")),
        ("alternation", lambda conversation: conversation.assistant("Hm.")),
        ("system_first", lambda conversation: conversation.notice("Plan mode is on.")),
        ("no_empty_text", lambda conversation: conversation.assistant("Hm.").user(" ")),
    ],
)
async def test_a_broken_rule_is_refused_unless_relaxed(provider, api, rule, spoil):
    conversation = spoil(Conversation(api).user("Go."))
    assert (await send(provider.root, conversation)).status == 400
    provider.rules = replace(provider.rules, **{rule: False})
    assert (await send(provider.root, conversation)).ok


async def test_thinking_is_bound_to_its_prefix_but_not_to_cache_marks(provider):
    body = Conversation("messages").user("Go.").step("1", thinking="Hm.").body()
    marked = [{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}]
    for content, status in [(marked, 200), ("Go.", 200), ("Stop.", 400)]:
        body["messages"][0]["content"] = content
        assert (await post(provider.root, "messages", body)).status == status


@pytest.mark.parametrize("removed", [slice(1, 2), slice(2, 4)])
async def test_a_reasoning_item_and_the_next_need_each_other(provider, removed):
    body = Conversation("responses").user("Go.").step("1", thinking="Hm.").user("More.").body()
    del body["input"][removed]
    await post(provider.root, "responses", body)
    assert "reasoning item" in provider.faults[0]


@every_dialect
def test_an_image_counts_the_same_whatever_its_bytes(api):
    plain, shown = (Conversation(api).user("See.", *images).body() for images in ([], [png(padding=99_999)]))
    assert prompt_tokens(shown) - prompt_tokens(plain) == IMAGE_TOKENS


@every_dialect
async def test_summaries_are_numbered_and_keep_to_the_cap(provider, api):
    for number, cap in enumerate([1024, 120], 1):
        await send(provider.root, Conversation(api, cap=cap).user(SUMMARY_REQUEST))
        text = provider.summaries[-1].reply.text
        assert summary_numbers(text) == {number}
        assert text.endswith("</summary>")
        assert text_tokens(text) <= cap
