"""aider."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile

PROFILE = Profile(
    "aider",
    markers=HarnessMarkers(
        instructions=(r"Here are summaries of some files present in my", r"I have \*added these files to the chat\*"),
        summaries=(r"I spoke to you previously about a number of things",),
    ),
    signs=MatchRules(prompts=(r"Act as an expert (?:software developer|code analyst|architect engineer)",)),
)
