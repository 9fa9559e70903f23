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
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from cachetools import LRUCache

from onward.compaction.economy import INSTRUCTION_TOKENS, Terms
from onward.dialects.usage import Usage

Quoted = Mapping[str, float]  # dollars for a million tokens, by the names in QUOTED
QUOTED = ("input", "output", "cache_read", "cache_write", "cache_write_long", "long_input", "long_output")
COUNTED = ("long_from", "cache_seconds")  # what a quote may hold besides: tokens, and seconds

READ, OUTPUT = 0.1, 5.0  # the commonest ratios at Anthropic, OpenAI and Google
WRITE = 1.25  # at Anthropic and at OpenAI, for the shorter lifetime
WRITE_HOUR, WRITE_HALF_DAY = 2.0, 2.5  # Anthropic's longer lifetime, and OpenAI's
LONG_SECONDS = 3600  # from this lifetime on, a write has the higher price
DEFAULT_SECONDS = 300  # the shortest lifetime that any provider states
VENDOR_SECONDS = {"gpt-": 1800, "deepseek": 7200}  # OpenAI's half hour, and the least of DeepSeek's "hours"

# A model that only its maker serves costs about the same behind any gateway. An open one may be running for free.
_CLOSED = re.compile(r"claude-|gpt-\d|o\d(?:-|$)|gemini-|grok-")
_MINOR_VERSION = re.compile(r"(?<=\d[-.])\d(?!\d)")
_TABLE_NAMES = {"cache_write_long": "cache_write_1h"}


@dataclass(frozen=True, slots=True)
class Prices:
    read: float = READ
    write: float = WRITE  # of tokens that the provider reports as written to its cache
    write_long: float = WRITE_HOUR
    output: float = OUTPUT
    charges_writes: bool = False  # whether new tokens are billed as writes, and not as plain input
    cache_seconds: int = DEFAULT_SECONDS  # 0: nothing is cached
    long_from: int | None = None  # a prompt of more tokens pays the two surcharges, on all of its tokens
    long_input: float = 1.0
    long_output: float = 1.0
    dollars: float | None = None  # for a million tokens of plain input
    source: str = "default"  # or "settings", "table", or "family" for the table's price of an earlier version

    @property
    def miss(self) -> float:
        """The price of a token that the cache does not hold yet."""
        if not (self.charges_writes and self.cache_seconds):
            return 1.0
        return self.write_long if self.cache_seconds >= LONG_SECONDS else self.write

    @property
    def terms(self) -> Terms:
        """What the policy `save` needs of them."""
        return Terms(
            self.read, self.miss, self.output, self.cache_seconds, long_from=self.long_from, long_input=self.long_input
        )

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
        prompt = plain + self.read * usage.cached + self.write * (usage.written - long) + self.write_long * long
        if self.long_from is not None and usage.prompt > self.long_from:
            return self.long_input * prompt + self.long_output * self.output * usage.output
        return prompt + self.output * usage.output


class PriceList:
    """`configured` is `Settings.prices_for`."""

    def __init__(self, configured: Callable[[str], Quoted] = lambda model: {}) -> None:
        self._configured = configured
        self._known: LRUCache[tuple[str, str, str, int | None], Prices] = LRUCache(1024)
        self._lock = threading.Lock()

    def of(self, model: str, upstream: str = "", dialect: str = "", cache_seconds: int | None = None) -> Prices:
        """`upstream` is a URL, and `cache_seconds` what the request asks for. The first look-up blocks."""
        key = model, upstream, dialect, cache_seconds
        with self._lock:
            prices = self._known.get(key)
        if prices is None:
            listed, configured = _listed(model, upstream), self._configured(model)
            prices = _prices(model, dialect, cache_seconds, listed or _inherited(model), configured)
            if prices.source == "table" and not listed:
                prices = replace(prices, source="family")
            with self._lock:
                self._known[key] = prices
        return prices

    async def find(self, model: str, upstream: str = "", dialect: str = "", cache_seconds: int | None = None) -> Prices:
        """`of`, without blocking the event loop."""
        key = model, upstream, dialect, cache_seconds
        return self.of(*key) if key in self._known else await asyncio.to_thread(self.of, *key)


def _prices(model: str, dialect: str, asked_seconds: int | None, listed: Quoted, configured: Quoted) -> Prices:
    name = _bare(model)
    is_anthropic = name.startswith("claude-") or (dialect == "messages" and not listed)
    # A price that the settings leave out keeps its ratio to the input's.
    dollars = configured.get("input", listed.get("input"))
    ratios = _ratios(listed, listed.get("input")) | _ratios(configured, dollars)
    usual = next((seconds for start, seconds in VENDOR_SECONDS.items() if name.startswith(start)), DEFAULT_SECONDS)
    long_from = configured.get("long_from", listed.get("long_from"))
    output = ratios.get("output", OUTPUT)
    return Prices(
        read=ratios.get("cache_read", 1.0 if listed else READ),
        write=ratios.get("cache_write", WRITE),
        write_long=ratios.get("cache_write_long", WRITE_HOUR if is_anthropic else WRITE_HALF_DAY),
        output=output,
        charges_writes=is_anthropic or ratios.get("cache_write", 0) > 1,
        cache_seconds=int(configured.get("cache_seconds", usual)) if asked_seconds is None else asked_seconds,
        long_from=None if long_from is None else int(long_from),
        long_input=ratios.get("long_input", 1.0),
        long_output=ratios.get("long_output", output) / output if output else 1.0,
        dollars=dollars,
        source="settings" if configured else "table" if listed else "default",
    )


def _ratios(quoted: Quoted, plain: float | None) -> dict[str, float]:
    return {name: round(quoted[name] / plain, 6) for name in QUOTED if name in quoted} if plain else {}


def _bare(model: str) -> str:
    """Without a router's prefix and suffix, or Claude Code's mark for a long window."""
    name = re.split(r"[:\[]", model.strip().lower().rpartition("/")[2])[0].rpartition("anthropic.")[2]
    return name.replace(".", "-") if name.startswith("claude-") else name


def _listed(model: str, upstream: str) -> Quoted:
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    # A snapshot remembers every name that it is asked for, and clients choose the names.
    table = DataSnapshot(get_snapshot().providers, from_auto_update=False)
    name = _bare(model[:200])
    tries: list[tuple[str, str | None]] = [(model[:200], upstream + "/")] if upstream else []
    if _CLOSED.match(name):
        tries.append((name, None))
    for reference, url in tries:
        with contextlib.suppress(LookupError):
            return _quoted(table.find_provider_model(reference, None, None, url)[1].get_prices(datetime.now(UTC)))
    return {}


def _inherited(model: str) -> Quoted:
    """A model that is newer than the table most often costs what the version before it did."""
    name = _bare(model)
    minor = _MINOR_VERSION.search(name)
    earlier = (_MINOR_VERSION.sub(str(number), name, 1) for number in reversed(range(int(minor[0]) if minor else 0)))
    return next(filter(None, (_listed(each, "") for each in earlier)), {})


def _quoted(prices: Any) -> Quoted:
    quoted: dict[str, float] = {}
    for name in QUOTED[:5]:
        price = vars(prices).get(f"{_TABLE_NAMES.get(name, name)}_mtok")
        if price is not None:
            quoted[name] = float(getattr(price, "base", price))
        if name in ("input", "output") and (tiers := getattr(price, "tiers", None)):
            quoted |= {"long_from": tiers[-1].start, f"long_{name}": float(tiers[-1].price)}
    return quoted if "input" in quoted else {}
