"""Paths, symbols and ids: the words that a model cannot guess once they have left its view.

A name scores for each message that holds it, more where the agent used it than where it only saw it, and less
with each step since. The best per token are listed under the file or command that they came from.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

from onward.transcript.copies import masked_ends
from onward.transcript.history import History
from onward.transcript.message import Count, Kind, Message, Part, Role, per_message
from onward.transcript.text import ends
from onward.transcript.tool_calls import subject
from onward.transcript.transcript import Transcript

USED, SAID, SEEN = 3.0, 2.0, 1.0  # in a call; in the assistant's prose; in a result or the user's words
HALF_LIFE = 6  # steps after which a mention counts half
FADING = 1.5  # how fast it fades from there
PATH_BONUS = 2.0  # a file is come back to long after the symbols in it
LENGTH_OFFSET = 20  # characters added to a name's length when weighing its cost
LABEL_CHARACTERS = 48
READ_CHARACTERS = 200_000  # of one text, half at each end
HORIZON_TOKENS = 250_000  # a name that so much later text has not repeated has faded below all that fit
MOST_SEGMENTS = 12  # of a name that is searched for the shorter names in it
# A Windows path; an escape in a result that is JSON, taken so that it joins no word; any other word.
_WORD = re.compile(r"(?:\b[A-Z]:|\.\.)\\(?![nrt][A-Z\\])[\w.\\-]+|\\[nrt]|[\w./@-]{5,}", re.ASCII)
_PLAIN_WORD = re.compile(r"[\w./@-]{5,}", re.ASCII)  # the same for a text with no backslash, in half the time
_LONGEST = 160  # characters; longer is data, not a name
_DISTINCTIVE = re.compile(r"[A-Za-z0-9]_|_[A-Za-z]|[a-z][A-Z]|[A-Za-z]-?\d|\w[./\\][A-Za-z]|[\d-]{7}|^\d[\da-f]{6}")
# Chunk ids, hashes and numbers: worth keeping only once the agent has used them.
_RANDOM = re.compile(r"[\da-fA-F.-]+|\w*?[\da-f]{12,}\w*|(?=(?:\D*\d){4})(?=.*[A-Z])[A-Za-z\d]{16,}")
_SEPARATOR = re.compile(r"[./\\]")
_FILE = re.compile(r"[/\\].*\.\w{1,5}$")


def names_in(text: str) -> dict[str, int]:
    """Each name, and how often it occurs."""
    found: dict[str, int] = {}
    for word in (_WORD if "\\" in text else _PLAIN_WORD).findall(text):
        if word.isalpha() and word[1:].islower():  # most words, told without a pattern
            continue
        name = word.rstrip("./\\@-") if "/" in word[:3] else word.strip("./\\@-")
        if name in found:
            found[name] += 1
        elif 5 <= len(name) <= _LONGEST and _DISTINCTIVE.search(name):
            found[name] = 1
    return found


@per_message
def part_names(message: Message) -> list[dict[str, int]]:
    return [names_in(ends(masked_ends(message, number), READ_CHARACTERS)) for number in range(len(message.parts))]


def _inside(name: str) -> list[str]:
    """`name`, and each run of its segments: `a/b.py` shows `b.py` too."""
    if not _SEPARATOR.search(name):
        return [name]
    edges = [-1, *(found.start() for found in _SEPARATOR.finditer(name)), len(name)]
    return [name[a + 1 : b] for a, b in combinations(edges, 2)] if len(edges) <= MOST_SEGMENTS else [name]


class Shown:
    """The names that the model can read, so that none is listed twice."""

    def __init__(self, text: str, count: Count) -> None:
        self._names: set[str] = set()
        self._count = count
        self.add(text)

    def add(self, text: str) -> None:
        self._names.update(inner for name in names_in(text) for inner in _inside(name))

    def choose(self, best_first: Iterable[str], limit: int) -> list[str]:
        """As many new names as `limit` tokens hold. A longer name takes the place of those inside it."""
        chosen: dict[str, int] = {}
        for name in best_first:
            if name in self._names:
                continue
            inside, cost = _inside(name), self._count(" " + name)
            limit -= cost - sum(chosen.get(inner, 0) for inner in set(inside))
            if limit < 0:
                break
            for inner in inside:
                chosen.pop(inner, None)
            chosen[name] = cost
            self._names.update(inside)
        return list(chosen)


class Ranking:
    """The names of a history, best first, with where each came from."""

    def __init__(self, transcript: Transcript) -> None:
        self._shapes = transcript.profile.tools
        self._origins: dict[str, Part] = {}
        scores: defaultdict[str, float] = defaultdict(float)
        used: set[str] = set()
        for worth, is_own, names, origin in _mentions(transcript.history):
            used.update(names if is_own else ())
            for name in names:
                scores[name] += worth
            if origin:
                self._origins.update(dict.fromkeys(names, origin))
        self._worth = {
            name: score * (PATH_BONUS if _FILE.search(name) else 1) / (len(name) + LENGTH_OFFSET)
            for name, score in scores.items()
            if name in used or not _RANDOM.fullmatch(name)
        }

    def best(self, names: dict[str, int]) -> list[str]:
        ranked = (name for name in names if name in self._worth)
        return sorted(ranked, key=lambda name: (-self._worth[name], -names[name], name))

    def listed(self, visible: str, limit: int, count: Count) -> str:
        """As many of the names that are not in `visible` as fit `limit` tokens, a line for each origin."""
        best = sorted(self._worth, key=self._worth.__getitem__, reverse=True)
        chosen = Shown(visible, count).choose(best, int(limit * 0.94))  # the rest is for the labels
        labels = {origin: self._label(origin) for origin in {self._origins.get(name) for name in chosen}}
        while chosen:
            text = _grouped((labels[self._origins.get(name)], name) for name in chosen)
            if (excess := count(text) - limit) <= 0:
                return text
            del chosen[-1 - excess // 4 :]
        return ""

    def _label(self, origin: Part | None) -> str:
        label = subject(origin, self._shapes) if origin else ""
        if " " in label:
            return " ".join(word.rpartition("/")[2] for word in label.split()[:2])[:LABEL_CHARACTERS]
        return "/".join(label.replace("\\", "/").split("/")[-2:])[-LABEL_CHARACTERS:]


def _grouped(labelled: Iterable[tuple[str, str]]) -> str:
    """An origin with a name or two is not worth a line."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for label, name in labelled:
        groups[label].append(name)
    lines = {label: names for label, names in groups.items() if label and len(names) > 2}
    if others := [name for label, names in groups.items() if label not in lines for name in names]:
        lines["elsewhere"] = others
    return "\n".join(f"- {label}: {' '.join(sorted(names))}" for label, names in lines.items())


def _mentions(history: History) -> Iterator[tuple[float, bool, dict[str, int], Part | None]]:
    """For each part: what a name in it is worth, whether the agent wrote it, its names, its call."""
    start = bisect_left(history.sums, history.sums[-1].tokens - HORIZON_TOKENS, key=lambda weight: weight.tokens)
    start = min(start, history.newest_step)
    cuts = {cut for cut in history.cuts if cut >= start}
    age = len(cuts)
    calls: dict[str | None, Part] = {}
    for index, message in enumerate(history.messages[start:], start):
        age -= index in cuts
        recency = (1 + age / HALF_LIFE) ** -FADING
        for part, names in zip(message.parts, part_names(message), strict=True):
            if part.kind is Kind.CALL:
                calls[part.call_id] = part
            if names:
                worth = USED if part.kind is Kind.CALL else SAID if message.role is Role.ASSISTANT else SEEN
                yield worth * recency, message.role is Role.ASSISTANT, names, calls.get(part.call_id)
