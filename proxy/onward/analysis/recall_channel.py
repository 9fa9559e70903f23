"""How a view points to a message of the history: `@42` is the 42nd after the leading system messages."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from onward.agents import MERGED_PROFILE
from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.tools.arguments import Arguments, name_words, strings, takes_command
from onward.analysis.tools.exchanges import Exchange, exchanges, per_exchange, reported
from onward.analysis.tools.shell import ECHOES, CommandKind, simple_commands
from onward.history.message import Message


def format_reference(index: int) -> str:
    return f"@{index + 1}"


def index_of(number: int) -> int:
    return number - 1


# How the model asks for what has left its view, without any tool being injected.
#
# It runs `echo onward-recall ...` in a shell that the client offers, or calls a tool whose name ends in
# `onward_recall`. The client records the step, and on its next call Onward shows the answer in place of the result.

RECALL_COMMAND, RECALL_TOOL = "onward-recall", "onward_recall"
SHELL_WORDS = frozenset({"bash", "shell", "powershell"})  # in the name of a tool that is given commands
RECENT_MESSAGES = 200  # looked through for proof that the agent runs commands
_ECHO = re.compile(rf"(?:-[neE]+ |%s\S* )?{RECALL_COMMAND}:?(?: (.*?))?(?:\\n)?", re.S)
_IN_CODE = re.compile(
    rf"""{RECALL_TOOL}["'\]]{{0,2}}\(\s*\{{?\s*(?:["']?query["']?\s*[:=]\s*)?(["'`])((?:(?!\1)[^\\]|\\.){{0,2000}}+)\1"""
)
_TOOL_NAME = re.compile(rf"[\w.:/-]{{0,80}}{RECALL_TOOL}")
_REFERENCES = re.compile(r"@\d+(?:[\s,]+@\d+){1,7}")


@dataclass(frozen=True, slots=True)
class RecallChannel:
    tool: str = ""  # the recall tool's name; empty for the shell

    def asking(self, query: str) -> str:
        """What the model must do to ask this, in words that follow "Use"."""
        return f'`{self.tool}` with the query "{query}"' if self.tool else f'`echo {RECALL_COMMAND} "{query}"`'


def find_recall_channel(transcript: AnalyzedHistory) -> RecallChannel | None:
    """How this agent's model can ask: by a recall tool, else by a shell. None if the request shows neither."""
    if tool := next((name for name in transcript.tool_names if name.endswith(RECALL_TOOL)), None):
        return RecallChannel(tool)
    if any(_is_known_shell(transcript, name) for name in transcript.tool_names):
        return RecallChannel()
    for each in reversed(exchanges(transcript, len(transcript.history) - RECENT_MESSAGES)):
        is_offered = each.call.id is None or each.call.name in transcript.tool_names
        if is_offered and (queries(each) or _ran_in_shell(each)):
            return way_of(each) if queries(each) else RecallChannel()
    return None


def _is_known_shell(transcript: AnalyzedHistory, name: str) -> bool:
    """Return whether the agent's profile or the settings name this tool as a shell, and its schema agrees."""
    shape = transcript.profile.tools.get(name)
    if shape is None or shape.kind is not ToolKind.RUN or shape.is_guess:
        return False
    parameters = transcript.tool_parameters.get(name)
    return not parameters or takes_command(shape, parameters)


def _ran_in_shell(exchange: Exchange) -> bool:
    """A tool that only seems to be a shell must never be sent an `echo`: it might drive a machine."""
    if not exchange.command or (exchange.result.flagged and exchange.result.status is None):
        return False
    if not exchange.shape.is_guess or name_words(exchange.call.name) & SHELL_WORDS:
        return True
    has_status = reported(MERGED_PROFILE.markers.exit_statuses, exchange.result.text) is not None
    return has_status or exchange.command_kind <= CommandKind.READ


def cited(transcript: AnalyzedHistory, index: int, form: str = "{}") -> str:
    """A message's reference in `form`. Empty for an agent that has no way back, to which it would mean nothing."""
    return form.format(format_reference(index)) if transcript.once(find_recall_channel) else ""


def may_ask(message: Message) -> bool:
    """Whether an assistant message might ask for a recall. It runs on every call, so it parses nothing."""
    return any(
        RECALL_COMMAND in part.text or RECALL_TOOL in part.text or part.name.endswith(RECALL_TOOL)
        for part in message.parts
    )


def queries(exchange: Exchange) -> list[str]:
    """What the model's own call asks. Text in a result never asks anything."""
    asked = _asked(exchange)
    return [
        each for query in asked for each in (re.findall(r"@\d+", query) if _REFERENCES.fullmatch(query) else [query])
    ]


def way_of(exchange: Exchange) -> RecallChannel:
    """The way by which a call has asked, which is known to work."""
    if exchange.call.name.endswith(RECALL_TOOL):
        return RecallChannel(exchange.call.name)
    return RecallChannel() if RECALL_COMMAND in exchange.command else RecallChannel(RECALL_TOOL)


@per_exchange
def _asked(exchange: Exchange) -> list[str]:
    arguments = exchange.call.arguments
    if exchange.call.name.endswith(RECALL_TOOL):
        return strings(arguments.get("query", next(iter(arguments.values()), None))) or [""]
    if exchange.shape.kind is not ToolKind.SEARCH and (passed := list(_passed_on(arguments))):
        return passed
    code = next((text for key in ("input", "code") if isinstance(text := arguments.get(key), str)), "")
    called = [found[2] for found in _IN_CODE.finditer(code)] if exchange.shape.kind is not ToolKind.EDIT else []
    if RECALL_COMMAND not in exchange.command:
        return called
    return called + [found[1] or "" for found in map(_as_recall, simple_commands(exchange.command)) if found]


def only_asks(exchange: Exchange) -> bool:
    """Return whether a call did nothing but ask, so that its own output may be replaced by the answer."""
    return all(words[0] == "cd" or _as_recall(words) for words in simple_commands(exchange.command))


def _as_recall(words: list[str]) -> re.Match[str] | None:
    """Match the words of one command against the recall command. A model may drop the `echo`."""
    if any(word.startswith(">") for word in words):
        return None
    return _ECHO.fullmatch(" ".join(words[1:] if words[0] in ECHOES else words))


def _passed_on(arguments: Arguments) -> Iterator[str]:
    """The queries that a wrapper hands to the tool, which it names as a value somewhere in its arguments."""
    values: list[tuple[object, bool]] = [(arguments, False)]
    for value, is_ours in values:
        if is_ours and isinstance(value, str) and value.startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):
                values.append((json.loads(value), True))
        elif isinstance(value, list):
            values += [(each, is_ours) for each in value]
        elif isinstance(value, dict):
            others = [each for key, each in value.items() if key != "query"]
            is_named = is_ours or any(isinstance(each, str) and _TOOL_NAME.fullmatch(each) for each in others)
            yield from strings(value.get("query")) if is_named else ()
            values += [(each, is_named) for each in others]
