"""A call in one line: the tool, its telling arguments and its outcome. The line only quotes; it never concludes."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from onward.agents.tools import Does
from onward.transcript.exchanges import Exchange, per_exchange
from onward.transcript.file_events import has_failed_to_edit, is_understood
from onward.transcript.file_text import unwrapped
from onward.transcript.results import Nature, nature
from onward.transcript.secrets import redact, redact_field
from onward.transcript.text import SIFTED_CHARACTERS, ends
from onward.transcript.tool_calls import one_line, paths

# In characters. A line is about 30 tokens, and up to 150 for a call with many arguments and a detailed answer.
COMMAND, VALUE, FIELDS, OUTCOME, REASON = 160, 80, 300, 200, 120
LONGEST_WORD, LONGEST_URL = 80, 1000  # a longer one is data
MOST_REASONS = 3  # lines of one failure
SEARCHED = 4000  # characters at the end of an output, for those lines; and of a value, for its figures
_CD = re.compile(r"""\Acd ["']?[^\n&;]{1,300}?(/[^/\n&;"']{1,60})["']? ?(&&|;|\n)""")
_URL, _BREAK = re.compile("://"), re.compile(r"\n\s*")
_WORD, _WITH_SPACES = re.compile(r"\S+"), re.compile(r"\S+(?: +(?= ))?")  # in a command, their number may matter
_DECORATION = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]|[=_*─-]{8,}")
_FIGURE = re.compile(r"://|\d\d|\d[.,]\d|[$€£¥]\d|\w@\w")
_STATED = re.compile(
    r"\w(?:Error|Exception): |\berror(?: TS\d+|\[\w+\])?: |^(?:--- )?FAIL\b|\bFAILED\b|\b[1-9]\d* failed|^fatal: "
)
_HINTED = re.compile(r"(?i)\berror\b|\bfail|not found|no such|denied|timed out|cannot")
_STATUS_LINE = re.compile(r"(?i)^\W{0,2}(?:exit code:?|command exited with code) -?\d+\W{0,2}$\n?", re.M)
_VERDICT_KEY = re.compile(r"(?i)status|state|error|reason|result|success|^ok$|outcome|message|code")


class CallLine(NamedTuple):
    call: str
    verdict: str  # the harness's, if it says that the call failed
    outcome: str
    has_all: bool  # of the result

    @property
    def text(self) -> str:
        return " -> ".join(filter(None, [self.call, ": ".join(filter(None, [self.verdict, self.outcome]))]))


@per_exchange
def output_of(exchange: Exchange) -> str:
    """Its result without secrets and without the harness's wrapping."""
    text = unwrapped(redact(ends(exchange.result.text, 2 * SIFTED_CHARACTERS))).strip()
    return _STATUS_LINE.sub("", text).strip() if exchange.command and exchange.result.status is not None else text


@per_exchange
def call_line(exchange: Exchange) -> CallLine:
    outcome, has_all = _outcome(exchange)
    call = " ".join(filter(None, [one_line(exchange.call.name), _arguments(exchange)]))
    result = exchange.result
    verdict = f"exit {result.status}" if exchange.command and result.status else "error" if result.flagged else ""
    return CallLine(call, verdict, outcome, has_all)


def reasons(output: str) -> str:
    """The lines in which an output says what went wrong."""
    lines = _DECORATION.sub("", output[-SEARCHED:]).splitlines()
    stated = list(dict.fromkeys(one_line(line, REASON) for line in lines if _STATED.search(line)))
    hinted = [one_line(line, REASON) for line in lines if _HINTED.search(line)][-1:]
    more = [f"and {len(stated) - MOST_REASONS} more"] if len(stated) > MOST_REASONS else []
    return "; ".join([*(stated[-MOST_REASONS:] or hinted), *more])


def brief(text: str, characters: int, figure: re.Pattern[str] = _FIGURE, word: re.Pattern[str] = _WORD) -> str:
    """The start of a text in whole words, and from the rest as much again of its amounts, ids and URLs."""
    words, kept, left = word.findall(text, 0, SEARCHED), list[str](), characters
    is_cut = len(text) > SEARCHED
    for each in words[: -1 if is_cut and len(words) > 1 else None]:
        is_data = len(each) > (LONGEST_URL if "://" in each else LONGEST_WORD + characters)
        if left > 0 or (left > -characters and figure.search(each) and not is_data):
            kept.append(each[:LONGEST_WORD] + "…" if is_data else each)
            left -= len(kept[-1]) + 1
        elif kept[-1] != "…":
            kept.append("…")
    return " ".join([*kept, "…"] if is_cut and kept[-1:] != ["…"] else kept)


