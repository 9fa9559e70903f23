"""Renders the state of the agent's task (see `task_state`) as the handoff's *snapshot*, within a number of tokens.

The snapshot is several lists, each with its best items first. When not everything fits, the lists take turns in
proportion to their weight, so that each keeps its best items and says how many more it has.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import usable_reference
from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import join_nonempty
from onward.analysis.tools.arguments import format_command_label, format_label
from onward.analysis.tools.call_lines import abbreviate, build_call_line, sub_agent_label
from onward.compaction.handoff.task_state import AgentJob, TaskState, gather_task_state
from onward.compaction.handoff.todos import IN_PROGRESS, Todo

# The newest files are the likeliest to be typed again, so this many are not grouped by directory.
UNGROUPED_PATHS = 4
# A to-do is an instruction, and needs more space than a label.
MAX_TODO_CHARACTERS = 160
# So much of a sub-agent's answer is shown. The action log has more.
MAX_SUB_AGENT_ANSWER_CHARACTERS = 100
# From this age on, an item says how old it is.
MIN_STATED_AGE_STEPS = 5

# Further items are not worth their tokens, however much space there is.
MAX_DIRECTORY_CHANGES = 2
MAX_TODOS = 40
MAX_FILES = 80
MAX_JOBS = 8
MAX_NAMES = 12
MAX_TOOLS_PER_SERVER = 4

SKILLS_TITLE = "Skills whose text is no longer shown; load one again before you follow it"


@dataclass(frozen=True, slots=True)
class _ItemList:
    """One list of the snapshot.

    Attributes:
        title: What the list holds.
        items: The items that are worth showing, best first.
        total_count: The number of all items, including those that are not worth showing.
        items_per_turn: The list's weight, as the number of items that it gets in each round.
        format_items: Lays out the items that are shown.
    """

    title: str
    items: Sequence[str]
    total_count: int
    items_per_turn: int
    format_items: Callable[[Sequence[str]], str]

    def render(self, shown_count: int) -> str:
        hidden_count = self.total_count - shown_count
        if not shown_count:
            return f"{self.title}: {hidden_count}, not listed."
        text = f"{self.title}:{self.format_items(self.items[:shown_count])}"
        if hidden_count:
            text += self.format_items([f"and {hidden_count} more"])
        return text


def build_snapshot(analysis: AnalyzedHistory, cut: int, max_tokens: int) -> str:
    """Return the snapshot for a view whose tail starts at `cut`, or "" if there is nothing to say or no space."""
    lists = [item_list for item_list in _build_lists(analysis, cut) if item_list.total_count]
    # Each turn gives one more item to the list with that index.
    turns = sorted(
        (rank / item_list.items_per_turn, list_index)
        for list_index, item_list in enumerate(lists)
        for rank in range(len(item_list.items))
    )

    def render(turn_count: int, mentions_empty_lists: bool) -> str:
        shown_counts = Counter(list_index for _, list_index in turns[:turn_count])
        lines = [
            item_list.render(shown_counts[list_index])
            for list_index, item_list in enumerate(lists)
            if mentions_empty_lists or shown_counts[list_index]
        ]
        return escape_control_tags(redact("\n".join(lines)))

    def render_fullest(mentions_empty_lists: bool) -> str:
        def is_too_long(turn_count: int) -> bool:
            return analysis.count_tokens(render(turn_count, mentions_empty_lists)) > max_tokens

        fitting_turns = bisect.bisect_left(range(1, len(turns) + 1), True, key=is_too_long)
        return render(fitting_turns, mentions_empty_lists) if fitting_turns else ""

    whole = render(len(turns), mentions_empty_lists=True)
    if analysis.count_tokens(whole) <= max_tokens:
        return whole
    return render_fullest(mentions_empty_lists=True) or render_fullest(mentions_empty_lists=False)


def _build_lists(analysis: AnalyzedHistory, cut: int) -> list[_ItemList]:
    state = gather_task_state(analysis)
    return [
        _list_directory_changes(analysis, state),
        _list_todos(analysis, state),
        _list_edited_files(state),
        _list_background_commands(analysis, state),
        _list_sub_agents(analysis, state),
        _list_skills(analysis, state, cut),
        _list_mcp_servers(state),
    ]


def _list_directory_changes(analysis: AnalyzedHistory, state: TaskState) -> _ItemList:
    items = [
        build_call_line(exchange).text + usable_reference(analysis, exchange.result_index, " ({})")
        for exchange in reversed(state.directory_changes[-MAX_DIRECTORY_CHANGES:])
    ]
    title = "Your latest calls about the working directory, newest first"
    return _ItemList(title, items, len(items), items_per_turn=12, format_items=_format_bullets)


def _list_todos(analysis: AnalyzedHistory, state: TaskState) -> _ItemList:
    open_todos = [todo for todo in state.todos.values() if todo.is_open]
    open_todos.sort(key=lambda todo: todo.status != IN_PROGRESS)
    details = []
    if state.todos:
        details.append(_describe_age(analysis, max(todo.step for todo in state.todos.values())))
    if finished_count := len(state.todos) - len(open_todos):
        details.append(f"{finished_count} finished")
    title = _with_details("Open to-dos, last seen", details)
    items = [_describe_todo(todo) for todo in open_todos[:MAX_TODOS]]
    return _ItemList(title, items, len(open_todos), items_per_turn=6, format_items=_format_bullets)


def _list_edited_files(state: TaskState) -> _ItemList:
    paths = list(reversed(state.edited_paths))
    title = "Files that you called an edit tool on, newest first"
    return _ItemList(title, paths[:MAX_FILES], len(paths), items_per_turn=6, format_items=_format_paths)


def _list_background_commands(analysis: AnalyzedHistory, state: TaskState) -> _ItemList:
    jobs = [job for job in reversed(state.background_commands) if not job.outcome]
    items = [_describe_job(analysis, format_command_label(job.started_by.command), job) for job in jobs[:MAX_JOBS]]
    title = "Background commands with no end reported; they may have ended"
    return _ItemList(title, items, len(jobs), items_per_turn=3, format_items=_format_bullets)


def _list_sub_agents(analysis: AnalyzedHistory, state: TaskState) -> _ItemList:
    jobs = state.sub_agents[::-1]
    items = [_describe_job(analysis, sub_agent_label(job.started_by.call.arguments), job) for job in jobs[:MAX_JOBS]]
    return _ItemList("Sub-agents, newest first", items, len(jobs), items_per_turn=1, format_items=_format_bullets)


def _list_skills(analysis: AnalyzedHistory, state: TaskState, cut: int) -> _ItemList:
    items = [
        format_label(name) + usable_reference(analysis, index, " ({})")
        for name, index in reversed(state.skills.items())
        if index < cut
    ]
    return _ItemList(SKILLS_TITLE, items[:MAX_NAMES], len(items), items_per_turn=3, format_items=_format_inline)


def _list_mcp_servers(state: TaskState) -> _ItemList:
    items = []
    for name, tools in reversed(state.mcp_servers.items()):
        recent_tools = ", ".join(map(format_label, itertools.islice(reversed(tools), MAX_TOOLS_PER_SERVER)))
        items.append(_with_details(format_label(name), [recent_tools]))
    return _ItemList("MCP servers used", items[:MAX_NAMES], len(items), items_per_turn=2, format_items=_format_inline)


def _describe_todo(todo: Todo) -> str:
    text = format_label(todo.text, MAX_TODO_CHARACTERS)
    if todo.is_unstarted:
        return text
    return f"{text} ({format_label(todo.status)})"


def _describe_job(analysis: AnalyzedHistory, label: str, job: AgentJob) -> str:
    """Describe a job by the outcome that was reported for it, or else by the last answer about it."""
    text = f"{label} (id {job.id})" if job.id else label
    if job.outcome:
        return f"{text}: {job.outcome}{usable_reference(analysis, job.outcome_index, ' ({})')}"
    last_exchange = job.last_polled_by or job.started_by
    if not job.started_by.command:  # The last answer about a command is only old output, and is not shown.
        line = build_call_line(last_exchange)
        text += " -> " + join_nonempty(": ", [line.verdict, abbreviate(line.outcome, MAX_SUB_AGENT_ANSWER_CHARACTERS)])
    reference = usable_reference(analysis, last_exchange.result_index)
    return _with_details(text, [reference, _describe_age(analysis, last_exchange.step)])


def _describe_age(analysis: AnalyzedHistory, step: int) -> str:
    age = len(analysis.history.step_starts) - 1 - step
    return f"{age} steps ago" if age >= MIN_STATED_AGE_STEPS else ""


def _with_details(text: str, details: Sequence[str]) -> str:
    """Return a text followed by its non-empty details in parentheses."""
    joined = join_nonempty(", ", details)
    return f"{text} ({joined})" if joined else text


def _format_bullets(items: Sequence[str]) -> str:
    return "".join(f"\n- {item}" for item in items)


def _format_inline(items: Sequence[str]) -> str:
    return " " + ", ".join(items)


def _format_paths(paths: Sequence[str]) -> str:
    """Lay out the newest paths whole, and the others grouped by directory."""
    names_by_directory = defaultdict(list)
    for path in paths[UNGROUPED_PATHS:]:
        name_start = max(path.rfind("/"), path.rfind("\\")) + 1
        names_by_directory[path[:name_start]].append(path[name_start:])

    items = list(paths[:UNGROUPED_PATHS])
    for directory, names in names_by_directory.items():
        if directory and len(names) > 1:
            items.append(f"in {directory}: {', '.join(names)}")
        else:
            items.append(directory + ", ".join(names))
    return _format_bullets(items)
