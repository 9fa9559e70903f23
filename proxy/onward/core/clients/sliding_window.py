"""Notices a client that keeps inside the window by dropping its own oldest messages.

Checkpoints and summaries are keyed on a history's prefix, which such a client changes on nearly every call. Nothing
that Onward made for one call would match the next, so the client's requests are best left alone while they fit.

The session's name may change with the history's opening, but the recent steps do not. If the newest step of one call
comes back at an earlier position, the messages before that step were dropped.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass

from onward.history.history import History

# How many of a history's newest steps are searched for the previous call's newest step.
SEARCHED_STEPS = 8
# How many of the latest calls to one model are remembered.
MAX_SIGHTINGS = 4096
# A share of the tokens before the step. A client that keeps less has compacted, and has space to grow again.
MIN_KEPT_SHARE = 0.5
# A step is identified together with this many messages before it, since replies such as "Done." recur.
CONTEXT_MESSAGES = 2


@dataclass(frozen=True, slots=True)
class _Sighting:
    """Where a step stood when it was the newest of its history.

    Attributes:
        position: The index of the step's first message.
        tokens_before: The size of the messages before the step.
        midpoint: Identifies the messages halfway to the step. They move if older ones are dropped, but not if an older
            one is rewritten.
        is_sliding: The client had already been seen to drop messages.
    """

    position: int
    tokens_before: int
    midpoint: bytes
    is_sliding: bool


class SlidingWindowDetector:
    """Remembers the newest step of each recent history. It holds hashes only."""

    def __init__(self) -> None:
        self._sightings: OrderedDict[bytes, _Sighting] = OrderedDict()

    def observe(self, history: History) -> bool:
        """Record this history, and return whether its client has been seen to drop old messages."""
        if not history.step_starts:
            return False
        is_sliding = self._has_dropped_messages(history)
        position = history.newest_step_start
        self._sightings[_fingerprint_step(history, position)] = _Sighting(
            position=position,
            tokens_before=history.cumulative_sizes[position].tokens,
            midpoint=_fingerprint_step(history, position // 2),
            is_sliding=is_sliding,
        )
        if len(self._sightings) > MAX_SIGHTINGS:
            self._sightings.popitem(last=False)
        return is_sliding

    def _has_dropped_messages(self, history: History) -> bool:
        """Find the call that this history continues, and judge what became of the older messages."""
        for position in reversed(history.step_starts[-SEARCHED_STEPS:]):
            sighting = self._sightings.get(_fingerprint_step(history, position))
            if sighting is None:
                continue
            if history.cumulative_sizes[position].tokens < MIN_KEPT_SHARE * sighting.tokens_before:
                return False
            has_lost_opening = _fingerprint_step(history, sighting.position // 2) != sighting.midpoint
            return sighting.is_sliding or (position < sighting.position and has_lost_opening)
        return False


def _fingerprint_step(history: History, position: int) -> bytes:
    """Identify the step that starts at `position` by its content, wherever in a history it stands."""
    messages = history.messages[max(0, position - CONTEXT_MESSAGES) : position + 1]
    return b"".join(message.digest for message in messages)
