"""Finds a phrase as a person would type it: in any letter case and spacing, and also inside a JSON string."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from onward.json_codec import decode_json

# So much text is shown on each side of a match.
CONTEXT_CHARACTERS = 80

_JSON_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')


class MatchInContext(NamedTuple):
    """The text that matched a query, with the text on either side of it."""

    before: str
    match: str
    after: str


class TextQuery:
    """A phrase that is compiled once, to be looked for in many texts."""

    def __init__(self, phrase: str) -> None:
        words = unicodedata.normalize("NFC", phrase).split()
        self._pattern = re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE)
        # No escape or accent can change ASCII letters and digits. Looking for the longest run of them first rules out
        # nearly all texts without running the pattern.
        ascii_runs = re.findall("[a-z0-9]+", " ".join(words).lower())
        self._required_substring: str = max(ascii_runs, key=len, default="")

    def find(self, text: str) -> MatchInContext | None:
        """Return the first match of the phrase in a text, or None."""
        if self._required_substring not in text.lower():
            return None
        for spelling in _spellings(text):
            if match := self._pattern.search(spelling):
                before = spelling[max(0, match.start() - CONTEXT_CHARACTERS) : match.start()]
                after = spelling[match.end() : match.end() + CONTEXT_CHARACTERS]
                return MatchInContext(before, match[0], after)
        return None


def _spellings(text: str) -> Iterator[str]:
    """Yield the text as it is, and then with its JSON escapes decoded."""
    yield unicodedata.normalize("NFC", text)
    if "\\" in text:
        unescaped = _JSON_ESCAPES.sub(lambda escapes: decode_json(f'"{escapes[0]}"'), text)
        yield unicodedata.normalize("NFC", unescaped)
