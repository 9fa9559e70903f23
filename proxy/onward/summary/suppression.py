"""After a failed summary, when the next may be tried."""

from __future__ import annotations

from onward.conversation.history import History
from onward.store.records import Reason, Suppression

FIRST_BACK_OFF = 4  # calls of the session; doubles with each failure in a row
LONGEST_BACK_OFF = 1024
OF_THE_CREDENTIAL = (Reason.AUTH, Reason.QUOTA)


def holds(held: Suppression, call: int, model: str, credential: str, history: History) -> bool:
    """Whether `held` still forbids a summary on the session's call of this number."""
    if held.reason in (Reason.SIZE, Reason.SCHEMA):
        return model == held.model and history.begins_with(held.length, held.link)
    if held.reason in OF_THE_CREDENTIAL and credential != held.credential:
        return False
    return call <= held.until


def suppress(
    previous: Suppression | None, reason: Reason, call: int, model: str, credential: str, history: History
) -> Suppression:
    failures = previous.failures + 1 if previous else 1
    back_off = min(FIRST_BACK_OFF * 2 ** (failures - 1), LONGEST_BACK_OFF)
    return Suppression(reason, failures, call + back_off, model, credential, len(history), history.link)
