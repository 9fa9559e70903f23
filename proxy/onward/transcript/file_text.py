"""The text of a file, found in a tool's output: without the harness's wrapping and line numbers."""

from __future__ import annotations

import contextlib
import json
import re
from enum import Enum, auto
from typing import NamedTuple

NUMBERED_SHARE = 0.6  # of an output's lines; the rest are the harness's header and footer
HEADER_CHARACTERS = 600

# The ways of numbering lines. Each has what the start of an output must hold, where a file could look the same.
_PADDED, _TABBED = r"(?=[ \d]{5}\d(?:\t|$)) *(\d+)(?:\t|$)", r" {0,8}(\d{1,7})(?:\t|$)"
_NUMBERINGS = {
    r" {0,8}(\d{1,7})→": "",
    _PADDED: "",
    r" {0,8}(\d{1,7}) \|(?: |$)": "",
    r"(\d{5})\|(?: |$)": "",
    r"(\d{1,7}):(?: |$)": "<content>",
    r"(\d{1,7}):": "[File: ",
    _TABBED: "cat -n",
}
_ANY_NUMBERING = r" {0,8}L?(\d{1,7})(?:[\t→:|-]| \||$)"
# Each gives what lies inside it as its group.
_WRAPPERS = tuple(
    re.compile(pattern, re.S)
    for pattern in (
        r"(?:(?:Chunk ID|Wall time|Process exited|Original token count|Exit code|Total output)[^\n]*\n)+Output:\n(.*)",
        r"Total output lines: \d+\n\n(.*)",
        r"<returncode>\d+</returncode>\s*<output>\n(.*?)\n?</output>\s*",
        r"<returncode>\d+</returncode>\s*(?:<warning>.{0,2000}?</warning>\s*)?(.*)",
        r"(?:OBSERVATION:|\[[a-z_]+ for [^\n]*\] Result:)\n(.*)",
        r"Command: [^\n]*\nDirectory: [^\n]*\n(?:Output|Stdout): (.*)",
        r"Output: (.*\n(?:Exit Code|Process Group PGID): \d+)",
        r"<persisted-output>\n[^\n]*\n\nPreview[^\n]*\n(.*)",
        r"\([^\n]{0,40}\bno (?:output|content)\)\s*()",
    )
)
_FOOTER = re.compile(
    r"\n\n?<(system-reminder|environment_details)>.*</\1>\s*\Z"
    r"|(?:\n{1,2}\[(?:The command|Command|Current working|Python interpreter)[^\n]{0,300}\]){1,6}\s*\Z"
    r"|(?:\n(?:Stderr|Error|Exit Code|Signal|Background PIDs|Process Group PGID): (?:\(none\)|\d+)){1,6}\Z"
    r"|\n\(Open file: [^\n]*\n\(Current directory: [^\n]*\nbash-\$\s*\Z|\nShell cwd was reset to [^\n]*\s*\Z",
    re.S,
)
FOOTER_CHARACTERS = 8000
_UNKNOWN_ENVELOPE = re.compile(r'\s*[\[{](?s:.){0,300}"(?:stdout|output|content|text|result)": ?"[^\n]*\\n')
# What a client has put in the place of an old result.
_MASKED = re.compile(r"\s*(?:<tool_output_masked>|\[[^\n]{0,60}\b(?:cleared|omitted|compacted)\b[^\n]{0,80}\]\s*\Z)")
# A line that a harness puts where it has cut the output.
_CUT = re.compile(
    r"\[(?:Showing lines|\d+ more lines|\.\.\. ?[Oo]\w+ truncated)|…\d+ \w+ truncated…|<response clipped>"
    r"|^\W{0,6}\(?(?:\d+ more lines|File has more lines|End of file|Showing lines)\b"
    r"|^</?(?:output_head|output_tail|elided_chars)>|^\d+ characters elided$|^\W{0,6}\d+ (?:lines|characters) truncated"
    r"|^</persisted-output>"
)
# A client's answer to a second look at the same thing.
_UNCHANGED = re.compile(
    r"(?i)\bunchanged\b|\b(?:not|n't) (?:been )?(?:changed|modified)\b|\balready (?:been )?read\b"
    r"|\bnothing (?:has )?changed\b|^\W*no changes?(?: detected)?\W*$"
    r"|\b(?:same as|identical to|no changes? (?:since|from)) (?:the |your )?(?:last|previous|before|earlier|above)"
)
UNCHANGED_CHARS = 400


