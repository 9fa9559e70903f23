"""SWE-agent."""

from onward.agents.profile import Marks, Profile, Signs
from onward.agents.tools import shapes

PROFILE = Profile(
    "swe-agent",
    marks=Marks(outputs=(r"OBSERVATION:\r?\n", r"Old environment output:"), label_ends=(r"\nbash-\$",)),
    tools=shapes(
        read="open",
        edit="str_replace_editor create edit insert",
        run="bash",
        search="find_file search_dir search_file",
    ),
    signs=Signs(prompts=(r"SETTING: You are an autonomous programmer",), tools=("str_replace_editor submit",)),
)
