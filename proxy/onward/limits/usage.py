"""Whether the usage in a reply can be believed, and what it shows of the server."""

from __future__ import annotations

from dataclasses import dataclass

from onward.conversation.history import Weight
from onward.conversation.tokens import Baseline

SMALLEST_WINDOW = 1000  # tokens; no model has fewer
SMALLEST_CUT = 1800  # tokens; a usage figure under this never shows where a server cuts


def is_credible(reported: int, sent: Weight) -> bool:
    """Some gateways report a constant, and server-side tools add up several passes over the prompt."""
    return sent.plain // 4 < reported <= 3 * sent.tokens + 4000


def was_truncated(reported: int, sent: Weight, before: Baseline | None, *, is_rough: bool = False) -> bool:
    """Whether the server cut the prompt: it counted far less than the plain text, or its count stopped growing.

    Our count `is_rough` without a vocabulary, and can then be several times too high.
    """
    doubt = 2 if is_rough else 1
    if reported < SMALLEST_CUT:
        return False
    if reported < 0.6 / doubt * sent.plain:
        return True
    if before is None or reported >= 0.9 * sent.plain:
        return False
    grown = sent.plain - before.plain
    return grown > 300 and reported - before.reported < 0.2 / doubt * grown


@dataclass(frozen=True, slots=True)
class LastCount:
    """The provider's latest count, and the range of our own counts for which it has given that same figure."""

    reported: int = 0
    least: int = 0
    most: int = 0

    def after(self, reported: int, local: int) -> LastCount:
        if reported != self.reported:
            return LastCount(reported, local, local)
        return LastCount(reported, min(self.least, local), max(self.most, local))

    @property
    def is_constant(self) -> bool:
        """A server that cuts repeats its limit too, but never for a prompt well under it."""
        return self.most - self.least > 100 and self.least < 0.65 * self.reported
