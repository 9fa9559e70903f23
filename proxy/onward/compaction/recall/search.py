"""Finds the passages of a history that bear on a query, and returns them whole, with their neighbours.

A search that the model asked for takes whatever matches best. A search on behalf of the user's message, which asked for
none, is much stricter, because a passage that shares little with the message is only noise.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from onward.compaction.recall.index import IndexedPassage, SearchIndex
from onward.compaction.recall.terms import extract_query_terms
from onward.history.history import History
from onward.history.message import Message, Part, PartKind, Role, TokenCounter

MAX_HITS = 5
# So many of the best rows are examined, since most may already be in view or may repeat each other.
MAX_CANDIDATES = 200
# More terms make a search slow, and no sharper.
MAX_QUERY_TERMS = 32
# So much is read at each end of a long message. People ask there, and paste in the middle.
MESSAGE_END_CHARACTERS = 2000
# The label in front of each passage.
LABEL_TOKENS = 10
# If this share of a passage's lines is shown already, the passage is another read of the same place.
MIN_REPEATED_SHARE = 0.7

# With fewer terms than this, a question is searched together with the rest of its message.
MIN_STANDALONE_QUESTION_TERMS = 3
# A question gets its best passages if one of them holds this share of its terms.
MIN_QUESTION_TERM_SHARE = 0.25
# Any other message gets only the passages that hold most of its terms, and at least this many.
MIN_STATEMENT_TERMS = 3

# Outside a history, one shared term is a coincidence, unless the request has no more terms than this.
MAX_TERMS_FOR_SINGLE_MATCH = 3
# Texts outside a history are preselected by so many letters of each term, which roughly stands in for stemming.
STEM_CHARACTERS = 4

_SENTENCE_BREAK = re.compile(r"(?<=[\n。！？])|(?<=[.!?])\s")
_QUESTION_SIGN = re.compile(
    r"[?？]\s*$|^\W*(?:wh(?:at|en|ere|ich|o|y)|how)\b|\b(?:remember|remind|recall)\b|什么|[谁哪吗]", re.I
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
    index: SearchIndex, history: History, query: str, weigh: PassageWeigher, max_tokens: int, count_tokens: TokenCounter
) -> list[SearchResult]:
    """Run a search that the model asked for, in which any shared term will do. Return the results oldest first."""
    terms = extract_query_terms(query)[:MAX_QUERY_TERMS]
    with index.lock:
        index.update(history, include_deferred=True)
        hits = _find_hits(index, history, terms, weigh)
        return _collect_results(index, history, hits, weigh, max_tokens, count_tokens)


def search_for_message(
    index: SearchIndex,
    history: History,
    message: str,
    weigh: PassageWeigher,
    max_tokens: int,
    count_tokens: TokenCounter,
    message_index: int | None = None,
) -> list[SearchResult]:
    """Find the passages that clearly bear on a user's message, oldest first.

    `message_index` is where the message itself is in the history. It would match best, and is ignored.
    """
    terms, is_question = _extract_message_terms(message)
    if not terms or (not is_question and len(terms) < MIN_STATEMENT_TERMS):
        return []
    with index.lock:
        index.update(history, include_deferred=False)
        hits = _find_hits(index, history, terms, weigh)
        match_counts = {row: index.count_matching_terms(row, terms) for row in hits}
        if not is_question:
            hits = [
                row for row, count in match_counts.items() if count >= MIN_STATEMENT_TERMS and 2 * count > len(terms)
            ]
        elif max(match_counts.values(), default=0) < MIN_QUESTION_TERM_SHARE * len(terms):
            hits = []
        else:
            # A match that is in view still leads to its neighbours, such as the answer to an earlier question.
            best_rows = index.rank(terms, MAX_HITS + 1)
            anchors = [row for row in best_rows if index.passages[row].message_index != message_index]
            hits = list(dict.fromkeys([*anchors[:MAX_HITS], *hits]))
        return _collect_results(index, history, hits, weigh, max_tokens, count_tokens)


def find_best_texts(texts: Sequence[str], request: str, max_count: int) -> list[str]:
    """Return the texts that bear most on a request, best first. This is for texts outside a history, like memories."""
    terms = extract_query_terms(request[: 2 * MESSAGE_END_CHARACTERS])[:MAX_QUERY_TERMS]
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
    if len(terms) < MIN_STANDALONE_QUESTION_TERMS:
        terms = extract_query_terms(message)
    return terms[:MAX_QUERY_TERMS], is_question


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


def _find_hits(index: SearchIndex, history: History, terms: list[str], weigh: PassageWeigher) -> list[int]:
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
        if len(hits) < MAX_HITS and scores[row] > 0 and shown_lines.add_if_new(texts[row]):
            hits.append(row)
    return hits


def _collect_results(
    index: SearchIndex,
    history: History,
    hits: list[int],
    weigh: PassageWeigher,
    max_tokens: int,
    count_tokens: TokenCounter,
) -> list[SearchResult]:
    """Take the hits and their neighbours while they fit.

    All hits come first, then the passage after each hit, which may answer it, and then the passage before each.
    """
    texts_by_row: dict[int, str] = {}
    shown_lines = _ShownLines()
    remaining_tokens = max_tokens
    for row in [hit + offset for offset in (0, 1, -1) for hit in hits]:
        passage = index.passages.get(row)
        if passage is None or row in texts_by_row:
            continue
        text = passage.redacted_text(history)
        if not weigh(passage, text):
            continue
        tokens = count_tokens(text) + LABEL_TOKENS
        if tokens <= remaining_tokens and shown_lines.add_if_new(text):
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
