"""Sending one view upstream."""

from __future__ import annotations

from dataclasses import dataclass

from onward.call import Call, View
from onward.compaction.checkpoint import BLANK
from onward.conversation.tokens import SMALLEST_WINDOW
from onward.engine import report
from onward.engine.engine import Engine
from onward.upstream import headers as header
from onward.upstream.errors import ErrorKind
from onward.upstream.reply import ReadReply

# Seconds that a stream's opening is held in case an overflow follows: longer where one is likelier.
SHORT_HOLD, LONG_HOLD = 1.5, 20.0


@dataclass(frozen=True, slots=True)
class Sent:
    view: View  # the whole history, for a call that is left alone
    size: int  # of the body, in bytes
    reply: ReadReply


async def forward(engine: Engine, call: Call, view: View) -> Sent:
    """Raises UpstreamError. A stream that was refused over the usage which Onward asked for is sent again without."""
    known, request = engine.windows.about(call.target), call.request
    is_large, usage_fields = False, {}
    with call.containing_bugs("describing a view"):
        report.describe(call, view)
        is_large = engine.planner.is_past_transparent(call, view)
        if is_large and known.takes_stream_options is not False and not (call.is_left_alone or call.counting):
            usage_fields = request.dialect.asking_usage(request.envelope)
    hold = LONG_HOLD if is_large or is_unmeasured(call, view) else SHORT_HOLD
    sent = await _send(call, view, usage_fields, hold)
    if not usage_fields:
        return sent
    refusal = sent.reply.refusal
    if refusal is None:
        known.takes_stream_options = True
    elif refusal.about_stream_options or (refusal.kind is ErrorKind.OTHER and not known.takes_stream_options):
        await sent.reply.aclose()  # not every upstream names the field that it does not know
        sent = await _send(call, view, {}, hold)
        if refusal.about_stream_options or sent.reply.refusal is None:
            known.takes_stream_options = False
    return sent


def is_unmeasured(call: Call, view: View) -> bool:
    """Whether it is large enough to overflow a window that is not known."""
    return call.window.prompt_limit is None and view.tokens > SMALLEST_WINDOW


async def _send(call: Call, view: View, usage_fields: dict[str, bytes], hold: float) -> Sent:
    body, target, request = call.incoming.body, call.target, call.request
    headers = target.headers
    if changed := _rewritten(call, view, usage_fields):
        body, headers = changed, header.without(headers, *header.ABOUT_BODY)
    elif call.is_left_alone:
        view, usage_fields = _unchanged(call, view), {}
    report.sending(call)
    response = await target.upstream.send("POST", target.url, headers, body)
    reply = ReadReply(response, target.upstream.address, request.dialect, hide_usage=bool(usage_fields))
    try:
        await reply.open(request.is_streamed, hold)
    except BaseException:
        await reply.aclose()
        raise
    return Sent(view, len(body), reply)


def _rewritten(call: Call, view: View, fields: dict[str, bytes]) -> bytes | None:
    """None where the client's own bytes will do."""
    request = call.request
    if not call.is_left_alone and (fields or view.cap or view.checkpoint.changes_messages):
        with call.containing_bugs("rendering a view"):
            capped = request.dialect.capped(request.envelope, view.cap) if view.cap else {}
            return request.body(request.render(view.checkpoint), fields | capped)
    return None


def _unchanged(call: Call, view: View) -> View:
    with call.containing_bugs("measuring a history"):
        view = call.measure(BLANK)
    if call.is_unmanaged:
        report.describe_unchanged(call, view)
    return view
