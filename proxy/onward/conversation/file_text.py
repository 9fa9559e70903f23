"""The text of a file, found in a tool's output: without the harness's wrapping and line numbers."""

from __future__ import annotations

import contextlib
import json
import re
from typing import NamedTuple

NUMBERED_SHARE = 0.6  # of an output's lines; the rest are the harness's header and footer

_NUMBERED = re.compile(r" {0,8}(\d{1,7})(?:\t|→| ?\| ?|[:-]|$)(.*)")
_WRAPPERS = (
    re.compile(
        r"\A(?:(?:Chunk ID|Wall time|Process exited|Original token count|Exit code|Total output)[^\n]*\n)+Output:\n"
    ),
    re.compile(r"\A<returncode>\d+</returncode>\s*(?:<warning>.*?</warning>\s*)?", re.S),
    re.compile(r"\A(?:OBSERVATION:|<output>|\[[a-z_]+ for [^\n]*\] Result:|Total output lines: \d+\n)\n"),
    re.compile(r"\n\n?<system-reminder>(?:(?!<system-reminder>).){0,2000}</system-reminder>\s*\Z", re.S),
    re.compile(r"(?:\n{1,2}\[(?:The command|Command|Current working|Python interpreter)[^\n]*\])+\s*\Z"),
    re.compile(r"\n?</output>\s*\Z"),
    re.compile(r"\A(?:Command: [^\n]*\nDirectory: [^\n]*\n(?:Output|Stdout): |Output: )"),
    re.compile(r"(?:\n(?:Stderr|Error|Exit Code|Signal|Background PIDs|Process Group PGID): (?:\(none\)|\d+)){1,6}\Z"),
    re.compile(r"\A<persisted-output>\n[^\n]*\n\nPreview[^\n]*\n"),
    re.compile(r"\A\([^\n]{0,40}\bno (?:output|content)\)\s*\Z"),
)
# A line that a harness puts where it has cut the output.
_CUT = re.compile(
    r"\[(?:Showing lines|\d+ more lines|\.\.\. ?[Oo]\w+ truncated)|…\d+ \w+ truncated…|<response clipped>"
    r"|^\W{0,6}\(?(?:\d+ more lines|File has more lines|End of file|Showing lines)\b"
    r"|^</?(?:output_head|output_tail|elided_chars)>|^\d+ characters elided$|^\W{0,6}\d+ (?:lines|characters) truncated"
    r"|^</persisted-output>"
)
_PREVIEW_END = "\n...\n</persisted-output>"
# A client's answer to a second read of a file.
_UNCHANGED = re.compile(r"(?i)\bunchanged\b|\b(?:not|n't) (?:been )?(?:changed|modified)\b|\balready (?:been )?read\b")
UNCHANGED_CHARS = 400


class Excerpt(NamedTuple):
    """Consecutive lines of a file."""

    lines: list[str]
    start: int = 0  # the number of the first; 0 where the output does not say


def says_unchanged(output: str) -> bool:
    """Whether a read was answered only with a pointer to an earlier one."""
    return len(output) < UNCHANGED_CHARS and output.strip().count("\n") < 2 and bool(_UNCHANGED.search(output))


def excerpts(output: str) -> tuple[list[Excerpt], bool]:
    """The runs of lines that `output` shows, and whether the harness cut some out."""
    if output.startswith('{"output":'):  # Codex's `shell` tool
        with contextlib.suppress(ValueError, RecursionError):
            output = str(fields["output"]) if "metadata" in (fields := json.loads(output)) else output
    for wrapper in _WRAPPERS:
        output = wrapper.sub("", output)
    if output.endswith(_PREVIEW_END):  # which falls anywhere in a line
        output = output.removesuffix(_PREVIEW_END).rpartition("\n")[0] + "\n</persisted-output>"
    lines = output.replace("\r\n", "\n").removesuffix("\n").split("\n")
    numbered = _numbered(lines)
    if sum(len(run.lines) for run in numbered if len(run.lines) > 1) >= NUMBERED_SHARE * sum(map(bool, lines)) > 0:
        return numbered, any(_CUT.search(line) for line in lines)
    runs = [Excerpt([])]
    for line in lines:
        if _CUT.search(line):
            runs.append(Excerpt([]))
        else:
            runs[-1].lines.append(line)
    return [run for run in runs if any(run.lines)], len(runs) > 1


def _numbered(lines: list[str]) -> list[Excerpt]:
    runs: list[Excerpt] = []
    for line in lines:
        if (found := _NUMBERED.fullmatch(line)) and not _CUT.search(line):
            if not runs or runs[-1].start + len(runs[-1].lines) != int(found[1]):
                runs.append(Excerpt([], int(found[1])))
            runs[-1].lines.append(found[2])
    return runs
