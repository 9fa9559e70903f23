"""Reading JSON of any shape: what is missing, or of another type, reads as empty."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson


def dig(value: Any, *path: str | int) -> Any:
    """The value at `path`, or None if the way there has another shape."""
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


def get_count(value: Any, *path: str | int) -> int:
    found = dig(value, *path)
    return found if type(found) is int and found > 0 else 0


def get_list(value: Any, *path: str | int) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def get_str(value: Any, *path: str | int) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


JsonObject = dict[str, Any]


class _Number:
    """A fraction as the client wrote it, which a float might round."""

    def __init__(self, literal: str) -> None:
        self.literal = literal


def decode_lossless(raw: bytes) -> JsonObject:
    """A message that `dumps` writes back with every value intact."""
    message: JsonObject = json.loads(raw, parse_float=_Number)
    return message


def encode_json(value: Any) -> bytes:
    if isinstance(value, dict):
        return b"{%s}" % b",".join(b"%s:%s" % (encode_json(key), encode_json(item)) for key, item in value.items())
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(encode_json, value))
    if isinstance(value, _Number):
        return value.literal.encode()
    if isinstance(value, str):
        with suppress(orjson.JSONEncodeError):  # half of a surrogate pair has no UTF-8 form, and has to be escaped
            return orjson.dumps(value)
    return json.dumps(value).encode()


def iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_strings(item)
