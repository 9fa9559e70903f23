"""Tags that steer a model or a harness, and making them harmless in quoted text."""

from __future__ import annotations

import functools
import re

from onward.agents import MERGED_PROFILE
from onward.agents.profile import HarnessMarkers

BROKEN = "<\u200b"  # how a tag opens once it is made harmless
SCRATCH_TAGS = "analysis|think|thinking|thought|reasoning|scratchpad"
TOOL_CALL_TAGS = r"(?:\w{1,12}:)?(?:tool[_-]?(?:calls?|use|code)|function[_-]?calls?|invoke)"
_CONTROL_TAGS = (
    SCRATCH_TAGS,
    TOOL_CALL_TAGS,
    *sorted(MERGED_PROFILE.markers.tags),
    r"summary(?:_request)?|system(?:[_-](?:message|prompt))?|instructions|user[_-](?:query|message)",
    r"(?:tool|function)[_-](?:results?|response|output)|tool_use_error|arg_key|arg_value",
    r"execute_command|read_file|write_to_file|apply_diff|replace_in_file|use_mcp_tool|attempt_completion",
    r"(?:start|end)_of_turn|bos|eos",
)
_CONTROL = re.compile(
    r"<(?=[/a-z|｜]| /)(?!(?<=[a-z]<)(?!think)(?-i:[A-Z][a-z]{1,12})[>,\[])"  # not a type argument, as in List<Summary>
    rf"(?=(?:/ ?| /)?(?:(?:{'|'.join(_CONTROL_TAGS)})(?:[\s/>]|\Z)|onward|(?:function|parameter)(?:=| name=)"
    r"|[|｜][\w▁]{1,40}[|｜]|(?<=<<)/?sys>>))",
    re.I,
)


def escape_control_tags(text: str) -> str:
    """Breaks control tags with a zero-width space, so that quoted text cannot pose as the harness or the model."""
    return _CONTROL.sub(BROKEN, text)


def escape_trusted_tags(text: str, marks: HarnessMarkers) -> str:
    """For text that the model may copy into a file or an edit, and so must be exact wherever it can be.

    Breaks only what would be believed in this conversation: Onward's tags, this agent's, and a model's special tokens.
    """
    return _believed(marks.tags).sub(BROKEN, text)


@functools.cache
def _believed(tags: frozenset[str]) -> re.Pattern[str]:
    names = "|".join(sorted({*tags, "system-reminder", "(?:start|end)_of_turn"}))  # models heed these in any agent
    return re.compile(rf"<(?=(?:/ ?| /)?(?:(?:{names})(?:[\s/>]|\Z)|(?i:onward)|[|｜][\w▁]{{1,40}}[|｜]))")
