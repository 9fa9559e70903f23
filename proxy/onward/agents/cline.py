"""Cline, and its fork Roo Code."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import shapes

PROFILE = Profile(
    "cline",
    marks=Marks(
        standing_tags=("environment_details",),
        inline_tags=("environment_details",),
        outputs=(r"\[[a-z_]{3,60}(?: for [^\n]{1,600}?)?\] Result:", r"\[ERROR\] You did not use a tool"),
        headings=(r"\] Result:",),
        replies=(
            r"(?:\[TASK RESUMPTION\][^<]{0,2000}|New instructions for task continuation:\s*)?"
            r"<(?:user_message|feedback|answer)>",
            r"The user (?:has provided|denied|approved)[^<]{0,300}<(?:user_message|feedback)>",
        ),
    ),
    tools=shapes(
        read="read_file",
        edit="apply_diff write_to_file replace_in_file search_replace search_and_replace insert_content",
        run="execute_command",
        todo="update_todo_list focus_chain",
        agent="new_task",
        nothing="read_command_output",
        search="search_files list_files list_code_definition_names codebase_search",
        fetch="web_fetch web_search",
        ask="ask_followup_question",
        plan="plan_mode_respond",
    ),
)
