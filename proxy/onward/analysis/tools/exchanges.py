"""Pairs each tool call in a history with its result. Such a pair is an *exchange*.

Tool call ids may repeat, so a result only answers a tool call in its own step. The exception is a hosted tool, which
the provider may finish in a later reply.

Whether a tool call failed is taken only from structure: the API's error flag, or a report in the place where this
agent's harness puts one. The words of an output are never read as a verdict.
"""

from __future__ import annotations

import functools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.agents.profile import HarnessMarkers, Profile
from onward.agents.tools import ToolKind, ToolSpec
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.tools.arguments import (
    describe_subject,
    does_more_than_commands,
    find_command,
    parse_arguments,
    resolve_tool_spec,
)
from onward.analysis.tools.shell import CommandKind, classify_command_line
from onward.analysis.tools.tool_call import ToolCall, parse_text_call
from onward.history.history import History
from onward.history.memo import Memo, memoize
from onward.history.message import Message, Part, PartKind, Role
from onward.history.pairing import PartPosition

# So much at the end of a result is searched for the harness's report.
REPORT_SEARCH_CHARACTERS = 1000
# Further digits of an exit status are ignored, since `int` refuses a very long number.
MAX_EXIT_STATUS_DIGITS = 10
# Exchanges are also cached in batches of so many steps, so that listing a long history does not visit every step.
BATCH_STEPS = 32

_DIRECTORY_KEYS = ("workdir", "cwd", "working_directory", "dir_path")
_BACKGROUND_KEYS = ("run_in_background", "is_background", "background")
_TRUE_VALUES = (True, "true")
_LOOKUP_KINDS = (ToolKind.SEARCH, ToolKind.FETCH)


class ToolResult(NamedTuple):
    """A tool result's text, with what the harness reported about it.

    Attributes:
        text: The whole text, including the harness's reports.
        is_flagged: Whether the result is marked as an error.
        exit_status: The exit status of a command, if one was reported.
        job_id: The id of work that goes on in the background, if one was reported.
    """

    text: str
    is_flagged: bool = False
    exit_status: int | None = None
    job_id: str = ""

    @property
    def failed(self) -> bool:
        """Whether the tool call failed. An exit status overrides the error flag."""
        if self.exit_status is None:
            return self.is_flagged
        return self.exit_status != 0


@dataclass(frozen=True, eq=False)
class Exchange:
    """A tool call with its result, and the `spec` that says what the tool does."""

    call: ToolCall
    result: ToolResult
    spec: ToolSpec
    # This is the number of the exchange's step, counting from 0.
    step: int
    # This is the index of the message that holds the result.
    result_index: int
    # These are the indices of the result's text parts in that message.
    result_parts: tuple[int, ...]
    memo: Memo = field(default_factory=dict, repr=False)

    @property
    def command(self) -> str:
        """The command line that was run, or "" if the tool is no shell."""
        if self.spec.kind is not ToolKind.RUN:
            return ""
        return find_command(self.spec, self.call.arguments)

    @property
    @memoize
    def command_kind(self) -> CommandKind:
        """What the command is for."""
        arguments = self.call.arguments
        is_input_to_running_program = arguments.get("is_input") in _TRUE_VALUES
        if is_input_to_running_program or does_more_than_commands(self.spec, arguments):
            return CommandKind.OTHER
        return classify_command_line(self.command)

    @property
    def directory(self) -> str:
        """The directory in which the tool call asked for its command to be run, or "" if it named none."""
        for key in _DIRECTORY_KEYS:
            value = self.call.arguments.get(key)
            if isinstance(value, str):
                return value
        return ""

    @property
    def runs_in_background(self) -> bool:
        """Whether the tool call returned while its work went on."""
        if self.spec.background or self.result.job_id:
            return True
        return any(self.call.arguments.get(key) in _TRUE_VALUES for key in _BACKGROUND_KEYS)

    @property
    def subject(self) -> str:
        """What the tool call is about, in one short line."""
        return describe_subject(self.call.name, self.call.arguments, self.spec)


