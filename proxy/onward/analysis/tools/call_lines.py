"""A call in one line: the tool, its arguments and its outcome. The line only quotes; it never concludes."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from onward.agents.tools import ToolKind
from onward.analysis.text.secrets import redact, redact_field
from onward.analysis.text.truncation import SIFTED_CHARACTERS
from onward.analysis.tools.arguments import Arguments, first_string, one_line
from onward.analysis.tools.exchanges import Exchange, per_exchange
from onward.analysis.tools.files import paths_edited, paths_read
from onward.analysis.tools.results import ResultKind, nature, past_output

# Limits in characters. A line is about 30 tokens, and up to 150 for a call with many arguments and a detailed result.
COMMAND_CHARACTERS = 160
SIDE_EFFECT_CHARACTERS = 400  # for a one-line command that may have had a side effect, whose amounts and ids matter
VALUE_CHARACTERS = 80
FIELDS_CHARACTERS = 300
OUTCOME_CHARACTERS = 200
RECEIPT_CHARACTERS = 40  # an edit's answer is quoted up to the first line break after so many
MAX_WORD_CHARACTERS = 300  # a longer word is data, and may be cut
MAX_URL_CHARACTERS = 2000
SHORT_ARGUMENT_CHARACTERS = 20  # a mode such as "insert" or "append"

LINE_BREAK = " ⏎ "
_LEADING_CD = re.compile(r"cd [^\n&;]{1,300}(?:&&|;|\n)")
_DECORATION = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]|(?<!\S)[=_*─-]{8,}(?!\S)")
_NUMBERED_LINE = re.compile(r"\n *\d+[\t→]")
_FIGURE = re.compile(r"://|\d\d|\d[.,]\d|[$€£¥]\d|\w@\w")
_VERDICT_KEY = re.compile(r"(?i)status|state|error|reason|result|success|^ok$|outcome|message|code")
_MODE_KEY = re.compile(r"(?i)^command$|mode|encoding")
_PERMISSION_KEY = re.compile(r"(?i)sandbox|escalat|background")  # says how a command was run
_AGENT_LABEL_KEYS = ("description", "task_name", "subagent_type", "agent_type", "agent_name")
_PLEASANTRY = re.compile(
    r"(?i)(?:perfect|great|excellent|good|ok(?:ay)?|done)[!.]|(?:now )?(?:I (?:now )?have|let me) "
)


class CallLine(NamedTuple):
    call: str
    verdict: str  # the harness's, if it reports that the call failed
    outcome: str
    has_all: bool  # of the result

    @property
    def text(self) -> str:
        return " -> ".join(filter(None, [self.call, ": ".join(filter(None, [self.verdict, self.outcome]))]))


@per_exchange
def call_line(exchange: Exchange) -> CallLine:
    """Describe a call and its result in one line, without secrets."""
    outcome, has_all = _outcome(exchange)
    edited = paths_edited(exchange)
    named = [] if edited and all(path in outcome for path in edited) else edited  # most receipts repeat the path
    arguments = _file_arguments(exchange, named) if edited else _arguments(exchange)
    call = " ".join(filter(None, [one_line(exchange.call.name), arguments]))
    return CallLine(call, _verdict(exchange), outcome, has_all)


def brief(text: str, characters: int) -> str:
    """Return the start of a text on one line. It is cut once, after a whole word or URL."""
    text = _on_one_line(text[: characters + 2 * MAX_URL_CHARACTERS])
    if len(text) <= characters:
        return text
    start = text.rfind(" ", 0, characters) + 1
    word = text[start:].partition(" ")[0]
    is_data = len(word) > (MAX_URL_CHARACTERS if "://" in word else MAX_WORD_CHARACTERS)
    end = max(characters, start + VALUE_CHARACTERS // 2) if is_data else start + len(word)
    return text if end >= len(text) else f"{text[:end].removesuffix(LINE_BREAK.rstrip())} …"


def findings(report: str) -> str:
    """Return a sub-agent's report without a short opening paragraph such as "Perfect! Now I can answer"."""
    opening, _, rest = report.partition("\n\n")
    is_pleasantry = len(opening) <= OUTCOME_CHARACTERS and _PLEASANTRY.match(opening)
    return rest.lstrip("-\n") if is_pleasantry and len(rest) > OUTCOME_CHARACTERS else report


