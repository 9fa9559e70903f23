"""After a failed summary, when the next may be tried. The fields of `Suppression` are a stored format."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from onward.conversation.history import History

FIRST_BACK_OFF = 4  # calls of the session; doubles with each failure in a row
LONGEST_BACK_OFF = 1024


class Reason(StrEnum):
    SIZE = "size"
    SCHEMA = "schema"
    AUTH = "auth"
    QUOTA = "quota"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Suppression:
    reason: Reason
    failures: int  # in a row
    until: int  # the last call of the back-off
    model: str
    credential: str  # a salted hash
    length: int
    link: bytes

    def holds(self, call: int, model: str, credential: str, history: History) -> bool:
        if self.reason in (Reason.SIZE, Reason.SCHEMA):
            return model == self.model and history.begins_with(self.length, self.link)
        if self.reason in (Reason.AUTH, Reason.QUOTA) and credential != self.credential:
            return False
        return call <= self.until


def suppress(
    previous: Suppression | None, reason: Reason, call: int, model: str, credential: str, history: History
) -> Suppression:
    failures = previous.failures + 1 if previous else 1
    back_off = min(FIRST_BACK_OFF * 2 ** (failures - 1), LONGEST_BACK_OFF)
    return Suppression(reason, failures, call + back_off, model, credential, len(history), history.link)
