"""One session's bills, by day and model. It needs only events, so it prices an agent's own log as well."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from onward.limits.bills.bill import Bill
from onward.limits.bills.comparison import Comparison
from onward.limits.bills.forecast import Forecast
from onward.limits.prices import PriceList
from onward.store.records import Event


class Account:
    def __init__(self, prices: PriceList) -> None:
        self.bills: defaultdict[tuple[date, str], Bill] = defaultdict(Bill)
        self._comparison = Comparison(prices)
        self._forecast = Forecast()

    def add(self, events: Iterable[Event]) -> None:
        """In the order in which they happened. Blocks while the price table loads."""
        for event in events:
            if cost := self._comparison.add(event):
                self.bills[date.fromtimestamp(event.at), event.model].add(cost, self._forecast.add(cost))

    def total(self) -> Bill:
        return Bill.total(self.bills.values())
