"""Reading the fields besides the messages that count towards the prompt: system prompts, tools and output formats."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from onward.adapters import prompt_cache
from onward.adapters.digest import message_digest
from onward.history.message import TokenCounter
from onward.json_codec import dig, get_list, get_object, get_str, iter_strings, to_readable_json

# A namespace, or one of Gemini's tool groups, lists its members under one of these fields.
_MEMBER_FIELDS = ("tools", "functionDeclarations", "function_declarations")
_SCHEMA_FIELDS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
# A built-in tool is named by its type, except where its tool calls are read under another name.
_BUILT_IN_TOOL_NAMES = {"local_shell": "shell"}


@dataclass(frozen=True, slots=True)
class PromptField:
    """What one field adds to the prompt. It shares its attribute names with `Message`, which plays the same part.

    Attributes:
        tokens: The field's estimated size.
        text: The text of a system prompt.
        digest: The hash of that text.
        cache_ttl_seconds: The lifetime that the field's last cache breakpoint asks for, or 0.
        declared_tools: The names of the tools that the field declares.
        tool_parameters: For each of those tools, the names of its parameters.
    """

    tokens: int = 0
    text: str = ""
    digest: bytes = b""
    cache_ttl_seconds: int = 0
    declared_tools: tuple[str, ...] = ()
    tool_parameters: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def read_prompt_field(value: Any, count: TokenCounter, *, is_system_prompt: bool) -> PromptField:
    """Measure a parsed field, and extract its text or its tools."""
    cache_ttl_seconds = prompt_cache.breakpoint_seconds(prompt_cache.last_breakpoint(value))
    if is_system_prompt or not value:
        text = _system_prompt_text(value)
        return PromptField(
            tokens=sum(map(count, iter_strings(value))),
            text=text,
            digest=message_digest({"text": text}),
            cache_ttl_seconds=cache_ttl_seconds,
        )
    shown_to_model = value
    if isinstance(value, list):
        shown_to_model = [tool for tool in value if not dig(tool, "defer_loading")]
    tool_parameters = dict(_iter_tools(get_list(value)))
    return PromptField(
        tokens=count(to_readable_json(shown_to_model, compact=True)),
        cache_ttl_seconds=cache_ttl_seconds,
        declared_tools=tuple(tool_parameters),
        tool_parameters=tool_parameters,
    )


def iter_tool_names(tools: list[Any]) -> Iterator[str]:
    """Yield the names that tool calls use for these tools: without a namespace, and a built-in tool by its type."""
    for name, _ in _iter_tools(tools):
        yield name


def _system_prompt_text(value: Any) -> str:
    """Return the text of a system prompt, which is a string, a list of blocks, or Gemini's object with `parts`."""
    if isinstance(value, str):
        return value
    blocks = get_list(value) or get_list(value, "parts")
    return "\n".join(get_str(block, "text") for block in blocks)


def _iter_tools(tools: list[Any]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each tool's name with the names of its parameters, looking inside groups of tools."""
    for tool in tools:
        if members := _group_members(tool):
            yield from _iter_tools(members)
        elif name := _tool_name(tool):
            yield name, _parameter_names(tool)


def _group_members(tool: Any) -> list[Any]:
    for name in _MEMBER_FIELDS:
        if members := get_list(tool, name):
            return members
    return []


def _tool_name(tool: Any) -> str:
    tool_type = get_str(tool, "type")
    name = get_str(tool, "name") or get_str(tool, tool_type or "function", "name")
    if name and name != tool_type:
        return name
    return _BUILT_IN_TOOL_NAMES.get(tool_type, tool_type)


def _parameter_names(tool: Any) -> tuple[str, ...]:
    declaration = dig(tool, "function") or tool
    for name in _SCHEMA_FIELDS:
        properties = dig(declaration, name, "properties")
        if isinstance(properties, dict):
            return tuple(properties)
    return tuple(get_object(declaration, "inputSchema", "json", "properties"))  # This is where Converse has them.
