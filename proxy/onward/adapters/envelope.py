"""Splitting a request body into its fields and messages without parsing them.

An agent resends its whole history on every call. Where a body begins with the same bytes as an earlier body, up to the
end of some message, a JSON parser would be in the same state at that point in both. So only the rest is scanned, with a
placeholder standing for the shared messages.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import msgspec

from onward.errors import BadRequest, UnknownRequestShape
from onward.json_codec import decode_json, encode_json, nesting_depth

BytesLike = bytes | memoryview

MAX_NESTING_DEPTH = 200  # Deeper JSON is refused, so that no recursive walk can exhaust the stack.
_SEARCH_GROWTH = 4  # Each step of the backward search for a shared message goes this many times further.

# These decoders check the syntax and find where values end, but build no Python objects for them.
_OBJECT_SPLITTER = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ARRAY_SPLITTER = msgspec.json.Decoder(list[msgspec.Raw])
_SYNTAX_CHECKER = msgspec.json.Decoder(msgspec.Raw)

_OBJECT_START = re.compile(rb"\s*\{")
_OBJECT_END = re.compile(rb"\s*}\s*$")
_FIELD_NAME = re.compile(rb'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_ARRAY_SEPARATOR = re.compile(rb"\s*[\[,]\s*")
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_SHARED_MESSAGES_PLACEHOLDER = b"{}"


@dataclass(frozen=True, slots=True)
class Envelope:
    """A request body with the positions of its fields and messages.

    Attributes:
        body: The body as the client sent it.
        messages_field: The name of the field that holds the messages.
        fields: The encoded value of every top-level field, in order. The value of `messages_field` is left empty.
        starts: The offset in `body` at which each message begins.
        ends: The offset in `body` at which each message ends.
        shared_count: How many leading messages were found, byte for byte, in the earlier envelope.
    """

    body: bytes
    messages_field: str
    fields: Mapping[str, bytes]
    starts: Sequence[int]
    ends: Sequence[int]
    shared_count: int = 0

    @property
    def message_count(self) -> int:
        """The number of messages in the body, including system messages."""
        return len(self.starts)

    def field_value(self, name: str) -> Any:
        """Parse a top-level field. Return None if the body does not have it."""
        return decode_field(self.fields, name)

    def raw_message(self, position: int) -> bytes:
        """Return the bytes of one message."""
        return self.body[self.starts[position] : self.ends[position]]

    def message_span(self, start: int, end: int) -> memoryview:
        """Return the bytes of the messages from `start` up to `end`, with the commas between them, uncopied."""
        return memoryview(self.body)[self.starts[start] : self.ends[end - 1]]

    def count_shared_messages(self, other_body: bytes) -> int:
        """Return how many leading messages `other_body` repeats, along with all the bytes before them."""
        own_body = memoryview(self.body)

        def differs_by(position: int) -> bool:
            return not other_body.startswith(own_body[: self.ends[position]])

        if not self.ends or differs_by(0):
            return 0
        # As a rule only the last few messages differ, or none. So search backwards in growing steps, and then bisect.
        high = len(self.ends)
        distance = 1
        low = high - distance
        while differs_by(low):
            high = low
            distance *= _SEARCH_GROWTH
            low = max(high - distance, 0)
        return bisect_left(range(high), True, low + 1, key=differs_by)


def decode_field(fields: Mapping[str, bytes], name: str) -> Any:
    """Parse one of some encoded top-level fields. Return None if it is not among them."""
    raw = fields.get(name)
    return decode_request_json(raw) if raw else None


def decode_request_json(raw: bytes) -> Any:
    """Parse a message or a field of a client's request. Raises BadRequest and UnknownRequestShape."""
    try:
        value = decode_json(raw.decode())
    except UnicodeDecodeError as error:
        raise BadRequest("The request body is not valid JSON: it is not UTF-8.") from error
    except RecursionError as error:
        raise _too_deep_error() from error
    except ValueError as error:  # The syntax has been checked, so this is an integer of thousands of digits.
        raise UnknownRequestShape(str(error)) from error
    may_be_too_deep = raw.count(b"[") + raw.count(b"{") > MAX_NESTING_DEPTH
    if may_be_too_deep and nesting_depth(value) > MAX_NESTING_DEPTH:
        raise _too_deep_error()
    return value


def join_body(fields: Mapping[str, bytes], messages_field: str, messages: Iterable[BytesLike]) -> bytes:
    """Build a body from encoded fields, with `messages` as the list in `messages_field`. Each is copied only once."""
    pieces: list[BytesLike] = []
    for name, value in fields.items():
        pieces.append(b"," if pieces else b"{")
        pieces += [encode_json(name), b":"]
        if name == messages_field:
            separated = [piece for message in messages for piece in (b",", message)]
            pieces += [b"[", *separated[1:], b"]"]
        else:
            pieces.append(value)
    pieces.append(b"}")
    return b"".join(pieces)


