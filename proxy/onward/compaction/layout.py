"""Lays out the view that a checkpoint makes of a history, and measures that view.

A layout is a sequence of pieces, which an adapter renders in its own wire format. After the system messages come:

1. the pinned parts of the compacted prefix, such as tool definitions;
2. its sticky parts, which change the configuration;
3. the handoff;
4. the tail, in which most messages are forwarded byte for byte, some are edited, and a broken step is repaired.

`insert_volatile` then puts the request's volatile messages among those pieces.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit
from onward.history.history import History, Size, is_masked_hash
from onward.history.message import ANY_STORED_ITEM, Message, PartKind, Role
from onward.history.pairing import (
    Dependency,
    IdIndex,
    KeptMessage,
    PartPosition,
    PlaceholderMessage,
    StandInResult,
    find_dependencies,
    find_late_pairs,
    repair_step,
)
from onward.history.volatile import VolatileMessage

LATE_RESULT_LABEL = "[The result of an earlier tool call, as data:]\n"


@dataclass(frozen=True, slots=True)
class VerbatimRange:
    """The messages from `start` up to `end`, which are forwarded exactly as they came."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class RestoredPart:
    """A compacted part, such as a tool call, that is shown again in front of a later part that needs it."""

    index: int
    part: int


StepPiece = KeptMessage | StandInResult | PlaceholderMessage | RestoredPart | VolatileMessage


@dataclass(frozen=True, slots=True)
class RepairedStep:
    """One step, rearranged so that each of its tool calls has a result and each result a tool call."""

    pieces: Sequence[StepPiece]


@dataclass(frozen=True, slots=True)
class StickyParts:
    """What stays of the compacted messages that changed the configuration."""

    pieces: Sequence[KeptMessage]


ViewPiece = VerbatimRange | KeptMessage | RepairedStep | StickyParts | Handoff


def lay_out_view(history: History, checkpoint: Checkpoint) -> Iterator[ViewPiece]:
    """Yield the pieces of the view after the system messages. A `KeptMessage` is to be shown with its edit, if any."""
    if handoff := checkpoint.handoff:
        pins = [pin for pin in find_pinned_parts(history, checkpoint.fold) if pin not in handoff.omitted_pins]
        yield from _keep_only(history, pins)
        if handoff.kept:
            yield StickyParts(_keep_only(history, handoff.kept))
        yield handoff
        if checkpoint.fold == len(history) and history.messages[-1].parts_of(PartKind.CLOSING):
            yield KeptMessage(len(history) - 1)
    yield from _lay_out_tail(history, checkpoint)


def insert_volatile(
    history: History, checkpoint: Checkpoint, volatile: Sequence[VolatileMessage]
) -> Iterator[ViewPiece | VolatileMessage]:
    """Yield the pieces of the view, with each volatile message in its place and without its placeholder.

    A message whose place has been compacted follows the handoff. One of the user's that opens the history precedes the
    handoff instead, where it cannot be taken for the current request.
    """
    if not volatile:
        yield from lay_out_view(history, checkpoint)
        return
    pending = deque(volatile)
    placeholders = {KeptMessage(found.index) for found in volatile if found.has_placeholder}
    opening_length = history.step_starts[0] if history.step_starts else len(history)

    def take_through(index: int) -> Iterator[VolatileMessage]:
        while pending and pending[0].index <= index:
            yield pending.popleft()

    def insert_into_step(pieces: Sequence[StepPiece]) -> Iterator[StepPiece]:
        """A repair puts the results directly after the reply, so only the messages after those have others between."""
        for piece in pieces:
            if isinstance(piece, KeptMessage) and _follows_results(history.messages[piece.index]):
                yield from take_through(piece.index)
            if piece not in placeholders:
                yield piece

    for piece in _split_ranges(lay_out_view(history, checkpoint), volatile):
        match piece:
            case Handoff():
                while pending and pending[0].index < opening_length and pending[0].message.role is Role.USER:
                    yield pending.popleft()
                yield piece
                # The user's come first and join the handoff, since no system message may stand between two of theirs.
                yield from sorted(take_through(checkpoint.fold), key=lambda found: found.message.role is not Role.USER)
            case VerbatimRange(index) | KeptMessage(index) if index >= checkpoint.fold:
                yield from take_through(index)
                if KeptMessage(index) not in placeholders:
                    yield piece
            case RepairedStep(step_pieces):
                indices = [inner.index for inner in step_pieces if isinstance(inner, KeptMessage)]
                yield from take_through(min(indices, default=-1))
                yield RepairedStep(list(insert_into_step(step_pieces)))
            case _:
                yield piece
    yield from pending


