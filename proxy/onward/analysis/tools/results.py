"""A tool's own output, without what the harness has wrapped around it."""

from __future__ import annotations

import contextlib
import json
import re
from enum import Enum, auto

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import SIFTED_CHARACTERS, keep_ends
from onward.analysis.tools.exchanges import Exchange, exchanges, per_exchange
from onward.analysis.tools.files import is_file_tool, paths_read
from onward.analysis.tools.shell import CommandKind

FOOTER_CHARACTERS = 8000  # at the end of a result, in which a footer is looked for
UNCHANGED_CHARACTERS = 400  # a longer result is more than a pointer to an earlier one
UNCHANGED_LINES = 5

_HEADER = re.compile(r"\A(?:OBSERVATION:|\[[a-z_]+ for [^\n]*\] Result:)\n")
_FOOTER = re.compile(
    r"(?:\n+<(system-reminder|environment_details)>(?:(?!</?\1>).)*+</\1>[ \t]*)+\s*\Z"
    r"|\n\(Open file: [^\n]*\n\(Current directory: [^\n]*\nbash-\$\s*\Z",
    re.S,
)
# These hold the exit status, so they are removed only once that has been read from them.
_STATUS_HEADER = re.compile(
    r"\A(?:(?:(?:Chunk ID|Wall time|Process exited|Original token count|Exit code|Total output)[^\n]*\n)+Output:\n"
    r"|(?:Error: )?Exit code -?\d+(?:\n|\Z)|<returncode>-?\d+</returncode>\s*(?:<output>\n)?"
    r"|Command: [^\n]*\nDirectory: [^\n]*\n(?:Output|Stdout): )"
)
_STATUS_FOOTER = re.compile(
    r"(?:(?:\A|\n+)\[(?:The command|Command finished|Current working|Python interpreter)[^\n]{0,300}\]){1,6}\s*\Z"
    r"|(?:\n(?:Stderr|Error|Exit Code|Signal|Background PIDs|Process Group PGID): (?:\(none\)|\d+)){1,6}\Z"
    r"|(?:\A|\n\n)Command exited with code -?\d+\Z|\n?</output>\s*\Z"
)
_ELEMENT_HANDLE = re.compile(r" ?\[ref=\w{1,20}\]")
_UNCHANGED = re.compile(
    r"(?i)\bunchanged\b|\b(?:not|n't) (?:been )?(?:changed|modified)\b|\balready (?:been )?read\b"
    r"|\bnothing (?:has )?changed\b|^\W*no changes?(?: detected)?\W*$"
    r"|\b(?:same as|identical to|no changes? (?:since|from)) (?:the |your )?(?:last|previous|before|earlier|above)"
)


@per_exchange
def output_of(exchange: Exchange) -> str:
    """Return a call's result without secrets and without the harness's wrapping."""
    text = _HEADER.sub("", redact(keep_ends(exchange.result.text, 2 * SIFTED_CHARACTERS)))
    text = _without_footer(_FOOTER, text)
    if exchange.result.status is not None:
        text = _without_footer(_STATUS_FOOTER, _STATUS_HEADER.sub("", _decoded(text)))
    return text.rstrip().lstrip("\r\n")


@per_exchange
def past_output(exchange: Exchange) -> str:
    """Return a call's output without the handles of a browser's elements, which end with the page that had them."""
    return _ELEMENT_HANDLE.sub("", output_of(exchange))


def footer_of(result: str) -> str:
    """Return the notices that a harness has added to the end of a result."""
    return result[len(_without_footer(_FOOTER, result)) :]


def says_unchanged(output: str) -> bool:
    """Return whether a call was answered only with a pointer to an earlier one."""
    is_short = len(output) < UNCHANGED_CHARACTERS and output.strip().count("\n") < UNCHANGED_LINES
    return is_short and bool(_UNCHANGED.search(output))


def _without_footer(pattern: re.Pattern[str], text: str) -> str:
    footer = pattern.search(text, max(0, len(text) - FOOTER_CHARACTERS))
    return text[: footer.start()] if footer else text


def _decoded(text: str) -> str:
    """Return the output from the JSON object in which some harnesses put it beside the exit status."""
    if text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError, KeyError):
            return str(json.loads(text)["output"])
    return text


# What kind of thing a tool's result is, which decides how readily it may leave the view.


class ResultKind(Enum):
    FILE = auto()  # the text of files
    LOOK = auto()  # a search or a listing: asking again is harmless
    LOG = auto()  # of a build, a test or an edit: soon outdated
    IRREPLACEABLE = auto()  # a report, a fetched page, a skill, an answer, or the outcome of a side effect


_OF_ACT = {
    ToolKind.READ: ResultKind.FILE,
    ToolKind.SEARCH: ResultKind.LOOK,
    ToolKind.EDIT: ResultKind.LOG,
    ToolKind.TODO: ResultKind.LOG,
    ToolKind.STOP: ResultKind.LOG,
}
_OF_COMMAND = {
    CommandKind.READ: ResultKind.FILE,
    CommandKind.SEARCH: ResultKind.LOOK,
    CommandKind.CHECK: ResultKind.LOG,
    CommandKind.OTHER: ResultKind.IRREPLACEABLE,
}


@per_exchange
def nature(exchange: Exchange) -> ResultKind:
    """What is not known to be repeatable is taken for irreplaceable: that mistake costs only tokens."""
    does = exchange.shape.kind
    if is_skill(exchange) or (does in (ToolKind.READ, ToolKind.EDIT) and not is_file_tool(exchange)):
        return ResultKind.IRREPLACEABLE
    if does is ToolKind.RUN:
        return _OF_COMMAND[exchange.command_kind]
    return _OF_ACT.get(does, ResultKind.IRREPLACEABLE)


def is_skill(exchange: Exchange) -> bool:
    return exchange.shape.kind is ToolKind.SKILL or any(path.endswith("/SKILL.md") for path in paths_read(exchange))


def irreplaceable_exchanges(transcript: AnalyzedHistory, start: int, end: int) -> list[Exchange]:
    within = (each for each in exchanges(transcript, start) if start <= each.index < end)
    return [each for each in within if nature(each) is ResultKind.IRREPLACEABLE]
