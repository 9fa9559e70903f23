"""Plausibility checks on the prompt size that a provider reports.

Throughout, `reported` is the provider's count and `local` is Onward's. Onward's count is called rough when it was made
without a vocabulary, and can then be several times too high.
"""

from __future__ import annotations

from dataclasses import dataclass

from onward.core.tokens.estimator import TokenEstimate
from onward.history.history import Size
from onward.history.tokens import UsageSample

# No model has a smaller window.
MIN_WINDOW_TOKENS = 1000
# What a chat template or a changed date may add to a count.
SLACK_TOKENS = 300
# A rough count makes the checks for a low figure this many times more lenient.
ROUGH_COUNT_LENIENCY = 2

# A credible count is at least one part in so many of the plain text, and at most a multiple of the prompt plus a
# margin.
CREDIBLE_TEXT_DIVISOR = 4
MAX_CREDIBLE_RATIO = 3
CREDIBLE_MARGIN_TOKENS = 4000

# No tokenizer counts less than this share of what Onward counts.
MIN_TOKENIZER_RATIO = 0.6
# A count below this never shows where a server cuts prompts.
MIN_TRUNCATED_TOKENS = 1800
# A count of at least this share of the plain text was not truncated.
COMPLETE_TEXT_SHARE = 0.9
# A count has stopped growing if it rose by less than this share of the text that was added.
MIN_GROWTH_SHARE = 0.2
# A count below this multiple of the new messages may be a gateway's count of the uncached part alone.
MAX_UNCACHED_RATIO = 1.5
# A server that cuts a prompt keeps about half its window or more, so its counts differ by less than this factor.
MAX_TRUNCATED_SPREAD = 2.2

# Cached tokens were left out of a count that is below this share of the estimate, if adding them brings the count this
# many times closer.
OMITTED_CACHE_SHARE = 0.8
OMITTED_CACHE_IMPROVEMENT = 3

# Without a usage sample, a count is surprising only below this share of the plain text.
MIN_UNCALIBRATED_SHARE = 0.5
# With a sample, a count is expected within these shares of the estimate, widened by these shares of the unconfirmed
# part.
MIN_EXPECTED_SHARE = 0.85
MAX_EXPECTED_SHARE = 1.15
UNCONFIRMED_SHORTFALL = 0.25
UNCONFIRMED_EXCESS = 0.6
# Two counts have the same ratio to Onward's if the quotient of their ratios is within these bounds.
MIN_RATIO_AGREEMENT = 0.9
MAX_RATIO_AGREEMENT = 1.1

# A figure is a constant if it was given for prompts that differ by this much, of which one was below this share of it.
CONSTANT_SPREAD_TOKENS = 100
CONSTANT_PROMPT_SHARE = 0.65


def is_credible(reported: int, sent: Size) -> bool:
    """Return whether a count could be of this prompt.

    Gateways report constants, and hosted tools add up several passes.
    """
    lowest = sent.text_tokens // CREDIBLE_TEXT_DIVISOR
    return lowest < reported <= MAX_CREDIBLE_RATIO * sent.tokens + CREDIBLE_MARGIN_TOKENS


def was_truncated(reported: int, sent: Size, previous: UsageSample | None, *, is_rough: bool = False) -> bool:
    """Return whether the server cut the prompt: its count is far below the plain text, or has stopped growing."""
    if reported < MIN_TRUNCATED_TOKENS:
        return False
    leniency = ROUGH_COUNT_LENIENCY if is_rough else 1
    if reported < MIN_TOKENIZER_RATIO / leniency * sent.text_tokens:
        return True
    if previous is None or reported >= COMPLETE_TEXT_SHARE * sent.text_tokens:
        return False
    added_tokens = sent.text_tokens - previous.plain
    return added_tokens > SLACK_TOKENS and reported - previous.reported < MIN_GROWTH_SHARE / leniency * added_tokens


def confirms_truncation(reported: int, local: int, suspect: UsageSample, largest_accepted: int) -> bool:
    """Return whether a second low count in a row shows a limit.

    A gateway that leaves out cached tokens also counts low, but it counts just the new messages.
    """
    if reported < MAX_UNCACHED_RATIO * (local - suspect.local) + SLACK_TOKENS:
        return False
    highest = max(largest_accepted, suspect.reported, reported)
    return highest < MAX_TRUNCATED_SPREAD * min(reported, suspect.reported)


def add_omitted_cache_reads(reported: int, cached: int, expected: int) -> int:
    """Return the size of the whole prompt, even if a gateway has left the cached part out of its count."""
    is_low = reported < OMITTED_CACHE_SHARE * expected
    if is_low and abs(reported + cached - expected) < (expected - reported) / OMITTED_CACHE_IMPROVEMENT:
        return reported + cached
    return reported


def is_surprising(
    reported: int, expected: TokenEstimate, fixed_tokens: int, *, is_calibrated: bool, is_rough: bool
) -> bool:
    """Return whether a count is further from the estimate than tokenizers differ.

    The lower bound rests on the plain text alone, because providers may skip old reasoning.
    """
    text_tokens = expected.size.text_tokens + fixed_tokens
    if not is_calibrated:
        leniency = ROUGH_COUNT_LENIENCY if is_rough else 1
        return reported < MIN_UNCALIBRATED_SHARE / leniency * text_tokens
    unconfirmed = expected.unconfirmed_tokens
    lowest = MIN_EXPECTED_SHARE * expected.scale * text_tokens - UNCONFIRMED_SHORTFALL * unconfirmed - SLACK_TOKENS
    highest = MAX_EXPECTED_SHARE * expected.tokens + UNCONFIRMED_EXCESS * unconfirmed + SLACK_TOKENS
    return not lowest <= reported <= highest


def confirms_ratio(reported: int, local: int, suspect: UsageSample) -> bool:
    """Return whether two surprising counts in a row have the same ratio to Onward's, and a tokenizer could have it."""
    if reported <= MIN_TOKENIZER_RATIO * local:
        return False
    agreement = (reported / local) / (suspect.reported / suspect.local)
    return MIN_RATIO_AGREEMENT < agreement < MAX_RATIO_AGREEMENT


@dataclass(frozen=True, slots=True)
class RepeatedCount:
    """The provider's latest count, and the range of Onward's counts for which the provider gave that figure."""

    reported: int = 0
    min_local: int = 0
    max_local: int = 0

    def update(self, reported: int, local: int) -> RepeatedCount:
        """Return the state after one more count."""
        if reported != self.reported:
            return RepeatedCount(reported, local, local)
        return RepeatedCount(reported, min(self.min_local, local), max(self.max_local, local))

    @property
    def is_constant(self) -> bool:
        """Whether the figure ignores the prompt.

        A server that cuts repeats its limit too, but not for a short prompt.
        """
        has_varied = self.max_local - self.min_local > CONSTANT_SPREAD_TOKENS
        return has_varied and self.min_local < CONSTANT_PROMPT_SHARE * self.reported
