"""Estimates the provider's count of a view from its counts of earlier views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onward.compaction import layout
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint
from onward.history.history import History, Size
from onward.history.tokens import UsageSample, estimate_provider_tokens


@dataclass(frozen=True, slots=True)
class TokenEstimate:
    """The size of a whole prompt, including the system prompt and tools.

    Attributes:
        size: The size by Onward's own count.
        tokens: The count that the provider is expected to report.
        unconfirmed_tokens: The part of `tokens` that the provider has not counted in an earlier call.
    """

    size: Size
    tokens: int
    unconfirmed_tokens: int

    @property
    def scale(self) -> float:
        """The provider's tokens for each of Onward's."""
        return self.tokens / self.size.tokens if self.size.tokens else 1.0


@dataclass(frozen=True, slots=True)
class TokenEstimator:
    """Estimates views of one history, for one model.

    Attributes:
        history: The messages that the client sent.
        model: The model's name.
        fixed_tokens: Onward's count of the system prompt and tools.
        samples: The session's usage samples that apply, oldest first.
        default_sample: Another session's sample, which lends its ratio until this session has a sample.
        is_main: The history is its session's main thread.
    """

    history: History
    model: str
    fixed_tokens: int
    samples: Sequence[UsageSample]
    default_sample: UsageSample | None
    is_main: bool = True

    def estimate(self, checkpoint: Checkpoint) -> TokenEstimate:
        """Estimate the view that a checkpoint gives.

        If it extends a counted view, only the new messages are uncertain.
        """
        size = layout.view_size(self.history, checkpoint).plus(Size(self.fixed_tokens))
        for sample in reversed(self.samples):
            if sample.precedes(self.history, checkpoint.id):
                tokens = estimate_provider_tokens(size.tokens, sample, extends=True)
                return TokenEstimate(size, tokens, max(0, tokens - sample.reported))
        largest = max(self.samples, key=lambda sample: sample.local, default=self.default_sample)
        tokens = estimate_provider_tokens(size.tokens, largest, extends=False)
        return TokenEstimate(size, tokens, tokens)

    def count_hidden_tokens(self, checkpoint: Checkpoint, estimate: TokenEstimate) -> tuple[int, int]:
        """Return the tokens of the history that a view leaves out, by the provider's count and by Onward's.

        What was left out earlier keeps the ratio of its time, so that a history does not seem to shrink.
        """
        if not checkpoint.length:
            return 0, 0
        local = layout.view_size(self.history, EMPTY_CHECKPOINT).tokens + self.fixed_tokens - estimate.size.tokens
        for sample in reversed(self.samples):
            if self.history.begins_with(sample.length, sample.link):
                return sample.hidden + round((local - sample.hidden_local) * sample.ratio), local
        return round(local * estimate.scale), local

    def build_sample(
        self,
        checkpoint: Checkpoint,
        estimate: TokenEstimate,
        reported: int,
        budget: int | None,
        now: float,
        withheld: int = 0,
    ) -> UsageSample:
        """Pair Onward's count of a view with the count that the provider `reported`."""
        hidden, hidden_local = self.count_hidden_tokens(checkpoint, estimate)
        return UsageSample(
            model=self.model,
            checkpoint=checkpoint.id,
            length=len(self.history),
            link=self.history.prefix_hashes[-1],
            local=estimate.size.tokens,
            reported=reported,
            plain=estimate.size.text_tokens,
            budget=budget or 0,
            at=now,
            hidden=hidden,
            hidden_local=hidden_local,
            is_main=self.is_main,
            withheld=withheld,
        )
