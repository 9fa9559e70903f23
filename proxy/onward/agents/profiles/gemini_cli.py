"""The profile of Gemini CLI."""

from onward.agents.profile import ClientCompaction, HarnessMarkers, MatchRules, Profile
from onward.agents.tools import tool_specs

PROFILE = Profile(
    "gemini-cli",
    markers=HarnessMarkers(
        exit_statuses=(r"^Exit Code: (-?\d+)(?:\n(?:Signal|Background PIDs|Process Group PGID): [^\n]*)+\s*\Z",),
        standing_tags=("session_context", "loaded_context"),
        event_tags=("hook_context",),
        summary_tags=("state_snapshot",),
        instructions=(r"This is the Gemini CLI\. We are setting up",),
        headings=(r"Content from @[^\n]{1,300}:",),
        outputs=(r"--- (?:Content from referenced files|End of content) ---\s*$",),
        denials=(r'(?:\{"error": ?")?\[Operation Cancelled\] Reason: User',),
    ),
    tools=tool_specs(
        read="read_file read_many_files",
        edit="replace write_file",
        run="run_shell_command",
        todo="write_todos",
        agent="invoke_agent",
        skill="activate_skill",
        poll="read_background_output",
        search="glob grep_search search_file_content list_directory",
        fetch="web_fetch google_web_search",
        ask="ask_user",
        plan="exit_plan_mode",
    ),
    match_rules=MatchRules(
        headers=(r"user-agent: GeminiCLI",),
        system_prompts=(r"You are Gemini CLI",),
        tool_sets=("google_web_search",),
        first_user_texts=(r"<session_context>\s*This is the Gemini CLI",),
    ),
    always_has_tools=True,
    masks_results=True,
    compaction=ClientCompaction(
        summary_request=MatchRules(
            system_prompts=(r"You are a specialized system component responsible for distilling chat history",)
        ),
        share=0.5,
        window=1_048_576,
        models="gemini",
    ),
)
