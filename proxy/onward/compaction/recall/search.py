"""Finds the passages of a history that bear on a query, and returns them whole, with their neighbours.

A search that the model asked for takes whatever matches best. A search on behalf of the user's message, which asked for
none, is much stricter, because a passage that shares little with the message is only noise.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from onward.analysis.dating import DateLineCosts
from onward.compaction.recall.index import IndexedPassage, SearchIndex
from onward.compaction.recall.terms import QUESTION_WORDS, count_words, extract_query_terms
from onward.history.history import History
from onward.history.message import Message, Part, PartKind, Role, TokenCounter

MAX_HITS = 5
# So many of the best rows are examined, since most may already be in view or may repeat each other.
MAX_CANDIDATES = 200
# More words make a search slow, and no sharper.
MAX_QUERY_WORDS = 32
# The answer to a question is looked for within so many passages after it.
MAX_PASSAGES_TO_ANSWER = 6
# So much is read at each end of a long message. People ask there, and paste in the middle.
MESSAGE_END_CHARACTERS = 2000
# The label in front of each passage.
LABEL_TOKENS = 10
# If this share of a passage's lines is shown already, the passage is another read of the same place.
MIN_REPEATED_SHARE = 0.7

# With fewer words than this, a question is searched together with the rest of its message.
MIN_STANDALONE_QUESTION_WORDS = 3
# A question gets its best passages if one of them holds this share of its terms, or else this many. The count is for
# n-grams, many of which span two words and so match nothing.
MIN_QUESTION_TERM_SHARE = 0.25
ENOUGH_QUESTION_TERMS = 8
# Any other message gets only the passages that hold most of its terms, and at least this many words.
MIN_STATEMENT_WORDS = 3

# Outside a history, one shared term is a coincidence, unless the request has no more terms than this.
MAX_TERMS_FOR_SINGLE_MATCH = 3
# Texts outside a history are preselected by so many letters of each term, which roughly stands in for stemming.
STEM_CHARACTERS = 4

_SENTENCE_BREAK = re.compile(r"(?<=[\n。！？؟।။។])|(?<=[.!?])\s")
_QUESTION_SIGN = re.compile(
    rf"[?？؟]\s*$|^\W*(?:wh(?:at|en|ere|ich|o|y)|how)\b|\b(?:remember|remind|recall)\b|什么|[谁哪吗]|{QUESTION_WORDS}",
    re.I,
)
# The directories of a path, which would count as many terms although the path is one name.
_DIRECTORIES = re.compile(r"(?<![\w.@~/-])[\w.@~-]{0,80}(?:/[\w.@-]{1,80}){1,20}/")
_LINE_NUMBER = re.compile(r"^\s*\d+\s?[\t→|:]", re.M)

# Returns a factor on the score of a passage, given the passage and its text. A factor of 0 leaves the passage out.
PassageWeigher = Callable[[IndexedPassage, str], float]


@dataclass(frozen=True, slots=True)
class SearchResult:
    """The text of one or more consecutive passages in one part of a message."""

    message_index: int
    part_index: int
    text: str


def search_history(
    index: SearchIndex,
    history: History,
    query: str,
    weigh: PassageWeigher,
    max_tokens: int,
    count_tokens: TokenCounter,
    date_costs: DateLineCosts | None = None,
) -> list[SearchResult]:
    """Run a search that the model asked for, in which any shared term will do. Return the results oldest first."""
    terms = _first_terms(extract_query_terms(query))
    with index.lock:
        index.update(history, include_deferred=True)
        hits = _find_hits(index, history, terms, weigh, MAX_HITS)
        return _collect_results(index, history, hits, weigh, max_tokens, count_tokens, date_costs)


def search_for_message(
    index: SearchIndex,
    history: History,
    message: str,
    weigh: PassageWeigher,
    max_tokens: int,
    count_tokens: TokenCounter,
    message_index: int | None = None,
    max_hits: int = MAX_HITS,
    date_costs: DateLineCosts | None = None,
) -> list[SearchResult]:
    """Find the passages that clearly bear on a user's message, oldest first.

    `message_index` is where the message itself is in the history. It would match best, and is ignored. With
    `date_costs`, the lines that will date the passages count against `max_tokens` too.
    """
    terms, is_question = _extract_message_terms(message)
    words = count_words(terms)
    if not terms or (not is_question and words < MIN_STATEMENT_WORDS):
        return []
    with index.lock:
        index.update(history, include_deferred=False)
        hits = _find_hits(index, history, terms, weigh, max_hits)
        match_counts = {row: index.count_matching_terms(row, terms) for row in hits}
        if not is_question:
            min_count = MIN_STATEMENT_WORDS * len(terms) / words
            hits = [row for row, count in match_counts.items() if count >= min_count and 2 * count > len(terms)]
        else:
            # A match that is in view still leads to its neighbours, such as the answer to an earlier question.
            best_rows = index.rank(terms, MAX_HITS + 1)
            anchors = [row for row in best_rows if index.passages[row].message_index != message_index][:MAX_HITS]
            min_count = min(MIN_QUESTION_TERM_SHARE * len(terms), ENOUGH_QUESTION_TERMS)
            if max(match_counts.values(), default=0) >= min_count:
                hits = list(dict.fromkeys([*anchors, *hits]))
            else:
                # Nothing hidden matches, but much the same question may be in view without its answer.
                questions = [row for row in anchors if _find_answer(index, history, row) is not None]
                hits = [row for row in questions if 2 * index.count_matching_terms(row, terms) > len(terms)]
        return _collect_results(index, history, hits, weigh, max_tokens, count_tokens, date_costs)


def find_best_texts(texts: Sequence[str], request: str, max_count: int) -> list[str]:
    """Return the texts that bear most on a request, best first. This is for texts outside a history, like memories."""
    terms = _first_terms(extract_query_terms(request[: 2 * MESSAGE_END_CHARACTERS]))
    stems = {term[:STEM_CHARACTERS] for term in terms}

    def count_stems(text: str) -> int:
        lowered = text.lower()
        return sum(stem in lowered for stem in stems)

    candidates = sorted(texts, key=count_stems, reverse=True)[:MAX_CANDIDATES]
    messages = [Message(Role.USER, (Part(PartKind.TEXT, text),)) for text in candidates]
    index = SearchIndex()
    index.update(History().extended(0, messages), include_deferred=False)

    min_matches = 1 if len(terms) <= MAX_TERMS_FOR_SINGLE_MATCH else 2
    rows = [row for row in index.rank(terms, MAX_CANDIDATES) if index.count_matching_terms(row, terms) >= min_matches]
    best_texts = dict.fromkeys(candidates[index.passages[row].message_index] for row in rows)
    return list(best_texts)[:max_count]


def _extract_message_terms(message: str) -> tuple[list[str], bool]:
    """Return the terms to search for on behalf of a user's message, and whether the message asks a question."""
    if len(message) > 2 * MESSAGE_END_CHARACTERS:
        message = f"{message[:MESSAGE_END_CHARACTERS]}\n{message[-MESSAGE_END_CHARACTERS:]}"
    message = _DIRECTORIES.sub("", message)
    questions = [sentence for sentence in _SENTENCE_BREAK.split(message) if _QUESTION_SIGN.search(sentence)]
    terms = extract_query_terms(" ".join(questions))
    is_question = bool(terms)
    if count_words(terms) < MIN_STANDALONE_QUESTION_WORDS:
        terms = extract_query_terms(message)
    return _first_terms(terms), is_question


