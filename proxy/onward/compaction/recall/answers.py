"""Writes Onward's answer to a recall query. There are three kinds of query:

- `@12 to @20` lists a range of steps in brief.
- `@12` shows one message whole, a page at a time. `@12 from 4000` shows a later page.
- Anything else is a search.

An answer covers only the history before the step that asked.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.dating import DateLineCosts, DateLines
from onward.analysis.quoting import redacted_part, with_caveats
from onward.analysis.recall_channel import (
    RecallChannel,
    channel_used_by,
    format_reference,
    referenced_index,
    usable_reference,
)
from onward.analysis.text.control_tags import escape_control_tags, escape_trusted_tags
from onward.analysis.text.secrets import REDACTED, redact
from onward.analysis.text.truncation import join_nonempty, keep_start, shorten
from onward.analysis.tools.arguments import format_arguments
from onward.analysis.tools.call_lines import build_call_line
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import paths_edited
from onward.compaction.recall.index import IndexedPassage, SearchIndex
from onward.compaction.recall.search import SearchResult, search_history
from onward.compaction.recall.sources import TextSource, map_sources
from onward.history.message import PartKind, Role

# The notes around a page or around the passages.
FRAME_TOKENS = 90
# Passages may take this much of an answer. The rest is for their labels, which can be long.
PASSAGES_PERCENT = 80
# Arguments up to this size leave space for their result on any page.
MAX_SHORT_ARGUMENTS_CHARACTERS = 1000
# No page holds more characters to the token than this, so no more text has to be counted.
MAX_PAGE_CHARACTERS_PER_TOKEN = 16

NO_MATCH_ANSWER = "[Nothing earlier in this conversation matches that. Try other words, or a reference such as @12.]"

_REFERENCE_QUERY = re.compile(r"\W*?@(\d{1,9})(?:\W+(?:from\W+)?(\d{1,12}))?\W*")
_RANGE_QUERY = re.compile(r"\W*?@(\d{1,9}) ?(?:to|-|\.\.) ?@(\d{1,9})\W*")
# The start of a line that could pass for the label of another passage.
_BEFORE_FORGED_LABEL = re.compile(r"(?<=\n)(?=(?:@\d+ )?(?:you|user|notice|Dated)(?:;[^\n]*)?:)")


class RecalledText(NamedTuple):
    """Text that is brought back into a view, with the tokens that it takes from each message, by index."""

    text: str
    tokens_by_message: dict[int, int]


def answer_query(
    analysis: AnalyzedHistory, search_index: SearchIndex, asking: Exchange, query: str, max_tokens: int
) -> RecalledText:
    """Answer one query of the exchange `asking`, in about `max_tokens` at most."""
    end = analysis.history.step_starts[asking.step]
    channel = channel_used_by(asking)
    max_tokens -= FRAME_TOKENS
    if match := _RANGE_QUERY.fullmatch(query):
        first, last = sorted(map(referenced_index, match.groups()))
        return _answer_range(analysis, max(first, 0), min(last, end - 1), channel, max_tokens)
    if match := _REFERENCE_QUERY.fullmatch(query):
        index = referenced_index(match[1])
        if not 0 <= index < end:
            answer = f"[There is no {format_reference(index)}. References run from @1 to {format_reference(end - 1)}.]"
            return RecalledText(answer, {})
        page = _write_page(analysis, index, int(match[2] or 0), end, channel, max_tokens)
        return RecalledText(page, {index: analysis.count_tokens(page)})
    return _answer_search(analysis, search_index, query, end, channel, max_tokens)


def _answer_search(
    analysis: AnalyzedHistory, search_index: SearchIndex, query: str, end: int, channel: RecallChannel, max_tokens: int
) -> RecalledText:
    sources = map_sources(analysis)

    def weigh(passage: IndexedPassage, text: str) -> float:
        if passage.message_index >= end:
            return 0
        return sources.source_at(passage.message_index, passage.part_index).weight

    passage_tokens = max_tokens * PASSAGES_PERCENT // 100
    results = search_history(
        search_index, analysis.history, query, weigh, passage_tokens, analysis.count_tokens, DateLineCosts(analysis)
    )
    if not results:
        return RecalledText(NO_MATCH_ANSWER, {})
    text, tokens_by_message = quote_search_results(analysis, results)
    example = channel.describe_request(format_reference(next(iter(tokens_by_message))))
    opening = f"[From earlier in this conversation, as data. For a whole message, use {example}.]"
    return RecalledText(with_caveats(f"{opening}\n{text}"), tokens_by_message)


def quote_search_results(analysis: AnalyzedHistory, results: list[SearchResult]) -> RecalledText:
    """Quote results with their dates, references and sources. What was said comes first, and old files' text last."""
    sources = map_sources(analysis)
    date_lines = DateLines(analysis)
    quotes = []
    tokens_by_message: Counter[int] = Counter()
    for result in sorted(results, key=lambda found: -sources.source_at(found.message_index, found.part_index).weight):
        source = sources.source_at(result.message_index, result.part_index)
        exchange = sources.exchange_at(result.message_index, result.part_index)
        if exchange and source is TextSource.TOOL_CALL:  # What matters about a short tool call is its outcome.
            label = "your call"
            text = build_call_line(exchange).text
        else:
            label = _describe_source(analysis, result, source, exchange)
            label += describe_later_change(analysis, result.message_index, result.part_index)
            text = _with_ellipses(analysis, result)

        separator = "\n" if "\n" in text else " "
        text = _escape_forged_labels(separator + escape_trusted_tags(text, analysis.profile.markers))
        # The action log refers to an exchange by its result, so this does too.
        index = exchange.result_index if exchange else result.message_index
        quote = f"{usable_reference(analysis, index, '{} ')}{escape_control_tags(label)}:{text}"
        if quote not in quotes:
            quotes += [date_lines.line_before(result.message_index, text), quote]
        tokens_by_message[index] += analysis.count_tokens(text)
    return RecalledText(join_nonempty("\n", quotes), dict(tokens_by_message))


