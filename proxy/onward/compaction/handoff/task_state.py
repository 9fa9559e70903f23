"""Gathers the state of the agent's task: edited files, to-dos, background jobs, sub-agents, skills and MCP servers.

The state comes only from the history's tool calls and from the tools' own reports. Nothing is inferred from the words
of an output. `snapshot` renders the state for a handoff.
"""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field
from typing import TypeVar

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.tool_results import is_denial
from onward.analysis.tools.arguments import as_strings, first_string, subject_value
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import paths_edited, paths_read
from onward.analysis.tools.results import SKILL_FILE_SUFFIX
from onward.analysis.tools.tool_call import ToolCall
from onward.compaction.handoff.todos import Todo, update_todos
from onward.history.memo import memoize
from onward.history.message import Role

Value = TypeVar("Value")

# A tool's own report fits in this much text. What follows it may be a job's output, which could imitate a report.
MAX_REPORT_CHARACTERS = 200
# So much at the start of a result is searched for the id of a new job or to-do.
ID_SEARCH_CHARACTERS = 400
MAX_TOOL_NAME_CHARACTERS = 200

_ID_FIELD = re.compile(r"(?:\b|_|task-|agent|task)p?id\"?(?:[:=>] ?| )\"?([\w-]{1,64})", re.I)
_TODO_NUMBER = re.compile(r"#(\w{1,64})")
# A status field in the XML or the JSON of a report on a job. Only the first is the harness's own.
_STATUS_FIELD = re.compile(r'(?:<status>|"status": ?"|\{ ?"(?=(?:completed|errored)": ?["n]))(\w+)')
_FINAL_STATUSES = frozenset({"completed", "failed", "killed", "stopped", "exited", "errored", "shutdown"})
_NOTIFICATION_TAG = re.compile(r"<(?:task-|subagent_)notification>")
_LOADED_SKILL = re.compile(r"(?:<skill name=\"|<skill>\s{0,4}<name>|Base directory for this skill: )([^\"<\n]{1,300})")
# The ways in which agents join the names of an MCP server and of its tool.
_MCP_TOOL_NAME = re.compile(r"(?:mcp__)?(.+?)__(.+)|mcp--(.+?)--(.+)|mcp_([^_]+)_(.+)")
_DIRECTORY_CHANGE = re.compile(r"cd [^\n&;|]+\Z|git worktree (?:add|remove) ")


@dataclass(slots=True)
class AgentJob:
    """A background command or a sub-agent that the agent started.

    Attributes:
        started_by: The exchange that started the job.
        id: The id by which the agent asks about the job, if it was given one.
        last_polled_by: The last exchange that asked about the job.
        outcome: How the job ended, as a tool or the harness reported it, or empty if no end was reported.
        outcome_index: The index of the message with that report.
    """

    started_by: Exchange
    id: str = ""
    last_polled_by: Exchange | None = None
    outcome: str = ""
    outcome_index: int = 0


@dataclass(slots=True)
class TaskState:
    """The state of the agent's task. Except for `todos`, each collection has its most recently used item last.

    Attributes:
        edited_paths: The paths that edit tools were called on, as an ordered set.
        todos: The to-do list by id, in its own order.
        background_commands: The commands that went on running after their tool calls returned.
        sub_agents: The sub-agents that were started.
        jobs_by_id: The background commands and sub-agents that have an id.
        mcp_servers: The names of the tools that were used on each MCP server, as an ordered set.
        skills: For each loaded skill, the index of the message that holds its text.
        directory_changes: The exchanges whose purpose is to change the working directory or the worktree.
    """

    edited_paths: dict[str, None] = field(default_factory=dict)
    todos: dict[str, Todo] = field(default_factory=dict)
    background_commands: list[AgentJob] = field(default_factory=list)
    sub_agents: list[AgentJob] = field(default_factory=list)
    jobs_by_id: dict[str, AgentJob] = field(default_factory=dict)
    mcp_servers: dict[str, dict[str, None]] = field(default_factory=dict)
    skills: dict[str, int] = field(default_factory=dict)
    directory_changes: list[Exchange] = field(default_factory=list)


@memoize
def gather_task_state(analysis: AnalyzedHistory) -> TaskState:
    """Gather the state from all of a history's exchanges and notifications, in order."""
    state = TaskState()
    messages = analysis.history.messages
    user_indices = deque(index for index, message in enumerate(messages) if message.role is Role.USER)

    def note_user_messages_before(end: int) -> None:
        while user_indices and user_indices[0] < end:
            index = user_indices.popleft()
            _note_user_message(state, messages[index].text, index)

    for exchange in list_exchanges(analysis):
        note_user_messages_before(exchange.result_index)
        # A denied tool call did nothing, and the denial is quoted among the user's words.
        if not is_denial(exchange.result.text, analysis.profile):
            _note_exchange(state, exchange)
    note_user_messages_before(len(messages))
    return state


def _note_exchange(state: TaskState, exchange: Exchange) -> None:
    _note_mcp_server(state, exchange.call)
    if exchange.spec.kind is ToolKind.AGENT:
        state.sub_agents.append(_start_job(state, exchange))
    elif exchange.spec.kind in (ToolKind.POLL, ToolKind.STOP):
        _note_job_reports(state, exchange)
    if not exchange.result.failed:
        _note_success(state, exchange)