class Numbers(Enum):
    """Whether the lines of an output have had numbers put before them."""

    NO = auto()
    YES = auto()
    MAYBE = auto()


class Excerpt(NamedTuple):
    """Consecutive lines of a file."""

    lines: list[str]
    start: int = 0  # the number of the first; 0 where the output does not say


def says_unchanged(output: str) -> bool:
    """Whether a call was answered only with a pointer to an earlier one."""
    return len(output) < UNCHANGED_CHARS and output.strip().count("\n") < 5 and bool(_UNCHANGED.search(output))


def excerpts(output: str, numbers: Numbers, is_partial: bool) -> tuple[list[Excerpt], bool]:
    """The runs of lines that `output` shows, and whether the harness cut some out.

    There are none if it cannot be told whether the numbers before its lines are the harness's or the file's.
    """
    is_trimmed = is_partial and numbers is Numbers.NO and "\n[The command completed" in output[-FOOTER_CHARACTERS:]
    output = unwrapped(output)
    # OpenHands trims a command's output, so its first line may have lost its indentation.
    lines = output.replace("\r\n", "\n").removesuffix("\n").split("\n")[1 if is_trimmed else 0 :]
    if _UNKNOWN_ENVELOPE.match(output) or _MASKED.match(output):
        return [], False
    rising = [] if numbers is Numbers.NO else _numbered(lines, _ANY_NUMBERING)
    if _cover(rising, lines, least=1 if numbers is Numbers.YES else 2) and (is_partial or rising[0].start <= 1):
        for form, sign in _NUMBERINGS.items():
            is_shown = sign in output[:HEADER_CHARACTERS] or (form is _TABBED and numbers is Numbers.YES)
            if is_shown and _cover(numbered := _numbered(lines, form), lines, least=1):
                return numbered, any(_CUT.search(line) for line in lines)
        return [], False
    runs = [list[str]()]
    for line in lines:
        if _CUT.search(line):
            runs.append([])
        else:
            runs[-1].append(line)
    # A cut may fall in the middle of a line.
    whole = [run[number > 0 : None if number == len(runs) - 1 else -1] for number, run in enumerate(runs)]
    return [Excerpt(run) for run in whole if any(run)], len(runs) > 1


def unwrapped(output: str) -> str:
    if output.startswith('{"output":'):  # Codex's `shell` tool
        with contextlib.suppress(ValueError, RecursionError):
            output = str(fields["output"]) if "metadata" in (fields := json.loads(output)) else output
    for wrapper in _WRAPPERS:
        output = found[1] if (found := wrapper.fullmatch(output)) else output
    footer = _FOOTER.search(output, max(0, len(output) - FOOTER_CHARACTERS))
    return (output[: footer.start()] if footer else output).replace(
        "\n...\n</persisted-output>", "\n</persisted-output>"
    )


def _cover(runs: list[Excerpt], lines: list[str], least: int) -> bool:
    """Whether the runs of at least so many lines make up most of an output."""
    return sum(len(run.lines) for run in runs if len(run.lines) >= least) >= NUMBERED_SHARE * sum(map(bool, lines)) > 0


def _numbered(lines: list[str], form: str) -> list[Excerpt]:
    runs, number = list[Excerpt](), re.compile(form)
    for line in lines:
        if (found := number.match(line)) and not _CUT.search(line):
            if not runs or runs[-1].start + len(runs[-1].lines) != int(found[1]):
                runs.append(Excerpt([], int(found[1])))
            runs[-1].lines.append(line[found.end() :])
    return runs


def numbered_in(output: str) -> list[Excerpt]:
    """The numbered lines in a result that is mostly something else, as an edit's is."""
    lines = output.replace("\r\n", "\n").split("\n")
    forms = (form for form, sign in _NUMBERINGS.items() if sign in output[:HEADER_CHARACTERS])
    return next((runs for form in forms if (runs := _numbered(lines, form))), [])
