"""A substitute for `planner.draft_plan` that reads only the sizes of messages, and not their text.

The policy decides as it always does. No prune is tried, and a compaction leaves an empty handoff of the usual size. The
resulting views are used to estimate costs, and are never sent.
"""

from __future__ import annotations

from bisect import bisect_left

from onward.compaction.checkpoint import Action, Checkpoint, Handoff
from onward.compaction.context import PlanContext
from onward.compaction.measurements import estimate_compacted_tokens, measure_view
from onward.compaction.planner import Plan
from onward.compaction.policy import PruneAttempt, SummaryNeed, decide
from onward.history.history import Size

# About as many steps as an action log holds without losing anything that matters.
MAX_LOGGED_STEPS = 100


def draft_by_size(context: PlanContext) -> Plan:
    """Return a plan whose view has about the size that a real plan's would have."""
    history = context.history
    measured = measure_view(context, context.checkpoint, estimates_prunes=False)
    failed_prunes: dict[PruneAttempt, bool] = {}
    decision = decide(measured, failed_prunes)
    while decision.prune:
        failed_prunes[decision.prune] = False
        decision = decide(measured, failed_prunes)

    tokens_after = estimate_compacted_tokens(context, context.checkpoint)
    if not decision.compact or decision.need is SummaryNeed.NOW or tokens_after >= measured.view_tokens:
        return Plan(need=decision.need)

    tail_start = history.newest_step_start
    tail_tokens = history.size_between(tail_start, len(history)).tokens
    unsummarised_steps = len(history.step_starts) - bisect_left(history.step_starts, context.summarised_length)
    handoff = Handoff(
        sections=(),
        weight=Size(max(0, tokens_after - tail_tokens)),
        summarised=context.summarised_length,
        makeshift=unsummarised_steps > MAX_LOGGED_STEPS and context.pricing is not None,
    )
    checkpoint = Checkpoint(
        length=len(history),
        link=history.prefix_hash,
        fold=tail_start,
        handoff=handoff,
        actions=(Action.COMPACT,),
        trigger=decision.compact,
    )
    return Plan(checkpoint, decision.need)
