"""The profile of OpenAI's Codex."""

from onward.agents.profile import ClientCompaction, HarnessMarkers, MatchRules, Profile
from onward.agents.tools import ToolKind, ToolSpec, tool_specs

_COMMAND_HEADER = r"(?:(?:Chunk ID|Wall time): [^\n]*\n)+"  # These lines come before the state of a command.

PROFILE = Profile(
    "codex",
    session_headers={b"session-id": 20, b"session_id": 21, b"thread-id": 22, b"conversation_id": 23},
    markers=HarnessMarkers(
        exit_statuses=(
            rf"\A{_COMMAND_HEADER}Process exited with code (-?\d+)$",
            r"\AExit code: (-?\d+)$",
            r'"metadata": ?\{"exit_code": ?(-?\d+)[^{}]*\}\}\s*\Z',
        ),
        background_jobs=(rf"\A{_COMMAND_HEADER}Process running with session ID (\d+)$",),
        standing_tags=(
            "environment_context",
            "user_instructions",
            "collaboration_mode",
            "skills_instructions",
            "apps_instructions",
            "plugins_instructions",
            "app-context",
            "permissions instructions",
        ),
        event_tags=("turn_aborted", "subagent_notification", "user_shell_command"),
        template_tags=("skill",),
        instructions=(r"# AGENTS\.md instructions\b[^\n]{0,300}(?=\s{1,4}<INSTRUCTIONS>)",),
        instructions_ends=("</INSTRUCTIONS>",),
        summaries=(r"Another language model started to solve this problem",),
        # This heading introduces what a sub-agent reports to its parent.
        headings=(r"Message Type: (?!NEW_TASK)[A-Z_]{1,40}\nTask name: .{0,200}\nSender: /root/.{1,200}\nPayload:",),
        denials=(r"(?:exec command|patch) rejected by user", r"exec(?:_command)? failed[^\n]{0,600}rejected by user"),
    ),
    tools={
        **tool_specs(
            edit="apply_patch",
            run="shell exec_command shell_command",
            todo="update_plan",
            poll="write_stdin wait wait_agent",
            stop="close_agent",
            search="grep_files list_dir",
            fetch="web_search",
            ask="request_user_input",
        ),
        "spawn_agent": ToolSpec(ToolKind.AGENT, background=True),
        # In code mode, the tool call is free-text JavaScript that uses the tools above, as `tools.exec_command(...)`.
        "exec": ToolSpec(ToolKind.RUN),
    },
    match_rules=MatchRules(
        headers=(r"originator: [Cc]odex", r"user-agent: codex", r"x-codex-(?:turn-metadata|window-id):"),
        system_prompts=(r"You are (?:Codex\b|[^\n]{0,40} running in the Codex CLI)",),
        tool_sets=("exec_command", "shell_command", "write_stdin", "update_plan", "request_user_input"),
        first_user_texts=(r"<environment_context>\s*<cwd>",),
    ),
    sub_agent=MatchRules(
        headers=(r"x-openai-subagent:", r"x-codex-parent-thread-id:", r'x-codex-turn-metadata: .*"agent_name":"/root/')
    ),
    thread_header="thread-id",
    always_has_tools=True,
    compaction=ClientCompaction(
        summary_request=MatchRules(
            headers=(r'x-codex-turn-metadata: .*"request_kind": ?"compaction"',),
            last_user_texts=(r"You are performing a CONTEXT CHECKPOINT COMPACTION",),
        ),
        share=0.9,
        window=272_000,  # This is what its catalogue says, although most of these models have more.
        windows=((r"\Agpt-6\.(?:[12]-sol|1-terra)", 500_000),),
        models=r"\Agpt-[5-9]",
    ),
)
