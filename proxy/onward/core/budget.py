"""Works out how large a prompt may be.

A limit passes through three forms. A `Window` is what the model can take. A `Budget` is what one call's whole prompt
may use, after the reply has been allowed for. Both are in the provider's tokens. A `ViewBudget` is what the planner
works with: the part that is left for the messages, in Onward's own tokens.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onward.compaction.context import UNLIMITED, ViewBudget

# Kept free for the reply of a request that sets no output cap.
DEFAULT_REPLY_TOKENS = 4096
# The reply is given at most one part in this many of the window, however large the client's cap.
REPLY_DIVISOR = 4
# The share of the budget that a view may fill. The rest absorbs the error of the token estimate.
SAFE_SHARE = 0.96
# The same as a share of the messages alone. It applies if it leaves more, since a system prompt needs no margin.
SAFE_MESSAGE_SHARE = 0.88
# About how far off a calibrated estimate can be, as a share of the prompt.
ESTIMATE_ERROR = 0.02
# However large the system prompt is, the messages get one part in this many of `max_context`.
MAX_CONTEXT_DIVISOR = 4
# The largest budget of a retry when nothing hints at the model's limit.
MAX_BLIND_RETRY_TOKENS = 32_000
# An accepted prompt hints at the limit only if the rejected prompt was at most this many times as large.
MAX_REJECTED_RATIO = 4

# An output cap is lowered if it would not fit were the unconfirmed tokens larger by one part in this many.
CAP_CHECK_DIVISOR = 10
# A lowered cap leaves one part in so many of the unconfirmed tokens and of the prompt free, and a few tokens more.
CAP_UNCONFIRMED_DIVISOR = 5
CAP_PROMPT_DIVISOR = 100
CAP_MARGIN_TOKENS = 32

# Values of `Window.source`, which is shown to the user. Discovery adds the names of the servers that it knows.
BUNDLED_SOURCE = "bundled table"
GUESSED_SOURCE = "guessed"
LEARNED_SOURCE = "learned"


def smallest_limit(*limits: int | None) -> int | None:
    """Return the smallest of these limits, where None and 0 both stand for no limit."""
    return min(filter(None, limits), default=None)


@dataclass(frozen=True, slots=True)
class Window:
    """A model's context window.

    Attributes:
        total: The limit on prompt and reply together, or None if that is unknown.
        input: The limit on the prompt alone, or None if that is unknown.
        source: Where the figures come from.
    """

    total: int | None = None
    input: int | None = None
    source: str = "unknown"

    @property
    def prompt_limit(self) -> int | None:
        """The size that no prompt may exceed."""
        return smallest_limit(self.total, self.input)

    @property
    def is_stated(self) -> bool:
        """Whether the user or the server itself gave the window, in which case no guess may lower it."""
        return self.prompt_limit is not None and self.source not in (BUNDLED_SOURCE, GUESSED_SOURCE)

    def lower_to(self, total: int | None, input: int | None, source: str) -> Window:
        """Return the window with these further limits applied. The source changes only if a limit does."""
        total = smallest_limit(self.total, total)
        input = smallest_limit(self.input, input)
        if total == self.total and input == self.input:
            return self
        return Window(total, input, source)

    def prompt_budget(self, max_output_tokens: int | None, fixed_tokens: int = 0) -> int | None:
        """Return the tokens that a prompt may use beside the reply.

        A very large system prompt shrinks the reply's part.
        """
        if self.total is None:
            return self.input
        after_fixed = max(0, self.total - fixed_tokens)
        shared = self.total if after_fixed > fixed_tokens else after_fixed
        reply_tokens = min(max_output_tokens or DEFAULT_REPLY_TOKENS, shared // REPLY_DIVISOR)
        return smallest_limit(self.total - reply_tokens, self.input)

    def may_fit(self, prompt_tokens: int, max_output_tokens: int | None) -> bool:
        """Return whether a prompt of about this size and its output cap may fit. An error will tell if they do not."""
        prompt_tokens = int(prompt_tokens * (1 - ESTIMATE_ERROR))
        fits_total = prompt_tokens + (max_output_tokens or 0) <= (self.total or UNLIMITED)
        return fits_total and prompt_tokens <= (self.input or UNLIMITED)

    def fit_output_cap(self, cap: int | None, prompt_tokens: int, unconfirmed_tokens: int) -> int | None:
        """Return the output cap, lowered if it would not fit beside the prompt.

        `unconfirmed_tokens` is the part of the prompt that the provider has not counted yet, and which needs a margin.
        """
        if cap is None or self.total is None:
            return cap
        free = self.total - prompt_tokens
        if free <= 0 or unconfirmed_tokens // CAP_CHECK_DIVISOR + cap <= free:
            return cap
        margin = unconfirmed_tokens // CAP_UNCONFIRMED_DIVISOR + prompt_tokens // CAP_PROMPT_DIVISOR + CAP_MARGIN_TOKENS
        return min(cap, max(1, free // 2, free - margin))


UNKNOWN_WINDOW = Window()


@dataclass(frozen=True, slots=True)
class Budget:
    """The limits on one call's whole prompt, by the provider's count.

    Attributes:
        window: The model's window, lowered by any learned limit.
        tokens: What fits beside the reply, or None if the window is unknown.
        target: The same, or less where the setting `max_context` asks for less.
        max_bytes: The limit on the request body, if an error has stated one.
        is_client_limit: `tokens` is the size at which the agent compacts by itself, which is short of the window.
    """

    window: Window = UNKNOWN_WINDOW
    tokens: int | None = None
    target: int | None = None
    max_bytes: int | None = None
    is_client_limit: bool = False


def build_view_budget(budget: int | None, max_context: int | None, fixed_tokens: int, scale: float) -> ViewBudget:
    """Convert a prompt's budget in the provider's tokens to a budget for its messages in Onward's tokens.

    `fixed_tokens` is Onward's count of the system prompt and tools. `scale` is the provider's tokens for each of
    Onward's.
    """
    target = UNLIMITED
    limit = UNLIMITED
    if budget:
        target = int(budget / scale) - fixed_tokens
        limit = max(int(budget * SAFE_SHARE / scale) - fixed_tokens, int(target * SAFE_MESSAGE_SHARE))
    if max_context:
        target = min(target, max(int(max_context / scale) - fixed_tokens, max_context // MAX_CONTEXT_DIVISOR))
    return ViewBudget(max(target, 1), max(limit, 1))


def guess_retry_budget(rejected_tokens: int, accepted_sizes: Iterable[int]) -> int:
    """Return the budget of the retry after a context error that states no limit."""
    largest_accepted = max((size for size in accepted_sizes if size < rejected_tokens), default=0)
    if largest_accepted * MAX_REJECTED_RATIO >= rejected_tokens:
        return largest_accepted
    return min(rejected_tokens // 2, MAX_BLIND_RETRY_TOKENS)
