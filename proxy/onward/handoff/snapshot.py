"""The state of the work (files, to-dos, jobs, open errors) as a handoff lists it, fitted to a number of tokens.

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

from onward.handoff.work_state import Failure, Job, Status, WorkState, work_state
from onward.transcript.call_lines import call_line, output_of, reasons
from onward.transcript.control_tags import defuse
from onward.transcript.secrets import redact
from onward.transcript.tool_calls import command_label, one_line
from onward.transcript.transcript import Transcript
from onward.transcript.way_back import cited

WHOLE_PATHS = 4  # the newest files are the likeliest to be typed again, so they are not grouped by directory
TODO_CHARS = 160  # a to-do is an instruction, and needs more room than a label
OLD_STEPS = 5  # from this age on, an entry says how old it is
SERVER_TOOLS = 4  # named for each MCP server


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    entries: Sequence[str]  # best first
    total: int
    weight: int  # entries that it gets in each round
    layout: Callable[[Sequence[str]], str]

    def render(self, shown: int) -> str:
        rest = self.total - shown
        if not shown:
            return f"{self.title}: {rest}, not listed."
        more = self.layout([f"and {rest} more"]) if rest else ""
        return f"{self.title}:{self.layout(self.entries[:shown])}{more}"


def snapshot(transcript: Transcript, cut: int, limit: int) -> str:
    """Plain text of at most `limit` tokens; empty when there is nothing to say, or no room to say it.

    Messages before `cut` have left the view.
    """
    count = transcript.count
    sections = [section for section in _sections(transcript, cut) if section.total]
    turns = sorted(
        (rank / section.weight, index) for index, section in enumerate(sections) for rank in range(len(section.entries))
    )

    def render(entries: int, counted: bool) -> str:
        shown = Counter(index for _, index in turns[:entries])
        lines = (section.render(shown[index]) for index, section in enumerate(sections) if counted or shown[index])
        return defuse(redact("\n".join(lines)))

    def fullest(counted: bool) -> str:
        sizes = range(1, len(turns) + 1)
        entries = bisect.bisect_left(sizes, True, key=lambda size: count(render(size, counted)) > limit)
        return render(entries, counted) if entries else ""

    whole = render(len(turns), True)
    return whole if count(whole) <= limit else fullest(counted=True) or fullest(counted=False)


def _sections(transcript: Transcript, cut: int) -> list[Section]:
    state, now = transcript.once(work_state), len(transcript.history.cuts) - 1
    todos = sorted((todo for todo in state.todos.values() if todo.open), key=lambda todo: todo.status != "in progress")
    finished, sent = len(state.todos) - len(todos), max((todo.step for todo in state.todos.values()), default=now)
    about = ", ".join(filter(None, [_age(now - sent), f"{finished} finished" if finished else ""]))
    todo_lines = (
        one_line(todo.text, TODO_CHARS) + ("" if todo.status in ("pending", "todo") else f" ({one_line(todo.status)})")
        for todo in todos
    )
    edited, read = _distinct(state)
    tasks = (_job(transcript, command_label(job.label), job, now) for job in reversed(state.tasks.values()))
    agents = sorted(state.agents.values(), key=lambda job: job.status in (Status.STARTED, Status.RUNNING))[::-1]
    failures = (_failure(transcript, failure, now) for failure in reversed(state.failures.values()))
    servers = itertools.starmap(_server, reversed(state.servers.items()))
    skills = [
        one_line(name) + cited(transcript, index, " ({})")
        for name, index in reversed(state.skills.items())
        if index < cut
    ]
    moves = (f"{call_line(each).text}{cited(transcript, each.index, ' ({})')}" for each in reversed(state.moves))
    # The cap is where further entries stop being worth their tokens, however much room there is.
    table = (
        # title, entries, total, cap, weight, layout
        ("Moves between worktrees or directories, newest first", moves, len(state.moves), 2, 12, _bullets),
        (
            "Directories that commands ran in, newest first",
            reversed(state.directories),
            len(state.directories),
            3,
            12,
            _inline,
        ),
        (
            f"Open to-dos, last seen ({about})" if about else "Open to-dos, last seen",
            todo_lines,
            len(todos),
            40,
            6,
            _bullets,
        ),
        ("Files edited, newest first", edited, len(edited), 80, 6, _files),
        ("Background tasks", tasks, len(state.tasks), 8, 3, _bullets),
        ("Failed, and not seen to succeed since, newest first", failures, len(state.failures), 30, 6, _bullets),
        (
            "Sub-agents",
            (_job(transcript, one_line(job.label), job, now) for job in agents),
            len(agents),
            8,
            1,
            _bullets,
        ),
        (
            "Skills whose text is no longer shown; load one again before you follow it",
            skills,
            len(skills),
            12,
            3,
            _inline,
        ),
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


def _age(steps: int) -> str:
    return f"{steps} steps ago" if steps >= OLD_STEPS else ""


def _failure(transcript: Transcript, failure: Failure, now: int) -> str:
    exchange = failure.exchange
    reason = reasons(output_of(exchange)) or (f"exit {exchange.result.status}" if exchange.result.status else "")
    when = ", ".join(filter(None, [cited(transcript, exchange.index), _age(now - exchange.step)]))
    return f"`{command_label(failure.label)}`" + (f" ({when})" if when else "") + (f": {reason}" if reason else "")


def _job(transcript: Transcript, label: str, job: Job, now: int) -> str:
    is_open = job.status in (Status.STARTED, Status.RUNNING)
    when = _age(now - job.step) if is_open else cited(transcript, job.started.index)
    facts = (one_line(job.kind), job.id and f"id {job.id}", job.status, when)
    return f"{label} ({', '.join(filter(None, facts))})".lstrip()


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
