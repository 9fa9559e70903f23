"""Stored decisions about a prefix of a history. The fields of these records are a stored format.

A checkpoint holds every text that it puts into a view, so it renders the same whatever the tokenizer, the settings
or the release.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol, TypeVar

from onward.history.history import EMPTY_PREFIX_HASH, History, Size

NOTHING = Size()
# A checkpoint made for less than this share of the call's budget is passed over, so that a larger model sees more.
# Output caps alone move a budget by at most a quarter, and so never cause that.
MUCH_SMALLER = 0.6


class Action(StrEnum):
    EVICT = "evict"
    CLIP = "clip"
    PRUNE = "prune"
    COMPACT = "compact"
    RECALL = "recall"
    UNSIGN = "unsign"


class Trigger(StrEnum):
    THRESHOLD = "threshold"
    LARGE_RESULT = "large_result"
    MODEL_SWITCH = "model_switch"
    CONTEXT_ERROR = "context_error"
    PAYLOAD = "payload"
    MANUAL = "manual"
    LATE_SUMMARY = "late_summary"
    USER_MESSAGE = "user_message"
    REFUSAL = "refusal"
    SAVING = "saving"


@dataclass(frozen=True, slots=True, eq=False)
class MessageEdit:
    """How one kept message differs from the client's."""

    parts: Mapping[int, str | None] = field(default_factory=dict)  # by position: the text to show instead, or nothing
    appended: str = ""
    saved: Size = NOTHING
    trimmed: tuple[int, ...] = ()  # those of `parts` that still show their two ends
    is_detached: bool = False  # shown without what ties it to content that the view lacks: its citations, or its id


@dataclass(frozen=True, slots=True)
class HandoffSection:
    name: str
    text: str
    tokens: int


@dataclass(frozen=True, slots=True, eq=False)
class Handoff:
    sections: tuple[HandoffSection, ...]
    images: tuple[tuple[int, int], ...] = ()  # message and part of each image, or unknown block, that it carries
    weight: Size = NOTHING
    summarised: int = 0  # messages that its summary covers
    makeshift: bool = False  # made without an up-to-date summary, and to be replaced when there is one
    kept: tuple[tuple[int, int], ...] = ()  # folded parts that stay before it, such as tools that were found
    is_recorded: bool = False  # its record holds all that matters of what its summary does not cover
    gives_reasons: bool = False  # in that part, the model said enough for the record to tell why it acted
    omitted_pins: tuple[tuple[int, int], ...] = ()  # pinned parts that are obsolete, or that `kept` shows instead

    @property
    def text(self) -> str:
        return "\n\n".join(section.text for section in self.sections)


class Treatment(StrEnum):
    KEPT = "kept"
    SHORTENED = "shortened"
    COMPACTED = "folded"
    RECALLED = "recalled"


@dataclass(frozen=True, slots=True)
class MessageTreatment:
    """What a checkpoint did with one message, or with one result in it."""

    index: int  # of the message; see `conversation.references`
    treatment: Treatment
    role: str
    tool: str  # that it calls or answers
    subject: str  # that call's path or command
    tokens: int  # in the history
    shown: int  # in the view


@dataclass(frozen=True, slots=True, eq=False)
class Checkpoint:
    """How to show any history that begins with the `length` messages named by `link`.

    The first `fold` messages give way to the handoff, later ones are shown with their edits, and whatever has come
    since is shown as it is. Each checkpoint is complete in itself: none needs the one before it.
    """

    id: str = ""
    length: int = 0  # messages read to make it
    link: bytes = EMPTY_PREFIX_HASH
    budget: int = 0  # that it was made for; 0 if none was known
    fold: int = 0  # messages that the handoff replaces
    handoff: Handoff | None = None
    edits: Mapping[int, MessageEdit] = field(default_factory=dict)
    actions: tuple[Action, ...] = ()  # what it added to the checkpoint before it
    trigger: Trigger = Trigger.THRESHOLD
    tokens_before: int = 0
    tokens_after: int = 0
    caution: str = ""  # what a provider's refusal of an earlier view has taught; later checkpoints inherit it
    recalled: Mapping[int, int] = field(default_factory=dict)  # tokens that it quotes back of each hidden message
    contents: tuple[MessageTreatment, ...] = ()  # for people to read; empty in the checkpoints of format version 1

    @property
    def summarised(self) -> int:
        return self.handoff.summarised if self.handoff else 0

    @property
    def changes_messages(self) -> bool:
        return bool(self.handoff or self.edits)

    def replaced_parts(self, index: int) -> Mapping[int, str | None]:
        return self.edits[index].parts if index in self.edits else {}


EMPTY_CHECKPOINT = Checkpoint()


@dataclass(frozen=True, slots=True)
class CheckpointRef:
    """Enough of a stored checkpoint to choose it."""

    id: str
    length: int
    link: bytes
    budget: int

    def suits(self, budget: int) -> bool:
        return not self.budget or self.budget >= MUCH_SMALLER * budget


@dataclass(frozen=True, slots=True)
class Summary:
    length: int  # messages that it covers
    link: bytes
    text: str


class Prefixed(Protocol):
    """A record that belongs to a prefix of a history."""

    @property
    def length(self) -> int: ...
    @property
    def link(self) -> bytes: ...


P = TypeVar("P", bound=Prefixed)


def find_longest_match(oldest_first: Iterable[P], history: History) -> P | None:
    """The entry for the longest prefix that `history` begins with; of equal ones, the newest.

    A rewound, edited or forked history just matches an earlier entry, so none of those needs code of its own.
    """
    best: P | None = None
    for entry in oldest_first:
        if (best is None or entry.length >= best.length) and history.begins_with(entry.length, entry.link):
            best = entry
    return best
