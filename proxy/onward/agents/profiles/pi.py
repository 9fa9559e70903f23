"""The profile of the pi coding agent."""

from onward.agents.profile import ClientCompaction, HarnessMarkers, MatchRules, Profile
from onward.agents.tools import tool_specs

_SUMMARY_PROMPT = r"You are a context summarization assistant"

PROFILE = Profile(
    "pi",
    session_headers={b"session_id": 21},
    markers=HarnessMarkers(
        exit_statuses=(r"(?:\A|\n\n)Command exited with code (-?\d+)\Z",),
        template_tags=("skill",),
        summaries=(r"The conversation history before this point was compacted",),
        instructions=(r"The following is a summary of a branch that this conversation came back from:(?s:.{0,200})",),
        outputs=(
            r"Ran `(?s:.{1,4000}?)`\n(?:```\n(?s:.*)\n```|\(no output\))(?:\n\n[(\[C][^\n]{1,300}){0,2}\s*$",
            r"Attached image\(s\) from tool result:\s*$",
        ),
    ),
    tools=tool_specs(
        read="read",
        edit="edit write",
        run="bash",
        search="grep find ls",
    ),
    match_rules=MatchRules(
        headers=(r"user-agent: pi[ /]", r"originator: pi$"),
        system_prompts=(
            r"You are an expert coding assistant(?: operating inside pi|\. You help users with coding tasks)",
            _SUMMARY_PROMPT,
        ),
        tool_sets=("read bash edit write",),
    ),
    always_has_tools=True,
    compaction=ClientCompaction(summary_request=MatchRules(system_prompts=(_SUMMARY_PROMPT,)), reserve=16_384),
)
