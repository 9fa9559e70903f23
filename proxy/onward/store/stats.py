"""How often Onward stepped in during a session, and how often something failed."""

from __future__ import annotations

from collections import Counter

from onward.store.models import Event, EventKind


class SessionStats:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, event: Event) -> None:
        if event.kind is EventKind.CALL:
            self._counts.update(event.actions)
            self._counts["failed_calls"] += event.has_failed
        elif event.kind is EventKind.SUMMARY:
            self._counts["summaries" if event.outcome == "ok" else "failed_summaries"] += 1

    def totals(self) -> dict[str, int]:
        counts = self._counts
        actions = {"compactions": counts["compact"], "prunes": counts["prune"], "retries": counts["retry"]}
        return actions | {name: counts[name] for name in ("failed_calls", "summaries", "failed_summaries")}
