"""Predicts which messages of a history the client will not repeat in its next call.

Checkpoints and summaries are keyed on the messages that they were made from, so they must be made from messages that
last. Each history is therefore aligned with the one before it in its thread, and what the client did then is expected
of it again:

- A message that is renewed from call to call, such as a floating note or a clock, is *volatile*. It is followed from
  each history to the next, and `core.clients.stable_history` sets it aside.
- Where a different message changes on each call, as when a reminder is taken off the previous question, the newest
  steps are *unsettled*. Summaries and compactions stop short of them.
- Where those changes only shorten tool results, the results can be left out of the keys instead.

A session's name may change with its opening, so the previous history is found by its newest replies. Nothing here holds
text, and a wrong prediction costs only a checkpoint: it never changes what a key covers.
"""

from __future__ import annotations

import hashlib
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from cachetools import LRUCache

from onward.core.clients.alignment import Alignment, Outline, OutlineEntry, align
from onward.history.history import History
from onward.history.message import Message, Role

# One change may be a person's edit. This many are the client's habit.
MIN_CHANGES = 2
# A client that renews more messages than this is rewriting its history, and not adding notes to it.
MAX_VOLATILE_MESSAGES = 16
# Changes that lie more calls apart than this are unrelated.
MAX_CALLS_BETWEEN_CHANGES = 8
# A user's message whose words were renewed is an ordinary one again once it has lasted for this many of their turns,
# or for twice as many as lay between its last two changes.
MAX_QUIET_TURNS = 3
# A second change to a message within this many turns is a program's work, such as a map of a repository's files.
MAX_TURNS_BETWEEN_REWRITES = 24
# How many of the latest changes tell how far back the next will reach. A client that makes a small change on every call
# may make a deep one on every few, and two of those have to be among them.
REMEMBERED_CHANGES = 2 * MAX_CALLS_BETWEEN_CHANGES
# The longest note that a client puts in place of an old tool result.
MAX_MASK_TOKENS = 100
# How many of a history's newest steps are searched for an earlier call's. Other processes may have served those
# between.
SEARCHED_STEPS = 32
# So many of a thread's keys are kept, which is about four calls' worth, so that a rewind or a fork finds its trace.
KEPT_KEYS = 8
MAX_TRACE_BYTES = 16 << 20
# An allowance for the memory that a trace takes besides its outline.
TRACE_OVERHEAD_BYTES = 1000


@dataclass(frozen=True, slots=True)
class Volatility:
    """What a client is expected to change of one history.

    Attributes:
        indices: The volatile messages, in ascending order.
        unsettled_steps: How many of the newest steps may hold other changes. If it exceeds their number, so may the
            opening.
        unsettled_steps_ignoring_results: The same, where the text of tool results is left out of the keys.
        masks_results: The client replaces old tool results with shorter ones.
    """

    indices: tuple[int, ...] = ()
    unsettled_steps: int = 0
    unsettled_steps_ignoring_results: int = 0
    masks_results: bool = False


class _Mark(NamedTuple):
    """A message that has been seen to change.

    Attributes:
        position: The message's index.
        changes: The weight of the evidence, in changes.
        turns_left: For how many more of the user's turns the mark lasts if the message stays as it is. A program's
            message, such as a clock, may rest for any time, and has None.
        quiet_turns: For how many of the user's turns the message has stayed as it is.
    """

    position: int
    changes: int
    turns_left: int | None = None
    quiet_turns: int = 0


class _Change(NamedTuple):
    """One call's changes to messages that are not volatile.

    Attributes:
        call_number: The number of the call within its thread.
        steps: How many of the previous history's newest steps the changes reached into.
        steps_ignoring_results: The same, without the tool results that were only shortened.
        anchor: How many steps began up to the first of those other changes, or None if there are none.
    """

    call_number: int
    steps: int
    steps_ignoring_results: int
    anchor: int | None


