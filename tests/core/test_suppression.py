import pytest

from onward.core.circuit_breaker import holds, suppress
from onward.core.records import FailureReason
from tests.support.desk import assistant, history_of, user

HISTORY = history_of([user("Go."), assistant("Yes."), user("More.")])


@pytest.mark.parametrize(
    ("reason", "ended_by"),
    [
        (FailureReason.SIZE, {"model", "rewind"}),
        (FailureReason.SCHEMA, {"model", "rewind"}),
        (FailureReason.AUTH, {"credential", "time"}),
        (FailureReason.QUOTA, {"credential", "time"}),
        (FailureReason.OTHER, {"time"}),
    ],
)
def test_what_ends_each_suppression(reason, ended_by):
    held = suppress(None, reason, 10, "m", "key", HISTORY)
    changes = {
        "nothing": (14, "m", "key", HISTORY),
        "time": (15, "m", "key", HISTORY),
        "model": (11, "other", "key", HISTORY),
        "credential": (11, "m", "other", HISTORY),
        "rewind": (11, "m", "key", HISTORY.prefix(1)),
    }
    assert {name for name, call in changes.items() if not holds(held, *call)} == ended_by


def test_the_back_off_doubles():
    held, lengths = None, []
    for _ in range(4):
        held = suppress(held, FailureReason.OTHER, 0, "m", "key", HISTORY)
        lengths.append(held.until)
    assert lengths == [4, 8, 16, 32]
