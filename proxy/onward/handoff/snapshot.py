"""The part of a handoff that code writes: the state of the work, fitted to a number of tokens.

Every section lists its entries best first. When not all fit, the sections take turns in proportion to their
weight, so that each keeps its best entries and counts the rest.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from onward.agents.tools import Shapes
from onward.conversation.control_tags import defuse
from onward.conversation.exchanges import ToolResult
from onward.conversation.message import Count, Message
from onward.conversation.tool_calls import command_label, one_line
from onward.handoff.work_state import Job, WorkState, work_state

WHOLE_PATHS = 6  # the newest files are the likeliest to be typed again, so they are not grouped by directory
TODO_CHARS = 160  # a to-do is an instruction, and needs more room than a label
REASON_CHARS = 120  # one line of an error
OUTPUT_CHARS = 4_000  # searched for that line, from the end of the output
SERVER_TOOLS = 4  # named for each MCP server

_REASONS = (
    re.compile(r"\w(?:Error|Exception): |\berror(?: TS\d+|\[\w+\])?: |^FAILED |^fatal: "),
    re.compile(r"(?i)\berror\b|\bfail|not found|no such|denied|timed out|cannot"),
)


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    entries: list[str]  # best first
    total: int
    weight: int  # entries that it gets in each round
    layout: Callable[[Sequence[str]], str]

    def render(self, shown: int) -> str:
        rest = self.total - shown
        if not shown:
            return f"{self.title}: {rest}, not listed."
        more = self.layout([f"and {rest} more"]) if rest else ""
        return f"{self.title}:{self.layout(self.entries[:shown])}{more}"


def snapshot(messages: Sequence[Message], shapes: Shapes, limit: int, count: Count) -> str:
    """Plain text of at most `limit` tokens; empty when there is nothing to say, or no room to say it."""
    sections = [section for section in _sections(work_state(messages, shapes)) if section.total]
    turns = sorted(
        (rank / section.weight, index) for index, section in enumerate(sections) for rank in range(len(section.entries))
    )

    def render(entries: int, counted: bool) -> str:
        shown = Counter(index for _, index in turns[:entries])
        lines = (section.render(shown[index]) for index, section in enumerate(sections) if counted or shown[index])
        return defuse("\n".join(lines))

    def fullest(counted: bool) -> str:
        sizes = range(1, len(turns) + 1)
        entries = bisect.bisect_left(sizes, True, key=lambda size: count(render(size, counted)) > limit)
        return render(entries, counted) if entries else ""

    whole = render(len(turns), True)
    return whole if count(whole) <= limit else fullest(counted=True) or fullest(counted=False)


def _sections(state: WorkState) -> list[Section]:
    todos = sorted((todo for todo in state.todos.values() if todo.open), key=lambda todo: todo.status != "in progress")
    finished = len(state.todos) - len(todos)
    todo_title = f"Open to-dos, last seen ({finished} finished)" if finished else "Open to-dos, last seen"
    todo_lines = (
        one_line(todo.text, TODO_CHARS) + ("" if todo.status in ("pending", "todo") else f" ({one_line(todo.status)})")
        for todo in todos
    )
    edited, read = _distinct(state)
    tasks = (command_label(job.label) + (f" (id {job.id})" if job.id else "") for job in reversed(state.tasks.values()))
    agents = sorted(state.agents.values(), key=lambda job: job.running)[::-1]
    failures = itertools.starmap(_failure, reversed(state.failures.values()))
    servers = itertools.starmap(_server, reversed(state.servers.items()))
    # The cap is where further entries stop being worth their tokens, however much room there is.
    table = (
        # title, entries, total, cap, weight, layout
        (todo_title, todo_lines, len(todos), 40, 6, _bullets),
        ("Files edited, newest first", edited, len(edited), 80, 6, _files),
        ("Background tasks, last seen running", tasks, len(state.tasks), 8, 3, _bullets),
        ("Commands last seen failing, newest first", failures, len(state.failures), 4, 1, _bullets),
        ("Sub-agents", map(_agent, agents), len(agents), 8, 1, _bullets),
        ("Skills loaded", map(one_line, reversed(state.skills)), len(state.skills), 12, 3, _inline),
        ("MCP servers used", servers, len(state.servers), 12, 2, _inline),
        ("Other files read", read, len(read), 30, 2, _files),
    )
    return [
        Section(title, list(itertools.islice(entries, cap)), total, weight, layout)
        for title, entries, total, cap, weight, layout in table
    ]


def _distinct(state: WorkState) -> tuple[list[str], list[str]]:
    """Files edited and files only read, newest first. A relative path that ends one absolute path is that file."""
    known = state.edited | state.read
    relative = {path.rpartition("/")[2] for path in known if not path.startswith("/")}
    owners: dict[str, list[str]] = {}
    for path in known:
        if path.startswith("/") and path.rpartition("/")[2] in relative:
            for slash in re.finditer("/", path):
                owners.setdefault(path[slash.end() :], []).append(path)

    def newest(files: Iterable[str]) -> dict[str, None]:
        return dict.fromkeys(owners[path][0] if len(owners.get(path, ())) == 1 else path for path in files)

    edited = newest(reversed(state.edited))
    return list(edited), [path for path in newest(reversed(state.read)) if path not in edited]


def _failure(script: str, answer: ToolResult) -> str:
    lines = answer.text[-OUTPUT_CHARS:].splitlines()[::-1]
    reason = next((line for pattern in _REASONS for line in lines if pattern.search(line)), "")
    reason = one_line(reason, REASON_CHARS) or (f"exit {answer.status}" if answer.status else "")
    return f"`{command_label(script)}`" + (f": {reason}" if reason else "")


def _agent(job: Job) -> str:
    facts = (one_line(job.kind), job.id and f"id {job.id}", "last seen running" if job.running else "finished")
    return f"{one_line(job.label)} ({', '.join(filter(None, facts))})".lstrip()


def _server(name: str, tools: dict[str, None]) -> str:
    recent = ", ".join(map(one_line, itertools.islice(reversed(tools), SERVER_TOOLS)))
    return one_line(name) + (f" ({recent})" if recent else "")


def _bullets(entries: Sequence[str]) -> str:
    return "".join(f"\n- {entry}" for entry in entries)


def _inline(entries: Sequence[str]) -> str:
    return " " + ", ".join(entries)


def _files(paths: Sequence[str]) -> str:
    directories: dict[str, list[str]] = {}
    for path in paths[WHOLE_PATHS:]:
        cut = max(path.rfind("/"), path.rfind("\\")) + 1
        directories.setdefault(path[:cut], []).append(path[cut:])
    grouped = (
        f"in {directory}: {', '.join(names)}" if directory and len(names) > 1 else directory + ", ".join(names)
        for directory, names in directories.items()
    )
    return _bullets([*paths[:WHOLE_PATHS], *grouped])
