"""Evicting images from a view that is over a limit in bytes or in number.

Eviction goes down to half the limit, so that one break of the prompt cache buys many stable calls.
"""

from __future__ import annotations

from proxy.core.case import Case
from proxy.core.checkpoint import Checkpoint
from proxy.core.message import Kind
from proxy.core.view import weight, with_parts

EVICTED = "[An image or file stood here. It is left out of this copy only; do not describe it from memory.]"


def evict(case: Case, draft: Checkpoint) -> Checkpoint:
    """Oldest first. The newest step loses an image only while the view is still over the limit itself."""
    history, room = case.history, case.room
    _, _, images, size = weight(history, draft)
    too_large, too_many = size > room.max_size, images > room.max_images
    if not (too_large or too_many):
        return draft
    changes: dict[tuple[int, int], str | None] = {}
    start = max(draft.fold, history.floor)
    for index, message in enumerate(history.messages[start:], start):
        divisor = 1 if index >= history.newest_step else 2
        for number, part in enumerate(message.parts):
            over = (too_large and size > room.max_size // divisor) or (too_many and images > room.max_images // divisor)
            if over and part.kind is Kind.IMAGE and number not in draft.replaced(index):
                changes[index, number] = EVICTED
                images, size = images - 1, size - part.size
    return with_parts(history, draft, changes, case.count) if changes else draft
