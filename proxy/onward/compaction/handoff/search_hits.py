"""Finds which lines of a search's or a check's output are about which file.

A *check* is a test, a build or a linter. Its diagnostics point at lines of files, as the hits of a search do.
"""

from __future__ import annotations

import re
from collections.abc import Sequence, Set

from onward.analysis.tools.files import base_name, possible_file_names

# For the base name of each file, the indices of the output's lines about that file.
HitsByFile = dict[str, list[int]]

# A file's name at the start of a line, as grep begins a hit.
_FILE_PREFIX = re.compile(r"[^\s:]*[\w+-]\.\w{1,8}(?=[:-]\d|:)")
# A file's name at the end of a line, as in a listing or a heading.
_FILE_SUFFIX = re.compile(r"(?:^|[\s/\\])[\w.+-]*[\w+-]\.\w{1,8}:?\s*$")
_BARE_PATH = re.compile(r"\s*(?:[A-Za-z]:)?[^\s:=\"]+:?\s*")
# A numbered line, or a line of a diff.
_FILE_CONTENT = re.compile(r"\s*(?:Line |L)?\d+[:-]|[ +-](?![+-]{2} )")
# A file's name and a line number, as a compiler begins a message.
_DIAGNOSTIC_POSITION = re.compile(r"^[ \t]*([^\s:()]*[\w+-]\.\w{1,8})[:(]\d+(?=[:,)])", re.M)


def find_prefixed_hits(lines: Sequence[str]) -> HitsByFile:
    """Find the lines that open with a file's name and go on to show something, as those of grep do."""
    hits: HitsByFile = {}
    for index, line in enumerate(map(str.lstrip, lines)):
        prefix = _FILE_PREFIX.match(line)
        if prefix and line[prefix.end() :].strip(": "):
            hits.setdefault(base_name(prefix[0]), []).append(index)
    return hits


def find_search_hits(lines: Sequence[str], names: Set[str]) -> HitsByFile:
    """Find the lines that mention one of `names`, and those that stand under a file's name, with that heading.

    A path alone on its line, as in a listing, says nothing about the file and is no hit.
    """
    hits: HitsByFile = {}
    heading_name = ""
    heading_index: int | None = None
    for index, line in enumerate(lines):
        if not line.strip():
            continue
        mentioned_names = possible_file_names(line) & names
        is_bare_path = bool(_BARE_PATH.fullmatch(line))
        if not is_bare_path:
            for name in mentioned_names:
                hits.setdefault(name, []).append(index)

        if prefix := _FILE_PREFIX.match(line.lstrip()):
            heading_name = base_name(prefix[0])
            heading_index = index
        elif (is_bare_path and mentioned_names) or _ends_like_heading(line):
            heading_name = base_name(line)
            heading_index = index
        elif heading_index is not None:
            hits.setdefault(heading_name, []).extend([heading_index, index])
    return {name: sorted(set(indices)) for name, indices in hits.items()}


def _ends_like_heading(line: str) -> bool:
    return bool(_FILE_SUFFIX.search(line)) and not _FILE_CONTENT.match(line)


def find_diagnostics(lines: Sequence[str]) -> HitsByFile:
    """Find the lines in which a compiler, a linter or a test points at a position in a file."""
    hits: HitsByFile = {}
    for index, line in enumerate(lines):
        if position := _DIAGNOSTIC_POSITION.match(line):
            hits.setdefault(base_name(position[1]), []).append(index)
    return hits


def strip_diagnostic_positions(output: str) -> str:
    """Return a check's output without the file and line that open each of its diagnostics."""
    return _DIAGNOSTIC_POSITION.sub("", output)
