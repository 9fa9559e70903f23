"""Finds a phrase as a person would type it: in any letter case, accents and spacing, and also inside a JSON string."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from onward.json_codec import decode_json

# So much text is shown on each side of a match.
CONTEXT_CHARACTERS = 80

_JSON_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')

# The marks that people leave out when they type: accents, and the vowel points of Hebrew and Arabic. The marks of other
# scripts, such as Thai or Japanese, make another word.
_OPTIONAL_MARK = re.compile("[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u064b-\u065f\u0670]")
# Unicode does not decompose these letters.
_STROKED_LETTERS = str.maketrans("øłđħıØŁĐĦ", "oldhiOLDH")
# Every precomposed Latin, Greek, Cyrillic and Arabic letter lies in this range.
_ACCENTED_CODE_POINTS = range(0xC0, 0x2000)
_QUOTED_PHRASE = re.compile('["“„«]([^"“”„«»]*[^"“”„«»\\s][^"“”„«»]*)["”“»]')
_PHRASE_OR_WORD = re.compile(rf"{_QUOTED_PHRASE.pattern}|(\S+)")


class MatchInContext(NamedTuple):
    """The text that matched a query, with the text on either side of it."""

    before: str
    match: str
    after: str


class TextQuery:
    """A phrase that is compiled once, to be looked for in many texts."""

    def __init__(self, phrase: str) -> None:
        words = _strip_accents(phrase).split() or phrase.split()
        self._pattern = re.compile(r"\s+".join("".join(map(_letter_pattern, word)) for word in words), re.IGNORECASE)
        # In a text with no accent and no escape for one, the longest run of ASCII letters and digits stands as it is.
        # Looking for that first rules out nearly all texts without running the pattern.
        ascii_runs = re.findall("[a-z0-9]+", " ".join(words).lower())
        self._required_substring: str = max(ascii_runs, key=len, default="")

    def find(self, text: str) -> MatchInContext | None:
        """Return the first match of the phrase in a text, or None."""
        if text.isascii() and "\\u" not in text and self._required_substring not in text.lower():
            return None
        for spelling in _spellings(text):
            if match := self._pattern.search(spelling):
                before = spelling[max(0, match.start() - CONTEXT_CHARACTERS) : match.start()]
                after = spelling[match.end() : match.end() + CONTEXT_CHARACTERS]
                return MatchInContext(before, match[0], after)
        return None


def split_terms(query: str) -> list[str]:
    """Split a query into its words, keeping each quoted phrase whole."""
    return [phrase or word for phrase, word in _PHRASE_OR_WORD.findall(query)]


def unquote_phrase(query: str) -> str:
    """Return a query without the quotation marks around it, if it is one quoted phrase."""
    quoted = _QUOTED_PHRASE.fullmatch(query.strip())
    return quoted[1] if quoted else query


def _strip_accents(text: str) -> str:
    bare = _OPTIONAL_MARK.sub("", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", bare).translate(_STROKED_LETTERS)


@functools.cache
def _accented_forms() -> dict[str, str]:
    """Return the letters that have accents, by the bare letter in lower case."""
    forms = defaultdict[str, str](str)
    for letter in map(chr, _ACCENTED_CODE_POINTS):
        if (bare := _strip_accents(letter)) != letter:
            forms[bare.lower()] += letter
    return dict(forms)


def _letter_pattern(letter: str) -> str:
    """Return a pattern for a bare letter with any accents."""
    return f"[{re.escape(letter + _accented_forms().get(letter.lower(), ''))}]{_OPTIONAL_MARK.pattern}*"


def _spellings(text: str) -> Iterator[str]:
    """Yield the text as it is, and then with its JSON escapes decoded."""
    yield unicodedata.normalize("NFC", text)
    if "\\" in text:
        unescaped = _JSON_ESCAPES.sub(lambda escapes: decode_json(f'"{escapes[0]}"'), text)
        yield unicodedata.normalize("NFC", unescaped)
