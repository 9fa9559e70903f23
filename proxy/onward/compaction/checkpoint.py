"""Checkpoints, which are the stored decisions about how to show a prefix of a history.

A checkpoint holds every text that it puts into a view, so it renders the same bytes whatever the tokenizer, the
settings or the release. That keeps the provider's prompt cache warm from one call to the next.

The field names and enum values in this module are a stored format. That is why a few fields have names that the rest of
the code does not use: `link` is a prefix hash, `fold` is where the tail starts, and `weight` is a size.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol, TypeVar

from onward.history.history import EMPTY_PREFIX_HASH, History, Size
from onward.history.pairing import PartPosition

ZERO_SIZE = Size()
# A checkpoint made for less than this share of a call's budget is passed over, so that a larger model sees more.
# Output caps alone move a budget by at most a quarter, and so never cause that.
MIN_BUDGET_SHARE = 0.6


class Action(StrEnum):
    """A remedy that a checkpoint applied.

    Attributes:
        EVICT: Images were removed.
        CLIP: The newest step was shortened, because it could not fit.
        PRUNE: Old tool results were shortened.
        COMPACT: A prefix was replaced with a handoff.
        RECALL: Hidden text or memories were brought into the view.
        UNSIGN: Only signed reasoning or citations that had become invalid were removed.
    """

    EVICT = "evict"
    CLIP = "clip"
    PRUNE = "prune"
    COMPACT = "compact"
    RECALL = "recall"
    UNSIGN = "unsign"


class Trigger(StrEnum):
    """Why a checkpoint was made.

    Attributes:
        THRESHOLD: The view grew towards its budget.
        LARGE_RESULT: One step was too large.
        MODEL_SWITCH: The session moved to another model.
        CONTEXT_ERROR: The provider rejected a view as too long.
        PAYLOAD: The view had too many bytes or images.
        MANUAL: The user asked for a compaction.
        LATE_SUMMARY: A summary arrived for a handoff that had been made without one.
        USER_MESSAGE: A new message led to a recall.
        REFUSAL: The provider rejected a view for its form.
        SAVING: A compaction lowers the bill.
    """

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
    """How a message in the view differs from the client's.

    Attributes:
        parts: By the index of a part, the text to show in its place, or None to leave the part out.
        appended: Text to add at the end of the message.
        saved: How much smaller the edit makes the message. It is negative if the edit adds text.
        trimmed: The keys of `parts` whose replacements still hold content, which a later prune may clear.
        is_detached: Whether the message is shown without its citations or its id, which would tie it to content that
            the view lacks.
    """

    parts: Mapping[int, str | None] = field(default_factory=dict)
    appended: str = ""
    saved: Size = ZERO_SIZE
    trimmed: tuple[int, ...] = ()
    is_detached: bool = False


@dataclass(frozen=True, slots=True)
class HandoffSection:
    """One section of a handoff: its name, its whole text, and that text's tokens."""

    name: str
    text: str
    tokens: int


@dataclass(frozen=True, slots=True, eq=False)
class Handoff:
    """The one user message that replaces the compacted prefix of a history.

    Attributes:
        sections: The message's text, in reading order.
        images: The positions of the current request's attachments, which the message carries after its text.
        weight: The size of the whole message.
        summarised: The number of messages that the handoff's summary covers.
        makeshift: Whether the handoff was made without an up-to-date summary, and is to be replaced once there is one.
        kept: The positions of the sticky parts, which are compacted parts that stay in front of the handoff.
        is_recorded: Whether the action log holds all that matters of the messages that the summary does not cover.
        gives_reasons: Whether, in those messages, the model said enough for the action log to tell why it acted.
        omitted_pins: The positions of the pinned parts that are obsolete, or that `kept` already shows.
    """

    sections: tuple[HandoffSection, ...]
    images: tuple[PartPosition, ...] = ()
    weight: Size = ZERO_SIZE
    summarised: int = 0
    makeshift: bool = False
    kept: tuple[PartPosition, ...] = ()
    is_recorded: bool = False
    gives_reasons: bool = False
    omitted_pins: tuple[PartPosition, ...] = ()

    @property
    def text(self) -> str:
        """The text of all sections, as it is sent."""
        return "\n\n".join(section.text for section in self.sections)


class Treatment(StrEnum):
    """What a checkpoint did with a message."""

    KEPT = "kept"
    SHORTENED = "shortened"
    COMPACTED = "folded"
    RECALLED = "recalled"


