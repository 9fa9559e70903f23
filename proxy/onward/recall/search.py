"""Finds the passages that a user's message asks about, among the texts that have left the view.

There is no index. The query's terms are located by substring search, and a term weighs more the rarer it is. Each
sentence of the query is a question of its own, so chatter around it costs nothing. A passage must hold several of
a sentence's terms close together, and a fair share of their weight: a wrong passage is worse than none.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onward.conversation.message import Count
from onward.recall.terms import CJK, lowered, spelled, terms

__all__ = ["Passage", "search", "terms"]

SCAN_CHARS = 100_000_000  # searched in all, over all terms: about 70 ms
TERMS = (16, 160)  # looked for at least and at most, whatever that costs
QUERY_CHARS = 12_000  # read at each end of a huge message
HITS = 500  # a term found more often is common: it adds to a match, but does not lead to one
SPAN_CHARS = 200  # terms further apart than a long sentence are not about one thing
REACH_CHARS = 200  # from a match to the edge of its sentence; beyond it the cut falls between words
PASSAGE_CHARS = 320  # up to which the sentences that follow are added, since the answer may be in them
QUESTIONS = 24  # sentences of a long message that are tried
CANDIDATES = 24  # places that are read closely, for each
RIVAL_SHARE = 0.75  # of the best score for a sentence, that a further passage needs
# A match is good if it reaches one of these: its weight (a unique word weighs 1), and its share of the sentence's.
GOOD = ((0.9, 0.99), (1.3, 0.6), (1.7, 0.45), (2.4, 0.33), (3.6, 0.2))
EVERYDAY_WEIGHT = 0.3  # of a word that steers any piece of work, and so identifies none
PAIR_WEIGHT = 0.7  # of two Chinese characters: pairs overlap, and some straddle two words
ASKED_WEIGHT = 1.3  # of the terms of a question: a person who asks wants something looked up
PARTIAL_HIT = 0.15  # what "sign" inside "assign" counts towards making "sign" common
ABSENT_WEIGHT = 0.6  # of a term that is found nowhere: it may be a synonym, or show that the topic is new

_EVERYDAY_WORDS = """
add bug build call change check code commit continue create delete different error fail file find finish first fix
implement issue keep last line make merge move new next note open place problem proceed push read remove run set show
start step stop test time topic try update work write
提交 推送 运行 测试 代码 文件 修改 修复 问题 检查 错误
"""
_EVERYDAY = frozenset(terms(_EVERYDAY_WORDS))
_EDGE = re.compile(r"\n|\\n|[。！？]|[.!?](?=\s)")
_SENTENCE_END = re.compile(r"(?<=[\n。！？；])|(?<=[.!?;])\s")
_DIRECTORY = re.compile(r"(?<![\w.@~/-])[\w.@~-]{0,80}(?:/[\w.@-]{1,80}){1,20}/")  # many words, one name
_ASKS = re.compile(r"\w[?？]$|^(?:wh(?:at|en|ere|ich|o|y)|how)\b|\b(?:remember|remind|recall)\b|什么|[谁哪吗]", re.I)
_WORD = re.compile(r"(?<![a-z])[a-z0-9]{1,40}")
_PAIR = re.compile(f"[{CJK}]")


@dataclass(frozen=True)
class Passage:
    source: int  # index of its document
    text: str


class _Question(NamedTuple):
    spellings: dict[str, str]  # by term
    asks: bool  # rather than states or orders


class _Term(NamedTuple):
    needle: str
    weight: float
    hits: list[int]  # empty when it is absent, or common


class _Match(NamedTuple):
    score: float
    source: int
    start: int
    end: int


class _Corpus:
    """The distinct documents, lowered and joined, so that one call searches them all."""

    def __init__(self, documents: Sequence[str]) -> None:
        newest = {text: source for source, text in enumerate(documents)}
        gap = "\n" * SPAN_CHARS
        self.sources = list(newest.values())
        self.starts = list(itertools.accumulate((len(text) + len(gap) for text in newest), initial=0))
        self.text = gap.join(map(lowered, newest))

    def place(self, at: int) -> tuple[int, int]:
        index = bisect.bisect_right(self.starts, at) - 1
        return self.sources[index], at - self.starts[index]

    def term(self, term: str, needle: str) -> _Term:
        hits: list[int] = []
        contexts: dict[str, float] = {}  # a file that was read ten times does not make its words common
        at = self.text.find(needle)
        while at >= 0 and len(hits) < HITS:
            hits.append(at)
            context = self.text[max(0, at - 30) : at + 30]
            if context not in contexts:
                word = _WORD.match(self.text, at)
                whole = not needle.isascii() or term != needle or (word and terms(word[0]) == [term])
                contexts[context] = 1 if whole else PARTIAL_HIT
            at = self.text.find(needle, at + len(needle))
        found = max(1, sum(contexts.values())) * (len(self.text) / at if at > 0 else 1)
        spans = max(len(self.text) / SPAN_CHARS, 200)  # a short history says little about what is rare
        weight = max(0.1, 1 - math.log(found) / math.log(spans)) if hits else ABSENT_WEIGHT
        if _PAIR.match(term):
            weight *= PAIR_WEIGHT if hits else PAIR_WEIGHT / 2
        return _Term(needle, weight * (EVERYDAY_WEIGHT if term in _EVERYDAY else 1), hits if at < 0 else [])


def search(
    query: str, documents: Sequence[str], *, visible: str, limit: int, count: Count, most: int = 3
) -> list[Passage]:
    """Verbatim excerpts of `documents` that are not in `visible`: best first, at most `limit` tokens in all."""
    questions = _questions(query)
    if not questions or not documents:
        return []
    passages: list[Passage] = []
    taken: list[_Match] = []
    found = (list(_unseen(matches, documents, (query, visible))) for matches in _matches(questions, documents))
    answers = list(itertools.islice(filter(None, found), max(most, 0)))
    # Each sentence gets its best passage before any gets a second.
    for match in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*answers))):
        if len(passages) >= most:
            break
        document = documents[match.source]
        start, end = _widen(document, match.start, match.end)
        if any(other.source == match.source and other.start < end and start < other.end for other in taken):
            continue
        if any(document[start:end].strip() in passage.text for passage in passages):
            continue
        for first, last in ((start, _follow(document, start, end)), (start, end), (match.start, match.end)):
            text = document[first:last].strip()
            if (tokens := count(text)) <= limit:
                passages.append(Passage(match.source, text))
                taken.append(match._replace(start=first, end=last))
                limit -= tokens
                break
    return passages


def _unseen(matches: list[_Match], documents: Sequence[str], shown: Sequence[str]) -> Iterator[_Match]:
    """The best match that is not in view, and those that come close to it."""
    best = 0.0
    for match in sorted(matches, reverse=True):
        if match.score < RIVAL_SHARE * best:
            return
        start, end = _widen(documents[match.source], match.start, match.end)
        if not any(documents[match.source][start:end].strip() in text for text in shown):
            best = max(best, match.score)
            yield match


def _questions(query: str) -> list[_Question]:
    """The terms of each sentence with their spellings, the likeliest question first."""
    if len(query) > 2 * QUERY_CHARS:
        query = f"{query[:QUERY_CHARS]}\n{query[-QUERY_CHARS:]}"
    query = _DIRECTORY.sub("", query)
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(query) if sentence.strip()]
    # People ask at the end or at the start, and paste in the middle.
    order = sorted(
        range(len(sentences)),
        key=lambda at: (not _ASKS.search(sentences[at]), min(at + 0.5, len(sentences) - 1 - at)),
    )
    texts = [sentences[at] for at in order] + ([query] if 1 < len(sentences) <= 4 else [])  # a remark, then "why?"
    found = (
        _Question({term: needle for term, needle in spelled(text) if len(term) > 1}, bool(_ASKS.search(text)))
        for text in texts
    )
    telling = (one for one in found if len(one.spellings) > 1 and not one.spellings.keys() <= _EVERYDAY)
    return list(itertools.islice(telling, QUESTIONS))


def _matches(questions: list[_Question], documents: Sequence[str]) -> Iterator[list[_Match]]:
    """The good matches of each question, for as many questions as the search can afford."""
    corpus = _Corpus(documents)
    affordable = min(max(SCAN_CHARS // (len(corpus.text) + 1), TERMS[0]), TERMS[1])
    known: dict[str, _Term] = {}
    for spellings, asks in questions:
        for term in sorted(spellings, key=lambda term: (term in _EVERYDAY, -len(term))):
            if term not in known and len(known) < affordable:
                known[term] = corpus.term(term, spellings[term])
        question = {term: known[term] for term in spellings if term in known}
        if asks:
            question |= {
                name: term._replace(weight=term.weight * ASKED_WEIGHT) for name, term in question.items() if term.hits
            }
        if 2 * len(question) >= min(len(spellings), affordable):
            places = (corpus.place(at) for _, at in heapq.nlargest(CANDIDATES, _places(question, corpus.text)))
            yield [match for source, at in places if (match := _read(question, documents[source], source, at))]


def _good(weight: float, question: Mapping[str, _Term]) -> bool:
    return weight >= GOOD[0][0] and any(
        weight >= least and weight >= share * sum(term.weight for term in question.values()) for least, share in GOOD
    )


def _places(question: Mapping[str, _Term], text: str) -> Iterator[tuple[float, int]]:
    """Where enough of a question's terms occur together, if only as parts of other words."""
    hits = sorted((at, name) for name, term in question.items() for at in term.hits)
    common = [term for term in question.values() if not term.hits]
    hope = sum(term.weight for term in common)
    near: Counter[str] = Counter()
    weight, ahead, last = 0.0, 0, (0.0, -SPAN_CHARS)
    for at, name in hits:
        while ahead < len(hits) and hits[ahead][0] < at + SPAN_CHARS:
            entering = hits[ahead][1]
            weight += 0 if near[entering] else question[entering].weight
            near[entering] += 1
            ahead += 1
        if weight + hope >= GOOD[0][0] and (weight > last[0] + 0.01 or at >= last[1] + SPAN_CHARS):
            last = weight, at
            around = text[max(0, at - SPAN_CHARS // 2) : at + SPAN_CHARS]
            total = weight + sum(term.weight for term in common if term.needle in around)
            if _good(total, question):
                yield total, at
        near[name] -= 1
        weight -= 0 if near[name] else question[name].weight


def _read(question: Mapping[str, _Term], document: str, source: int, at: int) -> _Match | None:
    """The best run of sentences around a place, judged by whole terms. A shorter run wins a tie."""
    start, end = _widen(document, max(0, at - SPAN_CHARS // 2), min(len(document), at + SPAN_CHARS))
    edges = [start, *(edge.end() for edge in _EDGE.finditer(document, start, end)), end]
    sentences = [
        (first, last, found)
        for first, last in itertools.pairwise(edges)
        if (found := question.keys() & terms(document[first:last]))
    ]
    best = None
    for index, (first, opening, _) in enumerate(sentences):
        together: set[str] = set()
        for extra, (later, last, found) in enumerate(sentences[index : index + 3]):
            if later - opening > SPAN_CHARS // 2:
                break
            together |= found
            score = sum(question[term].weight for term in sorted(together)) * 0.85**extra  # one sentence says more
            if len(together) > 1 and _good(score, question) and (best is None or score > best[0]):
                best = score, first, last, [question[term].needle for term in together]
    if best is None:
        return None
    score, first, last, needles = best
    text = lowered(document[first:last])
    spots = [(spot, spot + len(needle)) for needle in needles if (spot := text.find(needle)) >= 0] or [(0, len(text))]
    return _Match(score, source, first + min(spots)[0], first + max(spot[1] for spot in spots))


def _widen(document: str, start: int, end: int) -> tuple[int, int]:
    """Out to the edges of sentences or lines, else of words."""
    low, high = max(0, start - REACH_CHARS), min(len(document), end + REACH_CHARS)
    before = [edge.end() for edge in _EDGE.finditer(document, low, start)]
    first = before[-1] if before else low and max(low, document.find(" ", low, start))
    if after := _EDGE.search(document, end, high):
        return first, after.start() if after[0] == "\\n" else after.end()
    space = document.rfind(" ", end, high)
    return first, high if high == len(document) or space < 0 else space


def _follow(document: str, start: int, end: int) -> int:
    """The end of the next sentence or line, if the passage stays short."""
    if after := _EDGE.search(document, end + 2, start + PASSAGE_CHARS):
        return after.start() if after[0] == "\\n" else after.end()
    return len(document) if len(document) <= start + PASSAGE_CHARS else end
