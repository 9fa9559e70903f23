"""The common form that every agent's log is read into.

A session has threads, and a thread has calls. Successive calls share nearly all of their history, so messages are kept
in a tree, and each call points to the last message that it sent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from onward.adapters.base import Adapter
from onward.adapters.usage import Usage
from onward.agents.detection import Purpose
from onward.json_codec import JsonObject

MAIN_THREAD_NAME = "main"


class MessageNode:
    """A message in a tree of messages. The path from the root to a node is a history.

    A rewind or a fork gives a node a second child.

    Attributes:
        parent: The message before this one, or None for the first.
        item: The message, in the wire format of the log's adapter.
        depth: The number of messages before this one.
    """

    __slots__ = ("depth", "item", "parent")

    def __init__(self, parent: MessageNode | None, item: JsonObject) -> None:
        self.parent = parent
        self.item = item
        self.depth: int = parent.depth + 1 if parent else 0


@dataclass(slots=True)
class LoggedCall:
    """One call that an agent made to its model.

    Attributes:
        id: An id that is the same in every log that a fork or a resumed session copied the call to.
        at: The time of the call in seconds since the epoch, or 0 if it is unknown.
        model: The model that was called.
        history: The last message that the call sent, or None if the log does not have its messages.
        usage: The tokens that the provider reported, or all zero if the log has none.
        has_placeholder_usage: Whether the output count is only the placeholder that a stream opens with.
    """

    id: str
    at: float
    model: str
    history: MessageNode | None
    usage: Usage = field(default_factory=Usage)
    has_placeholder_usage: bool = False


@dataclass(slots=True)
class LoggedThread:
    """The calls of one thread, in order, and the number of `compactions` that the agent itself made in it."""

    name: str
    purpose: Purpose = Purpose.MAIN
    calls: list[LoggedCall] = field(default_factory=list)
    compactions: int = 0

    @property
    def peak_prompt_tokens(self) -> int:
        """The size of the thread's largest prompt. The thread must have a call."""
        return max(call.usage.prompt for call in self.calls)


@dataclass(slots=True)
class SessionLog:
    """One session, as an agent logged it or a user saved it.

    Attributes:
        agent: The name of the agent's profile, or empty for a saved conversation.
        path: The file that was read.
        adapter: The API in whose wire format the messages are.
        threads: The session's threads, with the main thread first.
        first_body: The first request of a saved conversation, which has a system prompt and tools but no usage.
        id: The agent's own id for the session.
        project: The directory that the agent ran in.
        lacks_history: Whether the session continues another whose log is gone.
    """

    agent: str
    path: Path
    adapter: Adapter
    threads: list[LoggedThread]
    first_body: bytes = b""
    id: str = ""
    project: str = ""
    lacks_history: bool = False


@dataclass(frozen=True, slots=True)
class LogSource:
    """A session's log that was found on the disk, and has not been read yet.

    Attributes:
        path: The file or the database that holds the log.
        changed_at: When the log last changed, in seconds since the epoch.
        read: Reads the log.
        name: A name that contains the session's id.
    """

    path: Path
    changed_at: float
    read: Callable[[], SessionLog]
    name: str


def sources_from_files(paths: Iterable[Path], read_session: Callable[[Path], SessionLog]) -> list[LogSource]:
    """Return a source for each file that holds one session."""
    files = (path for path in paths if path.is_file())
    return [LogSource(path, path.stat().st_mtime, partial(read_session, path), path.stem) for path in files]


def text_block(text: str) -> JsonObject:
    """Return a text block in the format of Anthropic's Messages API."""
    return {"type": "text", "text": text}


def make_message(role: str, blocks: list[JsonObject]) -> JsonObject:
    """Return a message in the format of Anthropic's Messages API."""
    return {"role": role, "content": blocks}


def user_text_message(text: str) -> JsonObject:
    """Return a user message with one text, in the format of Anthropic's Messages API."""
    return make_message("user", [text_block(text)])
