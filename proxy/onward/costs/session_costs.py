"""Turns one session's events into its costs, by day and by model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from onward.costs.baseline import BaselineEstimator, CallCost
from onward.costs.forecast import SaveForecast
from onward.costs.prices import PriceList
from onward.costs.totals import Amount, CostTotals
from onward.store.models import RELAYED_ROLE, Event, EventOutcome

TotalsByDayAndModel = dict[tuple[date, str], CostTotals]


class SessionCosts:
    """Adds up one session's costs as its events arrive. Adding the first event may block while the price table loads.

    Attributes:
        by_day_and_model: The totals so far. Days are in this machine's time zone.
    """

    def __init__(self, price_list: PriceList) -> None:
        self.by_day_and_model: TotalsByDayAndModel = defaultdict(CostTotals)
        self._baseline = BaselineEstimator(price_list)
        self._forecast = SaveForecast()

    def add(self, events: Iterable[Event]) -> None:
        """Add the session's next events, in the order in which they happened."""
        for event in events:
            if cost := self._baseline.add(event):
                self._add_cost(cost)
            elif event.role == RELAYED_ROLE and event.outcome == EventOutcome.OK:
                self._totals_for(event).relayed_calls += 1

    def skip(self, events: Iterable[Event]) -> None:
        """Follow earlier events without billing them, since they decide what later calls cost without Onward."""
        for event in events:
            self._baseline.add(event)

    def total(self, since: date = date.min) -> CostTotals:
        """Return the total for the day `since` and all later days."""
        return CostTotals.combine(totals for (day, _), totals in self.by_day_and_model.items() if day >= since)

    def _add_cost(self, cost: CallCost) -> None:
        event = cost.event
        paid = cost.paid
        amounts = {
            Amount.PAID: paid,
            # `CostTotals` weighs models by this amount, so it needs a value. No sum of it is reported once a call is
            # uncompared.
            Amount.DIRECT: paid if cost.without_onward is None else cost.without_onward,
            Amount.WITH_VIEWS: cost.with_onward,
            Amount.UNDER_SAVE: self._forecast.add(cost),
        }
        if cost.is_summary:
            amounts[Amount.OWN_CALLS] = paid
        totals = self._totals_for(event)
        totals.add_call(cost.prices, amounts, cost.reported, is_estimate=cost.is_estimate, is_summary=cost.is_summary)
        totals.calls_past_window += 0 < event.window < event.history_tokens
        totals.shadow_calls += event.shadow
        totals.uncompared_calls += cost.without_onward is None

    def _totals_for(self, event: Event) -> CostTotals:
        return self.by_day_and_model[date.fromtimestamp(event.at), event.model]
