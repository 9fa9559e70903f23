"""The profile of SWE-agent."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile
from onward.agents.tools import tool_specs

PROFILE = Profile(
    "swe-agent",
    markers=HarnessMarkers(outputs=(r"OBSERVATION:\r?\n", r"Old environment output:"), label_ends=(r"\nbash-\$",)),
    tools=tool_specs(
        read="open",
        edit="str_replace_editor create edit insert",
        run="bash",
        search="find_file search_dir search_file",
    ),
    match_rules=MatchRules(
        system_prompts=(r"SETTING: You are an autonomous programmer",), tool_sets=("str_replace_editor submit",)
    ),
)
