"""The state of the work, gathered by replaying a history's calls in order.

Each collection keeps its most recently touched entry last. A call that was refused or never answered changes
nothing. Nothing here can see the machine, so all of it is only what was last seen.
"""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from onward.agents.tools import Does, Shape, Shapes
from onward.conversation.exchanges import EDGE_CHARS, ToolCall, ToolResult, exchanges
from onward.conversation.message import Message
from onward.conversation.shell import effects
from onward.conversation.tool_calls import Arguments, argument, command, paths, shape_of, strings

T = TypeVar("T")

_FINISHED = frozenset({"completed", "complete", "done", "finished", "cancelled", "canceled", "skipped", "x"})
_CHECKBOX = re.compile(r"^[ \t]{0,12}(?:(?:[-*]|\d{1,3}\.) )?\[([ xX~-])\] ([^\n]+)", re.M)
_BOXES = {" ": "pending", "-": "in progress", "~": "in progress", "x": "done", "X": "done"}
_TODO_TEXT = ("content", "subject", "step", "title", "text", "task", "description")
_TODO_ID = ("id", "taskId", "task_id")
_BACKGROUND = ("run_in_background", "is_background", "background")
_ID = re.compile(r"(?:(?:\b|_|task-|agent|task)p?id\"?(?:[:=>] ?| )\"?|#)([\w-]{1,64})", re.I)
_RUNNING = re.compile(r"running with session ID|running in (?:the )?background|moved to (?:the )?background")
_ENDED = re.compile(r"(?:status\W{1,5}|\{ ?\")(?:completed|failed|killed|stopped|exited|errored|shutdown)", re.I)
_NOTICES = re.compile(r"<(?:task-|subagent_)notification>")
_SKILL = re.compile(r"(?:<skill name=\"|<skill>\s{0,4}<name>|Base directory for this skill: )([^\"<\n]{1,300})")
_MCP = re.compile(r"(?:mcp__)?(.+?)__(.+)|mcp--(.+?)--(.+)|mcp_([^_]+)_(.+)")
_BROKEN = ("Traceback (most recent", "FAILED", " failed", "error TS", "npm error", "error:", "command not found")
_WRITE_FAULT = re.compile(r"^(?:sed|tee|bash|sh|/bin/\w{1,4}|patch|error): [^\n]*", re.M)


@dataclass(frozen=True, slots=True)
class Todo:
    text: str
    status: str

    @property
    def open(self) -> bool:
        return self.status not in _FINISHED


@dataclass(slots=True)
class Job:
    """A background command or a sub-agent."""

    label: str
    id: str = ""
    kind: str = ""
    running: bool = True


@dataclass(slots=True)
class WorkState:
    edited: dict[str, None] = field(default_factory=dict)
    read: dict[str, None] = field(default_factory=dict)
    todos: dict[str, Todo] = field(default_factory=dict)  # by id, in the list's own order
    tasks: dict[str, Job] = field(default_factory=dict)  # by id, else by command
    agents: dict[str, Job] = field(default_factory=dict)
    servers: dict[str, dict[str, None]] = field(default_factory=dict)  # and the tools used on each
    skills: dict[str, None] = field(default_factory=dict)
    failures: dict[str, tuple[str, ToolResult]] = field(default_factory=dict)  # the whole command, by what it ran


def work_state(messages: Sequence[Message], shapes: Shapes) -> WorkState:
    state = WorkState()
    for exchange in exchanges(messages, shapes):
        if isinstance(exchange, str):
            _notice(state, exchange)
            continue
        call, answer = exchange
        shape = shape_of(call.name, call.arguments, shapes)
        _server(state, call)
        if shape.does is Does.RUN or (shape.does in _HANDLERS and not answer.refused):
            _HANDLERS[shape.does](state, shape, call.arguments, answer)
        if "task_progress" in call.arguments:  # Cline sends its checklist with any call
            _todo(state, Shape(Does.TODO, "task_progress"), call.arguments, answer)
    return state


