"""Compacts a history: chooses the *cut*, where the handoff ends and the tail begins, and sizes the handoff.

A summary is written in the background while the agent goes on, so it ends a few steps before the history does. Those
steps are the *bridge*. The tail begins with the bridge where it can, so that no step is lost between the summary and
the tail.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.context import PlanContext
from onward.compaction.economics import WORKING_FILES_TOKENS
from onward.compaction.handoff.builder import (
    count_essential_tokens,
    estimate_full_handoff_tokens,
    replace_prefix_with_handoff,
)
from onward.compaction.pruning.clipping import clip_newest_step
from onward.compaction.pruning.prune import prune
from onward.compaction.sticky_parts import count_tokens_retained_at

# These constants are shares of the tokens that a view may take.

# File excerpts are added until the compacted view has this size.
COMPACTED_VIEW_SHARE = 0.48
# A compacted view should stay under this size, so that it has space to grow.
MAX_COMPACTED_VIEW_SHARE = 0.7
# File excerpts get this much even if the view is past COMPACTED_VIEW_SHARE without them.
MIN_EXCERPTS_SHARE = 0.1
# A handoff gets this much even beside a long tail.
MIN_HANDOFF_SHARE = 0.3
# This much is kept for the summary and the snapshot even beside a large step.
MIN_NOTES_SHARE = 0.08
# A summary is fresh if no more than this lies between its end and the newest step.
MAX_BRIDGE_SHARE = 0.25
# A tail that is longer than this, because the summary ends early, is pruned.
MAX_UNPRUNED_TAIL_SHARE = 0.3
# An oversized step is clipped to this share of the hard limit.
CLIPPED_STEP_SHARE = 0.45


def compact(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Replace all but a tail of whole steps with a handoff."""
    draft, cut = _choose_tail(context, draft)
    if cut < len(context.history) and _may_lengthen_tail(context):
        # Space that the file excerpts do not need goes to a longer tail.
        view_tokens = context.share_of_working_size(COMPACTED_VIEW_SHARE)
        spare_tokens = view_tokens - estimate_full_handoff_tokens(context, draft, cut, max_excerpt_tokens=view_tokens)
        cut = min(cut, _longest_tail_within(context, draft, spare_tokens))

    compacted = _compact_at(context, draft, cut)
    handoff = compacted.handoff
    assert handoff is not None
    # When the aim is to save money, an action log that explains itself is not worth replacing with a summary.
    needs_no_summary = context.pricing is not None and handoff.is_recorded and handoff.gives_reasons
    is_provisional = not needs_no_summary and not has_fresh_summary(context, draft)
    return replace(compacted, handoff=replace(handoff, makeshift=is_provisional))


