"""Looks up list prices in the table of the genai-prices package.

The table is read from the installed package, and is never updated over the network. Importing the package takes a third
of a second, so that waits until the first lookup.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Mapping
from datetime import datetime
from types import MappingProxyType
from typing import Any, NamedTuple

from onward.upstream.bedrock_models import find_bedrock_model

PriceQuote = Mapping[str, float]  # Dollars for a million tokens, by the kind of token.

# Gemini's service tiers, as multiples of the standard price, for the many models whose tiers the table does not list.
# Google gives flex as a 50% discount and priority as 75% to 100% more. Every priority price in the table is 80% more.
GEMINI_TIER_FACTORS = {"flex": 0.5, "priority": 1.8}
MAX_MODEL_NAME_CHARACTERS = 200
MAX_CACHED_MODELS = 1024
RATIO_DIGITS = 6  # Rounding a ratio of prices removes the noise of floating-point division.

# The table's attribute for each kind of token.
_TABLE_ATTRIBUTES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_long": "cache_write_1h_mtok",
}
# A model that only its maker serves costs about the same behind any gateway. An open model may be running for free.
_CLOSED_MODEL = re.compile(r"claude-|gpt-\d|o\d(?:-|$)|gemini-|grok-")
_MINOR_VERSION = re.compile(r"(?<=\d[-.])\d(?!\d)")


class Surcharge(NamedTuple):
    """Higher prices for a long prompt.

    A call whose prompt has more than `start` tokens pays these multiples of the usual prices, on all of its tokens.
    """

    start: int
    input: float
    output: float
    read: float


class ListedPrices(NamedTuple):
    """What the table says about one model.

    Attributes:
        quote: The prices, which are empty if the table does not have the model.
        surcharges: The model's surcharges, in rising order of their start.
        is_from_earlier_version: Whether the prices are those of an earlier version of the model.
    """

    quote: PriceQuote = MappingProxyType({})
    surcharges: tuple[Surcharge, ...] = ()
    is_from_earlier_version: bool = False


def base_model_name(model: str) -> str:
    """Return a model's name without a router's prefix and suffix, or Claude Code's mark for a long window."""
    name = model.strip().lower().rpartition("/")[2]
    name = re.split(r"[:\[]", name)[0]
    name = name.rpartition("anthropic.")[2]
    if name.startswith("claude-"):
        return name.replace(".", "-")
    return name


def lookup_listed_prices(model: str, upstream: str, at: datetime, tier: str) -> ListedPrices:
    """Return a model's list prices at an upstream, a time and a service tier.

    A model that is newer than the table most often costs what the version before it did, and so takes those prices.
    """
    listed = _lookup_exact_version(model, upstream, at, tier)
    if listed.quote:
        return listed
    for earlier_model in _earlier_versions(base_model_name(model)):
        listed = _lookup_exact_version(earlier_model, "", at, tier)
        if listed.quote:
            return listed._replace(is_from_earlier_version=True)
    return ListedPrices()


def _earlier_versions(name: str) -> list[str]:
    """Return the name with each lower minor version, the latest first."""
    match = _MINOR_VERSION.search(name)
    if match is None:
        return []
    return [_MINOR_VERSION.sub(str(minor), name, count=1) for minor in reversed(range(int(match[0])))]


def _lookup_exact_version(model: str, upstream: str, at: datetime, tier: str) -> ListedPrices:
    model = model[:MAX_MODEL_NAME_CHARACTERS]
    entry = _find_table_entry(model, upstream)
    if entry is None:
        return ListedPrices()
    standard = _convert_prices(entry.get_prices(at))
    if not tier:
        return standard
    at_tier = _convert_prices(entry.get_prices(at, {"service_tier": tier, "speed": tier}))
    if at_tier != standard or not base_model_name(model).startswith("gemini-"):
        return at_tier
    factor = GEMINI_TIER_FACTORS.get(tier, 1.0)
    return ListedPrices({kind: price * factor for kind, price in standard.quote.items()}, standard.surcharges)


@functools.lru_cache(maxsize=MAX_CACHED_MODELS)
def _find_table_entry(model: str, upstream: str) -> Any:
    """Return the table's entry for a model at its upstream, or else at its maker or on Bedrock, or else None."""
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    # A snapshot remembers every name that it is asked for, and clients choose the names. So each lookup has its own.
    table = DataSnapshot(get_snapshot().providers, from_auto_update=False)
    if upstream:
        with contextlib.suppress(LookupError):
            return table.find_provider_model(model, None, None, upstream + "/")[1]
    name = base_model_name(model)
    if _CLOSED_MODEL.match(name):
        with contextlib.suppress(LookupError):
            return table.find_provider_model(name, None, None, None)[1]
    return find_bedrock_model(model)


def _convert_prices(table_prices: Any) -> ListedPrices:
    """Convert the table's prices. Each of them is either a number, or a base price with steps for longer prompts."""
    quote: dict[str, float] = {}
    steps: dict[str, Any] = {}
    for kind, attribute in _TABLE_ATTRIBUTES.items():
        price = vars(table_prices).get(attribute)
        steps[kind] = getattr(price, "tiers", ())
        if price is not None:
            quote[kind] = float(getattr(price, "base", price))
    if "input" not in quote:
        return ListedPrices()

    def multiple_at(kind: str, start: int) -> float:
        reached = [float(step.price) for step in steps[kind] if step.start <= start]
        if not reached or not quote[kind]:
            return 1.0
        return round(reached[-1] / quote[kind], RATIO_DIGITS)

    read_kind = "cache_read" if "cache_read" in quote else "input"
    starts = sorted({step.start for kind_steps in steps.values() for step in kind_steps})
    surcharges = tuple(
        Surcharge(start, multiple_at("input", start), multiple_at("output", start), multiple_at(read_kind, start))
        for start in starts
    )
    return ListedPrices(quote, surcharges)
