"""pi."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import shapes

PROFILE = Profile(
    "pi",
    session_headers={b"session_id": 21},
    marks=Marks(
        standing_tags=("skill",),
        distinct_tags=(("skill", 60),),
        summaries=(r"The (?:conversation history before this point was compacted|following is a summary of a branch)",),
        outputs=(r"Ran `(?s:.{1,4000}?)`\n(?:```|\(no output\))", r"Attached image\(s\) from tool result:"),
    ),
    tools=shapes(
        read="read",
        edit="edit write",
        run="bash",
        search="grep find ls",
    ),
)
