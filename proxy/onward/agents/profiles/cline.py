"""The profile of Cline and its forks, Roo Code and Kilo Code, which may send tool results as user text."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile
from onward.agents.tools import ToolKind, ToolSpec, tool_specs

PROFILE = Profile(
    "cline",
    markers=HarnessMarkers(
        exit_statuses=(r"\A(?:\[[^\n]*\] Result:\s*)?Command executed[^\n]*(?:\n|\. )Exit code: (-?\d+)",),
        errors=(r"\A(?:\[[^\n]*\] Result:\s*)?The tool execution failed with the following error",),
        standing_tags=("environment_details",),
        inline_tags=("environment_details",),
        event_tags=("file_content", "folder_content", "url_content", "terminal_output", "workspace_diagnostics"),
        template_tags=("explicit_instructions",),
        outputs=(r"\[ERROR\] You did not use a tool",),
        headings=(r"\[([a-z_]{3,60})(?: [^\n]{1,600}?)?\] Result:",),
        user_replies=(
            r"(?:\[TASK RESUMPTION\][^<]{0,2000}|New instructions for task continuation:\s*)?"
            r"<(?:user_message|feedback|answer)>",
            r"The user (?:has provided|denied|approved)[^<]{0,300}<(?:user_message|feedback)>",
        ),
        denials=(r"The user denied this operation", r'\{"status": ?"denied"'),
        approvals=(r"The user approved this operation and provided", r'\{"status": ?"approved", ?"feedback"'),
        denial_reasons=(r"following (?:feedback|context):", r'"feedback":'),
    ),
    tools={
        **tool_specs(
            read="read_file",
            edit="apply_diff write_to_file replace_in_file search_replace search_and_replace insert_content",
            run="execute_command",
            todo="update_todo_list focus_chain",
            agent="new_task",
            nothing="read_command_output",
            search="search_files list_files list_code_definition_names codebase_search",
            fetch="web_fetch web_search",
            ask="ask_followup_question",
        ),
        "attempt_completion": ToolSpec(ToolKind.ASK, ends_turn=True),
        "plan_mode_respond": ToolSpec(ToolKind.ASK, ends_turn=True),
    },
    match_rules=MatchRules(
        headers=(r"x-title: (?:Cline|Roo Code|Kilo Code)", r"user-agent: (?:Cline|RooCode|Kilo-Code)/"),
        system_prompts=(r"You are (?:Cline|Roo|Kilo Code)\b",),
        tool_sets=("attempt_completion",),
        first_user_texts=(r"<(?:task|user_message)>\n(?s:.*)</(?:task|user_message)>\s*<environment_details>",),
    ),
)
