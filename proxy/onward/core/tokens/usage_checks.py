"""Whether the usage in a reply can be believed, and what it shows of the server."""

from __future__ import annotations

from dataclasses import dataclass

from onward.core.tokens.estimator import Estimate
from onward.history.history import Size
from onward.history.tokens import UsageSample

SMALLEST_WINDOW = 1000  # tokens; no model has fewer
SLACK = 300  # tokens; what a template or a changed date may add
SMALLEST_CUT = 1800  # tokens; a usage figure under this never shows where a server cuts


def is_credible(reported: int, sent: Size) -> bool:
    """Some gateways report a constant, and server-side tools add up several passes over the prompt."""
    return sent.text_tokens // 4 < reported <= 3 * sent.tokens + 4000


def was_truncated(reported: int, sent: Size, before: UsageSample | None, *, is_rough: bool = False) -> bool:
    """Whether the server cut the prompt: it counted far less than the plain text, or its count stopped growing.

    Our count `is_rough` without a vocabulary, and can then be several times too high.
    """
    doubt = 2 if is_rough else 1
    if reported < SMALLEST_CUT:
        return False
    if reported < 0.6 / doubt * sent.text_tokens:
        return True
    if before is None or reported >= 0.9 * sent.text_tokens:
        return False
    grown = sent.text_tokens - before.plain
    return grown > 300 and reported - before.reported < 0.2 / doubt * grown


def is_cut_again(reported: int, local: int, doubted: UsageSample, largest: int) -> bool:
    """Whether a second low count shows a limit. `largest` is the largest prompt that the model is known to have taken.

    A gateway that leaves out cached tokens also counts low, but it counts just what is new. And a server that cuts
    keeps about half its window or more.
    """
    is_only_the_new = reported < 1.5 * (local - doubted.local) + 300
    return not is_only_the_new and max(largest, doubted.reported, reported) < 2.2 * min(reported, doubted.reported)


def with_cached(reported: int, cached: int, expected: int) -> int:
    """The whole prompt, where a gateway has reported the cached part beside it and not within it."""
    is_apart = reported < 0.8 * expected and abs(reported + cached - expected) < (expected - reported) / 3
    return reported + cached if is_apart else reported


def is_surprising(reported: int, expected: Estimate, fixed: int, *, has_baseline: bool, is_rough: bool) -> bool:
    """Whether it is further from what was expected than tokenizers differ. Providers may skip old reasoning."""
    text = expected.weight.text_tokens + fixed
    if not has_baseline:
        return reported < (0.25 if is_rough else 0.5) * text
    least = 0.85 * expected.scale * text - 0.25 * expected.unsure - SLACK
    return not least <= reported <= 1.15 * expected.tokens + 0.6 * expected.unsure + SLACK


def agrees(reported: int, local: int, doubted: UsageSample) -> bool:
    """Whether two surprising counts in a row have the same ratio to ours, and one that a tokenizer could have."""
    return reported > 0.6 * local and 0.9 < (reported / local) / (doubted.reported / doubted.local) < 1.1


@dataclass(frozen=True, slots=True)
class RepeatedCount:
    """The provider's latest count, and the range of our own counts for which it has given that same figure."""

    reported: int = 0
    least: int = 0
    most: int = 0

    def after(self, reported: int, local: int) -> RepeatedCount:
        if reported != self.reported:
            return RepeatedCount(reported, local, local)
        return RepeatedCount(reported, min(self.least, local), max(self.most, local))

    @property
    def is_constant(self) -> bool:
        """A server that cuts repeats its limit too, but never for a prompt well under it."""
        return self.most - self.least > 100 and self.least < 0.65 * self.reported
