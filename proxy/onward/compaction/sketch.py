"""A planner for when only sizes are known, or there is no time to read the text.

The policy decides as it always does. No prune is tried, and a compaction leaves an empty handoff of the usual size.
"""

from __future__ import annotations

from dataclasses import replace

from onward.compaction.checkpoint import BLANK, Action, Handoff
from onward.compaction.facts import facts, size_after
from onward.compaction.plan import Plan
from onward.compaction.policy import Need, Prune, decide
from onward.compaction.situation import Situation
from onward.transcript.history import Weight


def sketch(situation: Situation) -> Plan:
    history, before, tried = situation.history, situation.checkpoint, dict[Prune, bool]()
    known = facts(situation, before, weighs_prunes=False)
    while (decision := decide(known, tried)).prune:
        tried[decision.prune] = False
    after, cut = size_after(situation, before), history.newest_step
    if not decision.compact or decision.need is Need.SUMMARY_NOW or after >= known.used:
        return Plan(None, decision.need)
    handoff = Handoff((), weight=Weight(max(0, after - history.weight(cut, len(history)).tokens)), summarised=cut)
    made = replace(BLANK, length=len(history), link=history.link, fold=cut, handoff=handoff)
    return Plan(replace(made, actions=(Action.COMPACT,), trigger=decision.compact), decision.need)
