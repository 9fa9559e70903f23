"""Reads a request in any wire format: its messages, its text and its size.

Nothing in this package imports `onward`, so a mistake in the product cannot hide behind the same mistake here.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
APIS = tuple(PATHS)
BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 800
FRAMING_TOKENS = 4  # for each message

_IMAGES = ("image_url", "input_image", "image")
_TEXT_FIELDS = (
    "reasoning_content", "thinking", "summary", "text", "content", "output", "tool_calls", "function", "arguments",
    "parts", "functionCall", "functionResponse", "response",
    "toolUse", "toolResult", "reasoningContent", "reasoningText", "guardContent", "citationsContent", "searchResult",
)  # fmt: skip


def messages_of(body: Json) -> list[Json]:
    """The messages, or the input items, of a request."""
    found = next(body[key] for key in ("messages", "input", "contents") if key in body)
    return [{"role": "user", "content": found}] if isinstance(found, str) else found


def parts_of(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def output_cap(body: Json) -> int:
    fields = body | (body.get("options") or body.get("inferenceConfig") or {})
    names = ("max_completion_tokens", "max_tokens", "max_output_tokens", "num_predict", "maxTokens")
    return next(filter(None, map(fields.get, names)), 0)


def text_of(node: Any) -> str:
    """All that a model would read in a message, a part or a list of either."""
    return "\n".join(piece for piece in _pieces(node) if piece is not None)


def view_text(body: Json) -> str:
    """The text of a whole request, system prompt first."""
    return text_of(_prompt(body))


def image_count(body: Json) -> int:
    return sum(piece is None for piece in _pieces(_prompt(body)))


def text_tokens(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def prompt_tokens(body: Json) -> int:
    tools = text_tokens(json.dumps(body["tools"], separators=(",", ":"))) if body.get("tools") else 0
    framing = FRAMING_TOKENS * len(messages_of(body))
    pieces = list(_pieces(_prompt(body)))
    text = "\n".join(piece for piece in pieces if piece is not None)
    return tools + framing + text_tokens(text) + IMAGE_TOKENS * pieces.count(None)


def _prompt(body: Json) -> list[Any]:
    return [body.get("system"), body.get("instructions"), body.get("systemInstruction"), messages_of(body)]


def _pieces(node: Any) -> Iterator[str | None]:
    """Each run of text, and None for each image."""
    if isinstance(node, str):
        yield node
    elif isinstance(node, list):
        for child in node:
            yield from _pieces(child)
    elif isinstance(node, dict):
        if node.get("type") in _IMAGES or "inlineData" in node or node.keys() == {"image"}:
            yield None
            return
        for field in _TEXT_FIELDS:
            if field == "arguments" and isinstance(node.get(field), dict):
                yield json.dumps(node[field], ensure_ascii=False)
            elif field in node:
                yield from _pieces(node[field])
        yield from (None for _ in node.get("images") or ())
        for field in ("input", "args", "tools", "json"):
            if value := node.get(field):
                yield value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
