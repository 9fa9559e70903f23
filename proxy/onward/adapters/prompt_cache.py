"""Reading and moving the cache breakpoints of a request.

A breakpoint is a field on a block, a message or a tool that asks the provider to cache the prompt up to that point.
These functions pass a breakpoint around as an object with just that field, such as `{"cache_control": {"ttl": "1h"}}`,
so that it can be merged into another block. An empty object stands for no breakpoint.
"""

from __future__ import annotations

import re
from typing import Any

from onward.json_codec import JsonObject, dig, get_list, get_str

ANTHROPIC_BREAKPOINT = "cache_control"
OPENAI_BREAKPOINT = "prompt_cache_breakpoint"
BREAKPOINT_FIELDS = (ANTHROPIC_BREAKPOINT, OPENAI_BREAKPOINT)

# How long each provider keeps a prompt whose breakpoint names no lifetime.
DEFAULT_TTL_SECONDS = {ANTHROPIC_BREAKPOINT: 300, OPENAI_BREAKPOINT: 1800}
# For each value of `prompt_cache_retention`, the lifetime that OpenAI says can be counted on.
RETENTION_SECONDS = {"in_memory": 300, "in-memory": 300, "24h": 1800}

_NESTED_BLOCK_FIELDS = ("content", "output", "tool_calls")
_TTL = re.compile(r"(?P<amount>\d{1,6})(?P<unit>[smh])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


def may_have_breakpoint(raw: bytes) -> bool:
    """Return whether encoded JSON mentions a breakpoint. This is much faster than walking the parsed value."""
    return b'"cache_control"' in raw or b'"prompt_cache_breakpoint"' in raw


def own_breakpoint(value: Any) -> JsonObject:
    """Return the breakpoint on `value` itself, ignoring any blocks within it."""
    return {name: value[name] for name in BREAKPOINT_FIELDS if isinstance(dig(value, name), dict)}


def last_breakpoint(value: Any) -> JsonObject:
    """Return the last breakpoint on a message, a tool, a block or a list of them, including nested blocks."""
    if isinstance(value, list):
        for member in reversed(value):
            if found := last_breakpoint(member):
                return found
    elif isinstance(value, dict):
        return own_breakpoint(value) or last_breakpoint([get_list(value, name) for name in _NESTED_BLOCK_FIELDS])
    return {}


def without_breakpoints(value: Any) -> Any:
    """Return a copy of a message or a block without breakpoints, so that showing it elsewhere in a view adds none."""
    if not isinstance(value, dict):
        return value
    copy = {name: member for name, member in value.items() if name not in BREAKPOINT_FIELDS}
    for name in _NESTED_BLOCK_FIELDS:
        if blocks := get_list(value, name):
            copy[name] = [without_breakpoints(block) for block in blocks]
    return copy


def breakpoint_seconds(breakpoint_field: JsonObject) -> int:
    """Return the cache lifetime that a breakpoint asks for, or 0 for no breakpoint."""
    lifetimes = (ttl_seconds(options) or DEFAULT_TTL_SECONDS[name] for name, options in breakpoint_field.items())
    return max(lifetimes, default=0)


def ttl_seconds(options: Any) -> int:
    """Return the lifetime in cache options such as `{"ttl": "5m"}`, or 0 if they state none."""
    ttl = _TTL.fullmatch(get_str(options, "ttl"))
    if not ttl:
        return 0
    return int(ttl["amount"]) * _UNIT_SECONDS[ttl["unit"]]
