"""Evicts images from a view that is over a limit on bytes or on the number of images.

Eviction goes down to half the limit, so that one break of the prompt cache buys many stable calls.
"""

from __future__ import annotations

from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint, HandoffSection
from onward.compaction.context import PlanContext
from onward.compaction.edits import replace_parts
from onward.compaction.layout import attachment_size, view_size
from onward.history.history import Size
from onward.history.message import PartKind
from onward.history.pairing import PartPosition

EVICTED_IMAGE_NOTICE = (
    "[An image or file stood here. It is left out of this copy only; do not describe it from memory.]"
)


def evict_images(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Return `draft` with as many images evicted as its limits require, or itself if none have to go."""
    draft = _evict_beyond_spare_images(context, draft)
    draft = _evict_from_tail(context, draft)
    if context.budget.allows_payload(view_size(context.history, draft)):
        return draft
    return _evict_from_handoff(context, draft)


def _evict_beyond_spare_images(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Evict all images except those of the current request and the newest `budget.spare_images` others."""
    spare_images = context.budget.spare_images
    if view_size(context.history, draft).images <= spare_images:
        return draft
    other_images = [
        position
        for position in _find_tail_images(context, draft)
        if position[0] != context.analysis.request_index or context.history.part_at(position).call_id is not None
    ]
    surplus = max(0, len(other_images) - spare_images)
    return _evict(context, draft, other_images[:surplus])


def _evict_from_tail(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Evict the oldest images. The newest step loses an image only while the view is over the limit itself."""
    history = context.history
    budget = context.budget
    size = view_size(history, draft)
    has_too_many_bytes = size.wire_bytes > budget.max_bytes
    has_too_many_images = size.images > budget.max_images
    if not has_too_many_bytes and not has_too_many_images:
        return draft

    evicted = []
    for position in _find_tail_images(context, draft):
        divisor = 1 if position[0] >= history.newest_step_start else 2
        needs_fewer_bytes = has_too_many_bytes and size.wire_bytes > budget.max_bytes // divisor
        needs_fewer_images = has_too_many_images and size.images > budget.max_images // divisor
        if needs_fewer_bytes or needs_fewer_images:
            evicted.append(position)
            size = size.minus(attachment_size(history, [position]))
    return _evict(context, draft, evicted)


def _evict_from_handoff(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Evict the attachments that the handoff carries. They are the current request's, and so go last."""
    handoff = draft.handoff
    if handoff is None or not handoff.weight.images:
        return draft
    notice = HandoffSection("evicted", EVICTED_IMAGE_NOTICE, context.count_tokens(EVICTED_IMAGE_NOTICE) + 1)
    notice_size = Size(tokens=notice.tokens, text_tokens=notice.tokens, wire_bytes=len(notice.text))
    size = handoff.weight.minus(attachment_size(context.history, handoff.images)).plus(notice_size)
    return replace(draft, handoff=replace(handoff, sections=(*handoff.sections, notice), images=(), weight=size))


def _find_tail_images(context: PlanContext, draft: Checkpoint) -> list[PartPosition]:
    """Return the images that the view shows after the handoff, oldest first."""
    start = max(draft.fold, context.history.first_read_index)
    return [
        (index, part_index)
        for index, message in enumerate(context.history.messages[start:], start)
        for part_index, part in enumerate(message.parts)
        if part.kind is PartKind.IMAGE and part_index not in draft.replaced_parts(index)
    ]


def _evict(context: PlanContext, draft: Checkpoint, positions: list[PartPosition]) -> Checkpoint:
    if not positions:
        return draft
    return replace_parts(context.history, draft, dict.fromkeys(positions, EVICTED_IMAGE_NOTICE), context.count_tokens)
