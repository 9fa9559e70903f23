"""What is said about a call: its event, and its X-Onward headers. Stages write here, and none reads it back."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from urllib.parse import quote

from onward.call import Call
from onward.compaction.checkpoint import Action
from onward.dialects.base import Usage
from onward.engine.view import View
from onward.logs import log_bug
from onward.store.journal import Journal
from onward.store.records import Event, EventKind
from onward.upstream.client import UpstreamError
from onward.upstream.errors import Refusal
from onward.upstream.headers import Headers


class Report:
    """A context manager: whatever becomes of the call, it leaves one event."""

    def __init__(self, call: Call, journal: Journal) -> None:
        self._call, self._journal = call, journal
        self._event = Event(
            EventKind.CALL, time.time(), call.target.model, call.request.dialect.name, shadow=call.is_shadow
        )
        self._event.upstream = call.target.upstream.address.origin
        self._event.cache_seconds = call.request.cache_seconds
        self._actions: tuple[Action, ...] = ()  # of the checkpoints made for it

    def __enter__(self) -> Report:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        event, identity = self._event, self._call.session.identity
        if isinstance(error, UpstreamError):
            event.status, event.outcome = event.status or error.status, "upstream"
        elif isinstance(error, asyncio.CancelledError):
            event.outcome = "disconnected"
        event.seconds = round(self._elapsed, 4)
        if not self._call.counting:
            self._journal.activity(identity).calls += 1
            self._journal.add(identity, event)

    @property
    def _elapsed(self) -> float:
        return time.perf_counter() - self._call.incoming.received

    def sending(self, view: View) -> None:
        """Called for each attempt, so a retry adds its actions to those of the view that was refused."""
        event, checkpoint = self._event, view.checkpoint
        event.attempts += 1
        self._actions += checkpoint.actions if view.is_new else ()
        actions = self._actions or ("reuse" if checkpoint.changes_messages else "pass",)
        event.action = ",".join([*dict.fromkeys(actions), *["cap"] * bool(view.cap), *["retry"] * (event.attempts > 1)])
        event.checkpoint = checkpoint.id if view.is_stored else ""
        if view.is_new:
            event.trigger, event.tokens_before = checkpoint.trigger.value, checkpoint.tokens_before
        event.window, event.budget = view.budget.window.prompt_limit or 0, view.budget.tokens or 0
        event.view_tokens, event.history_tokens = view.tokens, view.tokens + view.hidden_tokens
        event.warning, event.suppressed = view.warning or event.warning, view.suppressed or event.suppressed
        event.waited_seconds = view.waited_seconds or event.waited_seconds
        event.added_seconds = event.added_seconds or round(self._elapsed, 5)

    def replied(self, status: int, refusal: Refusal | None) -> None:
        self._event.status, self._event.outcome = status, refusal.kind.value if refusal else "ok"

    def used(self, usage: Usage) -> None:
        self._event.used(usage)

    def fell_back(self, to: str) -> None:
        self._event.fallback = to

    def warn(self, warning: str) -> None:
        self._event.warning = warning

    def containing_bugs(self, stage: str) -> _Containment:
        """Logs and swallows an exception: a fault of ours must not fail a call that the provider could answer."""
        return _Containment(self, stage)

    def headers(self) -> Headers:
        event = self._event
        values = {
            b"x-onward-action": f"shadow,{event.action}" if event.shadow else event.action,
            b"x-onward-session": quote(self._call.session.identity.name, safe="/:@=+,"),
            b"x-onward-checkpoint": event.checkpoint,
            b"x-onward-history-tokens": str(event.history_tokens),
            b"x-onward-view-tokens": str(event.view_tokens),
            b"x-onward-warning": event.warning,
            b"x-onward-fallback": event.fallback,
        }
        return [(name, value.encode()) for name, value in values.items() if value]


@dataclass(frozen=True, slots=True)
class _Containment:
    """A class and not a generator, because every call enters several and this is cheaper."""

    report: Report
    stage: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        log_bug(self.stage, error)
        self.report.warn("internal")
        return True
