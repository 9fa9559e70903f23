"""Decides when to prune, compact or summarise. `decide` is a pure function of a few numbers.

Every new checkpoint makes the provider cache the view afresh, so it is better to act seldom and free a lot. A prune
needs no model, and is tried first. A compaction needs a summary, which is started a few steps early so that it is ready
in time. If the summary is late, calls go on while the view fits, then prune what they can, and wait for the summary
only if the handoff's action log would lose something that matters.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from onward.compaction.checkpoint import Trigger
from onward.compaction.context import SummaryMode, ViewBudget
from onward.compaction.economics import CachePricing, checkpoint_pays
from onward.compaction.pruning.prune import PROTECTED_STEPS

# The thresholds are shares of the budget's target. A checkpoint leaves about half of the target in use, so the view can
# grow by a third of the target between compactions.
COMPACT_AT = 0.85  # This leaves space for a few ordinary steps, should the summary be late.
PRUNE_AT = 0.65  # Nothing is done to a smaller view.
# A prune that frees this share is worth a cache miss at once.
WORTHWHILE_PRUNE_SHARE = 0.35
# When a compaction is due, a prune that leaves no more than this share will do instead.
MAX_SHARE_AFTER_PRUNE = 0.5
# A compaction that would replace less than this share is not worth a cache miss.
MIN_COMPACTED_SHARE = 0.2
# Tokens. A summary, with the rest of a handoff around it, would take about as much as it replaced.
MIN_MANUAL_TOKENS = 1200
# Scales the thresholds of a cost-capped budget, whose checkpoints quote no files and therefore start smaller.
COST_CAPPED_SCALE = 0.8
# A share of the view. A prune costs nothing once the cache has expired, but it does lose detail.
MIN_COLD_PRUNE_SHARE = 0.1
# A summary takes about this many steps, so it is started when the view would reach COMPACT_AT within them.
SUMMARY_LEAD_STEPS = 4
# A prune that stands in for a late summary must leave space for this many steps.
HEADROOM_STEPS = 2


@dataclass(frozen=True, slots=True)
class CostOutlook:
    """The further figures that the policy `save` needs to tell whether a compaction lowers the bill.

    Attributes:
        pricing: The provider's prices.
        tokens_after: The size of the view that a compaction would leave.
        growth: The average size of a step, over the longer run.
        steps: The number of steps in the history.
    """

    pricing: CachePricing
    tokens_after: int
    growth: float
    steps: int

    def compaction_pays(self, view_tokens: int, needs_summary: bool) -> bool:
        """Return whether compacting a view of this size lowers the bill."""
        return checkpoint_pays(self.pricing, view_tokens, self.tokens_after, self.growth, self.steps, needs_summary)


@dataclass(frozen=True, slots=True)
class PolicyInput:
    """All that the policy knows about a view. `measurements.measure_view` builds it.

    Attributes:
        budget: The limits on the view.
        view_tokens: The size of the view, without the system messages.
        newest_step_tokens: The size of the newest step.
        growth: The average size of a recent step.
        compactable_tokens: What a compaction could take out of the view.
        unsummarised_tokens: The part of the history that no summary covers, less the newest step and the user's
            current request.
        estimate_prune: Returns the tokens that a prune would free if it left so many of the newest steps whole. Its
            first use reads the whole view, so the policy asks only where the answer matters.
        has_steps: The history holds at least one reply.
        request_fits: The user's current request would fit the budget by itself.
        has_fresh_summary: A summary ends close enough to the newest step for a compaction to use it.
        lacks_summary: The handoff was made without a summary, and a summary could now be had.
        summary_mode: How a summary can be obtained.
        may_wait: The call may still wait for a summary.
        forced_trigger: The reason to compact now, however full the view is.
        outlook: None under the policy `fit`, which acts only to stay inside the window.
    """

    budget: ViewBudget
    view_tokens: int
    newest_step_tokens: int
    growth: float
    compactable_tokens: int
    unsummarised_tokens: int
    estimate_prune: Callable[[int], int]
    has_steps: bool
    request_fits: bool
    has_fresh_summary: bool
    lacks_summary: bool
    summary_mode: SummaryMode
    may_wait: bool
    forced_trigger: Trigger | None
    outlook: CostOutlook | None = None


class SummaryNeed(Enum):
    """What the driver has to do about a summary."""

    NONE = auto()
    SOON = auto()  # Start a summary, and send the view without waiting.
    NOW = auto()  # Wait for a summary and plan again, unless the handoff's action log holds all that matters.


@dataclass(frozen=True, slots=True)
class PruneAttempt:
    """A prune that the policy wants tried.

    Attributes:
        protected_steps: How many of the newest steps the prune leaves whole.
        target_tokens: The prune is kept only if it brings the view down to this size.
        avoids_waiting: Its only purpose is to make the view fit until the summary arrives.
    """

    protected_steps: int
    target_tokens: int
    avoids_waiting: bool = False


@dataclass(frozen=True, slots=True)
class Decision:
    """The policy's answer.

    Attributes:
        prune: A prune to try, after which the policy must be asked again.
        compact: The reason to compact, if there is one.
        need: What to do about a summary.
    """

    prune: PruneAttempt | None = None
    compact: Trigger | None = None
    need: SummaryNeed = SummaryNeed.NONE


def threshold_tokens(budget: ViewBudget, share: float) -> int:
    """Return the size at which a view reaches a threshold such as PRUNE_AT."""
    if budget.is_cost_capped:
        share *= COST_CAPPED_SCALE
    return budget.share_of_target(share)


def min_manual_tokens(target: int) -> int:
    """Return how much must precede the newest step for a manual compaction to be tried, given the budget's target."""
    return min(MIN_MANUAL_TOKENS, int(MIN_COMPACTED_SHARE * target))


