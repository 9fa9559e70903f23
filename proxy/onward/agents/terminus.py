"""Terminus 2."""

from onward.agents.profile import Marks, Profile, Signs

PROFILE = Profile(
    "terminus",
    marks=Marks(
        outputs=(r"New Terminal Output:", r"Current terminal state:", r"Previous response had (?:parsing|warn)")
    ),
    signs=Signs(openings=(r"You are an AI assistant tasked with solving command-line tasks",)),
)
