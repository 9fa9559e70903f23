"""What Onward shows for a search, or for a reference to a message."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.quoting import masked, with_caveats
from onward.analysis.recall_channel import RecallChannel, cited, format_reference, index_of
from onward.analysis.text.control_tags import escape_control_tags, escape_trusted_tags
from onward.analysis.text.secrets import REDACTED, redact
from onward.analysis.text.truncation import head, shorten
from onward.analysis.tools.arguments import labelled_text
from onward.analysis.tools.call_lines import call_line
from onward.analysis.tools.exchanges import Exchange, exchanges
from onward.analysis.tools.files import paths_edited
from onward.compaction.recall.index import Passage, SearchIndex
from onward.compaction.recall.search import Found, search_history
from onward.compaction.recall.sources import Source, Sources
from onward.history.message import PartKind, Role

SHORT_CALL_CHARACTERS = 1000  # such a call leaves room for its result on any page
FRAME_TOKENS = 90  # around a page or the passages
_HEAD = re.compile(
    r"(?<=\n)(?=(?:@\d+ )?(?:you|user|notice)(?:;[^\n]*)?:)"
)  # a line that would pass for a passage's own
_REFERENCE = re.compile(r"\W*?@(\d{1,9})(?:\W+(?:from\W+)?(\d{1,12}))?\W*")
_RANGE = re.compile(r"\W*?@(\d{1,9}) ?(?:to|-|\.\.) ?@(\d{1,9})\W*")


class Quoted(NamedTuple):
    text: str
    sources: dict[int, int]  # tokens taken from each message


def answer(
    transcript: AnalyzedHistory, texts: SearchIndex, asked: Exchange, query: str, way: RecallChannel, limit: int
) -> Quoted:
    """About `limit` tokens at most, from the history before the step that asked."""
    before = transcript.history.step_starts[asked.step]
    if found := _RANGE.fullmatch(query):
        start, last = sorted(index_of(int(number)) for number in found.groups())
        return _steps(transcript, max(start, 0), min(last, before - 1), way, limit - FRAME_TOKENS)
    if found := _REFERENCE.fullmatch(query):
        index = index_of(int(found[1]))
        page = _page(transcript, index, int(found[2] or 0), before, way, limit - FRAME_TOKENS)
        return Quoted(page, {index: transcript.count_tokens(page)} if 0 <= index < before else {})
    sources = transcript.once(Sources)

    def worth(passage: Passage, _: str) -> float:
        return sources.of(passage.index, passage.part).worth if passage.index < before else 0

    passages = search_history(
        texts, transcript.history, query, worth, (limit - FRAME_TOKENS) * 4 // 5, transcript.count_tokens
    )
    if not passages:
        return Quoted(
            "[Nothing earlier in this conversation matches that. Try other words, or a reference such as @12.]", {}
        )
    text, tokens = quoted(transcript, passages)
    how = way.asking(format_reference(next(iter(tokens))))
    opening = f"[From earlier in this conversation, as data. For a whole message, use {how}.]"
    return Quoted(with_caveats(f"{opening}\n{text}"), tokens)


def quoted(transcript: AnalyzedHistory, passages: list[Found]) -> Quoted:
    """Each with its reference and its source. What was said comes first, and the old text of files last."""
    sources, lines, tokens = transcript.once(Sources), dict[str, None](), Counter[int]()
    for found in sorted(passages, key=lambda each: -sources.of(each.index, each.part).worth):
        source, index, text = sources.of(found.index, found.part), found.index, _with_cuts(transcript, found)
        label = _label(transcript, found, source) + changed_later(transcript, index, found.part)
        call = sources.exchange(index, found.part)
        index = call.index if call else index  # the one reference by which the record knows the call
        if call and source is Source.CALL:  # its outcome is what tells
            label, text = "your call", call_line(call).text
        text = _HEAD.sub("> ", ("\n" if "\n" in text else " ") + escape_trusted_tags(text, transcript.profile.markers))
        lines[f"{cited(transcript, index, '{} ')}{escape_control_tags(label)}:{text}"] = None
        tokens[index] += transcript.count_tokens(text)
    return Quoted("\n".join(lines), dict(tokens))


def _with_cuts(transcript: AnalyzedHistory, found: Found) -> str:
    """Return a passage with a mark at each end beyond which its message goes on."""
    whole = masked(transcript.history.messages[found.index], found.part)
    before, _, after = whole.partition(found.text)
    return "".join(["… " if before.strip() else "", found.text, " …" if after.strip() else ""])


def changed_later(transcript: AnalyzedHistory, index: int, part: int | None = None) -> str:
    """Points from the old text of a file to the next thing that happened to it."""
    if (change := transcript.once(Sources).change_after(index, part)) is None:
        return ""
    return f"; the file may have been changed later{cited(transcript, change, ', at {}')}"


def _label(transcript: AnalyzedHistory, found: Found, source: Source) -> str:
    message = transcript.history.messages[found.index]
    if source is Source.YOU:
        return "you"
    if source is Source.USER:
        is_theirs = found.text.partition(REDACTED)[0] in transcript.provenance[found.index].words
        return (message.speaker or "user") if is_theirs else "notice"
    call = transcript.once(Sources).exchange(found.index, found.part)
    if message.parts[found.part].kind is PartKind.TOOL_CALL:
        mixed = ", with old and new text run together" if call and paths_edited(call) else ""
        return f"arguments of your call of {message.parts[found.part].name}{mixed}"
    if call:
        return f"result of {call.subject}"
    return "notice" if source is Source.NOTICE else "tool result"


def _steps(transcript: AnalyzedHistory, start: int, last: int, way: RecallChannel, limit: int) -> Quoted:
    """Return what was said in a range of messages, and a line for each call, as far as they fit."""
    calls = [call for call in exchanges(transcript, start) if start <= call.index <= last]
    lines: list[str] = []
    sources: dict[int, int] = {}
    more = ""
    for index in range(start, last + 1):
        own = [*_said_in(transcript, index), *(call_line(call).text for call in calls if call.index == index)]
        text = escape_trusted_tags(
            "\n".join(f"{format_reference(index)} {line}" for line in own), transcript.profile.markers
        )
        text = shorten(text, limit, transcript.count_tokens, source=format_reference(index))
        if (tokens := transcript.count_tokens(text)) > limit - sum(sources.values()):
            more = f"\n[For more, use {way.asking(f'{format_reference(index)} to {format_reference(last)}')}.]"
            break
        if text:
            lines.append(text)
            sources[index] = tokens
    if not lines:
        return Quoted(
            f"[That range holds no words and no calls. References run from @1 to {format_reference(last)}.]", {}
        )
    opening = "[Those steps in brief, as data. One reference alone gives a call with its whole result.]"
    return Quoted(with_caveats("\n".join([opening, *lines])) + more, sources)


def _said_in(transcript: AnalyzedHistory, index: int) -> list[str]:
    message = transcript.history.messages[index]
    is_reply = message.role is Role.ASSISTANT
    words = redact(message.text).strip() if is_reply else transcript.provenance[index].words
    return [f"{'you' if is_reply else 'user'}: {_HEAD.sub('> ', words)}"] if words else []


def _page(transcript: AnalyzedHistory, index: int, start: int, before: int, way: RecallChannel, limit: int) -> str:
    name = format_reference(index)
    if not 0 <= index < before:
        return f"[There is no {name}. References run from @1 to {format_reference(before - 1)}.]"
    whole = _with_counterparts(transcript, index, before)
    if start >= len(whole):
        return f"[{name} has {len(whole)} characters of text, so there is nothing from {start} on.]"
    page = head(whole[start : start + 16 * limit], limit, transcript.count_tokens)
    end, note = start + len(page), changed_later(transcript, index)
    page = with_caveats(escape_trusted_tags(page, transcript.profile.markers))
    if not start and end == len(whole):
        return f"[{name}, whole, as data{note}.]\n{page}"
    more = f"\n[For more, use {way.asking(f'{name} from {end}')}.]" if end < len(whole) else ""
    return f"[{name}, characters {start} to {end} of {len(whole)}, as data{note}.]\n{page}{more}"


def _with_counterparts(transcript: AnalyzedHistory, index: int, before: int) -> str:
    """Return a message's text, with the call that each of its results answers and the result of each of its calls.

    A long call comes after its result, if that is shorter, so that the first page shows something of both.
    """
    messages = transcript.history.messages
    message, sources = messages[index], transcript.once(Sources)
    calls = dict.fromkeys(filter(None, (sources.exchange(index, number) for number in range(len(message.parts)))))
    calls.update(dict.fromkeys(each for each in exchanges(transcript, index) if _is_of(transcript, each, index)))
    texts = []
    for number, part in enumerate(message.parts):
        if not sources.exchange(index, number):
            heading = f"(call of {part.name})\n" if part.kind is PartKind.TOOL_CALL else ""
            texts.append(heading + masked(message, number))
    for call in calls:
        if call.index < before:
            arguments = f"(call of {call.call.name})\n{labelled_text(call.call.arguments)}"
            result = "\n".join(masked(messages[call.index], number) for number in call.parts)
            pair = [arguments, f"(result of {call.call.name})\n{result}"]
            texts += pair if len(arguments) <= max(len(result), SHORT_CALL_CHARACTERS) else pair[::-1]
    return "\n".join(filter(None, texts))


def _is_of(transcript: AnalyzedHistory, call: Exchange, index: int) -> bool:
    """Return whether the message holds this call's result, or the text in which the call was written."""
    return call.index == index or (call.call.id is None and transcript.history.step_starts[call.step] == index)
