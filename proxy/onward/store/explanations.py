"""Puts outcomes, and pauses in summaries, into plain words for the inspector, the log and the command line."""

from __future__ import annotations

import time
from typing import NamedTuple

from onward.core.records import PauseReason
from onward.store.models import Event, EventOutcome

# The keys are the values of `Event.outcome`, apart from the flaws that can be found in a summary.
OUTCOME_EXPLANATIONS = {
    "context": "the prompt was too long",
    "payload": "the request was too large",
    "output_limit": "the limit on output tokens was too high",
    "rate_limit": "a rate limit was reached",
    "quota": "the account is out of credit or quota",
    "auth": "the key was refused",
    "transient": "the provider was down or busy",
    "other": "the provider refused the request",
    "rejected": "the provider refused the request",
    "timeout": "the request took too long",
    "no room": "the context window is too small for a summary request",
    "tool call": "the model called a tool instead",
    "short": "the model's reply was too short for a summary",
    EventOutcome.UPSTREAM: "the provider could not be reached, or closed the connection",
    EventOutcome.INCOMPLETE: "the provider's stream ended before its final event",
    EventOutcome.MALFORMED: "the provider's reply was not in the API's format",
    EventOutcome.DISCONNECTED: "the client hung up",
    EventOutcome.UNANSWERED: "the client gave up before any answer",
    EventOutcome.INTERRUPTED: "Onward stopped during the call",
    EventOutcome.CANCELLED: "the request was no longer needed",
    EventOutcome.UNNEEDED: "there was too little to summarise",
    EventOutcome.PENDING: "the call ended before any reply",
    EventOutcome.OK: "",
}


class _PauseWording(NamedTuple):
    """Why summaries are paused, and for how long. `duration` is None if the pause lasts for a number of calls."""

    cause: str
    duration: str | None = None


_WITHOUT_SUMMARIES = "Compacted requests will contain your messages and a log of tool calls."
_UNTIL_SOMETHING_CHANGES = "until the model or the history changes"
_PAUSE_WORDINGS: dict[str, _PauseWording] = {
    PauseReason.SIZE: _PauseWording("the history was too long for the summariser", _UNTIL_SOMETHING_CHANGES),
    PauseReason.SCHEMA: _PauseWording("the provider refused the request for a summary", _UNTIL_SOMETHING_CHANGES),
    PauseReason.AUTH: _PauseWording("the key was refused for summaries"),
    PauseReason.QUOTA: _PauseWording("the account is out of credit or quota"),
    PauseReason.OTHER: _PauseWording("the last summary failed"),
    PauseReason.REFUSED: _PauseWording("the provider keeps refusing summaries on this credential", "for a day"),
    PauseReason.SLOW: _PauseWording(
        "a summary held up a server that runs one call at a time", "until Onward is restarted"
    ),
    PauseReason.REWRITING: _PauseWording("the client keeps rewriting its history", "until the history is stable"),
}


def explain_outcome(outcome: str) -> str:
    """Return a clause that says what went wrong, or an empty string for a success."""
    if outcome in OUTCOME_EXPLANATIONS:
        return OUTCOME_EXPLANATIONS[outcome]
    flaw = outcome.replace("_", " ")
    return f"the model's reply was not a usable summary ({flaw})"


def explain_summary_pause(reason: str, calls_left: int, last_failure: str) -> str:
    """Return sentences that say why summaries are paused, and until when."""
    wording = _PAUSE_WORDINGS.get(reason, _PauseWording(reason))
    duration = wording.duration or _describe_calls_left(calls_left)
    cause = wording.cause
    if reason == PauseReason.OTHER and last_failure:
        cause += f": {last_failure.rstrip('.')}"
    return f"Summaries are paused {duration}, because {cause}. {_WITHOUT_SUMMARIES}"


def explain_model_pause(call: Event, *, is_own: bool) -> str:
    """Return sentences that say when and why all of a model's summaries were paused, and until when.

    `call` met the pause, and `is_own` says whether a summary of the same session began it.
    """
    end = "Onward is restarted"
    if call.paused_until:
        end = f"{_format_time(call.paused_until)}, or until {end}"
    cause = _PAUSE_WORDINGS.get(call.suppressed, _PauseWording(call.suppressed)).cause
    session = "this session" if is_own else "another session"
    return (
        f"Summaries are paused until {end}, because {cause}. "
        f"The pause began at {_format_time(call.paused_at)} with a summary in {session}: {call.cause}. "
        f"{_WITHOUT_SUMMARIES}"
    )


def _format_time(at: float) -> str:
    """Format a time in this machine's zone, and name the zone, since the reader may be in another."""
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(at))


def _describe_calls_left(calls_left: int) -> str:
    if calls_left <= 0:
        return "until the next call"
    if calls_left == 1:
        return "for 1 more call"
    return f"for {calls_left:,} more calls"
