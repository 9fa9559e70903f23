"""Renders a view and sends it upstream."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from onward.adapters import RESPONSES
from onward.compaction.checkpoint import EMPTY_CHECKPOINT
from onward.core.parse_cache import SentView
from onward.core.tokens.usage_checks import MIN_WINDOW_TOKENS
from onward.core.view import VIEW_AFTER_BUG, CallWarning, View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.report import CallReport
from onward.engine.stored.recording import ResponseRecorder
from onward.limits.truncation import build_refusal, forbids_truncation
from onward.logs import log
from onward.upstream.errors import ErrorKind
from onward.upstream.headers import BODY_HEADERS, without_headers
from onward.upstream.reply import InspectedReply

# Some providers send a context error as an event of a stream. The opening of a stream is therefore held back, so that
# the call can still be retried. It is held for longer where an overflow is likelier.
SHORT_HOLD_SECONDS = 1.5
LONG_HOLD_SECONDS = 20.0
# Under the policy `save`, usage is requested from this size on, since it shows whether the provider has a cache.
MIN_PRICED_TOKENS = 8000


async def send_view(call: ProxyCall, view: View, report: CallReport) -> Attempt:
    """Send a view, and return when the reply has begun. Raises UpstreamError.

    In shadow mode, and after a bug in planning or rendering, the client's own request is sent instead.
    """
    if not view.is_after_bug and call.is_shadow:
        _record_view(call, view, report)
        return await _post(call, _measure_whole_history(call, view, report), None, _hold_seconds(view))

    rendered = None if view.is_after_bug else _render(call, view, report)
    if rendered is None:
        view = replace(_measure_whole_history(call, view, report), is_after_bug=True)
        _record_view(call, view, report)
        return await _post(call, view, None, _hold_seconds(view))

    body, requests_usage = rendered
    _record_view(call, view, report)
    if await _would_be_cut(call, view, report):
        return await _refuse(call, view)
    attempt = await _post(call, view, body, _hold_seconds(view), hide_usage=requests_usage)
    if requests_usage:
        return await _resend_if_usage_request_failed(call, attempt)
    error = attempt.reply.error
    if call.request.adapter.no_truncation_fields:
        attempt.has_averted_cut = error is not None and error.kind is ErrorKind.CONTEXT
    return attempt


async def allow_cut(call: ProxyCall, refused: Attempt, report: CallReport) -> Attempt:
    """Send a view that is too long after all, as the client would have done, unless the client prefers the error."""
    if forbids_truncation(call.request):
        return refused
    await refused.reply.aclose()
    view = refused.view
    _record_view(call, replace(view, is_new=False), report)
    attempt = await _post(call, view, _build_body(call, view, {}), _hold_seconds(view))
    if attempt.reply.error is None:
        attempt.was_cut = True
        report.warn(CallWarning.TRUNCATED)
        log.warning("Ollama truncated the prompt, which does not fit the context window even compacted; raise num_ctx")
    return attempt


async def _would_be_cut(call: ProxyCall, view: View, report: CallReport) -> bool:
    request = call.request

    def build_body() -> bytes:
        return request.build_body(request.render_view(view.checkpoint), {})

    with report.contain_bugs("checking that a request fits"):
        return await call.guard.would_cut(call.target, request.adapter, build_body, view.estimate)
    return False


async def _refuse(call: ProxyCall, view: View) -> Attempt:
    """Return an attempt that has ended in a context error, without sending anything."""
    adapter = call.request.adapter
    reply = InspectedReply(build_refusal(adapter), call.target.upstream.address, adapter)
    await reply.open(is_streamed=False, max_hold_seconds=0)
    return Attempt(view, len(call.request.body), reply, has_averted_cut=True)


def _render(call: ProxyCall, view: View, report: CallReport) -> tuple[bytes | None, bool] | None:
    """Return the changed body, if any, and whether it requests usage that the client did not.

    Return None after a bug.
    """
    with report.contain_bugs("rendering a view"):
        request = call.request
        usage_fields = request.usage_request_changes() if _should_request_usage(call, view) else {}
        return _build_body(call, view, {**usage_fields, **request.adapter.no_truncation_fields}), bool(usage_fields)
    return None


def _build_body(call: ProxyCall, view: View, changed_fields: Mapping[str, bytes]) -> bytes | None:
    """Return the body to send, or None if the client's own bytes will do."""
    request = call.request
    if call.continuation is None:
        return view.build_body(request, changed_fields)
    changes = view.add_field_changes(request, changed_fields)
    if not call.continuation.holds_start_of(request, view):
        return request.build_body(request.render_view(view.checkpoint), changes)
    return call.continuation.build_own_body(changes) if changes else None


