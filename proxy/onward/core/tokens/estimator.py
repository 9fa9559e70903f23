"""Estimates the provider's count of a view, from its counts of earlier ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onward.compaction import layout
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.history.history import History, Size
from onward.history.tokens import UsageSample, estimate_provider_tokens


@dataclass(frozen=True, slots=True)
class Estimate:
    weight: Size  # by our count, with system prompt and tools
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
    baselines: Sequence[UsageSample]  # the session's for this model, oldest first
    fallback: UsageSample | None  # another session's, which lends its ratio until this one has a baseline
    is_main: bool = True  # the history is its session's main thread

    def measure(self, checkpoint: Checkpoint) -> Estimate:
        weight = layout.view_size(self.history, checkpoint).plus(Size(self.fixed_tokens))
        extended = next((each for each in reversed(self.baselines) if each.precedes(self.history, checkpoint.id)), None)
        baseline = extended or max(self.baselines, key=lambda each: each.local, default=self.fallback)
        tokens = estimate_provider_tokens(weight.tokens, baseline, extends=extended is not None)
        return Estimate(weight, tokens, max(0, tokens - extended.reported) if extended else tokens)

    def hidden(self, checkpoint: Checkpoint, view: Estimate) -> tuple[int, int]:
        """Tokens of the history that a view leaves out, by the provider's count and by ours.

        What was left out earlier keeps the ratio of its time, so that a history does not seem to shrink.
        """
        if not checkpoint.length:
            return 0, 0
        local = layout.view_size(self.history, EMPTY_CHECKPOINT).tokens + self.fixed_tokens - view.weight.tokens
        last = next(
            (each for each in reversed(self.baselines) if self.history.begins_with(each.length, each.link)), None
        )
        if last is None:
            return round(local * view.scale), local
        return last.hidden + round((local - last.hidden_local) * last.ratio), local

    def baseline(
        self, checkpoint: Checkpoint, view: Estimate, reported: int, budget: int | None, at: float, withheld: int = 0
    ) -> UsageSample:
        """Pairs our count of a view with the one that the provider `reported`."""
        of_view = (self.model, checkpoint.id, len(self.history), self.history.prefix_hashes[-1], view.weight.tokens)
        hidden = self.hidden(checkpoint, view)
        return UsageSample(
            *of_view, reported, view.weight.text_tokens, budget or 0, at, *hidden, self.is_main, withheld
        )
