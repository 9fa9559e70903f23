"""From a situation to the checkpoint that it calls for, if any.

`policy.decide` says when to act, and this module acts. Each remedy takes a draft checkpoint and returns it unchanged,
or a new one. The plan's checkpoint is the last draft.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from onward.compaction import citations, layout, recalled
from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.compact import clip_if_oversized, compact, fold_all, has_fresh_summary
from onward.compaction.contents import contents
from onward.compaction.facts import facts, lacks_summary, outlook
from onward.compaction.fold import for_record
from onward.compaction.images import evict
from onward.compaction.policy import PRUNE_AT, Decision, Need, Prune, decide, level
from onward.compaction.prune import prune
from onward.compaction.reasoning import without_stale_reasoning
from onward.compaction.situation import Situation, Summaries
from onward.handoff.entries import telling_tokens
from onward.transcript.message import Kind, Role

LOOSE_END = 0.35  # of the room: the most that `compact_within` may leave after the messages that it reads


@dataclass(frozen=True, slots=True)
class Plan:
    checkpoint: Checkpoint | None = None  # a new one, without id or budget yet
    need: Need = Need.NOTHING

    @property
    def is_makeshift(self) -> bool:
        """It compacts, and a summary would tell more than the handoff does."""
        made = self.checkpoint
        return bool(made and Action.COMPACT in made.actions and made.handoff and made.handoff.makeshift)


def is_quiet(situation: Situation) -> bool:
    """Whether `plan` would surely do nothing. Asked on every call, so its cost does not grow with the history."""
    history, checkpoint, room = situation.history, situation.checkpoint, situation.room
    weight = layout.weight(history, checkpoint)
    pressed = weight.tokens > min(level(situation.room, PRUNE_AT), room.real)
    heavy = not room.bears(weight)
    arrived = history.messages[max(history.newest_step, checkpoint.length) :]
    has_user_turn = any(message.role is Role.USER and message.text for message in arrived)
    may_recall = ((checkpoint.length or situation.memories) and has_user_turn) or recalled.may_be_asked(situation)
    return not (
        _may_save(situation, weight.tokens)
        or pressed
        or heavy
        or may_recall
        or situation.forced
        or situation.unsign
        or citations.dangling(history, checkpoint, checkpoint)
        or lacks_summary(situation, checkpoint)
    )


def _may_save(situation: Situation, used: int) -> bool:
    ahead = outlook(situation, situation.checkpoint)
    return ahead is not None and ((ahead.terms.is_cold and used > ahead.after) or ahead.pays(used, needs_summary=False))


def plan(situation: Situation) -> Plan:
    """Applies the remedies in order. If it must wait for a summary, it returns no checkpoint and is called again."""
    draft = replace(situation.checkpoint, actions=(), recalled={})
    draft = _apply(situation, draft, Action.EVICT, evict)
    draft = _apply(situation, draft, Action.RECALL, recalled.fill_in)
    draft = _apply(situation, draft, Action.CLIP, clip_if_oversized)
    draft, decision = _prune_as_decided(situation, draft)
    if decision.need is Need.SUMMARY_NOW and not may_go_unsummarised(situation):
        return Plan(None, decision.need)
    if decision.compact:
        draft = _apply(situation, draft, Action.COMPACT, _compact_if_smaller)
    if decision.need is Need.SUMMARY_NOW:
        if not (Action.COMPACT in draft.actions and draft.handoff and draft.handoff.is_recorded):
            return Plan(None, decision.need)
        is_free = situation.summaries is Summaries.BACKGROUND
        decision = replace(decision, need=Need.SUMMARY_SOON if is_free else Need.NOTHING)
    if Action.COMPACT not in draft.actions:
        draft = _apply(situation, draft, Action.RECALL, recalled.attach)
    return Plan(_sealed(situation, draft, decision.compact), decision.need)


def may_go_unsummarised(situation: Situation) -> bool:
    """Whether it is worth making a handoff to see if its record holds all."""
    start = situation.summary.length if situation.summary else 0
    words = telling_tokens(situation.history.messages[start:])
    return situation.forced is not Trigger.MANUAL and words <= for_record(situation, len(situation.history))[0]


def _prune_as_decided(situation: Situation, draft: Checkpoint) -> tuple[Checkpoint, Decision]:
    """The policy knows only roughly what a prune frees. So each is tried, and the policy is asked again."""
    tried: dict[Prune, bool] = {}
    while (decision := decide(facts(situation, draft), tried)).prune:
        pruned = _apply(situation, draft, Action.PRUNE, partial(prune, whole=decision.prune.whole_steps))
        tried[decision.prune] = pruned is not draft and situation.used(pruned) <= decision.prune.target
        draft = pruned if tried[decision.prune] else draft
    return draft, decision


def compact_within(situation: Situation, length: int, trigger: Trigger) -> Checkpoint | None:
    """A compaction that reads only the first `length` messages, so that it still matches when the rest has changed."""
    history, room = situation.history, situation.room
    rest = history.weight(length, len(history)).tokens
    is_signed = any(message.of(Kind.SIGNED) for message in history.messages[length:])
    reaches_past = max(situation.checkpoint.length, situation.summary.length if situation.summary else 0) > length
    if is_signed or reaches_past or rest > min(situation.share(LOOSE_END), room.real):
        return None
    room = replace(room, soft=room.soft - rest, real=room.real - rest)
    transcript = replace(situation.transcript, history=history.upto(length))
    shorter = replace(situation, transcript=transcript, room=room, forced=trigger, summaries=Summaries.NONE)
    checkpoint = plan(shorter).checkpoint
    is_usable = checkpoint and 0 < checkpoint.fold < length and shorter.used(checkpoint) <= room.real
    return checkpoint if is_usable else None


def minimal(situation: Situation) -> Checkpoint:
    """One handoff and no tail: the safe view when a planned one is invalid, or the provider has refused one."""
    sealed = _sealed(
        situation, replace(fold_all(situation, situation.checkpoint), actions=(Action.COMPACT,)), situation.forced
    )
    assert sealed
    return sealed


def _apply(
    situation: Situation, draft: Checkpoint, action: Action, stage: Callable[[Situation, Checkpoint], Checkpoint]
) -> Checkpoint:
    changed = stage(situation, draft)
    return draft if changed is draft else replace(changed, actions=tuple(dict.fromkeys((*draft.actions, action))))


def _compact_if_smaller(situation: Situation, draft: Checkpoint) -> Checkpoint:
    """The compaction, if it saves tokens, or is forced and saves bytes.

    One that the user asked for, or that brings a late summary into the handoff, is made whatever its size.
    """
    compacted = compact(situation, draft)
    wanted = situation.forced is Trigger.MANUAL or (
        lacks_summary(situation, draft) and has_fresh_summary(situation, draft)
    )
    is_lighter = layout.weight(situation.history, compacted).size < layout.weight(situation.history, draft).size
    return (
        compacted
        if wanted or situation.used(compacted) < situation.used(draft) or (is_lighter and situation.forced)
        else draft
    )


def _sealed(situation: Situation, draft: Checkpoint, trigger: Trigger | None) -> Checkpoint | None:
    """`draft` as a finished checkpoint, without the signed reasoning that its changes invalidate.

    With `unsign` set, a checkpoint is made even if there is no reasoning to drop. It supersedes the one that was passed
    over, which could otherwise match again and put a different prefix before the reasoning that is written from now on.
    """
    history = situation.history
    uncited = citations.without_dangling_citations(situation, draft)
    if not draft.actions and not situation.unsign and uncited is draft:
        return None
    actions = draft.actions or (Action.UNSIGN,)
    return replace(
        without_stale_reasoning(situation, uncited),
        length=len(history),
        link=history.link,
        actions=actions,
        contents=contents(situation, draft),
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
