"""mini-swe-agent."""

from onward.agents.profile import Marks, Profile, Signs
from onward.agents.tools import shapes

PROFILE = Profile(
    "mini-swe-agent",
    marks=Marks(
        exit_statuses=(r"\A<returncode>(-?\d+)</returncode>", r'\A\{\s*"returncode": (-?\d+),'),
        outputs=(
            r"<returncode>-?\d{1,4}</returncode>\s*<(?:output|warning)>",
            r"Please always provide EXACTLY ONE",
            r"Tool call error:\s*<error>",
        ),
    ),
    tools=shapes(run="bash"),
    signs=Signs(
        prompts=(r"You are a helpful assistant that can interact (?:multiple times )?with a computer(?: shell|\.)",)
    ),
)