def _first_terms(terms: list[str]) -> list[str]:
    """Return the terms of a query's first MAX_QUERY_WORDS words."""
    word_counts = accumulate(count_words([term]) for term in terms)
    return [term for term, words in zip(terms, word_counts, strict=True) if words <= MAX_QUERY_WORDS]


class _ShownLines:
    """Remembers the lines of the passages that were chosen, so that another read of the same place is passed over."""

    def __init__(self) -> None:
        self._lines: set[str] = set()

    def add_if_new(self, text: str) -> bool:
        lines = {line.strip() for line in _LINE_NUMBER.sub("", text).split("\n")} - {""}
        repeated_characters = sum(map(len, lines & self._lines))
        if repeated_characters >= MIN_REPEATED_SHARE * sum(map(len, lines)):
            return False
        self._lines |= lines
        return True


def _find_hits(
    index: SearchIndex, history: History, terms: list[str], weigh: PassageWeigher, max_hits: int
) -> list[int]:
    """Return the rows of the best passages that differ from each other, best first."""
    texts = {}
    scores = {}
    for row, score in index.rank(terms, MAX_CANDIDATES).items():
        passage = index.passages[row]
        texts[row] = passage.redacted_text(history)
        scores[row] = score * weigh(passage, texts[row])

    hits: list[int] = []
    shown_lines = _ShownLines()
    for row in sorted(scores, key=lambda row: scores[row], reverse=True):
        if len(hits) < max_hits and scores[row] > 0 and shown_lines.add_if_new(texts[row]):
            hits.append(row)
    return hits


