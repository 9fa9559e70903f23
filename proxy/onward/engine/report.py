"""What is said about a call: its event, and its X-Onward headers. Stages write here, and none reads it back."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from urllib.parse import quote

from onward.adapters.base import Adapter, ReplyMetadata
from onward.adapters.usage import Usage
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Action
from onward.core.parse_cache import SentView
from onward.core.records import SessionIdentity
from onward.core.view import View
from onward.engine.call import ProxyCall, SpanDetails, traced
from onward.engine.identity import ScopeResolver, read_session_name
from onward.logs import log, log_bug, redact_credentials
from onward.settings import Settings
from onward.store.models import RELAYED_ROLE, Event, EventKind, HistoryPosition
from onward.store.write_buffer import WriteBehindBuffer
from onward.upstream.client import UpstreamError
from onward.upstream.errors import ProviderError, classify_error
from onward.upstream.headers import Headers, find_credentials, find_gateway_credentials
from onward.upstream.reply import InspectedReply


class Reports:
    """Opens a report for each call."""

    def __init__(self, settings: Settings, scopes: ScopeResolver, journal: WriteBehindBuffer) -> None:
        self._settings, self._scopes, self._journal = settings, scopes, journal
        self._named: set[str] = set()  # the unmanaged APIs that the log has told of

    def of(self, call: ProxyCall) -> Report:
        return Report(call, self._journal, self._settings.credential_headers)

    @contextlib.contextmanager
    def relayed(
        self, headers: Headers, query: str, dialect: Adapter | None, action: str, unmanaged: str
    ) -> Iterator[Callable[[int], None]]:
        """For a call that Onward does not read. Gives a function that takes the reply's status."""
        identity = SessionIdentity(self._scopes.resolve(headers, query)[1], read_session_name(headers) or RELAYED_ROLE)
        event = Event(EventKind.CALL, time.time(), action=action, conversation=RELAYED_ROLE, role=RELAYED_ROLE)
        event.attempts, event.dialect = 1, dialect.name if dialect else ""

        event.unmanaged = unmanaged
        if unmanaged and unmanaged not in self._named:
            self._named.add(unmanaged)
            log.warning("calls to %s are only relayed, so nothing keeps them inside the window", unmanaged)

        def replied(status: int) -> None:
            event.status, event.outcome = status, classify_error(status, b"").kind.value if status >= 400 else "ok"

        self._journal.begin_call(identity, event)
        try:
            yield replied
        except BaseException as error:
            _broken_off(event, error, has_content=bool(event.status))
            raise
        finally:
            event.seconds = round(time.time() - event.at, 4)
            self._journal.pending_for(identity).calls += 1
            self._journal.add_event(identity, event)
            if self._journal.tracer and dialect:
                self._journal.tracer(
                    identity,
                    event,
                    SpanDetails(headers, dialect.otel_provider, dialect.otel_operation, ReplyMetadata()),
                )


def _broken_off(event: Event, error: BaseException | None, has_content: bool) -> None:
    if isinstance(error, UpstreamError):
        event.status, event.outcome, event.message = event.status or error.status, "upstream", str(error)
    elif isinstance(error, asyncio.CancelledError) and event.outcome in ("", "ok"):
        event.outcome, event.unanswered = "disconnected", bool(event.attempts) and not has_content


def _position(call: ProxyCall) -> HistoryPosition:
    history, before = call.history, call.reading.shown
    if (
        before
        and len(before.history) < len(history)
        and history.begins_with(len(before.history), before.history.prefix_hash)
    ):
        follows = before.history.prefix_hash
    else:
        follows = history.prefix_hash_at(history.newest_step_start)
    return HistoryPosition(
        len(history),
        history.prefix_hash,
        follows,
        call.is_guessed,
        history.prefix_hashes[-1],
        call.request.system_prompt_digest,
    )


