"""Adds up what a replay observes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

DECIMALS = 3

# These are the scores of one recording or of many, by name. A share is None if there was nothing to check.
Scores = dict[str, float | None]


class Tally:
    """Named sums and named checks, which can be merged across recordings before any score is worked out."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(int)
        self._checks: defaultdict[str, int] = defaultdict(int)

    def __getitem__(self, name: str) -> float:
        return self._sums.get(name, 0)

    def add(self, **amounts: float) -> None:
        """Add to each of the named sums."""
        for name, amount in amounts.items():
            self._sums[name] += amount

    def check(self, name: str, outcomes: Iterable[bool]) -> None:
        """Count checks of one kind, and how many of them passed."""
        for has_passed in outcomes:
            self._checks[name] += 1
            self._sums[name] += has_passed

    def merge(self, other: Tally) -> None:
        """Add all of another tally to this one."""
        self.add(**other._sums)
        for name, count in other._checks.items():
            self._checks[name] += count

    def share(self, name: str) -> float | None:
        """Return the share of the checks of one kind that passed."""
        return ratio(self[name], self._checks.get(name, 0))


def ratio(part: float, whole: float) -> float | None:
    """Return a rounded quotient, or None if the divisor is zero."""
    return round(part / whole, DECIMALS) if whole else None
