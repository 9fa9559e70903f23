"""Pairs each call with its result.

Call ids may repeat, so a result answers only the step that it follows. An agent without native tools writes its
call in its text, as XML or a fenced command, and the next user message is the result.

An outcome is taken only from structure: the API's error flag, or a report in the place where this agent's harness
puts one. The words of an output are never read as a verdict.
"""

from __future__ import annotations

import functools
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from onward.agents import MERGED_PROFILE
from onward.agents.profile import HarnessMarkers
from onward.agents.tools import ToolKind, ToolSpec, ToolSpecs
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.tools.arguments import (
    Arguments,
    arguments_of,
    command,
    has_more_than_commands,
    shape_of,
    subject_of,
)
from onward.analysis.tools.shell import CommandKind, kind_of
from onward.history.message import Message, Part, PartKind, Role

T = TypeVar("T")
EDGE_CHARS = 200  # at each end of a result, where a terminal shows itself
REPORT_CHARACTERS = 1000  # at each end of a result, in which the harness's report is looked for

_TERMINAL = re.compile(r"<returncode>|OBSERVATION:|Observation:|[Tt]erminal (?:Output|state):|bash-\$|[Ee]xit code")
_FENCE = re.compile(r"^```(\w*)[ \t\r]*\n", re.M)
_SHELLS = frozenset({"bash", "sh", "shell", "zsh", "mswea_bash_command"})
_ELEMENT = re.compile(r"<([a-z][a-z_]{1,40})>")
_OPEN_FILE = re.compile(r"\[File: ([^\n]{1,300}?) \(\d+ lines total\)\]")
_FILE_COMMANDS = frozenset({"open", "create", "edit", "insert"})  # SWE-agent's, typed like shell commands
_DIRECTORY_KEYS = ("workdir", "cwd", "working_directory", "dir_path")
_BACKGROUND_KEYS = ("run_in_background", "is_background", "background")
_MCP_TOOLS = frozenset({"use_mcp_tool", "access_mcp_resource"})


class ToolCall(NamedTuple):
    name: str
    arguments: Arguments
    id: str | None = None


class ToolResult(NamedTuple):
    """A result's text, and what the harness reported with it."""

    text: str
    flagged: bool = False  # as an error
    status: int | None = None  # the exit status of a command
    job: str = ""  # the id of work that goes on in the background

    @property
    def failed(self) -> bool:
        return self.flagged if self.status is None else self.status != 0


def reported(patterns: tuple[str, ...], text: str) -> str | None:
    """Return the group of the harness's report at either end of a result, or None if no pattern finds one."""
    for pattern in map(_compiled, patterns):
        found = pattern.match(text) or pattern.search(text, max(0, len(text) - REPORT_CHARACTERS))
        if found:
            return found[1] if pattern.groups else ""
    return None


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.M)


def _with_reports(result: ToolResult, shape: ToolSpec, marks: HarnessMarkers) -> ToolResult:
    """Return the result with what the harness reports in its text. A file's text can hold no exit status."""
    flagged = result.flagged or reported(marks.errors, result.text) is not None
    if shape.kind in (ToolKind.READ, ToolKind.SEARCH, ToolKind.FETCH):
        return ToolResult(result.text, flagged)
    runs_command = shape.kind in (ToolKind.RUN, ToolKind.POLL, ToolKind.EDIT)
    status = reported(marks.exit_statuses, result.text) if runs_command else None
    job = reported(marks.background_jobs, result.text) or ""
    return ToolResult(result.text, flagged, int(status[:10]) if status else None, job)


@dataclass(frozen=True, eq=False)
class Exchange:
    """A call and its result."""

    call: ToolCall
    result: ToolResult
    shape: ToolSpec
    step: int  # how many steps came before its own
    index: int  # of the message that holds the result
    parts: tuple[int, ...]  # the result's texts in that message
    memo: dict[object, Any] = field(default_factory=dict, repr=False)

    @property
    def command(self) -> str:
        return command(self.shape, self.call.arguments) if self.shape.kind is ToolKind.RUN else ""

    @property
    def directory(self) -> str:
        """In which it asked for its command to be run."""
        return next((value for key in _DIRECTORY_KEYS if isinstance(value := self.call.arguments.get(key), str)), "")

    @property
    def command_kind(self) -> CommandKind:
        return _command_kind(self)

    @property
    def is_detached(self) -> bool:
        """The call returned while its work went on."""
        is_asked = any(self.call.arguments.get(key) in (True, "true") for key in _BACKGROUND_KEYS)
        return self.shape.background or is_asked or bool(self.result.job)

    @property
    def subject(self) -> str:
        return subject_of(self.call.name, self.call.arguments, self.shape)


def per_exchange(derive: Callable[[Exchange], T]) -> Callable[[Exchange], T]:
    """Computes `derive` once for each exchange. The value lives as long as the message that holds the result."""

    @functools.wraps(derive)
    def cached(exchange: Exchange) -> T:
        value: T = (
            exchange.memo[derive] if derive in exchange.memo else exchange.memo.setdefault(derive, derive(exchange))
        )
        return value

    return cached


@per_exchange
def _command_kind(exchange: Exchange) -> CommandKind:
    arguments = exchange.call.arguments
    is_typed_into_program = arguments.get("is_input") in (True, "true")
    if is_typed_into_program or has_more_than_commands(exchange.shape, arguments):
        return CommandKind.OTHER
    return kind_of(exchange.command)


