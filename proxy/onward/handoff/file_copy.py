"""What is known of one file's text, and how a read or an edit changes that.

A copy is some runs of whole lines. One thing holds of each run, whatever happens: it is somewhere in the file, exactly.
Runs need not be complete, in order or apart from each other, so whatever might break that rule is simply dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onward.transcript.file_events import TELLING_CHARS, Replaced

MOST_RUNS = 40  # the newest, which bounds the work of one edit; a handoff has room for fewer
SAMPLED_LINES = 8  # of an edit's old text, that are looked for one by one


class Touch(NamedTuple):
    """When a line was last before the agent's eyes."""

    step: int
    among: int  # lines that were read with it; 0 if an edit wrote it


@dataclass(frozen=True, slots=True)
class Run:
    text: str  # each line with a line break before and after it, so that a search for whole lines is a plain one
    start: int  # its first line's number when it was seen, or 0; only orders the runs
    index: int  # of the message that showed it

    @property
    def lines(self) -> list[str]:
        return self.text[1:-1].split("\n")


def run_of(lines: list[str], start: int, index: int) -> Run:
    return Run("\n".join(["", *lines, ""]), start, index)


def telling(lines: Sequence[str]) -> list[str]:
    return [stripped for line in lines if len(stripped := line.strip()) >= TELLING_CHARS]


@dataclass(slots=True)
class Copy:
    runs: list[Run] = field(default_factory=list)  # oldest first
    is_whole: bool = False  # its one run is the file
    touches: dict[str, Touch] = field(default_factory=dict)  # by line

    def holds(self, run: Run) -> bool:
        return any(run.text in each.text for each in self.runs)

    def see(self, new: Run, is_whole: bool) -> None:
        if is_whole:
            self.runs, self.is_whole = [replace(new, start=1)], True
        elif not self.holds(new):
            others = _apart_from(self.runs, new.text)
            # Lines that are known, but not in this order, show that the file was changed out of sight.
            is_contradicted = self.is_whole or any(_resembles(run, new.lines) for run in others)
            self.runs, self.is_whole = [*([] if is_contradicted else others[1 - MOST_RUNS :]), new], False

    def apply(self, edit: Replaced, index: int) -> bool:
        """False if that leaves nothing of the copy to be trusted."""
        old, new = (f"\n{edit.old}", f"\n{edit.new}") if edit.is_hunk else (edit.old, edit.new)
        if not old.strip():
            return False
        if self.is_whole:
            return self._apply_to_whole(old, new, edit.everywhere and not edit.is_hunk)
        if edit.is_hunk and len(telling(old.split("\n"))) < 2:  # it may have met the same line elsewhere
            return False
        found = [run for run in self.runs if _is_inside(old, run, edit.is_hunk)]
        if not edit.everywhere and any(run.text.count(old) > 1 for run in found):
            return False
        others = _apart_from([run for run in self.runs if run not in found], old)
        if not found and any(_resembles(run, old.split("\n")) for run in others):  # the tool matched loosely
            return False
        if edit.everywhere and "\n" in old:  # a further occurrence may reach over the end of any run
            found = []
        changed = [replace(run, text=run.text.replace(old, new)) for run in found]
        inner = new.split("\n")[1:-1]  # its first and last lines may be only parts of lines
        written = [run_of(inner, 0, index)] if telling(inner) and not found else []
        self.runs = [run for run in [*others, *changed, *written][-MOST_RUNS:] if run.text.strip()]
        return True

    def _apply_to_whole(self, old: str, new: str, everywhere: bool) -> bool:
        [run] = self.runs
        times = run.text.count(old)
        text = run.text.replace(old, new)
        if not times or (times > 1 and not everywhere) or not text.startswith("\n"):
            return False
        self.runs = [replace(run, text=text if text.endswith("\n") else f"{text}\n")]
        return True


def _is_inside(old: str, run: Run, is_hunk: bool) -> bool:
    """An edit that takes the line break at either end of a run joins it to a line that is not known."""
    return old in (run.text if is_hunk else run.text[1:-1])


def _resembles(run: Run, lines: list[str]) -> bool:
    sample = (telling(lines) or [line.strip() for line in lines if line.strip()])[:SAMPLED_LINES]
    return 2 * sum(line in run.text for line in sample) > len(sample)


def _apart_from(runs: list[Run], text: str) -> list[Run]:
    """The runs without the lines at their ends that `text` may overlap."""
    first, last = text.strip("\n").partition("\n")[0], text.strip("\n").rpartition("\n")[2]
    inner, kept = set(text.split("\n")), []
    for run in runs:
        start, end = 0, len(run.text) - 1  # at line breaks
        while start < end:
            line = run.text[start + 1 : (after := run.text.index("\n", start + 1))]
            if line not in inner:
                start = after if line.startswith(last) else start
                break
            start = after
        while start < end:
            line = run.text[(before := run.text.rindex("\n", start, end)) + 1 : end]
            if line not in inner:
                end = before if line.endswith(first) else end
                break
            end = before
        if end - start == len(run.text) - 1:
            kept.append(run)
        elif run.text[start:end].strip():
            kept.append(
                Run(run.text[start : end + 1], run.start and run.start + run.text.count("\n", 0, start), run.index)
            )
    return kept
