"""How known agents mark the text that they, not a person, put into a user message."""

from __future__ import annotations

import re


def _opening(*alternatives: str) -> re.Pattern[str]:
    return re.compile(r"\s{0,20}(?:" + "|".join(alternatives) + ")")


# Blocks that stay in force until a newer one of their kind comes.
STANDING_TAGS = frozenset(
    {
        *("environment_context", "environment_details", "user_instructions", "user_info", "project_layout"),
        *("git_status", "rules", "agent-memory", "background_context", "fork-context", "session_context"),
        *("loaded_context", "available_skills", "skill", "EXTRA_INFO", "collaboration_mode", "skills_instructions"),
        *("apps_instructions", "plugins_instructions", "app-context", "permissions instructions"),
    }
)
# Standing tags of which many are in force at once, and how many characters tell one from another.
DISTINCT_TAGS = {"skill": 60, "EXTRA_INFO": 60, "rules": 100_000}
# Blocks that report one event.
PASSING_TAGS = frozenset(
    {
        *("command-name", "command-message", "local-command-stdout", "local-command-stderr", "local-command-caveat"),
        *("task-notification", "turn_aborted", "subagent_notification", "user_shell_command", "hook_context"),
        *("monitor-event", "attached_files", "bash-input", "bash-stdout", "bash-stderr", "ide_opened_file"),
    }
)
REMINDER_TAGS = frozenset({"system-reminder", "system_reminder"})
INLINE_TAGS = REMINDER_TAGS | {"environment_details"}  # a harness's own even at the end of a person's line
SUMMARY_TAG = "state_snapshot"
ARGUMENTS_TAG = "command-args"  # what a person typed after a slash command
BLOCK = re.compile(
    "<("
    + "|".join(sorted(STANDING_TAGS | PASSING_TAGS | REMINDER_TAGS | {SUMMARY_TAG, ARGUMENTS_TAG}))
    + r")( [^<>\n]{0,200})?>"
)

# What a reminder is about, read from its start. A reminder about nothing here reports one event.
REMINDER_TOPICS = {
    "instructions": re.compile(r"claudeMd|\b(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md\b|(?i:project instructions)"),
    "plan mode": re.compile(r"(?i)\bplan mode\b|\boperational mode\b"),
    "skills": re.compile(r"(?i)\bskills\b"),
    "permissions": re.compile(r"(?i)\bpermissions?\b|\bauto mode\b"),
    "servers": re.compile(r"\bMCP\b|deferred tools"),
    "workspace": re.compile(r"(?i)working directory|context for our chat"),
}
MODES = ("plan mode", "permissions")
SOON_STALE = re.compile(r"(?i)\bto-?do list\b")
INSTRUCTION_FILE = re.compile(r"[^\s`'\"]{0,200}(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md")
RELAYED = re.compile(r"The user sent (?:the following|a new) message[^\n:]{0,40}:\s*")

# Whole texts, by how they open.
STANDING = _opening(
    r"#{1,3} ?(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md\b[^\n]{0,300}",
    r"(?:Contents of|Instructions from:?) \S{0,300}(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md",
    r"Base directory for this skill[^\n]{0,300}",
    r"This is the (?:Qwen Code|Gemini CLI)\.",
    r"Here are summaries of some files present in my",
    r"I have \*added these files to the chat\*",
)
STANDING_END = "</INSTRUCTIONS>"
SUMMARY = _opening(
    r"This session is being continued from a previous conversation",
    r"Another language model started to solve this problem",
    r"The (?:conversation history before this point was compacted|following is a summary of a branch)",
    r"Here is a summary of the conversation to date",
    r"I spoke to you previously about a number of things",
    r"\[CONTEXT (?:COMPACTION|SUMMARY)",
)
OUTPUT = _opening(
    r"<(?:returncode|output|tool_response|tool_result|function_results?|observation|path)>",
    r"OBSERVATION:\r?\n|EXECUTION RESULT of \[\w{1,60}\]:|Attached (?:image\(s\)|media) from tool result:",
    r"New Terminal Output:|Current terminal state:|Old environment output:|exitcode: \d",
    r"\[[a-z_]{3,60}(?: for [^\n]{1,600}?)?\] Result:",
    r"Ran `(?s:.{1,4000}?)`\n(?:```|\(no output\))|Called the \w{1,40} tool with the following input:",
    r"Please always provide EXACTLY ONE|\[ERROR\] You did not use a tool|Previous response had (?:parsing|warn)",
)
OUTPUT_END = "[Error occurred in processing last action]"
# Marks of output that a person might also type or paste.
LABEL = _opening(r"(?i:observation|tool (?:result|output|response)|command output|execution result):")
PROMPT_END = re.compile(r"\nbash-\$\s*$")
NOISE = _opening(r"\[Request interrupted[^\]\n]{0,60}\]\s*$", r"__auto_continue__\s*$", r"\[SUGGESTION MODE")
# May be automatic, so it never displaces the request; may be a person's, so it is kept.
CONTINUE = _opening(r"(?i:(?:please )?(?:continue|go on)\W{0,3}$)", r"Continue if you have next steps", r"继续\W?$")
# A person's words at the start of a text that otherwise counts as a result. Anchored, so that a file or a web page
# which quotes one of these cannot speak for the user.
SPOKEN_IN_OUTPUT = _opening(
    r"(?:\[TASK RESUMPTION\][^<]{0,2000}|New instructions for task continuation:\s*)?"
    r"<(?:user_message|feedback|answer)>",
    r"The user (?:has provided|denied|approved)[^<]{0,300}<(?:user_message|feedback)>",
    r"The user doesn't want to [^\n]{0,400}the user said:",
    r"The user (?:rejected|has answered)[^\n:]{0,200}(?:feedback|questions):",
)

# How an assistant without native tools ends a message that asks for something to be run.
SHELL_FENCE = re.compile(r"(?i)\w{0,20}(?:bash|sh|shell|console|command|cmd|tool\w{0,8})\s*$")
CODE_FENCE = re.compile(r"(?i)(?:i?python|py|json)?\s*$")
TEXT_CALL = re.compile(
    r"</[a-z]{1,30}(?:_[a-z]{1,30}){1,4}>\s*$|</(?:function|invoke|execute|action)>\s*$|\nAction(?: Input)?: [^\n]+$"
)
JSON_CALL = re.compile(r'"(?:commands?|keystrokes|action|tool|tool_name)"\s*:')
