"""Removing the citations whose sources a view no longer shows, which Anthropic refuses.

A citation of a web search names its result by URL. Any other citation counts the documents or search results in the
request, so hiding or shortening one of those invalidates every such citation after it. The citing text always stays.
"""

from __future__ import annotations

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.layout import with_detached
from onward.compaction.situation import Situation
from onward.transcript.history import History
from onward.transcript.message import BY_POSITION


def without_dangling_citations(situation: Situation, draft: Checkpoint) -> Checkpoint:
    return with_detached(draft, dangling(situation.history, situation.checkpoint, draft))


def dangling(history: History, before: Checkpoint, draft: Checkpoint) -> list[int]:
    """List the messages that still cite a source which `draft` hides. `before` is the checkpoint that it replaces."""
    shown: set[str] = set()
    folded: set[str] = set()
    have_positions_moved = False
    found = []
    for index in history.citations:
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
    return draft.replaced(index).get(number, "") != before.replaced(index).get(number, "")
