"""Choosing where the handoff ends and the tail begins."""

from __future__ import annotations

from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.fold import essential_tokens, fold
from onward.compaction.layout import pinned_tokens
from onward.compaction.prune import clip, prune
from onward.compaction.situation import Situation

BRIDGE = 0.35  # of the room: the most that may lie between a summary's end and the newest step
AFTER = 0.7  # of the room: what a compacted view should stay under, so that it has space to grow
NOTES = 0.08  # of the room, kept for summary and snapshot even beside a large step
CLIP_TO = 0.45  # of the real room


def has_fresh_summary(situation: Situation, draft: Checkpoint) -> bool:
    """Whether the summary reaches so far that a tail from its end is worth having."""
    if situation.summary is None or situation.summary.length < draft.fold:
        return False
    start, newest = situation.summary.length, situation.history.newest_step
    between = situation.tokens_from(draft, start) - situation.tokens_from(draft, newest)
    return start >= newest or (situation.keep_recent > 0 and between <= situation.share(BRIDGE))


def clip_if_oversized(situation: Situation, draft: Checkpoint) -> Checkpoint:
    """Clips the newest step if it could not fit even beside the smallest useful handoff."""
    used, start = situation.used(draft), max(situation.history.newest_step, draft.fold)
    if used <= situation.room.real:
        return draft
    step = situation.tokens_from(draft, start)
    space = situation.room.real - min(used - step, _least_handoff(situation, draft, start))
    if step <= space:
        return draft
    for target in (min(space, int(CLIP_TO * situation.room.real)), space):
        if (clipped := clip(situation, draft, target)) is not draft:
            return clipped
    return draft


def compact(situation: Situation, draft: Checkpoint) -> Checkpoint:
    """Folds all but a tail of whole steps."""
    history = situation.history
    draft, cut = _tail(situation, draft)
    kept = situation.tokens_from(draft, cut) + pinned_tokens(history, cut)
    wanted = max(situation.share(AFTER) - kept, _least_handoff(situation, draft, cut), situation.share(0.3))
    folded = fold(situation, draft, cut, min(wanted, situation.room.real - kept))
    assert folded.handoff
    return replace(folded, handoff=replace(folded.handoff, makeshift=not has_fresh_summary(situation, draft)))


def fold_all(situation: Situation, draft: Checkpoint) -> Checkpoint:
    """The view with no tail, which no ordering rule can refuse."""
    end = len(situation.history)
    return fold(
        situation, draft, end, min(situation.share(AFTER), situation.room.real - pinned_tokens(situation.history, end))
    )


def _least_handoff(situation: Situation, draft: Checkpoint, cut: int) -> int:
    return essential_tokens(situation, draft, cut) + pinned_tokens(situation.history, cut) + situation.share(NOTES)


def _tail(situation: Situation, draft: Checkpoint) -> tuple[Checkpoint, int]:
    """The first tail that fits of: from the summary's end, the same pruned, the usual share, the newest step, none."""
    history = situation.history
    cuts = [cut for cut in history.cuts if cut >= max(draft.fold, history.floor + 1, 1)]
    if not cuts:
        return draft, len(history)

    def fits(candidate: Checkpoint, cut: int) -> bool:
        return situation.tokens_from(candidate, cut) + _least_handoff(situation, candidate, cut) <= situation.room.real

    wanted = situation.keep_recent * min(
        situation.room.soft, 2 * situation.used(draft)
    )  # a manual compaction may come early
    usual = cuts[-1]
    for cut in reversed(cuts):
        if situation.tokens_from(draft, cut) > wanted:
            break
        usual = cut
    if situation.summary and situation.summary.length < usual and has_fresh_summary(situation, draft):
        bridge = max((cut for cut in cuts if cut <= situation.summary.length), default=usual)
        if situation.tokens_from(draft, bridge) > situation.share(0.5):
            draft = prune(situation, draft, whole=1)
        if fits(draft, bridge):
            return draft, bridge
    return draft, next((cut for cut in (usual, cuts[-1]) if fits(draft, cut)), len(history))
