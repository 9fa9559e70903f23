"""Detecting a client that keeps inside the window by dropping its own oldest messages.

Checkpoints and summaries are keyed on a history's prefix, which such a client changes on nearly every call. Nothing
that Onward made for one call would match the next, so its requests are best left alone while they fit.

The client's session id may change with its opening, but its recent steps do not. A step therefore serves as an anchor:
if the newest step of one call comes back at an earlier position, the messages before it were dropped.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass

from onward.history.history import History

SEARCHED_STEPS = 8  # the newest of a history, among which the previous call's newest step is looked for
MAX_ANCHORS = 4096  # the latest calls to one model
# Of the tokens before the anchor. A client that keeps less has compacted, and has room to grow again.
MIN_KEPT_SHARE = 0.5


@dataclass(frozen=True, slots=True)
class _Sighting:
    """Where a step stood when it was the newest of its history."""

    position: int
    tokens_before: int
    midpoint_link: bytes  # the hash of the first half of the messages before the step
    is_sliding: bool


class SlidingWindowDetector:
    """Remembers the newest step of each recent history. It holds hashes only."""

    def __init__(self) -> None:
        self._sightings: OrderedDict[bytes, _Sighting] = OrderedDict()

    def observe(self, history: History) -> bool:
        """Record this history, and return whether its client has been seen to drop old messages."""
        if not history.step_starts:
            return False
        is_sliding = self._follow(history)
        position = history.newest_step_start
        sighting = _Sighting(
            position, history.cumulative_sizes[position].tokens, history.prefix_hashes[position // 2], is_sliding
        )
        self._sightings[anchor(history, position)] = sighting
        if len(self._sightings) > MAX_ANCHORS:
            self._sightings.popitem(last=False)
        return is_sliding

    def _follow(self, history: History) -> bool:
        """Find the call that this history continues, and judge what became of the older messages."""
        for position in reversed(history.step_starts[-SEARCHED_STEPS:]):
            if (seen := self._sightings.get(anchor(history, position))) is None:
                continue
            if history.cumulative_sizes[position].tokens < MIN_KEPT_SHARE * seen.tokens_before:
                return False
            has_lost_opening = not history.begins_with(seen.position // 2, seen.midpoint_link)
            return seen.is_sliding or (position < seen.position and has_lost_opening)
        return False


def anchor(history: History, position: int) -> bytes:
    """Identify the step that starts at `position` by its first message and the two before, wherever it stands."""
    return b"".join(message.digest for message in history.messages[max(0, position - 2) : position + 1])
