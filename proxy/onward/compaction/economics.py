"""Whether a checkpoint pays for itself. Costs are in tokens of plain input.

A checkpoint costs a rewrite of the cache and perhaps a summary, and earns a smaller read on every later call. Made too
often, the rewrites outweigh the reads; too seldom, the reverse. The sum is least when each is made as soon as the
reads wasted since the last one equal its cost. Once the cache has expired, the rewrite is due anyway.
"""

from __future__ import annotations

from dataclasses import dataclass

# The room that a checkpoint is sized for, however large the window. Half of it holds the user's words, a short record,
# the last steps and the open files. A long record adds to that, and takes nothing from the files.
WORKING_SIZE_TOKENS = 32_000
WORKING_FILES_TOKENS = 7000  # tokens; some 700 lines, the parts of a few files that a person keeps open for one change
EXPECTED_SUMMARY_TOKENS = 2500  # that a summary is expected to have
INSTRUCTION_TOKENS = 700
LEAST_FREED = 0.5  # of the view that is left; to fold less loses detail for little
# A session that has lasted n steps goes on for n/2 more about two times in three, whatever its scale.
HORIZON = 1 / 2
RETURNS = 0.5  # the chance that a user who has been away for a cache's lifetime comes back


@dataclass(frozen=True, slots=True)
class CachePricing:
    """What the provider charges for this call, as ratios to plain input."""

    read: float  # a cached token
    miss: float  # one that is not cached yet
    output: float
    cache_seconds: int = 0  # 0: nothing is cached
    fixed_tokens: int = 0  # tokens of system prompt and tools, which no checkpoint changes
    is_cold: bool = False  # the cache has expired
    surcharges: tuple[tuple[int, float], ...] = ()  # rising: past so many tokens, a prompt costs so many times as much

    def prompt_cost(self, tokens: int, price: float) -> float:
        """The cost of a prompt with a view of `tokens`."""
        size = self.fixed_tokens + tokens
        return size * price * next((times for start, times in reversed(self.surcharges) if size > start), 1)

    def summary_cost(self, used: int) -> float:
        """The cost of a summary that rides on the cache."""
        return self.prompt_cost(used, self.read) + INSTRUCTION_TOKENS + self.output * EXPECTED_SUMMARY_TOKENS


def checkpoint_pays(terms: CachePricing, used: int, after: int, growth: float, steps: int, needs_summary: bool) -> bool:
    """For a checkpoint that takes a view from `used` tokens to `after`, in a session of `steps` of `growth` each."""
    if used - after < LEAST_FREED * after:
        return False
    saving = terms.prompt_cost(used, terms.read) - terms.prompt_cost(after, terms.read)  # on each later call
    cost = (terms.summary_cost(used) if needs_summary else 0) + (
        0 if terms.is_cold else after * (terms.miss - terms.read)
    )
    # Each step since the view had the size `after` has paid to read, on average, half of what would now be freed.
    wasted = saving * (used - after) / max(growth, 1) / 2
    return wasted >= cost and saving * HORIZON * steps >= cost


def summary_pays_before_expiry(terms: CachePricing, used: int, after: int) -> bool:
    """Whether to write a summary while it is still cheap, so that the first call after a pause can be compacted."""
    saving = terms.prompt_cost(used, terms.miss) - terms.prompt_cost(after, terms.miss)
    return used - after >= LEAST_FREED * after and RETURNS * saving >= terms.summary_cost(used)
