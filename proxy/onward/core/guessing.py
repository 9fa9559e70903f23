"""Telling apart the histories of a session that no client named. They open alike, and may be different people's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, islice

from onward.agents.profile import Profile
from onward.core.call import Call
from onward.core.state import Pin, State
from onward.transcript.history import MASKINGS, History
from onward.transcript.message import Kind, Role

# Past the opening. A greeting, a common question and its stock answer take a few hundred, and many people share those.
DISTINCT_TOKENS = 1000
OWN_TOKENS = 100  # of those, from the user or from tools: a stock answer can be long, but "yes" and "go on" are not
LEAST_PINNED = 3  # messages: an opening, a reply and what followed
_DRAWN = re.compile(r"[A-Za-z0-9]{12,}")  # in a call's id; a counter is shorter, or padded with zeros
DRAWN_CHARACTERS = 5  # different ones


def is_distinct(history: History) -> bool:
    """Whether another person's would differ."""
    reply = next((cut for cut in history.cuts if cut), len(history))
    if history.weight(reply, len(history)).tokens < DISTINCT_TOKENS:
        return False
    own = accumulate(each.tokens for each in islice(history.messages, reply, None) if each.role is not Role.ASSISTANT)
    return any(tokens >= OWN_TOKENS for tokens in own)


def keyed(history: History, profile: Profile, is_guessed: bool) -> History:
    """With the chain of links that suits its client.

    The bare chain leaves out results, and those may be all that tells two people's histories apart. So without a
    session's name it is used only behind a call whose id the provider drew at random.
    """
    maskings = max(history.maskings, MASKINGS) if profile.masks_results else history.maskings
    if maskings and is_guessed and not _has_drawn_id(history):
        maskings = 0
    return history if maskings == history.maskings else replace(history, maskings=maskings)


def _has_drawn_id(history: History) -> bool:
    first = next((part for message in history.messages for part in message.of(Kind.CALL)), None)
    if first is None or not first.call_id or first.call_id.startswith("#"):  # such an id is Onward's own
        return False
    return any(len(set(run)) >= DRAWN_CHARACTERS for run in _DRAWN.findall(first.call_id.replace(first.name, " ")))


def is_pinned(history: History, pins: Sequence[Pin]) -> bool:
    is_long = any(pin.length >= LEAST_PINNED for pin in pins)
    return is_long and all(history.begins_with(pin.length, pin.link) for pin in pins)


def supplied_to(call: Call, state: State) -> str:
    return state.supplied if not call.is_guessed or is_pinned(call.history, state.supplied_for) else ""


def compaction_for(call: Call, state: State) -> str | None:
    """The focus of the compaction that is asked of this history, if one is."""
    is_for_any = not (call.is_guessed and (state.compact or state.compact_for))
    return state.compact if is_for_any or is_pinned(call.history, state.compact_for) else None
