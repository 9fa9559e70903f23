"""What a checkpoint makes of a history: the layout of the view, and its weight."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from onward.compaction.checkpoint import Checkpoint, Edit, Handoff
from onward.transcript.history import ROOT, History, Weight
from onward.transcript.message import ANY_CALL, Count, Kind, Message, Role
from onward.transcript.pairing import At, Givers, Keep, Placeholder, StandInResult, Tie, late_pairs, mend, ties_of

_NO_EDIT = Edit()
LATE_RESULT = "[The result of an earlier tool call, as data:]\n"


@dataclass(frozen=True, slots=True)
class Span:
    """Messages forwarded exactly as they came."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Restored:
    """A folded call, shown again in front of a result that came late."""

    index: int
    part: int


StepPiece = Keep | StandInResult | Placeholder | Restored


@dataclass(frozen=True, slots=True)
class Mended:
    """One step, rearranged so that its calls and results pair."""

    pieces: Sequence[StepPiece]


@dataclass(frozen=True, slots=True)
class Carried:
    """What stays of the folded messages that changed the conversation's state."""

    pieces: Sequence[Keep]


Piece = Span | Keep | Mended | Carried | Handoff


def layout(history: History, checkpoint: Checkpoint) -> Iterator[Piece]:
    """The view after the lead, in order. A `Keep` is shown with the checkpoint's edit of it."""
    position = checkpoint.fold
    if checkpoint.handoff:
        yield from pinned(history, checkpoint.fold, checkpoint.handoff.omitted_pins)
        if checkpoint.handoff.kept:
            yield Carried(_only(history, checkpoint.handoff.kept))
        yield checkpoint.handoff
        if position == len(history) and history.messages[-1].of(Kind.CLOSING):
            yield Keep(position - 1)
    mended = _mended_steps(history, checkpoint)
    for index in sorted({*mended, *checkpoint.edits}):
        if index < position:
            continue
        if index > position:
            yield Span(position, index)
        position = history.step_end(index) if index in mended else index + 1
        yield mended.get(index) or Keep(index)
    if position < len(history):
        yield Span(position, len(history))


def _only(history: History, parts: Sequence[At]) -> list[Keep]:
    wanted = set(parts)
    return [
        Keep(index, tuple(n for n in range(len(history.messages[index].parts)) if (index, n) not in wanted))
        for index in sorted({index for index, _ in parts})
    ]


def _mended_steps(history: History, checkpoint: Checkpoint) -> dict[int, Mended]:
    """By where they start: the steps that the client left broken, and those that the fold parted from a call."""
    messages, fold = history.messages, checkpoint.fold
    broken, ties = {start for start in history.faults if start >= fold}, history.ties
    if 0 < fold < (end := history.step_end(fold - 1)):
        broken.add(fold)  # the rest of a step that was folded before it had ended
        ties = sorted({*ties, *ties_of(messages, fold, end, Givers(messages))})
    parted: dict[int, list[Tie]] = {}
    for tie in ties:
        if tie.to[0] < fold <= tie.at[0]:
            start = history.cuts[step - 1] if (step := bisect_right(history.cuts, tie.at[0])) else 0
            parted.setdefault(max(start, fold), []).append(tie)
    late = late_pairs(messages, ties) if broken else set()
    shown, steps = set(checkpoint.handoff.kept if checkpoint.handoff else ()), {}
    for start in sorted({*broken, *parted}):
        end = history.step_end(start)
        pieces: list[StepPiece] = [
            *(mend(messages, start, end, late) if start in broken else map(Keep, range(start, end)))
        ]
        for tie in parted.get(start, ()):
            pieces = _rejoined(history, checkpoint, pieces, tie, shown)
        steps[start] = Mended(pieces)
    return steps


def _rejoined(
    history: History, checkpoint: Checkpoint, step: list[StepPiece], tie: Tie, shown: set[At]
) -> list[StepPiece]:
    """`step`, with the folded parts that `tie` leads to. Adds those to `shown`."""
    messages, index = history.messages, tie.at[0]
    if messages[tie.to[0]].parts[tie.to[1]].gives == ANY_CALL:  # which of the stored items it answers is not known
        quoted = Placeholder(LATE_RESULT + shown_text(messages[index], checkpoint.edits.get(index)).strip())
        return [quoted if piece == Keep(index) else piece for piece in step]
    missing = [at for at in with_givers(history, tie.to) if at not in shown]
    shown.update(missing)
    is_spoken = messages[index].role is Role.ASSISTANT
    place = next((n for n, piece in enumerate(step) if not _precedes(messages, piece, is_spoken)), len(step))
    return [*step[:place], *(Restored(*at) for at in missing), *step[place:]]


