"""Notices a client that keeps rewriting messages it has already sent, so that no summary is paid for and never matched.

Such a client's prefix hashes change, and so may its session's name, but its recent steps do not. When a summary or a
checkpoint is built on a history, that history is therefore tracked under the fingerprints of its newest steps. A later
call finds the tracked history by one of those steps, and sees how much of it is still there.

Two habits are told apart. Some clients rewrite only their last few steps, where they put reminders and files that they
take away again. The rest of their history can be summarised. Others rewrite early messages, and nothing can.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass

from onward.core.clients.sliding_window import fingerprint_step
from onward.core.records import HistoryRef
from onward.history.history import History

# A client is unstable once this many tracked histories in a row have been rewritten by a later call.
MAX_REWRITES = 2
# A tracked history that survives this many more steps clears that count.
STEPS_TO_PROVE_STABLE = 2
# The steps at the end of a history that some clients rewrite.
VOLATILE_STEPS = 3
# A tracked history that survives this many steps, apart from its volatile end, is worth trying a summary again.
STEPS_TO_PROVE_PREFIX_STABLE = 16
# How many of a history's newest steps are searched for a tracked history.
SEARCHED_STEPS = 100
MAX_TRACKED_STEPS = 4096


@dataclass(frozen=True, slots=True)
class _Habit:
    """How a client has been treating its earlier messages.

    Attributes:
        rewrites: How many tracked histories in a row it has rewritten.
        is_intact: The current history still begins with the last tracked history, apart from its volatile end.
        has_volatile_end: The client rewrites its last few steps.
    """

    rewrites: int = 0
    is_intact: bool = True
    has_volatile_end: bool = False


@dataclass(frozen=True, slots=True)
class _TrackedHistory:
    """A history on which a summary or a checkpoint was built.

    Attributes:
        whole: The whole history.
        stable_prefix: The history without its last VOLATILE_STEPS steps.
        habit: What was known of the client at the time.
        later_steps: How many steps followed the step under which this entry is kept.
    """

    whole: HistoryRef
    stable_prefix: HistoryRef
    habit: _Habit
    later_steps: int


class RewriteDetector:
    """Tracks histories across calls. It holds hashes only."""

    def __init__(self) -> None:
        self._tracked: OrderedDict[bytes, _TrackedHistory] = OrderedDict()

    def is_unstable(self, history: History) -> bool:
        """Return whether this history's client keeps rewriting its early messages."""
        return self._find_habit(history).rewrites >= MAX_REWRITES

    def find_stable_length(self, history: History) -> int:
        """Return the length of the history, without its last few steps if the client is known to rewrite those."""
        return _stable_length(history, self._find_habit(history))

    def find_summarisable_length(self, history: History) -> int:
        """Return how many messages later calls can be expected to repeat, which is 0 for an unstable client.

        An unstable client's rewritten history is tracked in turn, so that the client is noticed when it settles down.
        """
        habit = self._find_habit(history)
        if habit.rewrites < MAX_REWRITES:
            return _stable_length(history, habit)
        if not habit.is_intact:
            self.track(history)
        return 0

    def track(self, history: History) -> None:
        """Remember a history on which a summary or a checkpoint is about to be built."""
        stable_length = _length_before_volatile_end(history)
        stable_prefix = HistoryRef(stable_length, history.prefix_hash_at(stable_length))
        whole = HistoryRef(len(history), history.prefix_hash)
        habit = self._find_habit(history)
        # The history is kept under several steps, since the client may take the newest away.
        for later_steps, start in enumerate(reversed(history.step_starts[-VOLATILE_STEPS:])):
            self._tracked[fingerprint_step(history, start)] = _TrackedHistory(whole, stable_prefix, habit, later_steps)
        while len(self._tracked) > MAX_TRACKED_STEPS:
            self._tracked.popitem(last=False)

    def _find_habit(self, history: History) -> _Habit:
        """Compare the history with the latest tracked history that shares a step with it."""
        if not self._tracked:
            return _Habit()
        for later_steps, start in enumerate(reversed(history.step_starts[-SEARCHED_STEPS:])):
            tracked = self._tracked.get(fingerprint_step(history, start))
            if tracked is None:
                continue
            new_steps = later_steps - tracked.later_steps
            if habit := _compare(history, tracked, new_steps):
                return habit
        return _Habit()


def _compare(history: History, tracked: _TrackedHistory, new_steps: int) -> _Habit | None:
    """Return the habit that a history shows by what it kept of a tracked history, or None if it shows nothing."""
    rewrites = tracked.habit.rewrites
    if history.begins_with(tracked.whole.length, tracked.whole.link):
        if new_steps >= STEPS_TO_PROVE_STABLE:
            rewrites = 0
        return _Habit(rewrites, has_volatile_end=tracked.habit.has_volatile_end and not new_steps)
    if new_steps <= 0:  # In a history that has not grown, a difference is only a rewind, an edit or a fork.
        return None
    if history.begins_with(tracked.stable_prefix.length, tracked.stable_prefix.link):
        # This is weak evidence, since even an unstable client's opening holds for a few calls.
        if new_steps >= STEPS_TO_PROVE_PREFIX_STABLE:
            rewrites = min(rewrites, MAX_REWRITES - 1)
        return _Habit(rewrites, has_volatile_end=True)
    return _Habit(rewrites + 1, is_intact=False, has_volatile_end=tracked.habit.has_volatile_end)


def _stable_length(history: History, habit: _Habit) -> int:
    if habit.has_volatile_end:
        return _length_before_volatile_end(history)
    return len(history)


def _length_before_volatile_end(history: History) -> int:
    if len(history.step_starts) > VOLATILE_STEPS:
        return history.step_starts[-VOLATILE_STEPS]
    return len(history)