def _arguments(exchange: Exchange) -> str:
    shape, arguments = exchange.shape, exchange.call.arguments
    if exchange.command:
        return _command(exchange)
    if shape.does in (Does.READ, Does.EDIT) and is_understood(exchange) and (named := paths(shape, arguments)):
        lines = (f"{key}={value}" for key, value in arguments.items() if type(value) is int)
        return brief(redact(" ".join([*named, *lines])), FIELDS)
    return "" if shape.does is Does.TODO else _fields(arguments)[0]


def _command(exchange: Exchange) -> str:
    """One that may have had a side effect keeps its whole directory, and its figures."""
    script = redact(exchange.command).strip()
    if nature(exchange) is not Nature.IRREPLACEABLE:
        return brief(_BREAK.sub(" ⏎ ", _CD.sub(r"cd …\1 \2", script)), COMMAND, _URL, _WITH_SPACES)
    place = f"(in {brief(exchange.directory, FIELDS)}) " if exchange.directory else ""
    return place + brief(_BREAK.sub(" ⏎ ", script), COMMAND, word=_WITH_SPACES)


def _outcome(exchange: Exchange) -> tuple[str, bool]:
    does, result, kind = exchange.shape.does, exchange.result, nature(exchange)
    has_failed = has_failed_to_edit(result) if does is Does.EDIT else result.failed
    is_routine = does in (Does.EDIT, Does.TODO) and kind is Nature.LOG
    is_long_look = kind in (Nature.FILE, Nature.LOOK) and (kind is Nature.FILE or len(result.text) > OUTCOME)
    if not has_failed and (is_routine or is_long_look):
        return "", is_routine
    output = output_of(exchange)
    told, has_all = _of_command(output, kind, has_failed) if exchange.command else _of_answer(output)
    return told or "no output", has_all


def _of_command(output: str, kind: Nature, has_failed: bool) -> tuple[str, bool]:
    if len(output) <= OUTCOME:
        return " ⏎ ".join(" ".join(line.split()) for line in output.splitlines() if line.strip()), True
    first = output[:SEARCHED].splitlines()[0] if kind is Nature.IRREPLACEABLE and not has_failed else ""
    last = brief(_DECORATION.sub("", output[-SEARCHED:]).strip().rpartition("\n")[2], VALUE)
    why = reasons(output) if has_failed or _STATED.search(output[-SEARCHED:]) else ""
    return " … ".join([brief(first, VALUE), *filter(None, [why, "" if last in why else last])]).strip(), False


def _of_answer(output: str) -> tuple[str, bool]:
    if output.startswith(("{", "[")) and len(output) <= SIFTED_CHARACTERS:
        with contextlib.suppress(ValueError, RecursionError):
            told, has_all = _fields(json.loads(output))
            return told or brief(output, OUTCOME), has_all
    told = brief(output, OUTCOME)
    if told.endswith("…") and len(output) <= SEARCHED:  # a verdict often comes last
        return f"{told} {' '.join(output[-VALUE // 2 :].split()[1:])}".strip(), False
    return told, not told.endswith("…") and "… " not in told


def _fields(data: object) -> tuple[str, bool]:
    """As `key=value`, and whether that is all. Verdicts get their space first, then figures, then the rest."""
    leaves = list(_leaves(data))
    ranks = [(not _VERDICT_KEY.search(key), not _FIGURE.search(value[:VALUE])) for key, value in leaves]
    kept, left, has_all = dict[int, str](), FIELDS, len(leaves) < FIELDS
    for at in sorted(range(len(leaves)), key=lambda at: (leaves[at][0].count("."), ranks[at])):
        if left <= 0:
            return " ".join([*(kept[each] for each in sorted(kept)), "…"]), False
        key, value = leaves[at]
        whole = redact_field(key, value)
        kept[at] = brief(whole, max(VALUE, FIELDS // len(leaves)))
        left, has_all = left - len(kept[at]), has_all and kept[at].split() == whole.split()
    return " ".join(kept[each] for each in sorted(kept)), has_all


def _leaves(data: object) -> Iterator[tuple[str, str]]:
    """The shallowest first, and no more than could be shown."""
    waiting: list[tuple[str, object]] = [("", data)]
    for path, value in waiting:
        if isinstance(value, list) and not any(isinstance(each, dict | list) for each in value):
            yield path, f"[{', '.join(map(str, value))}]"
        elif isinstance(value, dict | list):
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [(f"{path}.{key}" if path else str(key), each) for key, each in inner][: FIELDS - len(waiting)]
        elif value is not None and value != "":
            yield path, value if isinstance(value, str) else json.dumps(value)
