"""Decides when to stop asking for summaries, because they fail or would be wasted.

Every reason for a pause is checked in `SummaryCircuitBreaker.find_pause`. The reasons differ in what they apply to:

- A failed summary pauses its thread for a number of calls, which doubles with each failure in a row.
- A provider that keeps refusing summary calls, or a server that a summary has held up, pauses every session that uses
  the model. That pause is kept in the model's `ModelState`.
- A client that keeps rewriting its history gets no summaries while they would not match its later calls.
"""

from __future__ import annotations

import math

from onward.compaction.checkpoint import find_longest_match
from onward.compaction.policy import MIN_COMPACTED_SHARE
from onward.core.budget import Budget
from onward.core.call import Call
from onward.core.eviction import MAX_THREADS
from onward.core.model_state import ModelPause
from onward.core.records import Backoff, FailureReason, PauseReason, SessionRecord

FIRST_BACKOFF_CALLS = 4
MAX_BACKOFF_CALLS = 1024
# A provider may accept a credential only from its own client, as with a subscription's token, and Onward does not
# imitate that client. After this many summaries are refused in a row while the agent's calls succeed, it stops asking.
MAX_REFUSALS = 2
REFUSAL_PAUSE_SECONDS = 24 * 3600.0

_CREDENTIAL_FAILURES = (FailureReason.AUTH, FailureReason.QUOTA)
_HISTORY_FAILURES = (FailureReason.SIZE, FailureReason.SCHEMA)


class SummaryCircuitBreaker:
    """Tracks the outcomes of one session's summaries."""

    def __init__(self) -> None:
        self._thread_backoffs: dict[str, Backoff] = {}  # By thread id, oldest first.

    def find_pause(self, call: Call, call_number: int, record: SessionRecord, budget: Budget) -> PauseReason | None:
        """Return the reason why no summary may be tried on the session's call of this number, or None if one may."""
        pause = call.model_state.summary_pause  # It comes first, since it outlasts the back-off of the same failure.
        if pause and pause.applies_to(call.credential, call.received_at) and pause.failures >= MAX_REFUSALS:
            return pause.reason
        if backoff := self.find_backoff(call, call_number, record):
            return PauseReason(backoff.reason.value)
        if self._would_be_wasted(call, record, budget):
            return PauseReason.REWRITING
        return None

    def find_backoff(self, call: Call, call_number: int, record: SessionRecord) -> Backoff | None:
        """Return the back-off that is in force for this call, if any."""
        for backoff in self._candidate_backoffs(call, record):
            if is_backoff_in_force(backoff, call, call_number):
                return backoff
        return None

    def record_success(self, call: Call) -> None:
        """End the thread's back-off, and the count of refusals."""
        self._thread_backoffs.pop(call.thread.id, None)
        pause = call.model_state.summary_pause
        if pause and pause.reason is PauseReason.REFUSED:
            call.model_state.summary_pause = None

    def record_failure(
        self, call: Call, call_number: int, record: SessionRecord, reason: FailureReason
    ) -> Backoff | None:
        """Start or lengthen the thread's back-off. Return the back-off if other processes should observe it too."""
        previous = next(iter(self._candidate_backoffs(call, record)), None)
        backoff = build_backoff(previous, reason, call, call_number)
        self._thread_backoffs.pop(call.thread.id, None)
        self._thread_backoffs[call.thread.id] = backoff
        if len(self._thread_backoffs) > MAX_THREADS:
            del self._thread_backoffs[next(iter(self._thread_backoffs))]
        return backoff if _is_session_wide(backoff, call) else None

    def _candidate_backoffs(self, call: Call, record: SessionRecord) -> list[Backoff]:
        """Return the stored back-off if it concerns this thread, followed by the thread's own.

        A summary of any thread clears the stored back-off, which is why each thread keeps its own as well.
        """
        candidates = []
        if record.backoff and _is_session_wide(record.backoff, call):
            candidates.append(record.backoff)
        if own := self._thread_backoffs.get(call.thread.id):
            candidates.append(own)
        return candidates

    def _would_be_wasted(self, call: Call, record: SessionRecord, budget: Budget) -> bool:
        """Return whether too little of the unsummarised history will survive the client's rewriting."""
        history = call.history
        length = call.stable_length
        if length >= len(history):
            return False
        summary = find_longest_match(record.summaries, history)
        unsummarised = history.size_between(summary.length if summary else 0, length)
        return unsummarised.tokens <= MIN_COMPACTED_SHARE * (budget.target or 0)


def record_refusal(call: Call, now: float, session_key: str, cause: str) -> bool:
    """Count a summary call that the provider refused. Return whether this refusal starts a pause."""
    previous = call.model_state.summary_pause
    if previous and previous.reason is PauseReason.SLOW:
        return False
    failures = 1
    if previous and previous.applies_to(call.credential, now):
        failures += previous.failures
    call.model_state.summary_pause = ModelPause(
        PauseReason.REFUSED, failures, now + REFUSAL_PAUSE_SECONDS, now, session_key, cause, call.credential
    )
    return failures == MAX_REFUSALS


def record_blocked_server(call: Call, now: float, session_key: str, cause: str) -> None:
    """Pause the model's summaries until the process ends, because a summary held up a server with a single slot."""
    call.model_state.summary_pause = ModelPause(PauseReason.SLOW, MAX_REFUSALS, math.inf, now, session_key, cause)


def build_backoff(previous: Backoff | None, reason: FailureReason, call: Call, call_number: int) -> Backoff:
    """Return the back-off after a failure, which lasts twice as long as the `previous` back-off."""
    failures = previous.failures + 1 if previous else 1
    calls = min(FIRST_BACKOFF_CALLS * 2 ** (failures - 1), MAX_BACKOFF_CALLS)
    history = call.history
    return Backoff(
        reason, failures, call_number + calls, call.model, call.credential, len(history), history.prefix_hash
    )


def is_backoff_in_force(backoff: Backoff, call: Call, call_number: int) -> bool:
    """Return whether a back-off still rules out a summary on the session's call of this number."""
    if backoff.reason in _HISTORY_FAILURES:  # Waiting does not help. Only another model or a rewind does.
        return call.model == backoff.model and call.history.begins_with(backoff.length, backoff.link)
    if backoff.reason in _CREDENTIAL_FAILURES and call.credential != backoff.credential:
        return False
    return call_number <= backoff.until


def _is_session_wide(backoff: Backoff, call: Call) -> bool:
    """Return whether this call shares the session's stored back-off, which is the main thread's or the credential's."""
    return call.thread.is_main or backoff.reason in _CREDENTIAL_FAILURES
