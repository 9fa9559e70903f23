"""Notices a client that keeps rewriting its messages, so that no summary is paid for and never matched.

Its hash chain changes, and so may its session id, but its recent steps do not. A step therefore serves as the
anchor by which the next call finds what was last summarised, and sees how much of that prefix is still there.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass

from onward.core.clients.sliding_window import anchor
from onward.history.history import History

MOST_MISSES = 2  # prefixes in a row that were gone by a later call
STEADY_STEPS = 2  # a prefix that lasts this long clears the count
LOOSE_STEPS = 3  # at the end of a history, where some clients put reminders and files that they take away again
SETTLED_STEPS = 16  # after which a prefix without its loose end is worth a summary, which may take several calls
SEARCHED_STEPS = 100
MOST_ANCHORS = 4096


@dataclass(frozen=True, slots=True)
class _Habit:
    """How a client has been treating its earlier messages."""

    misses: int = 0  # noted prefixes in a row that it has rewritten
    is_intact: bool = True  # this history still begins with the last noted prefix, its loose end aside
    has_loose_end: bool = False  # it rewrites its last few steps


@dataclass(frozen=True, slots=True)
class _Seen:
    """A noted prefix."""

    whole: tuple[int, bytes]  # length and link
    firm: tuple[int, bytes]  # without the loose steps
    habit: _Habit
    back: int  # steps that followed its anchor


class Rewriting:
    def __init__(self) -> None:
        self._seen: OrderedDict[bytes, _Seen] = OrderedDict()

    def lasting(self, history: History) -> int:
        """How many messages of this history later calls can be expected to repeat."""
        habit = self._habit(history)
        if habit.misses < MOST_MISSES:
            return self.unrewritten(history)
        if not habit.is_intact:
            self.note(history)
        return 0

    def is_unstable(self, history: History) -> bool:
        """Return whether this history's client keeps rewriting its early messages."""
        return self._habit(history).misses >= MOST_MISSES

    def unrewritten(self, history: History) -> int:
        """The length of this history less the end that its client is known to rewrite."""
        return _firm(history) if self._habit(history).has_loose_end else len(history)

    def note(self, history: History) -> None:
        """Remembers the prefix on which a summary or a checkpoint is about to be built."""
        firm = _firm(history)
        whole, habit = (len(history), history.prefix_hash), self._habit(history)
        for back, cut in enumerate(
            reversed(history.step_starts[-LOOSE_STEPS:])
        ):  # the last may be among those taken away
            self._seen[anchor(history, cut)] = _Seen(whole, (firm, history.prefix_hash_at(firm)), habit, back)
        while len(self._seen) > MOST_ANCHORS:
            self._seen.popitem(last=False)

    def _habit(self, history: History) -> _Habit:
        for back, cut in enumerate(reversed(history.step_starts[-SEARCHED_STEPS:])):
            if seen := self._seen.get(anchor(history, cut)):
                age = back - seen.back
                if history.begins_with(*seen.whole):
                    misses = 0 if age >= STEADY_STEPS else seen.habit.misses
                    return _Habit(misses, has_loose_end=seen.habit.has_loose_end and not age)
                if age <= 0:  # in a history that has not grown, a difference is only a rewind, an edit or a fork
                    continue
                if history.begins_with(*seen.firm):  # weak proof: such a client's opening holds for a few calls
                    most = MOST_MISSES - 1 if age >= SETTLED_STEPS else seen.habit.misses
                    return _Habit(min(seen.habit.misses, most), has_loose_end=True)
                return _Habit(seen.habit.misses + 1, False, seen.habit.has_loose_end)
        return _Habit()


def _firm(history: History) -> int:
    return history.step_starts[-LOOSE_STEPS] if len(history.step_starts) > LOOSE_STEPS else len(history)
