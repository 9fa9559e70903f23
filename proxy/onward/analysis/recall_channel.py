"""How a model asks for text that has left its view, without Onward adding a tool to the request.

The model runs `echo onward-recall ...` in a shell that the client already offers, or calls a tool whose name ends in
`onward_recall`. The client runs that tool call and records the step. On the client's next call, Onward shows its
answer in place of the tool result (see `compaction.recall`).

A query is either some words to search for, or a *reference*: `@42` is the 42nd message after the system messages.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from onward.agents import MERGED_PROFILE
from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.tools.arguments import Arguments, accepts_command, as_strings, tool_name_words
from onward.analysis.tools.exchanges import Exchange, find_harness_report, list_exchanges
from onward.analysis.tools.shell import ECHO_PROGRAMS, CommandKind, split_commands
from onward.history.memo import memoize
from onward.history.message import Message
from onward.json_codec import try_decode_json

RECALL_COMMAND = "onward-recall"
RECALL_TOOL = "onward_recall"
# A tool that is given commands, and has one of these words in its name, is a shell.
SHELL_NAME_WORDS = frozenset({"bash", "shell", "powershell"})
# So many of the newest messages are searched for proof that the agent runs shell commands.
SHELL_SEARCH_MESSAGES = 200

# The arguments of `echo` or `printf` in a recall command. The group is the query.
_RECALL_ARGUMENTS = re.compile(rf"(?:-[neE]+ |%s\S* )?{RECALL_COMMAND}:?(?: (.*?))?(?:\\n)?", re.S)
# A call of the recall tool in source code, for agents that call tools from a script. The second group is the query.
_RECALL_IN_CODE = re.compile(
    rf"""{RECALL_TOOL}["'\]]{{0,2}}\(\s*\{{?\s*(?:["']?query["']?\s*[:=]\s*)?"""
    r"""(["'`])((?:(?!\1)[^\\]|\\.){0,2000}+)\1"""
)
_RECALL_TOOL_NAME = re.compile(rf"[\w.:/-]{{0,80}}{RECALL_TOOL}")
_REFERENCE_LIST = re.compile(r"@\d+(?:[\s,]+@\d+){1,7}")


@dataclass(frozen=True, slots=True)
class RecallChannel:
    """The means by which a model can ask for a recall: the recall tool named `tool`, or a shell if that is empty."""

    tool: str = ""

    def describe_request(self, query: str) -> str:
        """Return what the model must do to ask this query, as words that can follow "Use"."""
        if self.tool:
            return f'`{self.tool}` with the query "{query}"'
        return f'`echo {RECALL_COMMAND} "{query}"`'


SHELL_CHANNEL = RecallChannel()


def format_reference(index: int) -> str:
    """Return the reference by which a view points to `messages[index]`."""
    return f"@{index + 1}"


def referenced_index(digits: str) -> int:
    """Return the index of the message that the digits of a reference point to."""
    return int(digits) - 1


def usable_reference(analysis: AnalyzedHistory, index: int, template: str = "{}") -> str:
    """Return a message's reference inside `template`, or "" if the model has no recall channel to use it with."""
    if find_recall_channel(analysis) is None:
        return ""
    return template.format(format_reference(index))


@memoize
def find_recall_channel(analysis: AnalyzedHistory) -> RecallChannel | None:
    """Return the recall tool if the agent has one, or else its shell. Return None if the request shows neither."""
    for name in analysis.tool_names:
        if name.endswith(RECALL_TOOL):
            return RecallChannel(name)
    if any(_is_known_shell(analysis, name) for name in analysis.tool_names):
        return SHELL_CHANNEL
    for exchange in reversed(list_exchanges(analysis, len(analysis.history) - SHELL_SEARCH_MESSAGES)):
        is_still_offered = exchange.call.is_written_as_text or exchange.call.name in analysis.tool_names
        if not is_still_offered:
            continue
        if recall_queries(exchange):
            return channel_used_by(exchange)
        if _ran_in_shell(exchange):
            return SHELL_CHANNEL
    return None


def channel_used_by(exchange: Exchange) -> RecallChannel:
    """Return the channel through which a tool call asked for a recall, which is therefore known to work."""
    if exchange.call.name.endswith(RECALL_TOOL):
        return RecallChannel(exchange.call.name)
    if RECALL_COMMAND in exchange.command:
        return SHELL_CHANNEL
    return RecallChannel(RECALL_TOOL)


def _is_known_shell(analysis: AnalyzedHistory, name: str) -> bool:
    """Return whether the agent's profile or the settings name this tool as a shell, and its schema agrees."""
    spec = analysis.profile.tools.get(name)
    if spec is None or spec.kind is not ToolKind.RUN or spec.is_guess:
        return False
    parameters = analysis.tool_parameters.get(name)
    return not parameters or accepts_command(spec, parameters)


def _ran_in_shell(exchange: Exchange) -> bool:
    """Return whether an exchange proves that its tool is a shell.

    A tool that only looks like a shell must never be sent an `echo`, because it might drive a machine.
    """
    was_rejected = exchange.result.is_flagged and exchange.result.exit_status is None
    if not exchange.command or was_rejected:
        return False
    if not exchange.spec.is_guess or tool_name_words(exchange.call.name) & SHELL_NAME_WORDS:
        return True
    has_exit_status = find_harness_report(MERGED_PROFILE.markers.exit_statuses, exchange.result.text) is not None
    return has_exit_status or exchange.command_kind <= CommandKind.READ


def may_request_recall(message: Message) -> bool:
    """Return whether an assistant message might ask for a recall. This runs on every call, so it parses nothing."""
    return any(
        RECALL_COMMAND in part.text or RECALL_TOOL in part.text or part.name.endswith(RECALL_TOOL)
        for part in message.parts
    )


@memoize
def recall_queries(exchange: Exchange) -> list[str]:
    """Return the queries that a tool call asks, with a list of references split up. A result's text never asks any."""
    if exchange.call.is_hosted:  # Its result cannot be replaced with an answer.
        return []
    queries: list[str] = []
    for query in _find_raw_queries(exchange):
        if _REFERENCE_LIST.fullmatch(query):
            queries += re.findall(r"@\d+", query)
        else:
            queries.append(query)
    return queries


def only_requests_recall(exchange: Exchange) -> bool:
    """Return whether a tool call did nothing but ask for a recall, so that the answer may replace its output."""
    return all(words[0] == "cd" or _match_recall_command(words) for words in split_commands(exchange.command))


def _find_raw_queries(exchange: Exchange) -> list[str]:
    arguments = exchange.call.arguments
    if exchange.call.name.endswith(RECALL_TOOL):
        first_value = next(iter(arguments.values()), None)
        return as_strings(arguments.get("query", first_value)) or [""]
    if exchange.spec.kind is not ToolKind.SEARCH:
        wrapped_queries = list(_find_wrapped_queries(arguments))
        if wrapped_queries:
            return wrapped_queries

    queries = []
    if exchange.spec.kind is not ToolKind.EDIT:
        queries += _find_queries_in_code(arguments)
    if RECALL_COMMAND in exchange.command:
        matches = map(_match_recall_command, split_commands(exchange.command))
        queries += [match[1] or "" for match in matches if match]
    return queries


def _find_queries_in_code(arguments: Arguments) -> list[str]:
    for key in ("input", "code"):
        code = arguments.get(key)
        if isinstance(code, str):
            return [match[2] for match in _RECALL_IN_CODE.finditer(code)]
    return []


def _match_recall_command(words: list[str]) -> re.Match[str] | None:
    """Match the words of one shell command against the recall command. A model may leave out the `echo`."""
    if any(word.startswith(">") for word in words):
        return None
    if words[0] in ECHO_PROGRAMS:
        words = words[1:]
    return _RECALL_ARGUMENTS.fullmatch(" ".join(words))


def _find_wrapped_queries(arguments: Arguments) -> Iterator[str]:
    """Yield the queries in a call of a wrapper tool, which names the recall tool as a value in its arguments."""
    # Each value is queued with whether an enclosing object has named the recall tool. The loop extends the queue.
    queue: list[tuple[object, bool]] = [(arguments, False)]
    for value, is_for_recall in queue:
        if is_for_recall and isinstance(value, str) and value.startswith("{"):
            queue.append((try_decode_json(value), True))
        elif isinstance(value, list):
            queue += [(item, is_for_recall) for item in value]
        elif isinstance(value, dict):
            other_values = [item for key, item in value.items() if key != "query"]
            names_tool = is_for_recall or any(map(_is_recall_tool_name, other_values))
            if names_tool:
                yield from as_strings(value.get("query"))
            queue += [(item, names_tool) for item in other_values]


def _is_recall_tool_name(value: object) -> bool:
    return isinstance(value, str) and bool(_RECALL_TOOL_NAME.fullmatch(value))
