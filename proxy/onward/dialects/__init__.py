"""One file for each wire format, and what they share. Dialects read and patch messages, and never translate."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from onward.dialects.base import Dialect
from onward.dialects.bedrock import Bedrock
from onward.dialects.chat import Chat
from onward.dialects.gemini import Gemini
from onward.dialects.messages import Messages
from onward.dialects.responses import Responses
from onward.dialects.values import dig, listed, string
from onward.dialects.vertex import Vertex

CHAT, RESPONSES, MESSAGES, GEMINI = DIALECTS = Chat(), Responses(), Messages(), Gemini()
BY_NAME = {dialect.name: dialect for dialect in DIALECTS}  # as each maker's own API speaks it
BEDROCK = Bedrock()
ROUTED = (*DIALECTS, Vertex(), BEDROCK)
ANTHROPIC_BLOCKS = {"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"}


def route(path: str) -> tuple[Dialect, bool] | None:
    """The dialect spoken at `path`, and whether the call only counts tokens."""
    path = path.rstrip("/")
    if "/threads/" in path:  # the Assistants API has a route that also ends in /messages
        return None
    dialect = next((each for each in ROUTED if each.route.search(path)), None)
    return (dialect, bool(dialect.found(path).get("count"))) if dialect else None


def likely(path: str, headers: Container[bytes]) -> Dialect:
    """In whose shape to word an error, for a route that Onward only relays."""
    if path.startswith(("/model/", "/inference-profiles")):
        return BEDROCK
    if GEMINI.key_header in headers:
        return GEMINI
    return MESSAGES if b"anthropic-version" in headers else CHAT


def spoken_in(body: Mapping[str, Any]) -> Dialect:
    """For a request that came without a route."""
    if GEMINI.key in body:
        return GEMINI
    items = listed(body.get("messages"))
    blocks = {string(block, "type") for item in items for block in listed(item, "content")}
    if "messages" not in body or blocks & {"input_text", "output_text"} or any(dig(item, "call_id") for item in items):
        return RESPONSES
    if any(dig(item, "tool_calls") or dig(item, "role") == "tool" for item in items):
        return CHAT
    is_anthropic = (
        body.get("system")
        or "anthropic_version" in body
        or dig(body.get("tools"), 0, "input_schema")
        or blocks & ANTHROPIC_BLOCKS
    )
    return MESSAGES if is_anthropic else CHAT
