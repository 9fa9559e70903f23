"""Reduces a draft view to the numbers that `policy.decide` works with."""

from __future__ import annotations

from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.compaction.compact import COMPACTED_VIEW_SHARE, has_fresh_summary
from onward.compaction.context import PlanContext, SummaryMode
from onward.compaction.policy import (
    COMPACT_AT,
    PRUNE_AT,
    SUMMARY_LEAD_STEPS,
    CostOutlook,
    PolicyInput,
    threshold_tokens,
)
from onward.compaction.pruning.prune import estimate_freeable_tokens
from onward.history.history import History

# The newest steps whose average size predicts the next few.
RECENT_STEPS = 4 * SUMMARY_LEAD_STEPS
# The newest steps whose average size predicts the growth until the next checkpoint.
OUTLOOK_STEPS = 100
# A share of the budget's target. Far from a compaction, a prune is estimated again only after this much growth.
PRUNE_ESTIMATE_INTERVAL = 0.01
# What a handoff writes around the user's current request.
REQUEST_FRAME_TOKENS = 100


def measure_view(context: PlanContext, draft: Checkpoint, *, estimates_prunes: bool = True) -> PolicyInput:
    """Measure the view that `draft` gives. Without `estimates_prunes`, no text is read and nothing seems prunable."""
    history = context.history
    growth = _average_step_tokens(history, RECENT_STEPS)
    freeable_tokens: dict[int, int] = {}

    def estimate_prune(protected_steps: int) -> int:
        if not freeable_tokens and estimates_prunes and _is_prune_estimate_due(context, draft, growth):
            freeable_tokens.update(estimate_freeable_tokens(context, draft))
        return freeable_tokens.get(protected_steps, 0)

    return PolicyInput(
        budget=context.budget,
        view_tokens=context.view_tokens(draft),
        newest_step_tokens=context.tokens_from(draft, history.newest_step_start),
        growth=growth,
        compactable_tokens=_compactable_tokens(context, draft, draft.fold),
        unsummarised_tokens=_compactable_tokens(context, EMPTY_CHECKPOINT, context.summarised_length),
        estimate_prune=estimate_prune,
        has_steps=bool(history.step_starts),
        request_fits=_request_fits(context),
        has_fresh_summary=has_fresh_summary(context, draft),
        lacks_summary=lacks_summary(context, draft),
        summary_mode=context.summary_mode,
        may_wait=context.may_wait,
        forced_trigger=context.forced_trigger,
        outlook=build_cost_outlook(context, draft),
    )


def build_cost_outlook(context: PlanContext, draft: Checkpoint) -> CostOutlook | None:
    """Return the figures for the policy `save`, or None under `fit`. This is cheap enough for every call."""
    if context.pricing is None:
        return None
    return CostOutlook(
        pricing=context.pricing,
        tokens_after=estimate_compacted_tokens(context, draft),
        growth=_average_step_tokens(context.history, OUTLOOK_STEPS),
        steps=len(context.history.step_starts),
    )


def estimate_compacted_tokens(context: PlanContext, draft: Checkpoint) -> int:
    """Estimate the size of the view after a compaction.

    The current handoff shows when the user's messages alone would make that view larger than usual.
    """
    handoff_tokens = draft.handoff.weight.tokens if draft.handoff else 0
    newest_step_tokens = context.tokens_from(draft, max(context.history.newest_step_start, draft.fold))
    return max(context.share_of_working_size(COMPACTED_VIEW_SHARE), handoff_tokens + newest_step_tokens)


def lacks_summary(context: PlanContext, draft: Checkpoint) -> bool:
    """Return whether the draft's handoff was made without a summary, and a summary could now be had."""
    if not (draft.handoff and draft.handoff.makeshift):
        return False
    return context.summary_mode is SummaryMode.BACKGROUND or context.summarised_length > draft.summarised


def _is_prune_estimate_due(context: PlanContext, draft: Checkpoint, growth: float) -> bool:
    """Return whether to estimate a prune.

    Doing so reads the whole view, so it is rationed until a compaction is near.
    """
    if context.pricing and context.pricing.is_cold:
        return True
    budget = context.budget
    tokens = context.view_tokens(draft)
    if tokens <= min(threshold_tokens(budget, PRUNE_AT), budget.limit):
        return False
    if tokens + SUMMARY_LEAD_STEPS * growth > min(threshold_tokens(budget, COMPACT_AT), budget.limit):
        return True
    previous_tokens = tokens - context.tokens_from(draft, context.history.newest_step_start)
    interval = budget.share_of_target(PRUNE_ESTIMATE_INTERVAL) or 1
    return tokens // interval != previous_tokens // interval


def _average_step_tokens(history: History, steps: int) -> float:
    starts = history.step_starts[-steps:]
    if not starts:
        return 0
    return history.size_between(starts[0], len(history)).tokens / len(starts)


def _compactable_tokens(context: PlanContext, draft: Checkpoint, start: int) -> int:
    """Return the tokens from `start` up to the newest step, less the current request, which a handoff quotes whole."""
    history = context.history
    end = max(history.newest_step_start, start)
    tokens = context.tokens_from(draft, start) - context.tokens_from(draft, end)
    request_index = context.analysis.request_index
    if request_index is not None and start <= request_index < end:
        tokens -= history.messages[request_index].tokens
    return tokens


def _request_fits(context: PlanContext) -> bool:
    request = context.analysis.request_text
    available = context.budget.limit - REQUEST_FRAME_TOKENS
    if available <= 0:
        return False
    return len(request) <= available or context.count_tokens(request) <= available
