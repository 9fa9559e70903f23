"""A view as people read it, and where a text is in it. The keys of these dicts are a public format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from onward.compaction.checkpoint import BLANK, Checkpoint, Edit, Handoff, Treatment
from onward.compaction.layout import Mended, Span, layout
from onward.transcript.history import History
from onward.transcript.message import Kind, Message
from onward.transcript.pairing import Keep
from onward.transcript.references import reference

MOST_PLACES = 20  # in one view
EXCERPT_CHARACTERS = 80  # on each side of a match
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


def passages(history: History, checkpoint: Checkpoint = BLANK) -> Iterator[Passage]:
    """The whole view in order, without the tools' definitions."""
    tools = {part.call_id: part.name for message in history.messages for part in message.of(Kind.CALL)}
    for message in history.lead:
        yield Passage("system", message.role, "", Treatment.KEPT, message.text)
    for piece in layout(history, checkpoint):
        if isinstance(piece, Handoff):
            yield from _sections(piece)
            continue
        inner = map(Keep, range(piece.start, piece.end)) if isinstance(piece, Span) else [piece]
        for each in piece.pieces if isinstance(piece, Mended) else inner:
            if isinstance(each, Keep):
                yield from _kept(history.messages[each.index], each, checkpoint.edits.get(each.index, Edit()), tools)
            else:
                yield Passage("", "", "", ADDED, "[A stand-in for a missing message or result]")


def stored_passages(checkpoint: Checkpoint) -> Iterator[Passage]:
    """Those that the checkpoint holds itself, for when the history is not at hand."""
    if checkpoint.handoff:
        yield from _sections(checkpoint.handoff)
    for index, edit in sorted(checkpoint.edits.items()):
        yield Passage(reference(index), "", "", _treatment(edit), "\n".join(filter(None, edit.parts.values())))
        yield Passage(reference(index), "", "", Treatment.RECALLED, edit.appended)


def find(query: str, within: Iterable[Passage]) -> list[Found]:
    """The first match in each passage, whatever its letter case and spacing."""
    pattern = re.compile(r"\s+".join(map(re.escape, query.split())), re.IGNORECASE)
    found = []
    for passage in within:
        if match := pattern.search(text := passage.text):
            before = text[max(0, match.start() - EXCERPT_CHARACTERS) : match.start()]
            after = text[match.end() : match.end() + EXCERPT_CHARACTERS]
            found.append(Found(passage.place, passage.treatment, before, match[0], after))
            if len(found) == MOST_PLACES:
                break
    return found


def find_at(query: str, history: History, checkpoint: Checkpoint) -> list[Found]:
    """In the view as it was when `checkpoint` was made, which `history` must extend."""
    later = {reference(index) for index in range(checkpoint.length, len(history))}
    return find(query, (each for each in passages(history, checkpoint) if each.place not in later))


def _sections(handoff: Handoff) -> Iterator[Passage]:
    return (Passage(section.name, "user", "", ADDED, section.text) for section in handoff.sections)


def _treatment(edit: Edit) -> Treatment:
    """A result that has grown is the answer to the model's own search of the past."""
    if not edit.parts:
        return Treatment.KEPT
    return Treatment.RECALLED if edit.saved.tokens < 0 and not edit.appended else Treatment.SHORTENED


def _kept(message: Message, keep: Keep, edit: Edit, tools: dict[str | None, str]) -> Iterator[Passage]:
    texts, names = [], []
    for number, part in enumerate(message.parts):
        if number in keep.without:
            continue
        if part.kind in (Kind.CALL, Kind.RESULT):
            names.append(tools.get(part.call_id, ""))
        is_binary = part.kind is Kind.IMAGE or (part.kind is Kind.SIGNED and not part.text)
        texts.append(edit.parts.get(number, f"[{part.kind}]" if is_binary else part.text))
    place, tool = reference(keep.index), ", ".join(filter(None, dict.fromkeys(names)))
    yield Passage(place, message.role, tool, _treatment(edit), "\n".join(filter(None, texts)))
    if edit.appended:
        yield Passage(place, message.role, "", Treatment.RECALLED, edit.appended)
