"""Paths, symbols and ids: the words that a model cannot guess once they have left its view.

A name scores for each message that holds it, more where the agent used it than where it only saw it, and less
with each step since. The best per token are listed under the file or command that they came from.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from proxy.core.history import History
from proxy.core.message import Count, Kind, Message, Part, Role, per_message
from proxy.core.shapes import Shapes, arguments_of, subject

USED, SAID, SEEN = 4.0, 2.0, 1.0  # in a call; in the assistant's or the user's prose; in a result
HALF_LIFE = 12  # steps after which a mention counts half
CROWD = 60  # names in one result, beyond which each counts for less: a long listing is mostly never used
LABEL_CHARACTERS = 60
_WORD = re.compile(r"[\w./\\@-]{5,}", re.ASCII)
_LONGEST = 160  # characters; longer is data, not a name
_DISTINCTIVE = re.compile(r"[A-Za-z0-9]_|_[A-Za-z]|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]|\w[./\\][A-Za-z]|[\d-]{7}|[a-z]-\d")


def names_in(text: str) -> Counter[str]:
    found: Counter[str] = Counter()
    for word, times in Counter(_WORD.findall(text)).items():
        word = word.rstrip("./\\@-").lstrip(".\\-")
        if 5 <= len(word) <= _LONGEST and word[-1] != "-" and _DISTINCTIVE.search(word):
            found[word] += times
    return found


def _argument_text(call: Part) -> str:
    """The values, without the keys and escapes of their JSON."""
    values: list[object] = [arguments_of(call) or call.text]
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
    return "\n".join(str(value) for value in values if isinstance(value, str | int))


@per_message
def part_names(message: Message) -> list[Counter[str]]:
    return [names_in(_argument_text(part) if part.kind is Kind.CALL else part.text) for part in message.parts]


def favourites(message: Message, number: int, used: set[str], visible: str, limit: int, count: Count) -> list[str]:
    """The names of one result most worth keeping: those that the agent has used, then the most frequent."""
    names = part_names(message)[number]
    chosen = []
    for name in sorted(names, key=lambda name: (name not in used, -names[name]))[:limit]:
        if name not in visible:
            limit -= count(name) + 1
            if limit < 0:
                break
            chosen.append(name)
    return chosen


def used_names(history: History, start: int) -> set[str]:
    spoken = (message for message in history.messages[start:] if message.role is Role.ASSISTANT)
    return {name for message in spoken for names in part_names(message) for name in names}


class Ranking:
    """The names of a history, best first, with where each came from."""

    def __init__(self, history: History, shapes: Shapes) -> None:
        self._shapes = shapes
        self._origins: dict[str, Part | None] = {}
        scores: defaultdict[str, float] = defaultdict(float)
        for worth, names, origin in _mentions(history):
            for name in names:
                scores[name] += worth
            if origin is None:
                for name in names:
                    self._origins.setdefault(name, None)
            else:
                self._origins.update(dict.fromkeys(names, origin))
        self._best = sorted(scores, key=lambda name: -scores[name] / (len(name) + 12))

    def notes(self, visible: str, limit: int, count: Count) -> str:
        """As many of the names that are not in `visible` as fit `limit` tokens, a line for each origin."""
        groups: defaultdict[str, list[str]] = defaultdict(list)
        labels: dict[int, str] = {}
        shown, listed = names_in(visible), ""
        for name in self._best:
            if name in shown or name in listed:
                continue
            origin = self._origins[name]
            if id(origin) not in labels:
                labels[id(origin)] = self._label(origin)
            label = labels[id(origin)]
            limit -= count(" " + name) + (0 if label in groups else count(label) + 2)
            if limit < 0:
                break
            groups[label].append(name)
            listed += " " + name
        return "\n".join(f"- {label}: {' '.join(sorted(names))}" for label, names in groups.items())

    def _label(self, origin: Part | None) -> str:
        if origin is None:
            return "conversation"
        label = subject(origin, self._shapes)
        if " " in label:
            return " ".join(label.split()[:2])[:LABEL_CHARACTERS]
        return "/".join(label.replace("\\", "/").split("/")[-2:])[-LABEL_CHARACTERS:]


def _mentions(history: History) -> Iterator[tuple[float, Counter[str], Part | None]]:
    """For each part: what a name in it is worth, its names, and the call that it belongs to."""
    cuts = set(history.cuts)
    age = len(cuts)
    calls: dict[str | None, Part] = {}
    for index, message in enumerate(history.messages):
        age -= index in cuts
        recency = 1 / (1 + age / HALF_LIFE)
        for part, names in zip(message.parts, part_names(message), strict=True):
            if part.kind is Kind.CALL:
                calls[part.call_id] = part
            if not names:
                continue
            if part.kind is Kind.CALL:
                worth = USED
            elif message.role is Role.ASSISTANT:
                worth = SAID
            else:
                worth = SEEN * min(1.0, (CROWD / len(names)) ** 0.5)
            yield worth * recency, names, calls.get(part.call_id)
