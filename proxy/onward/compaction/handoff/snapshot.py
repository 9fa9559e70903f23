"""The state of the work (edited files, to-dos, jobs, skills) as a handoff lists it, fitted to a number of tokens.

Every section lists its entries best first. When not all fit, the sections take turns in proportion to their
weight, so that each keeps its best entries and counts the rest.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import cited
from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.secrets import redact
from onward.analysis.tools.arguments import command_label, one_line
from onward.analysis.tools.call_lines import agent_label, brief, call_line
from onward.analysis.tools.exchanges import Exchange
from onward.compaction.handoff.task_state import Job, WorkState, work_state

WHOLE_PATHS = 4  # the newest files are the likeliest to be typed again, so they are not grouped by directory
TODO_CHARS = 160  # a to-do is an instruction, and needs more room than a label
OLD_STEPS = 5  # from this age on, an entry says how old it is
SERVER_TOOLS = 4  # named for each MCP server
ANSWER_CHARACTERS = 100  # of a sub-agent's answer; the record has more
# Further entries are not worth their tokens, however much room there is.
MAX_MOVES = 2
MAX_TODOS = 40
MAX_FILES = 80
MAX_JOBS = 8
MAX_NAMES = 12
SKILLS_TITLE = "Skills whose text is no longer shown; load one again before you follow it"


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


def snapshot(transcript: AnalyzedHistory, cut: int, limit: int) -> str:
    """Plain text of at most `limit` tokens; empty when there is nothing to say, or no room to say it.

    Messages before `cut` have left the view.
    """
    count = transcript.count_tokens
    sections = [section for section in _sections(transcript, cut) if section.total]
    turns = sorted(
        (rank / section.weight, index) for index, section in enumerate(sections) for rank in range(len(section.entries))
    )

    def render(entries: int, counted: bool) -> str:
        shown = Counter(index for _, index in turns[:entries])
        lines = (section.render(shown[index]) for index, section in enumerate(sections) if counted or shown[index])
        return escape_control_tags(redact("\n".join(lines)))

    def fullest(counted: bool) -> str:
        sizes = range(1, len(turns) + 1)
        entries = bisect.bisect_left(sizes, True, key=lambda size: count(render(size, counted)) > limit)
        return render(entries, counted) if entries else ""

    whole = render(len(turns), True)
    return whole if count(whole) <= limit else fullest(counted=True) or fullest(counted=False)


def _sections(transcript: AnalyzedHistory, cut: int) -> list[Section]:
    state, now = transcript.once(work_state), len(transcript.history.step_starts) - 1
    moves = [_quoted(transcript, each) for each in state.moves[: -MAX_MOVES - 1 : -1]]
    edited = list(reversed(state.edited))
    tasks = [job for job in reversed(state.tasks) if not job.end]
    task_lines = [_job(transcript, command_label(job.started.command), job, now) for job in tasks[:MAX_JOBS]]
    agents = state.agents[: -MAX_JOBS - 1 : -1]
    agent_lines = [_job(transcript, agent_label(job.started.call.arguments), job, now) for job in agents]
    skills = [
        one_line(name) + cited(transcript, index, " ({})")
        for name, index in reversed(state.skills.items())
        if index < cut
    ]
    servers = [_server(name, tools) for name, tools in reversed(state.servers.items())]
    return [
        Section("Your latest calls about the working directory, newest first", moves, len(moves), 12, _bullets),
        _todos(state, now),
        Section("Files that you called an edit tool on, newest first", edited[:MAX_FILES], len(edited), 6, _files),
        Section("Background commands with no end reported; they may have ended", task_lines, len(tasks), 3, _bullets),
        Section("Sub-agents, newest first", agent_lines, len(state.agents), 1, _bullets),
        Section(SKILLS_TITLE, skills[:MAX_NAMES], len(skills), 3, _inline),
        Section("MCP servers used", servers[:MAX_NAMES], len(servers), 2, _inline),
    ]


def _todos(state: WorkState, now: int) -> Section:
    todos = sorted((todo for todo in state.todos.values() if todo.open), key=lambda todo: todo.status != "in progress")
    finished = len(state.todos) - len(todos)
    sent = max((todo.step for todo in state.todos.values()), default=now)
    about = ", ".join(filter(None, [_age(now - sent), f"{finished} finished" if finished else ""]))
    lines = [
        one_line(todo.text, TODO_CHARS) + ("" if todo.status in ("pending", "todo") else f" ({one_line(todo.status)})")
        for todo in todos[:MAX_TODOS]
    ]
    title = f"Open to-dos, last seen ({about})" if about else "Open to-dos, last seen"
    return Section(title, lines, len(todos), 6, _bullets)


def _age(steps: int) -> str:
    return f"{steps} steps ago" if steps >= OLD_STEPS else ""


def _quoted(transcript: AnalyzedHistory, call: Exchange) -> str:
    return call_line(call).text + cited(transcript, call.index, " ({})")


def _job(transcript: AnalyzedHistory, label: str, job: Job, now: int) -> str:
    """Describe a job by the end that was reported for it, or else by the last answer about it."""
    name = f"{label} (id {job.id})" if job.id else label
    if job.end:
        return f"{name}: {job.end}{cited(transcript, job.end_index, ' ({})')}"
    last = job.latest or job.started
    if not job.started.command:  # a command's last answer is only old output
        line = call_line(last)
        name += " -> " + ": ".join(filter(None, [line.verdict, brief(line.outcome, ANSWER_CHARACTERS)]))
    when = ", ".join(filter(None, [cited(transcript, last.index), _age(now - last.step)]))
    return f"{name} ({when})" if when else name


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
