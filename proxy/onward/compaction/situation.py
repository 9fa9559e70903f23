"""Everything that the plan for one call may depend on."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from onward.compaction import layout
from onward.compaction.checkpoint import Checkpoint, Summary, Trigger
from onward.compaction.economy import Terms
from onward.conversation.history import History
from onward.conversation.message import Count
from onward.conversation.transcript import Transcript

UNLIMITED = 10**12
LEAN_TOKENS = 24_000  # in a smaller room that is half full, the next checkpoint is under twenty ordinary steps away
CRAMPED_TOKENS = 12_000  # in a smaller one, a checkpoint that left half would be followed by another within a few reads


@dataclass(frozen=True, slots=True)
class Room:
    """Limits on the view after its lead, in local tokens."""

    soft: int  # what the triggers and caps are shares of
    real: int  # what fits beside the reply
    max_size: int = UNLIMITED
    max_images: int = UNLIMITED
    spare_images: int = UNLIMITED  # besides the current request's, where each costs far more than we count
    working: int = UNLIMITED  # what a checkpoint is sized for, where that is less than `soft`

    @property
    def is_lean(self) -> bool:
        """Whether `max_context` has made it so small, to save money, that keeping files would defeat that."""
        return self.soft < min(self.real, LEAN_TOKENS)

    @property
    def is_cramped(self) -> bool:
        return self.soft < CRAMPED_TOKENS

    @property
    def holds_files(self) -> bool:
        return not (self.is_lean or self.is_cramped)

    def share(self, fraction: float) -> int:
        return int(fraction * self.soft)


class Summaries(Enum):
    """How a summary can be had for this call."""

    NONE = auto()  # off, suppressed, or already waited for
    BACKGROUND = auto()
    BLOCKING = auto()  # only by waiting: the server has one slot, or no steps are kept to bridge the delay


@dataclass(frozen=True, slots=True)
class Situation:
    transcript: Transcript
    checkpoint: Checkpoint  # the best stored one
    room: Room
    keep_recent: float = 0.1
    forced: Trigger | None = None  # compact now
    summary: Summary | None = None  # the best stored one
    summaries: Summaries = Summaries.NONE
    may_wait: bool = True
    unsign: bool = False  # signed reasoning was written behind a view that is no longer used
    keeps_reasoning: bool = False  # the provider demands it back, and does not bind it to the prefix
    supplied: str = ""  # state that the client put
    memories: tuple[str, ...] = ()
    terms: Terms | None = None  # with these, a checkpoint is also made whenever it pays

    @property
    def history(self) -> History:
        return self.transcript.history

    @property
    def count(self) -> Count:
        return self.transcript.count

    def share(self, fraction: float) -> int:
        """Of the room that a checkpoint is sized for."""
        return int(fraction * min(self.room.soft, self.room.working))

    def used(self, checkpoint: Checkpoint) -> int:
        return layout.weight(self.history, checkpoint).tokens

    def tokens_from(self, checkpoint: Checkpoint, start: int) -> int:
        return layout.weight_from(self.history, checkpoint, start).tokens

    def shown(self, checkpoint: Checkpoint) -> str:
        """All the text of the view after the lead."""
        kept = enumerate(self.history.messages[checkpoint.fold :], checkpoint.fold)
        texts = [layout.shown_text(message, checkpoint.edits.get(index)) for index, message in kept]
        return "\n".join([checkpoint.handoff.text if checkpoint.handoff else "", *texts])