def _build_recorder(call: ProxyCall, view: View, is_own_body: bool) -> Callable[[Any], None] | None:
    """Return the function that keeps a copy of the reply, if the provider stores that reply for later requests."""
    request = call.request
    if request.adapter is not RESPONSES or request.encoded_fields.get("store") == b"false":
        return None
    if any(RESPONSES.route_params(call.http.path).values()):  # A count or a compaction is no response.
        return None
    checkpoint_id: str | None = view.checkpoint.id if view.checkpoint.changes_messages else ""
    if call.continuation and (is_own_body or call.continuation.holds_start_of(request, view)):
        checkpoint_id = None
    return ResponseRecorder(call, checkpoint_id).observe


def _should_request_usage(call: ProxyCall, view: View) -> bool:
    """Return whether to ask a stream for its usage, which some APIs report only on request."""
    if view.fallback or call.is_token_count or call.model_state.takes_stream_options is False:
        return False
    return not view.is_small or (call.session.settings_for(call).saves_money and view.tokens >= MIN_PRICED_TOKENS)


async def _resend_if_usage_request_failed(call: ProxyCall, attempt: Attempt) -> Attempt:
    """Send the view again without Onward's request for usage, if that request may be what the provider rejected."""
    model_state = call.model_state
    error = attempt.reply.error
    if error is None:
        model_state.takes_stream_options = True
        return attempt
    # Not every upstream names the field that it does not know.
    is_suspect = error.kind is ErrorKind.OTHER and not model_state.takes_stream_options
    if not (error.about_stream_options or is_suspect):
        return attempt

    await attempt.reply.aclose()
    view = attempt.view
    attempt = await _post(call, view, _build_body(call, view, {}), _hold_seconds(view))
    if error.about_stream_options or attempt.reply.error is None:
        model_state.takes_stream_options = False
    return attempt


def _record_view(call: ProxyCall, view: View, report: CallReport) -> None:
    """Note in the call's event, and for the inspector, which view is being sent."""
    report.add_attempt(view)
    if call.is_token_count:
        return
    sent = SentView(
        thread=call.thread.id,
        at=report.started_at,
        history=call.history,
        checkpoint=EMPTY_CHECKPOINT if call.is_shadow else view.checkpoint,
        system_prompt=call.request.system_prompt,
        system_prompt_digest=call.request.system_prompt_digest,
        profile=call.profile,
        volatile=call.request.volatile,
    )
    call.session.record_sent_view(call.cached, sent)


def _measure_whole_history(call: ProxyCall, planned: View, report: CallReport) -> View:
    """Return the view that leaves the client's request unchanged."""
    with report.contain_bugs("measuring a history"):
        estimate = call.session.build_estimator(call).estimate(EMPTY_CHECKPOINT)
        return View(EMPTY_CHECKPOINT, estimate, planned.budget)
    return VIEW_AFTER_BUG


def _hold_seconds(view: View) -> float:
    may_overflow_unknown_window = view.budget.window.prompt_limit is None and view.tokens > MIN_WINDOW_TOKENS
    if may_overflow_unknown_window or not view.is_small:
        return LONG_HOLD_SECONDS
    return SHORT_HOLD_SECONDS


async def _post(
    call: ProxyCall, view: View, changed_body: bytes | None, hold_seconds: float, *, hide_usage: bool = False
) -> Attempt:
    """Send the changed body, or else the client's own, and read the reply far enough to tell whether it is an error."""
    target = call.target
    body = call.http.body
    headers = target.headers
    if changed_body:
        body = changed_body
        headers = without_headers(headers, *BODY_HEADERS)
    response = await target.upstream.send("POST", target.url, headers, body)
    reply = InspectedReply(response, target.upstream.address, call.request.adapter, hide_usage)
    reply.on_event = _build_recorder(call, view, is_own_body=changed_body is None)
    try:
        await reply.open(call.is_streamed, hold_seconds)
    except BaseException:
        await reply.aclose()
        raise
    return Attempt(view, len(body), reply)
