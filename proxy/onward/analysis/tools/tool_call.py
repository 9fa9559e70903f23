"""A parsed tool call, and the parsing of tool calls that an agent writes as text.

An agent without native tools has its model write a tool call in its reply, as XML or as a fenced command. The harness
runs that tool call, and sends the result as the next user message.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from onward.agents import MERGED_PROFILE
from onward.agents.tools import ToolSpecs
from onward.analysis.tools.arguments import Arguments, parse_arguments

# So much at each end of a user message is searched for signs that a terminal wrote it.
TERMINAL_SEARCH_CHARACTERS = 200
# So much at the start of SWE-agent's result is searched for the name of the open file.
OPEN_FILE_SEARCH_CHARACTERS = 600

_TERMINAL_SIGN = re.compile(
    r"<returncode>|OBSERVATION:|Observation:|[Tt]erminal (?:Output|state):|bash-\$|[Ee]xit code"
)
_FENCE_LINE = re.compile(r"^```(\w*)[ \t\r]*\n", re.M)
_CLOSING_FENCE = "\n```"
_SHELL_LANGUAGES = frozenset({"bash", "sh", "shell", "zsh", "mswea_bash_command"})
# SWE-agent's file commands, which the model types like shell commands.
_FILE_COMMANDS = frozenset({"open", "create", "edit", "insert"})
_OPEN_FILE_HEADER = re.compile(r"\[File: ([^\n]{1,300}?) \(\d+ lines total\)\]")
_OPENING_TAG = re.compile(r"<([a-z][a-z_]{1,40})>")
_GROUPING_TAGS = ("args", "file")
_MCP_TOOLS = frozenset({"use_mcp_tool", "access_mcp_resource"})


class ToolCall(NamedTuple):
    """A tool's name, the arguments that it was called with, the API's id, and whether the provider runs the tool."""

    name: str
    arguments: Arguments
    id: str | None = None
    is_hosted: bool = False

    @property
    def is_written_as_text(self) -> bool:
        """Whether the model wrote the tool call in its reply's text, and not through the API's own tools."""
        return self.id is None


def parse_text_call(reply: str, answer: str, known_specs: ToolSpecs) -> ToolCall | None:
    """Return the tool call that is written in a reply, if any. `answer` is the user message that follows the reply."""
    xml_call = _parse_xml_call(reply, known_specs)
    if xml_call:
        return xml_call

    answer_ends = answer[:TERMINAL_SEARCH_CHARACTERS] + answer[-TERMINAL_SEARCH_CHARACTERS:]
    is_from_terminal = bool(_TERMINAL_SIGN.search(answer_ends))
    script = None
    if is_from_terminal and '"keystrokes"' in reply:
        script = _parse_keystrokes(reply)
    if script is not None:
        return ToolCall("bash", {"command": script})

    script = _find_fenced_script(reply, is_from_terminal)
    if script is None:
        return None
    program = script.partition(" ")[0]
    if program not in _FILE_COMMANDS:
        return ToolCall("bash", {"command": script})
    open_file = _OPEN_FILE_HEADER.search(answer, 0, OPEN_FILE_SEARCH_CHARACTERS)
    if open_file is None:
        return None
    return ToolCall(program, {"path": open_file[1]})


def _parse_xml_call(reply: str, known_specs: ToolSpecs) -> ToolCall | None:
    """Parse a tool call written as XML. Tags nest, as in `<args><file><path>`, so a `path` at any depth counts."""
    tags = list(_OPENING_TAG.finditer(reply))
    tool_tag = next((tag for tag in tags if _is_tool_tag(tag[1], known_specs)), None)
    if tool_tag is None:
        return None
    call_end = reply.find(f"</{tool_tag[1]}>", tool_tag.end())
    if call_end < 0:
        return None

    arguments: dict[str, object] = {}
    paths: list[str] = []
    parsed_up_to = tool_tag.end()
    for tag in tags:
        key = tag[1]
        if not parsed_up_to <= tag.start() < call_end or key in _GROUPING_TAGS:
            continue
        parsed_up_to = reply.find(f"</{key}>", tag.end(), call_end)
        if parsed_up_to < 0:
            break
        value = reply[tag.end() : parsed_up_to].strip()
        arguments[key] = value
        if key == "path":
            paths.append(value)
    if paths:
        arguments["path"] = paths
    return ToolCall(tool_tag[1], arguments)


def _is_tool_tag(tag: str, known_specs: ToolSpecs) -> bool:
    """Return whether a tag names a tool. Built-in names of one word, such as `task`, are too common as tags."""
    if tag in _MCP_TOOLS:
        return True
    return tag in known_specs and ("_" in tag or tag not in MERGED_PROFILE.tools)


def _parse_keystrokes(reply: str) -> str | None:
    """Return what a reply of the form `{"commands": [{"keystrokes": ...}]}` types into a terminal."""
    json_text = reply[reply.find("{") : reply.rfind("}") + 1]
    commands = parse_arguments(json_text).get("commands")
    if not isinstance(commands, list):
        return None
    return "".join(str(command.get("keystrokes", "")) for command in commands if isinstance(command, dict))


def _find_fenced_script(reply: str, is_answered_by_terminal: bool) -> str | None:
    """Return a fenced command that was run, not just shown to a person: it ends the reply, or a terminal answers."""
    fences = list(_FENCE_LINE.finditer(reply))
    opening = next((fence for fence in reversed(fences) if fence[1] in _SHELL_LANGUAGES), None)
    if opening is None and is_answered_by_terminal and fences:
        opening = fences[-1]
        is_closing_fence = reply.find(_CLOSING_FENCE, opening.end()) < 0
        if is_closing_fence and len(fences) > 1:
            opening = fences[-2]
    if opening is None:
        return None
    end = reply.rfind(_CLOSING_FENCE, opening.end())
    if end < 0:
        return None
    text_after = reply[end + len(_CLOSING_FENCE) :]
    if text_after.strip() and not is_answered_by_terminal:
        return None
    return reply[opening.end() : end]