def _touch(entries: dict[str, T], key: str, value: T) -> None:
    entries.pop(key, None)
    entries[key] = value


def _first(arguments: Arguments, keys: Sequence[str]) -> str:
    return next((text for key in keys for text in strings(arguments.get(key))), "")


def _file(files: dict[str, None], path: str) -> None:
    _touch(files, posixpath.normpath(path) if "./" in path else path, None)


def _saw(state: WorkState, path: str) -> None:
    if path.endswith("/SKILL.md"):
        _touch(state.skills, path.split("/")[-2], None)
    _file(state.read, path)


def _read(state: WorkState, shape: Shape, arguments: Arguments, answer: ToolResult) -> None:
    if not answer.text.startswith("Here's the files and directories"):
        for path in paths(shape, arguments):
            _saw(state, path)


def _edit(state: WorkState, shape: Shape, arguments: Arguments, answer: ToolResult) -> None:
    if not answer.text.startswith(("Exit code", '{"output"')) or not answer.status:
        for path in paths(shape, arguments):
            _file(state.edited, path)


def _run(state: WorkState, shape: Shape, arguments: Arguments, answer: ToolResult) -> None:
    script, status = command(shape, arguments), answer.status
    if not script or arguments.get("is_input") in (True, "true"):
        return
    did = effects(script)
    failed = status > 0 if status is not None else answer.refused
    faults = "\n".join(_WRITE_FAULT.findall(answer.text[: 5 * EDGE_CHARS])) if did.written else ""
    never_ran = (failed and status is None) or (failed and faults.startswith("sed: -e"))
    for path in () if failed else did.removed:
        state.read.pop(path, None)
        state.edited.pop(path, None)
    for path in () if never_ran else did.written:
        if not (failed and path in did.written_last) and posixpath.basename(path) not in faults:
            _file(state.edited, path)
    for path in () if failed else did.read:
        _saw(state, path)
    for pid in did.killed:
        state.tasks.pop(pid, None)

    if failed:
        if did.runs and not did.probe:
            _touch(state.failures, did.runs[-1], (script, answer))
    elif _detaches(shape, arguments) or (status is None and _RUNNING.search(answer.text, 0, EDGE_CHARS)):
        job = Job(script, _id(answer))
        _touch(state.tasks, job.id or script, job)
    elif did.detached:
        _touch(state.tasks, script, Job(script))
    elif status != -1:  # which OpenHands reports for a command that is still going
        for run in did.runs:
            hidden = (did.piped or status is None) and run in state.failures
            if hidden and any(sign in answer.text.replace(" 0 failed", "") for sign in _BROKEN):
                _touch(state.failures, run, (script, answer))
            else:
                state.failures.pop(run, None)


def _detaches(shape: Shape, arguments: Arguments) -> bool:
    return shape.background or any(arguments[key] in (True, "true") for key in _BACKGROUND if key in arguments)


def _id(answer: ToolResult) -> str:
    found = _ID.search(answer.text[: 2 * EDGE_CHARS].replace("Chunk ID", ""))
    return found[1] if found else ""


def _todo(state: WorkState, shape: Shape, arguments: Arguments, answer: ToolResult) -> None:
    items = argument(shape, arguments)
    if isinstance(items, str):
        items = _checklist(items)
    if not isinstance(items, list):
        created = _id(answer) or str(len(state.todos) + 1)
        _change(state.todos, _first(arguments, _TODO_ID) or created, arguments)
        return
    if arguments.get("command") == "view":
        return
    entries = [item if isinstance(item, dict) else {"content": item} for item in items]
    if not arguments.get("merge") and all(_first(entry, _TODO_TEXT) for entry in entries):
        state.todos.clear()
    for number, entry in enumerate(entries, len(state.todos) + 1):
        _change(state.todos, _first(entry, _TODO_ID) or str(number), entry)


