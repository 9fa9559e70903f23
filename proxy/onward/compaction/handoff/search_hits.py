"""Which lines of a search's or a check's output are about which file.

Each function takes the output's lines, and returns the positions of the lines for each file's base name.
"""

from __future__ import annotations

import re
from collections.abc import Sequence, Set

from onward.analysis.tools.files import base_name, words_in

Hits = dict[str, list[int]]

_OPENS_WITH_FILE = re.compile(r"[^\s:]*[\w+-]\.\w{1,8}(?=[:-]\d|:)")  # as grep begins a hit
_ENDS_WITH_FILE = re.compile(r"(?:^|[\s/\\])[\w.+-]*[\w+-]\.\w{1,8}:?\s*$")  # as a listing or a heading does
_PATH = re.compile(r"\s*(?:[A-Za-z]:)?[^\s:=\"]+:?\s*")
_FILE_CONTENT = re.compile(r"\s*(?:Line |L)?\d+[:-]|[ +-](?![+-]{2} )")  # a numbered line, or a line of a diff
_POSITION = re.compile(r"^[ \t]*([^\s:()]*[\w+-]\.\w{1,8})[:(]\d+(?=[:,)])", re.M)  # as a compiler begins a message


def prefixed_hits(lines: Sequence[str]) -> Hits:
    """Return the lines that open with a file's name and go on to show something, as those of grep do."""
    hits: Hits = {}
    for number, line in enumerate(map(str.lstrip, lines)):
        prefix = _OPENS_WITH_FILE.match(line)
        if prefix and line[prefix.end() :].strip(": "):
            hits.setdefault(base_name(prefix[0]), []).append(number)
    return hits


def search_hits(lines: Sequence[str], names: Set[str]) -> Hits:
    """Return the lines that mention one of `names`, and those that stand under a file's name, with that heading.

    A path alone on its line, as in a listing, says nothing about the file and is no hit.
    """
    hits: Hits = {}
    heading: tuple[str, int] | None = None
    for number, line in enumerate(lines):
        if not line.strip():
            continue
        mentioned = words_in(line) & names
        is_path = bool(_PATH.fullmatch(line))
        for name in () if is_path else mentioned:
            hits.setdefault(name, []).append(number)
        if prefix := _OPENS_WITH_FILE.match(line.lstrip()):
            heading = base_name(prefix[0]), number
        elif (is_path and mentioned) or (_ENDS_WITH_FILE.search(line) and not _FILE_CONTENT.match(line)):
            heading = base_name(line), number
        elif heading:
            name, heading_number = heading
            hits.setdefault(name, []).extend([heading_number, number])
    return {name: sorted(set(numbers)) for name, numbers in hits.items()}


def diagnostics(lines: Sequence[str]) -> Hits:
    """Return the lines in which a compiler, a linter or a test points at a position in a file."""
    hits: Hits = {}
    for number, line in enumerate(lines):
        if position := _POSITION.match(line):
            hits.setdefault(base_name(position[1]), []).append(number)
    return hits


def without_positions(output: str) -> str:
    """Return a check's output without the file and line that open each of its diagnostics."""
    return _POSITION.sub("", output)
