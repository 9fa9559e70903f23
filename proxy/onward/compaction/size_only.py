"""A planner for when only sizes are known, or there is no time to read the text.

The policy decides as it always does. No prune is tried, and a compaction leaves an empty handoff of the usual size.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace

from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Action, Handoff
from onward.compaction.context import PlanContext
from onward.compaction.measurements import facts, size_after
from onward.compaction.planner import Plan
from onward.compaction.policy import Prune, SummaryNeed, decide
from onward.history.history import Size

RECORDED_STEPS = 100  # about as many as a record holds without loss


def draft_by_size(situation: PlanContext) -> Plan:
    history, before, tried = situation.history, situation.checkpoint, dict[Prune, bool]()
    known = facts(situation, before, weighs_prunes=False)
    while (decision := decide(known, tried)).prune:
        tried[decision.prune] = False
    after, cut = size_after(situation, before), history.newest_step_start
    if not decision.compact or decision.need is SummaryNeed.NOW or after >= known.used:
        return Plan(None, decision.need)
    summarised = situation.summary.length if situation.summary else 0
    is_outgrown = len(history.step_starts) - bisect_left(history.step_starts, summarised) > RECORDED_STEPS
    weight = Size(max(0, after - history.size_between(cut, len(history)).tokens))
    handoff = Handoff((), weight=weight, summarised=summarised, makeshift=is_outgrown and bool(situation.pricing))
    made = replace(EMPTY_CHECKPOINT, length=len(history), link=history.prefix_hash, fold=cut, handoff=handoff)
    return Plan(replace(made, actions=(Action.COMPACT,), trigger=decision.compact), decision.need)
