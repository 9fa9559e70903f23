"""Removes the reasoning and the citations that a change to the view has made invalid.

Some *reasoning* is valid only behind the exact prefix that it followed, so a change invalidates all such reasoning
after it. Claude rejects a request with stale signed reasoning. Newer OpenAI models accept the request and withhold the
reasoning from the model, so theirs is dropped only for a model that has reported doing so.

Anthropic also rejects a *citation* whose source the view no longer shows. A citation of a web search names its result
by URL. Any other citation counts the documents or search results in the request, so hiding or shortening one of those
invalidates every such citation after it. Only the citation is removed, and the citing text stays.
"""

from __future__ import annotations

from itertools import groupby

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.context import PlanContext
from onward.compaction.edits import detach_messages, replace_parts
from onward.history.history import History
from onward.history.message import BY_POSITION, REASONING_ITEM, Message, PartKind, Role
from onward.history.pairing import PartPosition


def drop_stale_reasoning(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Return `draft` without the prefix-bound reasoning that follows its first change to the previous view."""
    if context.keeps_reasoning:
        return draft
    history = context.history
    start = _first_changed_index(context, draft)
    signed_parts: dict[PartPosition, None] = {
        (index, part_index): None
        for index, message in enumerate(history.messages[start:], start)
        for part_index, part in enumerate(message.parts)
        if part.kind is PartKind.SIGNED_REASONING and part_index not in draft.replaced_parts(index)
    }
    draft = replace_parts(history, draft, signed_parts, context.count_tokens)
    if context.withholds_stale_reasoning:
        return _drop_reasoning_items(context, draft, start)
    return draft


def _first_changed_index(context: PlanContext, draft: Checkpoint) -> int:
    previous = context.checkpoint
    if context.drops_signed_reasoning or draft.handoff is not previous.handoff:
        return draft.fold
    changed_indices = (index for index, edit in draft.edits.items() if edit is not previous.edits.get(index))
    return min(changed_indices, default=len(context.history))


def _drop_reasoning_items(context: PlanContext, draft: Checkpoint, start: int) -> Checkpoint:
    """Drop the reasoning items from `start` on, and detach the other items of the same replies from them."""
    messages = context.history.messages
    dropped_parts: dict[PartPosition, None] = {}
    detached_indices: list[int] = []
    for _, run in groupby(range(start, len(messages)), key=lambda index: _ends_reply(messages[index])):
        reply = [index for index in run if messages[index].role is Role.ASSISTANT]
        if any(part.needs_reasoning for index in reply for part in messages[index].parts):
            continue
        reasoning_items = [index for index in reply if _is_reasoning_item(messages[index])]
        still_shown = [index for index in reasoning_items if not draft.replaced_parts(index)]
        if still_shown:
            dropped_parts.update({(index, 0): None for index in still_shown})
            detached_indices += [index for index in reply if index not in reasoning_items]
    draft = replace_parts(context.history, draft, dropped_parts, context.count_tokens)
    return detach_messages(draft, detached_indices)


def _ends_reply(message: Message) -> bool:
    """Return whether a message is the client's, and so ends the model's reply. A hosted tool's output does not."""
    return message.role is Role.USER or bool(message.parts_of(PartKind.TOOL_RESULT))


def _is_reasoning_item(message: Message) -> bool:
    return any(part.name == REASONING_ITEM for part in message.parts_of(PartKind.REASONING))


def drop_dangling_citations(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Return `draft` without the citations whose sources it hides, or `draft` itself if there are none."""
    return detach_messages(draft, find_dangling_citations(context.history, context.checkpoint, draft))


def find_dangling_citations(history: History, previous: Checkpoint, draft: Checkpoint) -> list[int]:
    """Return the messages that still cite a source which `draft` hides. `draft` is to replace `previous`."""
    shown_sources: set[str] = set()
    compacted_sources: set[str] = set()
    have_positions_moved = False
    dangling = []
    for index in history.citation_indices:
        is_compacted = index < draft.fold
        sources = compacted_sources if is_compacted else shown_sources
        cited: set[str] = set()
        for part_index, part in enumerate(history.messages[index].parts):
            cited.update(part.cites)
            sources.update(part.citable_as)
            if BY_POSITION in part.citable_as and _is_newly_changed(previous, draft, index, part_index):
                have_positions_moved = True
        if is_compacted or (index in draft.edits and draft.edits[index].is_detached):
            continue

        missing_urls = cited - shown_sources - {BY_POSITION}
        # A URL that no result lists may come from an encrypted result, which a new compaction may have taken.
        may_have_lost_source = bool(missing_urls) and draft.fold > previous.fold
        has_wrong_position = BY_POSITION in cited and have_positions_moved
        if missing_urls & compacted_sources or may_have_lost_source or has_wrong_position:
            dangling.append(index)
    return dangling


def _is_newly_changed(previous: Checkpoint, draft: Checkpoint, index: int, part_index: int) -> bool:
    """Return whether `draft` changes a part. A reply written after an earlier change has already counted without it."""
    if index < draft.fold:
        return index >= previous.fold or draft.handoff is not previous.handoff
    return draft.replaced_parts(index).get(part_index, "") != previous.replaced_parts(index).get(part_index, "")
