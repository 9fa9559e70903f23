"""Outcomes and pauses in plain words, for the inspector and the command line."""

from __future__ import annotations

OUTCOMES = {
    "context": "the prompt was too long",
    "payload": "the request was too large",
    "output_limit": "the output cap was too high",
    "rate_limit": "a rate limit was reached",
    "quota": "the account is out of credit or quota",
    "auth": "the key was refused",
    "transient": "the provider was down or busy",
    "other": "the provider refused the request",
    "rejected": "the provider refused the request",
    "upstream": "the provider could not be reached, or broke off",
    "disconnected": "the client hung up",
    "unanswered": "the client gave up before any answer",
    "interrupted": "Onward stopped during the call",
    "timeout": "it took too long",
    "cancelled": "it was no longer wanted",
    "no room": "the window has no room for one",
    "tool call": "the model called a tool instead",
    "short": "the model's reply was too short for a summary",
    "": "it ended before any reply",
}
# By reason: the cause, and the end where that is not a number of calls.
PAUSES = {
    "size": ("the history was too long for the summariser", "until the model or the history changes"),
    "schema": ("the provider refused the request for a summary", "until the model or the history changes"),
    "auth": ("the key was refused for summaries", ""),
    "quota": ("the account is out of credit or quota", ""),
    "other": ("the last summary failed", ""),
    "refused": ("the provider keeps refusing summaries on this credential", "for a day"),
    "slow": ("a summary held up a server that runs one call at a time", "until Onward is restarted"),
    "rewriting": ("the client keeps rewriting its history", "until it stops"),
}


def explain_outcome(outcome: str) -> str:
    """Any other outcome is a flaw in a summary."""
    return (
        ""
        if outcome == "ok"
        else OUTCOMES.get(outcome) or f"the model's reply was no usable summary ({outcome.replace('_', ' ')})"
    )


def pause(reason: str, calls_left: int, last_failure: str) -> str:
    cause, end = PAUSES.get(reason, (reason, ""))
    end = end or (
        f"for {calls_left:,} more call{'' if calls_left == 1 else 's'}" if calls_left > 0 else "until the next call"
    )
    detail = f": {last_failure.rstrip('.')}" if reason == "other" and last_failure else ""
    return f"Summaries are paused {end}, because {cause}{detail}. Handoffs go on without them."
