"""Signed reasoning is valid only behind the prefix that it followed, so a change drops all such reasoning after it."""

from __future__ import annotations

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.layout import with_parts
from onward.compaction.situation import Situation
from onward.transcript.message import Kind


def without_stale_reasoning(situation: Situation, draft: Checkpoint) -> Checkpoint:
    if situation.keeps_reasoning:
        return draft
    history, before = situation.history, situation.checkpoint
    changed = (index for index, edit in draft.edits.items() if edit is not before.edits.get(index))
    is_all_stale = situation.unsign or draft.handoff is not before.handoff
    start = draft.fold if is_all_stale else min(changed, default=len(history))
    stale = {
        (index, number): None
        for index, message in enumerate(history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if part.kind is Kind.SIGNED and number not in draft.replaced(index)
    }
    return with_parts(history, draft, stale, situation.count)
