"""What a model's tokens cost, and how long its prompt cache lasts.

Every price is a ratio to plain input, which is all that a policy needs. `Prices.dollars` turns a cost into money where
the price of plain input is known. The setting `prices` beats the bundled table, which beats the defaults.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

from cachetools import LRUCache

from onward.adapters.usage import Usage
from onward.compaction.economics import INSTRUCTION_TOKENS, CachePricing
from onward.costs.price_table import (
    RATIO_DIGITS,
    ListedPrices,
    PriceQuote,
    Surcharge,
    base_model_name,
    lookup_listed_prices,
)

# The keys of an entry in the setting `prices`. The first group are in dollars, and the others in tokens and seconds.
PRICE_FIELDS = ("input", "output", "cache_read", "cache_write", "cache_write_long", "long_input", "long_output")
COUNT_FIELDS = ("long_from", "cache_seconds")
TOKENS_PER_QUOTE = 1e6  # A price in dollars is for this many tokens.

# Default ratios to plain input.
DEFAULT_READ_RATIO = 0.1  # This and the next are the commonest ratios at Anthropic, OpenAI and Google.
DEFAULT_OUTPUT_RATIO = 5.0
DEFAULT_WRITE_RATIO = 1.25  # This is for the shorter cache lifetime, at Anthropic and at OpenAI.
ANTHROPIC_LONG_WRITE_RATIO = 2.0  # This is for Anthropic's lifetime of an hour.
OPENAI_LONG_WRITE_RATIO = 2.5  # This is for OpenAI's lifetime of twelve hours.

LONG_CACHE_SECONDS = 3600  # From this lifetime on, a cache write has the higher price.
DEFAULT_CACHE_SECONDS = 300  # The shortest lifetime that any provider states.
CACHE_SECONDS_BY_MODEL_PREFIX = {"gpt-": 1800, "deepseek": 7200}  # DeepSeek says only "hours", so this is the least.
PRICE_PERIOD_SECONDS = 1800  # A price that depends on the date or the time changes on the hour or the half hour.
MAX_CACHED_PRICES = 2048

_NO_SURCHARGE = Surcharge(start=0, input=1, output=1, read=1)


class PriceSource(StrEnum):
    """Where a model's prices came from."""

    REPLY = "reply"  # The provider's reply stated the call's cost.
    SETTINGS = "settings"
    TABLE = "table"
    FAMILY = "family"  # The table has only an earlier version of the model.
    DEFAULT = "default"


@dataclass(frozen=True, slots=True)
class Prices:
    """One model's prices, as ratios to plain input.

    Attributes:
        read: The price of a token that is read from the cache.
        write: The price of a token that the provider reports as written to the cache.
        write_long: The same, for the longer cache lifetime.
        output: The price of an output token.
        charges_writes: Whether uncached tokens are billed as cache writes, and not as plain input.
        cache_seconds: The cache's lifetime. Zero means that nothing is cached.
        surcharges: Higher prices for long prompts, in rising order of their start.
        dollars: The price of a million tokens of plain input, if that is known.
    """

    read: float = DEFAULT_READ_RATIO
    write: float = DEFAULT_WRITE_RATIO
    write_long: float = ANTHROPIC_LONG_WRITE_RATIO
    output: float = DEFAULT_OUTPUT_RATIO
    charges_writes: bool = False
    cache_seconds: int = DEFAULT_CACHE_SECONDS
    surcharges: tuple[Surcharge, ...] = ()
    dollars: float | None = None
    source: PriceSource = PriceSource.DEFAULT

    @property
    def miss(self) -> float:
        """The price of a token that the cache does not hold yet."""
        if not (self.charges_writes and self.cache_seconds):
            return 1.0
        if self.cache_seconds >= LONG_CACHE_SECONDS:
            return self.write_long
        return self.write

    @property
    def cache_pricing(self) -> CachePricing:
        """The part of these prices that the policy `save` decides by."""
        surcharges = tuple((surcharge.start, surcharge.input) for surcharge in self.surcharges)
        return CachePricing(self.read, self.miss, self.output, self.cache_seconds, surcharges=surcharges)

    def cost(self, usage: Usage) -> float:
        """Return the cost of a call, in tokens of plain input."""
        long_writes = min(usage.written_long, usage.written)
        plain_input = max(0, usage.prompt - usage.cached - usage.written)
        uncached_cost = plain_input + self.write * (usage.written - long_writes) + self.write_long * long_writes
        surcharge = self._surcharge_for(usage.prompt)
        return (
            surcharge.input * uncached_cost
            + surcharge.read * self.read * usage.cached
            + surcharge.output * self.output * usage.output
        )

    def expected_usage(self, prompt: int, cached: int, output: int = 0) -> Usage:
        """Return the usage that this provider would report for a call, including its cache writes."""
        if not self.cache_seconds:
            return Usage(prompt, 0, output)
        cached = min(max(cached, 0), prompt)
        written = prompt - cached if self.charges_writes else 0
        written_long = written if self.cache_seconds >= LONG_CACHE_SECONDS else 0
        return Usage(prompt, cached, output, written, written_long)

    def summary_usage(self, view_tokens: int, summary_tokens: int) -> Usage:
        """Return the usage of a request for a summary that is appended to a cached view."""
        return self.expected_usage(view_tokens + INSTRUCTION_TOKENS, view_tokens, summary_tokens)

    def with_stated_cost(self, usage: Usage) -> Prices:
        """Return prices with the same ratios, at which this call costs what its reply stated, if it stated a cost."""
        if usage.dollars is None:
            return self
        cost = self.cost(usage)
        if not cost:
            return self
        return replace(self, dollars=TOKENS_PER_QUOTE * usage.dollars / cost, source=PriceSource.REPLY)

    def without_cache(self) -> Prices:
        """Return the prices for a provider that never reports cached tokens."""
        return replace(self, read=1.0, cache_seconds=0)

    def _surcharge_for(self, prompt_tokens: int) -> Surcharge:
        for surcharge in reversed(self.surcharges):
            if prompt_tokens > surcharge.start:
                return surcharge
        return _NO_SURCHARGE