def _on_one_line(text: str) -> str:
    return LINE_BREAK.join(line.strip() for line in text.splitlines() if line.strip())


def _verdict(exchange: Exchange) -> str:
    result = exchange.result
    if result.status:
        return f"exit {result.status}"
    return "error" if result.flagged else ""


def _arguments(exchange: Exchange) -> str:
    does, arguments = exchange.shape.kind, exchange.call.arguments
    if exchange.command:
        return _command(exchange)
    if named := paths_read(exchange):
        return _file_arguments(exchange, named)
    if does is ToolKind.AGENT:
        return agent_label(arguments)
    return "" if does is ToolKind.TODO else _fields(arguments)[0]


def agent_label(arguments: Arguments) -> str:
    """Return the name that a call gives its sub-agent's task, or else the first words of the prompt."""
    prompt = first_string(arguments, ("message", "prompt", "task", "tasks"))
    label = first_string(arguments, _AGENT_LABEL_KEYS[:2]) or prompt or first_string(arguments, _AGENT_LABEL_KEYS)
    return brief(redact(label[:SIFTED_CHARACTERS]), VALUE_CHARACTERS)


def _file_arguments(exchange: Exchange, named: list[str]) -> str:
    """Return the paths, with the options that change what was read or written."""
    options = []
    for key, value in exchange.call.arguments.items():
        is_mode = isinstance(value, str) and _MODE_KEY.search(key) and len(value) <= SHORT_ARGUMENT_CHARACTERS
        is_range = isinstance(value, list) and value and all(type(each) is int for each in value)
        if is_mode or is_range or (isinstance(value, int) and value is not False):
            options.append(f"{key}={value}")
    return brief(redact(" ".join([*named, *options])), FIELDS_CHARACTERS)


def _command(exchange: Exchange) -> str:
    script = redact(exchange.command).strip()
    has_side_effect = nature(exchange) is ResultKind.IRREPLACEABLE
    is_one_line = "\n" not in script.replace("\\\n", "")
    characters = SIDE_EFFECT_CHARACTERS if has_side_effect and is_one_line else COMMAND_CHARACTERS
    if change_of_directory := _LEADING_CD.match(script):
        characters += change_of_directory.end()
    place = (
        f"(in {brief(redact(exchange.directory), FIELDS_CHARACTERS)}) "
        if has_side_effect and exchange.directory
        else ""
    )
    options = [
        f"{key}={value}"
        for key, value in exchange.call.arguments.items()
        if _PERMISSION_KEY.search(key) and (value is True or (isinstance(value, str) and value.isidentifier()))
    ]
    return place + (f"({brief(' '.join(options), VALUE_CHARACTERS)}) " if options else "") + brief(script, characters)


def _outcome(exchange: Exchange) -> tuple[str, bool]:
    """Return what the line quotes of the result, and whether that is all of it."""
    does, kind, output = exchange.shape.kind, nature(exchange), past_output(exchange)
    if not exchange.result.failed:
        if does is ToolKind.TODO:
            return "", True
        if (kind is ResultKind.FILE and output) or (kind is ResultKind.LOOK and len(output) > OUTCOME_CHARACTERS):
            return "", False
    if not output:
        return "no output", True
    if output.startswith(("{", "[")) and len(output) <= SIFTED_CHARACTERS:
        with contextlib.suppress(ValueError, RecursionError):
            told, has_all = _fields(json.loads(output, parse_float=str), with_nulls=True)
            return told or brief(output, OUTCOME_CHARACTERS), has_all
    if len(output) <= OUTCOME_CHARACTERS:
        return _on_one_line(output), True
    if does is ToolKind.EDIT and _NUMBERED_LINE.search(output[-OUTCOME_CHARACTERS:]):  # it ends with the saved file
        end = output.find("\n", RECEIPT_CHARACTERS)
        return brief(output[:end] if end > 0 else output, OUTCOME_CHARACTERS).removesuffix(" …") + " …", False
    if does in (ToolKind.AGENT, ToolKind.FETCH) and not exchange.result.failed:
        return brief(findings(output) if does is ToolKind.AGENT else output, OUTCOME_CHARACTERS), False
    return _two_ends(output, with_start=kind is not ResultKind.LOG or exchange.result.status is None), False