def _find_answer(index: SearchIndex, history: History, row: int) -> int | None:
    """Return the row in which the other party's answer begins, if a passage is one in which someone asks a question."""
    passage = index.passages[row]
    asker = history.messages[passage.message_index]
    if not _is_spoken(history, passage):
        return None
    if not any(map(_QUESTION_SIGN.search, _SENTENCE_BREAK.split(passage.redacted_text(history)))):
        return None
    for later_row in range(row + 1, row + 1 + MAX_PASSAGES_TO_ANSWER):
        later = index.passages.get(later_row)
        if later and _is_spoken(history, later):
            message = history.messages[later.message_index]
            if (message.role, message.speaker) != (asker.role, asker.speaker):
                return later_row
        elif later and history.messages[later.message_index].calls_client_tools:
            return None  # The reply is a piece of work, which no one passage stands for.
    return None


def _is_spoken(history: History, passage: IndexedPassage) -> bool:
    """Return whether a passage is the user's or the assistant's own text, in a message that calls no tool."""
    message = history.messages[passage.message_index]
    part = message.parts[passage.part_index]
    is_text = part.kind is PartKind.TEXT and part.call_id is None
    return is_text and message.role in (Role.USER, Role.ASSISTANT) and not message.calls_client_tools


def _collect_results(
    index: SearchIndex,
    history: History,
    hits: list[int],
    weigh: PassageWeigher,
    max_tokens: int,
    count_tokens: TokenCounter,
    date_costs: DateLineCosts | None,
) -> list[SearchResult]:
    """Take the hits and their neighbours while they fit.

    The hits come first, each with its answer if it asks a question. Then comes the passage after each of those, and
    then the passage before each.
    """
    rows = [row for hit in hits for row in (hit, _find_answer(index, history, hit)) if row is not None]
    texts_by_row: dict[int, str] = {}
    shown_lines = _ShownLines()
    remaining_tokens = max_tokens
    for row in [row + offset for offset in (0, 1, -1) for row in rows]:
        passage = index.passages.get(row)
        if passage is None or row in texts_by_row:
            continue
        text = passage.redacted_text(history)
        if not weigh(passage, text):
            continue
        tokens = count_tokens(text) + LABEL_TOKENS
        if date_costs:
            tokens += date_costs.cost(passage.message_index, text)
        if tokens <= remaining_tokens and shown_lines.add_if_new(text):
            if date_costs:
                date_costs.pay(passage.message_index, text)
            texts_by_row[row] = text
            remaining_tokens -= tokens
    return _merge_consecutive(index, texts_by_row)


def _merge_consecutive(index: SearchIndex, texts_by_row: dict[int, str]) -> list[SearchResult]:
    results: list[SearchResult] = []
    for row in sorted(texts_by_row):
        passage = index.passages[row]
        result = SearchResult(passage.message_index, passage.part_index, texts_by_row[row])
        if row - 1 in texts_by_row:
            previous = results[-1]
            if (previous.message_index, previous.part_index) == (result.message_index, result.part_index):
                result = replace(result, text=results.pop().text + result.text)
        results.append(result)
    return [replace(result, text=result.text.strip("\n").rstrip()) for result in results]
