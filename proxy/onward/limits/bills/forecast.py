"""What `--policy save` would have cost, for calls that were made without it.

The history is not at hand, so this plays the policy's own rule on sizes alone. Where the recorded view is the
smaller, `save` would have had to make that one too, and the call costs what it did.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from onward.compaction.economy import WORKING_ROOM, Terms, pays, pays_before_expiry
from onward.limits.bills.comparison import Cost, resized

AFTER = WORKING_ROOM // 2  # tokens that a compaction leaves by our count, besides the system prompt and tools
RECENT_STEPS = 100  # over which growth is averaged
SUMMARY_CALLS = 4  # that an agent makes while a summary is being written
PAUSE = 0.75  # of the cache's lifetime, after which `save` writes a summary


@dataclass(slots=True)
class _Thread:
    at: float
    size: int = 0  # of the prompt under `save`
    steps: int = 0
    wholes: deque[int] = field(default_factory=lambda: deque([0], RECENT_STEPS + 1))  # the direct prompts
    due: int | None = None  # the step at which a summary will be there


class Forecast:
    """Takes one session's costs in order."""

    def __init__(self) -> None:
        self._threads: dict[tuple[str, str], _Thread] = {}
        self._is_ahead = False  # of the recorded views, whose summaries it then does not need

    def add(self, cost: Cost) -> float:
        event = cost.event
        if cost.is_own:
            return 0.0 if self._is_ahead else cost.through
        if event.policy == "save" and not event.shadow:
            self._is_ahead = False
            return cost.through
        thread = self._threads.setdefault((event.conversation, event.model), _Thread(event.at))
        return self._call(thread, cost)

    def _call(self, thread: _Thread, cost: Cost) -> float:
        event, whole, fixed = cost.event, cost.whole, cost.event.fixed_tokens
        prices = cost.prices if cost.has_cache else cost.prices.without_cache()
        terms = Terms(prices.read, prices.miss, prices.output, fixed, False, prices.long_from, prices.long_input)
        summaries, used, after = 0.0, thread.size - fixed, round(AFTER * event.scale)
        if 0 < PAUSE * prices.cache_seconds < event.at - thread.at and pays_before_expiry(terms, used, after):
            summaries, thread.due = terms.summary(used) * (thread.due is None), thread.steps

        step = whole.prompt - thread.wholes[-1]
        size, cached = thread.size + step, whole.cached - (thread.wholes[-1] - thread.size)
        if thread.due is not None and thread.steps >= thread.due:
            size, cached, thread.due = min(size, fixed + after), 0, None
        is_ahead = step >= 0 and size < cost.view_tokens
        thread.at, thread.size, thread.steps = event.at, size if is_ahead else cost.view_tokens, thread.steps + 1
        thread.wholes.append(whole.prompt)
        if event.role != "side":
            self._is_ahead = is_ahead

        used, growth = thread.size - fixed, (thread.wholes[-1] - thread.wholes[0]) / (len(thread.wholes) - 1)
        if thread.due is None and pays(terms, used, after, growth, thread.steps, needs_summary=True):
            summaries, thread.due = summaries + terms.summary(used), thread.steps + SUMMARY_CALLS
        if not is_ahead:
            return summaries + cost.through
        return summaries + cost.prices.cost(resized(whole, size, max(cached, min(whole.cached, fixed))))