def list_exchanges(analysis: AnalyzedHistory, start: int = 0) -> list[Exchange]:
    """Return every answered tool call in order, from the step that holds `messages[start]`. Do not modify the list."""
    first_step = max(bisect_right(analysis.history.step_starts, start) - 1, 0)
    return _exchanges_from_step(analysis, first_step)


@memoize
def _exchanges_from_step(analysis: AnalyzedHistory, first_step: int) -> list[Exchange]:
    """Join the cached exchanges of whole batches of steps, and then those of the few steps after the last batch."""
    history = analysis.history
    reads_text_calls = not _has_native_calls(analysis)
    step_count = len(history.step_starts)
    batch_count = max(step_count - 1, 0) // BATCH_STEPS  # The newest step is in no batch, since it may still grow.

    exchanges: list[Exchange] = []
    for batch in range(first_step // BATCH_STEPS, batch_count):
        steps = range(batch * BATCH_STEPS, (batch + 1) * BATCH_STEPS)
        end = history.step_starts[steps.stop]
        last_message = history.messages[end - 1]
        exchanges += _batch_exchanges(
            last_message, history.prefix_hashes[end], analysis.profile, reads_text_calls, history=history, steps=steps
        )
    later_steps = range(max(batch_count * BATCH_STEPS, first_step), step_count)
    exchanges += _join_step_exchanges(history, later_steps, analysis.profile, reads_text_calls)
    return exchanges[bisect_left(exchanges, first_step, key=lambda exchange: exchange.step) :]


@memoize
def _has_native_calls(analysis: AnalyzedHistory) -> bool:
    return any(message.calls_client_tools for message in analysis.history.messages)


@memoize
def _batch_exchanges(
    last_message: Message,
    prefix_hash: bytes,
    profile: Profile,
    reads_text_calls: bool,
    *,
    history: History,
    steps: range,
) -> list[Exchange]:
    """Return one batch's exchanges, which are cached in the same way as one step's."""
    return _join_step_exchanges(history, steps, profile, reads_text_calls)


def _join_step_exchanges(history: History, steps: range, profile: Profile, reads_text_calls: bool) -> list[Exchange]:
    exchanges = []
    for step in steps:
        end = history.step_end(history.step_starts[step])
        exchanges += _step_exchanges(
            history.messages[end - 1], history.prefix_hashes[end], profile, reads_text_calls, history=history, step=step
        )
    return exchanges


@memoize
def _step_exchanges(
    last_message: Message, prefix_hash: bytes, profile: Profile, reads_text_calls: bool, *, history: History, step: int
) -> list[Exchange]:
    """Return one step's exchanges.

    They are cached on the step's last message under the hash of the history up to there, so later requests reuse them.
    """
    exchanges = []
    for tool_call, result, index, parts in _pair_step(history, step, profile, reads_text_calls):
        spec = resolve_tool_spec(tool_call.name, tool_call.arguments, profile.tools)
        if tool_call.is_hosted:
            # It works on the provider's machines, so its commands and paths say nothing about the agent's own.
            spec = ToolSpec(ToolKind.FETCH if spec.kind in _LOOKUP_KINDS else ToolKind.NOTHING)
        else:
            result = _add_harness_reports(result, spec, profile.markers)
        exchanges.append(Exchange(tool_call, result, spec, step, index, parts))
    return exchanges


def _pair_step(
    history: History, step: int, profile: Profile, reads_text_calls: bool
) -> Iterator[tuple[ToolCall, ToolResult, int, tuple[int, ...]]]:
    """Yield each answered tool call of a step with its result, and the message and parts that hold the result."""
    start = history.step_starts[step]
    unanswered: list[ToolCall] = []
    hosted_calls: list[Part] = []
    reply_text = ""
    for index, message in enumerate(history.messages[start : history.step_end(start)], start):
        for part_index, part in enumerate(message.parts):
            if part.is_hosted and part.kind is PartKind.TOOL_CALL:
                hosted_calls.append(part)
            elif part.is_hosted:
                hosted_call = _take_hosted_call(history, (index, part_index), hosted_calls)
                yield hosted_call, ToolResult(part.text, part.failed), index, (part_index,)
            elif part.kind is PartKind.TOOL_CALL and message.role is Role.ASSISTANT:
                unanswered.append(_parse_call(part))
        if message.role is Role.ASSISTANT:
            if reads_text_calls:
                reply_text = message.text
            continue

        for call_id, result, parts in _read_results(message):
            tool_call = next((waiting for waiting in unanswered if waiting.id == call_id), None)
            if tool_call:
                unanswered.remove(tool_call)
                yield tool_call, result, index, parts

        if reply_text and message.role is Role.USER and message.text:
            tool_call = parse_text_call(reply_text, message.text, profile.tools)
            if tool_call:
                parts = tuple(part_index for part_index, part in enumerate(message.parts) if part.kind is PartKind.TEXT)
                yield tool_call, ToolResult(_strip_environment_details(message.text)), index, parts
            reply_text = ""


def _parse_call(part: Part) -> ToolCall:
    return ToolCall(part.name, parse_arguments(part.text), part.call_id, part.is_hosted)


def _take_hosted_call(history: History, result_position: PartPosition, unanswered: list[Part]) -> ToolCall:
    """Return the call that a hosted result answers: from `unanswered`, which loses it, or from an earlier step."""
    result = history.part_at(result_position)
    for number, part in enumerate(unanswered):
        if part.call_id == result.call_id:
            return _parse_call(unanswered.pop(number))
    number = bisect_left(history.dependencies, result_position, key=lambda dependency: dependency.dependent)
    for dependent, required in history.dependencies[number : number + 1]:
        if dependent == result_position and history.part_at(required).is_hosted:
            return _parse_call(history.part_at(required))
    return ToolCall(result.name, {}, result.call_id, is_hosted=True)


def _read_results(message: Message) -> Iterator[tuple[str | None, ToolResult, tuple[int, ...]]]:
    """Yield each tool result in a message with its call id and the indices of its text parts."""
    results: list[tuple[Part, list[int]]] = []
    for part_index, part in enumerate(message.parts):
        if part.kind is PartKind.TOOL_RESULT:
            results.append((part, []))
        elif results and part.call_id == results[-1][0].call_id and (part.kind is PartKind.TEXT or part.label):
            results[-1][1].append(part_index)
    for result, content in results:
        text = "\n".join(message.parts[part_index].readable_text for part_index in content)
        text_parts = tuple(part_index for part_index in content if message.parts[part_index].kind is PartKind.TEXT)
        yield result.call_id, ToolResult(text, result.failed), text_parts


def _strip_environment_details(text: str) -> str:
    if text.rstrip().endswith("</environment_details>"):
        return text.rpartition("<environment_details>")[0]
    return text


def _add_harness_reports(result: ToolResult, spec: ToolSpec, markers: HarnessMarkers) -> ToolResult:
    """Return a result with the error, the exit status and the job id that the harness reports in its text."""
    is_flagged = result.is_flagged or find_harness_report(markers.errors, result.text) is not None
    if spec.kind in (ToolKind.READ, ToolKind.SEARCH, ToolKind.FETCH):
        # Whatever looks like a status here is only the text of a file or a page.
        return ToolResult(result.text, is_flagged)
    exit_status = None
    if spec.kind in (ToolKind.RUN, ToolKind.POLL, ToolKind.EDIT):
        digits = find_harness_report(markers.exit_statuses, result.text)
        if digits:
            exit_status = int(digits[:MAX_EXIT_STATUS_DIGITS])
    job_id = find_harness_report(markers.background_jobs, result.text) or ""
    return ToolResult(result.text, is_flagged, exit_status, job_id)


def find_harness_report(patterns: tuple[str, ...], text: str) -> str | None:
    """Match patterns at either end of a result. Return the first match's group ("" if it has none), or None."""
    for pattern in map(_compile_multiline, patterns):
        match = pattern.match(text) or pattern.search(text, max(0, len(text) - REPORT_SEARCH_CHARACTERS))
        if match:
            return match[1] if pattern.groups else ""
    return None


@functools.cache
def _compile_multiline(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.M)
