"""Evicting images from a view that is over a limit in bytes or in number.

Eviction goes down to half the limit, so that one break of the prompt cache buys many stable calls.
"""

from __future__ import annotations

from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint, HandoffSection
from onward.compaction.context import PlanContext
from onward.compaction.layout import view_size, with_parts
from onward.history.history import Size
from onward.history.message import Part, PartKind

EVICTED_IMAGE_NOTICE = (
    "[An image or file stood here. It is left out of this copy only; do not describe it from memory.]"
)


def attached_weight(parts: list[Part]) -> Size:
    images = sum(part.kind is PartKind.IMAGE for part in parts)
    return Size(sum(part.tokens for part in parts), 0, images, sum(part.wire_bytes for part in parts))


def evict_images(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    draft = _evict_from_tail(situation, _thin(situation, draft))
    return (
        draft
        if situation.budget.allows_payload(view_size(situation.history, draft))
        else _evict_from_handoff(situation, draft)
    )


def _shown(situation: PlanContext, draft: Checkpoint) -> list[tuple[int, int, Part]]:
    """The images after the handoff, oldest first."""
    start = max(draft.fold, situation.history.first_read_index)
    return [
        (index, number, part)
        for index, message in enumerate(situation.history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if part.kind is PartKind.IMAGE and number not in draft.replaced_parts(index)
    ]


def _thin(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Evicts all images but the newest `spare_images` and those of the current request."""
    if view_size(situation.history, draft).images <= situation.budget.spare_images:
        return draft
    others = [
        (i, n)
        for i, n, part in _shown(situation, draft)
        if i != situation.analysis.request_index or part.call_id is not None
    ]
    changes = dict.fromkeys(others[: max(0, len(others) - situation.budget.spare_images)], EVICTED_IMAGE_NOTICE)
    return with_parts(situation.history, draft, changes, situation.count_tokens) if changes else draft


def _evict_from_tail(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Oldest first. The newest step loses an image only while the view is still over the limit itself."""
    history, room = situation.history, situation.budget
    _, _, images, size = view_size(history, draft)
    too_large, too_many = size > room.max_bytes, images > room.max_images
    if not (too_large or too_many):
        return draft
    changes: dict[tuple[int, int], str | None] = {}
    for index, number, part in _shown(situation, draft):
        divisor = 1 if index >= history.newest_step_start else 2
        if (too_large and size > room.max_bytes // divisor) or (too_many and images > room.max_images // divisor):
            changes[index, number] = EVICTED_IMAGE_NOTICE
            images, size = images - 1, size - part.wire_bytes
    return with_parts(history, draft, changes, situation.count_tokens) if changes else draft


def _evict_from_handoff(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    """The current request's own go last."""
    handoff = draft.handoff
    if not (handoff and handoff.weight.images):
        return draft
    gone = attached_weight([situation.history.messages[index].parts[number] for index, number in handoff.images])
    note = HandoffSection("evicted", EVICTED_IMAGE_NOTICE, situation.count_tokens(EVICTED_IMAGE_NOTICE) + 1)
    lighter = handoff.weight.minus(gone).plus(Size(note.tokens, note.tokens, 0, len(EVICTED_IMAGE_NOTICE)))
    return replace(draft, handoff=replace(handoff, sections=(*handoff.sections, note), images=(), weight=lighter))
