"""What to do about one call: the cheapest remedy that is enough.

Each stage takes a draft checkpoint and returns it unchanged, or a new one. The plan's checkpoint is the last draft.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from onward.compaction import layout as view
from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.compact import clip_if_oversized, compact, fold_all, has_fresh_summary
from onward.compaction.images import evict
from onward.compaction.prune import WHOLE_STEPS, freeable, prune
from onward.compaction.situation import Case, Summaries
from onward.conversation.message import Kind, Role
from onward.recall import automatic as reminders

# Shares of the room.
PRUNE_AT, PRUNE_FREES = 0.6, 0.35
PRUNE_LEAVES = 0.45  # when compaction is due, pruning down to this will do instead
SUMMARISE_FROM, COMPACT_AT = 0.6, 0.72
WORTH_FOLDING = 0.2  # a compaction that would fold less is not worth a broken cache
LOOSE_END = 0.35  # the most that a compaction may leave unread
LEAD_STEPS = 3  # a summary starts when the session's growth would reach COMPACT_AT within this many


class Need(Enum):
    NOTHING = auto()
    SUMMARY_SOON = auto()  # start one, and go on
    SUMMARY_NOW = auto()  # wait for one, then plan again


@dataclass(frozen=True, slots=True)
class Plan:
    checkpoint: Checkpoint | None = None  # a new one, without id or budget yet
    need: Need = Need.NOTHING


def is_quiet(case: Case) -> bool:
    """Whether `plan` would surely do nothing. Its cost does not grow with the history."""
    history, checkpoint, room = case.history, case.checkpoint, case.room
    weight = view.weight(history, checkpoint)
    pressed = weight.tokens > min(case.share(PRUNE_AT), room.real)
    heavy = weight.size > room.max_size or weight.images > room.max_images
    arrived = history.messages[max(history.newest_step, checkpoint.length) :]
    may_recall = (checkpoint.length or case.memories) and any(message.role is Role.USER for message in arrived)
    return not (pressed or heavy or may_recall or case.forced or case.unsign or _lacks_summary(case, checkpoint))


def plan(case: Case) -> Plan:
    draft = replace(case.checkpoint, actions=())
    draft = _apply(case, draft, Action.EVICT, evict)
    draft = _apply(case, draft, Action.CLIP, clip_if_oversized)
    draft = _apply(case, draft, Action.PRUNE, _prune_if_enough)
    trigger = _compaction_trigger(case, draft)
    need = _summary_need(case, draft, trigger)
    if need is Need.SUMMARY_NOW and not case.forced and case.summaries is Summaries.BACKGROUND:
        pruned = _apply(case, draft, Action.PRUNE, _prune_to_fit)
        if pruned is not draft:
            draft, need = pruned, Need.SUMMARY_SOON
    if need is Need.SUMMARY_NOW and case.may_wait:
        return Plan(None, need)
    if trigger and need is not Need.SUMMARY_SOON:
        draft = _apply(case, draft, Action.COMPACT, _compact_if_smaller)
        need = Need.NOTHING if need is Need.NOTHING else Need.SUMMARY_SOON
    if Action.COMPACT not in draft.actions:
        draft = _apply(case, draft, Action.RECALL, reminders.attach)
    return Plan(_sealed(case, draft, trigger), need)


def compact_within(case: Case, length: int, trigger: Trigger) -> Checkpoint | None:
    """A compaction that reads only the first `length` messages, so that it still matches when the rest has changed."""
    history, room = case.history, case.room
    rest = history.weight(length, len(history)).tokens
    is_signed = any(message.of(Kind.SIGNED) for message in history.messages[length:])
    reaches_past = max(case.checkpoint.length, case.summary.length if case.summary else 0) > length
    if is_signed or reaches_past or rest > min(case.share(LOOSE_END), room.real):
        return None
    room = replace(room, soft=room.soft - rest, real=room.real - rest)
    shorter = replace(case, history=history.upto(length), room=room, forced=trigger, summaries=Summaries.NONE)
    checkpoint = plan(shorter).checkpoint
    is_usable = checkpoint and 0 < checkpoint.fold < length and shorter.used(checkpoint) <= room.real
    return checkpoint if is_usable else None


def minimal(case: Case) -> Checkpoint:
    """The fallback for a planned view that fails validation."""
    sealed = _sealed(case, replace(fold_all(case, case.checkpoint), actions=(Action.COMPACT,)), case.forced)
    assert sealed
    return sealed


def _apply(
    case: Case, draft: Checkpoint, action: Action, stage: Callable[[Case, Checkpoint], Checkpoint]
) -> Checkpoint:
    changed = stage(case, draft)
    return draft if changed is draft else replace(changed, actions=tuple(dict.fromkeys((*draft.actions, action))))


def _prune_if_enough(case: Case, draft: Checkpoint) -> Checkpoint:
    used = case.used(draft)
    if case.forced or used <= case.share(PRUNE_AT):
        return draft
    enough = case.share(PRUNE_FREES)
    if used > case.share(COMPACT_AT):
        enough = min(enough, used - case.share(PRUNE_LEAVES))
    if freeable(case, draft) < max(enough, used - case.share(COMPACT_AT)):
        return draft
    if has_fresh_summary(case, draft):  # already paid for, and it would go stale
        return draft
    pruned = prune(case, draft)
    return pruned if case.used(pruned) <= case.share(COMPACT_AT) else draft


def _prune_to_fit(case: Case, draft: Checkpoint) -> Checkpoint:
    """A smaller gain will do if it spares the agent a wait."""
    for whole in (WHOLE_STEPS, 1):
        if case.used(draft) - freeable(case, draft, whole) <= case.room.real:
            pruned = prune(case, draft, whole)
            if case.used(pruned) <= case.room.real:
                return pruned
    return draft


def _compact_if_smaller(case: Case, draft: Checkpoint) -> Checkpoint:
    compacted = compact(case, draft)
    wanted = case.forced is Trigger.MANUAL or (_lacks_summary(case, draft) and has_fresh_summary(case, draft))
    heavy = view.weight(case.history, compacted).size < view.weight(case.history, draft).size
    return compacted if wanted or case.used(compacted) < case.used(draft) or (heavy and case.forced) else draft


def _foldable(case: Case, draft: Checkpoint, start: int) -> int:
    """Tokens from `start` up to the newest step, less the current request, which folding does not shrink."""
    newest = max(case.history.newest_step, start)
    tokens = case.tokens_from(draft, start) - case.tokens_from(draft, newest)
    if case.request is not None and start <= case.request < newest:
        tokens -= case.history.messages[case.request].tokens
    return tokens


def _is_worth_folding(case: Case, draft: Checkpoint) -> bool:
    """Behind one large step, a compaction would only have to be repeated on the next call."""
    newest = case.tokens_from(draft, case.history.newest_step)
    return _foldable(case, draft, draft.fold) >= max(case.share(WORTH_FOLDING), newest)


def _lacks_summary(case: Case, draft: Checkpoint) -> bool:
    """Whether the handoff was made without a summary that could now be had."""
    if not (draft.handoff and draft.handoff.makeshift):
        return False
    return case.summaries is Summaries.BACKGROUND or bool(case.summary and case.summary.length > draft.summarised)


def _compaction_trigger(case: Case, draft: Checkpoint) -> Trigger | None:
    used = case.used(draft)
    if case.forced:
        return case.forced if case.history.cuts or used > case.room.real else None
    if used > case.room.real:
        is_sudden = used - case.tokens_from(draft, case.history.newest_step) <= COMPACT_AT * case.room.real
        return Trigger.LARGE_RESULT if is_sudden else Trigger.THRESHOLD
    if used > case.share(COMPACT_AT) and _is_worth_folding(case, draft):
        return Trigger.THRESHOLD
    if _lacks_summary(case, draft) and has_fresh_summary(case, draft):
        return Trigger.LATE_SUMMARY
    return None


def _summary_need(case: Case, draft: Checkpoint, trigger: Trigger | None) -> Need:
    if case.summaries is Summaries.NONE:
        return Need.NOTHING
    if trigger is Trigger.MANUAL:
        return Need.SUMMARY_NOW
    covered = case.summary.length if case.summary else 0
    if has_fresh_summary(case, draft) or _foldable(case, Checkpoint(), covered) < case.share(WORTH_FOLDING):
        return Need.NOTHING
    if _request_leaves_no_room(case):
        return Need.NOTHING
    background = case.summaries is Summaries.BACKGROUND
    if trigger:
        can_go_on = background and not case.forced and case.used(draft) <= case.room.real
        return Need.SUMMARY_SOON if can_go_on else Need.SUMMARY_NOW
    soon = background and (_lacks_summary(case, draft) or _nears_compaction(case, draft))
    return Need.SUMMARY_SOON if soon else Need.NOTHING


def _request_leaves_no_room(case: Case) -> bool:
    words = "" if case.request is None else case.speech[case.request].words
    spare = case.room.real - 100
    return spare <= 0 or (len(words) > spare and case.count(words) > spare)


def _nears_compaction(case: Case, draft: Checkpoint) -> bool:
    """Whether compaction is a few steps away, at the recent rate of growth, and pruning will not put it off."""
    history, used = case.history, case.used(draft)
    if used <= case.share(SUMMARISE_FROM) or freeable(case, draft, whole=0) >= case.share(PRUNE_FREES):
        return False
    prunable = freeable(case, draft)
    if prunable >= case.share(COMPACT_AT - PRUNE_LEAVES) // 2 and used - prunable <= case.share(PRUNE_LEAVES):
        return False
    recent = history.cuts[-4 * LEAD_STEPS :]
    growth = history.weight(recent[0], len(history)).tokens / len(recent) if recent else 0
    return used + LEAD_STEPS * growth > case.share(COMPACT_AT)


def _sealed(case: Case, draft: Checkpoint, trigger: Trigger | None) -> Checkpoint | None:
    """`draft` as a finished checkpoint, without the signed reasoning that its changes invalidate.

    With none to drop it is still needed, or the checkpoint that was passed over would later meet newer reasoning.
    """
    history, before = case.history, case.checkpoint
    if not draft.actions and not case.unsign:
        return None
    changed = (index for index, edit in draft.edits.items() if edit is not before.edits.get(index))
    start = draft.fold if case.unsign or draft.handoff is not before.handoff else min(changed)
    stale = {
        (index, number): None
        for index, message in enumerate(history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if part.kind is Kind.SIGNED and number not in draft.replaced(index)
    }
    actions = draft.actions or (Action.UNSIGN,)
    return replace(
        view.with_parts(history, draft, stale, case.count),
        length=len(history),
        link=history.link,
        actions=actions,
        trigger=trigger if trigger and Action.COMPACT in actions else _TRIGGERS[actions[0]],
    )


_TRIGGERS = {
    Action.EVICT: Trigger.PAYLOAD,
    Action.CLIP: Trigger.LARGE_RESULT,
    Action.PRUNE: Trigger.THRESHOLD,
    Action.COMPACT: Trigger.THRESHOLD,
    Action.RECALL: Trigger.USER_MESSAGE,
    Action.UNSIGN: Trigger.MODEL_SWITCH,
}
