"""The state of the work, gathered by replaying a history's calls in order.

Each collection keeps its most recently touched entry last. Nothing here can see the machine, so all of it is only
what the history shows, with the step at which it showed it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from onward.agents.tools import Does, Shape
from onward.handoff import todos
from onward.handoff.todos import Todo
from onward.transcript.answers import is_refusal
from onward.transcript.doubt import is_move
from onward.transcript.exchanges import EDGE_CHARS, Exchange, ToolCall, ToolResult, exchanges
from onward.transcript.file_events import Doubted, Removed, Seen, file_events
from onward.transcript.message import Role
from onward.transcript.shell import Effects
from onward.transcript.tool_calls import argument, first_string, strings
from onward.transcript.transcript import Transcript

T = TypeVar("T")

_ID = re.compile(r"(?:(?:\b|_|task-|agent|task)p?id\"?(?:[:=>] ?| )\"?|#)([\w-]{1,64})", re.I)
_UNDER_WAY = re.compile(r'"status": ?"(?:queued|pending|accepted|started|running)"')
_RUNNING = re.compile(r"(?<!not )(?<!no longer )(?<!n't )running")
_NOT_STARTED = re.compile(r"(?i)\b(?:fail|error|limit|denied|unable|cannot|could not|too many)")
_ENDED = re.compile(r"(?:status\W{1,5}|\{ ?\")(completed|failed|killed|stopped|exited|errored|shutdown)", re.I)
_NOTICES = re.compile(r"<(?:task-|subagent_)notification>")
_SKILL = re.compile(r"(?:<skill name=\"|<skill>\s{0,4}<name>|Base directory for this skill: )([^\"<\n]{1,300})")
_MCP = re.compile(r"(?:mcp__)?(.+?)__(.+)|mcp--(.+?)--(.+)|mcp_([^_]+)_(.+)")
_BROKEN = re.compile(
    r"Traceback \(most recent|\bFAIL(?:ED)?\b|\b[1-9]\d* failed|error TS|npm error|error:|command not found"
)


class Status(StrEnum):
    """Of a job, in the snapshot's words."""

    STARTED = "start accepted, no end seen"
    RUNNING = "last seen running"
    NOT_STARTED = "failed to start"
    FINISHED = "finished"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(slots=True)
class Job:
    """A background command or a sub-agent."""

    label: str
    started: Exchange
    status: Status
    step: int  # at which its status was seen
    id: str = ""
    kind: str = ""


@dataclass(frozen=True, slots=True)
class Failure:
    label: str
    exchange: Exchange  # that shows it


@dataclass(slots=True)
class WorkState:
    edited: dict[str, None] = field(default_factory=dict)
    read: dict[str, None] = field(default_factory=dict)
    todos: dict[str, Todo] = field(default_factory=dict)  # by id, in the list's own order
    tasks: dict[str, Job] = field(default_factory=dict)  # by id, else by command
    agents: dict[str, Job] = field(default_factory=dict)
    servers: dict[str, dict[str, None]] = field(default_factory=dict)  # and the tools used on each
    skills: dict[str, int] = field(default_factory=dict)  # the message that holds each one's text
    failures: dict[str, Failure] = field(default_factory=dict)  # by what would have to succeed to end each
    directories: dict[str, None] = field(default_factory=dict)  # in which commands were run
    moves: list[Exchange] = field(default_factory=list)  # calls that made, entered or left a worktree


def work_state(transcript: Transcript) -> WorkState:
    state, history = WorkState(), transcript.history
    notices = [index for index, message in enumerate(history.messages) if message.role is Role.USER][::-1]
    for exchange in [*exchanges(transcript), None]:
        while notices and (exchange is None or notices[-1] < exchange.index):
            _notice(state, history.messages[notices[-1]].text, notices.pop())
        if exchange and not is_refusal(exchange.result.text, transcript.profile):  # a refusal is among the user's words
            _note(state, exchange)
    return state


