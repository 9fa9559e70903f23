"""One file for each wire format, and what they share. Dialects read and patch messages, and never translate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onward.dialects.base import Dialect
from onward.dialects.chat import Chat
from onward.dialects.messages import Messages
from onward.dialects.responses import Responses
from onward.dialects.values import dig, listed, string

CHAT, RESPONSES, MESSAGES = DIALECTS = Chat(), Responses(), Messages()
ANTHROPIC_BLOCKS = {"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"}


def route(path: str) -> tuple[Dialect, bool] | None:
    """The dialect spoken at `path`, and whether the call only counts tokens."""
    path = path.rstrip("/")
    if "/threads/" in path:  # the Assistants API has a route that also ends in /messages
        return None
    for dialect in DIALECTS:
        if path.endswith((dialect.path, dialect.path + dialect.compacting_path)):
            return dialect, False
        if dialect.counting_path and path.endswith(dialect.counting_path):
            return dialect, True
    return None


def spoken_in(body: Mapping[str, Any]) -> Dialect:
    """For a request that came without a route."""
    items = listed(body.get("messages"))
    blocks = {string(block, "type") for item in items for block in listed(item, "content")}
    if "messages" not in body or blocks & {"input_text", "output_text"} or any(dig(item, "call_id") for item in items):
        return RESPONSES
    if any(dig(item, "tool_calls") or dig(item, "role") == "tool" for item in items):
        return CHAT
    is_anthropic = body.get("system") or dig(body.get("tools"), 0, "input_schema") or blocks & ANTHROPIC_BLOCKS
    return MESSAGES if is_anthropic else CHAT