@dataclass(frozen=True, slots=True)
class _Trace:
    """What is remembered of a thread's call.

    Attributes:
        outline: The call's history.
        prefix_hash: The prefix hash of that history.
        call_number: How many calls with new replies the thread has had.
        marks: The messages that have been seen to change, in ascending order.
        changes: The latest changes to other messages, oldest first.
        masking_calls: On how many calls the client has shortened an old tool result.
        doubtful_turn: Where the user's latest turn begins, if that is expected to become volatile as the last one did.
        keys: The keys under which the thread's latest traces are kept, oldest first.
    """

    outline: Outline
    prefix_hash: bytes
    call_number: int = 0
    marks: tuple[_Mark, ...] = ()
    changes: tuple[_Change, ...] = ()
    masking_calls: int = 0
    doubtful_turn: int | None = None
    keys: tuple[bytes, ...] = ()


class VolatilityDetector:
    """Follows threads from call to call. It may be used from several worker threads."""

    def __init__(self) -> None:
        self._traces: LRUCache[bytes, _Trace] = LRUCache(MAX_TRACE_BYTES, _measure_trace)
        self._lock = threading.Lock()

    def observe(self, history: History, namespace: str = "", *, remember: bool = True) -> Volatility:
        """Compare a history with its thread's previous history, and return what is expected to change in it.

        Only histories of the same `namespace` are compared. A call that the thread does not continue from, such as a
        token count, is not to be remembered.
        """
        salt = namespace.encode(errors="surrogatepass")
        if not history.step_starts:
            return Volatility()
        previous = self._find_previous(history, salt)
        newest_key = _reply_key(history, len(history.step_starts) - 1, salt)
        if previous:
            is_grown = newest_key not in previous.keys or _adds_replies(history, previous.outline)
            trace = _follow(previous, history, is_grown)
        else:
            trace = _Trace(Outline().extended(0, history.messages), history.prefix_hashes[-1])
        if remember:
            # The newest reply may be the client's own prefill, so the trace is kept under the reply before it too.
            earlier_key = _reply_key(history, max(len(history.step_starts) - 2, 0), salt)
            self._remember(trace, [earlier_key, newest_key, salt + trace.prefix_hash])
        return _predict(trace, history)

    def _find_previous(self, history: History, salt: bytes) -> _Trace | None:
        """Return the trace of the call that this one follows, if it is known.

        A client may write replies of its own, such as "Ok.", which many calls then end with. So unless the history only
        extends the first trace that is found, the trace that holds the most of its newest replies wins.
        """
        found: list[_Trace] = []
        with self._lock:
            for trace in filter(None, map(self._traces.get, _iter_search_keys(history, salt))):
                if not found and history.begins_with(len(trace.outline), trace.prefix_hash):
                    return trace
                found.append(trace)
        distinct = {id(trace): trace for trace in found}.values()
        replies = _list_newest_replies(history)
        return max(distinct, key=lambda trace: sum(map(trace.outline.holds, replies)), default=None)

    def _remember(self, trace: _Trace, own_keys: Sequence[bytes]) -> None:
        keys = [*(key for key in trace.keys if key not in own_keys), *own_keys]
        trace = replace(trace, keys=tuple(keys[-KEPT_KEYS:]))
        with self._lock:
            for key in keys[:-KEPT_KEYS]:
                self._traces.pop(key, None)
            if _measure_trace(trace) <= MAX_TRACE_BYTES:
                self._traces.update(dict.fromkeys(own_keys, trace))


def _measure_trace(trace: _Trace) -> int:
    """Return the memory to charge for one key. Each trace is kept under two keys or more."""
    return (TRACE_OVERHEAD_BYTES + len(trace.outline.packed)) // 2


def _iter_search_keys(history: History, salt: bytes) -> Iterator[bytes]:
    """Yield the keys under which the thread's previous trace may be kept, with the most recent first.

    A history that this one only extends is preferred, since another thread may have been given the same replies.
    """
    yield salt + history.prefix_hashes[-1]
    for step in reversed(range(len(history.step_starts))[-SEARCHED_STEPS:]):
        yield salt + history.prefix_hashes[history.step_starts[step]]
        yield _reply_key(history, step, salt)


def _list_newest_replies(history: History) -> list[Message]:
    return [history.messages[start] for start in history.step_starts[-SEARCHED_STEPS:]]


def _adds_replies(history: History, earlier: Outline) -> bool:
    """Return whether a history is longer than an earlier one, and has a reply which that lacks."""
    return len(history) > len(earlier) and not all(map(earlier.holds, _list_newest_replies(history)))


