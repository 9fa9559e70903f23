"""Shortening what a user has pasted more than once, such as the same log after each failed attempt."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from itertools import groupby, takewhile
from typing import NamedTuple

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance import notices
from onward.analysis.provenance.model import Authorship
from onward.analysis.provenance.step import VERDICT
from onward.analysis.provenance.tool_results import QUESTION_CHARACTERS, beside_question
from onward.analysis.recall_channel import cited
from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.repetition import Likeness, likenesses
from onward.analysis.text.truncation import END_CHARACTERS, ITEM, level, shorten
from onward.compaction.handoff.relevance import is_list
from onward.history.message import PartKind, Role

MIN_REPEATED_CHARACTERS = 300  # a shorter run of lines is hardly longer than the mark that would replace it
_CLOCK = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d[.,\d]*")


def without_repeated_pastes(messages: Mapping[int, str], references: Mapping[int, str]) -> dict[int, str]:
    """Return the messages that repeat a later one, without those lines. Both ends of each message stay.

    `messages` holds the user's words by index, oldest first. Lines count as the same if only their timestamps differ.
    """
    shortened = {}
    later_lines: set[str] = set()
    for index, text in reversed(list(messages.items())):
        if len(text) < MIN_REPEATED_CHARACTERS:
            continue
        lines = text.splitlines(keepends=True)
        keys = [_CLOCK.sub("", line).strip() for line in lines]
        shorter = _without(lines, [key in later_lines for key in keys], references[index])
        if len(shorter) < len(text):
            shortened[index] = shorter
        later_lines.update(keys)
    return shortened


def _without(lines: list[str], repeats: list[bool], reference: str) -> str:
    total = sum(map(len, lines))
    goes = []
    start = 0
    for line, is_repeat in zip(lines, repeats, strict=True):
        goes.append(is_repeat and END_CHARACTERS <= start <= total - END_CHARACTERS - len(line))
        start += len(line)
    where = f"; {reference} has them" if reference else ""
    kept = []
    for is_gone, group in groupby(zip(lines, goes, strict=True), lambda each: each[1]):
        run = [line for line, _ in group]
        if is_gone and sum(map(len, run)) >= MIN_REPEATED_CHARACTERS:
            kept.append(f"[... {len(run)} lines that the user pasted again later are left out{where} ...]\n")
        else:
            kept += run
    return "".join(kept)


# The parts of a handoff that quote the client: standing notices and the user's messages.
#
# They are taken from the original history every time, so they never decay. Over a cap, what is repetitive goes first;
# then long texts are shortened; only then is another dropped.

SHORTEST = 200  # tokens; a message is dropped rather than cut below this
FRAMING = 4  # tokens around each quoted message
SHORT_ANSWER = 80  # characters; about one sentence, which may mean nothing without its question
BARE_ANSWER = 12  # characters; "yes" or "do it" answers an offer even where that has no question mark
DOUBT = 4  # how much sooner a text goes that may not be the user's
NOT_ATTACHED = "(Its attached image or document is not shown here.)"
TEMPLATE = "(The command's own text, for this request only:)"
_NUMBER = re.compile(r"\b\d{1,3}\b")
_QUESTION = re.compile(r"^.*[?？؟][\W_]{0,4}(?:\s|$)", re.M)


class Quote(NamedTuple):
    message: int  # its index
    text: str
    tokens: int


def request(transcript: AnalyzedHistory, carried: Collection[tuple[int, int]] = ()) -> str:
    """The current request as it is quoted. `carried`: the message and part of each attachment that goes with it."""
    if (index := transcript.request_index) is None:
        return ""
    turn = transcript.provenance[index : transcript.history.step_end(index)]
    template = "\n".join(each.template for each in turn if each.template)
    missing = _missing(transcript, index, carried)
    return "\n".join(filter(None, [transcript.request_text, missing, template and TEMPLATE, template]))


def standing(transcript: AnalyzedHistory, fold: int, limit: int) -> str:
    """The notices in force, but for those that the tail has."""
    quotes = [quote for quote in transcript.once(_notices) if quote.message < fold]
    if not _fit(quotes, limit):
        alike = transcript.once(_notices_alike)
        newest = {alike[quote.text].pattern: quote for quote in quotes}  # of a counter, only the last is true
        quotes[1:] = [
            quote
            for quote in quotes[1:]
            if not alike[quote.text].is_repetitive or newest[alike[quote.text].pattern] is quote
        ]
        # The first is most likely the project's instructions.
        quotes = _chosen(quotes, alike, limit, lambda quote: 2 - quote.message / fold)
    return "\n\n".join(quote.text for quote in _levelled(transcript, quotes, limit))


def quote_dropped_messages(before: AnalyzedHistory, after: AnalyzedHistory, limit: int) -> str:
    """What the user said in one history that is not in the one which the client has put in its place."""
    return quoted(before, 0, len(before.history), limit, {each.words for each in after.provenance})


def quoted(transcript: AnalyzedHistory, start: int, end: int, limit: int, but: Collection[str] = ()) -> str:
    """What the user said in messages[start:end], numbered."""
    quotes, left_out = said(transcript, start, end, limit, but)
    numbered = [f"[{number}] {quote.text}" for number, quote in enumerate(quotes, 1)]
    return "\n".join([*numbered, f"({left_out} more did not fit.)"] if numbered and left_out else numbered)


def said(
    transcript: AnalyzedHistory, start: int, end: int, limit: int, but: Collection[str] = ()
) -> tuple[list[Quote], int]:
    """What the user said in messages[start:end], and how many messages did not fit."""
    within = (quote for quote in transcript.once(_said) if start <= quote.message < end)
    quotes = [quote for quote in within if transcript.provenance[quote.message].words not in but]
    if _fit(quotes, limit // 2):
        return quotes, 0
    quotes = list({quote.text: quote for quote in quotes}.values())  # of a message said twice, the later
    quotes[1:] = sorted(quotes[1:])

    def expendable(quote: Quote) -> float:
        age = 1 + (end - quote.message) / (end - start)
        return age * (DOUBT if transcript.provenance[quote.message].authorship is Authorship.UNCLEAR else 1)

    chosen = quotes if _fit(quotes, limit) else _chosen(quotes, transcript.once(_said_alike), limit, expendable)
    kept = _levelled(transcript, chosen, limit)
    return kept, len(quotes) - len(kept)


def _fit(quotes: list[Quote], limit: int) -> bool:
    return sum(quote.tokens + FRAMING for quote in quotes) <= max(limit, 0)


def _chosen(
    quotes: list[Quote], alike: Mapping[str, Likeness], limit: int, expendable: Callable[[Quote], float]
) -> list[Quote]:
    """The quotes to keep, in their order. The first always stays, and a repetitive one never displaces another."""

    def rank(quote: Quote) -> tuple[bool, float]:
        likeness = alike[quote.text]
        return likeness.is_repetitive, min(quote.tokens, SHORTEST) ** 0.5 * expendable(quote) / likeness.novelty

    kept, least, whole = set[Quote](), 0, 0
    for quote in [*quotes[:1], *sorted(quotes[1:], key=rank)]:
        cost = min(quote.tokens, SHORTEST) + FRAMING
        if not kept or (whole if alike[quote.text].is_repetitive else least) + cost <= limit:
            kept.add(quote)
            least, whole = least + cost, whole + min(quote.tokens + FRAMING, limit // 2)
    return [quote for quote in quotes if quote in kept]


def _levelled(transcript: AnalyzedHistory, quotes: list[Quote], limit: int) -> list[Quote]:
    cap = level([quote.tokens for quote in quotes], limit - FRAMING * len(quotes))
    texts = (
        shorten(quote.text, cap, transcript.count_tokens, quote.tokens, source=cited(transcript, quote.message))
        for quote in quotes
    )
    return [
        Quote(quote.message, text, min(quote.tokens, cap)) for quote, text in zip(quotes, texts, strict=True) if text
    ]


def _notices(transcript: AnalyzedHistory) -> list[Quote]:
    topics: dict[str, list[tuple[int, str]]] = {}
    for index, provenance in enumerate(transcript.provenance):
        for topic, text in provenance.notices.items():
            earlier = [each for each in topics.pop(topic, ()) if not notices.replaces(topic, text, each[1])]
            topics[topic] = [*earlier, (index, text)]
    places = {text: index for each in topics.values() for index, text in each}
    quotes = (Quote(index, text, _tokens(transcript, index, text)) for text, index in places.items())
    return sorted(quotes, key=lambda quote: quote.message)


def _notices_alike(transcript: AnalyzedHistory) -> dict[str, Likeness]:
    return likenesses(quote.text for quote in transcript.once(_notices))


def _said(transcript: AnalyzedHistory) -> list[Quote]:
    quotes = []
    shortened = transcript.once(_without_repeated_pastes)
    for index, each in enumerate(transcript.provenance):
        if each.authorship:
            words = beside_question(_question(transcript, index), shortened.get(index, each.words))
            text = f"{words}\n{missing}".lstrip() if (missing := _missing(transcript, index, ())) else words
            quotes.append(Quote(index, text, _tokens(transcript, index, text)))
    return quotes


def _without_repeated_pastes(transcript: AnalyzedHistory) -> dict[int, str]:
    words = {index: each.words for index, each in enumerate(transcript.provenance) if each.authorship}
    return without_repeated_pastes(words, {index: cited(transcript, index) for index in words})


def tokens_freed_from_pastes(transcript: AnalyzedHistory, end: int) -> int:
    """Return about how many tokens the quotes before `end` save by leaving out repeated pastes."""
    shortened = transcript.once(_without_repeated_pastes).items()
    return sum(len(transcript.provenance[index].words) - len(text) for index, text in shortened if index < end) // 4


def _said_alike(transcript: AnalyzedHistory) -> dict[str, Likeness]:
    return likenesses(quote.text for quote in transcript.once(_said))


def _question(transcript: AnalyzedHistory, index: int) -> str:
    """The end of the reply that a short message answers, from its last question on."""
    messages, provenance = transcript.history.messages, transcript.provenance[index]
    if not provenance.is_request or not 0 < len(provenance.words) <= SHORT_ANSWER:
        return ""
    unanswered = takewhile(lambda at: not transcript.provenance[at].authorship, range(index - 1, -1, -1))
    reply = next((messages[at] for at in unanswered if messages[at].role is Role.ASSISTANT), None)
    if reply is None or reply.parts_of(PartKind.TOOL_CALL):
        return ""
    if items := _items_named(reply.text, provenance.words):
        return items
    ending = reply.text[-2 * QUESTION_CHARACTERS :].strip()
    if asked := list(_QUESTION.finditer(ending)):
        return ending[asked[-1].start() :]
    return ending.rpartition("\n")[2][-QUESTION_CHARACTERS // 2 :] if len(provenance.words) <= BARE_ANSWER else ""


def _items_named(reply: str, answer: str) -> str:
    """Return the first line of each numbered item of the reply that the answer names, as "try 2" does."""
    numbers = set(_NUMBER.findall(answer))
    if not numbers or not is_list(reply):
        return ""
    marks = (item for line in reply.split("\n") if (item := ITEM.match(line)))
    return " ".join(mark.string.strip() for mark in marks if numbers.intersection(_NUMBER.findall(mark[0])))


def _missing(transcript: AnalyzedHistory, index: int, carried: Collection[tuple[int, int]]) -> str:
    parts = [each for each in enumerate(transcript.history.messages[index].parts) if each[1].name != VERDICT]
    attached = (
        number for number, part in parts if part.kind in (PartKind.IMAGE, PartKind.OPAQUE) and part.call_id is None
    )
    return NOT_ATTACHED if any((index, number) not in carried for number in attached) else ""


def _tokens(transcript: AnalyzedHistory, index: int, text: str) -> int:
    parts = transcript.history.messages[index].parts
    return next((part.tokens for part in parts if part.text is text), None) or transcript.count_tokens(text)


def find_client_summary(transcript: AnalyzedHistory, start: int, end: int) -> str:
    """The newest summary in messages[start:end] that the client wrote when it compacted by itself."""
    return next(
        (escape_control_tags(each.summary) for each in reversed(transcript.provenance[start:end]) if each.summary), ""
    )
