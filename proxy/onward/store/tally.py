"""What a session's events add up to, and what Onward saved.

Costs are in tokens of uncached input. The yardstick is the same calls sent whole to a model with no limit and a
perfect prefix cache. Views are priced by the same rule, except that a rewritten view is taken to miss the cache
altogether. Summary calls are charged as the provider reported them, failed and unused ones too.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from onward.compaction.checkpoint import Action
from onward.store.records import Event, EventKind

CACHED_PRICE, OUTPUT_PRICE = 0.1, 5.0  # of a token, where uncached input costs 1
CHARACTERS_PER_TOKEN = 4  # for a summary whose provider reported no usage
REWRITES = frozenset(action.value for action in Action) - {Action.RECALL.value}  # recall only extends a view


@dataclass(slots=True)
class Tally:
    """Takes one session's events in order."""

    counts: Counter[str] = field(default_factory=Counter)
    whole: float = 0.0  # the yardstick
    shorter_views: float = 0.0
    lost_cache: float = 0.0
    summaries: float = 0.0
    _history: int = 0  # tokens, at the last answered call
    _view: int = 0

    def add(self, event: Event) -> None:
        if event.kind is EventKind.CALL:
            self._call(event)
        elif event.kind is EventKind.SUMMARY:
            self._summary(event)

    def _call(self, event: Event) -> None:
        actions = event.actions
        self.counts.update(actions)
        self.counts["failed_calls"] += event.has_failed
        if event.status != 200 or event.outcome not in ("ok", "disconnected"):
            return
        new = max(0, event.history_tokens - self._history)
        whole, view = _cost(event.history_tokens, new), _cost(event.view_tokens, new)
        self.whole += whole
        self.shorter_views += whole - view
        if REWRITES.intersection(actions):
            self.lost_cache += event.view_tokens - view
        self._history, self._view = event.history_tokens, event.view_tokens

    def _summary(self, event: Event) -> None:
        is_ok = event.outcome == "ok"
        self.counts["summaries" if is_ok else "failed_summaries"] += 1
        prompt = event.prompt_tokens or self._view * is_ok
        output = event.output_tokens or event.summary_characters / CHARACTERS_PER_TOKEN
        self.summaries += _cost(prompt, prompt - event.cached_tokens) + OUTPUT_PRICE * output

    def totals(self) -> dict[str, int]:
        counts = self.counts
        actions = {"compactions": counts["compact"], "prunes": counts["prune"], "retries": counts["retry"]}
        return actions | {name: counts[name] for name in ("failed_calls", "summaries", "failed_summaries")}

    def savings(self) -> dict[str, Any]:
        gain, lost, summaries = round(self.shorter_views), round(self.lost_cache), round(self.summaries)
        net = gain - lost - summaries
        return {
            "without_onward": round(self.whole),
            "shorter_views": gain,
            "lost_cache": lost,
            "summary_calls": summaries,
            "net": net,
            "share": round(net / self.whole, 4) if self.whole else 0.0,
            "prices": {"input": 1.0, "cached_input": CACHED_PRICE, "output": OUTPUT_PRICE},
        }


def _cost(tokens: int, uncached: int) -> float:
    uncached = min(max(uncached, 0), tokens)
    return uncached + CACHED_PRICE * (tokens - uncached)