def exchanges(transcript: AnalyzedHistory, start: int = 0) -> list[Exchange]:
    """Every answered call, in order, from the step that holds messages[start]. Each step is read only once."""
    history, found = transcript.history, list[Exchange]()
    in_text = not transcript.once(_has_native_calls)
    for step in range(max(bisect_right(history.step_starts, start) - 1, 0), len(history.step_starts)):
        end = history.step_starts[step + 1] if step + 1 < len(history.step_starts) else len(history)
        key, memo = (exchanges, history.prefix_hashes[end], transcript.profile, in_text), history.messages[end - 1].memo
        if key not in memo:
            memo[key] = list(_of_step(transcript, step, end, in_text))
        found += memo[key]
    return found


def _has_native_calls(transcript: AnalyzedHistory) -> bool:
    return any(part.kind is PartKind.TOOL_CALL for message in transcript.history.messages for part in message.parts)


def _of_step(transcript: AnalyzedHistory, step: int, end: int, in_text: bool) -> Iterator[Exchange]:
    shapes, start = transcript.profile.tools, transcript.history.step_starts[step]
    waiting: list[ToolCall] = []
    said = ""

    def answered(call: ToolCall, result: ToolResult, index: int, parts: tuple[int, ...]) -> Exchange:
        shape = shape_of(call.name, call.arguments, shapes)
        return Exchange(call, _with_reports(result, shape, transcript.profile.markers), shape, step, index, parts)

    for index, message in enumerate(transcript.history.messages[start:end], start):
        if message.role is Role.ASSISTANT:
            waiting += [
                ToolCall(part.name, arguments_of(part), part.call_id) for part in message.parts_of(PartKind.TOOL_CALL)
            ]
            said = message.text if in_text else ""
            continue
        for call_id, result, parts in _results(message):
            if call := next((each for each in waiting if each.id == call_id), None):
                waiting.remove(call)
                yield answered(call, result, index, parts)
        if said and message.role is Role.USER and (text := message.text):
            if call := _element(said, shapes) or _typed(said, text):
                parts = tuple(number for number, part in enumerate(message.parts) if part.kind is PartKind.TEXT)
                has_details = text.rstrip().endswith("</environment_details>")
                result = ToolResult(text.rpartition("<environment_details>")[0] if has_details else text)
                yield answered(call, result, index, parts)
            said = ""


def _results(message: Message) -> Iterator[tuple[str | None, ToolResult, tuple[int, ...]]]:
    results: list[tuple[Part, list[int]]] = []
    for number, part in enumerate(message.parts):
        if part.kind is PartKind.TOOL_RESULT:
            results.append((part, []))
        elif part.kind is PartKind.TEXT and results and part.call_id == results[-1][0].call_id:
            results[-1][1].append(number)
    for result, numbers in results:
        text = "\n".join(message.parts[number].text for number in numbers)
        yield result.call_id, ToolResult(text, result.failed), tuple(numbers)


def _element(said: str, shapes: ToolSpecs) -> ToolCall | None:
    """A call written as XML. Tags nest, as in `<args><file><path>`, so every `path` at any depth counts."""
    tags = list(_ELEMENT.finditer(said))
    tool = next((tag for tag in tags if _names_tool(tag[1], shapes)), None)
    if tool is None or (end := said.find(f"</{tool[1]}>", tool.end())) < 0:
        return None
    arguments: dict[str, object] = {}
    files: list[str] = []
    at = tool.end()
    for tag in tags:
        if not at <= tag.start() < end or tag[1] in ("args", "file"):
            continue
        if (at := said.find(f"</{tag[1]}>", tag.end(), end)) < 0:
            break
        arguments[tag[1]] = value = said[tag.end() : at].strip()
        if tag[1] == "path":
            files.append(value)
    return ToolCall(tool[1], {**arguments, "path": files} if files else arguments)


def _names_tool(tag: str, shapes: ToolSpecs) -> bool:
    """Known names of one word, such as `task` and `open`, are too common as tags to mean a call."""
    return tag in _MCP_TOOLS or (tag in shapes and ("_" in tag or tag not in MERGED_PROFILE.tools))


def _typed(said: str, answer: str) -> ToolCall | None:
    """A command that was run, as opposed to one shown to a person: it ends the message, or a terminal answers."""
    terminal = bool(_TERMINAL.search(answer[:EDGE_CHARS] + answer[-EDGE_CHARS:]))
    if terminal and '"keystrokes"' in said:
        reply = arguments_of(Part(PartKind.TOOL_CALL, said[said.find("{") : said.rfind("}") + 1]))
        if isinstance(entries := reply.get("commands"), list):
            keys = (str(entry.get("keystrokes", "")) for entry in entries if isinstance(entry, dict))
            return ToolCall("bash", {"command": "".join(keys)})
    fences = list(_FENCE.finditer(said))
    opening = next((fence for fence in reversed(fences) if fence[1] in _SHELLS), None)
    if opening is None and terminal and fences:
        opening = fences[-1] if said.find("\n```", fences[-1].end()) >= 0 else fences[max(0, len(fences) - 2)]
    if opening is None or (end := said.rfind("\n```", opening.end())) < 0:
        return None
    if not terminal and said[end + 4 :].strip():
        return None
    script = said[opening.end() : end]
    word = script.partition(" ")[0]
    if word in _FILE_COMMANDS:
        shown = _OPEN_FILE.search(answer, 0, 3 * EDGE_CHARS)
        return ToolCall(word, {"path": shown[1]}) if shown else None
    return ToolCall("bash", {"command": script})
