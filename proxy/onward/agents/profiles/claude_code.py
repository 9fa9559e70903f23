"""The profile of Claude Code, whose harness wraps most of what it injects in tags such as `<system-reminder>`."""

from onward.agents.profile import ClientCompaction, HarnessMarkers, MatchRules, Profile
from onward.agents.tools import tool_specs

# The harness reads a file that the user mentions with `@`, and reports that in the words of a tool call.
_FILE_READ_NOTICE = r"(?:Called the \w{1,40} tool with the following input|Result of calling the \w{1,40} tool):"
# This matches a text that is one reminder with such a file, which may itself hold the closing tag. It does not match
# two reminders with words between them: those words are a person's, and a gateway has joined the three blocks.
_ATTACHED_FILE = (
    rf"<system-reminder>\s*{_FILE_READ_NOTICE}(?=(?s:.*)</system-reminder>\s*\Z)"
    r"(?!(?>(?s:.*?)</system-reminder>\s*+[^<])(?s:.*)<system-reminder>)"
)

PROFILE = Profile(
    "claude-code",
    session_headers={b"x-claude-code-session-id": 10},
    markers=HarnessMarkers(
        exit_statuses=(
            r"\A(?:Error: |<error>)?Exit code (-?\d+)$",
            r"\A<retrieval_status>(?:[^\n]*\n\n){1,6}<exit_code>(-?\d+)<",
        ),
        errors=(r"\A<tool_use_error>",),
        background_jobs=(
            r"\ACommand (?:running in|was manually) background[^\n]{0,30} ID: (\w+)",
            r"\AAsync agent launched[^\n]*\nagentId: (\w+)",
        ),
        event_tags=(
            "local-command-stdout",
            "local-command-stderr",
            "local-command-caveat",
            "command-message",
            "task-notification",
            "bash-input",
            "bash-stdout",
            "bash-stderr",
            "ide_opened_file",
            "ide_selection",
        ),
        standing_tags=("agent-memory",),
        reminder_tags=("system-reminder",),
        inline_tags=("system-reminder",),
        command_tags=("command-name",),
        argument_tags=("command-args",),
        instructions=(r"Base directory for this skill: [^\n]{1,300}\n",),
        summaries=(r"This session is being continued from a previous conversation",),
        outputs=(_ATTACHED_FILE, r"(?:Subagent)?Stop hook feedback:\n"),
        attached_files=(_FILE_READ_NOTICE,),
        noise=(r"\[Request interrupted[^\]\n]{0,60}\]\s*$",),
        local_commands=(r"<local-command-(?:caveat|stdout|stderr)>", r"Caveat: The messages below were generated"),
        expanded_commands=(r"<command-message>",),
        skill_launches=(r"Launching skill: ",),
        denials=(r"The user doesn't want to (?:proceed with this tool use|take this action)",),
        denial_reasons=(r"the user said:", r"following reason for the rejection:"),
        relayed_user_text=(r"The user sent a new message[^\n:]{0,40}:\s*",),
    ),
    tools=tool_specs(
        read="Read",
        edit="Edit MultiEdit NotebookEdit Write",
        run="Bash",
        todo="TodoWrite TaskCreate TaskUpdate",
        agent="Task Agent",
        skill="Skill",
        poll="TaskOutput BashOutput",
        stop="TaskStop KillShell",
        nothing="TaskGet TaskList EnterPlanMode ToolSearch",
        search="Grep Glob LS",
        fetch="WebFetch WebSearch",
        ask="AskUserQuestion",
        plan="ExitPlanMode",
    ),
    match_rules=MatchRules(
        headers=(r"x-claude-code-session-id:", r"user-agent: claude-cli/"),
        system_prompts=(r"You are Claude Code", r"x-anthropic-billing-header:"),
        tool_sets=("Bash Read", "Bash Edit", "Read Edit", "TodoWrite", "AskUserQuestion", "ExitPlanMode"),
    ),
    sub_agent=MatchRules(headers=(r"x-claude-code-agent-id:",)),
    thread_header="x-claude-code-agent-id",
    side_call=MatchRules(last_user_texts=(r"\[SUGGESTION MODE",)),
    always_has_tools=True,
    compaction=ClientCompaction(
        summary_request=MatchRules(
            system_prompts=(r"You are a helpful AI assistant tasked with summarizing conversations",),
            last_user_texts=(
                r"Your task is to create a detailed summary of (?:the conversation so far|this conversation)",
            ),
        ),
        reserve=33_000,  # It keeps 20,000 tokens for its reply, and a buffer of 13,000.
        window=200_000,
        # A window that is guessed too low takes context from every session. A high guess is corrected when it compacts.
        windows=(
            (r"(?m)^anthropic-beta: .*context-1m|\[1m\]", 1_000_000),
            (r"(?m)^user-agent: claude-cli/(?:[01]|2\.0)\.", 200_000),
            (r"\A.*claude-(?:opus-4[-.][7-9](?!\d)|[a-z]+-(?:[5-9]|\d\d)(?!\d))", 1_000_000),
        ),
        models="claude",
        instruction_tokens=1400,
    ),
)
