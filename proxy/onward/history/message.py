"""One message, as every wire format is read.

A dialect flattens a wire message into parts. A tool result is a RESULT part followed by its content: TEXT and
IMAGE parts that carry the same `call_id`. Checkpoints name parts by their position, so the order in which a
dialect lists them is a stored format.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Concatenate, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")
TokenCounter = Callable[[str], int]  # text to tokens
ANY_STORED_ITEM = "*"  # the `gives` of an `item_reference`: only the provider knows which call or result it stands for
BY_POSITION = "#"  # in `cites` and `citable_as`: a source that is cited by its position among those in the request
# Values of `Part.name`:
REASONING_ITEM = "reasoning"  # a THOUGHT that is a whole message of its own. Its `gives` is its id, if it has one.
PROVIDER_SUMMARY = "compaction"  # a PINNED compaction by the provider, which may or may not read what precedes it
FAILED_COMPACTION = "failed_compaction"  # a PINNED compaction that has no effect


class Role(StrEnum):
    SYSTEM = "system"
    USER = "user"  # may also hold results
    ASSISTANT = "assistant"
    TOOL = "tool"  # holds nothing but results


class PartKind(StrEnum):
    TEXT = "text"
    IMAGE = "image"  # or another binary attachment
    TOOL_CALL = "call"  # `text` is the arguments: JSON as a rule, free text for some tools
    TOOL_RESULT = "result"
    REASONING = "thought"
    SIGNED_REASONING = "signed"  # reasoning that is valid only behind the exact prefix that it was written after
    OPAQUE = "opaque"  # not understood, carried along
    PINNED = "pinned"  # never folded: tool definitions, a provider's own compaction
    CLOSING = "closing"  # asks the provider for something, and must end the request
    RESET = "reset"  # pinned, and the provider ignores everything before it
    CONFIG = "state"  # acts from its place onward, as a tool that was found does. Its `gives` names what it sets.


class Timing(StrEnum):
    """When a call must be answered, and when a result may come."""

    IMMEDIATE = "prompt"  # once, directly after the call
    OPEN = "open"  # a call that may stay unanswered; a result that leaves its call open for more
    ANY_TIME = "free"  # a result that may come at any time after its call, and more than once
    UNSOLICITED = "unasked"  # a result that needs no call


@dataclass(frozen=True, slots=True)
class ConfigChange:
    """What a STATE part does to the configuration. Each key holds until a later part has the same key."""

    sets: frozenset[str] = frozenset()  # settings, and tools that it enables
    revokes: frozenset[str] = frozenset()  # tools that it disables
    defines: frozenset[str] = frozenset()  # definitions, which a later change may enable again by reference


@dataclass(frozen=True, slots=True)
class Part:
    kind: PartKind
    text: str = ""
    tokens: int = 0
    call_id: str | None = None
    name: str = ""  # of the tool, on a CALL or a RESULT that may lack its id; of the wire type, on OPAQUE or STATE
    failed: bool = False  # on a RESULT that the client flagged as an error
    wire_bytes: int = 0  # bytes on the wire, of an IMAGE
    path: tuple[str | int, ...] = ()  # where the dialect found it; means nothing outside it
    timing: Timing = Timing.IMMEDIATE
    provides_id: str = ""  # an id by which later parts may refer to it; a CALL has `call_id` for that
    requires_id: str = ""  # the id of an earlier part without which it is invalid; a RESULT has `call_id` for that
    is_required: bool = False  # on an IMAGE that only another image can replace, such as a computer tool's screenshot
    change: ConfigChange | None = None  # on a STATE part by which the client changes the configuration
    needs_reasoning: bool = False  # the provider refuses it without the reasoning items of its reply
    cites: tuple[str, ...] = ()  # the sources of its citations: URLs, or BY_POSITION
    citable_as: tuple[str, ...] = ()  # the same, on a part that holds those sources


@dataclass(frozen=True, slots=True, eq=False)
class Message:
    role: Role
    parts: tuple[Part, ...]
    digest: bytes = b""
    tokens: int = 0  # with framing
    wire_bytes: int = 0  # bytes on the wire
    continues_reply: bool = (
        False  # continues the assistant message before it, in formats that split one reply into items
    )
    cache_ttl_seconds: int = 0  # the lifetime that its prompt-cache mark asks for; 0 without one
    speaker: str = ""  # who wrote a user message, where it says: a member of a group chat, or another agent
    declared_tools: tuple[str, ...] = ()  # the names of those that it declares
    release1_digest: bytes = b""  # as the first release took it, where that differs
    memo: dict[object, Any] = field(default_factory=dict, repr=False)

    def parts_of(self, kind: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind is kind]

    @property
    def text(self) -> str:
        """What its author wrote: no results, calls or reasoning."""
        return "\n".join(part.text for part in self.parts if part.kind is PartKind.TEXT and part.call_id is None)

    def result_text(self, call_id: str | None) -> str:
        """The text of its result for one call."""
        return "\n".join(part.text for part in self.parts if part.kind is PartKind.TEXT and part.call_id == call_id)


def per_message(derive: Callable[Concatenate[Message, P], T]) -> Callable[Concatenate[Message, P], T]:
    """Computes `derive` once for each message and further arguments. The value lives as long as the message."""

    @functools.wraps(derive)
    def cached(message: Message, /, *arguments: P.args, **_: P.kwargs) -> T:
        key = (derive, *arguments)
        if key not in message.memo:
            message.memo[key] = derive(message, *arguments, **_)
        value: T = message.memo[key]
        return value

    return cached
