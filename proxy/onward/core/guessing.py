"""Telling apart the histories of a session that no client named. They open alike, and may be different people's."""

from __future__ import annotations

from collections.abc import Sequence

from onward.core.call import Call
from onward.core.state import Pin, State
from onward.transcript.history import History

# Past the opening. A greeting, a common question and its stock answer take a few hundred, and many people share those.
DISTINCT_TOKENS = 1000
LEAST_PINNED = 3  # messages: an opening, a reply and what followed


def is_distinct(history: History) -> bool:
    """Whether it has gone on so long that another person's would differ."""
    reply = next((cut for cut in history.cuts if cut), len(history))
    return history.weight(reply, len(history)).tokens >= DISTINCT_TOKENS


def is_pinned(history: History, pins: Sequence[Pin]) -> bool:
    is_long = any(pin.length >= LEAST_PINNED for pin in pins)
    return is_long and all(history.begins_with(pin.length, pin.link) for pin in pins)


def supplied_to(call: Call, state: State) -> str:
    return state.supplied if not call.is_guessed or is_pinned(call.history, state.supplied_for) else ""


def compaction_for(call: Call, state: State) -> str | None:
    """The focus of the compaction that is asked of this history, if one is."""
    is_for_any = not (call.is_guessed and (state.compact or state.compact_for))
    return state.compact if is_for_any or is_pinned(call.history, state.compact_for) else None
