"""Describes an exchange in one line: the tool, its arguments and its outcome.

    Bash pytest -q -> exit 1: [… 40 lines in all …] 1 failed, 12 passed

The line only quotes, and never draws a conclusion. It takes about 30 tokens, and up to 150 for a tool call with many
arguments and a detailed result.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from onward.agents.tools import ToolKind
from onward.analysis.text.secrets import redact, redact_field
from onward.analysis.text.truncation import MAX_SCANNED_CHARACTERS, join_nonempty
from onward.analysis.tools.arguments import LEADING_CD, Arguments, child_values, first_string, format_label
from onward.analysis.tools.exchanges import Exchange, ToolResult
from onward.analysis.tools.files import paths_edited, paths_read
from onward.analysis.tools.results import ResultKind, classify_result, output_without_handles
from onward.history.memo import memoize

MAX_COMMAND_CHARACTERS = 160
# A one-line command that may have had a side effect gets more, because its amounts and ids matter.
MAX_SIDE_EFFECT_COMMAND_CHARACTERS = 400
MAX_VALUE_CHARACTERS = 80
MAX_FIELDS_CHARACTERS = 300
# More fields than characters could never be shown.
MAX_FIELDS = MAX_FIELDS_CHARACTERS
MAX_OUTCOME_CHARACTERS = 200
# An edit's result is quoted up to the first line break after this many characters.
MIN_RECEIPT_CHARACTERS = 40
# A word is quoted whole up to this length, and a URL up to the next. A longer word is data, and may be cut.
MAX_WORD_CHARACTERS = 300
MAX_URL_CHARACTERS = 2000
# So much at each end of a long output is read. It has to hold a whole URL.
OUTPUT_END_CHARACTERS = MAX_URL_CHARACTERS
# The longest value that counts as a mode, such as "insert" or "append".
MAX_MODE_CHARACTERS = 20
# A longer number in a field's path is an object's key, and not a list index.
MAX_LIST_INDEX_DIGITS = 3

LINE_BREAK = " ⏎ "
ELLIPSIS = " …"

# Colour codes and horizontal rules.
_DECORATION = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]|(?<!\S)[=_*─-]{8,}(?!\S)")
_NUMBERED_LINE = re.compile(r"\n *\d+[\t→]")
# A URL, an amount, an id or an address.
_FIGURE = re.compile(r"://|\d\d|\d[.,]\d|[$€£¥]\d|\w@\w")
_VERDICT_KEY = re.compile(r"(?i)status|state|error|reason|result|success|^ok$|outcome|message|code")
_MODE_KEY = re.compile(r"(?i)^command$|mode|encoding")
# An argument that says how a command was run.
_RUN_OPTION_KEY = re.compile(r"(?i)sandbox|escalat|background")
# The arguments that can label a sub-agent's task, in order of preference: its name, its prompt, and the agent's type.
_AGENT_LABEL_KEYS = (
    *("description", "task_name"),
    *("message", "prompt", "task", "tasks"),
    *("subagent_type", "agent_type", "agent_name"),
)
_PLEASANTRY = re.compile(
    r"(?i)(?:perfect|great|excellent|good|ok(?:ay)?|done)[!.]|(?:now )?(?:I (?:now )?have|let me) "
)


class CallLine(NamedTuple):
    """The pieces of an exchange's one-line description.

    Attributes:
        call: The tool's name and arguments.
        verdict: "exit N" or "error" if the harness reported a failure, and otherwise empty.
        outcome: What the line quotes of the result.
        has_whole_result: Whether `outcome` holds all that the result says.
    """

    call: str
    verdict: str
    outcome: str
    has_whole_result: bool

    @property
    def text(self) -> str:
        """The whole line."""
        return join_nonempty(" -> ", [self.call, join_nonempty(": ", [self.verdict, self.outcome])])

    def without_outcome(self) -> CallLine:
        """Return the line without its quote of the result, for a place where the result follows anyway."""
        return self._replace(outcome="")


@memoize
def build_call_line(exchange: Exchange) -> CallLine:
    """Describe a tool call and its result in one line, without secrets."""
    outcome, has_whole_result = _describe_outcome(exchange)
    tool_call = join_nonempty(" ", [format_label(exchange.call.name), _describe_arguments(exchange, outcome)])
    return CallLine(tool_call, _describe_verdict(exchange.result), outcome, has_whole_result)


def abbreviate(text: str, max_characters: int) -> str:
    """Return the start of a text on one line. The cut comes at about `max_characters`, after a whole word or URL."""
    text = _join_lines(text[: max_characters + 2 * MAX_URL_CHARACTERS])
    if len(text) <= max_characters:
        return text
    word_start = text.rfind(" ", 0, max_characters) + 1
    word = text[word_start:].partition(" ")[0]
    max_word_length = MAX_URL_CHARACTERS if "://" in word else MAX_WORD_CHARACTERS
    end = word_start + len(word)
    if len(word) > max_word_length:
        end = max(max_characters, word_start + MAX_VALUE_CHARACTERS // 2)
    if end >= len(text):
        return text
    return text[:end].removesuffix(LINE_BREAK.rstrip()) + ELLIPSIS


def strip_pleasantry(report: str) -> str:
    """Return a sub-agent's report without a short opening paragraph such as "Perfect! Now I can answer"."""
    opening, _, rest = report.partition("\n\n")
    if len(opening) <= MAX_OUTCOME_CHARACTERS < len(rest) and _PLEASANTRY.match(opening):
        return rest.lstrip("-\n")
    return report


