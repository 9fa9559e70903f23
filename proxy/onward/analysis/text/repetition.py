"""How much a text says that the others around it do not, in any language and without keywords."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

READ_CHARACTERS = 400  # texts made from one pattern show it from the start
COMMON = 5  # a word in this many texts may belong to a pattern; a rarer one fills a slot in it
FAMILY = 10  # texts on one pattern; a person seldom writes so many rules alike
STALE = 0.15  # the novelty of a text whose every word is in some forty others
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]|[^\W\d\u3040-\u9fff\uac00-\ud7af]+")  # numbers only count up


class Likeness(NamedTuple):
    novelty: float  # 1 if no other text has any of its words, and towards 0 as more do
    pattern: tuple[str, ...]  # its common words, with "" for each run of rare ones
    is_repetitive: bool


def likenesses(texts: Iterable[str]) -> dict[str, Likeness]:
    words = {text: _WORD.findall(text[:READ_CHARACTERS].casefold()) or [""] for text in texts}
    spread = Counter(word for each in words.values() for word in set(each))
    patterns = {
        text: tuple(word for word, _ in groupby(word if spread[word] >= COMMON else "" for word in each))
        for text, each in words.items()
    }
    families = Counter(pattern for pattern in patterns.values() if sum(map(bool, pattern)) >= 2)
    found = {}
    for text, each in words.items():
        family = families[patterns[text]] or 1
        novelty = sum(spread[word] ** -0.5 for word in each) / len(each) / family
        found[text] = Likeness(novelty, patterns[text], family >= FAMILY or novelty * family < STALE)
    return found
