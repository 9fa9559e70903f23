"""What a checkpoint makes of a history: the layout of the view, and its weight."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit
from onward.history.history import EMPTY_PREFIX_HASH, History, Size
from onward.history.message import ANY_STORED_ITEM, Message, PartKind, Role, TokenCounter
from onward.history.pairing import (
    Dependency,
    IdIndex,
    KeptMessage,
    PartPosition,
    PlaceholderMessage,
    StandInResult,
    late_pairs,
    repair_step,
    ties_of,
)

_NO_EDIT = MessageEdit()
LATE_RESULT = "[The result of an earlier tool call, as data:]\n"


@dataclass(frozen=True, slots=True)
class VerbatimRange:
    """Messages forwarded exactly as they came."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class RestoredPart:
    """A folded call, shown again in front of a result that came late."""

    index: int
    part: int


StepPiece = KeptMessage | StandInResult | PlaceholderMessage | RestoredPart


@dataclass(frozen=True, slots=True)
class RepairedStep:
    """One step, rearranged so that its calls and results pair."""

    pieces: Sequence[StepPiece]


@dataclass(frozen=True, slots=True)
class StickyParts:
    """What stays of the folded messages that changed the conversation's state."""

    pieces: Sequence[KeptMessage]


Piece = VerbatimRange | KeptMessage | RepairedStep | StickyParts | Handoff


def lay_out_view(history: History, checkpoint: Checkpoint) -> Iterator[Piece]:
    """The view after the lead, in order. A `Keep` is shown with the checkpoint's edit of it."""
    position = checkpoint.fold
    if checkpoint.handoff:
        yield from pinned(history, checkpoint.fold, checkpoint.handoff.omitted_pins)
        if checkpoint.handoff.kept:
            yield StickyParts(_only(history, checkpoint.handoff.kept))
        yield checkpoint.handoff
        if position == len(history) and history.messages[-1].parts_of(PartKind.CLOSING):
            yield KeptMessage(position - 1)
    mended = _mended_steps(history, checkpoint)
    for index in sorted({*mended, *checkpoint.edits}):
        if index < position:
            continue
        if index > position:
            yield VerbatimRange(position, index)
        position = history.step_end(index) if index in mended else index + 1
        yield mended.get(index) or KeptMessage(index)
    if position < len(history):
        yield VerbatimRange(position, len(history))


def _only(history: History, parts: Sequence[PartPosition]) -> list[KeptMessage]:
    wanted = set(parts)
    return [
        KeptMessage(index, tuple(n for n in range(len(history.messages[index].parts)) if (index, n) not in wanted))
        for index in sorted({index for index, _ in parts})
    ]


def _mended_steps(history: History, checkpoint: Checkpoint) -> dict[int, RepairedStep]:
    """By where they start: the steps that the client left broken, and those that the fold parted from a call."""
    messages, fold = history.messages, checkpoint.fold
    broken, ties = {start for start in history.unpaired_steps if start >= fold}, history.dependencies
    if 0 < fold < (end := history.step_end(fold - 1)):
        broken.add(fold)  # the rest of a step that was folded before it had ended
        ties = sorted({*ties, *ties_of(messages, fold, end, IdIndex(messages))})
    parted: dict[int, list[Dependency]] = {}
    for tie in ties:
        if tie.to[0] < fold <= tie.at[0]:
            start = history.step_starts[step - 1] if (step := bisect_right(history.step_starts, tie.at[0])) else 0
            parted.setdefault(max(start, fold), []).append(tie)
    late = late_pairs(messages, ties) if broken else set()
    shown, steps = set(checkpoint.handoff.kept if checkpoint.handoff else ()), {}
    for start in sorted({*broken, *parted}):
        end = history.step_end(start)
        pieces: list[StepPiece] = [
            *(repair_step(messages, start, end, late) if start in broken else map(KeptMessage, range(start, end)))
        ]
        for tie in parted.get(start, ()):
            pieces = _rejoined(history, checkpoint, pieces, tie, shown)
        steps[start] = RepairedStep(pieces)
    return steps


def _rejoined(
    history: History, checkpoint: Checkpoint, step: list[StepPiece], tie: Dependency, shown: set[PartPosition]
) -> list[StepPiece]:
    """`step`, with the folded parts that `tie` leads to. Adds those to `shown`."""
    messages, index = history.messages, tie.at[0]
    if (
        messages[tie.to[0]].parts[tie.to[1]].provides_id == ANY_STORED_ITEM
    ):  # which of the stored items it answers is not known
        quoted = PlaceholderMessage(LATE_RESULT + visible_text(messages[index], checkpoint.edits.get(index)).strip())
        return [quoted if piece == KeptMessage(index) else piece for piece in step]
    missing = [at for at in with_givers(history, tie.to) if at not in shown]
    shown.update(missing)
    is_spoken = messages[index].role is Role.ASSISTANT
    place = next((n for n, piece in enumerate(step) if not _precedes(messages, piece, is_spoken)), len(step))
    return [*step[:place], *(RestoredPart(*at) for at in missing), *step[place:]]


def _precedes(messages: Sequence[Message], piece: StepPiece, is_spoken: bool) -> bool:
    """A restored part goes in front of a whole reply that needs it, or else between the reply and its results."""
    is_reply = isinstance(piece, KeptMessage) and messages[piece.index].role is Role.ASSISTANT
    return isinstance(piece, RestoredPart) or (is_reply and not is_spoken)