def split_body(body: bytes, messages_field: str, max_messages: int, earlier: Envelope | None = None) -> Envelope:
    """Find the fields and messages of a body, skipping the messages that it shares with `earlier`.

    Raises BadRequest for invalid JSON or too many messages, and UnknownRequestShape if there is no list of messages.
    """
    if earlier and earlier.messages_field == messages_field:
        envelope = _split_after_shared(body, earlier, max_messages)
        if envelope:
            return envelope
    return _scan(body, messages_field, max_messages)


def _split_after_shared(body: bytes, earlier: Envelope, max_messages: int) -> Envelope | None:
    """Split a body by scanning only what is new. Return None if a full scan is needed."""
    shared_count = earlier.count_shared_messages(body)
    if not shared_count:
        return None
    shared_start = earlier.starts[0]
    shared_end = earlier.ends[shared_count - 1]
    reduced_body = b"".join([body[:shared_start], _SHARED_MESSAGES_PLACEHOLDER, memoryview(body)[shared_end:]])
    try:
        reduced = _scan(reduced_body, earlier.messages_field, max_messages - shared_count + 1)
    except (BadRequest, UnknownRequestShape):
        return None  # The full scan words the error with true positions.
    shift = len(body) - len(reduced_body)
    starts = [*earlier.starts[:shared_count], *(start + shift for start in reduced.starts[1:])]
    ends = [*earlier.ends[:shared_count], *(end + shift for end in reduced.ends[1:])]
    return Envelope(body, earlier.messages_field, reduced.fields, starts, ends, shared_count)


def _scan(body: bytes, messages_field: str, max_messages: int) -> Envelope:
    """Split a whole body.

    The splitter gives each value's length but not its offset, so the offsets are found by stepping over the values.
    The splitter keeps only the last of a repeated field, and the steps then no longer match the body.
    """
    values = _split_object(body)
    fields: dict[str, bytes] = {}
    offset = 0
    array_start = 0
    for name, value in values.items():
        match = _FIELD_NAME.match(body, offset)
        if not match or not _spells(match[1], name):
            raise UnknownRequestShape("a field is repeated")
        offset = match.end() + len(value)
        if name == messages_field:
            array_start = match.end()
            fields[name] = b""
        else:
            fields[name] = body[match.end() : offset]
    if not array_start or not _OBJECT_END.match(body, offset):
        raise UnknownRequestShape(f"`{messages_field}` is missing, or a field is repeated")
    if not body.startswith(b"[", array_start):
        raise UnknownRequestShape(f"`{messages_field}` is not a list")

    messages = _ARRAY_SPLITTER.decode(values[messages_field])
    if len(messages) > max_messages:
        raise BadRequest(
            "The request has more messages than Onward's limit (the setting `max_messages`).",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )
    starts, ends = _locate_messages(body, array_start, messages)
    return Envelope(body, messages_field, fields, starts, ends)


def _locate_messages(body: bytes, array_start: int, messages: list[msgspec.Raw]) -> tuple[list[int], list[int]]:
    """Return the offsets at which the messages start, and those at which they end."""
    starts = []
    ends = []
    offset = array_start
    for message in messages:
        separator = _ARRAY_SEPARATOR.match(body, offset)
        if not separator:
            raise UnknownRequestShape("a field is repeated")
        offset = separator.end() + len(message)
        starts.append(separator.end())
        ends.append(offset)
    return starts, ends


def _split_object(body: bytes) -> dict[str, msgspec.Raw]:
    """Return the top-level values of a body. Only their lengths and their structure may be relied on."""
    # msgspec refuses half of a surrogate pair even in a value that it skips, so those escapes are masked.
    masked = _SURROGATE_ESCAPE.sub(rb"\\u00", body)
    try:
        if _OBJECT_START.match(masked):
            return _OBJECT_SPLITTER.decode(masked)
        _SYNTAX_CHECKER.decode(masked)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The request body is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise _too_deep_error() from error
    raise UnknownRequestShape("the body is not an object")


def _spells(json_string: bytes, name: str) -> bool:
    """Return whether a quoted JSON string is `name`. Only a string with escapes has to be parsed."""
    return json_string[1:-1] == name.encode() or decode_json(json_string) == name


def _too_deep_error() -> BadRequest:
    return BadRequest(f"The request body is nested more than {MAX_NESTING_DEPTH} levels deep.")
