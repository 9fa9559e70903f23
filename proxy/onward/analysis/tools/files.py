"""Finds which files a tool call is about, and compares the lines of files.

Onward cannot see the disk or the working directory, so files are compared by base name, in any letter case. That takes
some different files for the same one, which is the safe mistake: more evidence is shown, or an excerpt is left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from onward.agents.tools import ToolKind
from onward.analysis.tools.arguments import find_paths, tool_name_words
from onward.analysis.tools.exchanges import Exchange
from onward.analysis.tools.shell import CommandKind, find_printed_files
from onward.history.memo import memoize

_WORD = re.compile(r"[\w.+-]+")
_ASCII_WORD = re.compile(_WORD.pattern, re.ASCII)
_EXTENSION = re.compile(r"[\w+-]\.[a-z]\w{0,7}$")
_LINE_NUMBER = re.compile(r"^\s*\d+\s?[\t→:|]")
# The groups are the line's number, and its text in one of two layouts.
_NUMBERED_LINE = re.compile(r" *(\d{1,9})(?:[\t→](.*)| \|(?: (.*))?|)", re.S)

# A tool that was only guessed to read or edit is believed if its name and its arguments hold nothing but these.
_FILE_TOOL_WORDS = tool_name_words(
    "read view cat open get show load write create edit save replace str text file lines in"
)
_FILE_TOOL_ARGUMENT = re.compile(
    r"(?i)path|file|^old|^new|content|^edits$|^diff$|encoding|description|explanation|replace"
    r"|offset|limit|range|line(?!_count)|page|^head|^tail|^start|^end"
)


def base_name(path: str) -> str:
    """Return the word by which any text that mentions this file would name it."""
    words = _WORD.findall(path.casefold())
    return words[-1].rstrip(".") if words else ""


def possible_file_names(text: str) -> set[str]:
    """Return every word of a text that could be a file's base name."""
    text = text.casefold()
    words = set(_WORD.findall(text))
    if not text.isascii():  # Chinese, for one, puts no space around a file's name.
        words.update(_ASCII_WORD.findall(text))
    option_values = {word[2:] for word in words if word.startswith("-")}  # As in `-ofile.txt`.
    return {word.rstrip(".") for word in words | option_values}


def names_with_extension(names: Iterable[str]) -> set[str]:
    """Return the names that end in a file extension, and so very likely are files."""
    return {name for name in names if _EXTENSION.search(name)}


def normalize_line(line: str) -> str:
    """Return a line of a file without its line number and indentation, so that two copies can be compared."""
    stripped = line.strip()
    if not stripped[:1].isdigit():  # This quick test spares most lines the pattern.
        return stripped
    return _LINE_NUMBER.sub("", line).strip()


def drop_implied_line_numbers(lines: Sequence[str]) -> Sequence[str]:
    """Return consecutively numbered lines with only the first line's number. Other lines are returned unchanged."""
    if not lines or not _NUMBERED_LINE.fullmatch(lines[0]):
        return lines
    matches = [match for match in map(_NUMBERED_LINE.fullmatch, lines) if match]
    if len(matches) < len(lines):
        return lines
    first_number = int(matches[0][1])
    if any(int(match[1]) != number for number, match in enumerate(matches, first_number)):
        return lines
    return [lines[0].lstrip(" "), *(match[2] or match[3] or "" for match in matches[1:])]


@memoize
def paths_read(exchange: Exchange) -> list[str]:
    """Return the files that a read tool, or a command that only prints files, was asked for."""
    if not exchange.command:
        return _paths_for_kind(exchange, ToolKind.READ)
    if exchange.command_kind is CommandKind.READ:
        return find_printed_files(exchange.command)
    return []


@memoize
def paths_edited(exchange: Exchange) -> list[str]:
    """Return the files that an edit tool was asked to change. Only its result can tell whether it did."""
    return _paths_for_kind(exchange, ToolKind.EDIT)


def is_file_tool(exchange: Exchange) -> bool:
    """Return whether a tool that seems to read or edit really works on a file's text, unlike `get_file_info`."""
    if not exchange.spec.is_guess:
        return True
    has_plain_name = tool_name_words(exchange.call.name) <= _FILE_TOOL_WORDS
    return has_plain_name and all(map(_FILE_TOOL_ARGUMENT.search, exchange.call.arguments))


def _paths_for_kind(exchange: Exchange, kind: ToolKind) -> list[str]:
    if exchange.spec.kind is not kind or not is_file_tool(exchange):
        return []
    return find_paths(exchange.spec, exchange.call.arguments)