def _note_success(state: TaskState, exchange: Exchange) -> None:
    """Note the effects that a tool call has only if it succeeds."""
    for path in paths_edited(exchange):
        _set_most_recent(state.edited_paths, path, None)
    for path in paths_read(exchange):
        if path.endswith(SKILL_FILE_SUFFIX):
            skill_name = path.removesuffix(SKILL_FILE_SUFFIX).rpartition("/")[2]
            _set_most_recent(state.skills, skill_name, exchange.result_index)
    if _DIRECTORY_CHANGE.match(exchange.command.strip()) or "worktree" in exchange.call.name.lower():
        state.directory_changes.append(exchange)

    tool_kind = exchange.spec.kind
    arguments = exchange.call.arguments
    if tool_kind is ToolKind.RUN and exchange.runs_in_background and exchange.result.exit_status is None:
        state.background_commands.append(_start_job(state, exchange))
    elif tool_kind is ToolKind.SKILL:
        for skill_name in as_strings(subject_value(exchange.spec, arguments)):
            _set_most_recent(state.skills, skill_name, exchange.result_index)
    elif tool_kind is ToolKind.TODO:
        todo_number = _TODO_NUMBER.search(exchange.result.text, 0, MAX_REPORT_CHARACTERS)
        new_id = todo_number[1] if todo_number else _find_new_id(exchange)
        update_todos(state.todos, subject_value(exchange.spec, arguments), arguments, new_id, exchange.step)
    if "task_progress" in arguments:  # Cline sends its checklist with a call of any tool.
        update_todos(state.todos, arguments["task_progress"], arguments, "", exchange.step)


def _set_most_recent(items: dict[str, Value], key: str, value: Value) -> None:
    items.pop(key, None)
    items[key] = value


def _find_new_id(exchange: Exchange) -> str:
    if exchange.result.job_id:
        return exchange.result.job_id
    id_field = _ID_FIELD.search(exchange.result.text, 0, ID_SEARCH_CHARACTERS)
    return id_field[1] if id_field else ""


def _start_job(state: TaskState, exchange: Exchange) -> AgentJob:
    """Return the job that an exchange starts, and register its id if the result gives one."""
    job = AgentJob(exchange)
    # A longer result is a sub-agent's finished report, and any id in it is about something else.
    is_receipt = exchange.runs_in_background or len(exchange.result.text) <= MAX_REPORT_CHARACTERS
    if is_receipt and not exchange.result.failed:
        job.id = _find_new_id(exchange)
    if job.id:
        state.jobs_by_id[job.id] = job
    return job


def _note_job_reports(state: TaskState, exchange: Exchange) -> None:
    """Note what a tool call that asks about jobs, or stops them, was told about each job."""
    result = exchange.result
    job_ids = as_strings(subject_value(exchange.spec, exchange.call.arguments))
    for job_id in job_ids:
        job = state.jobs_by_id.get(job_id)
        if job is None or job.outcome:
            continue
        report = _find_report(result.text, job_id, job_ids)
        if report is None:
            continue
        job.last_polled_by = exchange
        job.outcome_index = exchange.result_index
        if len(job_ids) == 1 and result.exit_status is not None:
            job.outcome = f"exit {result.exit_status}"
        elif final_status := _find_final_status(report):
            job.outcome = final_status
        elif exchange.spec.kind is ToolKind.STOP and not result.failed:
            job.outcome = "you stopped it"


def _find_report(result_text: str, job_id: str, all_job_ids: list[str]) -> str | None:
    """Return the part of a result that reports on one job: from its id up to the next job's. None if there is none."""
    start = result_text.find(job_id) if len(all_job_ids) > 1 else 0
    if start < 0:
        return None
    end = start + MAX_REPORT_CHARACTERS
    for other_id in all_job_ids:
        other_start = result_text.find(other_id, start)
        if other_id != job_id and other_start > start:
            end = min(end, other_start)
    return result_text[start:end]


def _find_final_status(report: str) -> str:
    status_field = _STATUS_FIELD.search(report)
    if status_field and status_field[1] in _FINAL_STATUSES:
        return status_field[1]
    return ""


def _note_mcp_server(state: TaskState, tool_call: ToolCall) -> None:
    server = ""
    tool = tool_call.name
    if "mcp" in tool and "server_name" in tool_call.arguments:
        server = first_string(tool_call.arguments, ("server_name",))
        tool = first_string(tool_call.arguments, ("tool_name",))
    elif tool == "use_tool":
        tool = first_string(tool_call.arguments, ("tool_name",))
    if not server:
        joined_name = _MCP_TOOL_NAME.fullmatch(tool[:MAX_TOOL_NAME_CHARACTERS])
        if joined_name is None:
            return
        server, tool = filter(None, joined_name.groups())

    tools = state.mcp_servers.get(server, {})
    _set_most_recent(state.mcp_servers, server, tools)
    if tool:
        _set_most_recent(tools, tool, None)


def _note_user_message(state: TaskState, text: str, index: int) -> None:
    """Note a loaded skill or the end of a job, which harnesses announce in a user message."""
    if "skill" in text:
        for name_or_path in _LOADED_SKILL.findall(text):
            skill_name = re.split(r"[/\\]", name_or_path.strip().rstrip("/\\"))[-1]
            _set_most_recent(state.skills, skill_name, index)
    for notification in _NOTIFICATION_TAG.split(text)[1:]:
        final_status = _find_final_status(notification)
        if not final_status:
            continue
        for word in re.findall(r"[\w-]+", notification[:MAX_REPORT_CHARACTERS]):
            if job := state.jobs_by_id.get(word):
                job.outcome = final_status
                job.outcome_index = index
