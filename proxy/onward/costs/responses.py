"""The JSON objects that describe costs. Their keys are a public format, which docs/reference/savings.md describes."""

from __future__ import annotations

from typing import TypedDict

from onward.store.queries.responses import SessionDetail


class UsageInfo(TypedDict):
    """Sums of the tokens that providers reported. `prompt` includes `cached` and `written`."""

    prompt: int
    cached: int
    written: int
    output: int


class AmountsInfo(TypedDict):
    """Sums of costs, either in dollars or in tokens of plain input. `Amount` documents the keys."""

    paid: float
    direct: float | None
    own_calls: float
    under_save: float


class CostFigures(TypedDict):
    """The costs of a set of calls. `CostTotals` documents the counts.

    Attributes:
        tokens: The costs of all the calls, in tokens of plain input.
        dollars: The costs of the calls that have a price, or None if no call has.
        saved_share: The saving as a share of the cost without Onward, or None if that cost is unknown.
        saved_share_under_save: The same, had `--policy save` been used.
    """

    calls: int
    estimated_calls: int
    unpriced_calls: int
    calls_priced_by_family: int
    calls_past_window: int
    uncompared_calls: int
    shadow_calls: int
    relayed_calls: int
    usage: UsageInfo
    tokens: AmountsInfo
    dollars: AmountsInfo | None
    saved_share: float | None
    saved_share_under_save: float | None


class SessionSavings(CostFigures):
    """One session's costs, with the saving that Onward's views brought or, in shadow mode, would have brought.

    Attributes:
        net: That saving in tokens of plain input, or None if the cost without Onward is unknown.
        share: That saving as a share of the cost without Onward.
    """

    net: int | None
    share: float | None


class SessionWithSavings(SessionDetail):
    """One session in full, with its costs."""

    savings: SessionSavings


class DayFigures(CostFigures):
    """The costs of one day, in this machine's time zone."""

    day: str


class ModelFigures(CostFigures):
    """The costs of one model."""

    model: str


class SessionFigures(CostFigures):
    """The costs of one session."""

    id: str


class SavingsReport(TypedDict):
    """The total cost of a set of sessions, and the same by day, by model and by session."""

    total: CostFigures
    days: list[DayFigures]
    models: list[ModelFigures]
    sessions: list[SessionFigures]


class SavingsPage(SavingsReport):
    """A report that lists only one page of its sessions. The other parts still cover every session."""

    next: str | None
