"""Finds the passages of a history that bear on a query, and gives them whole, with their neighbours."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from onward.compaction.recall.index import Passage, SearchIndex, passage_text
from onward.compaction.recall.terms import query_words
from onward.history.history import History
from onward.history.message import Message, Part, PartKind, Role, TokenCounter

MOST_HITS = 5
CANDIDATES = 200  # ranked rows that are looked at; most may be in view already, or repeat each other
QUERY_WORDS = 32  # more make a search slow, and no sharper
QUERY_CHARS = 2000  # read at each end of a long message: people ask there, and paste in the middle
LABEL_TOKENS = 10  # before each excerpt
REPEATED = 0.7  # of a passage's lines; with so many shown already, it is another read of the same place

_SENTENCE_END = re.compile(r"(?<=[\n。！？])|(?<=[.!?])\s")
_ASKS = re.compile(
    r"[?？]\s*$|^\W*(?:wh(?:at|en|ere|ich|o|y)|how)\b|\b(?:remember|remind|recall)\b|什么|[谁哪吗]", re.I
)
_DIRECTORY = re.compile(r"(?<![\w.@~/-])[\w.@~-]{0,80}(?:/[\w.@-]{1,80}){1,20}/")  # many words, but one name

_LINE_NUMBER = re.compile(r"^\s*\d+\s?[\t→|:]", re.M)

Worth = Callable[[Passage, str], float]  # of a passage with its text, as a factor on its score; 0 leaves it out


@dataclass(frozen=True, slots=True)
class Found:
    """Passages that follow each other in one part of a message."""

    index: int
    part: int
    start: int  # the character at which it starts
    text: str


def search_history(
    index: SearchIndex, history: History, query: str, worth: Worth, limit: int, count: TokenCounter
) -> list[Found]:
    """For a search that the model asked for: any shared word will do. At most `limit` tokens, oldest first."""
    words = query_words(query)[:QUERY_WORDS]
    with index.lock:
        index.follow(history, thoroughly=True)
        return _with_neighbours(history, index, _hits(history, index, words, worth), worth, limit, count)


def bearing_on(
    index: SearchIndex, history: History, message: str, worth: Worth, limit: int, count: TokenCounter, own: int = -1
) -> list[Found]:
    """For a user's message, which asked for no search. A passage that shares little with it is only noise.

    A question gets the best passages if one of them shares a quarter of its words. Any other message gets only those
    that share most of them. `own` is the index of the message itself, which would match best.
    """
    if len(message) > 2 * QUERY_CHARS:
        message = f"{message[:QUERY_CHARS]}\n{message[-QUERY_CHARS:]}"
    message = _DIRECTORY.sub("", message)
    asked = " ".join(sentence for sentence in _SENTENCE_END.split(message) if _ASKS.search(sentence))
    is_question = bool(query_words(asked))
    words = query_words(asked if len(query_words(asked)) > 2 else message)[:QUERY_WORDS]
    if len(words) < (1 if is_question else 3):
        return []
    with index.lock:
        index.follow(history, thoroughly=False)
        hits = _hits(history, index, words, worth)
        shared = [sum(index.holds(row, word) for word in words) for row in hits]
        if is_question:
            hits = hits if max(shared, default=0) >= len(words) / 4 else []
        else:
            hits = [row for row, number in zip(hits, shared, strict=True) if number >= 3 and 2 * number > len(words)]
        # A match that is in view still points to its neighbours: the answer to a question that was asked before.
        best = index.ranked(words, MOST_HITS + 1) if hits and is_question else {}
        anchors = [row for row in best if index.passages[row].index != own][:MOST_HITS]
        return _with_neighbours(history, index, list(dict.fromkeys([*anchors, *hits])), worth, limit, count)


def find_best_texts(texts: Sequence[str], request: str, most: int) -> list[str]:
    """Of texts that are no part of a history. One shared word is a coincidence, unless the request has few others."""
    words, index = query_words(request[: 2 * QUERY_CHARS])[:QUERY_WORDS], SearchIndex()
    starts = {word[:4] for word in words}
    likely = sorted(texts, key=lambda text: -sum(map(text.lower().__contains__, starts)))[:CANDIDATES]
    index.follow(History().extended(0, [Message(Role.USER, (Part(PartKind.TEXT, text),)) for text in likely]), False)
    rows = index.ranked(words, CANDIDATES) if words else {}
    needed = 1 if len(words) <= 3 else 2
    found = (row for row in rows if sum(index.holds(row, word) for word in words) >= needed)
    return list(dict.fromkeys(likely[index.passages[row].index] for row in found))[:most]


def _hits(history: History, index: SearchIndex, words: list[str], worth: Worth) -> list[int]:
    scores = index.ranked(words, CANDIDATES) if words else {}
    texts = {row: passage_text(history, index.passages[row]) for row in scores}
    scores = {row: score * worth(index.passages[row], texts[row]) for row, score in scores.items()}
    hits, shown = list[int](), set[str]()
    for row in sorted(scores, key=scores.__getitem__, reverse=True):
        if len(hits) < MOST_HITS and scores[row] > 0 and _is_new(texts[row], shown):
            hits.append(row)
    return hits


def _is_new(text: str, shown: set[str]) -> bool:
    """If so, adds its lines to `shown`."""
    lines = {line.strip() for line in _LINE_NUMBER.sub("", text).split("\n")} - {""}
    is_new = sum(map(len, lines & shown)) < REPEATED * sum(map(len, lines))
    shown |= lines if is_new else set()
    return is_new


def _with_neighbours(
    history: History, index: SearchIndex, hits: list[int], worth: Worth, limit: int, count: TokenCounter
) -> list[Found]:
    """Every hit comes before any neighbour, and the passage after a hit, which may answer it, before the one before."""
    chosen, shown = dict[int, str](), set[str]()
    for row in [hit + offset for offset in (0, 1, -1) for hit in hits]:
        if (passage := index.passages.get(row)) is None or row in chosen:
            continue
        text = passage_text(history, passage)
        if worth(passage, text) and (tokens := count(text) + LABEL_TOKENS) <= limit and _is_new(text, shown):
            chosen[row] = text
            limit -= tokens
    found = []
    for _, run in groupby(
        enumerate(sorted(chosen)), lambda at: (at[1] - at[0], index.passages[at[1]].index, index.passages[at[1]].part)
    ):
        rows = [row for _, row in run]
        first = index.passages[rows[0]]
        found.append(
            Found(first.index, first.part, first.start, "".join(chosen[row] for row in rows).strip("\n").rstrip())
        )
    return found
