"""A planner for when only sizes are known, or there is no time to read the text.

The policy decides as it always does. No prune is tried, and a compaction leaves an empty handoff of the usual size.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace

from onward.compaction.checkpoint import BLANK, Action, Handoff
from onward.compaction.facts import facts, size_after
from onward.compaction.plan import Plan
from onward.compaction.policy import Need, Prune, decide
from onward.compaction.situation import Situation
from onward.transcript.history import Weight

RECORDED_STEPS = 100  # about as many as a record holds without loss


def sketch(situation: Situation) -> Plan:
    history, before, tried = situation.history, situation.checkpoint, dict[Prune, bool]()
    known = facts(situation, before, weighs_prunes=False)
    while (decision := decide(known, tried)).prune:
        tried[decision.prune] = False
    after, cut = size_after(situation, before), history.newest_step
    if not decision.compact or decision.need is Need.SUMMARY_NOW or after >= known.used:
        return Plan(None, decision.need)
    summarised = situation.summary.length if situation.summary else 0
    is_outgrown = len(history.cuts) - bisect_left(history.cuts, summarised) > RECORDED_STEPS
    weight = Weight(max(0, after - history.weight(cut, len(history)).tokens))
    handoff = Handoff((), weight=weight, summarised=summarised, makeshift=is_outgrown and bool(situation.terms))
    made = replace(BLANK, length=len(history), link=history.link, fold=cut, handoff=handoff)
    return Plan(replace(made, actions=(Action.COMPACT,), trigger=decision.compact), decision.need)
