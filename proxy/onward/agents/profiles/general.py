"""The profile of any agent that has none of its own. Its roles are trusted, and no other agent's markers are read."""

from onward.agents.profile import HarnessMarkers, Profile
from onward.agents.tools import tool_specs

PROFILE = Profile(
    "general",
    session_headers={b"x-session-id": 0},
    markers=HarnessMarkers(
        denials=(r"(?i:(?:the )?user (?:denied|rejected|declined|refused) (?:the|this|to|permission)\b)",),
    ),
    tools=tool_specs(
        read="read read_file view_file",
        edit="edit write edit_file write_file str_replace str_replace_based_edit_tool",
        run="bash",
        skill="skill",
        search="grep glob",
        fetch="fetch web_fetch web_search",
        ask="ask_user ask_human clarify human",
    ),
)
