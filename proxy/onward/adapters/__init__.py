"""One file for each wire format, and what they share. Dialects read and patch messages, and never translate."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from onward.adapters.apis.bedrock import Bedrock
from onward.adapters.apis.chat import Chat
from onward.adapters.apis.gemini import Gemini
from onward.adapters.apis.messages import Messages
from onward.adapters.apis.responses import Responses
from onward.adapters.apis.vertex import Vertex
from onward.adapters.base import Adapter
from onward.json_codec import dig, get_list, get_str

CHAT, RESPONSES, MESSAGES, GEMINI = ADAPTERS = Chat(), Responses(), Messages(), Gemini()
ADAPTERS_BY_NAME = {dialect.name: dialect for dialect in ADAPTERS}  # as each maker's own API speaks it
BEDROCK = Bedrock()
ROUTED = (*ADAPTERS, Vertex(), BEDROCK)
ANTHROPIC_BLOCKS = {"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"}


def route(path: str) -> tuple[Adapter, bool] | None:
    """The dialect spoken at `path`, and whether the call only counts tokens."""
    path = path.rstrip("/")
    if "/threads/" in path:  # the Assistants API has a route that also ends in /messages
        return None
    dialect = next((each for each in ROUTED if each.route.search(path)), None)
    return (dialect, bool(dialect.found(path).get("count"))) if dialect else None


def likely(path: str, headers: Container[bytes]) -> Adapter:
    """In whose shape to word an error, for a route that Onward only relays."""
    if path.startswith(("/model/", "/inference-profiles")):
        return BEDROCK
    if GEMINI.api_key_header in headers:
        return GEMINI
    return MESSAGES if b"anthropic-version" in headers else CHAT


def detect_adapter(body: Mapping[str, Any]) -> Adapter:
    """For a request that came without a route."""
    if GEMINI.messages_field in body:
        return GEMINI
    items = get_list(body.get("messages"))
    blocks = {get_str(block, "type") for item in items for block in get_list(item, "content")}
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
