"""The profile of opencode."""

from onward.agents.profile import ClientCompaction, HarnessMarkers, MatchRules, Profile
from onward.agents.tools import tool_specs

PROFILE = Profile(
    "opencode",
    session_headers={b"x-opencode-session": 30, b"x-session-affinity": 31},
    markers=HarnessMarkers(
        reminder_tags=("system-reminder",),
        inline_tags=("system-reminder",),
        headings=(r"Called the (\w{1,40}) tool with the following input:[^\n]{0,2000}",),
        outputs=(r"Attached (?:image\(s\)|media) from tool result:\s*$",),
        nudges=(r"Continue if you have next steps[^\n]{0,100}$", r"What did we do so far\?$"),
        denials=(r"(?:Error: )?The user (?:rejected permission|dismissed this question)",),
        denial_reasons=(r"following feedback:",),
        relayed_user_text=(r"The user sent the following message[^\n:]{0,40}:\s*",),
    ),
    tools=tool_specs(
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
    match_rules=MatchRules(
        headers=(r"user-agent: opencode/", r"x-opencode-"),
        system_prompts=(r"You are (?i:opencode)\b",),
        tool_sets=("todowrite", "webfetch bash"),
    ),
    sub_agent=MatchRules(headers=(r"x-parent-session-id:",)),
    always_has_tools=True,
    compaction=ClientCompaction(
        summary_request=MatchRules(
            system_prompts=(r"You are [^\n]{0,60}(?:summarizing conversations|context summarization)",)
        ),
        reserve=32_000,  # It keeps this much for its reply.
    ),
)
