"""Measures a draft view for the policy."""

from __future__ import annotations

from collections import defaultdict

from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.compaction.compact import COMPACTED_VIEW_SHARE, has_fresh_summary
from onward.compaction.context import PlanContext, SummaryMode
from onward.compaction.policy import COMPACT_AT, LEAD_STEPS, PRUNE_AT, Facts, Outlook, level
from onward.compaction.pruning.prune import estimate_freeable_tokens
from onward.history.history import History

OUTLOOK_STEPS = 100  # the recent steps whose average size is taken for the growth until the next checkpoint
NOTCH = 0.01  # of the room
FRAME_TOKENS = 100  # around the current request in a handoff


def facts(situation: PlanContext, draft: Checkpoint, *, weighs_prunes: bool = True) -> Facts:
    history, summary = situation.history, situation.summary
    growth = _growth(history, 4 * LEAD_STEPS)
    is_cold = situation.pricing is not None and situation.pricing.is_cold
    may_prune = weighs_prunes and (is_cold or _may_prune(situation, draft, growth))
    return Facts(
        room=situation.budget,
        used=situation.view_tokens(draft),
        newest_step=situation.tokens_from(draft, history.newest_step_start),
        growth=growth,
        foldable=_foldable(situation, draft, draft.fold),
        unsummarised=_foldable(situation, EMPTY_CHECKPOINT, summary.length if summary else 0),
        freeable=estimate_freeable_tokens(situation, draft) if may_prune else defaultdict(int),
        has_steps=bool(history.step_starts),
        request_fits=_request_fits(situation),
        has_fresh_summary=has_fresh_summary(situation, draft),
        lacks_summary=lacks_summary(situation, draft),
        summaries=situation.summary_mode,
        may_wait=situation.may_wait,
        forced=situation.forced_trigger,
        outlook=outlook(situation, draft),
    )


def _may_prune(situation: PlanContext, draft: Checkpoint, growth: float) -> bool:
    """Weighing a prune reads the whole view. So until compaction is near, it is done once per notch of growth."""
    room, used = situation.budget, situation.view_tokens(draft)
    if used <= min(level(room, PRUNE_AT), room.limit):
        return False
    before, notch = (
        used - situation.tokens_from(draft, situation.history.newest_step_start),
        room.share_of_target(NOTCH) or 1,
    )
    is_near = used + LEAD_STEPS * growth > min(level(room, COMPACT_AT), room.limit)
    return is_near or used // notch != before // notch


def outlook(situation: PlanContext, draft: Checkpoint) -> Outlook | None:
    """None unless the policy is to save money. It is cheap enough for every call."""
    if situation.pricing is None:
        return None
    history = situation.history
    return Outlook(
        situation.pricing, size_after(situation, draft), _growth(history, OUTLOOK_STEPS), len(history.step_starts)
    )


def size_after(situation: PlanContext, draft: Checkpoint) -> int:
    """About what a compaction would leave. The last handoff shows when the user's words alone make that more."""
    handoff = draft.handoff.weight.tokens if draft.handoff else 0
    newest = situation.tokens_from(draft, max(situation.history.newest_step_start, draft.fold))
    return max(situation.share_of_working_size(COMPACTED_VIEW_SHARE), handoff + newest)


def _growth(history: History, steps: int) -> float:
    recent = history.step_starts[-steps:]
    return history.size_between(recent[0], len(history)).tokens / len(recent) if recent else 0


def lacks_summary(situation: PlanContext, draft: Checkpoint) -> bool:
    """Whether the handoff was made without a summary that could now be had."""
    if not (draft.handoff and draft.handoff.makeshift):
        return False
    has_newer = situation.summary is not None and situation.summary.length > draft.summarised
    return situation.summary_mode is SummaryMode.BACKGROUND or has_newer


def _foldable(situation: PlanContext, draft: Checkpoint, start: int) -> int:
    """Tokens from `start` up to the newest step, less the current request, which folding does not shrink."""
    history, request = situation.history, situation.analysis.request_index
    newest = max(history.newest_step_start, start)
    tokens = situation.tokens_from(draft, start) - situation.tokens_from(draft, newest)
    if request is not None and start <= request < newest:
        tokens -= history.messages[request].tokens
    return tokens


def _request_fits(situation: PlanContext) -> bool:
    words, spare = situation.analysis.request_text, situation.budget.limit - FRAME_TOKENS
    return spare > 0 and (len(words) <= spare or situation.count_tokens(words) <= spare)
