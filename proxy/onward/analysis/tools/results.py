"""Classifies tool results, and extracts a tool's own output from what the harness has wrapped around it.

A result's kind decides how readily it may leave the view: a search can be run again, but a refund's receipt cannot.
"""

from __future__ import annotations

import re
from enum import Enum, auto

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.quoting import redacted_ends
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import is_file_tool, paths_read
from onward.analysis.tools.shell import CommandKind
from onward.history.memo import memoize
from onward.json_codec import try_decode_json

# So much at the end of a result is searched for a footer.
FOOTER_SEARCH_CHARACTERS = 8000
# A result that reaches either of these limits is more than a note that nothing has changed.
UNCHANGED_NOTE_CHARACTER_LIMIT = 400
UNCHANGED_NOTE_LINE_BREAK_LIMIT = 5

SKILL_FILE_SUFFIX = "/SKILL.md"

_HEADER = re.compile(r"\A(?:OBSERVATION:|\[[a-z_]+ for [^\n]*\] Result:)\n")
_FOOTER = re.compile(
    r"(?:\n+<(system-reminder|environment_details)>(?:(?!</?\1>).)*+</\1>[ \t]*)+\s*\Z"
    r"|\n\(Open file: [^\n]*\n\(Current directory: [^\n]*\nbash-\$\s*\Z",
    re.S,
)
# Every match of `_FOOTER` ends in one of these, apart from white space.
_FOOTER_ENDINGS = ("</system-reminder>", "</environment_details>", "bash-$")
# These two hold the exit status, so they are removed only if that has been read from them.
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
_BROWSER_ELEMENT_HANDLE = re.compile(r" ?\[ref=\w{1,20}\]")
_UNCHANGED_PHRASE = re.compile(
    r"(?i)\bunchanged\b|\b(?:not|n't) (?:been )?(?:changed|modified)\b|\balready (?:been )?read\b"
    r"|\bnothing (?:has )?changed\b|^\W*no changes?(?: detected)?\W*$"
    r"|\b(?:same as|identical to|no changes? (?:since|from)) (?:the |your )?(?:last|previous|before|earlier|above)"
)


class ResultKind(Enum):
    """What a tool result holds.

    Attributes:
        FILE: The text of files.
        SEARCH: A search or a listing.
        LOG: The log of a build, a test or an edit, which is soon outdated.
        IRREPLACEABLE: A report, a fetched page, a skill, an answer, or the outcome of a side effect.
    """

    FILE = auto()
    SEARCH = auto()
    LOG = auto()
    IRREPLACEABLE = auto()


# The kinds whose tool calls change nothing, so that running them again is harmless.
READ_ONLY_KINDS = (ResultKind.FILE, ResultKind.SEARCH)

_KIND_BY_TOOL = {
    ToolKind.READ: ResultKind.FILE,
    ToolKind.SEARCH: ResultKind.SEARCH,
    ToolKind.EDIT: ResultKind.LOG,
    ToolKind.TODO: ResultKind.LOG,
    ToolKind.STOP: ResultKind.LOG,
}
_KIND_BY_COMMAND = {
    CommandKind.READ: ResultKind.FILE,
    CommandKind.SEARCH: ResultKind.SEARCH,
    CommandKind.CHECK: ResultKind.LOG,
    CommandKind.OTHER: ResultKind.IRREPLACEABLE,
}


@memoize
def classify_result(exchange: Exchange) -> ResultKind:
    """Return the kind of an exchange's result. In doubt it is irreplaceable, since that mistake costs only tokens."""
    tool_kind = exchange.spec.kind
    if loads_skill(exchange):
        return ResultKind.IRREPLACEABLE
    if tool_kind in (ToolKind.READ, ToolKind.EDIT) and not is_file_tool(exchange):
        return ResultKind.IRREPLACEABLE
    if tool_kind is ToolKind.RUN:
        return _KIND_BY_COMMAND[exchange.command_kind]
    return _KIND_BY_TOOL.get(tool_kind, ResultKind.IRREPLACEABLE)


def loads_skill(exchange: Exchange) -> bool:
    """Return whether a tool call loads a skill, through a skill tool or by reading the skill's file."""
    if exchange.spec.kind is ToolKind.SKILL:
        return True
    return any(path.endswith(SKILL_FILE_SUFFIX) for path in paths_read(exchange))


def irreplaceable_exchanges(analysis: AnalyzedHistory, start: int, end: int) -> list[Exchange]:
    """Return the exchanges whose results are in `messages[start:end]` and could not be had again."""
    return [
        exchange
        for exchange in list_exchanges(analysis, start)
        if start <= exchange.result_index < end and classify_result(exchange) is ResultKind.IRREPLACEABLE
    ]


@memoize
def tool_output(exchange: Exchange) -> str:
    """Return an exchange's result without secrets and without the harness's wrapping."""
    text = _HEADER.sub("", redacted_ends(exchange.result.text))
    text = _strip_notices(text)
    if exchange.result.exit_status is not None:
        text = _STATUS_HEADER.sub("", _unwrap_json_output(text))
        text = _strip_footer(_STATUS_FOOTER, text)
    return text.rstrip().lstrip("\r\n")


@memoize
def output_without_handles(exchange: Exchange) -> str:
    """Return `tool_output` without the handles of a browser's elements, which expire with the page that had them."""
    return _BROWSER_ELEMENT_HANDLE.sub("", tool_output(exchange))


def harness_footer(result_text: str) -> str:
    """Return the notices that a harness has added to the end of a result."""
    return result_text[len(_strip_notices(result_text)) :]


def says_unchanged(output: str) -> bool:
    """Return whether an output is only a note that nothing has changed since an earlier result."""
    if len(output) >= UNCHANGED_NOTE_CHARACTER_LIMIT or output.strip().count("\n") >= UNCHANGED_NOTE_LINE_BREAK_LIMIT:
        return False
    return bool(_UNCHANGED_PHRASE.search(output))


def _strip_notices(text: str) -> str:
    if not text.rstrip().endswith(_FOOTER_ENDINGS):  # The pattern would be tried at every character.
        return text
    return _strip_footer(_FOOTER, text)


def _strip_footer(pattern: re.Pattern[str], text: str) -> str:
    footer = pattern.search(text, max(0, len(text) - FOOTER_SEARCH_CHARACTERS))
    return text[: footer.start()] if footer else text


def _unwrap_json_output(text: str) -> str:
    """Return the output from the JSON object in which some harnesses put it beside the exit status."""
    wrapper = try_decode_json(text) if text.startswith("{") else None
    if wrapper and "output" in wrapper:
        return str(wrapper["output"])
    return text
