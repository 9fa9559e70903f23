"""Everything that the plan for one call may depend on."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction import layout
from onward.compaction.checkpoint import Checkpoint, Summary, Trigger
from onward.compaction.economics import CachePricing
from onward.compaction.recall.index import SearchIndex
from onward.history.history import History, Size
from onward.history.message import TokenCounter

UNLIMITED = 10**12
LEAN_TOKENS = 24_000  # in a smaller room that is half full, the next checkpoint is under twenty ordinary steps away
CRAMPED_TOKENS = 12_000  # in a smaller one, a checkpoint that left half would be followed by another within a few reads


@dataclass(frozen=True, slots=True)
class ViewBudget:
    """Limits on the view after its lead, in tokens by our own count.

    There are two sizes. `soft` is the budget less the system prompt and tools, lowered by `max_context`: a view may
    pass it for a while. `real` comes from the window alone, less a margin for error: a larger view does not fit.
    """

    target: int  # what the triggers and caps are shares of
    limit: int  # what fits beside the reply
    max_bytes: int = UNLIMITED  # bytes
    max_images: int = UNLIMITED
    spare_images: int = UNLIMITED  # to keep besides the current request's, once images have caused a context error
    working_size: int = UNLIMITED  # what a checkpoint is sized for, where that is less than `soft`

    def allows_payload(self, weight: Size) -> bool:
        """Whether it is within the limits on bytes and images."""
        return weight.wire_bytes <= self.max_bytes and weight.images <= self.max_images

    @property
    def is_cost_capped(self) -> bool:
        """Whether `max_context` has made it so small, to save money, that keeping files would defeat that."""
        return self.target < min(self.limit, LEAN_TOKENS)

    @property
    def is_tiny(self) -> bool:
        return self.target < CRAMPED_TOKENS

    @property
    def has_space_for_files(self) -> bool:
        return not (self.is_cost_capped or self.is_tiny)

    def share_of_target(self, fraction: float) -> int:
        return int(fraction * self.target)


class SummaryMode(Enum):
    """How a summary can be had for this call."""

    UNAVAILABLE = auto()  # off, suppressed, or already waited for
    BACKGROUND = auto()
    BLOCKING = auto()  # only by waiting: the server has one slot, or no steps are kept to bridge the delay


@dataclass(slots=True)
class PlanContext:
    analysis: AnalyzedHistory
    checkpoint: Checkpoint  # the best stored one
    budget: ViewBudget
    keep_recent: float = 0.1  # the share of the room for the tail
    forced_trigger: Trigger | None = None  # compact now
    summary: Summary | None = None  # the best stored one
    summary_mode: SummaryMode = SummaryMode.UNAVAILABLE
    may_wait: bool = True  # False once this call has waited for summaries as long as it may
    drops_signed_reasoning: bool = False  # signed reasoning was written behind a view that is no longer used
    keeps_reasoning: bool = False  # the provider wants reasoning sent back, and accepts it behind any prefix
    withholds_stale_reasoning: bool = False  # the provider hides from the model all reasoning after a changed prefix
    supplied_state: str = ""  # text that the client has stored through the API, to be shown in every handoff
    recalls_unasked: bool = True
    memories: tuple[str, ...] = ()
    pricing: CachePricing | None = None  # the provider's prices, under the policy `save` only
    search_index: SearchIndex = field(default_factory=SearchIndex)  # of this history, as far as it has been searched

    @property
    def history(self) -> History:
        return self.analysis.history

    @property
    def count_tokens(self) -> TokenCounter:
        return self.analysis.count_tokens

    def share_of_working_size(self, fraction: float) -> int:
        """Tokens, of the room that a checkpoint is sized for. Under `save` that is less than `Room.share` gives."""
        return int(fraction * min(self.budget.target, self.budget.working_size))

    def view_tokens(self, checkpoint: Checkpoint) -> int:
        """The tokens of the view after the lead."""
        return layout.view_size(self.history, checkpoint).tokens

    def tokens_from(self, checkpoint: Checkpoint, start: int) -> int:
        return layout.view_size_from(self.history, checkpoint, start).tokens

    def view_text(self, checkpoint: Checkpoint) -> str:
        """All the text of the view after the lead."""
        kept = enumerate(self.history.messages[checkpoint.fold :], checkpoint.fold)
        texts = [layout.visible_text(message, checkpoint.edits.get(index)) for index, message in kept]
        return "\n".join([checkpoint.handoff.text if checkpoint.handoff else "", *texts])


# What a provider's refusal of a view has taught about a conversation.


class SafeMode(StrEnum):
    """The values of `Checkpoint.caution`, which are stored."""

    NONE = ""
    KEEP_REASONING = "reasoning"  # the provider wants it back, so none is dropped
    NO_EDITS = "all"  # messages are left as they are, or folded whole
    STATELESS = "stateless"  # the same, and not even state is carried across a fold
