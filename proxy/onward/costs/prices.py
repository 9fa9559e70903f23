"""What a model's tokens cost, and how long its cache lasts.

Every price is a ratio to plain input, which is all that a policy needs; `dollars` turns a cost into money where
the price is known. Settings beat the genai-prices table, which beats the defaults. The table is read from the
installed package and never updated over the network. Importing it takes a third of a second, so that waits until
a price is first asked for.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, NamedTuple

from cachetools import LRUCache

from onward.adapters.usage import Usage
from onward.compaction.economics import INSTRUCTION_TOKENS, CachePricing

PriceQuote = Mapping[str, float]  # dollars for a million tokens, by the names in QUOTED
PRICE_FIELDS = ("input", "output", "cache_read", "cache_write", "cache_write_long", "long_input", "long_output")
COUNT_FIELDS = ("long_from", "cache_seconds")  # what a quote may hold besides: tokens, and seconds

READ, OUTPUT = 0.1, 5.0  # the commonest ratios at Anthropic, OpenAI and Google
WRITE = 1.25  # at Anthropic and at OpenAI, for the shorter lifetime
WRITE_HOUR, WRITE_HALF_DAY = 2.0, 2.5  # Anthropic's longer lifetime, and OpenAI's
LONG_SECONDS = 3600  # from this lifetime on, a write has the higher price
PRICE_SECONDS = 1800  # prices change by the date or the time of day, and then on the hour or the half hour
DEFAULT_SECONDS = 300  # the shortest lifetime that any provider states
VENDOR_SECONDS = {"gpt-": 1800, "deepseek": 7200}  # OpenAI's half hour, and the least of DeepSeek's "hours"
# Gemini's service tiers, as multiples of the standard price, for the many models whose tiers the table does not list.
# Google gives flex as a 50% discount and priority as 75% to 100% more. Every priority price in the table is 80% more.
GEMINI_TIER_FACTORS = {"flex": 0.5, "priority": 1.8}

# A model that only its maker serves costs about the same behind any gateway. An open one may be running for free.
_CLOSED = re.compile(r"claude-|gpt-\d|o\d(?:-|$)|gemini-|grok-")
_MINOR_VERSION = re.compile(r"(?<=\d[-.])\d(?!\d)")
_TABLE_NAMES = {"cache_write_long": "cache_write_1h"}


class Surcharge(NamedTuple):
    """A prompt of more than `start` tokens pays so many times the usual prices, on all of the call's tokens."""

    start: int
    input: float
    output: float
    read: float


class Listing(NamedTuple):
    quoted: PriceQuote = MappingProxyType({})
    surcharges: tuple[Surcharge, ...] = ()


@dataclass(frozen=True, slots=True)
class Prices:
    read: float = READ
    write: float = WRITE  # of tokens that the provider reports as written to its cache
    write_long: float = WRITE_HOUR
    output: float = OUTPUT
    charges_writes: bool = False  # whether new tokens are billed as writes, and not as plain input
    cache_seconds: int = DEFAULT_SECONDS  # 0: nothing is cached
    surcharges: tuple[Surcharge, ...] = ()  # rising
    dollars: float | None = None  # for a million tokens of plain input
    source: str = "default"  # or "reply", "settings", "table", or "family": the table's, of an earlier version

    @property
    def miss(self) -> float:
        """The price of a token that the cache does not hold yet."""
        if not (self.charges_writes and self.cache_seconds):
            return 1.0
        return self.write_long if self.cache_seconds >= LONG_SECONDS else self.write

    @property
    def cache_pricing(self) -> CachePricing:
        """What the policy `save` needs of them."""
        surcharges = tuple((each.start, each.input) for each in self.surcharges)
        return CachePricing(self.read, self.miss, self.output, self.cache_seconds, surcharges=surcharges)

    def as_stated(self, usage: Usage) -> Prices:
        """At the same ratios, so that this call costs what its reply said."""
        if usage.dollars is None or not (tokens := self.cost(usage)):
            return self
        return replace(self, dollars=1e6 * usage.dollars / tokens, source="reply")

    def without_cache(self) -> Prices:
        """For a provider that reports no cached tokens."""
        return replace(self, read=1.0, cache_seconds=0)

    def usage(self, prompt: int, cached: int, output: int = 0) -> Usage:
        """What the provider would report for such a call."""
        cached = min(max(cached, 0), prompt) if self.cache_seconds else 0
        written = prompt - cached if self.charges_writes and self.cache_seconds else 0
        return Usage(prompt, cached, output, written, written if self.cache_seconds >= LONG_SECONDS else 0)

    def summary_usage(self, view: int, output: int) -> Usage:
        """Of a summary that is asked for at the end of a cached view."""
        return self.usage(view + INSTRUCTION_TOKENS, view, output)

    def cost(self, usage: Usage) -> float:
        """In tokens of plain input."""
        long = min(usage.written_long, usage.written)
        plain = max(0, usage.prompt - usage.cached - usage.written)
        fresh = plain + self.write * (usage.written - long) + self.write_long * long
        times = next((each for each in reversed(self.surcharges) if usage.prompt > each.start), Surcharge(0, 1, 1, 1))
        return times.input * fresh + times.read * self.read * usage.cached + times.output * self.output * usage.output


