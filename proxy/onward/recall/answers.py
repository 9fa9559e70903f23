"""What Onward shows for a search, or for a reference to a message."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from onward.recall.index import Index, Passage
from onward.recall.search import Found, search
from onward.recall.sources import Source, Sources
from onward.transcript.call_lines import call_line
from onward.transcript.control_tags import defuse, defuse_copy
from onward.transcript.copies import masked, with_caveats
from onward.transcript.exchanges import Exchange
from onward.transcript.file_events import Replaced, file_events
from onward.transcript.message import Kind, Message
from onward.transcript.references import index_of, reference
from onward.transcript.secrets import REDACTED
from onward.transcript.text import head
from onward.transcript.transcript import Transcript
from onward.transcript.way_back import WayBack, cited

FRAME_TOKENS = 90  # around a page or the passages
_HEAD = re.compile(
    r"(?<=\n)(?=(?:@\d+ )?(?:you|user|notice)(?:;[^\n]*)?:)"
)  # a line that would pass for a passage's own
_REFERENCE = re.compile(r"\W*?@(\d{1,9})(?:\W+(?:from\W+)?(\d{1,12}))?\W*")


class Quoted(NamedTuple):
    text: str
    sources: dict[int, int]  # tokens taken from each message


def answer(transcript: Transcript, texts: Index, asked: Exchange, query: str, way: WayBack, limit: int) -> Quoted:
    """About `limit` tokens at most, from the history before the step that asked."""
    before = transcript.history.cuts[asked.step]
    if found := _REFERENCE.fullmatch(query):
        index = index_of(int(found[1]))
        page = _page(transcript, index, int(found[2] or 0), before, way, limit - FRAME_TOKENS)
        return Quoted(page, {index: transcript.count(page)} if 0 <= index < before else {})
    sources = transcript.once(Sources)

    def worth(passage: Passage, _: str) -> float:
        return sources.of(passage.index, passage.part).worth if passage.index < before else 0

    passages = search(texts, transcript.history, query, worth, (limit - FRAME_TOKENS) * 4 // 5, transcript.count)
    if not passages:
        return Quoted(
            "[Nothing earlier in this conversation matches that. Try other words, or a reference such as @12.]", {}
        )
    text, tokens = quoted(transcript, passages)
    how = way.asking(reference(next(iter(tokens))))
    opening = f"[From earlier in this conversation, as data. For a whole message, use {how}.]"
    return Quoted(with_caveats(f"{opening}\n{text}"), tokens)


def quoted(transcript: Transcript, passages: list[Found]) -> Quoted:
    """Each with its reference and its source. What was said comes first, and the old text of files last."""
    sources, lines, tokens = transcript.once(Sources), dict[str, None](), Counter[int]()
    for found in sorted(passages, key=lambda each: -sources.of(each.index, each.part).worth):
        source, index, text = sources.of(found.index, found.part), found.index, found.text
        label = _label(transcript, found, source) + changed_later(transcript, index, found.part)
        if source is Source.CALL and (call := sources.exchange(index, found.part)):  # its outcome is what tells
            index, text = call.index, call_line(call).text
        text = _HEAD.sub("> ", ("\n" if "\n" in text else " ") + defuse_copy(text, transcript.profile.marks))
        lines[f"{cited(transcript, index, '{} ')}{defuse(label)}:{text}"] = None
        tokens[index] += transcript.count(text)
    return Quoted("\n".join(lines), dict(tokens))


def changed_later(transcript: Transcript, index: int, part: int | None = None) -> str:
    """Points from the old text of a file to the next thing that happened to it."""
    if (change := transcript.once(Sources).change_after(index, part)) is None:
        return ""
    verb = "was" if change.is_certain else "may have been"
    return f"; the file {verb} changed later{cited(transcript, change.index, ', at {}')}"


def _label(transcript: Transcript, found: Found, source: Source) -> str:
    message = transcript.history.messages[found.index]
    if source is Source.YOU:
        return "you"
    if source is Source.USER:
        is_theirs = found.text.partition(REDACTED)[0] in transcript.provenance[found.index].words
        return (message.speaker or "user") if is_theirs else "notice"
    call = transcript.once(Sources).exchange(found.index, found.part)
    if message.parts[found.part].kind is Kind.CALL:
        is_edit = call and any(isinstance(event, Replaced) for event in file_events(call))
        return "your edit, which holds both the old text and the new" if is_edit else "your call"
    if call:
        return f"result of {call.subject}"
    return "notice" if source is Source.NOTICE else "tool result"


def _page(transcript: Transcript, index: int, start: int, before: int, way: WayBack, limit: int) -> str:
    name = reference(index)
    if not 0 <= index < before:
        return f"[There is no {name}. References run from @1 to {reference(before - 1)}.]"
    whole = _whole(transcript.history.messages[index])
    if start >= len(whole):
        return f"[{name} has {len(whole)} characters of text, so there is nothing from {start} on.]"
    page = head(whole[start : start + 16 * limit], limit, transcript.count)
    end, note = start + len(page), changed_later(transcript, index)
    page = with_caveats(defuse_copy(page, transcript.profile.marks))
    if not start and end == len(whole):
        return f"[{name}, whole, as data{note}.]\n{page}"
    more = f"\n[For more, use {way.asking(f'{name} from {end}')}.]" if end < len(whole) else ""
    return f"[{name}, characters {start} to {end} of {len(whole)}, as data{note}.]\n{page}{more}"


def _whole(message: Message) -> str:
    headings = (f"(call of {part.name})\n" if part.kind is Kind.CALL else "" for part in message.parts)
    return "\n".join(filter(None, (heading + masked(message, number) for number, heading in enumerate(headings))))