@dataclass(frozen=True, slots=True)
class MessageTreatment:
    """What a checkpoint did with one message, for the inspector to show.

    Attributes:
        index: The message's index in the history.
        treatment: What was done with the message.
        role: The message's role.
        tool: The names of the tools that the message calls or answers.
        subject: The path or the command of the first of those tool calls.
        tokens: The message's size in the history.
        shown: The message's size in the view.
    """

    index: int
    treatment: Treatment
    role: str
    tool: str
    subject: str
    tokens: int
    shown: int


@dataclass(frozen=True, slots=True, eq=False)
class Checkpoint:
    """How to show any history that begins with the `length` messages whose prefix hash is `link`.

    The first `fold` messages give way to the handoff, later messages are shown with their edits, and whatever has
    arrived since is shown as it is. Each checkpoint is complete in itself, and does not need the one before it.

    Attributes:
        id: The checkpoint's id, or empty for a draft.
        length: The number of messages that the history had when the checkpoint was made.
        link: The prefix hash of those messages.
        budget: The token budget that the checkpoint was made for, or 0 if none was known.
        fold: The number of messages that the handoff replaces, which is the index at which the tail starts.
        handoff: The message that replaces them, or None if the checkpoint only edits messages.
        edits: The edits of the remaining messages, by index.
        actions: The remedies that this checkpoint added to the one before it.
        trigger: Why the checkpoint was made.
        tokens_before: The size of the view before this checkpoint.
        tokens_after: The size of the view with this checkpoint.
        caution: The `SafeMode` that a provider's rejection of an earlier view led to. Later checkpoints inherit it.
        recalled: The tokens that the checkpoint quotes back from each hidden message, by index.
        contents: What was done with each message, for people to read. It is empty in format version 1.
    """

    id: str = ""
    length: int = 0
    link: bytes = EMPTY_PREFIX_HASH
    budget: int = 0
    fold: int = 0
    handoff: Handoff | None = None
    edits: Mapping[int, MessageEdit] = field(default_factory=dict)
    actions: tuple[Action, ...] = ()
    trigger: Trigger = Trigger.THRESHOLD
    tokens_before: int = 0
    tokens_after: int = 0
    caution: str = ""
    recalled: Mapping[int, int] = field(default_factory=dict)
    contents: tuple[MessageTreatment, ...] = ()

    @property
    def summarised(self) -> int:
        """The number of messages that the handoff's summary covers."""
        return self.handoff.summarised if self.handoff else 0

    @property
    def changes_messages(self) -> bool:
        """Whether the view differs from the history."""
        return bool(self.handoff or self.edits)

    def replaced_parts(self, index: int) -> Mapping[int, str | None]:
        """Return the replacements for the parts of `messages[index]`, by the index of the part."""
        return self.edits[index].parts if index in self.edits else {}

    def shows_unchanged(self, index: int, part_indices: Iterable[int]) -> bool:
        """Return whether the view shows all these parts of `messages[index]` as the client sent them."""
        return index >= self.fold and self.replaced_parts(index).keys().isdisjoint(part_indices)


EMPTY_CHECKPOINT = Checkpoint()


@dataclass(frozen=True, slots=True)
class CheckpointRef:
    """The few fields of a stored checkpoint that it takes to choose it, without loading its texts."""

    id: str
    length: int
    link: bytes
    budget: int

    def suits(self, budget: int) -> bool:
        """Return whether the checkpoint was made for a budget that is not much smaller than this one."""
        return not self.budget or self.budget >= MIN_BUDGET_SHARE * budget


@dataclass(frozen=True, slots=True)
class Summary:
    """A text that covers the first `length` messages of a history, whose prefix hash is `link`."""

    length: int
    link: bytes
    text: str


class PrefixRecord(Protocol):
    """A stored record that belongs to a prefix of a history."""

    @property
    def length(self) -> int:
        """The number of messages in the prefix."""

    @property
    def link(self) -> bytes:
        """The prefix hash of those messages."""


Record = TypeVar("Record", bound=PrefixRecord)


def find_longest_match(oldest_first: Iterable[Record], history: History) -> Record | None:
    """Return the record for the longest prefix that `history` begins with. Of equally long ones, return the newest.

    A history that was rewound, edited or forked simply matches an earlier record, so none of those needs special code.
    """
    best: Record | None = None
    for record in oldest_first:
        is_long_enough = best is None or record.length >= best.length
        if is_long_enough and history.begins_with(record.length, record.link):
            best = record
    return best
