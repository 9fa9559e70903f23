"""Adds up costs across models, whose prices in dollars may or may not be known.

A cost arrives in tokens of its own model's plain input. Where the model has a price, the cost is also summed in
dollars. A total in tokens weighs the priced models by their prices, so that a token of a cheap model counts for less.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from onward.adapters.usage import Usage
from onward.costs.prices import TOKENS_PER_QUOTE, Prices, PriceSource
from onward.costs.responses import AmountsInfo, CostFigures, SessionSavings, UsageInfo

DOLLAR_DIGITS = 6
SHARE_DIGITS = 4


class Amount(StrEnum):
    """The ways in which the same calls are priced."""

    PAID = "paid"  # What the providers charged.
    DIRECT = "direct"  # The cost without Onward.
    OWN_CALLS = "own_calls"  # The part of `PAID` that was for summaries.
    WITH_VIEWS = "with_views"  # The cost with Onward's views. It differs from `PAID` only in shadow mode.
    UNDER_FIT = "under_fit"  # The cost under `--policy fit`, which only a replay estimates.
    UNDER_SAVE = "under_save"  # The cost under `--policy save`.


@dataclass(slots=True)
class CostTotals:
    """The summed costs of a set of calls, with counts of the calls that make the sums less certain.

    Attributes:
        calls: The agent's calls that were billed. The other counts include Onward's summary calls.
        estimated_calls: Calls whose usage was not recorded in full.
        unpriced_calls: Calls whose model has no known price.
        calls_priced_by_family: Calls that took the price of an earlier version of their model.
        calls_past_window: Calls whose whole history was larger than the window.
        uncompared_calls: Calls whose cost without Onward is unknown.
        shadow_calls: Calls that were made in shadow mode.
        relayed_calls: Calls that were relayed unread, and so have no cost here.
        placeholder_calls: Calls in an agent's log that have only a placeholder for their output count.
    """

    calls: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    calls_priced_by_family: int = 0
    calls_past_window: int = 0
    uncompared_calls: int = 0
    shadow_calls: int = 0
    relayed_calls: int = 0
    placeholder_calls: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    written_tokens: int = 0
    output_tokens: int = 0
    # The first two hold the costs of the same calls, in different units. The third holds the costs of the others.
    _priced_dollars: dict[Amount, float] = field(default_factory=dict)
    _priced_tokens: dict[Amount, float] = field(default_factory=dict)
    _unpriced_tokens: dict[Amount, float] = field(default_factory=dict)

    @classmethod
    def combine(cls, parts: Iterable[CostTotals]) -> CostTotals:
        """Return the sum of several totals."""
        total = cls()
        for part in parts:
            total.merge(part)
        return total

    def merge(self, other: CostTotals) -> None:
        """Add another set of calls to this set."""
        self.calls += other.calls
        self.estimated_calls += other.estimated_calls
        self.unpriced_calls += other.unpriced_calls
        self.calls_priced_by_family += other.calls_priced_by_family
        self.calls_past_window += other.calls_past_window
        self.uncompared_calls += other.uncompared_calls
        self.shadow_calls += other.shadow_calls
        self.relayed_calls += other.relayed_calls
        self.placeholder_calls += other.placeholder_calls
        self.prompt_tokens += other.prompt_tokens
        self.cached_tokens += other.cached_tokens
        self.written_tokens += other.written_tokens
        self.output_tokens += other.output_tokens
        _add_amounts(self._priced_dollars, other._priced_dollars)
        _add_amounts(self._priced_tokens, other._priced_tokens)
        _add_amounts(self._unpriced_tokens, other._unpriced_tokens)

    def add_call(
        self,
        prices: Prices,
        amounts: Mapping[Amount, float],
        usage: Usage,
        *,
        is_estimate: bool,
        is_summary: bool = False,
    ) -> None:
        """Add one call, with its `amounts` in tokens of plain input and the `usage` that its provider reported."""
        if prices.dollars is None:
            self.unpriced_calls += 1
            _add_amounts(self._unpriced_tokens, amounts)
        else:
            dollars = {amount: tokens * prices.dollars / TOKENS_PER_QUOTE for amount, tokens in amounts.items()}
            _add_amounts(self._priced_tokens, amounts)
            _add_amounts(self._priced_dollars, dollars)
        self.calls += not is_summary
        self.estimated_calls += is_estimate
        self.calls_priced_by_family += prices.source is PriceSource.FAMILY
        self.prompt_tokens += usage.prompt
        self.cached_tokens += usage.cached
        self.written_tokens += usage.written
        self.output_tokens += usage.output

    @property
    def has_dollars(self) -> bool:
        """Whether any call has a price."""
        return bool(self._priced_dollars)

    @property
    def is_comparable(self) -> bool:
        """Whether every call's cost without Onward is known. If not, no saving is reported for the sum."""
        return not self.uncompared_calls

    @property
    def was_billed(self) -> bool:
        """Whether any call cost anything, which is not so for calls that were only relayed."""
        return bool(self.calls or self.tokens(Amount.PAID))

    def dollars(self, amount: Amount) -> float:
        """Return one sum in dollars, which leaves out the calls that have no price."""
        return round(self._priced_dollars.get(amount, 0.0), DOLLAR_DIGITS)

    def tokens(self, amount: Amount) -> int:
        """Return one sum in tokens of plain input. Priced calls are converted from dollars at their average price."""
        priced_tokens = self._priced_tokens.get(amount, 0.0)
        if direct_dollars := self._priced_dollars.get(Amount.DIRECT):
            priced_tokens = self._priced_dollars.get(amount, 0.0) * self._priced_tokens[Amount.DIRECT] / direct_dollars
        return round(priced_tokens + self._unpriced_tokens.get(amount, 0.0))

    def figures(self) -> CostFigures:
        """Return the totals in their public form."""
        return CostFigures(
            calls=self.calls,
            estimated_calls=self.estimated_calls,
            unpriced_calls=self.unpriced_calls,
            calls_priced_by_family=self.calls_priced_by_family,
            calls_past_window=self.calls_past_window,
            uncompared_calls=self.uncompared_calls,
            shadow_calls=self.shadow_calls,
            relayed_calls=self.relayed_calls,
            usage=UsageInfo(
                prompt=self.prompt_tokens,
                cached=self.cached_tokens,
                written=self.written_tokens,
                output=self.output_tokens,
            ),
            tokens=self._describe_amounts(self.tokens),
            dollars=self._describe_amounts(self.dollars) if self.has_dollars else None,
            saved_share=self._saved_share(Amount.PAID),
            saved_share_under_save=self._saved_share(Amount.UNDER_SAVE),
        )

    def savings(self) -> SessionSavings:
        """Return the figures, along with the saving that the views brought or, in shadow mode, would have brought."""
        if not self.is_comparable:
            return {"net": None, "share": None, **self.figures()}
        direct = self.tokens(Amount.DIRECT)
        with_views = self.tokens(Amount.WITH_VIEWS)
        return {"net": direct - with_views, "share": _share_saved(with_views, direct), **self.figures()}

    def _describe_amounts(self, in_unit: Callable[[Amount], float]) -> AmountsInfo:
        return AmountsInfo(
            paid=in_unit(Amount.PAID),
            direct=in_unit(Amount.DIRECT) if self.is_comparable else None,
            own_calls=in_unit(Amount.OWN_CALLS),
            under_save=in_unit(Amount.UNDER_SAVE),
        )

    def _saved_share(self, amount: Amount) -> float | None:
        """Return what an amount saves over the cost without Onward, measured in dollars if any call has a price."""
        if not self.is_comparable:
            return None
        if direct_dollars := self._priced_dollars.get(Amount.DIRECT):
            return _share_saved(self._priced_dollars.get(amount, 0.0), direct_dollars)
        return _share_saved(self.tokens(amount), self.tokens(Amount.DIRECT))


def _add_amounts(sums: dict[Amount, float], amounts: Mapping[Amount, float]) -> None:
    if not sums:  # Copying is much quicker, and most totals of a large store have a single call.
        sums.update(amounts)
        return
    for amount, value in amounts.items():
        sums[amount] = sums.get(amount, 0.0) + value


def _share_saved(cost: float, direct_cost: float) -> float:
    if not direct_cost:
        return 0.0
    return round(1 - cost / direct_cost, SHARE_DIGITS)
