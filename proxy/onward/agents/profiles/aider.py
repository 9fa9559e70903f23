"""The profile of aider, which sends files and summaries as ordinary user messages."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile

PROFILE = Profile(
    "aider",
    markers=HarnessMarkers(
        instructions=(r"Here are summaries of some files present in my", r"I have \*added these files to the chat\*"),
        summaries=(r"I spoke to you previously about a number of things",),
    ),
    match_rules=MatchRules(
        system_prompts=(r"Act as an expert (?:software developer|code analyst|architect engineer)",)
    ),
)
