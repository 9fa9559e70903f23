"""One session's bills, by day and model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from onward.costs.baseline import BaselineEstimator
from onward.costs.forecast import Forecast
from onward.costs.prices import PriceList
from onward.costs.totals import CostTotals
from onward.store.models import RELAYED_ROLE, Event


class SessionCosts:
    def __init__(self, prices: PriceList) -> None:
        self.bills: defaultdict[tuple[date, str], CostTotals] = defaultdict(CostTotals)
        self._comparison = BaselineEstimator(prices)
        self._forecast, self.is_closed = Forecast(), False

    def add(self, events: Iterable[Event]) -> None:
        """In the order in which they happened. Blocks while the price table loads."""
        for event in events:
            if cost := self._comparison.add(event):
                bill = self.bills[date.fromtimestamp(event.at), event.model]
                amounts = {
                    "paid": cost.paid,
                    # `Bill` weighs models by this amount, and reports no sum of it once a call is uncompared.
                    "direct": cost.paid if cost.direct is None else cost.direct,
                    "own_calls": cost.paid if cost.is_own else 0.0,
                    "through": cost.through,
                    "lost_cache": cost.lost_cache,
                    "under_save": self._forecast.add(cost),
                }
                bill.add(cost.prices, amounts, event.usage, is_estimate=cost.is_estimate, calls=0 if cost.is_own else 1)
                bill.counts.update(calls_past_window=0 < event.window < event.history_tokens, shadow_calls=event.shadow)
                bill.counts.update(uncompared_calls=cost.direct is None)
            elif event.role == RELAYED_ROLE and event.outcome == "ok":
                self.bills[date.fromtimestamp(event.at), event.model].counts["relayed_calls"] += 1

    def skip(self, events: Iterable[Event]) -> None:
        """Follow earlier events without billing them, since they decide what later calls cost without Onward."""
        for event in events:
            self._comparison.add(event)

    def close(self) -> None:
        """Keeps only the bills, since a forecast takes memory for every call. Nothing can be added after this."""
        self._forecast, self.is_closed = Forecast(), True

    def total(self, since: date = date.min) -> CostTotals:
        """Add up the bills of that day and of all later days."""
        return CostTotals.total(bill for (day, _), bill in self.bills.items() if day >= since)
