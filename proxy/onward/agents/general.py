"""What holds for agents that have no profile of their own: conventions that many share."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import shapes

PROFILE = Profile(
    "general",
    session_headers={b"x-session-id": 0},
    marks=Marks(
        instructions=(r"#{1,3} ?(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md\b[^\n]{0,300}",),
        summaries=(r"Here is a summary of the conversation to date", r"\[CONTEXT (?:COMPACTION|SUMMARY)"),
        outputs=(r"<(?:tool_response|tool_result|function_results?|observation)>", r"exitcode: \d"),
        labels=(r"(?i:observation|tool (?:result|output|response)|command output|execution result):",),
        noise=(r"__auto_continue__\s*$",),
        nudges=(r"(?i:(?:please )?(?:continue|go on)\W{0,3}$)", r"继续\W?$"),
    ),
    tools=shapes(
        read="read read_file view_file",
        edit="edit write edit_file write_file str_replace str_replace_based_edit_tool",
        run="bash shell terminal",
        skill="skill",
        search="grep glob",
        fetch="fetch web_fetch web_search",
        ask="ask_user ask_question ask_human clarify human",
    ),
)
