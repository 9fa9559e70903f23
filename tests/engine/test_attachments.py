"""A refused attachment gives way to a note, unless it is in the user's current message."""

import base64
import json

import httpx
import pytest

from tests.support.clouds import Cloud
from tests.support.hosted import MESSAGES_FIELDS, add_blocks
from tests.support.proxy import COMPACT_NOW, error_response, new_conversation, when
from tests.support.rules import OrderingRules
from tests.support.samples import png

PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "bedrock": "/model/anthropic.claude/invoke",
    "gemini": "/v1beta/models/gemini:generateContent",
}
BAD_PDF = base64.b64encode(b"%PDF-1.4 refused" * 300).decode()
BAD_IMAGE = png(32, 32, seed=1)
GOOD_IMAGE = png(32, 32, seed=2)
INVALID_IMAGE = "Could not process image"


@pytest.fixture
async def provider():
    async with Cloud(window=200_000, rules=OrderingRules(alternation=False)) as cloud:
        yield cloud


@pytest.fixture
async def send(proxies, provider):
    proxy = await proxies(upstream=provider.root)
    async with httpx.AsyncClient(base_url=proxy.root, headers={"x-api-key": "k", "x-session-id": "s"}) as http:

        async def post(body, route="messages", headers=None):
            if route == "bedrock":
                body = {"anthropic_version": "bedrock-2023-05-31"} | body
                del body["model"]
            return await http.post(PATHS[route], json=body, headers=headers)

        yield post


def refuse(provider, data, message, status=400):
    provider.intercept = when(lambda seen: data.encode() in seen.raw, lambda _: error_response(message, status))


def pdf_block(api, data=BAD_PDF):
    url = f"data:application/pdf;base64,{data}"
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    return {
        "chat": {"type": "file", "file": {"filename": "book.pdf", "file_data": url}},
        "responses": {"type": "input_file", "filename": "book.pdf", "file_data": url},
        "messages": {"type": "document", "title": "book.pdf", "source": source},
        "gemini": {"inlineData": {"mimeType": "application/pdf", "displayName": "book.pdf", "data": data}},
    }[api]


def with_pdf_from_tool(conversation):
    """Return the conversation's body with the PDF in its first tool result."""
    api = conversation.api
    body = conversation.body()
    messages = body[MESSAGES_FIELDS[api]]
    if api == "chat":
        messages[3]["content"] = [pdf_block(api)]
    elif api == "responses":
        messages[2]["output"] = [pdf_block(api)]
    elif api == "messages":
        messages[2]["content"][0]["content"] = [pdf_block(api)]
    else:
        messages[2]["parts"][0]["functionResponse"]["parts"] = [pdf_block(api)]
    return body


def last_sent(provider):
    return provider.calls[-1].raw.decode()


@pytest.mark.parametrize("route", PATHS)
@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (400, "A maximum of 100 PDF pages may be provided."),
        (400, "The file you uploaded is badly formatted or corrupted."),
        (400, "prompt is too long: 262144 tokens > 200000 maximum"),
        (400, "Input is too long for requested model."),
        (413, "Request exceeds the maximum size"),
    ],
)
async def test_a_tools_pdf_costs_one_refusal_and_leaves_the_reason(send, provider, route, status, reason):
    refuse(provider, BAD_PDF, reason, status)
    conversation = new_conversation(api=route.replace("bedrock", "messages")).step("The book.")
    answer = await send(with_pdf_from_tool(conversation), route)
    assert (answer.status_code, answer.headers["x-onward-fallback"]) == (200, "attachment")
    assert (await send(with_pdf_from_tool(conversation.step("More.")), route)).status_code == 200
    assert [seen.outcome for seen in provider.calls] == ["scripted", "ok", "ok"]
    assert reason in last_sent(provider)
    assert "[PDF: book.pdf]" in last_sent(provider)


@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
@pytest.mark.parametrize("reason", [INVALID_IMAGE, "image exceeds 5 MB maximum: 5952916 bytes > 5242880 bytes"])
async def test_the_users_own_attachment_is_theirs_to_fix_until_they_write_again(send, provider, api, reason):
    refuse(provider, BAD_IMAGE, reason)
    conversation = new_conversation(api=api).assistant("Show me.").user("Here.", BAD_IMAGE)
    for _ in range(2):
        answer = await send(conversation.body(), api)
        assert (answer.status_code, reason in answer.text) == (400, True)
    assert len(provider.calls) == 2
    # On Gemini, this joins the message that got no reply.
    assert (await send(conversation.user("Never mind that.").body(), api)).status_code == 200
    assert reason in last_sent(provider)