def sub_agent_label(arguments: Arguments) -> str:
    """Return the name that a tool call gives its sub-agent's task, or else the first words of the prompt."""
    label = first_string(arguments, _AGENT_LABEL_KEYS)
    return abbreviate(redact(label[:MAX_SCANNED_CHARACTERS]), MAX_VALUE_CHARACTERS)


def _join_lines(text: str) -> str:
    return LINE_BREAK.join(line.strip() for line in text.splitlines() if line.strip())


def _describe_verdict(result: ToolResult) -> str:
    if result.exit_status:
        return f"exit {result.exit_status}"
    return "error" if result.is_flagged else ""


def _describe_arguments(exchange: Exchange, outcome: str) -> str:
    if paths := paths_edited(exchange):
        if all(path in outcome for path in paths):  # Most results of an edit repeat the path.
            return _describe_file_arguments(exchange, [])
        return _describe_file_arguments(exchange, paths)
    if exchange.command:
        return _describe_command(exchange)
    if paths := paths_read(exchange):
        return _describe_file_arguments(exchange, paths)
    if exchange.spec.kind is ToolKind.AGENT:
        return sub_agent_label(exchange.call.arguments)
    if exchange.spec.kind is ToolKind.TODO:
        return ""
    description, _ = _describe_fields(exchange.call.arguments)
    return description


def _describe_file_arguments(exchange: Exchange, paths: list[str]) -> str:
    """Return the paths, with the options that change what was read or written."""
    options = [f"{key}={value}" for key, value in exchange.call.arguments.items() if _is_file_option(key, value)]
    return abbreviate(redact(" ".join([*paths, *options])), MAX_FIELDS_CHARACTERS)


def _is_file_option(key: str, value: object) -> bool:
    """Return whether an argument is a mode, a range of lines, a number or a flag that is set."""
    if isinstance(value, str):
        return len(value) <= MAX_MODE_CHARACTERS and bool(_MODE_KEY.search(key))
    if isinstance(value, list):
        return bool(value) and all(type(item) is int for item in value)
    return isinstance(value, int) and value is not False


def _describe_command(exchange: Exchange) -> str:
    script = redact(exchange.command).strip()
    may_have_side_effect = classify_result(exchange) is ResultKind.IRREPLACEABLE
    is_one_line = "\n" not in script.replace("\\\n", "")
    max_characters = MAX_COMMAND_CHARACTERS
    if may_have_side_effect and is_one_line:
        max_characters = MAX_SIDE_EFFECT_COMMAND_CHARACTERS
    if leading_cd := LEADING_CD.match(script):
        max_characters += leading_cd.end()

    prefix = ""
    if may_have_side_effect and exchange.directory:
        prefix += f"(in {abbreviate(redact(exchange.directory), MAX_FIELDS_CHARACTERS)}) "
    options = [f"{key}={value}" for key, value in exchange.call.arguments.items() if _is_run_option(key, value)]
    if options:
        prefix += f"({abbreviate(' '.join(options), MAX_VALUE_CHARACTERS)}) "
    return prefix + abbreviate(script, max_characters)


def _is_run_option(key: str, value: object) -> bool:
    is_flag_or_name = value is True or (isinstance(value, str) and value.isidentifier())
    return is_flag_or_name and bool(_RUN_OPTION_KEY.search(key))


def _describe_outcome(exchange: Exchange) -> tuple[str, bool]:
    """Return what the line quotes of the result, and whether that is all of the result."""
    tool_kind = exchange.spec.kind
    result_kind = classify_result(exchange)
    output = output_without_handles(exchange)
    is_short = len(output) <= MAX_OUTCOME_CHARACTERS
    if not exchange.result.failed:
        if tool_kind is ToolKind.TODO:
            return "", True
        if (result_kind is ResultKind.FILE and output) or (result_kind is ResultKind.SEARCH and not is_short):
            return "", False
    if not output:
        return "no output", True
    if output.startswith(("{", "[")) and len(output) <= MAX_SCANNED_CHARACTERS:
        with contextlib.suppress(ValueError, RecursionError):
            # Decimals stay text, so that an amount such as 12.50 is quoted as it was written.
            description, is_complete = _describe_fields(json.loads(output, parse_float=str), with_nulls=True)
            return description or abbreviate(output, MAX_OUTCOME_CHARACTERS), is_complete
    if is_short:
        return _join_lines(output), True
    return _describe_long_output(exchange, output), False


