"""From a model's limits to the room that a view may use."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from onward.compaction.situation import UNLIMITED, Room

DEFAULT_REPLY = 4096  # tokens kept free for the reply of a request that sets no cap
SAFETY = 0.96  # of the budget; the rest absorbs the error of the estimate
ESTIMATE_ERROR = 0.02  # of a prompt; about how far off a calibrated estimate can be
TIGHT_SAFETY = 0.88  # of the room, if that leaves more: a large system prompt never changes, so it needs no margin
TRANSPARENT = 0.4  # of the budget; below it a request is left alone
BLIND_RETRY = 32_000  # tokens; the most that a retry uses when nothing hints at the limit
BUNDLED, GUESSED = "bundled table", "guessed"  # sources of a window


def least(*values: int | None) -> int | None:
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
        return least(self.total, self.input)

    @property
    def is_stated(self) -> bool:
        """Whether the user or the server itself gave it. If so, no guess may lower it."""
        return self.prompt_limit is not None and self.source not in (BUNDLED, GUESSED)

    def lowered(self, total: int | None, input: int | None, source: str) -> Window:
        lower = Window(least(self.total, total), least(self.input, input), source)
        return self if (lower.total, lower.input) == (self.total, self.input) else lower

    def budget(self, cap: int | None, fixed: int = 0) -> int | None:
        """The input limit less room for the reply, which gives way to a system prompt and tools of `fixed` tokens."""
        if self.total is None:
            return self.input
        left = max(0, self.total - fixed)
        reply = min(cap or DEFAULT_REPLY, self.total // 4 if left > fixed else left // 4)
        return least(self.total - reply, self.input)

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


UNKNOWN = Window()


def room_for(budget: int | None, max_context: int | None, fixed: int, scale: float) -> Room:
    """`fixed` is the local count of system prompt and tools; `scale` is provider tokens per local token."""
    soft = int(budget / scale) - fixed if budget else UNLIMITED
    real = max(int(budget * SAFETY / scale) - fixed, int(soft * TIGHT_SAFETY)) if budget else UNLIMITED
    if max_context:
        soft = min(soft, max(int(max_context / scale) - fixed, max_context // 4))
    return Room(max(soft, 1), max(real, 1))


def blind_budget(refused: int, accepted: Iterable[int]) -> int:
    """The size of the retry after a context error that states no limit."""
    known = max((size for size in accepted if size < refused), default=0)
    return known if known * 4 >= refused else min(refused // 2, BLIND_RETRY)
