"""Adapters for the APIs that Onward manages, and the parsed `Request`.

An adapter knows one API's wire format. It reads messages into the API-neutral `history.Message`, patches them for a
view, and reads replies. It never translates one API into another.

To add an API:

1. Subclass `base.Adapter` in a new module under `apis/`. The docstring of `Adapter` lists what a subclass must define,
   and `apis/chat.py` is the shortest example.
2. Add an instance to `ADAPTERS` below. The proxy then manages every path that its `route_pattern` matches.
   A cloud's variant of an existing API goes into `CLOUD_ADAPTERS` instead.
3. If the library and `onward replay` should recognise its bodies, which come without a path, extend `detect_adapter`.
4. Add the API's own names for sampling, stop sequences, output formats and prompts to the tables in `summary_fields`,
   because a summary call keeps the fields that it does not know.
5. Set `api_key_header` if the API has its own header for a key. Calls go to `--upstream`, unless
   `--anthropic-upstream` is the one that serves them. `engine/upstreams.py` makes that choice.

What is where:

- `base`: the `Adapter` interface, with the behaviour that most APIs share.
- `apis/`: one adapter for each API.
- `request`: `Request`, which is a parsed body. Its internals are `envelope`, which splits a body without parsing it,
  `prompt_fields`, which reads system prompts and tools, and `rendering`, which makes views of it.
- `digest`: the hash of a message, on which checkpoints are keyed.
- `prompt_cache`, `reasoning`, `media`: cache breakpoints, signed reasoning, and the token cost of what is not text.
- `framing`, `usage`: splitting a reply into events, and reading its token counts.
- `summary_fields`: which of a request's fields a summary call keeps.
- `unmanaged`: names for the APIs that Onward only relays.
"""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from onward.adapters.apis.bedrock import BedrockAdapter
from onward.adapters.apis.chat import ChatAdapter
from onward.adapters.apis.converse import ConverseAdapter
from onward.adapters.apis.gemini import GeminiAdapter
from onward.adapters.apis.messages import MessagesAdapter, VertexAdapter
from onward.adapters.apis.ollama import OllamaAdapter
from onward.adapters.apis.responses import ResponsesAdapter
from onward.adapters.base import Adapter
from onward.json_codec import dig, get_list, get_str

CHAT = ChatAdapter()
RESPONSES = ResponsesAdapter()
MESSAGES = MessagesAdapter()
GEMINI = GeminiAdapter()
OLLAMA = OllamaAdapter()
CONVERSE = ConverseAdapter()
BEDROCK = BedrockAdapter()
VERTEX = VertexAdapter()

# Each API as its own maker serves it.
ADAPTERS = (CHAT, RESPONSES, MESSAGES, GEMINI, OLLAMA, CONVERSE)
ADAPTERS_BY_NAME = {adapter.name: adapter for adapter in ADAPTERS}
# A cloud's variant shares its `name` with `MESSAGES`, so it is found only by its route.
CLOUD_ADAPTERS = (VERTEX, BEDROCK)

_ANTHROPIC_BLOCK_TYPES = {"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document"}
_RESPONSES_BLOCK_TYPES = {"input_text", "output_text"}
_CONVERSE_FIELDS = ("modelId", "inferenceConfig", "toolConfig")
_OLLAMA_FIELDS = {"options", "keep_alive", "think", "format"}
_OLLAMA_PATH = re.compile(r"/api/(?:\w+$|blobs/)")


class Endpoint(NamedTuple):
    """A path that Onward manages, with the adapter for the API that is served there."""

    adapter: Adapter
    is_token_count: bool  # A request to this path only counts tokens, and calls no model.


def match_endpoint(path: str) -> Endpoint | None:
    """Return the endpoint at `path`, or None for a path that Onward only relays."""
    path = path.rstrip("/")
    if "/threads/" in path:  # The Assistants API has a route that also ends in /messages.
        return None
    for adapter in (*ADAPTERS, *CLOUD_ADAPTERS):
        if adapter.route_pattern.search(path):
            return Endpoint(adapter, is_token_count=bool(adapter.route_params(path).get("count")))
    return None


def guess_error_adapter(path: str, header_names: Container[bytes]) -> Adapter:
    """Return the adapter whose error format the client of an unmanaged route most likely expects."""
    if path.startswith(("/model/", "/inference-profiles")):
        return BEDROCK
    if _OLLAMA_PATH.match(path):
        return OLLAMA
    if GEMINI.api_key_header in header_names:
        return GEMINI
    if b"anthropic-version" in header_names:
        return MESSAGES
    return CHAT


def detect_adapter(body: Mapping[str, Any]) -> Adapter:
    """Tell the API of a request that came without a path from the shape of its body."""
    if GEMINI.messages_field in body:
        return GEMINI
    if "messages" not in body:
        return RESPONSES
    items = get_list(body["messages"])
    block_types = {get_str(block, "type") for item in items for block in get_list(item, "content")}
    has_only_untyped_blocks = block_types == {""} and all(get_list(item, "content") for item in items)
    if any(name in body for name in _CONVERSE_FIELDS) or (has_only_untyped_blocks and "model" not in body):
        return CONVERSE
    if block_types & _RESPONSES_BLOCK_TYPES or any(dig(item, "call_id") for item in items):
        return RESPONSES
    if not block_types and _is_ollama_body(body, items):
        return OLLAMA
    if any(dig(item, "tool_calls") or dig(item, "role") == "tool" for item in items):
        return CHAT
    if body.get("system") or "anthropic_version" in body or dig(body.get("tools"), 0, "input_schema"):
        return MESSAGES
    if block_types & _ANTHROPIC_BLOCK_TYPES:
        return MESSAGES
    return CHAT


def _is_ollama_body(body: Mapping[str, Any], items: list[Any]) -> bool:
    """Return whether a body has something that only Ollama's API has, and nothing that only chat completions has."""
    tool_calls = [tool_call for item in items for tool_call in get_list(item, "tool_calls")]
    has_text_arguments = any(get_str(tool_call, "function", "arguments") for tool_call in tool_calls)
    if has_text_arguments or any(name in body for name in CHAT.output_cap_fields):
        return False
    return (
        any(name in body for name in _OLLAMA_FIELDS)
        or any(dig(tool_call, "function") and not dig(tool_call, "type") for tool_call in tool_calls)
        or any(get_str(item, "thinking") or get_str(item, "tool_name") or get_str(item, "images", 0) for item in items)
    )
