"""Turns the items that a provider returns into items that it accepts as input, since a chain's view sends them back."""

from __future__ import annotations

from typing import Any

from onward.json_codec import encode_json, get_list, get_str

# OpenAI refuses a request whose input has these fields, though it writes them itself. This one may be on any item.
_CREATOR_FIELD = "created_by"
_OUTPUT_ONLY_FIELDS = {
    "reasoning": ("status",),
    "image_generation_call": ("action", "background", "output_format", "quality", "size"),
}


def encode_as_input(item: Any) -> bytes:
    """Return the JSON of an item from a response or from a listing, without the fields that only those may have."""
    item_type = get_str(item, "type")
    item = _without_fields(item, _CREATOR_FIELD, *_OUTPUT_ONLY_FIELDS.get(item_type, ()))
    if item_type == "shell_call_output" and (commands := get_list(item, "output")):
        item["output"] = [_without_fields(command, _CREATOR_FIELD) for command in commands]
    return encode_json(item)


def without_unfinished_reasoning(output: list[Any]) -> list[Any]:
    """Return an output without the reasoning in which it was cut off. As input, reasoning needs an item after it."""
    end = len(output)
    while end and get_str(output[end - 1], "type") == "reasoning":
        end -= 1
    return output[:end]


def list_item_ids(items: list[Any]) -> frozenset[str]:
    """Return the ids of those items that have one."""
    return frozenset(filter(None, (get_str(item, "id") for item in items)))


def _without_fields(value: Any, *names: str) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: member for name, member in value.items() if name not in names}