class _PriceQuery(NamedTuple):
    """Everything that a call's prices depend on."""

    model: str
    upstream: str
    adapter_name: str
    cache_seconds: int | None
    period_start: float
    tier: str


class PriceList:
    """Finds the prices of any model, and caches them. It may be used from several worker threads.

    `configured_prices` gives the entry of the setting `prices` that matches a model; see `Settings.prices_for`.
    """

    def __init__(self, configured_prices: Callable[[str], PriceQuote] = lambda model: {}) -> None:
        self._configured_prices = configured_prices
        self._cache: LRUCache[_PriceQuery, Prices] = LRUCache(MAX_CACHED_PRICES)
        self._lock = threading.Lock()

    def lookup(
        self,
        model: str,
        upstream: str = "",
        adapter_name: str = "",
        cache_seconds: int | None = None,
        *,
        at: float = 0,
        tier: str = "",
    ) -> Prices:
        """Return a model's prices. The first lookup blocks while the table loads.

        `upstream` is a URL, `cache_seconds` is the lifetime that the request asks for, and `at` is the time of the
        call, which defaults to now.
        """
        query = _PriceQuery(model, upstream, adapter_name, cache_seconds, _period_start(at or time.time()), tier)
        with self._lock:
            prices = self._cache.get(query)
        if prices is None:
            listed = lookup_listed_prices(model, upstream, datetime.fromtimestamp(query.period_start, UTC), tier)
            prices = _combine_prices(query, listed, self._configured_prices(model))
            with self._lock:
                self._cache[query] = prices
        return prices

    async def lookup_async(
        self, model: str, upstream: str = "", adapter_name: str = "", cache_seconds: int | None = None
    ) -> Prices:
        """Return a model's present prices without blocking the event loop."""
        query = _PriceQuery(model, upstream, adapter_name, cache_seconds, _period_start(time.time()), tier="")
        if query in self._cache:
            return self.lookup(model, upstream, adapter_name, cache_seconds)
        return await asyncio.to_thread(self.lookup, model, upstream, adapter_name, cache_seconds)


def _period_start(at: float) -> float:
    return at // PRICE_PERIOD_SECONDS * PRICE_PERIOD_SECONDS


def _combine_prices(query: _PriceQuery, listed: ListedPrices, configured: PriceQuote) -> Prices:
    """Merge the settings, the table and the defaults. A price that the settings leave out keeps its ratio to input."""
    name = base_model_name(query.model)
    is_anthropic = name.startswith("claude-") or (query.adapter_name == "messages" and not listed.quote)
    input_dollars = configured.get("input", listed.quote.get("input"))
    ratios = _ratios_to_input(listed.quote, listed.quote.get("input")) | _ratios_to_input(configured, input_dollars)

    # A model that the table lists without a price for cache reads has no discount for them.
    default_read = 1.0 if listed.quote else DEFAULT_READ_RATIO
    default_long_write = ANTHROPIC_LONG_WRITE_RATIO if is_anthropic else OPENAI_LONG_WRITE_RATIO
    cache_seconds = query.cache_seconds
    if cache_seconds is None:
        cache_seconds = int(configured.get("cache_seconds", _default_cache_seconds(name)))
    return Prices(
        read=ratios.get("cache_read", default_read),
        write=ratios.get("cache_write", DEFAULT_WRITE_RATIO),
        write_long=ratios.get("cache_write_long", default_long_write),
        output=ratios.get("output", DEFAULT_OUTPUT_RATIO),
        charges_writes=is_anthropic or ratios.get("cache_write", 0) > 1,
        cache_seconds=cache_seconds,
        surcharges=_combine_surcharges(listed.surcharges, configured, ratios),
        dollars=input_dollars,
        source=_price_source(listed, configured),
    )


def _ratios_to_input(quote: PriceQuote, input_dollars: float | None) -> dict[str, float]:
    if not input_dollars:
        return {}
    return {kind: round(quote[kind] / input_dollars, RATIO_DIGITS) for kind in PRICE_FIELDS if kind in quote}


def _default_cache_seconds(model_name: str) -> int:
    for prefix, seconds in CACHE_SECONDS_BY_MODEL_PREFIX.items():
        if model_name.startswith(prefix):
            return seconds
    return DEFAULT_CACHE_SECONDS


def _combine_surcharges(
    listed: tuple[Surcharge, ...], configured: PriceQuote, ratios: dict[str, float]
) -> tuple[Surcharge, ...]:
    """Return the listed surcharges, or else the configured surcharge with its gaps filled from the highest listed."""
    highest = listed[-1] if listed else _NO_SURCHARGE
    start = int(configured.get("long_from", highest.start))
    if not start or not any(key.startswith("long_") for key in configured):
        return listed
    input_multiple = ratios.get("long_input", highest.input)
    output_multiple = highest.output
    output_ratio = ratios.get("output", DEFAULT_OUTPUT_RATIO)
    if output_ratio and "long_output" in ratios:
        output_multiple = ratios["long_output"] / output_ratio
    return (Surcharge(start, input=input_multiple, output=output_multiple, read=input_multiple),)


def _price_source(listed: ListedPrices, configured: PriceQuote) -> PriceSource:
    if configured:
        return PriceSource.SETTINGS
    if listed.is_from_earlier_version:
        return PriceSource.FAMILY
    if listed.quote:
        return PriceSource.TABLE
    return PriceSource.DEFAULT
