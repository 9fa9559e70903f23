"""JSON that changes no value, and the digest of a message.

orjson refuses half a surrogate pair and rounds integers past 64 bits, so clients' messages go through the
standard library, which keeps both.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any

from onward.errors import BadRequest, UnknownRequestShape
from onward.json_codec import JsonObject

ANTHROPIC_MARK, OPENAI_MARK = MARKS = ("cache_control", "prompt_cache_breakpoint")
MAX_DEPTH = 200  # levels of nesting
_TEXT_TYPES = ("text", "input_text", "output_text")
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def too_deep() -> BadRequest:
    return BadRequest(f"The request body is nested more than {MAX_DEPTH} levels deep.")


def loads(raw: bytes) -> Any:
    try:
        value = json.loads(raw.decode())
    except UnicodeDecodeError as error:
        raise BadRequest("The request body is not valid JSON: it is not UTF-8.") from error
    except RecursionError as error:
        raise too_deep() from error
    except ValueError as error:  # an integer of thousands of digits
        raise UnknownRequestShape(str(error)) from error
    if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
        raise too_deep()
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth


def message_digest(message: JsonObject, marks: tuple[str, ...] = MARKS) -> bytes:
    """A stored format: every checkpoint is keyed on it. It sees past `marks` and all else that clients change."""
    return hashlib.sha256(_CANONICAL.encode(_canonical(message, marks)).encode()).digest()


def _canonical(value: Any, marks: tuple[str, ...]) -> Any:
    if isinstance(value, list):
        return [_canonical(item, marks) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {
        key: item if key == "input" else _canonical(item, marks)  # a tool's input is data, nulls and all
        for key, item in value.items()
        if item is not None and key not in marks
    }
    for key in ("content", "output"):
        match kept.get(key):
            case [{"type": kind, "text": str(text), **others}] if kind in _TEXT_TYPES and not any(others.values()):
                kept[key] = text
    return kept
