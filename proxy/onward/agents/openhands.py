"""OpenHands."""

from onward.agents.profile import Marks, Profile
from onward.agents.tools import shapes

PROFILE = Profile(
    "openhands",
    marks=Marks(
        standing_tags=("EXTRA_INFO",),
        distinct_tags=(("EXTRA_INFO", 60),),
        outputs=(r"EXECUTION RESULT of \[\w{1,60}\]:",),
        output_ends=(r"\[Error occurred in processing last action\]",),
    ),
    tools=shapes(
        edit="str_replace_editor file_editor", run="execute_bash terminal", todo="task_tracker", agent="task delegate"
    ),
)
