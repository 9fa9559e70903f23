"""mini-swe-agent."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import shapes

PROFILE = Profile(
    "mini-swe-agent",
    marks=Marks(outputs=(r"<(?:returncode|output)>", r"Please always provide EXACTLY ONE")),
    tools=shapes(run="bash"),
)