class PriceList:
    """`configured` is `Settings.prices_for`."""

    def __init__(self, configured: Callable[[str], PriceQuote] = lambda model: {}) -> None:
        self._configured = configured
        self._known: LRUCache[tuple[object, ...], Prices] = LRUCache(1024)
        self._lock = threading.Lock()

    def lookup(
        self,
        model: str,
        upstream: str = "",
        dialect: str = "",
        cache_seconds: int | None = None,
        *,
        at: float = 0,
        tier: str = "",
    ) -> Prices:
        """`upstream` is a URL, `cache_seconds` what the request asks for, and `at` by default now. It may block."""
        moment = _moment(at)
        key = model, upstream, dialect, cache_seconds, moment, tier
        with self._lock:
            prices = self._known.get(key)
        if prices is None:
            listed = _listed(model, upstream, moment, tier)
            listing = listed if listed.quoted else _inherited(model, moment, tier)
            prices = _prices(model, dialect, cache_seconds, listing, self._configured(model))
            if prices.source == "table" and not listed.quoted:
                prices = replace(prices, source="family")
            with self._lock:
                self._known[key] = prices
        return prices

    async def lookup_async(
        self, model: str, upstream: str = "", dialect: str = "", cache_seconds: int | None = None
    ) -> Prices:
        """`of`, without blocking the event loop."""
        key = model, upstream, dialect, cache_seconds
        return (
            self.lookup(*key) if (*key, _moment(0), "") in self._known else await asyncio.to_thread(self.lookup, *key)
        )


def _moment(at: float) -> datetime:
    return datetime.fromtimestamp((at or time.time()) // PRICE_SECONDS * PRICE_SECONDS, UTC)


def _prices(model: str, dialect: str, asked_seconds: int | None, listing: Listing, configured: PriceQuote) -> Prices:
    name, (listed, surcharges) = _bare(model), listing
    is_anthropic = name.startswith("claude-") or (dialect == "messages" and not listed)
    # A price that the settings leave out keeps its ratio to the input's.
    dollars = configured.get("input", listed.get("input"))
    ratios = _ratios(listed, listed.get("input")) | _ratios(configured, dollars)
    usual = next((seconds for start, seconds in VENDOR_SECONDS.items() if name.startswith(start)), DEFAULT_SECONDS)
    output, last = ratios.get("output", OUTPUT), surcharges[-1] if surcharges else Surcharge(0, 1, 1, 1)
    start = int(configured.get("long_from", last.start))
    if start and any(each.startswith("long_") for each in configured):
        times = ratios.get("long_input", last.input)
        for_output = ratios["long_output"] / output if output and "long_output" in ratios else last.output
        surcharges = (Surcharge(start, times, for_output, times),)
    return Prices(
        read=ratios.get("cache_read", 1.0 if listed else READ),
        write=ratios.get("cache_write", WRITE),
        write_long=ratios.get("cache_write_long", WRITE_HOUR if is_anthropic else WRITE_HALF_DAY),
        output=output,
        charges_writes=is_anthropic or ratios.get("cache_write", 0) > 1,
        cache_seconds=int(configured.get("cache_seconds", usual)) if asked_seconds is None else asked_seconds,
        surcharges=surcharges,
        dollars=dollars,
        source="settings" if configured else "table" if listed else "default",
    )


def _ratios(quoted: PriceQuote, plain: float | None) -> dict[str, float]:
    return {name: round(quoted[name] / plain, 6) for name in PRICE_FIELDS if name in quoted} if plain else {}


def _bare(model: str) -> str:
    """Without a router's prefix and suffix, or Claude Code's mark for a long window."""
    name = re.split(r"[:\[]", model.strip().lower().rpartition("/")[2])[0].rpartition("anthropic.")[2]
    return name.replace(".", "-") if name.startswith("claude-") else name


def _listed(model: str, upstream: str, at: datetime, tier: str) -> Listing:
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    # A snapshot remembers every name that it is asked for, and clients choose the names.
    table = DataSnapshot(get_snapshot().providers, from_auto_update=False)
    name = _bare(model[:200])
    tries: list[tuple[str, str | None]] = [(model[:200], upstream + "/")] if upstream else []
    if _CLOSED.match(name):
        tries.append((name, None))
    for reference, url in tries:
        with contextlib.suppress(LookupError):
            return _at_tier(table.find_provider_model(reference, None, None, url)[1], name, at, tier)
    return Listing()


def _at_tier(entry: Any, name: str, at: datetime, tier: str) -> Listing:
    """Return the prices of one entry of the table at a service tier."""
    standard = _listing(entry.get_prices(at))
    if not tier:
        return standard
    listed = _listing(entry.get_prices(at, {"service_tier": tier, "speed": tier}))
    if listed != standard or not name.startswith("gemini-"):
        return listed
    factor = GEMINI_TIER_FACTORS.get(tier, 1.0)
    return Listing({kind: price * factor for kind, price in standard.quoted.items()}, standard.surcharges)


def _inherited(model: str, at: datetime, tier: str) -> Listing:
    """A model that is newer than the table most often costs what the version before it did."""
    name = _bare(model)
    minor = _MINOR_VERSION.search(name)
    earlier = (_MINOR_VERSION.sub(str(number), name, 1) for number in reversed(range(int(minor[0]) if minor else 0)))
    return next((found for each in earlier if (found := _listed(each, "", at, tier)).quoted), Listing())


def _listing(prices: Any) -> Listing:
    given = {name: vars(prices).get(f"{_TABLE_NAMES.get(name, name)}_mtok") for name in PRICE_FIELDS[:5]}
    quoted = {name: float(getattr(price, "base", price)) for name, price in given.items() if price is not None}
    tiers = {name: getattr(price, "tiers", ()) for name, price in given.items()}

    def times(name: str, start: int) -> float:
        reached = [float(each.price) for each in tiers[name] if each.start <= start]
        return round(reached[-1] / quoted[name], 6) if reached and quoted[name] else 1.0

    read = "cache_read" if "cache_read" in quoted else "input"
    starts = sorted({each.start for name in tiers for each in tiers[name]})
    surcharges = (Surcharge(start, *(times(name, start) for name in ("input", "output", read))) for start in starts)
    return Listing(quoted, tuple(surcharges)) if "input" in quoted else Listing()
