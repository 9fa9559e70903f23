"""Reading the calls and results of *hosted tools*, which the provider runs itself: search, code execution and MCP.

Providers add such tools often, and each has a result of its own shape. A result is therefore read by one rule: its
texts as they are, its other fields as `name: value` lines, its attachments as labels, and nothing of what is encrypted.

A hosted call or result is read from the opaque part that holds its size and its ties to other parts. It stays one part
in the same position, because checkpoints name parts by position.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from onward.adapters.attachments import attachment_label, attachment_text
from onward.adapters.media import is_blob
from onward.history.message import Part, PartKind
from onward.json_codec import dig, get_str, to_readable_json

# The values of these fields are a result's own text, and are shown without the field's name.
_TEXT_FIELDS = ("", "text", "content", "output", "outputs", "result", "results", "response", "stdout", "logs", "lines")
# These fields say nothing to a reader. Gemini's search suggestions are a widget's HTML.
_UNREAD_FIELDS = frozenset(
    {"type", "cache_control", "citations", "signature", "score", "search_suggestions", "searchSuggestions"}
)
_ENCRYPTED_FIELD_PREFIX = "encrypted"
_ATTACHMENT_TYPES = ("image", "audio", "document", "search_result")


def as_hosted_call(opaque: Part, call_id: str, tool_name: str, arguments: Any) -> Part:
    """Return an opaque part as a hosted tool's call, whose arguments may be text or parsed JSON."""
    text = arguments if isinstance(arguments, str) else to_readable_json(arguments or {})
    return structs.replace(opaque, kind=PartKind.TOOL_CALL, text=text, call_id=call_id, name=tool_name, is_hosted=True)


def as_hosted_result(opaque: Part, call_id: str, tool_name: str, content: Any, failed: bool) -> Part:
    """Return an opaque part as a hosted tool's result, with the text of `content`."""
    text = "\n".join(_iter_lines("", content))
    return structs.replace(
        opaque, kind=PartKind.TEXT, text=text, call_id=call_id, name=tool_name, failed=failed, is_hosted=True
    )


def read_hosted_block(opaque: Part, block: Any) -> Part:
    """Read a block of one of Claude's hosted tools, which gateways also put into other APIs. Any other stays opaque."""
    if opaque.call_id is not None:  # The block is only the content of a client's tool result.
        return opaque
    block_type = get_str(block, "type")
    if block_type.endswith("_tool_use"):
        return as_hosted_call(opaque, get_str(block, "id"), get_str(block, "name") or block_type, block.get("input"))
    if not block_type.endswith("_tool_result"):
        return opaque
    content = block.get("content")
    failed = (
        block.get("is_error") is True
        or get_str(content, "type").endswith("_error")
        or bool(dig(content, "return_code"))
    )
    tool_name = block_type.removesuffix("_tool_result")
    return as_hosted_result(opaque, get_str(block, "tool_use_id"), tool_name, content, failed)


def _iter_lines(name: str, value: Any) -> Iterator[str]:
    """Yield the readable content of the field `name`, in order."""
    if isinstance(value, list):
        for member in value:
            yield from _iter_lines(name, member)
    elif get_str(value, "type") in _ATTACHMENT_TYPES:
        yield from filter(None, [attachment_label(value), attachment_text(value)])
    elif isinstance(value, dict):
        for key, member in value.items():
            is_success_code = key == "return_code" and not member
            if not (key in _UNREAD_FIELDS or key.startswith(_ENCRYPTED_FIELD_PREFIX) or is_success_code):
                yield from _iter_lines(key, member)
    elif value is not None and value != "":
        text = value if isinstance(value, str) else to_readable_json(value)
        if is_blob(text) and not text.startswith(("{", "[")):  # Compact JSON has no spaces either.
            text = "[encoded data]"
        yield text if name in _TEXT_FIELDS else f"{name}: {text}"
