"""Quotes the user's messages and the harness's standing notices for a handoff.

Quotes are taken from the original history every time, so they do not decay over many compactions. When they exceed
their limit, repetitive texts go first, then long texts are shortened, and only then is any other text dropped,
beginning with those that say least for their size.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.dating import DateLineCosts, DateLines
from onward.analysis.provenance.model import (
    MAX_CONTEXT_CHARACTERS,
    MAX_QUESTION_CHARACTERS,
    Authorship,
    label_with_question,
    quote_untrusted,
)
from onward.analysis.provenance.notices import replaces_notice
from onward.analysis.provenance.step import APPROVAL_RESPONSE
from onward.analysis.quoting import redacted_ends
from onward.analysis.recall_channel import usable_reference
from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.repetition import RepetitionScore, replace_line_runs, score_repetition
from onward.analysis.text.truncation import LIST_ITEM, equal_share_cap, join_nonempty, shorten
from onward.compaction.handoff.information import collapse_repeats, score_information
from onward.compaction.handoff.relevance import has_list
from onward.history.memo import memoize
from onward.history.message import Message, Role
from onward.history.pairing import PartPosition
from onward.history.tokens import CHARACTERS_PER_TOKEN

# A message is dropped rather than cut below this size.
MIN_SHORTENED_TOKENS = 200
# The label and the line break around each quote.
QUOTE_FRAME_TOKENS = 4
# A text that may not be the user's is this many times as expendable.
UNCLEAR_PENALTY = 4
# An answer of about one sentence may mean nothing without its question.
MAX_SHORT_ANSWER_CHARACTERS = 80
# An answer such as "yes" or "do it" accepts an offer even if that offer has no question mark.
MAX_BARE_ANSWER_CHARACTERS = 12
# So much at the end of a reply is searched for its last question.
QUESTION_SEARCH_CHARACTERS = 2 * MAX_QUESTION_CHARACTERS
MAX_OFFER_CHARACTERS = MAX_QUESTION_CHARACTERS // 2
# A shorter run of repeated lines is hardly longer than the marker that would replace it.
MIN_REPEATED_PASTE_CHARACTERS = 300

# Each attachment of a message gets at least enough for its label.
MIN_ATTACHMENT_CHARACTERS = 160

MISSING_ATTACHMENT_NOTICE = "(Attached, and not shown in full here: {})"
UNKNOWN_ATTACHMENT_LABEL = "[attachment]"
TEMPLATE_LABEL = "(The command's own text, for this request only:)"

_ITEM_NUMBER = re.compile(r"\b\d{1,3}\b")
_QUESTION_LINE = re.compile(r"^.*[?？؟][\W_]{0,4}(?:\s|$)", re.M)
_TIMESTAMP = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d[.,\d]*")


class Quote(NamedTuple):
    """A text that is quoted from the message at `message_index`, with its size."""

    message_index: int
    text: str
    tokens: int


class UserQuotes(NamedTuple):
    """The quotes of the user's messages in some range, and the number of messages that did not fit."""

    quotes: list[Quote]
    omitted_count: int


def quote_current_request(analysis: AnalyzedHistory, attachments: Collection[PartPosition] = ()) -> str:
    """Return the current request in full, with any slash command's template.

    `attachments` are the request's images and documents that the handoff carries. The quote says if others are missing.
    """
    index = analysis.request_index
    if index is None:
        return ""
    turn = analysis.provenance[index : analysis.history.step_end(index)]
    template = join_nonempty("\n", (provenance.template for provenance in turn))
    lines = [analysis.request_text, _missing_attachment_notice(analysis, index, attachments)]
    if template:
        lines += [TEMPLATE_LABEL, template]
    return join_nonempty("\n", lines)


def quote_standing_notices(analysis: AnalyzedHistory, cut: int, max_tokens: int) -> str:
    """Return the notices before `cut` that are still in force. The tail shows any later ones."""
    quotes = [quote for quote in _notices_in_force(analysis) if quote.message_index < cut]
    quotes = _collapse(analysis, quotes, max_tokens)
    if not _fits(quotes, max_tokens):
        scores = _score_repetition(analysis, tuple(quote.text for quote in quotes))
        # Of notices on one pattern, such as a counter, only the last is true. The very first notice stays in any case,
        # since it is most likely the project's instructions.
        newest_by_pattern = {scores[quote.text].pattern: quote for quote in quotes}
        quotes[1:] = [
            quote
            for quote in quotes[1:]
            if not scores[quote.text].is_repetitive or newest_by_pattern[scores[quote.text].pattern] is quote
        ]
        quotes = _select(quotes, scores, max_tokens, expendability=lambda quote: 2 - quote.message_index / cut)
    return "\n\n".join(quote.text for quote in _shorten_to_fit(analysis, quotes, max_tokens))


