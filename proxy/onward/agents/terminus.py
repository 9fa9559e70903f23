"""Terminus 2."""

from onward.agents.profile import Marks, Profile

PROFILE = Profile(
    "terminus",
    marks=Marks(
        outputs=(r"New Terminal Output:", r"Current terminal state:", r"Previous response had (?:parsing|warn)")
    ),
)
