"""The calls, tokens and cost of an arm."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields

from onward.adapters.usage import Usage
from onward.cli.formatting import MIN_DOLLARS_IN_CENTS
from onward.costs.prices import TOKENS_PER_QUOTE, Prices


@dataclass(slots=True)
class Bill:
    """Running totals. The calls, tokens and dollars include Onward's summary calls.

    Attributes:
        estimated_calls: The calls for which the provider reported no usage, so that their tokens are estimates.
        unpriced_calls: The calls whose cost is unknown, and so is not in `dollars`.
        largest_prompt: The tokens of the largest prompt, other than a summary call's.
        unmetered_summaries: The summaries for which the provider reported no usage, so that their tokens are missing.
    """

    calls: int = 0
    summary_calls: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    largest_prompt: int = 0
    dollars: float = 0.0
    prunes: int = 0
    compactions: int = 0
    failed_summaries: int = 0
    unmetered_summaries: int = 0

    def add_usage(self, usage: Usage, prices: Prices) -> None:
        """Add tokens and their cost, but no call."""
        self.input_tokens += usage.prompt
        self.cached_tokens += usage.cached
        self.output_tokens += usage.output
        dollars = cost_in_dollars(usage, prices)
        if dollars is None:
            self.unpriced_calls += 1
        else:
            self.dollars += dollars


def cost_in_dollars(usage: Usage, prices: Prices) -> float | None:
    """Return the cost that the provider stated, or else the cost at these prices, or None if neither is known."""
    if usage.dollars is not None:
        return usage.dollars
    if prices.dollars is None:
        return None
    return prices.cost(usage) * prices.dollars / TOKENS_PER_QUOTE


def add_bills(bills: Iterable[Bill]) -> Bill:
    """Return the total of several bills."""
    total = Bill()
    for bill in bills:
        largest_prompt = max(total.largest_prompt, bill.largest_prompt)
        for field in fields(Bill):
            setattr(total, field.name, getattr(total, field.name) + getattr(bill, field.name))
        total.largest_prompt = largest_prompt
    return total


def format_dollars(dollars: float) -> str:
    """Format an amount, with four decimals if cents would hide it."""
    return f"${dollars:.4f}" if 0 < dollars < MIN_DOLLARS_IN_CENTS else f"${dollars:,.2f}"
