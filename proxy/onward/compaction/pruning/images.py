"""Evicts attachments from a view: those that a provider refused, or those beyond a limit on bytes or on images.

Eviction goes down to half the limit, so that one break of the prompt cache buys many stable calls.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onward.analysis.provenance.model import quote_untrusted
from onward.compaction.checkpoint import Checkpoint, HandoffSection
from onward.compaction.context import PlanContext
from onward.compaction.edits import replace_parts
from onward.compaction.layout import attachment_size, view_size
from onward.history.history import Size
from onward.history.message import AttachmentKind, Part, PartKind
from onward.history.pairing import PartPosition

EVICTED_IMAGE_NOTICE = (
    "[An image or file stood here. It is left out of this copy only; do not describe it from memory.]"
)
REFUSAL_NOTICE = "[The provider refused a request with this attachment: {}]"
# So much of a provider's reason, or of the labels of the evicted attachments, is quoted.
MAX_QUOTED_CHARACTERS = 400


def evict_images(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Return `draft` with as many images evicted as its limits require, or itself if none have to go."""
    draft = _evict_beyond_spare_images(context, draft)
    draft = _evict_from_tail(context, draft)
    if context.budget.allows_payload(view_size(context.history, draft)):
        return draft
    return _evict_from_handoff(context, draft)


def evict_attachments(
    context: PlanContext, draft: Checkpoint, positions: Sequence[PartPosition], refusal: str = ""
) -> Checkpoint:
    """Return `draft` with notices in place of these attachments. `refusal` is the provider's error, if any."""
    history = context.history
    notices = {
        position: eviction_notice([history.part_at(position)], refusal)
        for position in positions
        if position[0] >= draft.fold
    }
    if notices:
        draft = replace_parts(history, draft, notices, context.count_tokens)
    carried = [position for position in positions if position not in notices]
    handoff = draft.handoff
    if not carried or handoff is None:
        return draft
    text = eviction_notice([history.part_at(position) for position in carried], refusal)
    notice = HandoffSection("evicted", text, context.count_tokens(text) + 1)
    notice_size = Size(tokens=notice.tokens, text_tokens=notice.tokens, wire_bytes=len(text))
    size = handoff.weight.minus(attachment_size(history, carried)).plus(notice_size)
    images = tuple(position for position in handoff.images if position not in carried)
    return replace(draft, handoff=replace(handoff, sections=(*handoff.sections, notice), images=images, weight=size))


def eviction_notice(attachments: Sequence[Part], refusal: str = "") -> str:
    """Return the text that stands for attachments: what they were, any refusal, and last EVICTED_IMAGE_NOTICE."""
    labels = " ".join(part.label for part in attachments if part.attachment_kind is not AttachmentKind.IMAGE)
    pieces = [quote_untrusted(labels, MAX_QUOTED_CHARACTERS)]
    if refusal:
        pieces.append(REFUSAL_NOTICE.format(quote_untrusted(refusal, MAX_QUOTED_CHARACTERS)))
    return " ".join([*pieces, EVICTED_IMAGE_NOTICE]).lstrip()


def find_shown_attachments(context: PlanContext, draft: Checkpoint) -> list[PartPosition]:
    """Return every attachment that the view shows, in its handoff or after it, oldest first."""
    carried = draft.handoff.images if draft.handoff else ()
    start = max(draft.fold, context.history.first_read_index)
    in_tail = [
        (index, part_index)
        for index, message in enumerate(context.history.messages[start:], start)
        for part_index, part in enumerate(message.parts)
        if part.attachment_kind and part_index not in draft.replaced_parts(index)
    ]
    return [*carried, *in_tail]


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
    return evict_attachments(context, draft, other_images[:surplus])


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
    return evict_attachments(context, draft, evicted)


def _evict_from_handoff(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Evict the attachments that the handoff carries. They are the current request's, and so go last."""
    handoff = draft.handoff
    if handoff is None or not handoff.weight.images:
        return draft
    return evict_attachments(context, draft, handoff.images)


def _find_tail_images(context: PlanContext, draft: Checkpoint) -> list[PartPosition]:
    """Return the images that the view shows after the handoff, oldest first."""
    return [
        position
        for position in find_shown_attachments(context, draft)
        if position[0] >= draft.fold and context.history.part_at(position).kind is PartKind.IMAGE
    ]
