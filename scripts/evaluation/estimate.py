"""Estimates what a run will cost, before any call is made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evaluation.arms import ArmName, Experiment
from evaluation.bill import Bill
from evaluation.conversations import Conversation, message_tokens

SHORT_REPLY_TOKENS = 50  # About the size of a reply without reasoning.
QUESTION_TOKENS = 40  # About what a question and its answer add to the history.
SUMMARIES_PER_WINDOW = 3  # A compaction frees about a third of the window.
MAX_SUMMARY_TOKENS = 3000  # Onward asks for no longer a summary.
SUMMARY_SHARE = 0.08  # In a smaller window, Onward accepts a summary of up to this share.


@dataclass(frozen=True, slots=True)
class CostEstimate:
    """The two ends of what a run is expected to cost. Neither end is a limit.

    Attributes:
        low: The bill if the prompt cache serves each prompt that extends the one before it, and replies are short.
        high: The bill if nothing is cached, and every reply reaches the output cap.
    """

    low: Bill
    high: Bill


def estimate_cost(
    experiment: Experiment, conversations: Sequence[Conversation], arms: Sequence[ArmName]
) -> CostEstimate:
    """Estimate the bill for playing each conversation in each arm. Onward is assumed to fill the window."""
    estimate = CostEstimate(Bill(), Bill())
    output_cap = experiment.model.max_output_tokens
    limit = experiment.prompt_limit

    def add_call(prompt: int, cached: int, short_output: int, long_output: int) -> None:
        prices = experiment.prices
        for bill, usage in (
            (estimate.low, prices.expected_usage(prompt, cached, short_output)),
            (estimate.high, prices.expected_usage(prompt, 0, long_output)),
        ):
            bill.calls += 1
            bill.add_usage(usage, prices)

    for conversation in conversations:
        sizes = list(_history_sizes(conversation))
        for arm in arms:
            for previous, size in zip([0, *sizes], sizes, strict=False):
                prompt = size if arm is ArmName.FULL else min(size, limit)
                cached = max(prompt - (size - previous), 0)
                if arm is ArmName.TRUNCATED and size > limit:
                    cached = 0  # Dropping the oldest message changes the start of the prompt.
                add_call(prompt, cached, min(SHORT_REPLY_TOKENS, output_cap), output_cap)
        if ArmName.ONWARD in arms:
            summary_tokens = min(int(SUMMARY_SHARE * experiment.window), MAX_SUMMARY_TOKENS)
            for _ in range(SUMMARIES_PER_WINDOW * sizes[-1] // experiment.window):
                add_call(limit, 0, summary_tokens, summary_tokens + output_cap)
    return estimate


def _history_sizes(conversation: Conversation) -> Iterator[int]:
    """Yield the tokens of the whole history at each call."""
    size = conversation.fixed_tokens
    for message in conversation.messages:
        if message["role"] == "assistant":
            yield size
        size += message_tokens(message)
    for _ in conversation.questions:
        size += QUESTION_TOKENS
        yield size