def _note(state: WorkState, exchange: Exchange) -> None:
    does, arguments = exchange.shape.does, exchange.call.arguments
    _server(state, exchange.call)
    _files(state, exchange)
    _place(state, exchange)
    if does in (Does.RUN, Does.AGENT) or (does in _HANDLERS and not exchange.result.refused):
        _HANDLERS[does](state, exchange)
    if does in (Does.EDIT, Does.NOTHING):
        _outcome(state, exchange)
    if "task_progress" in arguments:  # Cline sends its checklist with any call
        todos.update(state.todos, argument(Shape(Does.TODO, "task_progress"), arguments), arguments, "", exchange.step)


def _touch(entries: dict[str, T], key: str, value: T) -> None:
    entries.pop(key, None)
    entries[key] = value


def _files(state: WorkState, exchange: Exchange) -> None:
    for event in file_events(exchange):
        if isinstance(event, Doubted):
            continue
        if isinstance(event, Removed):
            state.read.pop(event.path, None)
            state.edited.pop(event.path, None)
            continue
        _touch(state.read if isinstance(event, Seen) else state.edited, event.path, None)
        if isinstance(event, Seen) and event.path.endswith("/SKILL.md"):
            _touch(state.skills, event.path.split("/")[-2], exchange.index)


def _place(state: WorkState, exchange: Exchange) -> None:
    if exchange.result.refused:
        return
    if exchange.command and (directory := exchange.effects.directory) and not exchange.result.complains:
        _touch(state.directories, directory, None)
    runs = exchange.effects.runs if exchange.command else []
    if is_move(exchange) or any(run.startswith(("git worktree add", "git worktree remove")) for run in runs):
        state.moves.append(exchange)


def _outcome(state: WorkState, exchange: Exchange) -> None:
    """A call that failed stays an open error until the same tool succeeds on the same thing."""
    name, subject = exchange.call.name, exchange.subject
    key = subject if exchange.shape.does is Does.EDIT else f"{name} {subject}"
    if exchange.result.says_no if exchange.shape.does is Does.EDIT else exchange.result.refused:
        _touch(state.failures, key, Failure(name if subject == name else f"{name} {subject}", exchange))
    else:
        state.failures.pop(key, None)


def _run(state: WorkState, exchange: Exchange) -> None:
    did, result = exchange.effects, exchange.result
    for pid in did.killed:
        state.tasks.pop(pid, None)
    if not result.failed and did.runs and (exchange.is_detached or did.detached):
        status = Status.RUNNING if result.says_detached else Status.STARTED if did.detached else _start_status(result)
        job = Job(exchange.command, exchange, status, exchange.step, "" if did.detached else _id(result))
        _touch(state.tasks, job.id or job.label, job)
    else:
        _verdict(state, exchange.command, did, exchange)


def _verdict(state: WorkState, script: str, did: Effects, exchange: Exchange) -> None:
    """`exchange` shows how a command ended. A pipe hides the exit status, and so do some harnesses."""
    result = exchange.result
    if not did.runs or result.status == -1:  # which OpenHands reports for a command that is still going
        return
    is_hidden = (did.piped or result.status is None) and not did.only_looks
    looks_broken = (is_hidden or did.masked) and _BROKEN.search(result.text[-10 * EDGE_CHARS :])
    if not (result.failed or result.was_cut_short or (is_hidden and looks_broken)):
        for run in () if looks_broken else did.runs:
            state.failures.pop(run, None)
    elif not (did.probe and result.failed):
        _touch(state.failures, did.runs[-1], Failure(script, exchange))


def _id(result: ToolResult) -> str:
    found = _ID.search(result.text[: 2 * EDGE_CHARS].replace("Chunk ID", ""))
    return found[1] if found else ""


def _start_status(result: ToolResult) -> Status:
    has_failed = result.refused or (
        not _id(result) and (result.was_cut_short or _NOT_STARTED.search(result.text, 0, EDGE_CHARS))
    )
    return Status.NOT_STARTED if has_failed else Status.STARTED


def _todo(state: WorkState, exchange: Exchange) -> None:
    arguments = exchange.call.arguments
    todos.update(state.todos, argument(exchange.shape, arguments), arguments, _id(exchange.result), exchange.step)


