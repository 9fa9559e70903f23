"""Sets or deletes one member of a JSON text, and leaves every other character as it is.

The text may have comments and trailing commas. It must already be known to hold a valid object.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import json5

NEW_FILE_INDENT = "  "

_TOKEN = re.compile(
    r"""
      (?P<comment> //[^\r\n]* | /\*.*?\*/ )
    | "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*'
    | [{}\[\]:,]
    | [^\s{}\[\]:,/]+
    """,
    re.VERBOSE | re.DOTALL,
)
_SPACE = re.compile(r"\s*")
_DEPTH_CHANGES = {"{": 1, "[": 1, "}": -1, "]": -1}


class _Member(NamedTuple):
    """A member of an object, with positions in the text. `comma` is that of the comma which follows, if any."""

    key: str
    start: int
    value_start: int
    end: int
    comma: int | None


def set_member(text: str, keys: Sequence[str], value: str) -> str:
    """Return the text with a string at a path of keys. Objects that are missing on that path are added."""
    if not text.strip():
        return json.dumps(_nest(keys, value), indent=NEW_FILE_INDENT) + "\n"
    position = _find_root(text)
    for depth, key in enumerate(keys):
        member = _find_member(_read_members(text, position), key)
        if member is None:
            return _insert_first(text, position, key, _nest(keys[depth + 1 :], value), depth)
        position = member.value_start
    assert member
    return text[: member.value_start] + json.dumps(value) + text[member.end :]


def delete_member(text: str, keys: Sequence[str]) -> str:
    """Return the text without the member at a path of keys, which must exist."""
    position = _find_root(text)
    for key in keys:
        members = _read_members(text, position)
        member = _find_member(members, key)
        assert member
        position = member.value_start
    assert member
    if member.comma is not None:
        after_comma = text[member.comma + 1 :].lstrip()
        return text[: member.start] + text[member.end : member.comma] + after_comma
    before = text[: member.start]
    *_, last_token = _TOKEN.finditer(before)
    if not last_token[0].startswith("//"):  # A line comment needs its line ending.
        before = before.rstrip()
    if len(members) > 1 and (comma := members[-2].comma) is not None:
        before = before[:comma] + before[comma + 1 :]
    return before + text[member.end :]


def _nest(keys: Sequence[str], value: str) -> object:
    nested: object = value
    for key in reversed(keys):
        nested = {key: nested}
    return nested


def _insert_first(text: str, object_start: int, key: str, value: object, depth: int) -> str:
    """Add a member at the start of an object, laid out as the object's present first member is."""
    inside = object_start + 1
    if not _read_members(text, object_start):
        return f"{text[:inside]}{json.dumps(key)}: {json.dumps(value)}{text[inside:]}"
    space = _SPACE.match(text, inside)
    assert space
    encoded = json.dumps(value)
    if "\n" in space[0]:
        indent = space[0].rpartition("\n")[2]
        one_level = indent[: len(indent) // (depth + 1)]
        encoded = json.dumps(value, indent=one_level).replace("\n", "\n" + indent)
    return f"{text[:inside]}{space[0]}{json.dumps(key)}: {encoded},{text[inside:]}"


def _find_root(text: str) -> int:
    return next(token.start() for token in _TOKEN.finditer(text) if token[0] == "{")


def _find_member(members: Sequence[_Member], key: str) -> _Member | None:
    """Return the member with a key. Of several, the last is the one that parsers keep."""
    return next((member for member in reversed(members) if member.key == key), None)


def _read_members(text: str, object_start: int) -> list[_Member]:
    """Return the members of the object whose opening brace is at a position."""
    members = []
    tokens: list[re.Match[str]] = []  # These are the tokens of the current member: its key, a colon and its value.
    depth = 0
    for token in _TOKEN.finditer(text, object_start + 1):
        if token["comment"]:
            continue
        if depth or token[0] not in (",", "}"):
            tokens.append(token)
            depth += _DEPTH_CHANGES.get(token[0], 0)
            continue
        if tokens:
            [key] = json5.loads(f"{{{tokens[0][0]}: 0}}")
            comma = token.start() if token[0] == "," else None
            members.append(_Member(key, tokens[0].start(), tokens[2].start(), tokens[-1].end(), comma))
            tokens = []
        if token[0] == "}":
            break
    return members
