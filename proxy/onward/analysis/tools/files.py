"""Which files a call is about.

The disk and the working directory cannot be seen, so files are compared by base name, in any letter case. That takes
some different files for the same, which is the safe mistake: more evidence is shown, or an excerpt is left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from onward.agents.tools import ToolKind
from onward.analysis.tools.arguments import name_words, paths
from onward.analysis.tools.exchanges import Exchange, per_exchange
from onward.analysis.tools.shell import CommandKind, files_printed

_WORD = re.compile(r"[\w.+-]+")
_ASCII_WORD = re.compile(_WORD.pattern, re.ASCII)  # Chinese puts no space around a name
_HAS_EXTENSION = re.compile(r"[\w+-]\.[a-z]\w{0,7}$")
_LINE_NUMBER = re.compile(r"^\s*\d+\s?[\t→:|]")
_NUMBERED_LINE = re.compile(r" *(\d{1,9})(?:[\t→](.*)| \|(?: (.*))?|)", re.S)
_RANGE_ARGUMENT = re.compile(r"(?i)offset|limit|range|line(?!_count)|page|^head|^tail|^start|^end")
# A tool that was only guessed to read or edit is believed if its name and its arguments hold no other words.
_PLAIN_NAME = name_words("read view cat open get show load write create edit save replace str text file lines in")
_PLAIN_ARGUMENT = re.compile(r"(?i)path|file|^old|^new|content|^edits$|^diff$|encoding|description|explanation|replace")


def base_name(path: str) -> str:
    """Return the word by which any text that mentions this file would name it."""
    words = _WORD.findall(path.casefold())
    return words[-1].rstrip(".") if words else ""


def words_in(text: str) -> set[str]:
    """Return every word of a text that could be a file's base name."""
    text = text.casefold()
    words = {*_WORD.findall(text), *(() if text.isascii() else _ASCII_WORD.findall(text))}
    attached = {word[2:] for word in words if word.startswith("-")}  # as in `-ofile.txt`
    return {word.rstrip(".") for word in words | attached}


def with_extension(words: Iterable[str]) -> set[str]:
    """Return the words that look like file names."""
    return {word for word in words if _HAS_EXTENSION.search(word)}


def bare_line(line: str) -> str:
    """Return a line of a file without the number and the indentation before it, for comparing two copies."""
    return _LINE_NUMBER.sub("", line).strip()


def with_one_line_number(lines: Sequence[str]) -> Sequence[str]:
    """Return consecutively numbered lines with only the first one's number, since the others follow from it."""
    matches = [match for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    if not lines or len(matches) < len(lines):
        return lines
    if any(int(match[1]) != number for number, match in enumerate(matches, int(matches[0][1]))):
        return lines
    return [lines[0].lstrip(" "), *(match[2] or match[3] or "" for match in matches[1:])]


@per_exchange
def paths_read(exchange: Exchange) -> list[str]:
    """Return the files that a read tool, or a command that only prints files, was asked for."""
    if exchange.command:
        return files_printed(exchange.command) if exchange.command_kind is CommandKind.READ else []
    return _paths_of(exchange, ToolKind.READ)


@per_exchange
def paths_edited(exchange: Exchange) -> list[str]:
    """Return the files that an edit tool was asked to change. Only its answer can tell whether it did."""
    return _paths_of(exchange, ToolKind.EDIT)


def is_file_tool(exchange: Exchange) -> bool:
    """Return whether a tool that seems to read or edit is about the files on the disk, as `get_file_info` is not."""
    if not exchange.shape.is_guess:
        return True
    keys = [key for key in exchange.call.arguments if not _RANGE_ARGUMENT.search(key)]
    return name_words(exchange.call.name) <= _PLAIN_NAME and all(map(_PLAIN_ARGUMENT.search, keys))


def _paths_of(exchange: Exchange, does: ToolKind) -> list[str]:
    if exchange.shape.kind is not does or not is_file_tool(exchange):
        return []
    return paths(exchange.shape, exchange.call.arguments)