async def test_an_attachment_that_was_accepted_or_is_of_another_kind_stays(send, provider):
    refuse(provider, BAD_IMAGE, INVALID_IMAGE)
    conversation = new_conversation(api="messages").step("Shot.", GOOD_IMAGE)
    await send(conversation.body())
    body = conversation.step("Shot.", BAD_IMAGE).body()
    body["messages"][-1]["content"][0]["content"].append(pdf_block("messages"))
    assert (await send(body)).status_code == 200
    assert GOOD_IMAGE in last_sent(provider)
    assert BAD_PDF in last_sent(provider)


async def test_a_position_counts_the_messages_of_the_view(send, provider):
    conversation = new_conversation(30, api="messages")
    await send(conversation.body(), headers=COMPACT_NOW)

    def point_at_image(seen):
        number = next(number for number, item in enumerate(seen.messages) if BAD_IMAGE in json.dumps(item))
        return error_response(f"messages.{number}.content.0.tool_result.content.2.image: {INVALID_IMAGE}")

    provider.intercept = when(lambda seen: BAD_IMAGE.encode() in seen.raw, point_at_image)
    other = png(32, 32, seed=3)
    conversation.step("Two.", GOOD_IMAGE, BAD_IMAGE).step("One.", other)
    assert (await send(conversation.body())).status_code == 200
    assert GOOD_IMAGE in last_sent(provider)
    assert other in last_sent(provider)
    assert len(provider.calls[-1].messages) < 30


async def test_an_address_that_has_expired_is_found_by_its_name(send, provider):
    def body_with_links(conversation):
        body = conversation.body()
        for name in ("old", "fine"):
            add_blocks("chat", body["messages"][1], [{"type": "image_url", "image_url": {"url": f"https://a/{name}"}}])
        return body

    conversation = new_conversation(api="chat")
    await send(body_with_links(conversation), "chat")
    refuse(provider, '"https://a/old"', "Error while downloading https://a/old.")
    conversation.assistant("Seen.").user("And this?", GOOD_IMAGE)
    assert (await send(body_with_links(conversation), "chat")).status_code == 200
    assert "https://a/fine" in last_sent(provider)
    assert GOOD_IMAGE in last_sent(provider)


async def test_an_attachment_that_the_handoff_carries_is_replaced_too(send, provider):
    conversation = new_conversation(api="messages").assistant("Show me.").user("Here.", BAD_IMAGE).work(30)
    await send(conversation.body(), headers=COMPACT_NOW)
    assert BAD_IMAGE in json.dumps(provider.calls[-1].messages[0])
    refuse(provider, BAD_IMAGE, INVALID_IMAGE)
    assert (await send(conversation.assistant("Done.").user("Next, the tests.").body())).status_code == 200
    assert INVALID_IMAGE in json.dumps(provider.calls[-1].messages[0])


async def test_after_a_wrong_guess_the_next_call_replaces_them_all(send, provider):
    conversation = new_conversation(api="messages").step("Shot.", BAD_IMAGE)
    await send(conversation.body())
    refuse(provider, BAD_IMAGE, INVALID_IMAGE)
    conversation.step("Shot.", GOOD_IMAGE)
    assert [(await send(conversation.body())).status_code for _ in range(2)] == [400, 200]


async def test_each_of_several_refusals_is_remembered(send, provider):
    def point_at_first(seen):
        number = next(number for number, item in enumerate(seen.messages) if "image/png" in json.dumps(item))
        return error_response(f"messages.{number}.content.0.image: {INVALID_IMAGE}")

    provider.intercept = when(lambda seen: b"image/png" in seen.raw, point_at_first)
    body = new_conversation(api="messages").step("Shot.", BAD_IMAGE).step("Shot.", GOOD_IMAGE).body()
    assert [(await send(body)).status_code for _ in range(3)] == [400, 200, 200]
    assert len(provider.calls) == 5


async def test_older_documents_make_way_for_the_users_own_under_a_limit_on_all_pages(send, provider):
    own = base64.b64encode(b"%PDF-1.4 mine").decode()
    conversation = new_conversation(api="messages").step("The book.")
    await send(with_pdf_from_tool(conversation))
    refuse(provider, BAD_PDF, "A maximum of 100 PDF pages may be provided.")
    body = with_pdf_from_tool(conversation.assistant("Read.").user("Now mine."))
    add_blocks("messages", body["messages"][-1], [pdf_block("messages", own)])
    assert (await send(body)).status_code == 200
    assert own in last_sent(provider)


@pytest.mark.parametrize("reason", ["Invalid schema for function 'read_file'.", "The audio is corrupt.", INVALID_IMAGE])
async def test_nothing_is_dropped_for_an_error_that_dropping_does_not_cure(send, provider, reason):
    body = new_conversation(api="messages").step("Shot.", GOOD_IMAGE).body()
    refuse(provider, "messages", reason)
    assert reason in (await send(body)).text
    assert len(provider.calls) == (2 if reason == INVALID_IMAGE else 1)
    provider.intercept = None
    await send(body)
    assert GOOD_IMAGE in last_sent(provider)