def _two_ends(output: str, with_start: bool) -> str:
    """Return the end of an output, where a program says how it went, and its first line, where a harness may."""
    ending = _on_one_line(_DECORATION.sub("", output[-MAX_URL_CHARACTERS:]))
    if len(ending) <= OUTCOME_CHARACTERS and len(output) <= MAX_URL_CHARACTERS:
        return ending
    end = _last_words(ending)
    lines = output.count("\n") + 1
    cut = f"[… {lines} lines in all …]" if lines > 1 else "…"
    if not with_start:
        return f"{cut} {end}"
    first_line = _DECORATION.sub("", output[:MAX_URL_CHARACTERS]).strip().partition("\n")[0]
    start = brief(first_line, VALUE_CHARACTERS).removesuffix(" …")
    if len(output) <= MAX_URL_CHARACTERS and len(start) + len(end) >= len(ending) - len(LINE_BREAK):
        return ending
    return f"{start} {cut} {end}"


def _last_words(text: str) -> str:
    """Return about OUTCOME_CHARACTERS from the end of a text, from the start of a line or else of a word."""
    cut = max(0, len(text) - OUTCOME_CHARACTERS)
    if (line_break := text.find(LINE_BREAK, cut)) >= 0:
        return text[line_break + len(LINE_BREAK) :]
    start = text.rfind(" ", 0, cut) + 1
    is_data = cut - start > MAX_WORD_CHARACTERS and "://" not in text[start:cut]
    return text[cut if is_data else start :]


def _fields(data: object, with_nulls: bool = False) -> tuple[str, bool]:
    """As `key=value`, and whether that is all. Verdicts get their space first, then figures, then the rest."""
    leaves = [(key, value) for key, value in _leaves(data) if with_nulls or value != "null"]
    ranks = [(not _VERDICT_KEY.search(key), not _FIGURE.search(value[:VALUE_CHARACTERS])) for key, value in leaves]
    kept: dict[int, str] = {}
    left = FIELDS_CHARACTERS
    has_all = len(leaves) < FIELDS_CHARACTERS
    for at in sorted(
        range(len(leaves)), key=lambda at: (leaves[at][0].count("."), _positions(leaves[at][0]), ranks[at])
    ):
        if left <= 0:
            return " ".join([*(kept[each] for each in sorted(kept)), "(and more fields)"]), False
        key, value = leaves[at]
        whole = redact_field(key, f"'{value}'" if value.startswith('"') else value)
        kept[at] = brief(whole, max(VALUE_CHARACTERS, FIELDS_CHARACTERS // len(leaves)))
        left -= len(kept[at])
        has_all = has_all and not kept[at].endswith(" …")
    return " ".join(kept[each] for each in sorted(kept)), has_all


def _positions(path: str) -> list[int]:
    """Return the list indices in a path, so that one item of a list is finished before the next is begun."""
    return [int(key) for key in path.split(".") if key.isdecimal() and len(key) < 4]


def _leaves(data: object) -> Iterator[tuple[str, str]]:
    """The shallowest first, and no more than could be shown."""
    waiting: list[tuple[str, object]] = [("", data)]
    for path, value in waiting:
        if isinstance(value, list) and not any(isinstance(each, dict | list) for each in value):
            yield path, f"[{', '.join(map(str, value))}]"
        elif isinstance(value, dict | list):
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            children = [(f"{path}.{key}" if path else str(key), each) for key, each in inner]
            waiting += children[: FIELDS_CHARACTERS - len(waiting)]
        elif value != "":
            yield path, value if isinstance(value, str) else json.dumps(value)
