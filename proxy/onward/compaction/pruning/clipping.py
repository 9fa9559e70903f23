"""Shortens the newest messages, which is the last resort when they could not fit even after a compaction."""

from __future__ import annotations

from dataclasses import replace

from onward.analysis.text.truncation import equal_share_cap, split_ends
from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.context import PlanContext
from onward.compaction.edits import replace_parts
from onward.compaction.invalidation import drop_stale_reasoning
from onward.compaction.pruning.notices import trimmed_output
from onward.history.message import PartKind, Role

# If each part would get less than this, the step is not clipped, and is compacted instead.
MIN_CLIPPED_PART_TOKENS = 80
# A pasted history is clipped only if it can keep this share of the limit. Otherwise the other messages are too large.
MIN_PASTED_HISTORY_SHARE = 0.5

CLIPPED_PART_DESCRIPTION = "Too long for the context window: part of this text"
OMITTED_MIDDLE_NOTICE = "\n\n[The middle is left out, because the whole does not fit the context window.]\n\n"


def clip_newest_step(context: PlanContext, draft: Checkpoint, target_tokens: int) -> Checkpoint:
    """Bring the newest step down to `target_tokens` by shortening its longest results and assistant texts.

    Return `draft` itself if that cannot be done.
    """
    history = context.history
    provenance = context.analysis.provenance
    start = max(history.newest_step_start, draft.fold)
    clippable_tokens = {
        (index, part_index): part.tokens
        for index, message in enumerate(history.messages[start:], start)
        for part_index, part in enumerate(message.parts)
        if not part.is_hosted
        if part_index in provenance[index].outputs or (message.role is Role.ASSISTANT and part.kind is PartKind.TEXT)
    }
    fixed_tokens = history.size_between(start, len(history)).tokens - sum(clippable_tokens.values())
    tokens_each = equal_share_cap(list(clippable_tokens.values()), target_tokens - fixed_tokens)
    oversized = [position for position, tokens in clippable_tokens.items() if tokens > tokens_each]
    if tokens_each < MIN_CLIPPED_PART_TOKENS or not oversized:
        return draft
    replacements = {
        position: trimmed_output(
            context.analysis, position, tokens_each, can_rerun=False, description=CLIPPED_PART_DESCRIPTION
        )
        for position in oversized
    }
    return replace_parts(history, draft, replacements, context.count_tokens, trimmed=replacements)


def clip_pasted_history(context: PlanContext) -> Checkpoint | None:
    """Return a checkpoint that cuts the middle out of an agent's own request for a summary.

    Some agents paste their whole history into one message to have it summarised. That request has no steps to compact,
    and an agent whose compaction is rejected is stuck. The text's start has the task, and its end has the latest work
    and the instruction. Return None if the view fits, or if no single text is what keeps it from fitting.
    """
    history = context.history
    previous = context.checkpoint
    limit = context.budget.limit
    user_texts = [
        (part.tokens, (index, part_index))
        for index, message in enumerate(history.messages[previous.fold :], previous.fold)
        for part_index, part in enumerate(message.parts)
        if message.role is Role.USER and part.kind is PartKind.TEXT and part.call_id is None
    ]
    if not user_texts or context.view_tokens(previous) <= limit:
        return None

    tokens, position = max(user_texts)
    without_text = replace_parts(history, previous, {position: None}, context.count_tokens)
    available = limit - context.view_tokens(without_text)
    if available < MIN_PASTED_HISTORY_SHARE * limit:
        return None
    text = history.part_at(position).text
    start, end = split_ends(text, available, context.count_tokens, OMITTED_MIDDLE_NOTICE, tokens)
    draft = replace_parts(history, previous, {position: start + OMITTED_MIDDLE_NOTICE + end}, context.count_tokens)
    return replace(
        drop_stale_reasoning(context, draft),
        length=len(history),
        link=history.prefix_hash,
        actions=(Action.CLIP,),
        trigger=Trigger.LARGE_RESULT,
    )
