"""What the scoring commands share: their options' types, a progress bar, tables, and how they end."""

from __future__ import annotations

import argparse
import math
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from types import FrameType
from typing import NoReturn

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from scoring.errors import ScoringError

REFRESHES_PER_SECOND = 2  # Drawing takes processor time from the replay that is being measured.


class ExitStatus(IntEnum):
    """How a command ends. FAILED means that it ran, and that a call or a download failed."""

    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 130


def run_command(main: Callable[[Sequence[str]], ExitStatus]) -> NoReturn:
    """Run a command and exit. An error that the user can correct, or an interruption, gives no traceback."""
    # Only unwinding ends a proxy's process and deletes its store, which holds the logs' text.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # Under nohup, the command outlives its terminal.
            signal.signal(number, _interrupt)
    try:
        sys.exit(main(sys.argv[1:]))
    except ScoringError as error:
        print(error, file=sys.stderr)
        sys.exit(ExitStatus.BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(ExitStatus.INTERRUPTED)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Act as Ctrl-C does. A closing terminal may send its signal twice, and the second must not cut the clean-up."""
    signal.signal(number, signal.SIG_IGN)
    if callable(handler := signal.getsignal(signal.SIGINT)):
        handler(signal.SIGINT, frame)  # While an event loop runs, this cancels the replay at a safe point.
    else:
        raise KeyboardInterrupt


def positive_integer(text: str) -> int:
    """Parse an option that is a count."""
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def positive_number(text: str) -> float:
    """Parse an option that is a ratio."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


@contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar on standard error, if that is a terminal. Yields a function that advances the bar by one."""
    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        refresh_per_second=REFRESHES_PER_SECOND,
        disable=not console.is_terminal,
    ) as progress:
        yield partial(progress.advance, progress.add_task(description, total=total))


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """Print rows in columns. The first column is aligned to the left, and the others to the right."""
    table = list(rows)
    name_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for name, *cells in table:
        print(name.ljust(name_width), *map(str.rjust, cells, widths), sep="  ")
