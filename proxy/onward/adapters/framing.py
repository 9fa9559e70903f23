"""Splitting a reply into events as its chunks arrive, in bounded memory.

A framer holds at most `MAX_EVENT_BYTES` of an unfinished event. Of a larger event it keeps only the end. That is no
longer valid JSON, but it is where providers report usage, and `find_usage_in_fragment` finds the usage there.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod

from onward.json_codec import JsonObject, try_decode_prefix

MAX_EVENT_BYTES = 4 << 20  # A Responses event repeats the request's instructions and tools. Only media is larger.
EVENT_END_BYTES = 64 << 10  # This much is kept of a larger event, for its usage and the few fields that follow.

_BLANK_LINES = (b"\r\n\r\n", b"\n\n", b"\r\r")
_MAX_BLANK_LINE_BYTES = max(map(len, _BLANK_LINES))
_SSE_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\n|\r\r)|.+", re.DOTALL)
_BRACE_OR_QUOTE = re.compile(rb'[{}"]')
_STRING_CONTENTS = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_LAST_USAGE_FIELD = re.compile(rb'.*"(usage|usageMetadata)"\s*:\s*(?=\{)', re.DOTALL)


class Framer(ABC):
    """Splits the body of one reply into events.

    Attributes:
        has_lost_event: Whether an event was too large or too damaged to be read whole.
    """

    has_lost_event = False

    @abstractmethod
    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the JSON of each event that this chunk completes. An empty chunk is the end of the body."""

    def _excess_bytes(self, event: bytearray) -> int:
        """Return how many leading bytes of an unfinished event must be let go, and note their loss."""
        if len(event) <= MAX_EVENT_BYTES:
            return 0
        self.has_lost_event = True
        return len(event) - EVENT_END_BYTES


class DocumentFramer(Framer):
    """Treats a whole body as one event."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Buffer the chunk, and return the body once it has ended."""
        if not chunk:
            document = bytes(self._buffer)
            self._buffer.clear()
            return [document]
        self._buffer += chunk
        del self._buffer[: self._excess_bytes(self._buffer)]
        return []


class EventFramer(Framer):
    """Splits a stream of server-sent events."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes, skipping comments."""
        payloads = map(event_data, split_events(self.feed_raw(chunk)))
        return [payload for payload in payloads if payload]

    def feed_raw(self, chunk: bytes) -> bytes:
        """Return the unchanged bytes of the events that this chunk completes. An oversized event comes in fragments."""
        if not self._buffer and chunk.endswith(b"\n\n"):
            return chunk
        # A blank line may have begun in the previous chunk.
        search_start = max(0, len(self._buffer) - (_MAX_BLANK_LINE_BYTES - 1))
        self._buffer += chunk
        end = len(self._buffer)
        if chunk:
            end = self._end_of_last_event(search_start) or self._excess_bytes(self._buffer)
        completed = bytes(self._buffer[:end])
        del self._buffer[:end]
        return completed

    def _end_of_last_event(self, search_start: int) -> int:
        """Return the offset just past the buffer's last blank line, or 0 if there is none."""
        end = 0
        for blank_line in _BLANK_LINES:
            offset = self._buffer.rfind(blank_line, search_start)
            if offset >= 0:
                end = max(end, offset + len(blank_line))
        return end


class LineFramer(Framer):
    """Splits newline-delimited JSON."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return each line that this chunk completes, skipping blank lines."""
        search_start = len(self._buffer)
        self._buffer += chunk
        end = self._buffer.rfind(b"\n", search_start) + 1 if chunk else len(self._buffer)
        lines = bytes(self._buffer[:end]).split(b"\n")
        del self._buffer[:end]
        del self._buffer[: self._excess_bytes(self._buffer)]
        return [line for line in lines if line.strip()]


class ArrayFramer(Framer):
    """Splits one JSON array into its objects, which is how Gemini streams unless it is asked for server-sent events."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._scanned = 0  # The buffer has been scanned up to this offset.
        self._object_start = 0  # The current object begins at this offset.
        self._depth = 0
        self._is_in_string = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return each top-level object that this chunk completes."""
        self._buffer += chunk
        objects = []
        while delimiter := self._next_delimiter():
            if delimiter == b'"':
                self._is_in_string = not self._is_in_string
            elif delimiter == b"{":
                if not self._depth:
                    self._object_start = self._scanned - 1
                self._depth += 1
            elif self._depth > 1:
                self._depth -= 1
            else:
                objects.append(bytes(self._buffer[self._object_start : self._scanned]))
                self._depth = 0
                self._discard(self._scanned)
        self._discard(self._excess_bytes(self._buffer))
        return objects

    def _next_delimiter(self) -> bytes:
        """Scan past the next brace or quote that is not inside a string, and return it. Empty if there is none."""
        if self._is_in_string:
            contents = _STRING_CONTENTS.match(self._buffer, self._scanned)
            assert contents is not None  # The pattern also matches an empty string.
            self._scanned = contents.end()
            match = _BRACE_OR_QUOTE.match(self._buffer, self._scanned)
        else:
            match = _BRACE_OR_QUOTE.search(self._buffer, self._scanned)
            self._scanned = len(self._buffer)
        if not match:
            return b""
        self._scanned = match.end()
        return bytes(match[0])

    def _discard(self, byte_count: int) -> None:
        del self._buffer[:byte_count]
        self._scanned -= byte_count
        self._object_start = max(0, self._object_start - byte_count)


def split_events(stream: bytes) -> list[bytes]:
    """Split server-sent events. Each keeps its blank line, so that joining them gives `stream` again."""
    return _SSE_EVENT.findall(stream)


def event_data(event: bytes) -> bytes:
    """Return the data of one server-sent event, which is empty for a comment."""
    if event.lstrip().startswith((b"{", b"[")):  # Gemini writes an error into the stream with no field name.
        return event
    lines = []
    for line in event.splitlines():
        name, _, value = line.partition(b":")
        if name == b"data":
            lines.append(value)
        elif name == b"error":  # Older llama.cpp servers send failures in a field of this name.
            lines.append(b'{"error":%s}' % value)
    return b"\n".join(lines).strip()


def find_usage_in_fragment(fragment: bytes) -> JsonObject | None:
    """Return an event that holds only the last usage field in the end of an oversized event, if there is one."""
    match = _LAST_USAGE_FIELD.match(fragment, max(0, len(fragment) - EVENT_END_BYTES))
    if not match:
        return None
    usage = try_decode_prefix(fragment[match.end() :].decode(errors="replace"))
    if usage is None:
        return None
    return {match[1].decode(): usage}
