"""Choosing where the handoff ends and the tail begins.

A summary is written in the background while the agent goes on, so it ends a few steps before the history does. Those
steps are the bridge. The tail begins with them where it can, so that no step is lost between the summary and the tail.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from onward.compaction import sticky_parts as carried
from onward.compaction.checkpoint import Checkpoint
from onward.compaction.context import PlanContext
from onward.compaction.economics import WORKING_FILES_TOKENS
from onward.compaction.handoff.builder import essential_tokens, expected_tokens, fold
from onward.compaction.pruning.clipping import clip
from onward.compaction.pruning.prune import prune

BRIDGE = 0.25  # of the room: the most that may lie between a summary's end and the newest step
AFTER = 0.7  # of the room: what a compacted view should stay under, so that it has space to grow
COMPACTED_VIEW_SHARE = 0.48  # of the room: the text of files is added until the compacted view has this size
LEAST_FILES = 0.1  # of the room: what files get even if the view is past FILLED without them
LEAST_HANDOFF = 0.3  # of the room, even beside a long tail
LONG_BRIDGE = 0.3  # of the room; a tail that is longer, because the summary ends early, is pruned
NOTES = 0.08  # of the room, kept for summary and snapshot even beside a large step
CLIP_TO = 0.45  # of `Room.real`: the size that an oversized step is clipped to


def has_fresh_summary(situation: PlanContext, draft: Checkpoint) -> bool:
    """Whether a summary covers all that `draft` folds, and ends so late that the steps after it can be the tail."""
    if situation.summary is None or situation.summary.length < draft.fold:
        return False
    start, newest = situation.summary.length, situation.history.newest_step_start
    between = situation.tokens_from(draft, start) - situation.tokens_from(draft, newest)
    return start >= newest or (situation.keep_recent > 0 and between <= situation.share_of_working_size(BRIDGE))


def clip_if_oversized(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Clips the newest step if it could not fit even beside the smallest useful handoff."""
    used, start = situation.view_tokens(draft), max(situation.history.newest_step_start, draft.fold)
    if used <= situation.budget.limit:
        return draft
    step = situation.tokens_from(draft, start)
    space = situation.budget.limit - min(used - step, _least_handoff(situation, draft, start))
    if step <= space:
        return draft
    for target in (min(space, int(CLIP_TO * situation.budget.limit)), space):
        if (clipped := clip(situation, draft, target)) is not draft:
            return clipped
    return draft


def compact(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Folds all but a tail of whole steps. Room that the files do not need goes to a longer tail."""
    draft, cut = _tail(situation, draft)
    may_lengthen = (
        situation.keep_recent
        and situation.budget.has_space_for_files
        and not (situation.forced_trigger or situation.pricing)
    )
    if may_lengthen and cut < len(situation.history):
        spare = situation.share_of_working_size(COMPACTED_VIEW_SHARE) - expected_tokens(situation, draft, cut)
        cut = min(cut, _start_of_tail(situation, draft, spare))
    folded = _folded(situation, draft, cut)
    assert folded.handoff
    stands_alone = situation.pricing and folded.handoff.is_recorded and folded.handoff.gives_reasons
    makeshift = not (stands_alone or has_fresh_summary(situation, draft))
    return replace(folded, handoff=replace(folded.handoff, makeshift=makeshift))


def _folded(situation: PlanContext, draft: Checkpoint, cut: int) -> Checkpoint:
    kept = situation.tokens_from(draft, cut) + carried.tokens(situation, cut)
    room = situation.budget
    wanted = max(
        room.share_of_target(AFTER) - kept, _least_handoff(situation, draft, cut), room.share_of_target(LEAST_HANDOFF)
    )
    allowance = min(wanted, room.limit - kept)
    if not room.has_space_for_files:
        return fold(situation, draft, cut, allowance)
    least_files = max(
        situation.share_of_working_size(LEAST_FILES), min(room.share_of_target(LEAST_FILES), WORKING_FILES_TOKENS)
    )
    return fold(
        situation, draft, cut, allowance, situation.share_of_working_size(COMPACTED_VIEW_SHARE) - kept, least_files
    )


def compact_without_tail(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    """The view with no tail, which no ordering rule can refuse."""
    end = len(situation.history)
    return fold(
        situation,
        draft,
        end,
        min(situation.share_of_working_size(AFTER), situation.budget.limit - carried.tokens(situation, end)),
    )


def _least_handoff(situation: PlanContext, draft: Checkpoint, cut: int) -> int:
    return (
        essential_tokens(situation, draft, cut)
        + carried.tokens(situation, cut)
        + situation.share_of_working_size(NOTES)
    )


def _tail(situation: PlanContext, draft: Checkpoint) -> tuple[Checkpoint, int]:
    """The draft, perhaps pruned, and the index at which the tail starts.

    The first of these that fits is taken: the steps from the summary's end (pruned, if they are long), the usual share
    of the room, the newest step alone, no tail.
    """
    history = situation.history
    cuts = _cuts(situation, draft)
    if not cuts:
        return draft, len(history)

    def fits(candidate: Checkpoint, cut: int) -> bool:
        return (
            situation.tokens_from(candidate, cut) + _least_handoff(situation, candidate, cut) <= situation.budget.limit
        )

    is_early = 2 * situation.view_tokens(draft) < situation.share_of_working_size(1)  # as a manual compaction may be
    wanted = situation.keep_recent * (
        2 * situation.view_tokens(draft) if is_early else situation.share_of_working_size(1)
    )
    usual = _start_of_tail(situation, draft, wanted / 2 if situation.budget.is_cost_capped else wanted)
    if situation.summary and situation.summary.length < usual and has_fresh_summary(situation, draft):
        bridge = max((cut for cut in cuts if cut <= situation.summary.length), default=usual)
        if situation.budget.is_tiny:
            draft = prune(situation, draft, whole=1)
        elif situation.tokens_from(draft, bridge) > situation.share_of_working_size(LONG_BRIDGE):
            draft = prune(situation, draft)
        if fits(draft, bridge):
            return draft, bridge
    return draft, next((cut for cut in (usual, cuts[-1]) if fits(draft, cut)), len(history))


def _cuts(situation: PlanContext, draft: Checkpoint) -> Sequence[int]:
    cuts = situation.history.step_starts
    return cuts[bisect_left(cuts, max(draft.fold, situation.history.first_read_index + 1)) :]


def _start_of_tail(situation: PlanContext, draft: Checkpoint, tokens: float) -> int:
    """Where the longest tail within `tokens` starts. It holds the newest step even if that is larger."""
    cuts = _cuts(situation, draft) or [len(situation.history)]
    fitting = bisect_left(cuts, True, key=lambda cut: situation.tokens_from(draft, cut) <= tokens)
    return cuts[min(fitting, len(cuts) - 1)]
