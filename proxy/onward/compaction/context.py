"""The inputs of planning: everything that the plan for one call may depend on.

`core.planning` builds a `PlanContext` from a session and a call. Every function in this package reads that context and
nothing else, which makes planning a pure function that can run in a worker thread.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction import layout
from onward.compaction.checkpoint import Checkpoint, Summary, Trigger
from onward.compaction.economics import CachePricing
from onward.compaction.recall.index import SearchIndex
from onward.history.history import History, Size
from onward.history.message import TokenCounter

# Stands for "no limit" wherever a limit must be an integer.
UNLIMITED = 10**12
# With a smaller target, a half-full view is under twenty ordinary steps away from its next checkpoint.
COST_CAPPED_TOKENS = 24_000
# With a smaller target, a half-full view is only a few file reads away from its next checkpoint.
TINY_BUDGET_TOKENS = 12_000


@dataclass(frozen=True, slots=True)
class ViewBudget:
    """Limits on a view's messages, without the system prompt and tools. Tokens are by Onward's own count.

    Attributes:
        target: The size that thresholds are shares of. The setting `max_context` lowers it, and a view may exceed it
            for a while.
        limit: The hard limit, which is what the window leaves after the reply and a margin for error.
        max_bytes: The limit on the encoded size of the messages.
        max_images: The limit on the number of images.
        spare_images: How many images to keep besides the current request's, once images have caused a context error.
        working_size: The size that a checkpoint is made for, where that is less than `target`. The policy `save` sets
            it.
    """

    target: int
    limit: int
    max_bytes: int = UNLIMITED
    max_images: int = UNLIMITED
    spare_images: int = UNLIMITED
    working_size: int = UNLIMITED

    def allows_payload(self, size: Size) -> bool:
        """Return whether a view of this size is within the limits on bytes and images."""
        return size.wire_bytes <= self.max_bytes and size.images <= self.max_images

    @property
    def is_cost_capped(self) -> bool:
        """Whether `max_context` has made the target so small that quoting files would undo the saving."""
        return self.target < min(self.limit, COST_CAPPED_TOKENS)

    @property
    def is_tiny(self) -> bool:
        """Whether the target is so small that a few file reads fill it."""
        return self.target < TINY_BUDGET_TOKENS

    @property
    def has_space_for_files(self) -> bool:
        """Whether a handoff should quote the text of files."""
        return not (self.is_cost_capped or self.is_tiny)

    def share_of_target(self, fraction: float) -> int:
        """Return this fraction of the target, in tokens."""
        return int(fraction * self.target)


class SummaryMode(Enum):
    """How a summary can be obtained for one call."""

    UNAVAILABLE = auto()  # Summaries are off or paused, or the call has already waited for one.
    BACKGROUND = auto()  # A summary can be written while the client's calls go on.
    # The call would have to wait: the server has one slot, or views keep no tail to bridge the delay.
    BLOCKING = auto()


class SafeMode(StrEnum):
    """The restriction that a provider's rejection of an earlier view has put on a thread's later views.

    The values are stored in `Checkpoint.caution`.
    """

    NONE = ""
    KEEP_REASONING = "reasoning"  # The provider wants reasoning sent back, so none is dropped.
    NO_EDITS = "all"  # Messages are either sent exactly as they are, or all compacted.
    STATELESS = "stateless"  # As NO_EDITS, and no sticky parts are kept in front of the handoff.


@dataclass(slots=True)
class PlanContext:
    """A history, what is already stored about it, and the limits and options under which its view is planned.

    Attributes:
        analysis: The history, with its agent's profile and the token counter.
        checkpoint: The stored checkpoint that the current view is built on.
        budget: The limits on the view.
        keep_recent: The share of the budget that the tail gets.
        forced_trigger: The reason to compact now, however full the view is.
        summary: The stored summary that covers the longest prefix of the history.
        summary_mode: How a new summary can be obtained.
        may_wait: False once the call has waited for summaries as long as it may.
        drops_signed_reasoning: The history's signed reasoning followed a view that is no longer used, and is invalid.
        keeps_reasoning: The provider wants reasoning sent back, and accepts it after any prefix.
        withholds_stale_reasoning: The provider hides from the model all reasoning that follows a changed prefix.
        supplied_state: Text that the client has stored through the API, to be shown in every handoff.
        recalls_unasked: Hidden text that bears on the user's newest message is brought back automatically.
        memories: Passages of other sessions' summaries that bear on the user's request.
        pricing: The provider's prices. Only the policy `save` sets them.
        search_index: The full-text index of the history, as far as it has been built.
        is_client_compaction: The call is the agent's own request for a summary of its history.
        stable_length: How many messages the client is expected to repeat unchanged in its later calls.
        has_outgrown_action_log: An earlier plan found that more has happened since the last summary than the action
            log can hold.
        is_valid_view: Checks that a checkpoint renders to messages in an order that the API accepts.
    """

    analysis: AnalyzedHistory
    checkpoint: Checkpoint
    budget: ViewBudget
    keep_recent: float = 0.1
    forced_trigger: Trigger | None = None
    summary: Summary | None = None
    summary_mode: SummaryMode = SummaryMode.UNAVAILABLE
    may_wait: bool = True
    drops_signed_reasoning: bool = False
    keeps_reasoning: bool = False
    withholds_stale_reasoning: bool = False
    supplied_state: str = ""
    recalls_unasked: bool = True
    memories: tuple[str, ...] = ()
    pricing: CachePricing | None = None
    search_index: SearchIndex = field(default_factory=SearchIndex)
    is_client_compaction: bool = False
    stable_length: int = UNLIMITED
    has_outgrown_action_log: bool = False
    is_valid_view: Callable[[Checkpoint], bool] | None = None

    @property
    def history(self) -> History:
        """The messages that the client sent."""
        return self.analysis.history

    @property
    def count_tokens(self) -> TokenCounter:
        """The function that counts the tokens of a text."""
        return self.analysis.count_tokens

    @property
    def summarised_length(self) -> int:
        """How many messages the stored summary covers."""
        return self.summary.length if self.summary else 0

    def share_of_working_size(self, fraction: float) -> int:
        """Return this fraction of the size that a checkpoint is made for, which is below the target under `save`."""
        return int(fraction * min(self.budget.target, self.budget.working_size))

    def view_tokens(self, checkpoint: Checkpoint) -> int:
        """Return the tokens of the view that a checkpoint gives, without the system messages."""
        return layout.view_size(self.history, checkpoint).tokens

    def tokens_from(self, checkpoint: Checkpoint, start: int) -> int:
        """Return the tokens that the messages from index `start` onward take in a checkpoint's view."""
        return layout.view_size_from(self.history, checkpoint, start).tokens

    def view_text(self, checkpoint: Checkpoint) -> str:
        """Return all the text of a checkpoint's view, without the system messages."""
        texts = [checkpoint.handoff.text if checkpoint.handoff else ""]
        for index, message in enumerate(self.history.messages[checkpoint.fold :], checkpoint.fold):
            texts.append(layout.visible_text(message, checkpoint.edits.get(index)))
        return "\n".join(texts)
