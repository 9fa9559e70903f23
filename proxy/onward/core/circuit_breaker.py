"""Every reason not to ask for a summary that is otherwise wanted."""

from __future__ import annotations

from onward.compaction.checkpoint import find_longest_match
from onward.compaction.policy import WORTH_FOLDING
from onward.core.budget import Budget
from onward.core.call import Call
from onward.core.clients.rewriting import Rewriting
from onward.core.records import Backoff, FailureReason, SessionRecord
from onward.core.tokens.calibration import THREADS
from onward.history.history import History

FIRST_BACK_OFF = 4  # calls of the conversation; doubles with each failure in a row
LONGEST_BACK_OFF = 1024
OF_THE_CREDENTIAL = (FailureReason.AUTH, FailureReason.QUOTA)
# A provider may take a credential from its own client only, as it does a subscription's token. Onward does not imitate
# that client. After so many summaries refused in a row, while the agent's calls went through, it stops asking.
MOST_TURNED_AWAY, TURNED_AWAY_SECONDS = 2, 24 * 3600.0


class Brakes:
    def __init__(self) -> None:
        self._suppressions: dict[str, Backoff] = {}  # by thread, oldest first
        self._rewriting = Rewriting()

    def holding(self, call: Call, number: int, state: SessionRecord, budget: Budget) -> str:
        """Why no summary may be tried on the conversation's call of this number; empty if one may."""
        if held := self.suppression(call, number, state):
            return held.reason.value
        credential, times, at = call.model_state.turned_away
        if credential == call.credential and times >= MOST_TURNED_AWAY and call.received_at < at + TURNED_AWAY_SECONDS:
            return "refused"
        if call.model_state.is_too_slow:
            return "slow"
        history, lasting = call.history, self.rewriting(call).lasting(call.history)
        if lasting == len(history):
            return ""
        summary = find_longest_match(state.summaries, history)
        uncovered = history.size_between(summary.length if summary else 0, lasting).tokens
        return "" if uncovered > WORTH_FOLDING * (budget.soft or 0) else "rewriting"

    def rewriting(self, call: Call) -> Rewriting:
        return call.model_state.rewriting if call.is_guessed else self._rewriting

    def suppression(self, call: Call, number: int, state: SessionRecord) -> Backoff | None:
        asked = (number, call.model, call.credential, call.history)
        return next((held for held in self._that_may_apply(call, state) if holds(held, *asked)), None)

    def fail(self, call: Call, number: int, state: SessionRecord, reason: FailureReason) -> Backoff | None:
        """Returns the suppression, if it is one to store."""
        before = next(iter(self._that_may_apply(call, state)), None)
        held = suppress(before, reason, number, call.model, call.credential, call.history)
        self.succeed(call)
        self._suppressions = dict([*self._suppressions.items(), (call.thread.id, held)][-THREADS:])
        return held if call.thread.is_main or reason in OF_THE_CREDENTIAL else None

    def succeed(self, call: Call) -> None:
        self._suppressions.pop(call.thread.id, None)

    def _that_may_apply(self, call: Call, state: SessionRecord) -> list[Backoff]:
        """The stored one binds only the main thread, unless the credential was at fault.

        A summary of any thread clears it, which is why each thread keeps its own as well.
        """
        stored = state.backoff
        shared = stored if stored and (call.thread.is_main or stored.reason in OF_THE_CREDENTIAL) else None
        return [*filter(None, [shared, self._suppressions.get(call.thread.id)])]


def turn_away(call: Call, now: float) -> bool:
    """Counts a summary that the provider refused. Returns whether that was the last one to be asked for."""
    credential, times, at = call.model_state.turned_away
    times = times + 1 if credential == call.credential and now < at + TURNED_AWAY_SECONDS else 1
    call.model_state.turned_away = call.credential, times, now
    return times == MOST_TURNED_AWAY


def holds(held: Backoff, call: int, model: str, credential: str, history: History) -> bool:
    """Whether `held` still forbids a summary on the session's call of this number."""
    if held.reason in (FailureReason.SIZE, FailureReason.SCHEMA):
        return model == held.model and history.begins_with(held.length, held.link)
    if held.reason in OF_THE_CREDENTIAL and credential != held.credential:
        return False
    return call <= held.until


def suppress(
    previous: Backoff | None, reason: FailureReason, call: int, model: str, credential: str, history: History
) -> Backoff:
    failures = previous.failures + 1 if previous else 1
    back_off = min(FIRST_BACK_OFF * 2 ** (failures - 1), LONGEST_BACK_OFF)
    return Backoff(reason, failures, call + back_off, model, credential, len(history), history.prefix_hash)
