"""opencode."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import shapes

PROFILE = Profile(
    "opencode",
    session_headers={b"x-opencode-session": 30, b"x-session-affinity": 31},
    marks=Marks(
        reminder_tags=("system-reminder",),
        inline_tags=("system-reminder",),
        instructions=(r"Instructions from:? \S{0,300}(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md",),
        outputs=(
            r"<path>",
            r"Called the \w{1,40} tool with the following input:",
            r"Attached (?:image\(s\)|media) from tool result:",
        ),
        nudges=(r"Continue if you have next steps",),
        replies=(r"The user rejected[^\n:]{0,200}(?:feedback|questions):",),
        relayed=(r"The user sent the following message[^\n:]{0,40}:\s*",),
    ),
    tools=shapes(
        read="read",
        edit="edit write apply_patch",
        run="bash",
        todo="todowrite",
        agent="task",
        skill="skill",
        search="grep glob list",
        fetch="webfetch websearch codesearch",
        ask="question",
        plan="plan_exit",
    ),
)
