"""An agent's own request for a summary, with its whole history pasted into one message.

No step can be folded there, and an agent whose compaction is refused is stuck. So the middle of that text goes: its
start has the task, and its end the latest work and the instruction.
"""

from __future__ import annotations

from dataclasses import replace

from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.layout import with_parts
from onward.compaction.reasoning import without_stale_reasoning
from onward.compaction.situation import Situation
from onward.transcript.message import Kind, Role
from onward.transcript.text import two_ends

LEFT_OUT = "\n\n[The middle is left out, because the whole does not fit the context window.]\n\n"
WORTH_KEEPING = 0.5  # of the room; where other messages take more, it is they that have to be folded


def without_middle(situation: Situation) -> Checkpoint | None:
    """None if the view fits, or if no one text is what keeps it from fitting."""
    history, room, before = situation.history, situation.room.real, situation.checkpoint
    texts = [
        (part.tokens, index, number)
        for index, message in enumerate(history.messages[before.fold :], before.fold)
        for number, part in enumerate(message.parts)
        if message.role is Role.USER and part.kind is Kind.TEXT and part.call_id is None
    ]
    if not texts or situation.used(before) <= room:
        return None
    tokens, index, number = max(texts)
    space = room - situation.used(with_parts(history, before, {(index, number): None}, situation.count))
    if space < WORTH_KEEPING * room:
        return None
    head, tail = two_ends(history.messages[index].parts[number].text, space, situation.count, LEFT_OUT, tokens)
    draft = with_parts(history, before, {(index, number): head + LEFT_OUT + tail}, situation.count)
    draft = without_stale_reasoning(situation, draft)
    return replace(draft, length=len(history), link=history.link, actions=(Action.CLIP,), trigger=Trigger.LARGE_RESULT)
