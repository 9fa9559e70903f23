"""The profile of Grok Build."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile
from onward.agents.tools import ToolKind, ToolSpec, tool_specs

PROFILE = Profile(
    "grok-build",
    session_headers={b"x-grok-conv-id": 50},
    markers=HarnessMarkers(
        exit_statuses=(r"\Aexit: (-?\d+)\b",),
        standing_tags=("user_info", "project_layout", "git_status", "rules", "background_context", "fork-context"),
        event_tags=("monitor-event", "attached_files"),
        reminder_tags=("system-reminder", "system_reminder"),
        inline_tags=("system-reminder", "system_reminder"),
        noise=(r"__auto_continue__\s*$",),
        summaries=(r"This session is being continued from a previous conversation",),
        query_tags=("user_query",),
        distinct_tags=(("rules", 100_000),),
    ),
    tools={
        **tool_specs(
            read="read_file",
            edit="search_replace write",
            run="run_terminal_command run_terminal_cmd",
            todo="todo_write",
            agent="spawn_subagent",
            poll="get_task_output wait_tasks get_command_or_subagent_output wait_commands_or_subagents",
            stop="kill_task kill_command_or_subagent",
            search="grep list_dir",
            fetch="web_fetch web_search",
            ask="ask_user_question",
            plan="exit_plan_mode",
        ),
        "monitor": ToolSpec(ToolKind.RUN, background=True),
    },
    match_rules=MatchRules(
        headers=(r"x-grok-conv-id:",),
        system_prompts=(r"You are Grok[^\n]{0,200}\b(?:CLI|Build)\b",),
        tool_sets=("run_terminal_command search_replace", "run_terminal_cmd search_replace"),
    ),
)
