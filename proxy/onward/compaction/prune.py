"""Shortening tool results: old ones in a batch, and the newest step's when it cannot fit.

Call arguments are never touched, because a model copies a marker that it finds in its own calls into real files.
A shortened result keeps those of its names that are nowhere else in view, so that the agent can still refer
to what it found.
"""

from __future__ import annotations

from collections.abc import Iterator

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.images import EVICTED
from onward.compaction.layout import with_parts
from onward.compaction.situation import Situation
from onward.conversation.message import Kind, Part, Role
from onward.conversation.text import level, two_ends
from onward.handoff.names import Ranking, Shown, part_names

WHOLE_STEPS = 3  # the newest, left alone
TRIMMED_STEPS = 10  # results up to this age keep their ends; older ones are cleared
TRIMMED_SHARE = 0.1  # of the room; in a small one, fewer results keep their ends
TRIM_OVER, TRIM_TO = 600, 300  # tokens
CLEAR_OVER = 120  # tokens; a smaller result is hardly longer than its notice
NOTICE_TOKENS = 24
LEAST_CLIP = 60  # tokens of each part; with less, the step is folded instead
EXPECTED = 0.7  # of what a result may keep, what it does keep as a rule
TRIMMED_NAMES, CLEARED_NAMES = 0.15, 0.05  # of a result's tokens, the most that its names may take
CLEARED = "[Old output left out of this copy only; run the tool again to see it.{names}]"
TRIMMED = "\n[Middle left out of this copy only; run the tool again to see it.{names}]\n"
CLIPPED = (
    "\n[Too long for the context window: the middle is left out of this copy only. Ask for less at a time.{names}]\n"
)


def _candidates(situation: Situation, draft: Checkpoint, whole: int) -> Iterator[tuple[int, int, Part, bool]]:
    """Each result worth shortening, as message, position, part and whether it is old enough to clear."""
    history = situation.history
    edges = [*history.cuts, len(history)]
    if len(history.cuts) <= whole:
        return
    young = min(TRIMMED_STEPS, WHOLE_STEPS + situation.share(TRIMMED_SHARE) // TRIM_TO)
    old = edges[-young - 1] if len(history.cuts) > young else 0
    for index in range(max(draft.fold, history.floor), edges[-whole - 1]):
        provenance, replaced = situation.transcript.provenance[index], draft.replaced(index)
        for number, part in enumerate(history.messages[index].parts):
            if part.kind is Kind.IMAGE and part.call_id is not None and index < old and number not in replaced:
                yield index, number, part, True
            elif number in provenance.outputs and part.tokens > (CLEAR_OVER if index < old else TRIM_OVER):
                yield index, number, part, index < old


def freeable(situation: Situation, draft: Checkpoint, whole: int = WHOLE_STEPS) -> int:
    """About how many tokens `prune` would free. Cheap enough to ask on every call."""
    freed = 0
    for index, number, part, clear in _candidates(situation, draft, whole):
        if number not in draft.replaced(index):
            kept = CLEARED_NAMES * part.tokens if clear else TRIM_TO + TRIMMED_NAMES * part.tokens
            freed += part.tokens - NOTICE_TOKENS - int(kept * EXPECTED)
        elif clear and _is_trimmed(draft, index, number):
            freed += TRIM_TO
    return freed


def _is_trimmed(draft: Checkpoint, index: int, number: int) -> bool:
    return number in draft.edits[index].trimmed


def prune(situation: Situation, draft: Checkpoint, whole: int = WHOLE_STEPS) -> Checkpoint:
    chosen = [
        (index, number, part, clear)
        for index, number, part, clear in _candidates(situation, draft, whole)
        if number not in draft.replaced(index) or (clear and _is_trimmed(draft, index, number))
    ]
    shown = _shown_without(situation, draft, [(index, number) for index, number, _, _ in chosen])
    changes: dict[tuple[int, int], str | None] = {}
    for index, number, part, clear in reversed(chosen):
        if part.kind is Kind.IMAGE:
            changes[index, number] = EVICTED
        elif clear:
            changes[index, number] = _cleared(situation, index, number, shown)
        else:
            names = int(TRIMMED_NAMES * part.tokens)
            changes[index, number] = _ends(situation, index, number, TRIM_TO + NOTICE_TOKENS, names, TRIMMED, shown)
    trimmed = {(index, number) for index, number, _, clear in chosen if not clear}
    return with_parts(situation.history, draft, changes, situation.count, trimmed) if changes else draft


def clip(situation: Situation, draft: Checkpoint, target: int) -> Checkpoint:
    """Brings the newest step down to `target` tokens, if shortening its results and the assistant's text can."""
    history, start = situation.history, max(situation.history.newest_step, draft.fold)
    sizes = {
        (index, number): part.tokens
        for index, message in enumerate(history.messages[start:], start)
        for number, part in enumerate(message.parts)
        if number in situation.transcript.provenance[index].outputs
        or (message.role is Role.ASSISTANT and part.kind is Kind.TEXT)
    }
    cap = level(list(sizes.values()), target - (history.weight(start, len(history)).tokens - sum(sizes.values())))
    over = [at for at, size in sizes.items() if size > cap]
    if cap < LEAST_CLIP or not over:
        return draft
    shown, names = _shown_without(situation, draft, over), cap // 10
    changes = {at: _ends(situation, *at, cap - names, names, CLIPPED, shown) for at in over}
    return with_parts(history, draft, changes, situation.count, trimmed=changes)


def _shown_without(situation: Situation, draft: Checkpoint, parts: list[tuple[int, int]]) -> Shown:
    return Shown(situation.shown(with_parts(situation.history, draft, dict.fromkeys(parts), len)), situation.count)


def _cleared(situation: Situation, index: int, number: int, shown: Shown) -> str:
    """The notice, with whatever the result held of a person's words or of standing text."""
    part, provenance = situation.history.messages[index].parts[number], situation.transcript.provenance[index]
    notice = CLEARED.format(names=_names(situation, index, number, shown, int(CLEARED_NAMES * part.tokens)))
    return "\n".join(filter(None, [provenance.kept.get(number), notice]))


def _ends(situation: Situation, index: int, number: int, tokens: int, for_names: int, notice: str, shown: Shown) -> str:
    """Head and tail of a part within `tokens`, around a notice with names from the middle."""
    part, bare = situation.history.messages[index].parts[number], notice.format(names="")
    head, tail = two_ends(part.text, tokens, situation.count, bare, part.tokens)
    shown.add(f"{head} {tail}")
    return head + notice.format(names=_names(situation, index, number, shown, for_names - 4)) + tail


def _names(situation: Situation, index: int, number: int, shown: Shown, limit: int) -> str:
    names = shown.choose(
        situation.transcript.once(Ranking).best(part_names(situation.history.messages[index])[number]), limit
    )
    return f" It mentions: {' '.join(names)}" if names else ""
