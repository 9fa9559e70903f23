"""Terminus 2."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile

PROFILE = Profile(
    "terminus",
    markers=HarnessMarkers(
        outputs=(r"New Terminal Output:", r"Current terminal state:", r"Previous response had (?:parsing|warn)")
    ),
    signs=MatchRules(openings=(r"You are an AI assistant tasked with solving command-line tasks",)),
)
