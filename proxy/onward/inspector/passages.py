"""A view as people read it, and where a text is in it. The keys of these dicts are a public format."""

from __future__ import annotations

import functools
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from onward.analysis.recall_channel import format_reference
from onward.analysis.text.matching import TextQuery
from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit, Treatment
from onward.compaction.layout import RepairedStep, StickyParts, VerbatimRange, drop_outgrown_edits, lay_out_view
from onward.history.history import History
from onward.history.message import Message, PartKind
from onward.history.pairing import KeptMessage

MOST_PLACES = 20  # in one view
NO_PROMPT = "[The system prompt of this call is not known. It has changed since.]"
ADDED = "added"  # by Onward, and not in the history


@dataclass(frozen=True, slots=True)
class Passage:
    place: str  # a message's reference, a part of the handoff, or "system"
    role: str
    tool: str
    treatment: str
    text: str


@dataclass(frozen=True, slots=True)
class Found:
    place: str
    treatment: str
    before: str
    match: str
    after: str


def passages(history: History, checkpoint: Checkpoint, prompt: str | None) -> Iterator[Passage]:
    """The whole view in order, without the tools' definitions."""
    tools = {part.call_id: part.name for message in history.messages for part in message.parts_of(PartKind.TOOL_CALL)}
    if prompt != "":
        yield Passage("system", "system", "", Treatment.KEPT, NO_PROMPT if prompt is None else prompt)
    for piece in lay_out_view(history, checkpoint):
        if isinstance(piece, Handoff):
            yield from _sections(piece)
            continue
        inner = map(KeptMessage, range(piece.start, piece.end)) if isinstance(piece, VerbatimRange) else [piece]
        for each in piece.pieces if isinstance(piece, RepairedStep | StickyParts) else inner:
            if isinstance(each, KeptMessage):
                yield from _kept(
                    history.messages[each.index], each, checkpoint.edits.get(each.index, MessageEdit()), tools
                )
            else:
                yield Passage("", "", "", ADDED, "[A stand-in for a missing message or result]")


def stored_passages(checkpoint: Checkpoint) -> Iterator[Passage]:
    """Those that the checkpoint holds itself, for when the history is not at hand."""
    if checkpoint.handoff:
        yield from _sections(checkpoint.handoff)
    for index, edit in sorted(checkpoint.edits.items()):
        yield Passage(format_reference(index), "", "", _treatment(edit), "\n".join(filter(None, edit.parts.values())))
        yield Passage(format_reference(index), "", "", Treatment.RECALLED, edit.appended)


class Finder:
    """Looks for one text in many views. Each message and each checkpoint is read once."""

    def __init__(self, text: str) -> None:
        self._find = functools.cache(TextQuery(text).find)
        self._of_messages: dict[Message, bool] = {}
        self._hits: dict[History, list[int]] = {}
        self._places: dict[tuple[History, Checkpoint], list[tuple[int, Found]]] = {}
        self._stored: dict[Checkpoint, list[Found]] = {}

    def in_prompt(self, prompt: str | None) -> list[Found]:
        return self._found([Passage("system", "system", "", Treatment.KEPT, prompt or "")])

    def in_stored(self, checkpoint: Checkpoint) -> list[Found]:
        if checkpoint not in self._stored:
            self._stored[checkpoint] = self._found(stored_passages(checkpoint))[:MOST_PLACES]
        return self._stored[checkpoint]

    def within(self, history: History, checkpoint: Checkpoint, length: int) -> list[Found]:
        """In the view of the first `length` messages: the first match in each passage."""
        if (history, checkpoint) not in self._places:
            shown = self._in_view(history, drop_outgrown_edits(history, checkpoint))
            self._places[history, checkpoint] = list(islice(shown, MOST_PLACES))
        return [found for index, found in self._places[history, checkpoint] if index < length]

    def _in_view(self, history: History, checkpoint: Checkpoint) -> Iterator[tuple[int, Found]]:
        """Each with the index of its message; the handoff's is -1."""
        hits = self._hits_in(history)
        for piece in lay_out_view(history, checkpoint):
            if isinstance(piece, Handoff):
                yield from ((-1, found) for found in self._found(_sections(piece)))
            elif isinstance(piece, VerbatimRange):
                within = hits[bisect_left(hits, piece.start) : bisect_left(hits, piece.end)]
                yield from self._in_kept(history, checkpoint, map(KeptMessage, within))
            else:
                yield from self._in_kept(
                    history, checkpoint, [piece] if isinstance(piece, KeptMessage) else piece.pieces
                )

    def _in_kept(
        self, history: History, checkpoint: Checkpoint, pieces: Iterable[object]
    ) -> Iterator[tuple[int, Found]]:
        for keep in (each for each in pieces if isinstance(each, KeptMessage)):
            shown = _kept(history.messages[keep.index], keep, checkpoint.edits.get(keep.index, MessageEdit()), {})
            yield from ((keep.index, found) for found in self._found(shown))

    def _hits_in(self, history: History) -> list[int]:
        if history not in self._hits:
            for message in (each for each in history.messages if each not in self._of_messages):
                self._of_messages[message] = bool(self._found(_kept(message, KeptMessage(0), MessageEdit(), {})))
            self._hits[history] = [index for index, each in enumerate(history.messages) if self._of_messages[each]]
        return self._hits[history]

    def _found(self, within: Iterable[Passage]) -> list[Found]:
        found = []
        for passage in within:
            if excerpt := self._find(passage.text) or self._find(passage.tool):
                found.append(Found(passage.place, passage.treatment, *excerpt))
        return found


def _sections(handoff: Handoff) -> Iterator[Passage]:
    return (Passage(section.name, "user", "", ADDED, section.text) for section in handoff.sections)


def _treatment(edit: MessageEdit) -> Treatment:
    """A result that has grown is the answer to the model's own search of the past."""
    if not edit.parts:
        return Treatment.KEPT
    return Treatment.RECALLED if edit.saved.tokens < 0 and not edit.appended else Treatment.SHORTENED


def _kept(message: Message, keep: KeptMessage, edit: MessageEdit, tools: dict[str | None, str]) -> Iterator[Passage]:
    texts, names = [], []
    for number, part in enumerate(message.parts):
        if number in keep.omitted_parts:
            continue
        if part.kind in (PartKind.TOOL_CALL, PartKind.TOOL_RESULT):
            names.append(part.name or tools.get(part.call_id, ""))
        is_binary = part.kind is PartKind.IMAGE or (
            part.kind in (PartKind.SIGNED_REASONING, PartKind.REASONING) and not part.text
        )
        texts.append(edit.parts.get(number, f"[{part.kind}]" if is_binary else part.text))
    place, tool = format_reference(keep.index), ", ".join(filter(None, dict.fromkeys(names)))
    yield Passage(place, message.role, tool, _treatment(edit), "\n".join(filter(None, texts)))
    if edit.appended:
        yield Passage(place, message.role, "", Treatment.RECALLED, edit.appended)
