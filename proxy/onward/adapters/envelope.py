"""A request body, split into its fields and messages without parsing them.

An agent resends its whole history on every call. Where a body begins with the same bytes as an earlier one, up to
the end of some message, a JSON parser would be in the same state at that point in both. So only the rest is
scanned, with a placeholder standing for the shared messages.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from onward.adapters.digest import loads, too_deep
from onward.errors import BadRequest, UnknownRequestShape
from onward.json_codec import encode_json

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_ANY = msgspec.json.Decoder(msgspec.Raw)
_KEY = re.compile(rb'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_SEPARATOR = re.compile(rb"\s*[\[,]\s*")
_END = re.compile(rb"\s*}\s*$")
_HALF_PAIR = re.compile(rb"\\u[dD][89a-fA-F]")
_PLACEHOLDER = b"{}"

BytesLike = bytes | memoryview


@dataclass(frozen=True, slots=True)
class Envelope:
    body: bytes
    key: str  # of the field that holds the messages
    fields: Mapping[str, bytes]  # every field's JSON, in order; that one is empty
    starts: Sequence[int]  # of each message in the body
    ends: Sequence[int]
    shared_count: int = 0  # leading messages that are the very bytes of the earlier envelope's

    def field_value(self, name: str) -> Any:
        return loads(self.fields[name]) if self.fields.get(name) else None

    def raw_message(self, index: int) -> bytes:
        return self.body[self.starts[index] : self.ends[index]]

    def message_span(self, start: int, end: int) -> memoryview:
        """These messages, with the commas between them."""
        return memoryview(self.body)[self.starts[start] : self.ends[end - 1]]

    def count_shared_messages(self, body: bytes) -> int:
        """How many of its messages `body` repeats, with all the bytes before them."""
        own = memoryview(self.body)

        def differs(index: int) -> bool:
            return not body.startswith(own[: self.ends[index]])

        if not self.ends or differs(0):
            return 0
        high, reach = len(self.ends), 1  # as a rule, none or only the last few differ
        while differs(low := max(high - reach, 0)):
            high, reach = low, reach * 4
        return bisect_left(range(high), True, low + 1, key=differs)


def assemble(fields: Mapping[str, bytes], key: str, messages: Iterable[BytesLike]) -> bytes:
    pieces: list[BytesLike] = []
    for name, value in fields.items():
        pieces += [b"," if pieces else b"{", encode_json(name), b":"]
        if name == key:
            pieces += [b"[", *[piece for message in messages for piece in (b",", message)][1:], b"]"]
        else:
            pieces.append(value)
    return b"".join([*pieces, b"}"])


def split_body(body: bytes, key: str, most: int, earlier: Envelope | None = None) -> Envelope:
    """Raises BadRequest for invalid JSON or over `most` messages, and Unreadable where `key` holds no list."""
    shared = earlier.count_shared_messages(body) if earlier and earlier.key == key else 0
    if earlier and shared:
        first, last = earlier.starts[0], earlier.ends[shared - 1]
        reduced = b"".join([body[:first], _PLACEHOLDER, memoryview(body)[last:]])
        try:
            fields, starts, ends = _scan(reduced, key, most - shared + 1, last - first - len(_PLACEHOLDER))
        except (BadRequest, UnknownRequestShape):
            pass  # the plain scan below words the error with true positions
        else:
            return Envelope(
                body, key, fields, [*earlier.starts[:shared], *starts[1:]], [*earlier.ends[:shared], *ends[1:]], shared
            )
    return Envelope(body, key, *_scan(body, key, most, 0))


def _scan(body: bytes, key: str, most: int, shift: int) -> tuple[dict[str, bytes], list[int], list[int]]:
    values = _values(body)
    fields: dict[str, bytes] = {}
    position, array = 0, 0
    for name, value in values.items():
        found = _KEY.match(body, position)
        if not found or (found[1][1:-1] != name.encode() and json.loads(found[1]) != name):
            raise UnknownRequestShape("a field is repeated")
        position = found.end() + len(value)
        array = found.end() if name == key else array
        fields[name] = b"" if name == key else body[found.end() : position]
    if not array or not _END.match(body, position):
        raise UnknownRequestShape(f"`{key}` is missing, or a field is repeated")
    if body[array : array + 1] != b"[":
        raise UnknownRequestShape(f"`{key}` is not a list")
    messages = _ARRAY.decode(values[key])
    if len(messages) > most:
        raise BadRequest("The request has more messages than Onward's limit (the setting `max_messages`).", 413)
    starts, ends, position = [], [], array
    for message in messages:
        separator = _SEPARATOR.match(body, position)
        if not separator:
            raise UnknownRequestShape("a field is repeated")
        position = separator.end() + len(message)
        starts.append(separator.end() + shift)
        ends.append(position + shift)
    return fields, starts, ends


def _values(body: bytes) -> dict[str, msgspec.Raw]:
    """The top-level values. Only their lengths and structure are true to `body`."""
    try:
        try:
            return _OBJECT.decode(body)
        except msgspec.DecodeError:
            body = _HALF_PAIR.sub(rb"\\u00", body)  # msgspec refuses half a surrogate pair even in passing
            _ANY.decode(body)
            return _OBJECT.decode(body)
    except msgspec.ValidationError as error:
        raise UnknownRequestShape("the body is not an object") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The request body is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise too_deep() from error