def decide(view: PolicyInput, tried: Mapping[PruneAttempt, bool]) -> Decision:
    """Choose the cheapest action that is enough.

    `tried` holds the prunes that were already tried for this call, and whether each reached its target.
    """
    if any(succeeded and attempt.avoids_waiting for attempt, succeeded in tried.items()):
        return Decision(need=SummaryNeed.SOON)
    if not tried and _is_pruning_enough(view):
        return Decision(prune=PruneAttempt(PROTECTED_STEPS, threshold_tokens(view.budget, COMPACT_AT)))

    trigger = _find_compaction_trigger(view)
    need = _find_summary_need(view, trigger)
    if need is SummaryNeed.NONE:
        if view.outlook and trigger is None:
            return _decide_by_cost(view, view.outlook, has_pruned=bool(tried))
        return Decision(compact=trigger)
    if need is SummaryNeed.SOON:
        return Decision(need=need)

    for attempt in _prunes_that_avoid_waiting(view):
        if attempt not in tried:
            return Decision(prune=attempt)
    return Decision(compact=trigger, need=SummaryNeed.NOW if view.may_wait else SummaryNeed.SOON)


def _decide_by_cost(view: PolicyInput, outlook: CostOutlook, has_pruned: bool) -> Decision:
    """Choose what to do only because it lowers the bill. The view already fits, so no call waits for a summary."""
    needs_summary = view.summary_mode is not SummaryMode.UNAVAILABLE and not view.has_fresh_summary
    would_wait = needs_summary and view.summary_mode is SummaryMode.BLOCKING
    expected_saving = view.view_tokens - outlook.tokens_after
    can_compact = view.compactable_tokens >= expected_saving / 2 and not would_wait
    if can_compact and not needs_summary and outlook.compaction_pays(view.view_tokens, needs_summary=False):
        return Decision(compact=Trigger.SAVING)

    frees_enough = view.estimate_prune(PROTECTED_STEPS) >= MIN_COLD_PRUNE_SHARE * view.view_tokens
    if outlook.pricing.is_cold and not has_pruned and expected_saving > 0 and frees_enough:
        return Decision(prune=PruneAttempt(PROTECTED_STEPS, view.view_tokens))

    # By the time that a summary arrives, this call will have filled the cache again.
    warm = replace(outlook, pricing=replace(outlook.pricing, is_cold=False))
    if can_compact and warm.compaction_pays(view.view_tokens, needs_summary):
        return Decision(need=SummaryNeed.SOON)
    return Decision()


