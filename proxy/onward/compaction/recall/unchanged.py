"""Finds the earlier result that a result which says only "unchanged" refers to.

A client answers a second read with "unchanged" because it assumes that the model can still see the first. If Onward has
hidden that first result, it has to show it again.
"""

from __future__ import annotations

import re

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import paths_read
from onward.analysis.tools.results import UNCHANGED_NOTE_CHARACTER_LIMIT, says_unchanged

# A command's "3 files left unchanged" only reports an outcome. A note that points to an earlier result says so.
_POINTS_BACK = re.compile(r"(?i)\b(?:since|previous|last|earlier|above|before|snapshot|page)\b|\A\W*unchanged\W*\Z")
_SCREEN_WORD = re.compile(r"(?i)browser|playwright|snapshot|screen|\bpage\b")


def find_unchanged_originals(analysis: AnalyzedHistory, repeat: Exchange) -> list[Exchange]:
    """Return the exchanges that the result of `repeat` says are unchanged, or nothing if it says no such thing.

    That is the latest result which showed the same file or the same screen, or else that of the same tool call.
    """
    if not _is_unchanged_note(repeat):
        return []
    newest_first = [
        exchange
        for exchange in reversed(list_exchanges(analysis))
        if exchange.result_index < repeat.result_index and _has_content(exchange)
    ]
    if paths := paths_read(repeat):
        matches = [other for other in newest_first if _is_same_call(other, repeat) or _reads_path(other, paths[0])]
        return matches[:1]
    if not repeat.command and _SCREEN_WORD.search(f"{repeat.call.name} {repeat.result.text}"):
        return _find_screens(newest_first, repeat.call.name)
    return [other for other in newest_first if _is_same_call(other, repeat)][:1]


def _is_unchanged_note(exchange: Exchange) -> bool:
    if exchange.spec.kind is ToolKind.EDIT or not says_unchanged(exchange.result.text):
        return False
    return exchange.spec.kind is not ToolKind.RUN or bool(_POINTS_BACK.search(exchange.result.text))


def _has_content(exchange: Exchange) -> bool:
    return bool(exchange.result_parts) and not exchange.result.failed and not says_unchanged(exchange.result.text)


def _find_screens(newest_first: list[Exchange], tool_name: str) -> list[Exchange]:
    """Return the latest screen that any related tool showed, since any of them may have changed it.

    That result may show only what changed, so the latest screen from this very tool follows it.
    """
    screens = [
        exchange
        for exchange in newest_first
        if _tool_family(exchange.call.name) == _tool_family(tool_name)
        and len(exchange.result.text) >= UNCHANGED_NOTE_CHARACTER_LIMIT
    ]
    own_screens = [exchange for exchange in screens if exchange.call.name == tool_name]
    return screens[:1] + own_screens[:1]


def _tool_family(tool_name: str) -> str:
    """Return a tool's MCP server, or the first word of a name such as `browser_click`."""
    return tool_name.rpartition("__")[0] or tool_name.partition("_")[0]


def _is_same_call(earlier: Exchange, repeat: Exchange) -> bool:
    """Return whether two tool calls ask for the same. The repeat may add an argument, such as `if_changed`."""
    if earlier.command:
        return earlier.command == repeat.command
    if earlier.call.name != repeat.call.name:
        return False
    return all(repeat.call.arguments.get(key) == value for key, value in earlier.call.arguments.items())


def _reads_path(exchange: Exchange, path: str) -> bool:
    """Return whether an exchange read this path, or the same file as spelt from another directory."""
    return any(f"/{path}".endswith(f"/{read}") or f"/{read}".endswith(f"/{path}") for read in paths_read(exchange))
