"""Server-sent events, framed without being rewritten."""

from __future__ import annotations

import json
import re
from typing import Any

import orjson

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_EVENT = re.compile(rb".*?(?:\r\n\r\n|\n\n|\r\r)|.+", re.DOTALL)


class Framer:
    """Turns chunks as they arrive into runs of whole events."""

    def __init__(self) -> None:
        self._open = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        if not self._open and chunk.endswith(b"\n\n"):
            return chunk
        searched = max(0, len(self._open) - 3)
        self._open += chunk
        end = max((found.end() for found in _BLANK_LINE.finditer(self._open, searched)), default=0)
        whole = bytes(self._open[:end])
        del self._open[:end]
        return whole

    def rest(self) -> bytes:
        rest, self._open = bytes(self._open), bytearray()
        return rest


def events(run: bytes) -> list[bytes]:
    """Each event of `run` with its blank line, so that joining them gives `run` again."""
    return _EVENT.findall(run)


def data(event: bytes) -> bytes:
    """Empty for a comment. Older llama.cpp servers send failures in an `error` field."""
    fields = (line.partition(b":") for line in event.splitlines())
    payloads = [b'{"error":%s}' % value if name == b"error" else value for name, _, value in fields if name in _FIELDS]
    return b"\n".join(payloads).strip()


_FIELDS = (b"data", b"error")


def parse(payload: bytes) -> Any:
    """The JSON of an event or a reply, or None."""
    try:
        return orjson.loads(payload)
    except orjson.JSONDecodeError:
        try:
            return json.loads(payload)  # orjson refuses half a surrogate pair, which a cut emoji leaves
        except (ValueError, RecursionError):
            return None
