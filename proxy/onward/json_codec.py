"""Encoding, decoding and walking JSON.

Clients send JSON that fast libraries cannot hold: half of a surrogate pair (a tool cut an emoji in two), or an integer
past 64 bits. So the functions come in two groups:

- `decode_json`, `decode_lossless`, `encode_json` and `encode_ascii` keep both. Use them for anything that may hold a
  client's or a model's text.
- `try_decode_strict` and `encode_strict` are orjson, which is faster and refuses half pairs. Use them for other data.

The accessors (`dig`, `get_str` and the like) read JSON of any shape without raising: a value that is missing, or is of
another type, reads as empty.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import orjson

JsonObject = dict[str, Any]
JsonPath = tuple[str | int, ...]  # The keys and list indices that lead to a value.

_ASCII_ENCODER = json.JSONEncoder(separators=(",", ":"))
_CANONICAL_ENCODER = json.JSONEncoder(separators=(",", ":"), sort_keys=True)


class _FloatLiteral:
    """A number with a fraction or an exponent, kept as it was written because a float might round it."""

    def __init__(self, literal: str) -> None:
        self.literal = literal


# Decoding


def decode_json(document: bytes | str) -> Any:
    """Parse a document. Raises ValueError if it is invalid, and RecursionError if it is nested very deeply."""
    return json.loads(document)


def try_decode_json(document: bytes | str) -> Any:
    """Parse a document, or return None if it is not valid JSON."""
    try:
        return json.loads(document)
    except (ValueError, RecursionError):
        return None


def try_decode_strict(document: bytes | str) -> Any:
    """Parse a document quickly, or return None if it is not valid JSON or holds half of a surrogate pair."""
    try:
        return orjson.loads(document)
    except orjson.JSONDecodeError:
        return None


def try_decode_prefix(text: str) -> Any:
    """Parse the JSON value with which `text` begins and ignore the rest. Return None if there is no such value."""
    try:
        value, _ = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return value


def decode_lossless(document: bytes) -> JsonObject:
    """Parse an object for editing, so that `encode_json` writes it back with every other value intact.

    Fractions become opaque literals, which only `encode_json` understands.
    """
    value: JsonObject = json.loads(document, parse_float=_FloatLiteral)
    return value


# Encoding


def encode_json(value: Any) -> bytes:
    """Serialise a value as compact UTF-8, without changing any string or number. Views are written with this."""
    if isinstance(value, str):
        return _encode_string(value)
    if isinstance(value, dict):
        members = (b"%s:%s" % (encode_json(key), encode_json(member)) for key, member in value.items())
        return b"{%s}" % b",".join(members)
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(encode_json, value))
    if isinstance(value, _FloatLiteral):
        return value.literal.encode()
    return json.dumps(value).encode()


def _encode_string(text: str) -> bytes:
    """Serialise a string. Handoffs and images pass through here on every call, and orjson is twenty times faster."""
    try:
        return orjson.dumps(text)
    except orjson.JSONEncodeError:
        return json.dumps(text).encode()  # Half of a surrogate pair has no UTF-8 form, and has to be escaped.


def encode_ascii(value: Any) -> str:
    """Serialise a value as compact ASCII, which any store, log or terminal can hold."""
    return _ASCII_ENCODER.encode(value)


def encode_canonical(value: Any) -> bytes:
    """Serialise a value for hashing, as compact ASCII with sorted keys. Stored digests depend on these bytes."""
    return _CANONICAL_ENCODER.encode(value).encode()


def encode_strict(value: Any) -> bytes:
    """Serialise a value quickly. Raises TypeError if it holds half of a surrogate pair."""
    return orjson.dumps(value)


def to_readable_json(value: Any, *, compact: bool = False) -> str:
    """Return a value as JSON text for a person or a model to read, with non-ASCII characters unescaped."""
    if compact:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return json.dumps(value, ensure_ascii=False)


# Walking


def dig(value: Any, *path: str | int) -> Any:
    """Return the value at `path`, or None if any step of the path is missing."""
    for step in path:
        # Most paths that are looked for are missing, and an exception costs far more than these two tests.
        if value is None:
            return None
        if isinstance(value, dict):
            value = value.get(step)
            continue
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


def get_count(value: Any, *path: str | int) -> int:
    """Return the positive integer at `path`, or 0."""
    found = dig(value, *path)
    return found if type(found) is int and found > 0 else 0


def get_str(value: Any, *path: str | int) -> str:
    """Return the string at `path`, or an empty string."""
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def get_list(value: Any, *path: str | int) -> list[Any]:
    """Return the list at `path`, or an empty list."""
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def get_object(value: Any, *path: str | int) -> JsonObject:
    """Return the object at `path`, or an empty dictionary."""
    found = dig(value, *path)
    return found if isinstance(found, dict) else {}


def get_objects(value: Any, *path: str | int) -> list[JsonObject]:
    """Return the objects in the list at `path`, skipping members of any other type."""
    return [member for member in get_list(value, *path) if isinstance(member, dict)]


def iter_strings(value: Any) -> Iterator[str]:
    """Yield every string within a value, in document order. Keys are not included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for member in value.values():
            yield from iter_strings(member)
    elif isinstance(value, list):
        for member in value:
            yield from iter_strings(member)


def nesting_depth(value: Any) -> int:
    """Return how many levels of objects and lists a value has, without using recursion."""
    depth = 0
    level = [value]
    while containers := [member for member in level if isinstance(member, dict | list)]:
        depth += 1
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    return depth
