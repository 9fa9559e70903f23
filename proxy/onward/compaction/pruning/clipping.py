"""Shortening the newest step, when it cannot fit."""

from __future__ import annotations

from dataclasses import replace

from onward.analysis.text.truncation import level, two_ends
from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.context import PlanContext
from onward.compaction.invalidation import drop_stale_reasoning
from onward.compaction.layout import with_parts
from onward.compaction.pruning.notices import Omissions
from onward.history.message import PartKind, Role

LEAST_CLIP = 80  # tokens of each part; with less, the step is folded instead
TOO_LONG = "Too long for the context window: part of this text"


def clip(situation: PlanContext, draft: Checkpoint, target: int) -> Checkpoint:
    """Brings the newest step down to `target` tokens, if shortening its results and the assistant's text can."""
    history, start = situation.history, max(situation.history.newest_step_start, draft.fold)
    provenance = situation.analysis.provenance
    sizes = {
        (index, number): part.tokens
        for index, message in enumerate(history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if number in provenance[index].outputs or (message.role is Role.ASSISTANT and part.kind is PartKind.TEXT)
    }
    cap = level(list(sizes.values()), target - (history.size_between(start, len(history)).tokens - sum(sizes.values())))
    over = [at for at, size in sizes.items() if size > cap]
    if cap < LEAST_CLIP or not over:
        return draft
    omissions = Omissions(situation)
    changes = {at: omissions.trimmed(at, cap, is_harmless=False, what=TOO_LONG) for at in over}
    return with_parts(history, draft, changes, situation.count_tokens, trimmed=changes)


# An agent's own request for a summary, with its whole history pasted into one message.
#
# No step can be folded there, and an agent whose compaction is refused is stuck. So the middle of that text goes: its
# start has the task, and its end the latest work and the instruction.

LEFT_OUT = "\n\n[The middle is left out, because the whole does not fit the context window.]\n\n"
WORTH_KEEPING = 0.5  # of the room; where other messages take more, it is they that have to be folded


def clip_pasted_history(situation: PlanContext) -> Checkpoint | None:
    """None if the view fits, or if no one text is what keeps it from fitting."""
    history, room, before = situation.history, situation.budget.limit, situation.checkpoint
    texts = [
        (part.tokens, index, number)
        for index, message in enumerate(history.messages[before.fold :], before.fold)
        for number, part in enumerate(message.parts)
        if message.role is Role.USER and part.kind is PartKind.TEXT and part.call_id is None
    ]
    if not texts or situation.view_tokens(before) <= room:
        return None
    tokens, index, number = max(texts)
    space = room - situation.view_tokens(with_parts(history, before, {(index, number): None}, situation.count_tokens))
    if space < WORTH_KEEPING * room:
        return None
    head, tail = two_ends(history.messages[index].parts[number].text, space, situation.count_tokens, LEFT_OUT, tokens)
    draft = with_parts(history, before, {(index, number): head + LEFT_OUT + tail}, situation.count_tokens)
    draft = drop_stale_reasoning(situation, draft)
    return replace(
        draft, length=len(history), link=history.prefix_hash, actions=(Action.CLIP,), trigger=Trigger.LARGE_RESULT
    )
