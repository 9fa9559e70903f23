"""The profile of OpenHands."""

from onward.agents.profile import HarnessMarkers, MatchRules, Profile
from onward.agents.tools import tool_specs

PROFILE = Profile(
    "openhands",
    markers=HarnessMarkers(
        exit_statuses=(
            r"^\[(?:The command completed|Command finished) with exit code (\d+)\.?\](?:\n\[[^\n]*\])*\s*\Z",
        ),
        errors=(r"\AERROR:\n",),
        standing_tags=("EXTRA_INFO",),
        distinct_tags=(("EXTRA_INFO", 60),),
        outputs=(r"EXECUTION RESULT of \[\w{1,60}\]:",),
        output_ends=(r"\[Error occurred in processing last action\]",),
    ),
    tools=tool_specs(
        edit="str_replace_editor file_editor", run="execute_bash terminal", todo="task_tracker", agent="task delegate"
    ),
    match_rules=MatchRules(
        system_prompts=(r"(?:<SOUL>\s*)?You are OpenHands agent",),
        tool_sets=("execute_bash str_replace_editor", "terminal file_editor"),
    ),
)
