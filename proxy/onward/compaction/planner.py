"""From a situation to the checkpoint that it calls for, if any.

`policy.decide` says when to act, and this module acts. Each remedy takes a draft checkpoint and returns it unchanged,
or a new one. The plan's checkpoint is the last draft.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from onward.compaction import layout
from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.compact import clip_if_oversized, compact, compact_without_tail, has_fresh_summary
from onward.compaction.contents import list_contents
from onward.compaction.context import PlanContext, SummaryMode
from onward.compaction.handoff.builder import action_log_limits
from onward.compaction.handoff.log_candidates import count_significant_tokens
from onward.compaction.invalidation import drop_dangling_citations, drop_stale_reasoning, find_dangling_citations
from onward.compaction.measurements import facts, lacks_summary, outlook
from onward.compaction.policy import PRUNE_AT, Decision, Prune, SummaryNeed, decide, level
from onward.compaction.pruning.images import evict_images
from onward.compaction.pruning.prune import prune
from onward.compaction.recall.insertion import answer_recall_requests, attach_recalled_text, may_need_answer
from onward.history.message import PartKind, Role

LOOSE_END = 0.35  # of the room: the most that `compact_within` may leave after the messages that it reads


@dataclass(frozen=True, slots=True)
class Plan:
    checkpoint: Checkpoint | None = None  # a new one, without id or budget yet
    need: SummaryNeed = SummaryNeed.NONE

    @property
    def is_makeshift(self) -> bool:
        """It compacts, and a summary would tell more than the handoff does."""
        made = self.checkpoint
        return bool(made and Action.COMPACT in made.actions and made.handoff and made.handoff.makeshift)


def needs_no_plan(situation: PlanContext) -> bool:
    """Whether `plan` would surely do nothing. Asked on every call, so its cost does not grow with the history."""
    history, checkpoint, room = situation.history, situation.checkpoint, situation.budget
    weight = layout.view_size(history, checkpoint)
    pressed = weight.tokens > min(level(situation.budget, PRUNE_AT), room.limit)
    heavy = not room.allows_payload(weight)
    arrived = history.messages[max(history.newest_step_start, checkpoint.length) :]
    has_user_turn = any(message.role is Role.USER and message.text for message in arrived)
    may_recall = ((checkpoint.length or situation.memories) and has_user_turn) or may_need_answer(situation)
    return not (
        _may_save(situation, weight.tokens)
        or pressed
        or heavy
        or may_recall
        or situation.forced_trigger
        or situation.drops_signed_reasoning
        or find_dangling_citations(history, checkpoint, checkpoint)
        or lacks_summary(situation, checkpoint)
    )


def _may_save(situation: PlanContext, used: int) -> bool:
    ahead = outlook(situation, situation.checkpoint)
    return ahead is not None and ((ahead.terms.is_cold and used > ahead.after) or ahead.pays(used, needs_summary=False))


def plan(situation: PlanContext) -> Plan:
    """Applies the remedies in order. If it must wait for a summary, it returns no checkpoint and is called again."""
    draft = replace(situation.checkpoint, actions=(), recalled={})
    draft = _apply(situation, draft, Action.EVICT, evict_images)
    draft = _apply(situation, draft, Action.RECALL, answer_recall_requests)
    draft = _apply(situation, draft, Action.CLIP, clip_if_oversized)
    draft, decision = _prune_as_decided(situation, draft)
    if decision.need is SummaryNeed.NOW and not may_go_unsummarised(situation):
        return Plan(None, decision.need)
    if decision.compact:
        draft = _apply(situation, draft, Action.COMPACT, _compact_if_smaller)
    if decision.need is SummaryNeed.NOW:
        if not (Action.COMPACT in draft.actions and draft.handoff and draft.handoff.is_recorded):
            return Plan(None, decision.need)
        is_free = situation.summary_mode is SummaryMode.BACKGROUND
        decision = replace(decision, need=SummaryNeed.SOON if is_free else SummaryNeed.NONE)
    if Action.COMPACT not in draft.actions:
        draft = _apply(situation, draft, Action.RECALL, attach_recalled_text)
    return Plan(_sealed(situation, draft, decision.compact), decision.need)


def may_go_unsummarised(situation: PlanContext) -> bool:
    """Whether it is worth making a handoff to see if its record holds all."""
    start = situation.summary.length if situation.summary else 0
    words = count_significant_tokens(situation.history.messages[start:])
    return (
        situation.forced_trigger is not Trigger.MANUAL
        and words <= action_log_limits(situation, len(situation.history))[0]
    )


def _prune_as_decided(situation: PlanContext, draft: Checkpoint) -> tuple[Checkpoint, Decision]:
    """The policy knows only roughly what a prune frees. So each is tried, and the policy is asked again."""
    tried: dict[Prune, bool] = {}
    while (decision := decide(facts(situation, draft), tried)).prune:
        pruned = _apply(situation, draft, Action.PRUNE, partial(prune, protected_steps=decision.prune.whole_steps))
        tried[decision.prune] = pruned is not draft and situation.view_tokens(pruned) <= decision.prune.target
        draft = pruned if tried[decision.prune] else draft
    return draft, decision


def compact_within(situation: PlanContext, length: int, trigger: Trigger) -> Checkpoint | None:
    """A compaction that reads only the first `length` messages, so that it still matches when the rest has changed."""
    history, room = situation.history, situation.budget
    rest = history.size_between(length, len(history)).tokens
    is_signed = any(message.parts_of(PartKind.SIGNED_REASONING) for message in history.messages[length:])
    reaches_past = max(situation.checkpoint.length, situation.summary.length if situation.summary else 0) > length
    if is_signed or reaches_past or rest > min(situation.share_of_working_size(LOOSE_END), room.limit):
        return None
    room = replace(room, target=room.target - rest, limit=room.limit - rest)
    transcript = replace(situation.analysis, history=history.prefix(length))
    shorter = replace(
        situation, analysis=transcript, budget=room, forced_trigger=trigger, summary_mode=SummaryMode.UNAVAILABLE
    )
    checkpoint = plan(shorter).checkpoint
    is_usable = checkpoint and 0 < checkpoint.fold < length and shorter.view_tokens(checkpoint) <= room.limit
    return checkpoint if is_usable else None


def compact_everything(situation: PlanContext) -> Checkpoint:
    """One handoff and no tail: the safe view when a planned one is invalid, or the provider has refused one."""
    sealed = _sealed(
        situation,
        replace(compact_without_tail(situation, situation.checkpoint), actions=(Action.COMPACT,)),
        situation.forced_trigger,
    )
    assert sealed
    return sealed


def _apply(
    situation: PlanContext, draft: Checkpoint, action: Action, stage: Callable[[PlanContext, Checkpoint], Checkpoint]
) -> Checkpoint:
    changed = stage(situation, draft)
    return draft if changed is draft else replace(changed, actions=tuple(dict.fromkeys((*draft.actions, action))))


def _compact_if_smaller(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    """The compaction, if it saves tokens, or is forced and saves bytes.

    One that the user asked for, or that brings a late summary into the handoff, is made whatever its size.
    """
    compacted = compact(situation, draft)
    wanted = situation.forced_trigger is Trigger.MANUAL or (
        lacks_summary(situation, draft) and has_fresh_summary(situation, draft)
    )
    is_lighter = (
        layout.view_size(situation.history, compacted).wire_bytes
        < layout.view_size(situation.history, draft).wire_bytes
    )
    return (
        compacted
        if wanted
        or situation.view_tokens(compacted) < situation.view_tokens(draft)
        or (is_lighter and situation.forced_trigger)
        else draft
    )


def _sealed(situation: PlanContext, draft: Checkpoint, trigger: Trigger | None) -> Checkpoint | None:
    """`draft` as a finished checkpoint, without the signed reasoning that its changes invalidate.

    With `unsign` set, a checkpoint is made even if there is no reasoning to drop. It supersedes the one that was passed
    over, which could otherwise match again and put a different prefix before the reasoning that is written from now on.
    """
    history = situation.history
    uncited = drop_dangling_citations(situation, draft)
    if not draft.actions and not situation.drops_signed_reasoning and uncited is draft:
        return None
    actions = draft.actions or (Action.UNSIGN,)
    return replace(
        drop_stale_reasoning(situation, uncited),
        length=len(history),
        link=history.prefix_hash,
        actions=actions,
        contents=list_contents(situation, draft),
        trigger=trigger if trigger and Action.COMPACT in actions else _TRIGGERS[actions[0]],
    )


# The trigger that is recorded when the policy gave none, by the checkpoint's first action.
_TRIGGERS = {
    Action.EVICT: Trigger.PAYLOAD,
    Action.CLIP: Trigger.LARGE_RESULT,
    Action.PRUNE: Trigger.THRESHOLD,
    Action.COMPACT: Trigger.THRESHOLD,
    Action.RECALL: Trigger.USER_MESSAGE,
    Action.UNSIGN: Trigger.MODEL_SWITCH,
}


# Planning for a conversation whose provider has refused a view that Onward changed.
#
# What it objected to is not known, so from then on the messages are left exactly as they are for as long as they fit,
# and are then folded whole. No ordering rule can refuse a view that is one user message.


def plan_cautiously(situation: PlanContext) -> Plan:
    history, room, summary = situation.history, situation.budget, situation.summary
    weight = layout.view_size(history, situation.checkpoint)
    fits = weight.tokens <= room.limit and room.allows_payload(weight)
    if (fits and not situation.forced_trigger) or situation.checkpoint.fold == len(history):
        return Plan()
    is_summarised = summary is not None and summary.length >= history.newest_step_start
    folded = compact_everything(situation)
    is_enough = is_summarised or (folded.handoff and folded.handoff.is_recorded and may_go_unsummarised(situation))
    if not is_enough and situation.summary_mode is not SummaryMode.UNAVAILABLE and situation.may_wait:
        return Plan(need=SummaryNeed.NOW)
    return Plan(folded)