def _reply_key(history: History, step: int, salt: bytes) -> bytes:
    """Return a key that names a step's reply together with the reply before it, wherever in a history they stand."""
    messages = history.messages
    start = history.step_starts[step]
    digests = [messages[start].digest]
    if step:
        digests.append(messages[history.step_starts[step - 1]].digest)
        if digests[0] == digests[1]:  # A reply such as "Done." says nothing of the thread that it belongs to.
            digests += [messages[start - 1].digest, b"%d" % step]
    return hashlib.sha256(b"".join([salt, *digests])).digest()


def _follow(previous: _Trace, history: History, is_grown: bool) -> _Trace:
    """Return the trace of a history, given that of an earlier call in its thread.

    In a history that has not grown, a difference is a person's edit, a rewind or a fork, and shows no habit.
    """
    length = len(previous.outline)
    is_appended = history.begins_with(length, previous.prefix_hash)
    shared = length if is_appended else previous.outline.count_shared(history)
    trace = replace(
        previous,
        outline=previous.outline.extended(shared, history.messages[shared:]),
        prefix_hash=history.prefix_hashes[-1],
        call_number=previous.call_number + is_grown,
        doubtful_turn=None if is_grown else previous.doubtful_turn,
    )
    if not (is_appended or is_grown):  # This may be another thread, which must not let the first one's traces expire.
        trace = replace(trace, keys=())
    if is_appended and not previous.marks:
        return trace

    comparison = _Comparison(previous.outline.unpack(), trace.outline.unpack(), is_grown)
    marks = comparison.follow_marks(previous.marks)
    trace = replace(trace, marks=marks)
    if comparison.ends_volatile_turn(previous.marks) or (previous.doubtful_turn and not is_appended):
        trace = replace(trace, doubtful_turn=comparison.find_turn_without_volatile(marks))
    changed = comparison.find_other_changes(previous.marks, marks) if is_grown else []
    if not changed:
        return trace
    unmasked = [index for index in changed if not comparison.is_masked(index)]
    anchor = bisect_right(history.step_starts, min(unmasked)) if unmasked else None
    change = _Change(trace.call_number, comparison.count_steps(changed), comparison.count_steps(unmasked), anchor)
    return replace(
        trace,
        changes=(*previous.changes, change)[-REMEMBERED_CHANGES:],
        masking_calls=previous.masking_calls + (len(unmasked) < len(changed)),
    )


def _predict(trace: _Trace, history: History) -> Volatility:
    steps = 0
    steps_ignoring_results = 0
    anchors = []  # Each counts the steps that begin up to a message which is expected to change where it stands.
    if trace.doubtful_turn:
        anchors.append(bisect_right(history.step_starts, trace.doubtful_turn))
    if _has_habit(trace):
        # The deepest change is passed over, since that may have been a person's edit.
        steps = sorted(change.steps for change in trace.changes)[-MIN_CHANGES]
        steps_ignoring_results = sorted(change.steps_ignoring_results for change in trace.changes)[-MIN_CHANGES]
        earlier, latest = trace.changes[-2:]
        if latest.anchor is not None and latest.anchor == earlier.anchor:
            anchors.append(latest.anchor)
    anchored_steps = len(history.step_starts) - min(anchors) + 1 if anchors else 0
    return Volatility(
        indices=tuple(mark.position for mark in trace.marks if mark.changes >= MIN_CHANGES),
        unsettled_steps=max(steps, anchored_steps),
        unsettled_steps_ignoring_results=max(steps_ignoring_results, anchored_steps),
        masks_results=trace.masking_calls >= MIN_CHANGES,
    )


def _has_habit(trace: _Trace) -> bool:
    """Return whether the client keeps making changes. It has stopped once it is quiet for twice its last interval."""
    if len(trace.changes) < MIN_CHANGES:
        return False
    interval = trace.changes[-1].call_number - trace.changes[-2].call_number
    quiet_calls = trace.call_number - trace.changes[-1].call_number
    return interval <= MAX_CALLS_BETWEEN_CHANGES and quiet_calls <= 2 * interval