def compact_without_tail(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Replace the whole history with a handoff. No provider's ordering rules can reject a view of one message."""
    cut = len(context.history)
    available = context.budget.limit - count_tokens_retained_at(context, cut)
    max_tokens = min(context.share_of_working_size(MAX_COMPACTED_VIEW_SHARE), available)
    return replace_prefix_with_handoff(context, draft, cut, max_tokens)


def has_fresh_summary(context: PlanContext, draft: Checkpoint) -> bool:
    """Return whether a summary covers all that `draft` compacts, and ends so late that the rest can be the tail."""
    summary = context.summary
    if summary is None or summary.length < draft.fold:
        return False
    newest_step_start = context.history.newest_step_start
    if summary.length >= newest_step_start:
        return True
    bridge_tokens = context.tokens_from(draft, summary.length) - context.tokens_from(draft, newest_step_start)
    return context.keep_recent > 0 and bridge_tokens <= context.share_of_working_size(MAX_BRIDGE_SHARE)


def clip_if_oversized(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Clip the newest step if it could not fit even beside the smallest useful handoff."""
    limit = context.budget.limit
    view_tokens = context.view_tokens(draft)
    if view_tokens <= limit:
        return draft
    step_start = max(context.history.newest_step_start, draft.fold)
    step_tokens = context.tokens_from(draft, step_start)
    available = limit - min(view_tokens - step_tokens, _min_handoff_tokens(context, draft, step_start))
    if step_tokens <= available:
        return draft
    # The smaller target leaves the view space to grow, but a step with many parts may not shrink that far.
    for target_tokens in (min(available, int(CLIPPED_STEP_SHARE * limit)), available):
        clipped = clip_newest_step(context, draft, target_tokens)
        if clipped is not draft:
            return clipped
    return draft


def _may_lengthen_tail(context: PlanContext) -> bool:
    wants_small_view = context.forced_trigger is not None or context.pricing is not None
    return bool(context.keep_recent) and context.budget.has_space_for_files and not wants_small_view


def _compact_at(context: PlanContext, draft: Checkpoint, cut: int) -> Checkpoint:
    """Write the handoff for a given cut, in the space that the tail leaves."""
    budget = context.budget
    kept_tokens = context.tokens_from(draft, cut) + count_tokens_retained_at(context, cut)
    wanted_tokens = max(
        budget.share_of_target(MAX_COMPACTED_VIEW_SHARE) - kept_tokens,
        budget.share_of_target(MIN_HANDOFF_SHARE),
        _min_handoff_tokens(context, draft, cut),
    )
    max_tokens = min(wanted_tokens, budget.limit - kept_tokens)
    if not budget.has_space_for_files:
        return replace_prefix_with_handoff(context, draft, cut, max_tokens)

    target_tokens = context.share_of_working_size(COMPACTED_VIEW_SHARE) - kept_tokens
    min_excerpt_tokens = max(
        context.share_of_working_size(MIN_EXCERPTS_SHARE),
        min(budget.share_of_target(MIN_EXCERPTS_SHARE), WORKING_FILES_TOKENS),
    )
    return replace_prefix_with_handoff(context, draft, cut, max_tokens, target_tokens, min_excerpt_tokens)


def _min_handoff_tokens(context: PlanContext, draft: Checkpoint, cut: int) -> int:
    """Return the least that a useful view needs for everything before `cut`."""
    return (
        count_essential_tokens(context, draft, cut)
        + count_tokens_retained_at(context, cut)
        + context.share_of_working_size(MIN_NOTES_SHARE)
    )


def _choose_tail(context: PlanContext, draft: Checkpoint) -> tuple[Checkpoint, int]:
    """Return the draft, perhaps pruned, and the index at which the tail starts.

    The first of these tails that fits is taken: the steps from the summary's end (pruned, if they are long), the usual
    share of the budget, the newest step alone, and no tail.
    """
    cuts = _possible_cuts(context, draft)
    if not cuts:
        return draft, len(context.history)

    usual_cut = _longest_tail_within(context, draft, _usual_tail_tokens(context, draft))
    summary = context.summary
    if summary and summary.length < usual_cut and has_fresh_summary(context, draft):
        bridge_cut = max((cut for cut in cuts if cut <= summary.length), default=usual_cut)
        draft = _prune_bridge(context, draft, bridge_cut)
        if _tail_fits(context, draft, bridge_cut):
            return draft, bridge_cut
    for cut in (usual_cut, cuts[-1]):
        if _tail_fits(context, draft, cut):
            return draft, cut
    return draft, len(context.history)


def _usual_tail_tokens(context: PlanContext, draft: Checkpoint) -> float:
    # A compaction that comes early, as a manual one may, sizes its tail by the view, so that it still frees a lot.
    base_tokens = min(2 * context.view_tokens(draft), context.share_of_working_size(1))
    tokens = context.keep_recent * base_tokens
    return tokens / 2 if context.budget.is_cost_capped else tokens


def _prune_bridge(context: PlanContext, draft: Checkpoint, bridge_cut: int) -> Checkpoint:
    if context.budget.is_tiny:
        return prune(context, draft, protected_steps=1)
    if context.tokens_from(draft, bridge_cut) > context.share_of_working_size(MAX_UNPRUNED_TAIL_SHARE):
        return prune(context, draft)
    return draft


def _tail_fits(context: PlanContext, draft: Checkpoint, cut: int) -> bool:
    return context.tokens_from(draft, cut) + _min_handoff_tokens(context, draft, cut) <= context.budget.limit


def _possible_cuts(context: PlanContext, draft: Checkpoint) -> Sequence[int]:
    """Return the starts of the steps at which a tail could begin."""
    step_starts = context.history.step_starts
    earliest = max(draft.fold, context.history.first_read_index + 1)
    return step_starts[bisect_left(step_starts, earliest) :]


def _longest_tail_within(context: PlanContext, draft: Checkpoint, max_tokens: float) -> int:
    """Return the start of the longest tail within `max_tokens`. It holds the newest step even if that is larger."""
    cuts = _possible_cuts(context, draft)
    if not cuts:
        return len(context.history)
    first_fitting = bisect_left(cuts, True, key=lambda cut: context.tokens_from(draft, cut) <= max_tokens)
    return cuts[min(first_fitting, len(cuts) - 1)]
