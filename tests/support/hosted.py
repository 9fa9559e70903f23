"""Hosted tools, documents and reasoning summaries in each API's shapes, each of which holds the same fact."""

import base64
import json

from tests.support.conversation import Conversation

FACT = "The attic booking is BK-73914"
ENCRYPTED = "Q0lQSEVS" * 40
FILE_DATA = base64.b64encode(FACT.encode()).decode()
MESSAGES_FIELDS = {"chat": "messages", "messages": "messages", "responses": "input", "gemini": "contents"}


def _claude(tool, content, call_type="server_tool_use", result_type=None):
    return [
        {"type": call_type, "id": f"srv_{tool}", "name": tool, "input": {"query": "rooms"}},
        {"type": result_type or f"{tool}_tool_result", "tool_use_id": f"srv_{tool}", "content": content},
    ]


def _item(item_type, **fields):
    return {"type": item_type, "id": f"id_{item_type}", "status": "completed", **fields}


TEXT_DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": FACT}}
_RAN = {"stdout": FACT, "stderr": "", "return_code": 0, "content": []}
_FOUND = {"type": "web_search_result", "title": FACT, "url": "https://inn.example/", "encrypted_content": ENCRYPTED}

# By API and name, the blocks or items that go at the start of a reply.
HOSTED = {
    ("messages", "web_search"): _claude("web_search", [_FOUND]),
    ("messages", "web_fetch"): _claude(
        "web_fetch", {"type": "web_fetch_result", "url": "https://inn.example/", "content": TEXT_DOCUMENT}
    ),
    ("messages", "book_room"): _claude(
        "book_room", [{"type": "text", "text": FACT}], "mcp_tool_use", "mcp_tool_result"
    ),
    ("messages", "code_execution"): _claude("code_execution", {"type": "code_execution_result", **_RAN}),
    ("messages", "bash_code_execution"): _claude("bash_code_execution", {"type": "bash_code_execution_result", **_RAN}),
    ("messages", "text_editor_code_execution"): _claude(
        "text_editor_code_execution",
        {"type": "text_editor_code_execution_view_result", "file_type": "text", "content": FACT},
    ),
    ("messages", "advisor"): _claude("advisor", {"type": "advisor_result", "text": FACT}),
    ("chat", "web_search"): _claude("web_search", [_FOUND]),
    ("responses", "book_room"): [_item("mcp_call", server_label="inn", name="book_room", arguments="{}", output=FACT)],
    ("responses", "code_interpreter"): [
        _item("code_interpreter_call", container_id="c", code="book()", outputs=[{"type": "logs", "logs": FACT}])
    ],
    ("responses", "file_search"): [
        _item("file_search_call", queries=["rooms"], results=[{"filename": "inn.md", "score": 0.9, "text": FACT}])
    ],
    ("responses", "web_search"): [
        _item(
            "web_search_call",
            action={"type": "search", "query": "rooms"},
            results=[{"type": "text_result", "snippet": FACT, "url": "https://inn.example/"}],
        )
    ],
    ("responses", "image_generation"): [_item("image_generation_call", revised_prompt=FACT, result=ENCRYPTED)],
    ("responses", "program"): [
        {"type": "program", "id": "p", "call_id": "p1", "code": "book()", "fingerprint": ENCRYPTED},
        _item("program_output", call_id="p1", result=FACT),
    ],
    ("gemini", "code_execution"): [
        {"executableCode": {"language": "PYTHON", "code": "book()"}, "thoughtSignature": ENCRYPTED},
        {"code_execution_result": {"outcome": "OUTCOME_OK", "output": FACT}},
    ],
    ("gemini", "google_search_web"): [
        {"toolCall": {"id": "g1", "toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["rooms"]}}},
        {"toolResponse": {"id": "g1", "toolType": "GOOGLE_SEARCH_WEB", "response": {"result": FACT}}},
    ],
}
REASONING_SUMMARIES = {
    ("responses", "summary"): [
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": FACT}],
            "encrypted_content": ENCRYPTED,
        }
    ],
    ("gemini", "thought"): [{"text": FACT, "thought": True, "thoughtSignature": ENCRYPTED}],
}
# By API and name, the blocks that go into the user's first message.
DOCUMENTS = {
    ("messages", "document"): [TEXT_DOCUMENT | {"title": "inn.txt"}],
    ("messages", "blocks"): [
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": FACT}]}}
    ],
    ("messages", "search_result"): [
        {"type": "search_result", "source": "kb", "title": "Inn", "content": [{"type": "text", "text": FACT}]}
    ],
    ("chat", "file"): [{"type": "file", "file": {"file_data": f"data:text/plain;base64,{FILE_DATA}"}}],
    ("responses", "input_file"): [{"type": "input_file", "filename": "inn.md", "file_data": FILE_DATA}],
    ("gemini", "inline"): [{"inline_data": {"mime_type": "text/csv", "data": FILE_DATA}}],
}


def add_blocks(api, message, blocks, *, at_start=False):
    """Add blocks to a message of a body, whose content may be a string."""
    field = "parts" if api == "gemini" else "content"
    content = message[field]
    if isinstance(content, str):
        content = [{"type": "input_text" if api == "responses" else "text", "text": content}]
    message[field] = [*blocks, *content] if at_start else [*content, *blocks]


def opening(api):
    """Return a conversation of one turn, with a reply that `body_with` can add to."""
    return Conversation(api).user("Get me a room.").assistant("That is done.").user("Now port the billing module.")


def body_with(conversation, reply=(), attached=()):
    """Return a conversation's body with more at the start of its first reply, and at the end of its first message."""
    api = conversation.api
    body = json.loads(json.dumps(conversation.body()))
    messages = body[MESSAGES_FIELDS[api]]
    first = int(api == "chat")  # The system prompt is a message there.
    if attached:
        add_blocks(api, messages[first], attached)
    if api == "responses":
        messages[1:1] = reply
    elif reply:
        add_blocks(api, messages[first + 1], reply, at_start=True)
    return body
