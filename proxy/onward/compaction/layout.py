"""What a checkpoint makes of a history: the layout of the view, and its weight."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace

from onward.compaction.checkpoint import Checkpoint, Edit, Handoff
from onward.conversation.history import History, Weight
from onward.conversation.message import Count, Kind, Message
from onward.conversation.pairing import Keep, Placeholder, StandInResult, mend

_NO_EDIT = Edit()


@dataclass(frozen=True, slots=True)
class Span:
    """Messages forwarded exactly as they came."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Mended:
    pieces: list[Keep | StandInResult | Placeholder]


Piece = Span | Keep | Mended | Handoff


def layout(history: History, checkpoint: Checkpoint) -> Iterator[Piece]:
    """The view after the lead, in order. A `Keep` is shown with the checkpoint's edit of it."""
    position = checkpoint.fold
    if checkpoint.handoff:
        yield from pinned(history, checkpoint.fold)
        yield checkpoint.handoff
        if position == len(history) and history.messages[-1].of(Kind.CLOSING):
            yield Keep(position - 1)
    faults = {start for start in history.faults if start >= position}
    if 0 < position < history.step_end(position - 1):
        faults.add(position)  # the rest of a step that was folded before it had ended
    for index in sorted(faults.union(checkpoint.edits)):
        if index < position:
            continue
        if index > position:
            yield Span(position, index)
        position = history.step_end(index) if index in faults else index + 1
        yield Mended(mend(history.messages, index, position)) if index in faults else Keep(index)
    if position < len(history):
        yield Span(position, len(history))


def pinned(history: History, fold: int) -> Iterator[Keep]:
    """The parts before `fold` that are never folded."""
    for index in history.pins:
        if history.floor <= index < fold:
            parts = enumerate(history.messages[index].parts)
            yield Keep(index, tuple(n for n, part in parts if part.kind not in (Kind.PINNED, Kind.RESET)))


def weight_from(history: History, checkpoint: Checkpoint, start: int) -> Weight:
    """Of the messages from `start` on, as edited."""
    saved = [edit.saved for index, edit in checkpoint.edits.items() if index >= start]
    return history.weight(start, len(history)).minus(Weight(*map(sum, zip(*saved, strict=True))))


def pinned_tokens(history: History, fold: int) -> int:
    return sum(
        part.tokens
        for keep in pinned(history, fold)
        for number, part in enumerate(history.messages[keep.index].parts)
        if number not in keep.without
    )


def weight(history: History, checkpoint: Checkpoint) -> Weight:
    """Of the whole view after the lead."""
    kept = weight_from(history, checkpoint, max(checkpoint.fold, history.floor))
    if not checkpoint.handoff:
        return kept
    return kept.plus(checkpoint.handoff.weight).plus(Weight(pinned_tokens(history, checkpoint.fold)))


def shown_text(message: Message, edit: Edit | None) -> str:
    """All that the model can read of a kept message."""
    edit = edit or _NO_EDIT
    return "\n".join([*(edit.parts.get(n, part.text) or "" for n, part in enumerate(message.parts)), edit.appended])


def with_parts(
    history: History,
    checkpoint: Checkpoint,
    changes: Mapping[tuple[int, int], str | None],
    count: Count,
    trimmed: Container[tuple[int, int]] = (),
) -> Checkpoint:
    """`checkpoint`, showing other text, or nothing, for the parts at these (message, part) positions."""
    edits = dict(checkpoint.edits)
    for (index, number), text in changes.items():
        edit, part = edits.get(index, _NO_EDIT), history.messages[index].parts[number]
        if number in edit.parts:
            before = _weigh_text(edit.parts[number], count)
        else:
            plain, images = part.tokens * (part.kind is Kind.TEXT), int(part.kind is Kind.IMAGE)
            before = Weight(part.tokens, plain, images, part.size or len(part.text))
        saved = edit.saved.plus(before).minus(_weigh_text(text, count))
        with_ends = [n for n in edit.trimmed if n != number] + [number] * ((index, number) in trimmed)
        edits[index] = Edit({**edit.parts, number: text}, edit.appended, saved, tuple(with_ends))
    return replace(checkpoint, edits=edits)


def with_appended(checkpoint: Checkpoint, index: int, text: str, count: Count) -> Checkpoint:
    edit = checkpoint.edits.get(index, _NO_EDIT)
    edit = replace(edit, appended=edit.appended + text, saved=edit.saved.minus(_weigh_text(text, count)))
    return replace(checkpoint, edits={**checkpoint.edits, index: edit})


def _weigh_text(text: str | None, count: Count) -> Weight:
    tokens = count(text) if text else 0
    return Weight(tokens, tokens, 0, len(text or ""))
