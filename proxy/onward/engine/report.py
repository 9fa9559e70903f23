"""Reports each call as one stored event, a tracing span and the X-Onward headers of its reply.

The pipeline's stages only write to a report. No decision about a call depends on what its report holds.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from http import HTTPStatus
from urllib.parse import quote

from onward.adapters.base import Adapter, ReplyMetadata
from onward.adapters.unmanaged import suggest_remedy
from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Action
from onward.core.planning import MIN_USABLE_TOKENS
from onward.core.records import PauseReason, SessionIdentity
from onward.core.view import CallWarning, FallbackKind, View
from onward.engine.call import ProxyCall, SpanDetails, describe_span
from onward.engine.identity import ScopeResolver, read_session_name
from onward.engine.intake import Bypass
from onward.logs import log, log_bug, redact_credentials
from onward.settings import Settings
from onward.store.models import RELAYED_ROLE, Event, EventKind, EventOutcome, HistoryPosition, VolatileRef
from onward.store.write_buffer import WriteBehindBuffer
from onward.upstream.client import UpstreamError
from onward.upstream.errors import ProviderError, classify_error
from onward.upstream.headers import Headers, find_credentials, find_gateway_credentials
from onward.upstream.reply import InspectedReply

# The decimal places to which an event's figures are stored.
DURATION_DECIMALS = 4
OVERHEAD_DECIMALS = 5
SCALE_DECIMALS = 2


class Reporter:
    """Opens a report for each call."""

    def __init__(self, settings: Settings, scopes: ScopeResolver, write_buffer: WriteBehindBuffer) -> None:
        self._settings = settings
        self._scopes = scopes
        self._write_buffer = write_buffer
        self._logged_unmanaged_apis: set[str] = set()

    def report_call(self, call: ProxyCall) -> CallReport:
        """Return the report for a call that Onward has parsed."""
        return CallReport(call, self._write_buffer, self._settings.credential_headers)

    @contextlib.contextmanager
    def report_relayed(
        self, headers: Headers, query: str, adapter: Adapter | None, bypass: Bypass
    ) -> Iterator[Callable[[int], None]]:
        """Report a call that is only relayed. Yield a function that must be given the reply's status."""
        unmanaged_api = str(bypass.unmanaged_api)
        _, scope = self._scopes.resolve(headers, query)
        identity = SessionIdentity(scope, read_session_name(headers) or RELAYED_ROLE)
        event = Event(
            EventKind.CALL,
            time.time(),
            dialect=adapter.name if adapter else "",
            action=bypass.action.value,
            warning=bypass.warning.value if bypass.warning else "",
            conversation=RELAYED_ROLE,
            role=RELAYED_ROLE,
            attempts=1,
            unmanaged=unmanaged_api,
        )
        if unmanaged_api and unmanaged_api not in self._logged_unmanaged_apis:
            self._logged_unmanaged_apis.add(unmanaged_api)
            log.warning(
                "calls to %s are forwarded unchanged, because Onward cannot compact them. %s",
                unmanaged_api,
                suggest_remedy(unmanaged_api),
            )

        def set_status(status: int) -> None:
            event.status = status
            event.outcome = (
                classify_error(status, b"").kind.value if status >= HTTPStatus.BAD_REQUEST else EventOutcome.OK
            )

        self._write_buffer.begin_call(identity, event)
        try:
            yield set_status
        except BaseException as error:
            _record_exception(event, error, has_content=bool(event.status))
            raise
        finally:
            event.seconds = round(time.time() - event.at, DURATION_DECIMALS)
            _finish_event(self._write_buffer, identity, event)
            if self._write_buffer.tracer and adapter:
                span = SpanDetails(headers, adapter.otel_provider, adapter.otel_operation, ReplyMetadata())
                self._write_buffer.tracer(identity, event, span)