def _is_pruning_enough(view: PolicyInput) -> bool:
    """Return whether a prune would free so much that no compaction is needed."""
    budget = view.budget
    # A fresh summary has been paid for, so the compaction that uses it is better than a prune.
    if view.forced_trigger or view.has_fresh_summary or view.view_tokens <= threshold_tokens(budget, PRUNE_AT):
        return False
    required = budget.share_of_target(WORTHWHILE_PRUNE_SHARE)
    excess = view.view_tokens - threshold_tokens(budget, COMPACT_AT)
    if excess > 0:
        required = min(required, view.view_tokens - threshold_tokens(budget, MAX_SHARE_AFTER_PRUNE))
    return view.estimate_prune(PROTECTED_STEPS) >= max(required, excess)


def _prunes_that_avoid_waiting(view: PolicyInput) -> Iterator[PruneAttempt]:
    """Yield the prunes that would make the view fit without a summary, mildest first."""
    if view.forced_trigger or view.summary_mode is not SummaryMode.BACKGROUND:
        return
    headroom = int(min(HEADROOM_STEPS * view.growth, view.budget.share_of_target(1 - COMPACT_AT)))
    target_tokens = view.budget.limit - headroom
    for protected_steps in (PROTECTED_STEPS, 1):
        if view.view_tokens - view.estimate_prune(protected_steps) <= target_tokens:
            yield PruneAttempt(protected_steps, target_tokens, avoids_waiting=True)


def _find_compaction_trigger(view: PolicyInput) -> Trigger | None:
    """Return the reason why the view must be compacted, or None if it need not be."""
    budget = view.budget
    is_over_limit = view.view_tokens > budget.limit
    if view.forced_trigger:
        return view.forced_trigger if view.has_steps or is_over_limit else None
    if is_over_limit:
        fitted_before_newest_step = view.view_tokens - view.newest_step_tokens <= COMPACT_AT * budget.limit
        return Trigger.LARGE_RESULT if fitted_before_newest_step else Trigger.THRESHOLD
    # In front of one large step, a compaction would only have to be repeated on the next call.
    frees_enough = view.compactable_tokens >= max(budget.share_of_target(MIN_COMPACTED_SHARE), view.newest_step_tokens)
    if view.view_tokens > threshold_tokens(budget, COMPACT_AT) and frees_enough:
        return Trigger.THRESHOLD
    if view.lacks_summary and view.has_fresh_summary:
        return Trigger.LATE_SUMMARY
    return None


def _find_summary_need(view: PolicyInput, trigger: Trigger | None) -> SummaryNeed:
    """Return whether a summary is needed, and how urgently."""
    if view.summary_mode is SummaryMode.UNAVAILABLE:
        return SummaryNeed.NONE
    if trigger is Trigger.MANUAL:
        return SummaryNeed.NOW
    has_little_to_summarise = view.unsummarised_tokens < view.budget.share_of_target(MIN_COMPACTED_SHARE)
    if view.has_fresh_summary or has_little_to_summarise or not view.request_fits:
        return SummaryNeed.NONE
    runs_in_background = view.summary_mode is SummaryMode.BACKGROUND
    if trigger:
        can_go_on = runs_in_background and not view.forced_trigger and view.view_tokens <= view.budget.limit
        return SummaryNeed.SOON if can_go_on else SummaryNeed.NOW
    if runs_in_background and (view.lacks_summary or _is_compaction_near(view)):
        return SummaryNeed.SOON
    return SummaryNeed.NONE


def _is_compaction_near(view: PolicyInput) -> bool:
    """Return whether a compaction is a few steps away at the recent rate of growth, and no prune will put it off."""
    budget = view.budget
    if view.view_tokens <= threshold_tokens(budget, PRUNE_AT):
        return False
    if view.estimate_prune(0) >= budget.share_of_target(WORTHWHILE_PRUNE_SHARE):
        return False
    prunable = view.estimate_prune(PROTECTED_STEPS)
    frees_much = prunable >= budget.share_of_target(COMPACT_AT - MAX_SHARE_AFTER_PRUNE) // 2
    if frees_much and view.view_tokens - prunable <= threshold_tokens(budget, MAX_SHARE_AFTER_PRUNE):
        return False
    # All the steps that follow a summary stay in the view, and a tiny budget has space for few.
    lead_steps = 1 if budget.is_tiny else SUMMARY_LEAD_STEPS
    return view.view_tokens + lead_steps * view.growth > threshold_tokens(budget, COMPACT_AT)
