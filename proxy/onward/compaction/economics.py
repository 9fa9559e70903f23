"""Decides whether a checkpoint lowers the bill. The policy `save` uses this. Costs are in tokens of uncached input.

A checkpoint costs a rewrite of the provider's prompt cache and perhaps a summary, and earns a smaller cache read on
every later call. If checkpoints are made too often, the rewrites outweigh the reads, and if too seldom, the reverse.
The sum is least when each checkpoint is made as soon as the reads wasted since the previous checkpoint equal its cost.
Once the cache has expired, the rewrite is due anyway.
"""

from __future__ import annotations

from dataclasses import dataclass

# The size that a checkpoint is made for, however large the window. Half of it holds the user's messages, a short action
# log, the last steps and the open files. A long action log adds to that, and takes nothing from the files.
WORKING_SIZE_TOKENS = 32_000
# About 700 lines: the parts of a few files that a person keeps open for one change.
WORKING_FILES_TOKENS = 7000
EXPECTED_SUMMARY_TOKENS = 2500
INSTRUCTION_TOKENS = 700
# A share of the view that is left. A compaction that frees less loses detail for little gain.
MIN_FREED_SHARE = 0.5
# A session that has lasted n steps goes on for n/2 more about two times in three, whatever its scale.
EXPECTED_REMAINING_SHARE = 0.5
# The chance that a user who has been away for the cache's lifetime comes back.
RETURN_PROBABILITY = 0.5


@dataclass(frozen=True, slots=True)
class CachePricing:
    """What the provider charges for one call, as ratios to the price of uncached input.

    Attributes:
        read: The price of a cached input token.
        miss: The price of an input token that is not cached yet, including any fee for caching it.
        output: The price of an output token.
        cache_seconds: The cache's lifetime, or 0 if nothing is cached.
        fixed_tokens: The size of the system prompt and tools, which no checkpoint changes.
        is_cold: The cache has expired.
        surcharges: Pairs of a prompt size and the multiplier that applies above it, in rising order.
    """

    read: float
    miss: float
    output: float
    cache_seconds: int = 0
    fixed_tokens: int = 0
    is_cold: bool = False
    surcharges: tuple[tuple[int, float], ...] = ()

    def prompt_cost(self, view_tokens: int, price: float) -> float:
        """Return the cost of a prompt whose view has this size, at `price` for each token."""
        prompt_tokens = self.fixed_tokens + view_tokens
        for threshold, multiplier in reversed(self.surcharges):
            if prompt_tokens > threshold:
                return prompt_tokens * price * multiplier
        return prompt_tokens * price

    def summary_cost(self, view_tokens: int) -> float:
        """Return the cost of a summary call that repeats the cached view."""
        return self.prompt_cost(view_tokens, self.read) + INSTRUCTION_TOKENS + self.output * EXPECTED_SUMMARY_TOKENS


def checkpoint_pays(
    pricing: CachePricing, tokens_before: int, tokens_after: int, growth: float, steps: int, needs_summary: bool
) -> bool:
    """Return whether it pays to shrink a view now, in a thread of `steps` steps that each add `growth` tokens."""
    freed = tokens_before - tokens_after
    if freed < MIN_FREED_SHARE * tokens_after:
        return False
    saving_per_call = pricing.prompt_cost(tokens_before, pricing.read) - pricing.prompt_cost(tokens_after, pricing.read)
    cost = 0.0
    if needs_summary:
        cost += pricing.summary_cost(tokens_before)
    if not pricing.is_cold:
        cost += tokens_after * (pricing.miss - pricing.read)
    # Each step since the view had the smaller size has paid to read, on average, half of what would now be freed.
    wasted = saving_per_call * freed / max(growth, 1) / 2
    return wasted >= cost and saving_per_call * EXPECTED_REMAINING_SHARE * steps >= cost


def summary_pays_before_expiry(pricing: CachePricing, tokens_before: int, tokens_after: int) -> bool:
    """Return whether to write a summary while the cache makes it cheap, so that the call after a pause can compact."""
    if tokens_before - tokens_after < MIN_FREED_SHARE * tokens_after:
        return False
    saving = pricing.prompt_cost(tokens_before, pricing.miss) - pricing.prompt_cost(tokens_after, pricing.miss)
    return RETURN_PROBABILITY * saving >= pricing.summary_cost(tokens_before)