class CallReport:
    """Collects what happens to one call. It is a context manager, and leaves one event however the call ends."""

    def __init__(self, call: ProxyCall, write_buffer: WriteBehindBuffer, credential_headers: Collection[str]) -> None:
        self._call = call
        self._write_buffer = write_buffer
        self._credential_headers = credential_headers
        self._event = Event(
            EventKind.CALL,
            time.time(),
            model=call.model,
            dialect=call.request.adapter.name,
            warning=call.warning.value if call.warning else "",
            shadow=call.is_shadow,
            restored=call.has_restored_text,
            upstream=call.target.upstream.address.origin,
            cache_seconds=call.request.cache_seconds,
            policy=call.session.settings_for(call).policy,
            agent="" if call.profile.name == "general" else call.profile.name,
            conversation=call.thread.id,
            role=call.thread.purpose.value,
        )
        self._checkpoint_actions: tuple[Action, ...] = ()  # Of all the checkpoints that were made for this call.
        self._changes_messages = False
        self._reply: InspectedReply | None = None
        self._reply_start_seconds = 0.0

    def __enter__(self) -> CallReport:
        if not self._call.is_token_count:
            self._event.position = _describe_position(self._call)
            self._write_buffer.begin_call(self._call.session.identity, self._event)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if self._call.is_token_count:
            return
        event = self._event
        self._record_ending(error)
        event.seconds = round(self._elapsed_seconds, DURATION_DECIMALS)
        identity = self._call.session.identity
        _finish_event(self._write_buffer, identity, event)
        if self._write_buffer.tracer:
            self._write_buffer.tracer(identity, event, self._describe_span())

    @property
    def started_at(self) -> float:
        """The time of the call's event, which also identifies that event within its session."""
        return self._event.at

    def add_attempt(self, view: View) -> None:
        """Note that a view is being sent. A retry adds its actions to those of the view that was rejected."""
        event = self._event
        checkpoint = view.checkpoint
        event.attempts += 1
        self._changes_messages = checkpoint.changes_messages
        if view.is_new:
            self._checkpoint_actions += checkpoint.actions
            event.trigger = checkpoint.trigger.value
            event.tokens_before = checkpoint.tokens_before
        event.action = self._describe_actions(view)
        event.checkpoint = checkpoint.id if view.is_stored else ""

        prompt_limit = view.budget.window.prompt_limit
        event.window = prompt_limit or 0
        event.budget = view.budget.tokens or 0
        event.is_clients_budget = view.budget.is_client_limit
        event.client_limit = self._call.client_limit(prompt_limit) or 0
        event.view_tokens = view.tokens
        event.history_tokens = max(view.tokens + view.hidden_tokens, 0)
        event.scale = round(view.estimate.scale, SCALE_DECIMALS)
        event.fixed_tokens = min(round(self._call.fixed_tokens * view.estimate.scale), view.tokens)

        if view.warning:
            self.warn(view.warning)
        if view.summary_pause:
            self._record_pause(view.summary_pause)
        if view.waited_seconds:
            event.waited_seconds = view.waited_seconds
        if not event.added_seconds:
            event.added_seconds = round(self._elapsed_seconds, OVERHEAD_DECIMALS)

    def watch(self, reply: InspectedReply) -> None:
        """Note that this reply has begun, and is the reply that the client gets."""
        self._reply = reply
        self._reply_start_seconds = self._elapsed_seconds

    def set_outcome(self, status: int, error: ProviderError | None) -> None:
        """Note the reply's status, and the provider's error without any credential that its message quotes."""
        self._event.status = status
        if error is None:
            self._event.outcome = EventOutcome.OK
        else:
            self._record_failure(error.kind.value, error.message)

    def set_usage(self, usage: Usage) -> None:
        """Note the usage that the provider has reported so far."""
        self._event.set_usage(usage)

    def set_fallback(self, kind: FallbackKind) -> None:
        """Note that a fallback is sent in place of the planned view."""
        self._event.fallback = kind.value

    def warn(self, warning: CallWarning) -> None:
        """Set the call's warning, which replaces any earlier warning."""
        self._event.warning = warning.value

    def contain_bugs(self, stage: str) -> _BugContainment:
        """Return a context manager that logs and swallows any exception, and warns the client of it."""
        return _BugContainment(self, stage)

    def build_headers(self) -> Headers:
        """Return the X-Onward headers for the client's reply."""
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

    @property
    def _elapsed_seconds(self) -> float:
        return time.perf_counter() - self._call.http.received_counter

    def _record_failure(self, outcome: str, message: str) -> None:
        http = self._call.http
        target = self._call.target
        credentials = find_credentials(
            [*http.headers, *target.headers], f"{http.query}&{target.upstream.address.query}"
        )
        credentials += find_gateway_credentials(http.headers, self._credential_headers)
        self._event.outcome = outcome
        self._event.message = redact_credentials(message, credentials)

    def _record_ending(self, error: BaseException | None) -> None:
        """Note how the reply ended, and the exception that ended the call, if any."""
        reply = self._reply
        if reply and reply.defect:
            self._record_failure(reply.defect.kind.value, reply.defect.message)
        if reply and reply.has_final_event and isinstance(error, asyncio.CancelledError):
            return  # Many clients hang up as soon as they have read the final event.
        is_still_opening = reply is not None and reply.is_opening
        _record_exception(self._event, error, has_content=bool(self._event.status) and not is_still_opening)

    def _record_pause(self, reason: PauseReason) -> None:
        """Note why no summary was tried. A pause of the whole model has its origin in no event of this session's."""
        event = self._event
        event.suppressed = reason.value
        pause = self._call.model_state.summary_pause
        if pause and pause.reason is reason:
            event.cause = pause.cause
            event.paused_at = pause.since
            event.paused_until = pause.until if math.isfinite(pause.until) else 0.0
            event.paused_by = pause.session_key

    def _describe_actions(self, view: View) -> str:
        """Return the value of X-Onward-Action."""
        actions: list[str] = list(dict.fromkeys(self._checkpoint_actions))
        if not actions:
            actions.append("reuse" if view.checkpoint.changes_messages else "pass")
        if view.max_output_tokens:
            actions.append("cap")
        if self._event.attempts > 1:
            actions.append("retry")
        return ",".join(actions)

    def _describe_span(self) -> SpanDetails:
        call = self._call
        return replace(
            describe_span(call, self._reply.metadata if self._reply else ReplyMetadata()),
            max_output_tokens=call.max_output_tokens,
            is_compacted=self._changes_messages and not call.is_shadow,
            first_chunk_seconds=self._reply_start_seconds if call.is_streamed else 0.0,
        )


