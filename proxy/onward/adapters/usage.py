"""The tokens and the cost that a provider reports for a call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onward.json_codec import dig, get_count, get_str

MAX_TIER_CHARACTERS = 40  # A tier's name is the provider's text, and is stored with each event.
TICKS_PER_DOLLAR = 10**10  # xAI states costs in ticks.
MAX_CALL_DOLLARS = 10_000  # A larger cost for one call must be in some other unit.

_CACHE_READ_FIELDS = ("cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens")
_SERVER_TOOL_FIELDS = ("server_tool_use", "server_tool_use_details", "num_server_side_tools_used", "num_sources_used")


@dataclass(frozen=True, slots=True)
class Usage:
    """A provider's account of one call, in the same terms for every API. The counts are tokens.

    Attributes:
        prompt: The input as billed, including what was read from the cache and written to it.
        cached: The input that was read from the cache.
        output: The output, including reasoning.
        written: The input that was written to the cache.
        written_long: The part of `written` with the longer lifetime, which is Anthropic's hour or OpenAI's twelve.
        reports_cache: Whether the reply had a figure for cached tokens, even a zero.
        is_adjusted: Whether the server ran tools or edited the context, so that `prompt` is not the size of the view.
        first_pass: The size of the view, where an adjusted reply states it separately.
        is_final: False while a later event of the stream may still show that the usage is adjusted.
        reasoning: The part of `output` that was reasoning.
        tier: The service tier or speed, as the provider names it.
        dollars: The cost, if the provider states it.
        withheld_reasoning: The ids of the reasoning items that were sent, but not shown to the model.
        has_stale_reasoning: Whether any of them was withheld because the messages before it had changed.
    """

    prompt: int = 0
    cached: int = 0
    output: int = 0
    written: int = 0
    written_long: int = 0
    reports_cache: bool = False
    is_adjusted: bool = False
    first_pass: int = 0
    is_final: bool = True
    reasoning: int = 0
    tier: str = ""
    dollars: float | None = None
    withheld_reasoning: tuple[str, ...] = ()
    has_stale_reasoning: bool = False

    @property
    def sent_tokens(self) -> int:
        """The size of the prompt as it was sent, or 0 if the reply does not show it."""
        if self.first_pass:
            return self.first_pass
        return 0 if self.is_adjusted else self.prompt

    def plus(self, other: Usage) -> Usage:
        """Return the billed total of two calls. Its cost is known only if that of each billed call is."""
        costs = [usage.dollars for usage in (self, other) if usage.prompt]
        dollars = None
        if costs and None not in costs:
            dollars = sum(filter(None, costs))
        return Usage(
            prompt=self.prompt + other.prompt,
            cached=self.cached + other.cached,
            output=self.output + other.output,
            written=self.written + other.written,
            written_long=self.written_long + other.written_long,
            reports_cache=self.reports_cache or other.reports_cache,
            reasoning=self.reasoning + other.reasoning,
            tier=other.tier or self.tier,
            dollars=dollars,
        )

    def updated_with(self, later: Usage) -> Usage:
        """Apply a later event of the same stream. Its figures are cumulative, and it may carry only some of them."""
        return Usage(
            prompt=max(later.prompt, self.prompt),
            cached=later.cached or self.cached,
            output=later.output or self.output,
            written=later.written or self.written,
            written_long=later.written_long or self.written_long,
            reports_cache=later.reports_cache or self.reports_cache,
            is_adjusted=later.is_adjusted or self.is_adjusted,
            first_pass=later.first_pass or self.first_pass,
            is_final=later.is_final,
            reasoning=later.reasoning or self.reasoning,
            tier=later.tier or self.tier,
            dollars=self.dollars if later.dollars is None else later.dollars,
            withheld_reasoning=later.withheld_reasoning or self.withheld_reasoning,
            has_stale_reasoning=later.has_stale_reasoning or self.has_stale_reasoning,
        )


def parse_usage(usage: Any, prompt: int, output: int, tier: str = "") -> Usage:
    """Read a reply's `usage` object, given the prompt and output tokens that the adapter has found in it.

    Gateways mix the vendors' field names, so every API's object is searched for all of them.
    """
    details = dig(usage, "prompt_tokens_details") or dig(usage, "input_tokens_details")
    cache_reads = [dig(details, "cached_tokens"), *(dig(usage, name) for name in _CACHE_READ_FIELDS)]
    cached = max(map(get_count, cache_reads))
    if cached > prompt:  # This gateway must be leaving cached tokens out of the prompt.
        prompt += cached
    written = get_count(details, "cache_write_tokens") or get_count(usage, "cache_creation_input_tokens")
    written_long = (
        get_count(usage, "cache_creation", "ephemeral_1h_input_tokens")
        or get_count(details, "cache_write_tokens_details", "ttl_12h_tokens")
        or get_count(details, "cache_creation_token_details", "ephemeral_1h_input_tokens")  # LiteLLM
    )
    reasoning = max(
        get_count(usage, "completion_tokens_details", "reasoning_tokens"),
        get_count(usage, "output_tokens_details", "reasoning_tokens"),
    )
    surplus = get_count(usage, "total_tokens") - prompt - output
    return Usage(
        prompt=prompt,
        cached=cached,
        output=output + _unreported_output(surplus, reasoning, cached, written),
        written=written,
        written_long=written_long,
        reports_cache=any(type(figure) is int for figure in cache_reads),
        is_adjusted=any(_has_positive_count(dig(usage, name)) for name in _SERVER_TOOL_FIELDS),
        reasoning=reasoning,
        tier=read_service_tier(usage) or tier[:MAX_TIER_CHARACTERS],
        dollars=_stated_cost(usage),
    )


def read_service_tier(usage: Any) -> str:
    """Return the service tier that a `usage` object names. Anthropic's fast mode counts as a tier."""
    if dig(usage, "speed") == "fast":
        return "fast"
    return get_str(usage, "service_tier")[:MAX_TIER_CHARACTERS]


def _unreported_output(surplus: int, reasoning: int, cached: int, written: int) -> int:
    """Return the output tokens that show only as a `surplus` of the total over the prompt and the output.

    xAI and Gemini leave reasoning out of their figure for output. But a surplus can also mean that a gateway has added
    the cache's figures to its total.
    """
    if surplus <= 0:
        return 0
    if surplus != reasoning and surplus in (cached, written, cached + written):
        return 0
    return min(surplus, reasoning) if reasoning else surplus


def _stated_cost(usage: Any) -> float | None:
    """Return the cost in dollars that a `usage` object states, or None if it states none that is plausible."""
    if ticks := get_count(usage, "cost_in_usd_ticks"):
        return min(ticks, MAX_CALL_DOLLARS * TICKS_PER_DOLLAR) / TICKS_PER_DOLLAR
    costs = [dig(usage, "cost")]
    if dig(usage, "is_byok") is True:  # With the user's own provider key, OpenRouter's `cost` is only its fee.
        costs.append(dig(usage, "cost_details", "upstream_inference_cost"))
    if all(type(cost) in (int, float) and 0 <= cost < MAX_CALL_DOLLARS for cost in costs):
        return float(sum(costs))
    return None


def _has_positive_count(counts: Any) -> bool:
    """Return whether a value is a positive count, or an object that holds one."""
    if isinstance(counts, dict):
        return any(map(get_count, counts.values()))
    return bool(get_count(counts))
