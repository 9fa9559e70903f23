"""The profile of mini-swe-agent, whose only tool is a shell."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile
from onward.agents.tools import tool_specs

PROFILE = Profile(
    "mini-swe-agent",
    markers=HarnessMarkers(
        exit_statuses=(r"\A<returncode>(-?\d+)</returncode>", r'\A\{\s*"returncode": (-?\d+),'),
        outputs=(
            r"<returncode>-?\d{1,4}</returncode>\s*<(?:output|warning)>",
            r"Please always provide EXACTLY ONE",
            r"Tool call error:\s*<error>",
        ),
    ),
    tools=tool_specs(run="bash"),
    match_rules=MatchRules(
        system_prompts=(
            r"You are a helpful assistant that can interact (?:multiple times )?with a computer(?: shell|\.)",
        )
    ),
)
