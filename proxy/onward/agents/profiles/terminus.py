"""The profile of Terminus 2, which offers no tools and sends its terminal's output as user text."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile

PROFILE = Profile(
    "terminus",
    markers=HarnessMarkers(
        outputs=(r"New Terminal Output:", r"Current terminal state:", r"Previous response had (?:parsing|warn)")
    ),
    match_rules=MatchRules(first_user_texts=(r"You are an AI assistant tasked with solving command-line tasks",)),
)
