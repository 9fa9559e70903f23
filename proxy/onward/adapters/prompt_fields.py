"""The fields of a request besides its messages. Each is parsed only when its bytes have changed."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from onward.adapters import prompt_cache as caching
from onward.adapters.digest import message_digest
from onward.adapters.prompt_cache import last_mark
from onward.history.message import TokenCounter
from onward.json_codec import dig, get_list, get_str, iter_strings

OPENING_CHARACTERS = 6000  # of a system prompt; an agent says who it is well within these
_GROUPS = ("tools", "functionDeclarations", "function_declarations")
_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
_BUILT_IN_NAMES = {"local_shell": "shell"}  # as their calls are read


@dataclass(frozen=True, slots=True)
class Field:
    """What is known of a field that counts towards the prompt."""

    tokens: int = 0
    declared_tools: tuple[str, ...] = ()
    text: str = ""  # of a system prompt
    digest: bytes = b""  # of that text
    cache_ttl_seconds: int = 0  # the lifetime that its last cache mark asks for
    parameters: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # their names, for each of `tools`


def read_field(value: Any, count: TokenCounter, *, is_prompt: bool) -> Field:
    seconds = caching.mark_seconds(last_mark(value))
    if is_prompt or not value:
        text = prompt_text(value)
        return Field(sum(map(count, iter_strings(value))), (), text, message_digest({"text": text}), seconds)
    loaded = [tool for tool in value if not dig(tool, "defer_loading")] if isinstance(value, list) else value
    tokens = count(json.dumps(loaded, ensure_ascii=False, separators=(",", ":")))
    parameters = dict(_declared_tools(get_list(value)))
    return Field(tokens, tuple(parameters), cache_ttl_seconds=seconds, parameters=parameters)


def prompt_text(value: Any) -> str:
    return get_str(value) or "\n".join(get_str(block, "text") for block in get_list(value) or get_list(value, "parts"))


def tool_names(tools: list[Any]) -> Iterator[str]:
    """As a call names them: without a namespace, and a built-in tool by its type."""
    return (name for name, _ in _declared_tools(tools))


def _declared_tools(tools: list[Any]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each tool's name with the names of the parameters in its schema."""
    for tool in tools:
        kind = get_str(tool, "type")
        if members := next(filter(None, (get_list(tool, name) for name in _GROUPS)), None):
            yield from _declared_tools(members)
        elif name := get_str(tool, "name") or get_str(tool, kind or "function", "name") or kind:
            declaration = dig(tool, "function") or tool
            schemas = (dig(declaration, key, "properties") for key in _SCHEMA_KEYS)
            parameters = next((tuple(each) for each in schemas if isinstance(each, dict)), ())
            yield _BUILT_IN_NAMES.get(name, name) if name == kind else name, parameters
