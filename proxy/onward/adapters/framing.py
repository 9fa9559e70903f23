"""Finding the events of a reply as its chunks arrive, in bounded memory.

A framer holds at most `MAX_EVENT_BYTES` of an unfinished event. Of a larger one it keeps only the end, which is no
longer valid JSON, but is where providers report usage; `usage_in_fragment` finds it there.
"""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from typing import Any

import orjson

MAX_EVENT_BYTES = 4 << 20  # a Responses event repeats the request's instructions and tools; only media is larger
TAIL_BYTES = 64 << 10  # kept of a larger event: its usage and the few fields that follow

_BLANK_LINES = (b"\r\n\r\n", b"\n\n", b"\r\r")
_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\n|\r\r)|.+", re.DOTALL)
_FIELDS = (b"data", b"error")
_STRUCTURE = re.compile(rb'[{}"]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_LAST_USAGE_FIELD = re.compile(rb'.*"(usage|usageMetadata)"\s*:\s*(?=\{)', re.DOTALL)


class Framer(ABC):
    """Splits a reply's body into events."""

    @abstractmethod
    def payloads(self, chunk: bytes) -> list[bytes]:
        """Return the JSON of each event that this chunk completes. An empty chunk is the end of the body."""


class DocumentFramer(Framer):
    """Treats a whole body as one event."""

    def __init__(self) -> None:
        self._open = bytearray()

    def payloads(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            document = bytes(self._open)
            self._open.clear()
            return [document]
        self._open += chunk
        del self._open[: _excess(self._open)]
        return []


class EventFramer(Framer):
    """Splits a stream of server-sent events."""

    def __init__(self) -> None:
        self._open = bytearray()

    def payloads(self, chunk: bytes) -> list[bytes]:
        return [*filter(None, map(data, events(self.whole(chunk))))]

    def whole(self, chunk: bytes) -> bytes:
        """Return the run of whole events that this chunk completes. An oversized event comes in fragments."""
        if not self._open and chunk.endswith(b"\n\n"):
            return chunk
        searched = max(0, len(self._open) - 3)  # a blank line may have begun in the previous chunk
        self._open += chunk
        end = len(self._open)
        if chunk:
            end = self._end_of_last_event(searched) or _excess(self._open)
        whole = bytes(self._open[:end])
        del self._open[:end]
        return whole

    def _end_of_last_event(self, start: int) -> int:
        positions = ((self._open.rfind(blank_line, start), blank_line) for blank_line in _BLANK_LINES)
        return max((position + len(blank_line) for position, blank_line in positions if position >= 0), default=0)


class ArrayFramer(Framer):
    """Splits one JSON array into its objects."""

    def __init__(self) -> None:
        self._open = bytearray()
        self._read = 0  # how much of `_open` has been scanned
        self._start = 0  # where the current object begins in it
        self._depth = 0
        self._is_in_string = False

    def payloads(self, chunk: bytes) -> list[bytes]:
        self._open += chunk
        objects = []
        while mark := self._next_mark():
            if mark == b'"':
                self._is_in_string = not self._is_in_string
            elif mark == b"{":
                if not self._depth:
                    self._start = self._read - 1
                self._depth += 1
            elif self._depth > 1:
                self._depth -= 1
            else:
                objects.append(bytes(self._open[self._start : self._read]))
                self._depth = 0
                self._discard(self._read)
        self._discard(_excess(self._open))
        return objects

    def _next_mark(self) -> bytes:
        """Scan past the next brace or quote that is not inside a string, and return it. Empty if there is none."""
        if self._is_in_string and (body := _STRING_BODY.match(self._open, self._read)):
            self._read = body.end()
            found = _STRUCTURE.match(self._open, self._read)
        else:
            found = _STRUCTURE.search(self._open, self._read)
            self._read = len(self._open)
        if not found:
            return b""
        self._read = found.end()
        return bytes(found[0])

    def _discard(self, size: int) -> None:
        del self._open[:size]
        self._read -= size
        self._start = max(0, self._start - size)


def _excess(event: bytearray) -> int:
    """Return how many leading bytes of an unfinished event must be let go."""
    return len(event) - TAIL_BYTES if len(event) > MAX_EVENT_BYTES else 0


def events(run: bytes) -> list[bytes]:
    """Each server-sent event of `run` with its blank line, so that joining them gives `run` again."""
    return _EVENT.findall(run)


def data(event: bytes) -> bytes:
    """Empty for a comment. Older llama.cpp servers send failures in an `error` field, and some gateways bare JSON."""
    fields = (line.partition(b":") for line in event.splitlines())
    payloads = [b'{"error":%s}' % value if name == b"error" else value for name, _, value in fields if name in _FIELDS]
    return b"\n".join(payloads).strip() or (event if event.lstrip()[:1] in (b"{", b"[") else b"")


def parse(payload: bytes) -> Any:
    """The JSON of an event or a reply, or None."""
    try:
        return orjson.loads(payload)
    except orjson.JSONDecodeError:
        try:
            return json.loads(payload)  # orjson refuses half a surrogate pair, which a cut emoji leaves
        except (ValueError, RecursionError):
            return None


def usage_in_fragment(fragment: bytes) -> dict[str, Any] | None:
    """Return an event that holds only the last usage field in the end of an oversized event, if it has one."""
    found = _LAST_USAGE_FIELD.match(fragment, max(0, len(fragment) - TAIL_BYTES))
    if not found:
        return None
    try:
        usage, _ = json.JSONDecoder().raw_decode(fragment[found.end() :].decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return {found[1].decode(): usage}