def _checklist(text: str) -> object:
    """A list sent as a string: JSON, or Markdown check boxes."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return [{"content": item, "status": _BOXES[box]} for box, item in _CHECKBOX.findall(text)] or None


def _change(todos: dict[str, Todo], key: str, entry: Arguments) -> None:
    old = todos.get(key, Todo("", "pending"))
    text = _first(entry, _TODO_TEXT[:-1]) or old.text or _first(entry, _TODO_TEXT)  # a description is no new title
    status = "done" if entry.get("done") or entry.get("completed") else _first(entry, ("status", "state"))
    if status == "deleted":
        todos.pop(key, None)
    elif text:
        todos[key] = Todo(text, status.lower().replace("_", " ").replace("-", " ") or old.status)


def _agent(state: WorkState, shape: Shape, arguments: Arguments, answer: ToolResult) -> None:
    running = _detaches(shape, arguments)
    kind = _first(arguments, ("subagent_type", "agent_type", "agent_name", "mode"))
    job = Job("; ".join(strings(argument(shape, arguments))), _id(answer) if running else "", kind, running)
    if job.label or job.kind:
        _touch(state.agents, job.id or job.label, job)


def _end(state: WorkState, key: str) -> None:
    state.tasks.pop(key, None)
    if key in state.agents:
        state.agents[key].running = False


def _stop(state: WorkState, shape: Shape, arguments: Arguments, answer: ToolResult) -> None:
    for key in strings(argument(shape, arguments)):
        _end(state, key)


def _poll(state: WorkState, shape: Shape, arguments: Arguments, answer: ToolResult) -> None:
    keys = strings(argument(shape, arguments))
    for key in keys:
        at = answer.text.find(key) if len(keys) > 1 else 0
        about = answer.text[at : at + 2 * EDGE_CHARS] if at >= 0 else ""
        ended, status = _ENDED.search(about), answer.status if len(keys) == 1 else None
        if status is not None or (ended and "running" not in about[: ended.start()]):
            if status is not None and key in state.tasks:
                _run(state, Shape(Does.RUN), {"command": state.tasks[key].label}, answer)
            _end(state, key)


def _skill(state: WorkState, shape: Shape, arguments: Arguments, answer: ToolResult) -> None:
    for name in strings(argument(shape, arguments)):
        _touch(state.skills, name, None)


def _server(state: WorkState, call: ToolCall) -> None:
    server, tool = "", call.name
    if "mcp" in tool and "server_name" in call.arguments:
        server, tool = _first(call.arguments, ("server_name",)), _first(call.arguments, ("tool_name",))
    elif tool == "use_tool":
        tool = _first(call.arguments, ("tool_name",))
    if not server and (named := _MCP.fullmatch(tool[:EDGE_CHARS])):
        server, tool = filter(None, named.groups())
    if server:
        _touch(state.servers, server, state.servers.get(server, {}))
        if tool:
            _touch(state.servers[server], tool, None)


def _notice(state: WorkState, text: str) -> None:
    """Harnesses announce a loaded skill, or the end of a job, in a user message."""
    if "skill" in text:
        for name in _SKILL.findall(text):
            _touch(state.skills, re.split(r"[/\\]", name.strip().rstrip("/\\"))[-1], None)
    for notice in _NOTICES.split(text)[1:]:
        if _ENDED.search(notice):
            for word in re.findall(r"[\w-]+", notice[:EDGE_CHARS]):
                _end(state, word)


_HANDLERS: Mapping[Does, Callable[[WorkState, Shape, Arguments, ToolResult], None]] = {
    Does.READ: _read,
    Does.EDIT: _edit,
    Does.RUN: _run,
    Does.TODO: _todo,
    Does.AGENT: _agent,
    Does.SKILL: _skill,
    Does.POLL: _poll,
    Does.STOP: _stop,
}