def _agent(state: WorkState, exchange: Exchange) -> None:
    arguments, result = exchange.call.arguments, exchange.result
    is_detached = exchange.is_detached or _UNDER_WAY.search(result.text, 0, EDGE_CHARS)
    has_failed = result.refused or result.was_cut_short
    status = _start_status(result) if is_detached else Status.FAILED if has_failed else Status.FINISHED
    kind = first_string(arguments, ("subagent_type", "agent_type", "agent_name", "mode"))
    label = "; ".join(strings(argument(exchange.shape, arguments)))
    job = Job(label, exchange, status, exchange.step, _id(result) if status is Status.STARTED else "", kind)
    if label or kind:
        _touch(state.agents, job.id or label, job)


def _end(state: WorkState, key: str, how: str) -> None:
    state.tasks.pop(key, None)
    if key in state.agents:
        by_word = {
            "completed": Status.FINISHED,
            "exited": Status.FINISHED,
            "failed": Status.FAILED,
            "errored": Status.FAILED,
        }
        if state.agents[key].status not in (Status.FINISHED, Status.FAILED):
            state.agents[key].status = by_word.get(how.lower(), Status.STOPPED)


def _stop(state: WorkState, exchange: Exchange) -> None:
    for key in strings(argument(exchange.shape, exchange.call.arguments)):
        _end(state, key, "stopped")


def _poll(state: WorkState, exchange: Exchange) -> None:
    keys, result = strings(argument(exchange.shape, exchange.call.arguments)), exchange.result
    for key in keys:
        at = result.text.find(key) if len(keys) > 1 else 0
        about = result.text[at : at + 2 * EDGE_CHARS] if at >= 0 else ""
        ended, status = _ENDED.search(about), result.status if len(keys) == 1 else None
        if status is not None and (task := state.tasks.get(key)):
            _verdict(state, task.label, task.started.effects, exchange)
        elif ended and ended[1].lower() in ("failed", "errored") and (task := state.tasks.get(key)):
            _touch(state.failures, task.started.effects.runs[-1], Failure(task.label, exchange))
        if status is not None or (ended and "running" not in about[: ended.start()]):
            _end(state, key, ended[1] if ended else "failed" if status else "exited")
        elif _RUNNING.search(about) and (job := state.tasks.get(key) or state.agents.get(key)):
            job.status, job.step = Status.RUNNING, exchange.step


def _skill(state: WorkState, exchange: Exchange) -> None:
    for name in strings(argument(exchange.shape, exchange.call.arguments)):
        _touch(state.skills, name, exchange.index)


def _server(state: WorkState, call: ToolCall) -> None:
    server, tool = "", call.name
    if "mcp" in tool and "server_name" in call.arguments:
        server, tool = first_string(call.arguments, ("server_name",)), first_string(call.arguments, ("tool_name",))
    elif tool == "use_tool":
        tool = first_string(call.arguments, ("tool_name",))
    if not server and (named := _MCP.fullmatch(tool[:EDGE_CHARS])):
        server, tool = filter(None, named.groups())
    if server:
        _touch(state.servers, server, state.servers.get(server, {}))
        if tool:
            _touch(state.servers[server], tool, None)


def _notice(state: WorkState, text: str, index: int) -> None:
    """Harnesses announce a loaded skill, or the end of a job, in a user message."""
    if "skill" in text:
        for name in _SKILL.findall(text):
            _touch(state.skills, re.split(r"[/\\]", name.strip().rstrip("/\\"))[-1], index)
    for notice in _NOTICES.split(text)[1:]:
        if ended := _ENDED.search(notice):
            for word in re.findall(r"[\w-]+", notice[:EDGE_CHARS]):
                _end(state, word, ended[1])


_HANDLERS: Mapping[Does, Callable[[WorkState, Exchange], None]] = {
    Does.RUN: _run,
    Does.TODO: _todo,
    Does.AGENT: _agent,
    Does.SKILL: _skill,
    Does.POLL: _poll,
    Does.STOP: _stop,
}
