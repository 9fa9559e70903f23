"""Finding a text as a person would type it: whatever its letter case and spacing, and also inside a JSON string."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

EXCERPT_CHARACTERS = 80  # on each side of a match
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')


class MatchInContext(NamedTuple):
    before: str
    match: str
    after: str


class TextQuery:
    def __init__(self, text: str) -> None:
        words = unicodedata.normalize("NFC", text).split()
        self._pattern = re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE)
        # Letters that no escape or accent can change. Looking for them first spares nearly all texts the pattern.
        self._plain = max(re.findall("[a-z0-9]+", " ".join(words).lower()), key=len, default="")

    def find(self, text: str) -> MatchInContext | None:
        if self._plain not in text.lower():
            return None
        for reading in _readings(text):
            if match := self._pattern.search(reading):
                before = reading[max(0, match.start() - EXCERPT_CHARACTERS) : match.start()]
                return MatchInContext(before, match[0], reading[match.end() : match.end() + EXCERPT_CHARACTERS])
        return None


def _readings(text: str) -> Iterator[str]:
    yield unicodedata.normalize("NFC", text)
    if "\\" in text:
        yield unicodedata.normalize("NFC", _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text))