def _precedes(messages: Sequence[Message], piece: StepPiece, is_spoken: bool) -> bool:
    """A restored part goes in front of a whole reply that needs it, or else between the reply and its results."""
    is_reply = isinstance(piece, Keep) and messages[piece.index].role is Role.ASSISTANT
    return isinstance(piece, Restored) or (is_reply and not is_spoken)


def with_givers(history: History, at: At) -> list[At]:
    """The earlier parts without which the part `at` is invalid, such as a result's call, and then `at` itself."""
    chain = [at]
    for index in range(at[0], -1, -1):
        for number, part in reversed(list(enumerate(history.messages[index].parts))):
            first = history.messages[chain[0][0]].parts[chain[0][1]]
            if not (wanted := first.call_id if first.kind is Kind.RESULT else first.needs):
                return chain
            if (index, number) < chain[0] and wanted == (part.call_id if part.kind is Kind.CALL else part.gives):
                chain.insert(0, (index, number))
    return chain


def pinned(history: History, fold: int, omitted: Container[At]) -> list[Keep]:
    """The parts before `fold` that are never folded, except for those in `omitted`."""
    return _only(history, [at for at in pinned_parts(history, fold) if at not in omitted])


def pinned_parts(history: History, fold: int) -> list[At]:
    floor = history.floor
    return [
        (index, number)
        for index in history.pins
        for number, part in enumerate(history.messages[index].parts)
        if floor <= index < fold and part.kind in (Kind.PINNED, Kind.RESET)
    ]


def weight_from(history: History, checkpoint: Checkpoint, start: int) -> Weight:
    """Of the messages from `start` on, as edited."""
    saved = [edit.saved for index, edit in checkpoint.edits.items() if index >= start]
    return history.weight(start, len(history)).minus(Weight(*map(sum, zip(*saved, strict=True))))


def pinned_tokens(history: History, fold: int, omitted: Container[At]) -> int:
    """Of what a view must show from before `fold`: pinned parts, and the calls of late results."""
    restored = {tie.to for tie in history.ties if tie.to[0] < fold <= tie.at[0]}
    pins = [at for at in pinned_parts(history, fold) if at not in omitted]
    return tokens_of(history, [*restored, *pins])


def tokens_of(history: History, parts: Iterable[At]) -> int:
    return sum(history.messages[index].parts[number].tokens for index, number in parts)


def weight(history: History, checkpoint: Checkpoint) -> Weight:
    """Of the whole view after the lead."""
    kept = weight_from(history, checkpoint, max(checkpoint.fold, history.floor))
    if not checkpoint.handoff:
        return kept
    before = pinned_tokens(history, checkpoint.fold, checkpoint.handoff.omitted_pins)
    before += tokens_of(history, checkpoint.handoff.kept)
    return kept.plus(checkpoint.handoff.weight).plus(Weight(before))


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
            plain, images = part.tokens if part.kind is Kind.TEXT else 0, int(part.kind is Kind.IMAGE)
            before = Weight(part.tokens, plain, images, part.size or len(part.text))
        saved = edit.saved.plus(before).minus(_weigh_text(text, count))
        with_ends = [n for n in edit.trimmed if n != number] + ([number] if (index, number) in trimmed else [])
        edits[index] = replace(edit, parts={**edit.parts, number: text}, saved=saved, trimmed=tuple(with_ends))
    return replace(checkpoint, edits=edits)


def with_detached(checkpoint: Checkpoint, indices: Sequence[int]) -> Checkpoint:
    """`checkpoint`, showing these messages without what ties them to content that the view lacks."""
    edits = {index: replace(checkpoint.edits.get(index, _NO_EDIT), is_detached=True) for index in indices}
    return replace(checkpoint, edits={**checkpoint.edits, **edits}) if edits else checkpoint


def without_outgrown(history: History, checkpoint: Checkpoint) -> Checkpoint:
    """Without the edits of results that the client has since made shorter by itself."""
    if len(checkpoint.link) == len(ROOT):  # only a bare link, which is longer, still matches after results have changed
        return checkpoint
    edits = checkpoint.edits.items()
    return replace(
        checkpoint, edits={at: edit for at, edit in edits if edit.saved.tokens < history.messages[at].tokens}
    )


def with_appended(checkpoint: Checkpoint, index: int, text: str, count: Count) -> Checkpoint:
    edit = checkpoint.edits.get(index, _NO_EDIT)
    edit = replace(edit, appended=edit.appended + text, saved=edit.saved.minus(_weigh_text(text, count)))
    return replace(checkpoint, edits={**checkpoint.edits, index: edit})


def _weigh_text(text: str | None, count: Count) -> Weight:
    tokens = count(text) if text else 0
    return Weight(tokens, tokens, 0, len(text or ""))
