"""What a provider says that a call used."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onward.json_codec import dig, get_count, get_str

TIER_CHARACTERS = 40
TICKS = 10**10  # in xAI's dollar
MOST_DOLLARS = 10_000  # a larger cost for one call is in some other unit


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int = 0  # as billed: tokens read from the cache and written to it included
    cached: int = 0  # read from the cache
    output: int = 0
    written: int = 0  # to the cache
    written_long: int = 0  # of those, for the longer lifetime: Anthropic's hour, OpenAI's twelve
    reports_cache: bool = False  # the reply had a figure for cached tokens, if only zero
    is_adjusted: bool = (
        False  # the server ran tools or edited the context, so `prompt` is not the size of what was sent
    )
    first_pass: int = 0  # that size, where the reply gives it apart
    is_final: bool = True  # False while a stream may yet say that it is adjusted
    reasoning: int = 0  # of `output`
    tier: str = ""  # of service, or speed, as the provider names it
    dollars: float | None = None  # the cost that the provider states
    withheld_reasoning: tuple[str, ...] = ()  # the ids of reasoning items that were sent, but not shown to the model
    has_stale_reasoning: bool = False  # some were withheld because the messages before them had changed

    @property
    def sent_tokens(self) -> int:
        """Of the prompt as it was sent; 0 if the reply does not show it."""
        return self.first_pass or (0 if self.is_adjusted else self.prompt)

    def plus(self, other: Usage) -> Usage:
        costs = [each.dollars for each in (self, other) if each.prompt]
        return Usage(
            self.prompt + other.prompt,
            self.cached + other.cached,
            self.output + other.output,
            self.written + other.written,
            self.written_long + other.written_long,
            self.reports_cache or other.reports_cache,
            reasoning=self.reasoning + other.reasoning,
            tier=other.tier or self.tier,
            dollars=sum(filter(None, costs)) if costs and None not in costs else None,
        )

    def merged(self, other: Usage) -> Usage:
        """Figures in a stream are cumulative, and an event may carry only some of them."""
        return Usage(
            max(other.prompt, self.prompt),
            other.cached or self.cached,
            other.output or self.output,
            other.written or self.written,
            other.written_long or self.written_long,
            self.reports_cache or other.reports_cache,
            self.is_adjusted or other.is_adjusted,
            other.first_pass or self.first_pass,
            other.is_final,
            other.reasoning or self.reasoning,
            other.tier or self.tier,
            self.dollars if other.dollars is None else other.dollars,
            other.withheld_reasoning or self.withheld_reasoning,
            self.has_stale_reasoning or other.has_stale_reasoning,
        )


def read_usage(usage: Any, prompt: int, output: int, tier: str = "") -> Usage:
    """Gateways mix the vendors' names for the cache's figures, so every API is read for all of them."""
    details = dig(usage, "prompt_tokens_details") or dig(usage, "input_tokens_details")
    reads = [dig(details, "cached_tokens"), *(dig(usage, name) for name in _READS)]
    written = get_count(details, "cache_write_tokens") or get_count(usage, "cache_creation_input_tokens")
    written_long = (
        get_count(usage, "cache_creation", "ephemeral_1h_input_tokens")
        or get_count(details, "cache_write_tokens_details", "ttl_12h_tokens")
        or get_count(details, "cache_creation_token_details", "ephemeral_1h_input_tokens")  # LiteLLM
    )
    cached = max(map(get_count, reads))
    if cached > prompt:  # so this gateway leaves them out of the prompt
        prompt += cached
    ran_tools = any(_counts_any(dig(usage, name)) for name in _SERVER_TOOLS)
    reasoning = max(get_count(usage, f"{name}_tokens_details", "reasoning_tokens") for name in ("completion", "output"))
    # xAI's and Gemini's figure for output leaves reasoning out, and only the total shows that.
    beside = get_count(usage, "total_tokens") - prompt - output
    if beside > 0 and (beside == reasoning or beside not in (cached, written, cached + written)):
        output += min(beside, reasoning or beside)  # but a gateway may have added the cache's figures to its total
    return Usage(
        prompt,
        cached,
        output,
        written,
        written_long,
        reports_cache=any(type(read) is int for read in reads),
        is_adjusted=ran_tools,
        reasoning=reasoning,
        tier=read_service_tier(usage) or tier[:TIER_CHARACTERS],
        dollars=_stated_cost(usage),
    )


def read_service_tier(usage: Any) -> str:
    return ("fast" if dig(usage, "speed") == "fast" else get_str(usage, "service_tier"))[:TIER_CHARACTERS]


def _stated_cost(usage: Any) -> float | None:
    """With one's own key at OpenRouter, `cost` is only its fee."""
    if ticks := get_count(usage, "cost_in_usd_ticks"):
        return min(ticks, MOST_DOLLARS * TICKS) / TICKS
    costs = [dig(usage, "cost")]
    if dig(usage, "is_byok") is True:
        costs.append(dig(usage, "cost_details", "upstream_inference_cost"))
    return float(sum(costs)) if all(type(each) in (int, float) and 0 <= each < MOST_DOLLARS for each in costs) else None


def _counts_any(counts: Any) -> bool:
    return any(map(get_count, counts.values() if isinstance(counts, dict) else [counts]))


_SERVER_TOOLS = ("server_tool_use", "server_tool_use_details", "num_server_side_tools_used", "num_sources_used")
_READS = ("cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens")
