"""Everything that the plan for one call may depend on."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from onward.compaction import layout
from onward.compaction.checkpoint import Checkpoint, Summary, Trigger
from onward.compaction.economy import Terms
from onward.recall.index import Index
from onward.transcript.history import History, Weight
from onward.transcript.message import Count
from onward.transcript.transcript import Transcript

UNLIMITED = 10**12
LEAN_TOKENS = 24_000  # in a smaller room that is half full, the next checkpoint is under twenty ordinary steps away
CRAMPED_TOKENS = 12_000  # in a smaller one, a checkpoint that left half would be followed by another within a few reads


@dataclass(frozen=True, slots=True)
class Room:
    """Limits on the view after its lead, in tokens by our own count.

    There are two sizes. `soft` is the budget less the system prompt and tools, lowered by `max_context`: a view may
    pass it for a while. `real` comes from the window alone, less a margin for error: a larger view does not fit.
    """

    soft: int  # what the triggers and caps are shares of
    real: int  # what fits beside the reply
    max_size: int = UNLIMITED  # bytes
    max_images: int = UNLIMITED
    spare_images: int = UNLIMITED  # to keep besides the current request's, once images have caused a context error
    working: int = UNLIMITED  # what a checkpoint is sized for, where that is less than `soft`

    def bears(self, weight: Weight) -> bool:
        """Whether it is within the limits on bytes and images."""
        return weight.size <= self.max_size and weight.images <= self.max_images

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


@dataclass(slots=True)
class Situation:
    transcript: Transcript
    checkpoint: Checkpoint  # the best stored one
    room: Room
    keep_recent: float = 0.1  # the share of the room for the tail
    forced: Trigger | None = None  # compact now
    summary: Summary | None = None  # the best stored one
    summaries: Summaries = Summaries.NONE
    may_wait: bool = True  # False once this call has waited for summaries as long as it may
    unsign: bool = False  # signed reasoning was written behind a view that is no longer used
    keeps_reasoning: bool = False  # the provider wants reasoning sent back, and accepts it behind any prefix
    withholds_stale_reasoning: bool = False  # the provider hides from the model all reasoning after a changed prefix
    supplied: str = ""  # text that the client has stored through the API, to be shown in every handoff
    recalls_unasked: bool = True
    memories: tuple[str, ...] = ()
    terms: Terms | None = None  # the provider's prices, under the policy `save` only
    index: Index = field(default_factory=Index)  # of this history, as far as it has been searched

    @property
    def history(self) -> History:
        return self.transcript.history

    @property
    def count(self) -> Count:
        return self.transcript.count

    def share(self, fraction: float) -> int:
        """Tokens, of the room that a checkpoint is sized for. Under `save` that is less than `Room.share` gives."""
        return int(fraction * min(self.room.soft, self.room.working))

    def used(self, checkpoint: Checkpoint) -> int:
        """The tokens of the view after the lead."""
        return layout.weight(self.history, checkpoint).tokens

    def tokens_from(self, checkpoint: Checkpoint, start: int) -> int:
        return layout.weight_from(self.history, checkpoint, start).tokens

    def shown(self, checkpoint: Checkpoint) -> str:
        """All the text of the view after the lead."""
        kept = enumerate(self.history.messages[checkpoint.fold :], checkpoint.fold)
        texts = [layout.shown_text(message, checkpoint.edits.get(index)) for index, message in kept]
        return "\n".join([checkpoint.handoff.text if checkpoint.handoff else "", *texts])
