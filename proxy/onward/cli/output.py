"""What commands print. Names and excerpts come from conversations, so they are never markup or terminal escapes."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence

# Control characters other than tab and new line, half surrogate pairs, and the marks that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
PIPE_COLUMNS = 10_000  # so that no cell is wrapped for a program that reads lines


class Failure(Exception):
    """Ends a command with a message and an exit code."""

    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def remark(text: str) -> None:
    print(printable(f"onward: {text}"), file=sys.stderr)


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def say_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A title that starts with `>` heads a column of figures. None is an empty cell."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(title.lstrip(">"), justify="right" if ">" in title else "left", overflow="fold") for title in titles
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    console = Console(width=None if sys.stdout.isatty() else PIPE_COLUMNS)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _cell(value: object) -> str:
    text = "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    return " ".join(printable(text).splitlines())
