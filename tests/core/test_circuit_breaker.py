from dataclasses import replace

import pytest

from onward.agents import MERGED_PROFILE
from onward.core.budget import Budget
from onward.core.call import Call
from onward.core.circuit_breaker import (
    REFUSAL_PAUSE_SECONDS,
    SummaryCircuitBreaker,
    build_backoff,
    is_backoff_in_force,
    record_blocked_server,
    record_refusal,
)
from onward.core.model_state import ModelState
from onward.core.records import FailureReason, PauseReason, SessionRecord
from tests.support.planner import assistant, history_of, user

HISTORY = history_of([user("Go."), assistant("Yes."), user("More.")])


@pytest.fixture
def call():
    return Call(history=HISTORY, profile=MERGED_PROFILE, count_tokens=len, received_at=0, model="m", credential="key")


def find_pause(call):
    return SummaryCircuitBreaker().find_pause(call, 1, SessionRecord(), Budget())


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
def test_what_ends_each_backoff(call, reason, ended_by):
    backoff = build_backoff(None, reason, call, 10)
    changes = {
        "nothing": (call, 14),
        "time": (call, 15),
        "model": (replace(call, model="other"), 11),
        "credential": (replace(call, credential="other"), 11),
        "rewind": (replace(call, history=HISTORY.prefix(1)), 11),
    }
    assert {name for name, later in changes.items() if not is_backoff_in_force(backoff, *later)} == ended_by


def test_the_backoff_doubles(call):
    backoff = None
    lengths = []
    for _ in range(4):
        backoff = build_backoff(backoff, FailureReason.OTHER, call, 0)
        lengths.append(backoff.until)
    assert lengths == [4, 8, 16, 32]


def test_two_refusals_pause_one_credential_on_one_model_for_a_day(call):
    assert not record_refusal(call, 0, "key", "it was refused")
    assert find_pause(call) is None
    assert record_refusal(call, 0, "key", "it was refused")
    assert find_pause(call) is PauseReason.REFUSED
    assert find_pause(replace(call, credential="other")) is None
    assert find_pause(replace(call, model_state=ModelState())) is None
    assert find_pause(replace(call, received_at=REFUSAL_PAUSE_SECONDS)) is None


def test_a_blocked_server_stays_paused_for_every_credential_whatever_follows(call):
    record_blocked_server(call, 0, "key", "it was slow")
    record_refusal(call, 0, "key", "it was refused")
    SummaryCircuitBreaker().record_success(call)
    assert find_pause(replace(call, credential="other", received_at=10 * REFUSAL_PAUSE_SECONDS)) is PauseReason.SLOW


def test_every_failure_reason_is_also_a_pause_reason():
    assert {reason.value for reason in FailureReason} < {reason.value for reason in PauseReason}
