"""Removing the citations whose sources a view no longer shows, which Anthropic refuses.

A citation of a web search names its result by URL. Any other citation counts the documents or search results in the
request, so hiding or shortening one of those invalidates every such citation after it. The citing text always stays.
"""

from __future__ import annotations

from itertools import groupby

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.context import PlanContext
from onward.compaction.layout import with_detached, with_parts
from onward.history.history import History
from onward.history.message import BY_POSITION, REASONING_ITEM, Message, PartKind, Role


def drop_dangling_citations(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    return with_detached(draft, find_dangling_citations(situation.history, situation.checkpoint, draft))


def find_dangling_citations(history: History, before: Checkpoint, draft: Checkpoint) -> list[int]:
    """List the messages that still cite a source which `draft` hides. `before` is the checkpoint that it replaces."""
    shown: set[str] = set()
    folded: set[str] = set()
    have_positions_moved = False
    found = []
    for index in history.citation_indices:
        edit = draft.edits.get(index)
        cited: set[str] = set()
        for number, part in enumerate(history.messages[index].parts):
            cited.update(part.cites)
            (folded if index < draft.fold else shown).update(part.citable_as)
            if BY_POSITION in part.citable_as and _is_newly_hidden(before, draft, index, number):
                have_positions_moved = True
        if index < draft.fold or (edit and edit.is_detached):
            continue
        missing_urls = cited - shown - {BY_POSITION}
        # A URL that no result lists may come from an encrypted result, which a new fold may have taken.
        lacks_result = bool(missing_urls & folded or (missing_urls and draft.fold > before.fold))
        if lacks_result or (BY_POSITION in cited and have_positions_moved):
            found.append(index)
    return found


def _is_newly_hidden(before: Checkpoint, draft: Checkpoint, index: int, number: int) -> bool:
    """Whether the part changes now. A reply that was written after an earlier change has counted without it."""
    if index < draft.fold:
        return index >= before.fold or draft.handoff is not before.handoff
    return draft.replaced_parts(index).get(number, "") != before.replaced_parts(index).get(number, "")


# Some reasoning is valid only behind the prefix that it followed, so a change drops all such reasoning after it.
#
# Claude refuses a request with stale signed reasoning. Newer OpenAI models accept the request and withhold the reasoning,
# so it is dropped only for a model that has reported doing so.


def drop_stale_reasoning(situation: PlanContext, draft: Checkpoint) -> Checkpoint:
    if situation.keeps_reasoning:
        return draft
    history, before = situation.history, situation.checkpoint
    changed = (index for index, edit in draft.edits.items() if edit is not before.edits.get(index))
    is_all_stale = situation.drops_signed_reasoning or draft.handoff is not before.handoff
    start = draft.fold if is_all_stale else min(changed, default=len(history))
    stale = {
        (index, number): None
        for index, message in enumerate(history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if part.kind is PartKind.SIGNED_REASONING and number not in draft.replaced_parts(index)
    }
    draft = with_parts(history, draft, stale, situation.count_tokens)
    return _without_reasoning_items(situation, draft, start) if situation.withholds_stale_reasoning else draft


def _without_reasoning_items(situation: PlanContext, draft: Checkpoint, start: int) -> Checkpoint:
    """Drop the reasoning items from `start` on, and detach the other items of their replies from them."""
    messages = situation.history.messages
    stale: dict[tuple[int, int], None] = {}
    detached: list[int] = []
    for _, run in groupby(range(start, len(messages)), key=lambda index: _is_from_client(messages[index])):
        reply = [index for index in run if messages[index].role is Role.ASSISTANT]
        if any(part.needs_reasoning for index in reply for part in messages[index].parts):
            continue
        items = [
            i for i in reply if any(part.name == REASONING_ITEM for part in messages[i].parts_of(PartKind.REASONING))
        ]
        if kept := [index for index in items if not draft.replaced_parts(index)]:
            stale |= {(index, 0): None for index in kept}
            detached += [index for index in reply if index not in items]
    return with_detached(with_parts(situation.history, draft, stale, situation.count_tokens), detached)


def _is_from_client(message: Message) -> bool:
    """Whether a message ends the model's reply. The output of a hosted tool does not."""
    return message.role is Role.USER or bool(message.parts_of(PartKind.TOOL_RESULT))
