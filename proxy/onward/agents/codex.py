"""OpenAI's Codex."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import Does, Shape, shapes

PROFILE = Profile(
    "codex",
    session_headers={b"session-id": 20, b"session_id": 21, b"thread-id": 22, b"conversation_id": 23},
    marks=Marks(
        standing_tags=(
            *("environment_context", "user_instructions", "skill", "collaboration_mode", "skills_instructions"),
            *("apps_instructions", "plugins_instructions", "app-context", "permissions instructions"),
        ),
        event_tags=("turn_aborted", "subagent_notification", "user_shell_command"),
        distinct_tags=(("skill", 60),),
        instructions_ends=("</INSTRUCTIONS>",),
        summaries=(r"Another language model started to solve this problem",),
    ),
    tools={
        **shapes(
            edit="apply_patch",
            run="shell exec_command shell_command",
            todo="update_plan",
            poll="write_stdin wait wait_agent",
            stop="close_agent",
            search="grep_files list_dir",
            fetch="web_search",
            ask="request_user_input",
        ),
        "spawn_agent": Shape(Does.AGENT, background=True),
        # Code mode: the call is JavaScript, as free text, that calls the tools above as `tools.exec_command({...})`.
        "exec": Shape(Does.RUN),
    },
)
