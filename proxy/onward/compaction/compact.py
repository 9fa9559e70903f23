"""Choosing where the handoff ends and the tail begins."""

from __future__ import annotations

from dataclasses import replace

from onward.compaction import fold as handoff
from onward.compaction.checkpoint import Checkpoint
from onward.compaction.layout import pinned_tokens
from onward.compaction.prune import clip, prune
from onward.compaction.situation import Case

BRIDGE = 0.35  # of the room: the most that may lie between a summary's end and the newest step
AFTER = 0.7  # of the room: what a compacted view should stay under, so that it has space to grow
NOTES = 0.08  # of the room, kept for summary and snapshot even beside a large step
CLIP_TO = 0.45  # of the real room


def has_fresh_summary(case: Case, draft: Checkpoint) -> bool:
    """Whether the summary reaches so far that a tail from its end is worth having."""
    if case.summary is None or case.summary.length < draft.fold:
        return False
    start, newest = case.summary.length, case.history.newest_step
    between = case.tokens_from(draft, start) - case.tokens_from(draft, newest)
    return start >= newest or (case.keep_recent > 0 and between <= case.share(BRIDGE))


def clip_if_oversized(case: Case, draft: Checkpoint) -> Checkpoint:
    """Clips the newest step if it could not fit even beside the smallest useful handoff."""
    used, start = case.used(draft), max(case.history.newest_step, draft.fold)
    if used <= case.room.real:
        return draft
    step = case.tokens_from(draft, start)
    space = case.room.real - min(used - step, _least_handoff(case, draft, start))
    if step <= space:
        return draft
    for target in (min(space, int(CLIP_TO * case.room.real)), space):
        if (clipped := clip(case, draft, target)) is not draft:
            return clipped
    return draft


def compact(case: Case, draft: Checkpoint) -> Checkpoint:
    """Folds all but a tail of whole steps."""
    history = case.history
    draft, cut = _tail(case, draft)
    kept = case.tokens_from(draft, cut) + pinned_tokens(history, cut)
    wanted = max(case.share(AFTER) - kept, _least_handoff(case, draft, cut), case.share(0.3))
    folded = handoff.fold(case, draft, cut, min(wanted, case.room.real - kept))
    assert folded.handoff
    return replace(folded, handoff=replace(folded.handoff, makeshift=not has_fresh_summary(case, draft)))


def fold_all(case: Case, draft: Checkpoint) -> Checkpoint:
    """The view with no tail, which no ordering rule can refuse."""
    end = len(case.history)
    return handoff.fold(case, draft, end, min(case.share(AFTER), case.room.real - pinned_tokens(case.history, end)))


def _least_handoff(case: Case, draft: Checkpoint, cut: int) -> int:
    return handoff.essential_tokens(case, draft, cut) + pinned_tokens(case.history, cut) + case.share(NOTES)


def _tail(case: Case, draft: Checkpoint) -> tuple[Checkpoint, int]:
    """The first tail that fits of: from the summary's end, the same pruned, the usual share, the newest step, none."""
    history = case.history
    cuts = [cut for cut in history.cuts if cut >= max(draft.fold, history.floor + 1, 1)]
    if not cuts:
        return draft, len(history)

    def fits(candidate: Checkpoint, cut: int) -> bool:
        return case.tokens_from(candidate, cut) + _least_handoff(case, candidate, cut) <= case.room.real

    wanted = case.keep_recent * min(case.room.soft, 2 * case.used(draft))  # a manual compaction may come early
    usual = cuts[-1]
    for cut in reversed(cuts):
        if case.tokens_from(draft, cut) > wanted:
            break
        usual = cut
    if case.summary and case.summary.length < usual and has_fresh_summary(case, draft):
        bridge = max((cut for cut in cuts if cut <= case.summary.length), default=usual)
        if case.tokens_from(draft, bridge) > case.share(0.5):
            draft = prune(case, draft, whole=1)
        if fits(draft, bridge):
            return draft, bridge
    return draft, next((cut for cut in (usual, cuts[-1]) if fits(draft, cut)), len(history))
