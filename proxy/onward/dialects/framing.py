"""Finding the events of a stream as its chunks arrive. The client gets the stream's own bytes."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from typing import Any

import orjson

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\n|\r\r)|.+", re.DOTALL)
_FIELDS = (b"data", b"error")
_STRUCTURE = re.compile(rb'[{}"]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class Framer(ABC):
    @abstractmethod
    def payloads(self, chunk: bytes) -> list[bytes]:
        """The JSON of each event that this chunk completes. An empty chunk is the end of the stream."""


class EventFramer(Framer):
    """Of server-sent events."""

    def __init__(self) -> None:
        self._open = bytearray()

    def payloads(self, chunk: bytes) -> list[bytes]:
        return [*filter(None, map(data, events(self.whole(chunk))))]

    def whole(self, chunk: bytes) -> bytes:
        """The run of whole events that this chunk completes."""
        if not self._open and chunk.endswith(b"\n\n"):
            return chunk
        searched = max(0, len(self._open) - 3)
        self._open += chunk
        ends = [found.end() for found in _BLANK_LINE.finditer(self._open, searched)]
        end = max(ends, default=0) if chunk else len(self._open)
        whole = bytes(self._open[:end])
        del self._open[:end]
        return whole


class ArrayFramer(Framer):
    """Of the objects in one JSON array."""

    def __init__(self) -> None:
        self._open = bytearray()
        self._read = self._start = self._depth = 0
        self._is_in_string = False

    def payloads(self, chunk: bytes) -> list[bytes]:
        self._open += chunk
        objects = []
        while found := self._next_mark():
            self._read = found.end()
            if found[0] == b'"':
                self._is_in_string = not self._is_in_string
            elif found[0] == b"{":
                self._start, self._depth = self._start if self._depth else found.start(), self._depth + 1
            elif self._depth > 1:
                self._depth -= 1
            else:
                objects.append(bytes(self._open[self._start : self._read]))
                self._open, self._read, self._depth = self._open[self._read :], 0, 0
        return objects

    def _next_mark(self) -> re.Match[bytes] | None:
        if self._is_in_string and (body := _STRING_BODY.match(self._open, self._read)):
            self._read = body.end()
            return _STRUCTURE.match(self._open, self._read)
        return _STRUCTURE.search(self._open, self._read)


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
