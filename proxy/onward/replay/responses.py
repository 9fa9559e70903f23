"""The JSON objects that `onward replay --json` prints. Their keys are a public format."""

from __future__ import annotations

from enum import StrEnum
from typing import NotRequired, TypedDict

from onward.costs.responses import CostFigures, SessionSavings


class Basis(StrEnum):
    """What a report's figures rest on."""

    REPLAY = "replay"  # The session went directly to the provider, and each policy was simulated over it.
    STORE = "store"  # The session went through Onward, and the figures are those of `onward savings`.
    USAGE = "usage"  # The prompts were shortened and there is no record of how, so only the log's usage is priced.


class PolicyAmounts(TypedDict):
    """What was paid, and what each policy would have cost. An amount that cannot be estimated is None."""

    paid: float | None
    fit: float | None
    save: float | None


class ReplayCosts(TypedDict):
    """The amounts in tokens of plain input and, if any call has a price, in dollars. `CostTotals` has the counts."""

    calls: int
    estimated_calls: int
    unpriced_calls: int
    placeholder_calls: int
    calls_priced_by_family: int
    tokens: PolicyAmounts
    dollars: PolicyAmounts | None


class ReplayTotals(TypedDict):
    """How often Onward stepped in, or would have."""

    compactions: int
    prunes: int
    summaries: int
    failed_summaries: int


class ReplayCallInfo(TypedDict):
    """One call, counted from 1. `messages` is the length of its history, and `conversation` is its thread's id."""

    number: int
    messages: int
    action: str
    trigger: str
    history_tokens: int
    view_tokens: int
    at: float
    conversation: str
    role: str


class ReplayHandoffInfo(TypedDict):
    """The handoff that was made for the call with this number."""

    call: int
    text: str


class ReplayOverview(TypedDict):
    """The part of a log's report that is also given in a total of several logs.

    Attributes:
        own_compactions: The number of compactions that the agent made by itself.
        savings: The figures of `onward savings`. They are present only if `basis` is `store`.
    """

    agent: str
    id: str
    project: str
    file: str
    basis: Basis
    model: str
    sub_agents: int
    own_compactions: int
    totals: ReplayTotals
    costs: ReplayCosts
    savings: NotRequired[SessionSavings]


class ReplayReport(ReplayOverview):
    """The report on one log.

    Attributes:
        lacks_history: Whether the log continues a session whose own log is gone.
        stored_sessions: The ids of the log's sessions in Onward's store.
        unrecorded_calls: The number of the log's calls that those sessions lack.
        policy: The policy that `calls`, `handoffs` and `totals` are for.
        ended_by_sizes: Whether the log is so long that its later checkpoints were estimated from sizes alone.
    """

    lacks_history: bool
    stored_sessions: list[str]
    unrecorded_calls: int
    dialect: str
    window: int | None
    policy: str
    ended_by_sizes: bool
    calls: list[ReplayCallInfo]
    handoffs: list[ReplayHandoffInfo]


class DatedOverview(ReplayOverview):
    """A log's overview, with the time of its first call that counts."""

    at: float


class MultiDayReport(TypedDict):
    """The report on several days. `costs` totals the simulated sessions, and `savings` those from the store."""

    days: int
    sessions: list[DatedOverview]
    costs: ReplayCosts
    savings: CostFigures
