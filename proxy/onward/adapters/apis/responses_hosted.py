"""The items of hosted tools in OpenAI's Responses API.

Most hold a call and its result in one item, such as `mcp_call`. A call with a `call_id` is instead answered by an item
of its own, as `program` is by `program_output`. Items are told by these habits, so that a new tool is read too.
"""

from __future__ import annotations

from typing import Any

from msgspec import structs

from onward.adapters.hosted_tools import as_hosted_call, as_hosted_result
from onward.history.message import Part, PartKind, TokenCounter
from onward.json_codec import JsonObject, get_str

_RESULT_FIELDS = ("output", "outputs", "result", "results", "error")
# Each of these fields holds all of a call's arguments. A call that has none of them has its arguments as fields.
_ARGUMENT_FIELDS = ("arguments", "input", "action")
_BOOKKEEPING_FIELDS = frozenset(
    {"type", "id", "call_id", "name", "status", "caller", "execution", "container_id", "fingerprint", "server_label"}
)
_FAILED_STATUSES = ("failed", "incomplete")


def read_hosted_item(opaque: Part, item: JsonObject, count: TokenCounter) -> list[Part]:
    """Return the call, the result or both that an item holds. Any other item stays the one opaque part."""
    item_type = get_str(item, "type")
    call_id = get_str(item, "call_id")
    tool_name = get_str(item, "name") or item_type.removesuffix("_output").removesuffix("_call")
    if item_type.endswith("_output"):
        return [_read_result(opaque, item, call_id, tool_name)]
    # A search for tools is part of the configuration that it finds.
    if item_type == "tool_search_call" or not (item_type.endswith("_call") or item_type == "program"):
        return [opaque]
    arguments = _find_arguments(item)
    if call_id:
        return [as_hosted_call(opaque, call_id, tool_name, arguments)]

    call_id = get_str(item, "id") or item_type
    tool_call = as_hosted_call(opaque, call_id, tool_name, arguments)
    result = _read_result(Part(PartKind.OPAQUE), item, call_id, tool_name)
    if not arguments and not result.text:
        return [opaque]
    result_tokens = min(count(result.text), opaque.tokens)  # The two parts share the item's size.
    return [
        structs.replace(tool_call, tokens=opaque.tokens - result_tokens),
        structs.replace(result, tokens=result_tokens),
    ]


def _find_arguments(item: JsonObject) -> Any:
    if item["type"] == "image_generation_call":  # Its `action` only says whether the image is new or edited.
        return {"prompt": get_str(item, "revised_prompt")}
    for name in _ARGUMENT_FIELDS:
        if arguments := item.get(name):
            return arguments
    return {
        name: value
        for name, value in item.items()
        if value and name not in _BOOKKEEPING_FIELDS and name not in _RESULT_FIELDS and "encrypted" not in name
    }


def _read_result(opaque: Part, item: JsonObject, call_id: str, tool_name: str) -> Part:
    """Read an item's result. Search results are there only if the client asked for them, and otherwise its status."""
    status = get_str(item, "status")
    content = {name: item[name] for name in _RESULT_FIELDS if item.get(name)}
    if item["type"] == "image_generation_call" and "result" in content:
        content["result"] = {"type": "image"}
    failed = status in _FAILED_STATUSES or "error" in content
    return as_hosted_result(opaque, call_id, tool_name, content or status, failed)
