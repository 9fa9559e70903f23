"""A session as every agent's log is read: conversations, whose calls point into a tree of messages."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path

from onward.adapters.base import Adapter
from onward.adapters.usage import Usage
from onward.agents.detection import Purpose
from onward.files import read_text_lenient
from onward.json_codec import JsonObject

OPENING_BYTES = 1 << 20  # in which a log shows whose it is, even after a first line that holds a system prompt
MOST_TOKENS, LATEST = 10**9, 2**32  # a larger count or time is damage


class MessageNode:
    """A message in a wire format. With those above it, it is a history; a rewind or a fork is a second child."""

    __slots__ = ("depth", "item", "parent")

    def __init__(self, parent: MessageNode | None, item: JsonObject) -> None:
        self.parent, self.item = parent, item
        self.depth: int = parent.depth + 1 if parent else 0


@dataclass(slots=True)
class LoggedCall:
    id: str  # the same in every log that a fork or a resumed session copied it to
    at: float
    model: str
    history: MessageNode | None
    usage: Usage = field(default_factory=Usage)  # all zero if the log has none
    has_placeholder_usage: bool = False  # its output count is the one that a stream opens with


@dataclass(slots=True)
class LoggedThread:
    name: str
    purpose: Purpose = Purpose.MAIN
    calls: list[LoggedCall] = field(default_factory=list)
    compactions: int = 0  # by the agent itself

    @property
    def peak_prompt_tokens(self) -> int:
        return max(call.usage.prompt for call in self.calls)


@dataclass(slots=True)
class SessionLog:
    agent: str  # the name of its profile
    path: Path
    adapter: Adapter  # of its nodes
    threads: list[LoggedThread]
    first_body: bytes = b""  # of a saved conversation, which has its system prompt and tools but no usage
    id: str = ""  # the agent's own, of the session
    project: str = ""  # the folder that it ran in
    lacks_history: bool = False  # it continues a session whose log is gone


@dataclass(frozen=True, slots=True)
class LogSource:
    path: Path
    changed_at: float
    read: Callable[[], SessionLog]
    name: str  # holds the session's id


def file_sources(paths: Iterable[Path], read: Callable[[Path], SessionLog]) -> list[LogSource]:
    return [LogSource(path, path.stat().st_mtime, partial(read, path), path.stem) for path in paths if path.is_file()]


def entries(path: Path, most_bytes: int = -1) -> Iterator[JsonObject]:
    """Its lines that are JSON objects. An agent that is running, or was killed, leaves one cut off."""
    for line in read_text_lenient(path, most_bytes).split("\n"):
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(entry := json.loads(line, strict=False), dict):
                yield entry


def first_entries(path: Path) -> list[JsonObject]:
    """A first message with images may be longer than the opening."""
    return list(entries(path, OPENING_BYTES)) or list(entries(path, 32 * OPENING_BYTES))


def seconds(stamp: object) -> float:
    """From ISO 8601 or milliseconds; 0 from anything else."""
    with contextlib.suppress(ValueError, OverflowError, OSError):
        at = stamp / 1000 if isinstance(stamp, int | float) else datetime.fromisoformat(str(stamp)).timestamp()
        return at if 0 < at < LATEST else 0
    return 0


def tokens(value: object, *path: str) -> int:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if type(value) is int and 0 < value < MOST_TOKENS else 0


def said(text: str, role: str = "user") -> JsonObject:
    return {"role": role, "content": [{"type": "text", "text": text}]}
