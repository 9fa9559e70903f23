"""What a result that says only "unchanged" refers to. The client assumes that the model can still see it."""

from __future__ import annotations

import re

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.tools.exchanges import Exchange, exchanges
from onward.analysis.tools.files import paths_read
from onward.analysis.tools.results import UNCHANGED_CHARACTERS, says_unchanged

# "3 files left unchanged" reports an outcome. A result that points back says so.
_POINTS_BACK = re.compile(r"(?i)\b(?:since|previous|last|earlier|above|before|snapshot|page)\b|\A\W*unchanged\W*\Z")
_OF_A_SCREEN = re.compile(r"(?i)browser|playwright|snapshot|screen|\bpage\b")


def referred_to(transcript: AnalyzedHistory, again: Exchange) -> list[Exchange]:
    """Return the latest result that showed the same file or the same screen, or else that of the same call.

    The latest result about a screen may show only what changed, so the same tool's latest result follows it.
    """
    does, text = again.shape.kind, again.result.text
    if does is ToolKind.EDIT or not says_unchanged(text) or (does is ToolKind.RUN and not _POINTS_BACK.search(text)):
        return []
    earlier = [
        each
        for each in reversed(exchanges(transcript))
        if each.index < again.index and each.parts and not (says_unchanged(each.result.text) or each.result.failed)
    ]
    if paths := paths_read(again):
        return [each for each in earlier if _is_same_call(each, again) or _shows(each, paths[0])][:1]
    if not again.command and _OF_A_SCREEN.search(f"{again.call.name} {text}"):  # any call may have changed that
        kin = [each for each in earlier if _family(each.call.name) == _family(again.call.name)]
        screens = [each for each in kin if len(each.result.text) >= UNCHANGED_CHARACTERS]
        return screens[:1] + [each for each in screens if each.call.name == again.call.name][:1]
    return [each for each in earlier if _is_same_call(each, again)][:1]


def _is_same_call(one: Exchange, other: Exchange) -> bool:
    """A second call may add an argument, such as `if_changed`."""
    if one.command or one.call.name != other.call.name:
        return one.command == other.command != ""
    return all(other.call.arguments.get(key) == value for key, value in one.call.arguments.items())


def _shows(exchange: Exchange, path: str) -> bool:
    """Return whether a call read this path, or the same one spelt from another directory."""
    spellings = (sorted([f"/{path}", f"/{read}"], key=len) for read in paths_read(exchange))
    return any(longer.endswith(shorter) for shorter, longer in spellings)


def _family(tool: str) -> str:
    """An MCP server, or the first word of names such as `browser_click`."""
    return tool.rpartition("__")[0] or tool.partition("_")[0]