def _describe_long_output(exchange: Exchange, output: str) -> str:
    tool_kind = exchange.spec.kind
    if tool_kind is ToolKind.EDIT and _NUMBERED_LINE.search(output[-MAX_OUTCOME_CHARACTERS:]):
        # The result ends with the saved file, so only the receipt before that is quoted.
        receipt_end = output.find("\n", MIN_RECEIPT_CHARACTERS)
        receipt = output[:receipt_end] if receipt_end > 0 else output
        return abbreviate(receipt, MAX_OUTCOME_CHARACTERS).removesuffix(ELLIPSIS) + ELLIPSIS
    if tool_kind is ToolKind.AGENT and not exchange.result.failed:
        return abbreviate(strip_pleasantry(output), MAX_OUTCOME_CHARACTERS)
    if tool_kind is ToolKind.FETCH and not exchange.result.failed:
        return abbreviate(output, MAX_OUTCOME_CHARACTERS)
    is_log_with_status = classify_result(exchange) is ResultKind.LOG and exchange.result.exit_status is not None
    return _describe_ends(output, with_first_line=not is_log_with_status)


def _describe_ends(output: str, with_first_line: bool) -> str:
    """Return the end of an output, where a program says how it went, and its first line, where a harness may."""
    ending = _join_lines(_DECORATION.sub("", output[-OUTPUT_END_CHARACTERS:]))
    is_ending_whole = len(output) <= OUTPUT_END_CHARACTERS
    if is_ending_whole and len(ending) <= MAX_OUTCOME_CHARACTERS:
        return ending

    end = _last_words(ending)
    line_count = output.count("\n") + 1
    marker = f"[… {line_count} lines in all …]" if line_count > 1 else "…"
    if not with_first_line:
        return f"{marker} {end}"

    first_line = _DECORATION.sub("", output[:OUTPUT_END_CHARACTERS]).strip().partition("\n")[0]
    start = abbreviate(first_line, MAX_VALUE_CHARACTERS).removesuffix(ELLIPSIS)
    if is_ending_whole and len(start) + len(end) >= len(ending) - len(LINE_BREAK):
        return ending
    return f"{start} {marker} {end}"


def _last_words(text: str) -> str:
    """Return about MAX_OUTCOME_CHARACTERS from the end of a text, from the start of a line or else of a word."""
    cut = max(0, len(text) - MAX_OUTCOME_CHARACTERS)
    line_break = text.find(LINE_BREAK, cut)
    if line_break >= 0:
        return text[line_break + len(LINE_BREAK) :]
    word_start = text.rfind(" ", 0, cut) + 1
    is_data = cut - word_start > MAX_WORD_CHARACTERS and "://" not in text[word_start:cut]
    return text[cut:] if is_data else text[word_start:]


def _describe_fields(data: object, with_nulls: bool = False) -> tuple[str, bool]:
    """Return a JSON value as `path=value` pairs in their own order, and whether those hold all of the value."""
    fields = [(path, value) for path, value in _flatten_fields(data) if with_nulls or value != "null"]
    shown: dict[int, str] = {}
    remaining = MAX_FIELDS_CHARACTERS
    for index in sorted(range(len(fields)), key=lambda index: _field_priority(*fields[index])):
        if remaining <= 0:
            break
        path, value = fields[index]
        if value.startswith('"'):
            value = f"'{value}'"
        max_characters = max(MAX_VALUE_CHARACTERS, MAX_FIELDS_CHARACTERS // len(fields))
        shown[index] = abbreviate(redact_field(path, value), max_characters)
        remaining -= len(shown[index])

    pairs = [shown[index] for index in sorted(shown)]
    if len(pairs) < len(fields):
        return " ".join([*pairs, "(and more fields)"]), False
    is_complete = len(fields) < MAX_FIELDS and not any(pair.endswith(ELLIPSIS) for pair in pairs)
    return " ".join(pairs), is_complete


def _field_priority(path: str, value: str) -> tuple[int, list[int], bool, bool]:
    """Return the sort key by which fields get space.

    Shallow fields come first, and one item of a list is finished before the next. Among equals, verdicts come first,
    then figures, then the rest.
    """
    keys = path.split(".")
    list_indices = [int(key) for key in keys if key.isdecimal() and len(key) <= MAX_LIST_INDEX_DIGITS]
    return len(keys), list_indices, not _VERDICT_KEY.search(path), not _FIGURE.search(value[:MAX_VALUE_CHARACTERS])


def _flatten_fields(data: object) -> Iterator[tuple[str, str]]:
    """Yield the path and text of at most MAX_FIELDS scalars or lists of scalars, the shallowest first."""
    queue: list[tuple[str, object]] = [("", data)]
    for path, value in queue:
        if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
            yield path, f"[{', '.join(map(str, value))}]"
        elif isinstance(value, dict | list):
            queue += child_values(path, value)[: MAX_FIELDS - len(queue)]
        elif not isinstance(value, str):
            yield path, json.dumps(value)
        elif value:
            yield path, value
