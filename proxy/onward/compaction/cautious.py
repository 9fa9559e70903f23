"""Planning for a conversation whose provider has refused a view that Onward changed.

What it objected to is not known, so from then on the messages are left exactly as they are for as long as they fit,
and are then folded whole. No ordering rule can refuse a view that is one user message.
"""

from __future__ import annotations

from onward.compaction import layout
from onward.compaction.plan import Plan, may_go_unsummarised, minimal
from onward.compaction.policy import Need
from onward.compaction.situation import Situation, Summaries


def plan_cautiously(situation: Situation) -> Plan:
    history, room, summary = situation.history, situation.room, situation.summary
    weight = layout.weight(history, situation.checkpoint)
    fits = weight.tokens <= room.real and room.bears(weight)
    if (fits and not situation.forced) or situation.checkpoint.fold == len(history):
        return Plan()
    is_summarised = summary is not None and summary.length >= history.newest_step
    folded = minimal(situation)
    is_enough = is_summarised or (folded.handoff and folded.handoff.is_recorded and may_go_unsummarised(situation))
    if not is_enough and situation.summaries is not Summaries.NONE and situation.may_wait:
        return Plan(need=Need.SUMMARY_NOW)
    return Plan(folded)