def with_givers(history: History, at: PartPosition) -> list[PartPosition]:
    """The earlier parts without which the part `at` is invalid, such as a result's call, and then `at` itself."""
    chain = [at]
    for index in range(at[0], -1, -1):
        for number, part in reversed(list(enumerate(history.messages[index].parts))):
            first = history.messages[chain[0][0]].parts[chain[0][1]]
            if not (wanted := first.call_id if first.kind is PartKind.TOOL_RESULT else first.requires_id):
                return chain
            if (index, number) < chain[0] and wanted == (
                part.call_id if part.kind is PartKind.TOOL_CALL else part.provides_id
            ):
                chain.insert(0, (index, number))
    return chain


def pinned(history: History, fold: int, omitted: Container[PartPosition]) -> list[KeptMessage]:
    """The parts before `fold` that are never folded, except for those in `omitted`."""
    return _only(history, [at for at in pinned_parts(history, fold) if at not in omitted])


def pinned_parts(history: History, fold: int) -> list[PartPosition]:
    floor = history.first_read_index
    return [
        (index, number)
        for index in history.pinned_indices
        for number, part in enumerate(history.messages[index].parts)
        if floor <= index < fold and part.kind in (PartKind.PINNED, PartKind.RESET)
    ]


def view_size_from(history: History, checkpoint: Checkpoint, start: int) -> Size:
    """Of the messages from `start` on, as edited."""
    saved = [edit.saved for index, edit in checkpoint.edits.items() if index >= start]
    return history.size_between(start, len(history)).minus(Size(*map(sum, zip(*saved, strict=True))))


def pinned_tokens(history: History, fold: int, omitted: Container[PartPosition]) -> int:
    """Of what a view must show from before `fold`: pinned parts, and the calls of late results."""
    restored = {tie.to for tie in history.dependencies if tie.to[0] < fold <= tie.at[0]}
    pins = [at for at in pinned_parts(history, fold) if at not in omitted]
    return tokens_of(history, [*restored, *pins])


def tokens_of(history: History, parts: Iterable[PartPosition]) -> int:
    return sum(history.messages[index].parts[number].tokens for index, number in parts)


def view_size(history: History, checkpoint: Checkpoint) -> Size:
    """Of the whole view after the lead."""
    kept = view_size_from(history, checkpoint, max(checkpoint.fold, history.first_read_index))
    if not checkpoint.handoff:
        return kept
    before = pinned_tokens(history, checkpoint.fold, checkpoint.handoff.omitted_pins)
    before += tokens_of(history, checkpoint.handoff.kept)
    return kept.plus(checkpoint.handoff.weight).plus(Size(before))


def visible_text(message: Message, edit: MessageEdit | None) -> str:
    """All that the model can read of a kept message."""
    edit = edit or _NO_EDIT
    return "\n".join([*(edit.parts.get(n, part.text) or "" for n, part in enumerate(message.parts)), edit.appended])


def with_parts(
    history: History,
    checkpoint: Checkpoint,
    changes: Mapping[tuple[int, int], str | None],
    count: TokenCounter,
    trimmed: Container[tuple[int, int]] = (),
) -> Checkpoint:
    """`checkpoint`, showing other text, or nothing, for the parts at these (message, part) positions."""
    edits = dict(checkpoint.edits)
    for (index, number), text in changes.items():
        edit, part = edits.get(index, _NO_EDIT), history.messages[index].parts[number]
        if number in edit.parts:
            before = _weigh_text(edit.parts[number], count)
        else:
            plain, images = part.tokens if part.kind is PartKind.TEXT else 0, int(part.kind is PartKind.IMAGE)
            before = Size(part.tokens, plain, images, part.wire_bytes or len(part.text))
        saved = edit.saved.plus(before).minus(_weigh_text(text, count))
        with_ends = [n for n in edit.trimmed if n != number] + ([number] if (index, number) in trimmed else [])
        edits[index] = replace(edit, parts={**edit.parts, number: text}, saved=saved, trimmed=tuple(with_ends))
    return replace(checkpoint, edits=edits)


def with_detached(checkpoint: Checkpoint, indices: Sequence[int]) -> Checkpoint:
    """`checkpoint`, showing these messages without what ties them to content that the view lacks."""
    edits = {index: replace(checkpoint.edits.get(index, _NO_EDIT), is_detached=True) for index in indices}
    return replace(checkpoint, edits={**checkpoint.edits, **edits}) if edits else checkpoint


def drop_outgrown_edits(history: History, checkpoint: Checkpoint) -> Checkpoint:
    """Without the edits of results that the client has since made shorter by itself."""
    if len(checkpoint.link) == len(
        EMPTY_PREFIX_HASH
    ):  # only a bare link, which is longer, still matches after results have changed
        return checkpoint
    edits = checkpoint.edits.items()
    return replace(
        checkpoint, edits={at: edit for at, edit in edits if edit.saved.tokens < history.messages[at].tokens}
    )


def with_appended(checkpoint: Checkpoint, index: int, text: str, count: TokenCounter) -> Checkpoint:
    edit = checkpoint.edits.get(index, _NO_EDIT)
    edit = replace(edit, appended=edit.appended + text, saved=edit.saved.minus(_weigh_text(text, count)))
    return replace(checkpoint, edits={**checkpoint.edits, index: edit})


def _weigh_text(text: str | None, count: TokenCounter) -> Size:
    tokens = count(text) if text else 0
    return Size(tokens, tokens, 0, len(text or ""))
