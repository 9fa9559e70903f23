"""Escapes the tags that steer a model or a harness, so that quoted text cannot pose as either.

A tag is escaped by putting a zero-width space after its `<`. The text still reads the same to the model.
"""

from __future__ import annotations

import functools
import re

from onward.agents import MERGED_PROFILE
from onward.agents.profile import HarnessMarkers

ESCAPED_BRACKET = "<\u200b"

# Patterns for the names of the tags in which models write their reasoning, and their tool calls.
SCRATCH_TAGS = "analysis|think|thinking|thought|reasoning|scratchpad"
TOOL_CALL_TAGS = r"(?:\w{1,12}:)?(?:tool[_-]?(?:calls?|use|code)|function[_-]?calls?|invoke)"

_CONTROL_TAG_NAMES = (
    SCRATCH_TAGS,
    TOOL_CALL_TAGS,
    *sorted(MERGED_PROFILE.markers.tags),
    r"summary(?:_request)?|system(?:[_-](?:message|prompt))?|instructions|user[_-](?:query|message)",
    r"(?:tool|function)[_-](?:results?|response|output)|tool_use_error|arg_key|arg_value",
    r"execute_command|read_file|write_to_file|apply_diff|replace_in_file|use_mcp_tool|attempt_completion",
    r"(?:start|end)_of_turn|bos|eos",
)
_CONTROL_TAG_BRACKET = re.compile(
    r"<(?=[/a-z|｜]| /)"
    r"(?!(?<=[a-z]<)(?!think)(?-i:[A-Z][a-z]{1,12})[>,\[])"  # A type argument, as in List<Summary>, is no tag.
    rf"(?=(?:/ ?| /)?(?:(?:{'|'.join(_CONTROL_TAG_NAMES)})(?:[\s/>]|\Z)|onward|(?:function|parameter)(?:=| name=)"
    r"|[|｜][\w▁]{1,40}[|｜]|(?<=<<)/?sys>>))",
    re.I,
)
# Models heed these tags whichever agent they run in.
_ALWAYS_TRUSTED_TAGS = ("system-reminder", "(?:start|end)_of_turn")


def escape_control_tags(text: str) -> str:
    """Escape every tag that any known model or harness gives a meaning to."""
    return _CONTROL_TAG_BRACKET.sub(ESCAPED_BRACKET, text)


def escape_trusted_tags(text: str, markers: HarnessMarkers) -> str:
    """Escape only the tags that the model would trust in this session: Onward's, this agent's, and special tokens.

    This is for text that the model may copy into a file or an edit, which must be exact wherever it can be.
    """
    return _trusted_tag_bracket(markers.tags).sub(ESCAPED_BRACKET, text)


@functools.cache
def _trusted_tag_bracket(agent_tags: frozenset[str]) -> re.Pattern[str]:
    names = "|".join(sorted({*agent_tags, *_ALWAYS_TRUSTED_TAGS}))
    return re.compile(rf"<(?=(?:/ ?| /)?(?:(?:{names})(?:[\s/>]|\Z)|(?i:onward)|[|｜][\w▁]{{1,40}}[|｜]))")
