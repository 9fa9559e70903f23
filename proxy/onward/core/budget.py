"""From a model's limits to the room that a view may use."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from onward.compaction.context import UNLIMITED, ViewBudget
from onward.core.records import LearnedLimits

DEFAULT_REPLY_TOKENS = 4096  # tokens kept free for the reply of a request that sets no cap
SAFETY = 0.96  # of the budget; the rest absorbs the error of the estimate
ESTIMATE_ERROR = 0.02  # of a prompt; about how far off a calibrated estimate can be
TIGHT_SAFETY = 0.88  # of the room, if that leaves more: a large system prompt never changes, so it needs no margin
TRANSPARENT = 0.4  # of the budget; below it a request is left alone
BLIND_RETRY = 32_000  # tokens; the most that a retry uses when nothing hints at the limit
BUNDLED_SOURCE, GUESSED = "bundled table", "guessed"  # sources of a window


def smallest_limit(*values: int | None) -> int | None:
    """The smallest limit. None and 0 both stand for no limit."""
    return min(filter(None, values), default=None)


@dataclass(frozen=True, slots=True)
class Window:
    """A model's limits in tokens, and where they come from. None is unknown."""

    total: int | None = None  # prompt and reply together
    input: int | None = None
    source: str = "unknown"

    @property
    def prompt_limit(self) -> int | None:
        return smallest_limit(self.total, self.input)

    @property
    def is_stated(self) -> bool:
        """Whether the user or the server itself gave it. If so, no guess may lower it."""
        return self.prompt_limit is not None and self.source not in (BUNDLED_SOURCE, GUESSED)

    def lowered(self, total: int | None, input: int | None, source: str) -> Window:
        lower = Window(smallest_limit(self.total, total), smallest_limit(self.input, input), source)
        return self if (lower.total, lower.input) == (self.total, self.input) else lower

    def budget(self, cap: int | None, fixed: int = 0) -> int | None:
        """The input limit less room for the reply, which gives way to a system prompt and tools of `fixed` tokens."""
        if self.total is None:
            return self.input
        left = max(0, self.total - fixed)
        reply = min(cap or DEFAULT_REPLY_TOKENS, self.total // 4 if left > fixed else left // 4)
        return smallest_limit(self.total - reply, self.input)

    def holds(self, prompt: int, cap: int | None) -> bool:
        """Return whether a prompt of about this size and its output cap may fit. An error will tell if they do not."""
        prompt = int(prompt * (1 - ESTIMATE_ERROR))
        return prompt + (cap or 0) <= (self.total or UNLIMITED) and prompt <= (self.input or UNLIMITED)

    def fitted_cap(self, cap: int | None, prompt: int, unsure: int) -> int | None:
        """`cap`, or what fits beside a prompt of which `unsure` tokens are not yet confirmed by the provider."""
        if cap is None or self.total is None or prompt + unsure // 10 + cap <= self.total:
            return cap
        free = self.total - prompt
        return cap if free <= 0 else max(1, free // 2, free - unsure // 5 - prompt // 100 - 32)


UNKNOWN: Window = Window()


def build_view_budget(budget: int | None, max_context: int | None, fixed: int, scale: float) -> ViewBudget:
    """`fixed` is the local count of system prompt and tools; `scale` is provider tokens per local token."""
    soft = int(budget / scale) - fixed if budget else UNLIMITED
    real = max(int(budget * SAFETY / scale) - fixed, int(soft * TIGHT_SAFETY)) if budget else UNLIMITED
    if max_context:
        soft = min(soft, max(int(max_context / scale) - fixed, max_context // 4))
    return ViewBudget(max(soft, 1), max(real, 1))


def guess_retry_budget(refused: int, accepted: Iterable[int]) -> int:
    """The size of the retry after a context error that states no limit."""
    known = max((size for size in accepted if size < refused), default=0)
    return known if known * 4 >= refused else min(refused // 2, BLIND_RETRY)


# How large one call's prompt may be.

LEAST_ROOM = 4000  # tokens; a client's limit that leaves less is not worth keeping under


@dataclass(frozen=True, slots=True)
class Budget:
    """Limits on the whole prompt, by the provider's count. `room_for` turns them into limits on the view, by ours."""

    window: Window = UNKNOWN
    tokens: int | None = None  # what fits beside the reply; None if the window is not known
    soft: int | None = None  # the same, or less where `max_context` asks for less
    size: int | None = None  # bytes of the body, where an error has stated a limit
    is_clients: bool = False  # `tokens` is where the agent compacts by itself, which is short of the window

    def fullness(self, tokens: int) -> float:
        return tokens / (self.soft or UNLIMITED)


def budget_for(call: Any, declared: Window, learned: LearnedLimits, max_context: int | None) -> Budget:
    window = declared.lowered(learned.total, learned.input, "learned")
    if not (window.is_stated or learned.total or learned.input):
        window = window.lowered(learned.guessed_total, learned.guessed, GUESSED)
    tokens = window.budget(call.max_output_tokens, call.fixed_tokens)
    own = call.client_limit(window.prompt_limit)  # past it, the agent would compact by itself
    if own and learned.agent == call.profile.name and not call.has_stated_limit:
        own = smallest_limit(own, learned.agents_limit)
    if own and call.fixed_tokens + LEAST_ROOM < own < (tokens or UNLIMITED):
        return Budget(window, own, smallest_limit(own, max_context), learned.size, is_clients=True)
    return Budget(window, tokens, smallest_limit(tokens, max_context), learned.size)
