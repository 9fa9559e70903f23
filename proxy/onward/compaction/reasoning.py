"""Some reasoning is valid only behind the prefix that it followed, so a change drops all such reasoning after it.

Claude refuses a request with stale signed reasoning. Newer OpenAI models accept the request and withhold the reasoning,
so it is dropped only for a model that has reported doing so.
"""

from __future__ import annotations

from itertools import groupby

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.layout import with_detached, with_parts
from onward.compaction.situation import Situation
from onward.transcript.message import REASONING_ITEM, Kind, Message, Role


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
    draft = with_parts(history, draft, stale, situation.count)
    return _without_reasoning_items(situation, draft, start) if situation.withholds_stale_reasoning else draft


def _without_reasoning_items(situation: Situation, draft: Checkpoint, start: int) -> Checkpoint:
    """Drop the reasoning items from `start` on, and detach the other items of their replies from them."""
    messages = situation.history.messages
    stale: dict[tuple[int, int], None] = {}
    detached: list[int] = []
    for _, run in groupby(range(start, len(messages)), key=lambda index: _is_from_client(messages[index])):
        reply = [index for index in run if messages[index].role is Role.ASSISTANT]
        if any(part.needs_reasoning for index in reply for part in messages[index].parts):
            continue
        items = [i for i in reply if any(part.name == REASONING_ITEM for part in messages[i].of(Kind.THOUGHT))]
        if kept := [index for index in items if not draft.replaced(index)]:
            stale |= {(index, 0): None for index in kept}
            detached += [index for index in reply if index not in items]
    return with_detached(with_parts(situation.history, draft, stale, situation.count), detached)


def _is_from_client(message: Message) -> bool:
    """Whether a message ends the model's reply. The output of a hosted tool does not."""
    return message.role is Role.USER or bool(message.of(Kind.RESULT))
