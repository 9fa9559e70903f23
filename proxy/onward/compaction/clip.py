"""Shortening the newest step, when it cannot fit."""

from __future__ import annotations

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.layout import with_parts
from onward.compaction.omissions import Omissions
from onward.compaction.situation import Situation
from onward.transcript.message import Kind, Role
from onward.transcript.text import level

LEAST_CLIP = 80  # tokens of each part; with less, the step is folded instead
TOO_LONG = "Too long for the context window: part of this text"


def clip(situation: Situation, draft: Checkpoint, target: int) -> Checkpoint:
    """Brings the newest step down to `target` tokens, if shortening its results and the assistant's text can."""
    history, start = situation.history, max(situation.history.newest_step, draft.fold)
    provenance = situation.transcript.provenance
    sizes = {
        (index, number): part.tokens
        for index, message in enumerate(history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if number in provenance[index].outputs or (message.role is Role.ASSISTANT and part.kind is Kind.TEXT)
    }
    cap = level(list(sizes.values()), target - (history.weight(start, len(history)).tokens - sum(sizes.values())))
    over = [at for at, size in sizes.items() if size > cap]
    if cap < LEAST_CLIP or not over:
        return draft
    omissions = Omissions(situation)
    changes = {at: omissions.trimmed(at, cap, is_harmless=False, what=TOO_LONG) for at in over}
    return with_parts(history, draft, changes, situation.count, trimmed=changes)
