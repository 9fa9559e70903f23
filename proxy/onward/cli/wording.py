"""The phrases that several commands share, so that the same event always reads the same.

`onward status` runs often and imports this module, which therefore imports next to nothing. Costs are worded in
`onward.cli.formatting`.
"""

from __future__ import annotations

from onward.cli.output import pluralise

SUMMARIES_OFF = "Summaries are off. Compacted requests will contain your messages and a log of tool calls."
SUBSCRIPTION_COSTS = (
    "A subscription has no per-token bill, so dollar amounts are what the same tokens would cost at API prices."
)
SUBSCRIPTION_GAINS = {
    "fit": (
        "With a subscription, Onward lets the session continue past the context window. "
        "Add --policy save to send fewer tokens against your plan's usage limits."
    ),
    "save": (
        "With a subscription, Onward lets the session continue past the context window, "
        "and each prune or compaction means fewer tokens sent against your plan's usage limits."
    ),
}
MIN_ROUNDED_TOKENS = 10_000  # Rounding a smaller count to thousands would hide too much of it.


def describe_calls(calls: int, failed_calls: int) -> str:
    """Return a count of calls, such as "31 calls" or "31 calls (2 failed)"."""
    if failed_calls:
        return f"{pluralise(calls, 'call')} ({failed_calls:,} failed)"
    return pluralise(calls, "call")


def describe_actions(prunes: int, compactions: int) -> str:
    """Return how often a history was shortened, such as "2 prunes, 1 compaction"."""
    return f"{pluralise(prunes, 'prune')}, {pluralise(compactions, 'compaction')}"


def describe_sent(sent_tokens: int, history_tokens: int, *, is_hypothetical: bool = False) -> str:
    """Return how much of the history one call sent, such as "sent 41k of 212k tokens"."""
    verb = "would have sent" if is_hypothetical else "sent"
    sent = round_tokens(sent_tokens)
    history = round_tokens(history_tokens)
    if sent == history:
        return f"{verb} {sent} tokens"
    return f"{verb} {sent} of {history} tokens"


def describe_peaks(max_sent_tokens: int, max_history_tokens: int, *, is_hypothetical: bool = False) -> str:
    """Return a sentence that compares the longest history with the largest request that Onward sent."""
    verb = "would have sent" if is_hypothetical else "sent"
    return (
        f"The history reached {round_tokens(max_history_tokens)} tokens, "
        f"and Onward {verb} at most {round_tokens(max_sent_tokens)} in one call."
    )


def round_tokens(tokens: int) -> str:
    """Return a count of tokens for a sentence, such as "4,200" or "212k"."""
    if tokens < MIN_ROUNDED_TOKENS:
        return f"{tokens:,}"
    return f"{round(tokens / 1000):,}k"
