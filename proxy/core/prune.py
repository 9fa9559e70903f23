"""Shortening tool results: old ones in a batch, and the newest step's when it cannot fit.

Call arguments are never touched, because a model copies a marker that it finds in its own calls into real files.
A shortened result keeps its most used names, so that the agent can still refer to what it found.
"""

from __future__ import annotations

from collections.abc import Iterator

from proxy.core.case import Case
from proxy.core.checkpoint import Checkpoint
from proxy.core.cleaning import defuse
from proxy.core.images import EVICTED
from proxy.core.message import Kind, Part, Role
from proxy.core.names import favourites, used_names
from proxy.core.text import level, shorten
from proxy.core.view import with_parts

WHOLE_STEPS = 3  # the newest, left alone
TRIMMED_STEPS = 10  # results up to this age keep their ends; older ones are cleared
TRIM_OVER, TRIM_TO = 600, 300  # tokens
CLEAR_OVER = 120  # tokens; a smaller result is hardly longer than its notice
NOTICE_TOKENS = 24
NAMES_SHARE, NAMES_MOST = 0.12, 300  # of a result's tokens, and in tokens
CLEARED = "[Old output left out of this copy only; run the tool again to see it.{names}]"
TRIMMED = "\n[Middle left out of this copy only; run the tool again to see it.{names}]\n"
CLIPPED = (
    "\n[Too long for the context window: the middle is left out of this copy only. Ask for less at a time.{names}]\n"
)


def _candidates(case: Case, draft: Checkpoint, whole: int) -> Iterator[tuple[int, int, Part, bool]]:
    """Each result worth shortening, as message, position, part and whether it is old enough to clear."""
    history = case.history
    edges = [*history.cuts, len(history)]
    if len(history.cuts) <= whole:
        return
    old = edges[-TRIMMED_STEPS - 1] if len(history.cuts) > TRIMMED_STEPS else 0
    for index in range(max(draft.fold, history.floor), edges[-whole - 1]):
        speech, replaced = case.speech[index], draft.replaced(index)
        for number, part in enumerate(history.messages[index].parts):
            if part.kind is Kind.IMAGE and part.call_id is not None and index < old and number not in replaced:
                yield index, number, part, True
            elif number in speech.outputs and part.tokens > (CLEAR_OVER if index < old else TRIM_OVER):
                yield index, number, part, index < old


def _names_allowance(part: Part) -> int:
    return min(int(NAMES_SHARE * part.tokens), NAMES_MOST)


def freeable(case: Case, draft: Checkpoint, whole: int = WHOLE_STEPS) -> int:
    """About how many tokens `prune` would free. Cheap enough to ask on every call."""
    freed = 0
    for index, number, part, clear in _candidates(case, draft, whole):
        if number not in draft.replaced(index):
            freed += part.tokens - NOTICE_TOKENS - _names_allowance(part) // 2 - (0 if clear else TRIM_TO)
        elif clear and draft.edits[index].saved.tokens < part.tokens - _names_allowance(part) - NOTICE_TOKENS:
            freed += TRIM_TO
    return freed


def prune(case: Case, draft: Checkpoint, whole: int = WHOLE_STEPS) -> Checkpoint:
    used = used_names(case.history, draft.fold)
    changes: dict[tuple[int, int], str | None] = {}
    for index, number, part, clear in _candidates(case, draft, whole):
        if part.kind is Kind.IMAGE:
            text = EVICTED
        elif clear:
            speech = case.speech[index]
            names = _names(case, index, number, used, "", _names_allowance(part))
            kept = [speech.words] if not speech.marked and part.call_id is None else []
            notices = speech.notices.values() if number == speech.outputs[-1] and part.call_id is not None else ()
            text = "\n".join(filter(None, [*kept, CLEARED.format(names=names), *notices]))
        else:
            text = _ends(case, index, number, TRIM_TO + NOTICE_TOKENS, _names_allowance(part), TRIMMED, used)
        if len(text) < len(draft.replaced(index).get(number, part.text) or "") or part.kind is Kind.IMAGE:
            changes[index, number] = text
    return with_parts(case.history, draft, changes, case.count) if changes else draft


def clip(case: Case, draft: Checkpoint, target: int) -> Checkpoint:
    """Brings the newest step down to `target` tokens, if shortening its results and the assistant's text can."""
    history, start = case.history, max(case.history.newest_step, draft.fold)
    parts = {
        (index, number): part
        for index, message in enumerate(history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if number in case.speech[index].outputs or (message.role is Role.ASSISTANT and part.kind is Kind.TEXT)
    }
    sizes = [part.tokens for part in parts.values()]
    cap = level(sizes, target - (history.weight(start, len(history)).tokens - sum(sizes)))
    if cap < CLEAR_OVER:
        return draft
    used = used_names(history, draft.fold)
    changes = {
        at: _ends(case, *at, cap - cap // 10, cap // 10, CLIPPED, used)
        for at, part in parts.items()
        if part.tokens > cap
    }
    return with_parts(history, draft, changes, case.count) if changes else draft


def _ends(case: Case, index: int, number: int, tokens: int, for_names: int, notice: str, used: set[str]) -> str:
    """Head and tail of a part within `tokens`, around a notice with names from the middle."""
    part = case.history.messages[index].parts[number]
    bare = notice.format(names="")
    ends = shorten(part.text, tokens, case.count, bare, part.tokens) or bare
    head, _, tail = ends.partition(bare)
    return head + notice.format(names=_names(case, index, number, used, ends, for_names - 4)) + tail


def _names(case: Case, index: int, number: int, used: set[str], visible: str, limit: int) -> str:
    names = favourites(case.history.messages[index], number, used, visible, limit, case.count)
    return defuse(f" It mentions: {' '.join(names)}") if names else ""
