"""What a request asks of the provider's prompt cache."""

from __future__ import annotations

import re
from typing import Any

from onward.adapters.digest import ANTHROPIC_MARK, MARKS, OPENAI_MARK
from onward.json_codec import JsonObject, dig, get_list, get_str

DEFAULT_SECONDS = {ANTHROPIC_MARK: 300, OPENAI_MARK: 1800}  # of a mark that names no lifetime
RETENTION_SECONDS = {"in_memory": 300, "in-memory": 300, "24h": 1800}  # what OpenAI says can be counted on
_HOLDERS = ("content", "output", "tool_calls")
_LIFETIME = re.compile(r"(\d{1,6})([smh])")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


def may_be_marked(raw: bytes) -> bool:
    return b'"cache_control"' in raw or b'"prompt_cache_breakpoint"' in raw


def own_mark(holder: Any) -> JsonObject:
    """The field that marks `holder` itself, or nothing."""
    return {name: holder[name] for name in MARKS if isinstance(dig(holder, name), dict)}


def last_mark(value: Any) -> JsonObject:
    """The last mark on a message, a tool or a block, or on a block within it."""
    if isinstance(value, list):
        return next(filter(None, map(last_mark, reversed(value))), {})
    if not isinstance(value, dict):
        return {}
    return own_mark(value) or last_mark([get_list(value, name) for name in _HOLDERS])


def unmarked(value: Any) -> Any:
    """A copy of a message or a block without marks, so that showing it elsewhere adds none."""
    if not isinstance(value, dict):
        return value
    inner = {name: [*map(unmarked, value[name])] for name in _HOLDERS if get_list(value, name)}
    return {name: item for name, item in value.items() if name not in MARKS} | inner


def mark_seconds(mark: JsonObject) -> int:
    """0 for no mark."""
    return max((lifetime(value) or DEFAULT_SECONDS[name] for name, value in mark.items()), default=0)


def lifetime(options: Any) -> int:
    found = _LIFETIME.fullmatch(get_str(options, "ttl"))
    return int(found[1]) * _UNIT_SECONDS[found[2]] if found else 0
