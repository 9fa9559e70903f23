"""Claude Code."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import shapes

PROFILE = Profile(
    "claude-code",
    session_headers={b"x-claude-code-session-id": 10},
    marks=Marks(
        event_tags=(
            *("command-name", "command-message", "local-command-stdout", "local-command-stderr"),
            *(
                "local-command-caveat",
                "task-notification",
                "bash-input",
                "bash-stdout",
                "bash-stderr",
                "ide_opened_file",
            ),
        ),
        standing_tags=("agent-memory",),
        reminder_tags=("system-reminder",),
        inline_tags=("system-reminder",),
        argument_tags=("command-args",),
        instructions=(
            r"Contents of \S{0,300}(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md",
            r"Base directory for this skill[^\n]{0,300}",
        ),
        summaries=(r"This session is being continued from a previous conversation",),
        noise=(r"\[Request interrupted[^\]\n]{0,60}\]\s*$",),
        replies=(
            r"The user doesn't want to [^\n]{0,400}the user said:",
            r"The user has answered[^\n:]{0,200}(?:feedback|questions):",
        ),
        relayed=(r"The user sent a new message[^\n:]{0,40}:\s*",),
    ),
    tools=shapes(
        read="Read",
        edit="Edit MultiEdit NotebookEdit Write",
        run="Bash",
        todo="TodoWrite TaskCreate TaskUpdate",
        agent="Task Agent",
        skill="Skill",
        poll="TaskOutput BashOutput",
        stop="TaskStop KillShell",
        nothing="TaskGet TaskList",
        search="Grep Glob LS",
        fetch="WebFetch WebSearch",
        ask="AskUserQuestion",
        plan="ExitPlanMode",
    ),
)