def _follows_results(message: Message) -> bool:
    return message.role in (Role.USER, Role.SYSTEM) and not message.parts_of(PartKind.TOOL_RESULT)


def _split_ranges(pieces: Iterable[ViewPiece], volatile: Sequence[VolatileMessage]) -> Iterator[ViewPiece]:
    """Split ranges of messages wherever a volatile message stands, so that a placeholder is a range of its own."""
    cuts = sorted({found.index + offset for found in volatile for offset in (0, found.has_placeholder)})
    for piece in pieces:
        if not isinstance(piece, VerbatimRange):
            yield piece
            continue
        bounds = [piece.start, *(cut for cut in cuts if piece.start < cut < piece.end), piece.end]
        yield from starmap(VerbatimRange, pairwise(bounds))


def _lay_out_tail(history: History, checkpoint: Checkpoint) -> Iterator[ViewPiece]:
    repaired_steps = _repair_steps(history, checkpoint)
    next_index = checkpoint.fold
    for index in sorted({*repaired_steps, *checkpoint.edits}):
        if index < next_index:
            continue
        if index > next_index:
            yield VerbatimRange(next_index, index)
        if index in repaired_steps:
            yield repaired_steps[index]
            next_index = history.step_end(index)
        else:
            yield KeptMessage(index)
            next_index = index + 1
    if next_index < len(history):
        yield VerbatimRange(next_index, len(history))


def _keep_only(history: History, positions: Sequence[PartPosition]) -> list[KeptMessage]:
    """Return the messages that hold these parts, each without its other parts."""
    wanted = set(positions)
    messages = []
    for index in sorted({index for index, _ in positions}):
        part_indices = range(len(history.messages[index].parts))
        omitted_parts = tuple(part_index for part_index in part_indices if (index, part_index) not in wanted)
        messages.append(KeptMessage(index, omitted_parts))
    return messages


def _repair_steps(history: History, checkpoint: Checkpoint) -> dict[int, RepairedStep]:
    """Repair the steps that the client left broken, and those that need a compacted part. Return each by its start."""
    messages = history.messages
    cut = checkpoint.fold
    broken_starts = {start for start in history.unpaired_steps if start >= cut}
    dependencies = history.dependencies
    cut_step_end = history.step_end(cut - 1)
    if 0 < cut < cut_step_end:
        # A step was compacted before it had ended, and the rest of it has arrived since.
        broken_starts.add(cut)
        dependencies = sorted({*dependencies, *find_dependencies(messages, cut, cut_step_end, IdIndex(messages))})

    severed_by_start = defaultdict(list)
    for dependency in dependencies:
        if dependency.crosses(cut):
            step_start = _step_start(history, dependency.dependent[0])
            severed_by_start[max(step_start, cut)].append(dependency)

    late_pairs = find_late_pairs(messages, dependencies) if broken_starts else set()
    shown_parts = set(checkpoint.handoff.kept if checkpoint.handoff else ())
    steps = {}
    for start in sorted({*broken_starts, *severed_by_start}):
        end = history.step_end(start)
        pieces: list[StepPiece] = []
        if start in broken_starts:
            pieces += repair_step(messages, start, end, late_pairs)
        else:
            pieces += map(KeptMessage, range(start, end))
        for dependency in severed_by_start[start]:
            pieces = _satisfy_dependency(history, checkpoint, pieces, dependency, shown_parts)
        steps[start] = RepairedStep(pieces)
    return steps


def _step_start(history: History, index: int) -> int:
    steps_so_far = bisect_right(history.step_starts, index)
    return history.step_starts[steps_so_far - 1] if steps_so_far else 0


def _satisfy_dependency(
    history: History,
    checkpoint: Checkpoint,
    pieces: list[StepPiece],
    dependency: Dependency,
    shown_parts: set[PartPosition],
) -> list[StepPiece]:
    """Return a step's pieces with the compacted parts that a dependency needs, and add those to `shown_parts`."""
    index = dependency.dependent[0]
    message = history.messages[index]
    if history.part_at(dependency.required).provides_id == ANY_STORED_ITEM:
        # Which of the provider's stored items the result answers is not known, so it becomes plain text.
        quote = PlaceholderMessage(LATE_RESULT_LABEL + visible_text(message, checkpoint.edits.get(index)).strip())
        return [quote if piece == KeptMessage(index) else piece for piece in pieces]

    missing = [position for position in dependency_chain(history, dependency.required) if position not in shown_parts]
    shown_parts.update(missing)
    offset = _restored_parts_offset(history, pieces, is_needed_by_reply=message.role is Role.ASSISTANT)
    return [*pieces[:offset], *(RestoredPart(*position) for position in missing), *pieces[offset:]]