def quote_user_messages(
    analysis: AnalyzedHistory, start: int, end: int, max_tokens: int, excluded_texts: Collection[str] = ()
) -> UserQuotes:
    """Quote what the user said in `messages[start:end]`, within `max_tokens`."""
    provenance = analysis.provenance
    quotes = [
        quote
        for quote in _all_user_quotes(analysis)
        if start <= quote.message_index < end and provenance[quote.message_index].user_text not in excluded_texts
    ]
    quotes = _collapse(analysis, quotes, max_tokens)
    if _fits(quotes, max_tokens // 2 - _count_date_tokens(analysis, quotes)):
        return UserQuotes(quotes, 0)

    # Of a message that was said twice, the later stays. The first message keeps its place at the front regardless.
    quotes = list({quote.text: quote for quote in quotes}.values())
    quotes[1:] = sorted(quotes[1:])

    selected = quotes
    if not _fits(quotes, max_tokens - _count_date_tokens(analysis, quotes)):
        information = _score_user_information(analysis)

        def expendability(quote: Quote) -> float:
            factor = (1 + (end - quote.message_index) / (end - start)) / information.get(quote.text, 1)
            if provenance[quote.message_index].authorship is Authorship.UNCLEAR:
                return factor * UNCLEAR_PENALTY
            return factor

        scores = _score_repetition(analysis, tuple(quote.text for quote in quotes))
        selected = _select(quotes, scores, max_tokens, expendability, DateLineCosts(analysis))
    kept = _shorten_to_fit(analysis, selected, max_tokens - _count_date_tokens(analysis, selected))
    return UserQuotes(kept, len(quotes) - len(kept))


def list_user_messages(
    analysis: AnalyzedHistory, start: int, end: int, max_tokens: int, excluded_texts: Collection[str] = ()
) -> str:
    """Return `quote_user_messages` as a numbered list."""
    quotes, omitted_count = quote_user_messages(analysis, start, end, max_tokens, excluded_texts)
    date_lines = DateLines(analysis)
    lines = [
        join_nonempty("\n", [date_lines.line_before(quote.message_index, quote.text), f"[{number}] {quote.text}"])
        for number, quote in enumerate(quotes, 1)
    ]
    if lines and omitted_count:
        lines.append(f"({omitted_count} more did not fit.)")
    return "\n".join(lines)


def quote_dropped_messages(before: AnalyzedHistory, after: AnalyzedHistory, max_tokens: int) -> str:
    """List the user's messages that a client dropped when it replaced the history `before` with `after`."""
    remaining_texts = {provenance.user_text for provenance in after.provenance}
    return list_user_messages(before, 0, len(before.history), max_tokens, remaining_texts)


def find_client_summary(analysis: AnalyzedHistory, start: int, end: int) -> str:
    """Return the newest summary in `messages[start:end]` that the client wrote when it compacted by itself."""
    for provenance in reversed(analysis.provenance[start:end]):
        if provenance.summary:
            return escape_control_tags(provenance.summary)
    return ""


def tokens_saved_on_pastes(analysis: AnalyzedHistory, end: int) -> int:
    """Estimate the tokens that the quotes before `end` save by leaving out repeated pastes."""
    saved_characters = sum(
        len(analysis.provenance[index].user_text) - len(text)
        for index, text in _shorten_repeated_pastes(analysis).items()
        if index < end
    )
    return saved_characters // CHARACTERS_PER_TOKEN


def _fits(quotes: list[Quote], max_tokens: int) -> bool:
    return sum(quote.tokens + QUOTE_FRAME_TOKENS for quote in quotes) <= max(max_tokens, 0)


def _count_date_tokens(analysis: AnalyzedHistory, quotes: list[Quote]) -> int:
    date_costs = DateLineCosts(analysis)
    return sum(date_costs.pay(quote.message_index, quote.text) for quote in quotes)


def _collapse(analysis: AnalyzedHistory, quotes: list[Quote], max_tokens: int) -> list[Quote]:
    """Return the quotes with only the last of many repeats. The very first quote stays in any case."""
    sizes = [quote.tokens + QUOTE_FRAME_TOKENS for quote in quotes]
    notes = collapse_repeats(analysis, [quote.text for quote in quotes], sizes, max_tokens)
    collapsed = []
    for position, quote in enumerate(quotes):
        if note := notes.get(position):
            collapsed.append(_make_quote(analysis, quote.message_index, f"{quote.text}\n{note}"))
        elif position == 0 or position not in notes:
            collapsed.append(quote)
    return collapsed


def _select(
    quotes: list[Quote],
    scores: Mapping[str, RepetitionScore],
    max_tokens: int,
    expendability: Callable[[Quote], float],
    date_costs: DateLineCosts | None = None,
) -> list[Quote]:
    """Return the quotes to keep, in their order. The first always stays, and short, novel quotes are preferred."""

    def rank(quote: Quote) -> tuple[bool, float]:
        score = scores[quote.text]
        size_factor: float = min(quote.tokens, MIN_SHORTENED_TOKENS) ** 0.5
        return score.is_repetitive, size_factor * expendability(quote) / score.novelty

    kept: set[Quote] = set()
    tokens_if_shortened = 0
    tokens_if_whole = 0
    for quote in [*quotes[:1], *sorted(quotes[1:], key=rank)]:
        frame_tokens = QUOTE_FRAME_TOKENS
        if date_costs:
            frame_tokens += date_costs.cost(quote.message_index, quote.text)
        cost = min(quote.tokens, MIN_SHORTENED_TOKENS) + frame_tokens
        # A repetitive quote is not worth shortening other quotes for.
        used = tokens_if_whole if scores[quote.text].is_repetitive else tokens_if_shortened
        if not kept or used + cost <= max_tokens:
            kept.add(quote)
            tokens_if_shortened += cost
            tokens_if_whole += min(quote.tokens + frame_tokens, max_tokens // 2)
            if date_costs:
                date_costs.pay(quote.message_index, quote.text)
    return [quote for quote in quotes if quote in kept]


def _shorten_to_fit(analysis: AnalyzedHistory, quotes: list[Quote], max_tokens: int) -> list[Quote]:
    """Shorten the longest quotes to one size, so that all fit `max_tokens` together."""
    sizes = [quote.tokens for quote in quotes]
    tokens_each = equal_share_cap(sizes, max_tokens - QUOTE_FRAME_TOKENS * len(quotes))
    shortened = []
    for quote in quotes:
        reference = usable_reference(analysis, quote.message_index)
        text = shorten(quote.text, tokens_each, analysis.count_tokens, quote.tokens, reference=reference)
        if text:
            shortened.append(Quote(quote.message_index, text, min(quote.tokens, tokens_each)))
    return shortened


def _make_quote(analysis: AnalyzedHistory, index: int, text: str) -> Quote:
    """Return a quote, reusing the token count of the message's part if the text is that very part."""
    for part in analysis.history.messages[index].parts:
        if part.text is text and part.tokens:
            return Quote(index, text, part.tokens)
    return Quote(index, text, analysis.count_tokens(text))


@memoize
def _notices_in_force(analysis: AnalyzedHistory) -> list[Quote]:
    notices_by_topic: dict[str, list[tuple[int, str]]] = {}
    for index, provenance in enumerate(analysis.provenance):
        for topic, text in provenance.notices.items():
            still_in_force = [
                (earlier_index, earlier_text)
                for earlier_index, earlier_text in notices_by_topic.pop(topic, ())
                if not replaces_notice(topic, text, earlier_text)
            ]
            notices_by_topic[topic] = [*still_in_force, (index, text)]
    indices_by_text = {text: index for notices in notices_by_topic.values() for index, text in notices}
    quotes = (_make_quote(analysis, index, text) for text, index in indices_by_text.items())
    return sorted(quotes, key=lambda quote: quote.message_index)


@memoize
def _all_user_quotes(analysis: AnalyzedHistory) -> list[Quote]:
    shortened_pastes = _shorten_repeated_pastes(analysis)
    quotes = []
    for index, provenance in enumerate(analysis.provenance):
        if not provenance.authorship:
            continue
        text = shortened_pastes.get(index, provenance.user_text)
        text = label_with_question(_find_answered_question(analysis, index), text)
        if notice := _missing_attachment_notice(analysis, index, ()):
            text = f"{text}\n{notice}".lstrip()
        quotes.append(_make_quote(analysis, index, text))
    return quotes


@memoize
def _score_user_information(analysis: AnalyzedHistory) -> dict[str, float]:
    return score_information(quote.text for quote in _all_user_quotes(analysis))


@memoize
def _score_repetition(analysis: AnalyzedHistory, texts: tuple[str, ...]) -> dict[str, RepetitionScore]:
    return score_repetition(texts)


@memoize
def _shorten_repeated_pastes(analysis: AnalyzedHistory) -> dict[int, str]:
    """Return, by index, the user's messages without the lines that they pasted again later.

    A user may paste the same log after each failed attempt. Lines count as the same if only their timestamps differ.
    """
    shortened = {}
    later_lines: set[str] = set()
    for index, provenance in reversed(list(enumerate(analysis.provenance))):
        text = provenance.user_text
        if not provenance.authorship or len(text) < MIN_REPEATED_PASTE_CHARACTERS:
            continue
        lines = text.splitlines(keepends=True)
        normalized_lines = [_TIMESTAMP.sub("", line).strip() for line in lines]
        is_repeated = [line in later_lines for line in normalized_lines]
        shorter = replace_line_runs(lines, is_repeated, partial(_mark_paste, usable_reference(analysis, index)))
        if len(shorter) < len(text):
            shortened[index] = shorter
        later_lines.update(normalized_lines)
    return shortened


def _mark_paste(reference: str, lines: list[str]) -> str:
    if sum(map(len, lines)) < MIN_REPEATED_PASTE_CHARACTERS:
        return "".join(lines)
    where = f"; {reference} has them" if reference else ""
    return f"[... {len(lines)} lines that the user pasted again later are left out{where} ...]\n"


def _find_answered_question(analysis: AnalyzedHistory, index: int) -> str:
    """Return the part of the previous reply that a short request answers: list items, a question or an offer."""
    provenance = analysis.provenance[index]
    answer = provenance.user_text
    if not provenance.is_request or not 0 < len(answer) <= MAX_SHORT_ANSWER_CHARACTERS:
        return ""
    reply = _find_unanswered_reply(analysis, index)
    if reply is None or reply.calls_client_tools:
        return ""
    if items := _find_named_items(reply.text, answer):
        return items
    ending = reply.text[-QUESTION_SEARCH_CHARACTERS:].strip()
    if questions := list(_QUESTION_LINE.finditer(ending)):
        return ending[questions[-1].start() :]
    if len(answer) <= MAX_BARE_ANSWER_CHARACTERS:
        last_line = ending.rpartition("\n")[2]
        return last_line[-MAX_OFFER_CHARACTERS:]
    return ""


def _find_unanswered_reply(analysis: AnalyzedHistory, user_index: int) -> Message | None:
    """Return the last reply before a user message, unless the user has said something else since that reply."""
    for index in reversed(range(user_index)):
        if analysis.provenance[index].authorship:
            return None
        if analysis.history.messages[index].role is Role.ASSISTANT:
            return analysis.history.messages[index]
    return None


def _find_named_items(reply: str, answer: str) -> str:
    """Return the first line of each numbered item of the reply that the answer names, as "try 2" does."""
    numbers = set(_ITEM_NUMBER.findall(answer))
    if not numbers or not has_list(reply):
        return ""
    named_lines = []
    for line in reply.split("\n"):
        item_marker = LIST_ITEM.match(line)
        if item_marker and numbers.intersection(_ITEM_NUMBER.findall(item_marker[0])):
            named_lines.append(line.strip())
    return " ".join(named_lines)


def _missing_attachment_notice(analysis: AnalyzedHistory, index: int, shown: Collection[PartPosition]) -> str:
    """Say which of a message's attachments are not shown, with the start and the end of those that are text."""
    missing = [
        part
        for part_index, part in enumerate(analysis.history.messages[index].parts)
        if part.is_attachment and part.name != APPROVAL_RESPONSE and (index, part_index) not in shown
    ]
    if not missing:
        return ""
    descriptions = dict.fromkeys(part.readable_text or UNKNOWN_ATTACHMENT_LABEL for part in missing)
    characters_each = max(MAX_CONTEXT_CHARACTERS // len(descriptions), MIN_ATTACHMENT_CHARACTERS)
    quotes = [quote_untrusted(redacted_ends(text), characters_each) for text in descriptions]
    return MISSING_ATTACHMENT_NOTICE.format(" ".join(quotes))
