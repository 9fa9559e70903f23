"""Estimates the provider's count of a view, from its counts of earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onward.compaction import layout
from onward.compaction.checkpoint import BLANK, Checkpoint
from onward.transcript.history import History, Weight
from onward.transcript.tokens import Baseline, estimate


@dataclass(frozen=True, slots=True)
class Estimate:
    weight: Weight  # by our count, with system prompt and tools
    tokens: int  # by the provider's count, as we expect it
    unsure: int  # of those, how many the provider has not yet counted

    @property
    def scale(self) -> float:
        """The provider's tokens for each of ours."""
        return self.tokens / self.weight.tokens if self.weight.tokens else 1.0


@dataclass(frozen=True, slots=True)
class Meter:
    """Measures the views of one history, for one model."""

    history: History
    model: str
    fixed_tokens: int  # system prompt and tools
    baselines: Sequence[Baseline]  # the session's for this model, oldest first
    fallback: Baseline | None  # another session's, which lends its ratio until this one has a baseline
    is_main: bool = True  # the history is its session's main thread

    def measure(self, checkpoint: Checkpoint) -> Estimate:
        weight = layout.weight(self.history, checkpoint).plus(Weight(self.fixed_tokens))
        extended = next((each for each in reversed(self.baselines) if each.precedes(self.history, checkpoint.id)), None)
        baseline = extended or max(self.baselines, key=lambda each: each.local, default=self.fallback)
        tokens = estimate(weight.tokens, baseline, extends=extended is not None)
        return Estimate(weight, tokens, max(0, tokens - extended.reported) if extended else tokens)

    def hidden(self, checkpoint: Checkpoint, view: Estimate) -> tuple[int, int]:
        """Tokens of the history that a view leaves out, by the provider's count and by ours.

        What was left out earlier keeps the ratio of its time, so that a history does not seem to shrink.
        """
        if not checkpoint.length:
            return 0, 0
        local = layout.weight(self.history, BLANK).tokens + self.fixed_tokens - view.weight.tokens
        last = next(
            (each for each in reversed(self.baselines) if self.history.begins_with(each.length, each.link)), None
        )
        if last is None:
            return round(local * view.scale), local
        return last.hidden + round((local - last.hidden_local) * last.ratio), local

    def baseline(
        self, checkpoint: Checkpoint, view: Estimate, reported: int, budget: int | None, at: float, withheld: int = 0
    ) -> Baseline:
        """Pairs our count of a view with the one that the provider `reported`."""
        of_view = (self.model, checkpoint.id, len(self.history), self.history.links[-1], view.weight.tokens)
        hidden = self.hidden(checkpoint, view)
        return Baseline(*of_view, reported, view.weight.plain, budget or 0, at, *hidden, self.is_main, withheld)