def _restored_parts_offset(history: History, pieces: list[StepPiece], is_needed_by_reply: bool) -> int:
    """Return where restored parts go: in front of a reply that needs them, or else between reply and results."""
    for offset, piece in enumerate(pieces):
        if isinstance(piece, RestoredPart):
            continue
        is_reply = isinstance(piece, KeptMessage) and history.messages[piece.index].role is Role.ASSISTANT
        if is_needed_by_reply or not is_reply:
            return offset
    return len(pieces)


def dependency_chain(history: History, position: PartPosition) -> list[PartPosition]:
    """Return the earlier parts without which a part is invalid, such as a result's tool call, and then that part."""
    chain = [position]
    required_id = history.part_at(position).dependency_id
    for index in range(position[0], -1, -1):
        for part_index, part in reversed(list(enumerate(history.messages[index].parts))):
            if not required_id:
                return chain
            own_id = part.call_id if part.is_client_tool_call else part.provides_id
            if own_id == required_id and (index, part_index) < position:
                chain.insert(0, (index, part_index))
                required_id = part.dependency_id
    return chain


def find_pinned_parts(history: History, cut: int) -> list[PartPosition]:
    """Return the parts before `cut` that are never compacted."""
    first_read_index = history.first_read_index
    return [
        (index, part_index)
        for index in history.pinned_indices
        if first_read_index <= index < cut
        for part_index, part in enumerate(history.messages[index].parts)
        if part.kind in (PartKind.PINNED, PartKind.RESET)
    ]


def view_size(history: History, checkpoint: Checkpoint) -> Size:
    """Return the size of the whole view after the system messages."""
    tail_size = view_size_from(history, checkpoint, max(checkpoint.fold, history.first_read_index))
    handoff = checkpoint.handoff
    if not handoff:
        return tail_size
    retained_tokens = count_retained_tokens(history, checkpoint.fold, handoff.kept, handoff.omitted_pins)
    return tail_size.plus(handoff.weight).plus(Size(tokens=retained_tokens))


def view_size_from(history: History, checkpoint: Checkpoint, start: int) -> Size:
    """Return the size of the messages from `start` on, as the checkpoint edits them."""
    savings = [edit.saved for index, edit in checkpoint.edits.items() if index >= start]
    total_saving = Size(*map(sum, zip(*savings, strict=True)))
    return history.size_between(start, len(history)).minus(total_saving)


def count_retained_tokens(
    history: History, cut: int, sticky_parts: Iterable[PartPosition], omitted_pins: Container[PartPosition]
) -> int:
    """Count what a view shows from before `cut`: pinned parts, sticky parts, and the tool calls of late results."""
    restored_parts = {dependency.required for dependency in history.dependencies if dependency.crosses(cut)}
    pins = [pin for pin in find_pinned_parts(history, cut) if pin not in omitted_pins]
    return count_part_tokens(history, [*restored_parts, *pins, *sticky_parts])


def count_part_tokens(history: History, positions: Iterable[PartPosition]) -> int:
    """Return the total tokens of the parts at these positions."""
    return sum(history.part_at(position).tokens for position in positions)


def attachment_size(history: History, positions: Iterable[PartPosition]) -> Size:
    """Return the total size of the images and other attachments at these positions."""
    parts = [history.part_at(position) for position in positions]
    return Size(
        tokens=sum(part.tokens for part in parts),
        images=sum(part.kind is PartKind.IMAGE for part in parts),
        wire_bytes=sum(part.wire_bytes for part in parts),
    )


def visible_text(message: Message, edit: MessageEdit | None) -> str:
    """Return all the text that the model can read of a message in the tail."""
    replacements = edit.parts if edit else {}
    texts = [replacements.get(part_index, part.text) or "" for part_index, part in enumerate(message.parts)]
    return "\n".join([*texts, edit.appended if edit else ""])


def drop_outgrown_edits(history: History, checkpoint: Checkpoint) -> Checkpoint:
    """Return a checkpoint without its edits of results that the client has since made even shorter by itself."""
    if not is_masked_hash(checkpoint.link):  # Any other checkpoint stops matching once a result has changed.
        return checkpoint
    edits = {
        index: edit for index, edit in checkpoint.edits.items() if edit.saved.tokens < history.messages[index].tokens
    }
    return replace(checkpoint, edits=edits)
