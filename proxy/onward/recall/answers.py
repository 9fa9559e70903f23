"""What Onward shows for a search, or for a reference to a message."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from onward.conversation.code_text import defuse_code
from onward.conversation.control_tags import defuse
from onward.conversation.exchanges import Exchange, exchanges, per_exchange
from onward.conversation.file_events import FileEvent, Seen, file_events, is_same_file, name_of
from onward.conversation.message import Kind, Message, Role
from onward.conversation.references import index_of, reference
from onward.conversation.secrets import redact
from onward.conversation.text import head
from onward.conversation.transcript import Transcript
from onward.recall.index import Passage, text_of
from onward.recall.search import Found, search
from onward.recall.way_back import WayBack, queries

FRAME_TOKENS = 90  # around a page or the passages
OUTDATED = "the file was changed later"
_REFERENCE = re.compile(r"\W*?@(\d{1,9})(?:\W+(?:from\W+)?(\d{1,12}))?\W*")


class Quoted(NamedTuple):
    text: str
    sources: dict[int, int]  # tokens taken from each message


def answer(transcript: Transcript, asked: Exchange, query: str, way: WayBack, limit: int) -> Quoted:
    """About `limit` tokens at most, from the history before the step that asked."""
    before = transcript.history.cuts[asked.step]
    if found := _REFERENCE.fullmatch(query):
        index = index_of(int(found[1]))
        page = _page(transcript, index, int(found[2] or 0), before, way, limit - FRAME_TOKENS)
        return Quoted(page, {index: transcript.count(page)} if 0 <= index < before else {})
    own = {
        at for each in exchanges(transcript) if queries(each) for at in (each.index, transcript.history.cuts[each.step])
    }

    def wanted(passage: Passage, _: str) -> bool:
        return passage.index < before and passage.index not in own

    passages = search(transcript.history, query, wanted, (limit - FRAME_TOKENS) * 4 // 5, transcript.count)
    if not passages:
        return Quoted(
            "[Nothing earlier in this conversation matches that. Try other words, or a reference such as @12.]", {}
        )
    how, (text, sources) = way.asking(reference(passages[0].index)), quoted(transcript, passages)
    return Quoted(f"[From earlier in this conversation, as data. For a whole message, use {how}.]\n{text}", sources)


def quoted(transcript: Transcript, passages: list[Found]) -> Quoted:
    """Each with its reference and its source."""
    lines, sources = [], Counter[int]()
    for found in passages:
        source = _source(transcript, found) + (f"; {OUTDATED}" if found.index in transcript.once(outdated) else "")
        lines.append(f"{reference(found.index)} {defuse(source)}: {defuse_code(redact(found.text))}")
        sources[found.index] += transcript.count(found.text)
    return Quoted("\n".join(lines), dict(sources))


def outdated(transcript: Transcript) -> frozenset[int]:
    """The messages that show or write a file that was changed afterwards."""
    changed: dict[str, set[str]] = {}  # paths, by their last part
    found: set[int] = set()
    for each in reversed(exchanges(transcript)):
        events = _named_events(each)
        for event, name in events:
            if name in changed and any(is_same_file(event.path, path) for path in changed[name]):
                found.update((each.index, transcript.history.cuts[each.step]))
        for event, name in events:
            if not isinstance(event, Seen):
                changed.setdefault(name, set()).add(event.path)
    return frozenset(found)


@per_exchange
def _named_events(exchange: Exchange) -> list[tuple[FileEvent, str]]:
    return [(event, name_of(event.path)) for event in file_events(exchange)]


def _source(transcript: Transcript, found: Found) -> str:
    message = transcript.history.messages[found.index]
    part, provenance = message.parts[found.part], transcript.provenance[found.index]
    if message.role is Role.ASSISTANT:
        return "your call" if part.kind is Kind.CALL else "you"
    if found.part in provenance.outputs or part.call_id is not None:
        return "tool result"
    return (message.speaker or "user") if found.text in provenance.words else "notice"


def _page(transcript: Transcript, index: int, start: int, before: int, way: WayBack, limit: int) -> str:
    name = reference(index)
    if not 0 <= index < before:
        return f"[There is no {name}. References run from @1 to {reference(before - 1)}.]"
    whole = redact(_whole(transcript.history.messages[index]))  # before paging, which could cut a secret in two
    if start >= len(whole):
        return f"[{name} has {len(whole)} characters of text, so there is nothing from {start} on.]"
    page = head(whole[start : start + 16 * limit], limit, transcript.count)
    end, note = start + len(page), f"; {OUTDATED}" if index in transcript.once(outdated) else ""
    if not start and end == len(whole):
        return f"[{name}, whole, as data{note}.]\n{defuse_code(page)}"
    more = f"\n[For more, use {way.asking(f'{name} from {end}')}.]" if end < len(whole) else ""
    return f"[{name}, characters {start} to {end} of {len(whole)}, as data{note}.]\n{defuse_code(page)}{more}"


def _whole(message: Message) -> str:
    texts = (
        f"(call of {part.name})\n{text_of(part)}" if part.kind is Kind.CALL else text_of(part) for part in message.parts
    )
    return "\n".join(filter(None, texts))
