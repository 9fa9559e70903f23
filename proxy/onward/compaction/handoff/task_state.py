"""The state of the work, as the history's calls and the tools' own reports give it.

Nothing here is inferred from the words of an output. Each collection keeps its most recently touched entry last.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TypeVar

from onward.agents.tools import ToolKind, ToolSpec
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.tool_results import is_refusal
from onward.analysis.tools.arguments import argument, first_string, strings
from onward.analysis.tools.exchanges import EDGE_CHARS, Exchange, ToolCall, exchanges
from onward.analysis.tools.files import paths_edited, paths_read
from onward.compaction.handoff import todos
from onward.compaction.handoff.todos import Todo
from onward.history.message import Role

T = TypeVar("T")

_ID = re.compile(r"(?:\b|_|task-|agent|task)p?id\"?(?:[:=>] ?| )\"?([\w-]{1,64})", re.I)
_TODO_NUMBER = re.compile(r"#(\w{1,64})")
# A status field, in the XML or the JSON of a report on a job. Only the first is the harness's own.
_STATUS = re.compile(r'(?:<status>|"status": ?"|\{ ?"(?=(?:completed|errored)": ?["n]))(\w+)')
_ENDS = frozenset({"completed", "failed", "killed", "stopped", "exited", "errored", "shutdown"})
_NOTIFICATION = re.compile(r"<(?:task-|subagent_)notification>")
_SKILL = re.compile(r"(?:<skill name=\"|<skill>\s{0,4}<name>|Base directory for this skill: )([^\"<\n]{1,300})")
_MCP = re.compile(r"(?:mcp__)?(.+?)__(.+)|mcp--(.+?)--(.+)|mcp_([^_]+)_(.+)")
_MOVE = re.compile(r"cd [^\n&;|]+\Z|git worktree (?:add|remove) ")


@dataclass(slots=True)
class Job:
    """A background command or a sub-agent."""

    started: Exchange
    id: str = ""
    latest: Exchange | None = None  # the last call that asked about it
    end: str = ""  # as a tool or the harness reported it
    end_index: int = 0  # of the message with that report


@dataclass(slots=True)
class WorkState:
    edited: dict[str, None] = field(default_factory=dict)  # the paths that edit tools were called on
    todos: dict[str, Todo] = field(default_factory=dict)  # by id, in the list's own order
    tasks: list[Job] = field(default_factory=list)
    agents: list[Job] = field(default_factory=list)
    jobs: dict[str, Job] = field(default_factory=dict)  # those of both kinds that have an id
    servers: dict[str, dict[str, None]] = field(default_factory=dict)  # and the tools used on each
    skills: dict[str, int] = field(default_factory=dict)  # the message that holds each one's text
    moves: list[Exchange] = field(default_factory=list)  # calls whose purpose is to change the directory or worktree


def work_state(transcript: AnalyzedHistory) -> WorkState:
    """Gather the state from all of a history's calls and notifications, in order."""
    state, history = WorkState(), transcript.history
    notices = [index for index, message in enumerate(history.messages) if message.role is Role.USER][::-1]
    for exchange in [*exchanges(transcript), None]:
        while notices and (exchange is None or notices[-1] < exchange.index):
            index = notices.pop()
            _note_message(state, history.messages[index].text, index)
        if exchange and not is_refusal(exchange.result.text, transcript.profile):  # a refusal is among the user's words
            _note_call(state, exchange)
    return state


def _note_call(state: WorkState, exchange: Exchange) -> None:
    does, arguments = exchange.shape.kind, exchange.call.arguments
    _note_server(state, exchange.call)
    if does is ToolKind.AGENT:
        _note_start(state, state.agents, exchange)
    elif does in (ToolKind.POLL, ToolKind.STOP):
        _note_report(state, exchange)
    if exchange.result.failed:
        return
    for path in paths_edited(exchange):
        _touch(state.edited, path, None)
    for path in paths_read(exchange):
        if path.endswith("/SKILL.md"):
            _touch(state.skills, path.split("/")[-2], exchange.index)
    if _MOVE.match(exchange.command.strip()) or "worktree" in exchange.call.name.lower():
        state.moves.append(exchange)
    if does is ToolKind.RUN and exchange.is_detached and exchange.result.status is None:
        _note_start(state, state.tasks, exchange)
    elif does is ToolKind.SKILL:
        for name in strings(argument(exchange.shape, arguments)):
            _touch(state.skills, name, exchange.index)
    elif does is ToolKind.TODO:
        number = _TODO_NUMBER.search(exchange.result.text, 0, EDGE_CHARS)
        given_id = number[1] if number else _id(exchange)
        todos.update(state.todos, argument(exchange.shape, arguments), arguments, given_id, exchange.step)
    if "task_progress" in arguments:  # Cline sends its checklist with any call
        todos.update(
            state.todos, argument(ToolSpec(ToolKind.TODO, "task_progress"), arguments), arguments, "", exchange.step
        )


def _touch(entries: dict[str, T], key: str, value: T) -> None:
    entries.pop(key, None)
    entries[key] = value


def _id(exchange: Exchange) -> str:
    found = _ID.search(exchange.result.text, 0, 2 * EDGE_CHARS)
    return exchange.result.job or (found[1] if found else "")


def _note_start(state: WorkState, jobs: list[Job], exchange: Exchange) -> None:
    is_receipt = exchange.is_detached or len(exchange.result.text) <= EDGE_CHARS  # and not a finished report
    jobs.append(job := Job(exchange, _id(exchange) if is_receipt and not exchange.result.failed else ""))
    if job.id:
        state.jobs[job.id] = job


def _note_report(state: WorkState, exchange: Exchange) -> None:
    """Note what a call that asks about jobs, or stops them, was told of each."""
    ids, result = strings(argument(exchange.shape, exchange.call.arguments)), exchange.result
    for job in filter(None, map(state.jobs.get, ids)):
        if job.end:
            continue
        start = result.text.find(job.id) if len(ids) > 1 else 0
        if start < 0:
            continue
        others = [result.text.find(other, start) for other in ids if other != job.id]
        about = result.text[start : min([start + EDGE_CHARS, *(at for at in others if at > start)])]
        job.latest, job.end_index = exchange, exchange.index
        if len(ids) == 1 and result.status is not None:
            job.end = f"exit {result.status}"
        elif end := _reported_end(about):
            job.end = end
        elif exchange.shape.kind is ToolKind.STOP and not result.failed:
            job.end = "you stopped it"


def _reported_end(report: str) -> str:
    status = _STATUS.search(report)
    return status[1] if status and status[1] in _ENDS else ""


def _note_server(state: WorkState, call: ToolCall) -> None:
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


def _note_message(state: WorkState, text: str, index: int) -> None:
    """Harnesses announce a loaded skill, or the end of a job, in a user message."""
    if "skill" in text:
        for name in _SKILL.findall(text):
            _touch(state.skills, re.split(r"[/\\]", name.strip().rstrip("/\\"))[-1], index)
    for notification in _NOTIFICATION.split(text)[1:]:
        if end := _reported_end(notification):
            for job in filter(None, map(state.jobs.get, re.findall(r"[\w-]+", notification[:EDGE_CHARS]))):
                job.end, job.end_index = end, index