@dataclass(slots=True)
class _BugContainment:
    """Swallows a stage's exception. Every call enters several, and a class is cheaper than a generator."""

    report: CallReport
    stage: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        log_bug(self.stage, error)
        self.report.warn(CallWarning.INTERNAL)
        return True


def log_small_window(call: ProxyCall, view: View) -> None:
    """Log, once for each model, that the system prompt and tools leave too little of its window."""
    if view.warning not in (CallWarning.NO_ROOM, CallWarning.SMALL_WINDOW) or call.model_state.has_logged_small_window:
        return
    call.model_state.has_logged_small_window = True
    limit = view.budget.window.prompt_limit or 0
    fixed_tokens = int(call.fixed_tokens * view.estimate.scale)
    log.warning(
        "the system prompt and tools take about %d tokens of a window of %d, which leaves %d for the conversation "
        "and the reply; expect frequent compaction until the window is %d or more, or the agent has fewer tools",
        fixed_tokens,
        limit,
        max(0, limit - fixed_tokens),
        fixed_tokens + 2 * MIN_USABLE_TOKENS,
    )


def _finish_event(write_buffer: WriteBehindBuffer, identity: SessionIdentity, event: Event) -> None:
    write_buffer.pending_for(identity).calls += 1
    write_buffer.add_event(identity, event)


def _record_exception(event: Event, error: BaseException | None, has_content: bool) -> None:
    """Note in the event that the upstream could not be reached, or that the client hung up."""
    if isinstance(error, UpstreamError):
        event.status = event.status or error.status
        event.outcome = EventOutcome.UPSTREAM
        event.message = str(error)
    elif isinstance(error, asyncio.CancelledError) and event.outcome in (EventOutcome.PENDING, EventOutcome.OK):
        event.outcome = EventOutcome.DISCONNECTED
        event.unanswered = bool(event.attempts) and not has_content


def _describe_position(call: ProxyCall) -> HistoryPosition:
    """Return which history the call sent, and which earlier history it follows."""
    history = call.history
    follows = history.prefix_hash_at(history.newest_step_start)
    if call.cached.sent_view:
        previous = call.cached.sent_view.history
        if len(previous) < len(history) and history.begins_with(len(previous), previous.prefix_hash):
            follows = previous.prefix_hash
    return HistoryPosition(
        length=len(history),
        link=history.prefix_hash,
        follows=follows,
        is_guessed=call.is_guessed,
        exact=history.prefix_hashes[-1],
        prompt=call.request.system_prompt_digest,
        volatile=tuple(
            VolatileRef(found.index, found.message.role, found.message.digest.hex(), found.has_placeholder)
            for found in call.request.volatile
        ),
    )
