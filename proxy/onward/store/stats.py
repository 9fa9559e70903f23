"""Counts of what happened in a session, which the HTTP API, `onward show`, `onward run` and `onward replay` share."""

from __future__ import annotations

from dataclasses import dataclass

from onward.compaction.checkpoint import Action
from onward.store.models import Event, EventKind, EventOutcome

RETRY_ACTION = "retry"  # In an event's actions, this means that the call was sent upstream again with a shorter view.


@dataclass(slots=True)
class SessionStats:
    """How often Onward stepped in, and how often something failed. `Event.has_failed` defines a failure."""

    calls: int = 0
    compactions: int = 0
    prunes: int = 0
    retries: int = 0
    restored_calls: int = 0
    failed_calls: int = 0
    summaries: int = 0
    failed_summaries: int = 0
    max_history_tokens: int = 0
    max_view_tokens: int = 0

    def add(self, event: Event) -> None:
        """Count the event of a call or a summary that has ended."""
        if event.kind is EventKind.CALL:
            self._add_call(event)
        elif event.kind is EventKind.SUMMARY:
            self.summaries += event.outcome == EventOutcome.OK
            self.failed_summaries += event.has_failed

    def _add_call(self, call: Event) -> None:
        actions = call.actions
        self.calls += 1
        self.compactions += Action.COMPACT in actions
        self.prunes += Action.PRUNE in actions
        self.retries += RETRY_ACTION in actions
        self.restored_calls += call.restored
        self.failed_calls += call.has_failed
        self.max_history_tokens = max(self.max_history_tokens, call.history_tokens)
        self.max_view_tokens = max(self.max_view_tokens, call.view_tokens)
