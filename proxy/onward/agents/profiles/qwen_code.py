"""The profile of Qwen Code, a fork of Gemini CLI."""

from onward.agents.profile import ClientCompaction, HarnessMarkers, MatchRules, Profile
from onward.agents.tools import tool_specs

PROFILE = Profile(
    "qwen-code",
    markers=HarnessMarkers(
        exit_statuses=(r"^Exit Code: (-?\d+)(?:\n(?:Signal|Background PIDs|Process Group PGID): [^\n]*)+\s*\Z",),
        standing_tags=("available_skills",),
        reminder_tags=("system-reminder",),
        inline_tags=("system-reminder",),
        summary_tags=("state_snapshot",),
        instructions=(r"This is the Qwen Code\. We are setting up",),
        headings=(r"Content from @?[^\n]{1,300}:\s*$",),
        outputs=(r"--- (?:Content from referenced files|End of content) ---\s*$",),
        noise=(r"\[SUGGESTION MODE",),
        denials=(r"\[Operation Cancelled\] Reason: User",),
    ),
    tools=tool_specs(
        read="read_file",
        edit="edit replace write_file",
        run="run_shell_command",
        todo="todo_write task_create task_update",
        agent="agent task",
        poll="task_output",
        stop="task_stop",
        nothing="task_get task_list",
        search="glob grep_search list_directory",
        fetch="web_fetch web_search",
        ask="ask_user_question",
        plan="exit_plan_mode",
    ),
    match_rules=MatchRules(
        headers=(r"user-agent: QwenCode/",),
        system_prompts=(r"You are Qwen Code",),
        tool_sets=("run_shell_command todo_write", "run_shell_command edit"),
    ),
    side_call=MatchRules(last_user_texts=(r"\[SUGGESTION MODE",)),
    always_has_tools=True,
    compaction=ClientCompaction(
        summary_request=MatchRules(system_prompts=(r"You are the component that summarizes",)),
        share=0.85,
        reserve=13_000,  # In a small window, it also leaves 33,000 tokens free.
    ),
)