class Report:
    """A context manager: whatever becomes of the call, it leaves one event."""

    def __init__(self, call: ProxyCall, journal: WriteBehindBuffer, credential_headers: Collection[str]) -> None:
        self._call, self._journal = call, journal
        self._credential_headers = credential_headers
        self._event = Event(
            EventKind.CALL,
            time.time(),
            call.model,
            call.request.adapter.name,
            shadow=call.is_shadow,
            upstream=call.target.upstream.address.origin,
            cache_seconds=call.request.cache_seconds,
            policy=call.conversation.rules.policy,
            agent="" if call.profile.name == "general" else call.profile.name,
            conversation=call.thread.id,
            role=call.thread.purpose.value,
        )
        self._actions: tuple[Action, ...] = ()  # of the checkpoints made for it
        self._reply: InspectedReply | None = None
        self._opened, self._is_shortened = 0.0, False

    def __enter__(self) -> Report:
        call, identity = self._call, self._call.session.identity
        if not call.is_token_count:
            self._event.position = _position(call)
            self._journal.begin_call(identity, self._event)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        event, identity = self._event, self._call.session.identity
        _broken_off(event, error, has_content=bool(event.status) and not (self._reply and self._reply.is_opening))
        event.seconds = round(self._elapsed, 4)
        if not self._call.is_token_count:
            self._journal.pending_for(identity).calls += 1
            self._journal.add_event(identity, event)
            if self._journal.tracer:
                self._journal.tracer(identity, event, self._traced())

    def _traced(self) -> SpanDetails:
        call = self._call
        common = traced(call, self._reply.metadata if self._reply else ReplyMetadata(), call.max_output_tokens)
        first_chunk = self._opened if common.is_streamed else 0.0
        return replace(common, is_compacted=self._is_shortened and not call.is_shadow, first_chunk_seconds=first_chunk)

    @property
    def _elapsed(self) -> float:
        return time.perf_counter() - self._call.incoming.received

    def sending(self, view: View) -> None:
        """Called for each attempt, so a retry adds its actions to those of the view that was refused."""
        event, checkpoint = self._event, view.checkpoint
        event.attempts += 1
        self._is_shortened = checkpoint.changes_messages
        self._actions += checkpoint.actions if view.is_new else ()
        actions = self._actions or ("reuse" if checkpoint.changes_messages else "pass",)
        besides = ("cap" if view.max_output_tokens else "", "retry" if event.attempts > 1 else "")
        event.action = ",".join(filter(None, [*dict.fromkeys(actions), *besides]))
        event.checkpoint = checkpoint.id if view.is_stored else ""
        if view.is_new:
            event.trigger, event.tokens_before = checkpoint.trigger.value, checkpoint.tokens_before
        event.window, event.budget = view.budget.window.prompt_limit or 0, view.budget.tokens or 0
        event.is_clients_budget = view.budget.is_clients
        event.client_limit = self._call.client_limit(view.budget.window.prompt_limit) or 0
        event.view_tokens, event.history_tokens = view.tokens, max(view.tokens + view.hidden_tokens, 0)
        event.warning, event.suppressed = view.warning or event.warning, view.suppressed or event.suppressed
        event.waited_seconds = view.waited_seconds or event.waited_seconds
        event.added_seconds = event.added_seconds or round(self._elapsed, 5)
        call = self._call
        event.scale = round(view.estimate.scale, 2)
        event.fixed_tokens = min(round(call.fixed_tokens * view.estimate.scale), view.tokens)
        if not call.is_token_count:
            shown, request = EMPTY_CHECKPOINT if call.is_shadow else checkpoint, call.request
            call.reading.shown = SentView(
                call.thread.id,
                event.at,
                call.history,
                shown,
                request.system_prompt,
                request.system_prompt_digest,
                call.profile,
            )

    def watch(self, reply: InspectedReply) -> None:
        self._reply, self._opened = reply, self._elapsed

    def replied(self, status: int, refusal: ProviderError | None) -> None:
        self._event.status, self._event.outcome = status, refusal.kind.value if refusal else "ok"
        if refusal:
            incoming, target = self._call.incoming, self._call.target
            keys = find_credentials(
                [*incoming.headers, *target.headers], f"{incoming.query}&{target.upstream.address.query}"
            )
            keys += find_gateway_credentials(incoming.headers, self._credential_headers)
            self._event.message = redact_credentials(refusal.message, keys)

    def used(self, usage: Usage) -> None:
        self._event.set_usage(usage)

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


@dataclass(slots=True)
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
