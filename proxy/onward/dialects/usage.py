"""What a provider says that a call used."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onward.dialects.values import dig, number


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int = 0  # as billed: tokens read from the cache and written to it included
    cached: int = 0  # read from the cache
    output: int = 0
    written: int = 0  # to the cache
    written_long: int = 0  # of those, for the longer lifetime: Anthropic's hour, OpenAI's twelve
    reports_cache: bool = False  # the reply had a figure for cached tokens, if only zero

    def plus(self, other: Usage) -> Usage:
        return Usage(
            self.prompt + other.prompt,
            self.cached + other.cached,
            self.output + other.output,
            self.written + other.written,
            self.written_long + other.written_long,
            self.reports_cache or other.reports_cache,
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
        )


def read_usage(usage: Any, prompt: int, output: int) -> Usage:
    """Gateways mix the vendors' names for the cache's figures, so every API is read for all of them."""
    details = dig(usage, "prompt_tokens_details") or dig(usage, "input_tokens_details")
    reads = [dig(details, "cached_tokens"), *(dig(usage, name) for name in _READS)]
    written = number(details, "cache_write_tokens") or number(usage, "cache_creation_input_tokens")
    written_long = (
        number(usage, "cache_creation", "ephemeral_1h_input_tokens")
        or number(details, "cache_write_tokens_details", "ttl_12h_tokens")
        or number(details, "cache_creation_token_details", "ephemeral_1h_input_tokens")  # LiteLLM
    )
    cached = max(map(number, reads))
    if cached > prompt:  # so this gateway leaves them out of the prompt
        prompt += cached
    return Usage(prompt, cached, output, written, written_long, any(type(read) is int for read in reads))


_READS = ("cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens")
