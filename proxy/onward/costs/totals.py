"""Sums of costs, across models whose prices may be unknown. The keys of the dicts are a public format."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from onward.adapters.usage import Usage
from onward.costs.prices import Prices

Amounts = defaultdict[str, float]
AMOUNTS = ("paid", "direct", "own_calls", "under_save")
USAGE = ("prompt", "cached", "written", "output")
COUNTS = (
    "calls",
    "estimated_calls",
    "unpriced_calls",
    "calls_priced_by_family",
    "calls_past_window",
    "uncompared_calls",
    "shadow_calls",
    "relayed_calls",
)


def _amounts() -> Amounts:
    return defaultdict(float)


@dataclass(slots=True)
class CostTotals:
    counts: Counter[str] = field(default_factory=Counter)
    dollars: Amounts = field(default_factory=_amounts)
    priced: Amounts = field(default_factory=_amounts)  # the same calls, in tokens of plain input
    unpriced: Amounts = field(default_factory=_amounts)
    prices: Prices = field(default_factory=Prices)  # of the latest call

    @classmethod
    def total(cls, bills: Iterable[CostTotals]) -> CostTotals:
        """With the prices of the one that weighs most."""
        total, most = cls(), 0.0
        for bill in bills:
            total.counts.update(bill.counts)
            for sums, more in (
                (total.dollars, bill.dollars),
                (total.priced, bill.priced),
                (total.unpriced, bill.unpriced),
            ):
                for name, amount in more.items():
                    sums[name] += amount
            if (weight := bill.priced.get("direct", 0) + bill.unpriced.get("direct", 0)) > most:
                total.prices, most = bill.prices, weight
        return total

    def add(
        self, prices: Prices, amounts: Mapping[str, float], usage: Usage, *, is_estimate: bool, calls: int = 1
    ) -> None:
        """`amounts` are in tokens of plain input. Onward's own calls are not among `calls`."""
        for name, amount in amounts.items():
            if prices.dollars is None:
                self.unpriced[name] += amount
            else:
                self.priced[name] += amount
                self.dollars[name] += amount * prices.dollars / 1e6
        self.counts.update({name: getattr(usage, name) for name in USAGE}, calls=calls, estimated_calls=is_estimate)
        self.counts.update(unpriced_calls=prices.dollars is None, calls_priced_by_family=prices.source == "family")
        self.prices = prices if calls else self.prices

    def tokens(self, name: str) -> int:
        """Where prices are known, each model's tokens are weighed by its own against the average."""
        priced = self.priced.get(name, 0.0)
        if direct := self.dollars.get("direct"):
            priced = self.dollars[name] * self.priced["direct"] / direct
        return round(priced + self.unpriced.get(name, 0.0))

    @property
    def is_comparable(self) -> bool:
        """Whether every call's cost without Onward is known. If one is not, no saving is reported for the sum."""
        return not self.counts["uncompared_calls"]

    def figures(self) -> dict[str, Any]:
        tokens = {name: self.tokens(name) for name in AMOUNTS}
        dollars = {name: round(self.dollars[name], 6) for name in AMOUNTS} if self.dollars else None
        sums: Mapping[str, float] = self.dollars if self.dollars.get("direct") else tokens
        figures = {
            **{name: int(self.counts[name]) for name in COUNTS},
            "usage": {name: self.counts[name] for name in USAGE},
            "tokens": tokens,
            "dollars": dollars,
            "saved_share": _saved(sums["paid"], sums["direct"]),
            "saved_share_under_save": _saved(sums["under_save"], sums["direct"]),
        }
        if self.is_comparable:
            return figures
        return figures | {
            "tokens": tokens | {"direct": None},
            "dollars": dollars and dollars | {"direct": None},
            "saved_share": None,
            "saved_share_under_save": None,
        }

    def savings(self) -> dict[str, Any]:
        """`figures`, with the saving in its parts. In a shadow, those are of the saving that the views would bring."""
        direct, through, lost, own = map(self.tokens, ("direct", "through", "lost_cache", "own_calls"))
        comparison = {
            "without_onward": direct,
            "shorter_views": direct - through + lost + own,
            "net": direct - through,
            "share": _saved(through, direct),
        }
        return {
            **(comparison if self.is_comparable else dict.fromkeys(comparison)),
            "lost_cache": lost,
            "summary_calls": own,
            "prices": {"input": 1.0, "cached_input": self.prices.read, "output": self.prices.output},
            **self.figures(),
        }


def _saved(cost: float, direct: float) -> float:
    return round(1 - cost / direct, 4) if direct else 0.0