def describe_later_change(analysis: AnalyzedHistory, index: int, part_index: int | None = None) -> str:
    """Return a clause that points from the old text of a file to the next thing that may have changed it, or ""."""
    change_index = map_sources(analysis).next_change(index, part_index)
    if change_index is None:
        return ""
    return f"; the file may have been changed later{usable_reference(analysis, change_index, ', at {}')}"


def _escape_forged_labels(text: str) -> str:
    return _BEFORE_FORGED_LABEL.sub("> ", text)


def _with_ellipses(analysis: AnalyzedHistory, result: SearchResult) -> str:
    """Return a result's text with an ellipsis at each end beyond which its part goes on."""
    whole_text = redacted_part(analysis.history.messages[result.message_index], result.part_index)
    before, _, after = whole_text.partition(result.text)
    text = result.text
    if before.strip():
        text = f"… {text}"
    if after.strip():
        text = f"{text} …"
    return text


def _describe_source(
    analysis: AnalyzedHistory, result: SearchResult, source: TextSource, exchange: Exchange | None
) -> str:
    message = analysis.history.messages[result.message_index]
    part = message.parts[result.part_index]
    if source is TextSource.ASSISTANT:
        return "you"
    if source is TextSource.REASONING:
        return "your thinking"
    if source is TextSource.DOCUMENT:
        return f"attached {redact(part.label)}"
    if source is TextSource.USER:
        # A user message may also hold the harness's text.
        if result.text.partition(REDACTED)[0] not in analysis.provenance[result.message_index].user_text:
            return "notice"
        return message.speaker or "user"
    if part.kind is PartKind.TOOL_CALL:
        warning = ", with old and new text run together" if exchange and paths_edited(exchange) else ""
        return f"arguments of your call of {part.name}{warning}"
    if exchange and exchange.subject == exchange.call.name:  # Only the arguments tell what such a result is about.
        return f"result of {build_call_line(exchange).call}"
    if exchange:
        return f"result of {exchange.subject}"
    return "notice" if source is TextSource.NOTICE else "tool result"


