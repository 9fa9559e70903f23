"""JSON that changes no value, and the digest of a message.

orjson refuses half a surrogate pair and rounds integers past 64 bits, so clients' messages go through the
standard library, which keeps both.
"""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from typing import Any

import orjson

Json = dict[str, Any]
ANTHROPIC_MARK, OPENAI_MARK = MARKS = ("cache_control", "prompt_cache_breakpoint")
MAX_DEPTH = 200  # levels of nesting
_TEXT_TYPES = ("text", "input_text", "output_text")
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


class BadRequest(Exception):
    """A request that Onward refuses itself."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Unreadable(Exception):
    """Valid JSON in a shape that Onward does not know. It is forwarded as it is."""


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
        raise Unreadable(str(error)) from error
    if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
        raise too_deep()
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth


class _Number:
    """A fraction as the client wrote it, which a float might round."""

    def __init__(self, literal: str) -> None:
        self.literal = literal


def editable(raw: bytes) -> Json:
    """A message that `dumps` writes back with every value intact."""
    message: Json = json.loads(raw, parse_float=_Number)
    return message


def dumps(value: Any) -> bytes:
    if isinstance(value, dict):
        return b"{%s}" % b",".join(b"%s:%s" % (dumps(key), dumps(item)) for key, item in value.items())
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(dumps, value))
    if isinstance(value, _Number):
        return value.literal.encode()
    if isinstance(value, str):
        with suppress(orjson.JSONEncodeError):  # half of a surrogate pair has no UTF-8 form, and has to be escaped
            return orjson.dumps(value)
    return json.dumps(value).encode()


def digest(message: Json, marks: tuple[str, ...] = MARKS) -> bytes:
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
