"""This process's counts. `observe` is in the way of every call, so it only adds; `exposition` does the rest.

Every label's value is a word of Onward's own, never one that a client or a provider chose.
"""

from __future__ import annotations

import bisect
from collections import Counter
from dataclasses import dataclass, field

from onward.store.records import Event, EventKind, Identity

# A call that did several things is counted once, under the first of them here.
ACTIONS = ("compact", "prune", "clip", "evict", "recall", "unsign", "reuse", "pass")
ADDED_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0)  # seconds
SUMMARY_BOUNDS = (1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 45.0, 60.0, 120.0, 300.0)


@dataclass(slots=True)
class Durations:
    bounds: tuple[float, ...]
    counts: Counter[int] = field(default_factory=Counter)  # by position of the least bound that holds them
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect.bisect_left(self.bounds, seconds)] += 1
        self.seconds += seconds


class Metrics:
    def __init__(self) -> None:
        self.calls = Counter({(action, "ok"): 0 for action in ACTIONS})
        self.tokens = Counter(history=0, view=0)
        self.summaries = Counter(ok=0)
        self.summary_tokens = Counter(prompt=0, cached=0, output=0)
        self.suppressed: Counter[str] = Counter()
        self.warnings = Counter(store=0)
        self.retries = 0
        self.added = Durations(ADDED_BOUNDS)
        self.summary_durations = Durations(SUMMARY_BOUNDS)

    def observe(self, _: Identity, event: Event) -> None:
        if event.kind is EventKind.CALL:
            self._call(event)
        elif event.kind is EventKind.SUMMARY:
            self.summaries[event.outcome] += 1
            self.summary_durations.add(event.seconds)
            self.summary_tokens.update(
                prompt=event.prompt_tokens, cached=event.cached_tokens, output=event.output_tokens
            )

    def _call(self, event: Event) -> None:
        actions = event.action.split(",")
        self.calls[next((action for action in ACTIONS if action in actions), "pass"), event.outcome or "other"] += 1
        self.tokens["history"] += event.history_tokens
        self.tokens["view"] += event.view_tokens
        self.retries += "retry" in actions
        if event.attempts:
            self.added.add(event.added_seconds)
        if event.suppressed:
            self.suppressed[event.suppressed] += 1
        if event.warning:
            self.warnings[event.warning] += 1
