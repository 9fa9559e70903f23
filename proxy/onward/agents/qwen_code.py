"""Qwen Code."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import shapes

PROFILE = Profile(
    "qwen-code",
    marks=Marks(
        standing_tags=("available_skills",),
        reminder_tags=("system-reminder",),
        inline_tags=("system-reminder",),
        summary_tags=("state_snapshot",),
        instructions=(r"This is the Qwen Code\.",),
        noise=(r"\[SUGGESTION MODE",),
    ),
    tools=shapes(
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
)
