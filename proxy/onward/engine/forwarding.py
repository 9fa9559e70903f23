"""Sending one view upstream."""

from __future__ import annotations

from dataclasses import replace

import httpx

from onward.compaction.checkpoint import EMPTY_CHECKPOINT
from onward.core.tokens.usage_checks import SMALLEST_WINDOW
from onward.core.view import UNPLANNED, View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.report import Report
from onward.upstream.errors import ErrorKind
from onward.upstream.headers import BODY_HEADERS, without_headers
from onward.upstream.reply import InspectedReply

# Seconds that a stream's opening is held in case an overflow follows: longer where one is likelier.
SHORT_HOLD, LONG_HOLD = 1.5, 20.0
PRICED_FROM = 8000  # tokens; under `save`, usage shows from here on whether the provider has a cache


async def send(call: ProxyCall, view: View, report: Report) -> Attempt:
    """Raises UpstreamError."""
    if view.is_planned and call.is_shadow:
        report.sending(view)
        return await _post(call, _unchanged(call, view, report), None, hold=_hold(view))
    if view.is_planned and (rendered := _render(call, view, report)):
        report.sending(view)
        return await _post_view(call, view, *rendered)
    view = replace(_unchanged(call, view, report), is_planned=False)
    report.sending(view)
    return await _post(call, view, None, _hold(view))


def _render(call: ProxyCall, view: View, report: Report) -> tuple[bytes | None, bool] | None:
    """The body to send, and whether it asks for usage that the client did not. None after a bug."""
    with report.containing_bugs("rendering a view"):
        is_wanted = not view.is_small or (call.conversation.rules.policy == "save" and view.tokens >= PRICED_FROM)
        is_refused = call.model_state.takes_stream_options is False
        may_ask = is_wanted and not (view.fallback or call.is_token_count or is_refused)
        fields = call.request.adapter.usage_request_changes(call.request.envelope) if may_ask else {}
        return view.body(call.request, fields), bool(fields)
    return None


async def _post_view(call: ProxyCall, view: View, body: bytes | None, asks_usage: bool) -> Attempt:
    """A stream that is refused over the usage which Onward asked for is sent again without."""
    attempt = await _post(call, view, body, _hold(view), asks_usage)
    if not asks_usage:
        return attempt
    known, refusal = call.model_state, attempt.reply.error
    if refusal is None:
        known.takes_stream_options = True
    elif refusal.about_stream_options or (refusal.kind is ErrorKind.OTHER and not known.takes_stream_options):
        await attempt.reply.aclose()  # not every upstream names the field that it does not know
        attempt = await _post(call, view, view.body(call.request, {}), _hold(view))
        if refusal.about_stream_options or attempt.reply.error is None:
            known.takes_stream_options = False
    return attempt


def _unchanged(call: ProxyCall, planned: View, report: Report) -> View:
    """The whole history, as a view."""
    with report.containing_bugs("measuring a history"):
        return View(EMPTY_CHECKPOINT, call.conversation.counts.meter(call).measure(EMPTY_CHECKPOINT), planned.budget)
    return UNPLANNED


def _hold(view: View) -> float:
    may_overflow_unknown_window = view.budget.window.prompt_limit is None and view.tokens > SMALLEST_WINDOW
    return LONG_HOLD if may_overflow_unknown_window or not view.is_small else SHORT_HOLD


async def _post(call: ProxyCall, view: View, changed: bytes | None, hold: float, hide_usage: bool = False) -> Attempt:
    target, body = call.target, changed or call.incoming.body
    headers = without_headers(target.headers, *BODY_HEADERS) if changed else target.headers
    response = await target.upstream.send("POST", target.url, headers, body)
    return Attempt(view, len(body), await _opened(call, response, hold, hide_usage))


async def _opened(call: ProxyCall, response: httpx.Response, hold: float, hide_usage: bool = False) -> InspectedReply:
    reply = InspectedReply(response, call.target.upstream.address, call.request.adapter, hide_usage)
    try:
        await reply.open(call.is_streamed, hold)
    except BaseException:
        await reply.aclose()
        raise
    return reply
