"""aider."""

from onward.agents.profile import Marks, Profile, Signs

PROFILE = Profile(
    "aider",
    marks=Marks(
        instructions=(r"Here are summaries of some files present in my", r"I have \*added these files to the chat\*"),
        summaries=(r"I spoke to you previously about a number of things",),
    ),
    signs=Signs(prompts=(r"Act as an expert (?:software developer|code analyst|architect engineer)",)),
)
