"""Evicting images from a view that is over a limit in bytes or in number.

Eviction goes down to half the limit, so that one break of the prompt cache buys many stable calls.
"""

from __future__ import annotations

from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint, Section
from onward.compaction.layout import weight, with_parts
from onward.compaction.situation import Situation
from onward.transcript.history import Weight
from onward.transcript.message import Kind, Part

EVICTED = "[An image or file stood here. It is left out of this copy only; do not describe it from memory.]"


def attached_weight(parts: list[Part]) -> Weight:
    images = sum(part.kind is Kind.IMAGE for part in parts)
    return Weight(sum(part.tokens for part in parts), 0, images, sum(part.size for part in parts))


def evict(situation: Situation, draft: Checkpoint) -> Checkpoint:
    draft = _evict_from_tail(situation, _thin(situation, draft))
    return draft if situation.room.bears(weight(situation.history, draft)) else _evict_from_handoff(situation, draft)


def _shown(situation: Situation, draft: Checkpoint) -> list[tuple[int, int, Part]]:
    """The images after the handoff, oldest first."""
    start = max(draft.fold, situation.history.floor)
    return [
        (index, number, part)
        for index, message in enumerate(situation.history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if part.kind is Kind.IMAGE and number not in draft.replaced(index)
    ]


def _thin(situation: Situation, draft: Checkpoint) -> Checkpoint:
    """Evicts all images but the newest `spare_images` and those of the current request."""
    if weight(situation.history, draft).images <= situation.room.spare_images:
        return draft
    others = [
        (i, n)
        for i, n, part in _shown(situation, draft)
        if i != situation.transcript.request or part.call_id is not None
    ]
    changes = dict.fromkeys(others[: max(0, len(others) - situation.room.spare_images)], EVICTED)
    return with_parts(situation.history, draft, changes, situation.count) if changes else draft


def _evict_from_tail(situation: Situation, draft: Checkpoint) -> Checkpoint:
    """Oldest first. The newest step loses an image only while the view is still over the limit itself."""
    history, room = situation.history, situation.room
    _, _, images, size = weight(history, draft)
    too_large, too_many = size > room.max_size, images > room.max_images
    if not (too_large or too_many):
        return draft
    changes: dict[tuple[int, int], str | None] = {}
    for index, number, part in _shown(situation, draft):
        divisor = 1 if index >= history.newest_step else 2
        if (too_large and size > room.max_size // divisor) or (too_many and images > room.max_images // divisor):
            changes[index, number] = EVICTED
            images, size = images - 1, size - part.size
    return with_parts(history, draft, changes, situation.count) if changes else draft


def _evict_from_handoff(situation: Situation, draft: Checkpoint) -> Checkpoint:
    """The current request's own go last."""
    handoff = draft.handoff
    if not (handoff and handoff.weight.images):
        return draft
    gone = attached_weight([situation.history.messages[index].parts[number] for index, number in handoff.images])
    note = Section("evicted", EVICTED, situation.count(EVICTED) + 1)
    lighter = handoff.weight.minus(gone).plus(Weight(note.tokens, note.tokens, 0, len(EVICTED)))
    return replace(draft, handoff=replace(handoff, sections=(*handoff.sections, note), images=(), weight=lighter))