class _Comparison:
    """Two successive histories of one thread.

    An *old* index is in the earlier history, and a *new* one in the later.
    """

    def __init__(self, earlier: Sequence[OutlineEntry], later: Sequence[OutlineEntry], is_grown: bool) -> None:
        self._earlier = earlier
        self._later = later
        self._is_grown = is_grown
        self._alignment: Alignment = align(earlier, later)
        self._has_new_turn = _find_latest_turn(later) > max(self._alignment.kept.values(), default=0)
        self._successors: dict[int, int] = {}  # For each message that has changed or moved, its new index.

    def follow_marks(self, marks: Sequence[_Mark]) -> tuple[_Mark, ...]:
        """Return the marks of the later history: the earlier `marks` at their new places, and any new evidence."""
        earlier_marks = {mark.position: mark for mark in marks}
        alignment = self._alignment
        finished_turn = self._find_finished_turn()
        followed = {
            alignment.kept[mark.position]: self._age(mark)
            for mark in marks
            if mark.position in alignment.kept and mark.position not in finished_turn
        }

        for old, new in alignment.rewritten.items():
            entry = self._earlier[old]
            if entry.role is Role.ASSISTANT or not (entry.is_plain_text and self._later[new].is_plain_text):
                continue
            # What a client adds to the current question is taken off again, once, when the next question comes.
            if old not in finished_turn or self._is_surely_renewed(old, new):
                self._successors[old] = new
        self._find_moved_messages()
        for old, new in self._successors.items():
            followed[new] = self._mark_change(old, new, earlier_marks.get(old, _Mark(old, 0)))
        for new in alignment.inserted:
            if self._is_grown and self._later[new].role is Role.SYSTEM and self._later[new].is_plain_text:
                followed[new] = _Mark(new, MIN_CHANGES)

        if len(self._successors) > MAX_VOLATILE_MESSAGES:
            return ()
        lasting = (mark for mark in followed.values() if mark.changes and mark.turns_left != 0)
        strongest = sorted(lasting, key=lambda mark: (-mark.changes, mark.position))[:MAX_VOLATILE_MESSAGES]
        return tuple(sorted(strongest))

    def find_other_changes(self, earlier_marks: Sequence[_Mark], later_marks: Sequence[_Mark]) -> list[int]:
        """Return the old indices at which the history changed, other than by its volatile messages."""
        alignment = self._alignment
        was_volatile = {mark.position for mark in earlier_marks if mark.changes >= MIN_CHANGES}
        is_marked = {mark.position for mark in later_marks}
        changed = [
            old
            for old in (*alignment.rewritten, *alignment.withdrawn, *alignment.deleted)
            if old not in was_volatile and self._successors.get(old) not in is_marked
        ]
        if inserted := [new for new in alignment.inserted if new not in is_marked]:
            changed += [next((old for old, new in alignment.kept.items() if new > inserted[0]), len(self._earlier))]
        return [old for old in changed if old < len(self._earlier)]

    def ends_volatile_turn(self, earlier_marks: Sequence[_Mark]) -> bool:
        """Return whether the user has spoken again, and the client has put their volatile last message at rest."""
        finished_turn = self._find_finished_turn()
        return any(
            mark.changes >= MIN_CHANGES and mark.position in finished_turn and mark.position not in self._successors
            for mark in earlier_marks
            if mark.position in self._alignment.rewritten
        )

    def find_turn_without_volatile(self, later_marks: Sequence[_Mark]) -> int | None:
        """Return the new index of the user's latest turn, or None if it has a volatile message that stays in place."""
        start = _find_latest_turn(self._later)
        volatile = (mark.position for mark in later_marks if mark.changes >= MIN_CHANGES)
        rewritten = set(self._alignment.rewritten.values())
        return None if any(new >= start and new in rewritten for new in volatile) else start

    def is_masked(self, old: int) -> bool:
        """Return whether a message changed only in that its tool results became shorter."""
        if old not in self._alignment.rewritten:
            return False
        before = self._earlier[old]
        after = self._later[self._alignment.rewritten[old]]
        is_shorter = after.tokens <= max(before.tokens, MAX_MASK_TOKENS)
        return before.has_tool_result and before.pattern == after.pattern and is_shorter

    def count_steps(self, old_indices: Sequence[int]) -> int:
        """Return how many of the earlier history's newest steps it takes to include all these messages."""
        if not old_indices:
            return 0
        roles = [entry.role for entry in self._earlier[min(old_indices) :]]
        return 1 + sum(role is Role.ASSISTANT and before is not Role.ASSISTANT for before, role in pairwise(roles))

    def _age(self, mark: _Mark) -> _Mark:
        """Return the mark of a message that has not changed, at its new place."""
        mark = mark._replace(position=self._alignment.kept[mark.position])
        if mark.turns_left and self._is_grown and self._has_new_turn:
            return mark._replace(turns_left=mark.turns_left - 1, quiet_turns=mark.quiet_turns + 1)
        return mark

    def _mark_change(self, old: int, new: int, earlier: _Mark) -> _Mark:
        """Return the mark of a message that has changed or moved, given the mark that it had."""
        changes = min(MIN_CHANGES, earlier.changes + self._is_grown)
        if not self._is_surely_renewed(old, new):
            if changes < MIN_CHANGES:
                return _Mark(new, changes, MAX_TURNS_BETWEEN_REWRITES)
            return _Mark(new, changes, max(MAX_QUIET_TURNS, 2 * (earlier.quiet_turns + 1)))
        if not self._is_grown:
            return _Mark(new, changes)
        # A person may correct a number in a message, but moves none.
        if earlier.changes or self._earlier[old].role is not Role.USER or old not in self._alignment.rewritten:
            return _Mark(new, MIN_CHANGES)
        # A change to the opening costs every summary, so there a clock is presumed until it fails to move again.
        is_in_opening = all(self._earlier[index].role is not Role.ASSISTANT for index in range(old))
        return _Mark(new, MIN_CHANGES, MAX_CALLS_BETWEEN_CHANGES) if is_in_opening else _Mark(new, changes)

    def _is_surely_renewed(self, old: int, new: int) -> bool:
        """Return whether a change is a program's work: it is to a system message, or at most the numbers differ."""
        return self._earlier[old].role is Role.SYSTEM or self._earlier[old].pattern == self._later[new].pattern

    def _find_finished_turn(self) -> range:
        """Return the old indices from the user's latest turn on, if the user has spoken again since.

        The opening is never included, since what a client renews there is not tied to one turn.
        """
        turn_start = _find_latest_turn(self._earlier)
        if not (turn_start and self._has_new_turn):
            return range(0)
        return range(turn_start, len(self._earlier))

    def _find_moved_messages(self) -> None:
        """Find the message that has taken over from each withdrawn message, if any has."""
        alignment = self._alignment
        taken = {*alignment.kept.values(), *alignment.rewritten.values()}
        for old in reversed(alignment.withdrawn[-MAX_VOLATILE_MESSAGES:]):
            entry = self._earlier[old]
            same_depth = len(self._later) - (len(self._earlier) - old)
            candidates = [
                new
                for new, candidate in enumerate(self._later)
                if new not in taken and self._may_take_over(entry, candidate, new, new == same_depth)
            ]
            if candidates and entry.is_plain_text:
                successor = min(candidates, key=lambda new: self._rank_successor(entry, new, same_depth))
                self._successors[old] = successor
                taken.add(successor)

    def _may_take_over(self, entry: OutlineEntry, candidate: OutlineEntry, new: int, is_at_same_depth: bool) -> bool:
        if candidate.role is not entry.role or not candidate.is_plain_text:
            return False
        if entry.role is Role.SYSTEM:
            return True
        if entry.role is Role.ASSISTANT:
            return candidate.digest == entry.digest
        is_alike = is_at_same_depth or candidate.pattern == entry.pattern
        return is_alike and _has_other_input(self._later, new)

    def _rank_successor(self, entry: OutlineEntry, new: int, same_depth: int) -> tuple[bool, int]:
        return self._later[new].pattern != entry.pattern, abs(new - same_depth)


def _find_latest_turn(entries: Sequence[OutlineEntry]) -> int:
    """Return the index just after the reply that precedes the newest user text, or 0 if no reply does."""
    has_user_text = False
    for index in reversed(range(len(entries))):
        if has_user_text and entries[index].role is Role.ASSISTANT:
            return index + 1
        has_user_text = has_user_text or entries[index].is_user_text
    return 0


def _has_other_input(entries: Sequence[OutlineEntry], index: int) -> bool:
    """Return whether the next reply would still follow a user's message or a tool result without this message."""
    for neighbours in (reversed(range(index)), range(index + 1, len(entries))):
        role = next((entries[near].role for near in neighbours if entries[near].role is not Role.SYSTEM), None)
        if role in (Role.USER, Role.TOOL):
            return True
    return False
