"""How commands print and how they end.

Names and excerpts come from users' histories, and may hold anything. So nothing that is printed here is ever
interpreted as markup or as a terminal's escape sequence.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from enum import IntEnum

PIPE_WIDTH_COLUMNS = 10_000  # A table for a pipe is this wide, so that no cell wraps for a program that reads lines.
RIGHT_ALIGN_MARK = ">"

# Control characters other than tab and newline, the marks that reorder a line, and lone surrogates.
_UNSAFE_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class ExitCode(IntEnum):
    """The exit codes of commands. From 126 on, they mean what they do in a shell."""

    OK = 0
    FAILURE = 1
    BAD_INPUT = 2
    NOT_EXECUTABLE = 126
    NOT_FOUND = 127
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class CommandError(Exception):
    """Ends a command with a message for the user and an exit code."""

    def __init__(self, message: str, exit_code: ExitCode = ExitCode.FAILURE) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def escape_control_characters(text: str) -> str:
    """Return the text with each unsafe character spelled out as Python would write it."""
    return _UNSAFE_CHARACTER.sub(lambda match: ascii(match[0]).strip("'"), text.replace("\r\n", "\n"))


def echo(text: str = "") -> None:
    """Print a line to standard output."""
    print(escape_control_characters(text), flush=True)


def warn(text: str) -> None:
    """Print a line to standard error, after the program's name."""
    print(escape_control_characters(f"onward: {text}"), file=sys.stderr)


def echo_json(value: object) -> None:
    """Print a value as indented JSON. It is ASCII, so it is exact and safe without further escaping."""
    print(json.dumps(value, indent=2))


def echo_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A title that starts with `>` makes its column right-aligned, and None makes an empty cell."""
    # These are slow to import, and most commands print no table.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in titles:
        is_right_aligned = title.startswith(RIGHT_ALIGN_MARK)
        table.add_column(
            title.removeprefix(RIGHT_ALIGN_MARK), justify="right" if is_right_aligned else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(_format_cell(value)) for value in row))
    console = Console(width=None if sys.stdout.isatty() else PIPE_WIDTH_COLUMNS)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)


def pluralise(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 call" or "1,200 calls"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    return " ".join(escape_control_characters(str(value)).splitlines())
