"""What a result that says only "unchanged" refers to. The client assumes that the model can still see it."""

from __future__ import annotations

import re

from onward.agents.tools import Does
from onward.transcript.exchanges import Exchange, exchanges
from onward.transcript.file_events import Seen, file_events
from onward.transcript.file_text import UNCHANGED_CHARS, says_unchanged
from onward.transcript.paths import may_be_same, segments
from onward.transcript.transcript import Transcript

# "3 files left unchanged" reports an outcome. A result that points back says so.
_POINTS_BACK = re.compile(r"(?i)\b(?:since|previous|last|earlier|above|before|snapshot|page)\b|\A\W*unchanged\W*\Z")
_OF_A_SCREEN = re.compile(r"(?i)browser|playwright|snapshot|screen|\bpage\b")


def referred_to(transcript: Transcript, again: Exchange) -> Exchange | None:
    """The latest result that showed the same file or the same screen; else that of the same call."""
    does, text = again.shape.does, again.result.text
    if does is Does.EDIT or not says_unchanged(text) or (does is Does.RUN and not _POINTS_BACK.search(text)):
        return None
    earlier = [
        each
        for each in reversed(exchanges(transcript))
        if each.index < again.index and each.parts and not (says_unchanged(each.result.text) or each.result.refused)
    ]
    if paths := [segments(event.path) for event in file_events(again)]:
        return next((each for each in earlier if _is_same_call(each, again) or _shows(each, paths[0])), None)
    if not again.command and _OF_A_SCREEN.search(f"{again.call.name} {text}"):  # any call may have changed that
        kin = (each for each in earlier if _family(each.call.name) == _family(again.call.name))
        return next((each for each in kin if len(each.result.text) >= UNCHANGED_CHARS), None)
    return next((each for each in earlier if _is_same_call(each, again)), None)


def _is_same_call(one: Exchange, other: Exchange) -> bool:
    """A second call may add an argument, such as `if_changed`."""
    if one.command or one.call.name != other.call.name:
        return one.command == other.command != ""
    return all(other.call.arguments.get(key) == value for key, value in one.call.arguments.items())


def _shows(exchange: Exchange, path: tuple[str, ...]) -> bool:
    reads = (event for event in file_events(exchange) if isinstance(event, Seen) and event.output)
    return any(may_be_same(segments(read.path), path) for read in reads)


def _family(tool: str) -> str:
    """An MCP server, or the first word of names such as `browser_click`."""
    return tool.rpartition("__")[0] or tool.partition("_")[0]