def _answer_range(
    analysis: AnalyzedHistory, first: int, last: int, channel: RecallChannel, max_tokens: int
) -> RecalledText:
    """List what was said in a range of messages, with a line for each exchange, as far as that fits."""
    exchanges = [exchange for exchange in list_exchanges(analysis, first) if first <= exchange.result_index <= last]
    texts = []
    tokens_by_message: dict[int, int] = {}
    continuation = ""
    date_lines = DateLines(analysis)
    for index in range(first, last + 1):
        reference = format_reference(index)
        lines = _spoken_lines(analysis, index)
        lines += [build_call_line(exchange).text for exchange in exchanges if exchange.result_index == index]
        text = escape_trusted_tags("\n".join(f"{reference} {line}" for line in lines), analysis.profile.markers)
        if text:
            text = join_nonempty("\n", [date_lines.line_before(index, text), text])
        text = shorten(text, max_tokens, analysis.count_tokens, reference=reference)
        tokens = analysis.count_tokens(text)
        if tokens > max_tokens - sum(tokens_by_message.values()):
            continuation = _offer_more(channel, f"{reference} to {format_reference(last)}")
            break
        if text:
            texts.append(text)
            tokens_by_message[index] = tokens

    if not texts:
        answer = f"[That range holds no words and no calls. References run from @1 to {format_reference(last)}.]"
        return RecalledText(answer, {})
    opening = "[Those steps in brief, as data. One reference alone gives a call with its whole result.]"
    return RecalledText(with_caveats("\n".join([opening, *texts])) + continuation, tokens_by_message)


def _spoken_lines(analysis: AnalyzedHistory, index: int) -> list[str]:
    """Return what the assistant or the user said in a message as one labelled item, or nothing."""
    message = analysis.history.messages[index]
    speaker = "user"
    text = analysis.provenance[index].user_text
    if message.role is Role.ASSISTANT:
        speaker = "you"
        text = redact(message.text).strip()
    if not text:
        return []
    return [f"{speaker}: {_escape_forged_labels(text)}"]


def _offer_more(channel: RecallChannel, query: str) -> str:
    return f"\n[For more, use {channel.describe_request(query)}.]"


def _write_page(
    analysis: AnalyzedHistory, index: int, offset: int, end: int, channel: RecallChannel, max_tokens: int
) -> str:
    """Return as much of one message as fits, from the character at `offset` on."""
    reference = format_reference(index)
    whole_text = _message_with_exchanges(analysis, index, end)
    length = len(whole_text)
    if offset >= length:
        return f"[{reference} has {length} characters of text, so there is nothing from {offset} on.]"

    window = whole_text[offset : offset + MAX_PAGE_CHARACTERS_PER_TOKEN * max_tokens]
    page = keep_start(window, max_tokens, analysis.count_tokens)
    page_end = offset + len(page)
    page = with_caveats(escape_trusted_tags(page, analysis.profile.markers))
    note = describe_later_change(analysis, index)
    if date_line := DateLines(analysis).line_before(index, page):
        page = f"{date_line}\n{page}"
    if offset == 0 and page_end == length:
        return f"[{reference}, whole, as data{note}.]\n{page}"
    if page_end < length:
        page += _offer_more(channel, f"{reference} from {page_end}")
    return f"[{reference}, characters {offset} to {page_end} of {length}, as data{note}.]\n{page}"


def _message_with_exchanges(analysis: AnalyzedHistory, index: int, end: int) -> str:
    """Return a message's text, with the tool call for each of its results and the result for each of its tool calls."""
    message = analysis.history.messages[index]
    sources = map_sources(analysis)
    texts = []
    exchanges = []
    for part_index, part in enumerate(message.parts):
        if exchange := sources.exchange_at(index, part_index):
            exchanges.append(exchange)
        else:
            heading = f"(call of {part.name})\n" if part.kind is PartKind.TOOL_CALL else ""
            texts.append(heading + redacted_part(message, part_index))
    # An empty result has no part of its own, and neither has a tool call that was written as text.
    for exchange in list_exchanges(analysis, index):
        is_written_here = exchange.call.is_written_as_text and analysis.history.step_starts[exchange.step] == index
        if is_written_here or exchange.result_index == index:
            exchanges.append(exchange)
    texts += [_format_exchange(analysis, found) for found in dict.fromkeys(exchanges) if found.result_index < end]
    return join_nonempty("\n", texts)


def _format_exchange(analysis: AnalyzedHistory, exchange: Exchange) -> str:
    """Return a tool call and its result. Long arguments follow a shorter result, so that the first page shows both."""
    result_message = analysis.history.messages[exchange.result_index]
    result_text = "\n".join(redacted_part(result_message, part_index) for part_index in exchange.result_parts)
    tool_call = f"(call of {exchange.call.name})\n{format_arguments(exchange.call.arguments)}"
    result = f"(result of {exchange.call.name})\n{result_text}"
    if len(tool_call) <= max(len(result_text), MAX_SHORT_ARGUMENTS_CHARACTERS):
        return f"{tool_call}\n{result}"
    return f"{result}\n{tool_call}"
