"""One request, from the client's bytes to the provider's reply."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Iterator
from urllib.parse import quote, unquote

from proxy.core.checkpoint import BLANK
from proxy.core.tokens import is_credible, was_truncated
from proxy.dialects.base import Dialect, Usage
from proxy.dialects.wire import BadRequest, Unreadable
from proxy.engine.call import Call, Incoming, View
from proxy.engine.engine import Engine
from proxy.engine.identity import named_session
from proxy.engine.logs import log, log_bug
from proxy.engine.recovery import is_about_window
from proxy.engine.reply import ReadReply, Reply
from proxy.store.records import Event, EventKind, Identity, Limits
from proxy.upstream import headers as header
from proxy.upstream.client import UpstreamError
from proxy.upstream.headers import Headers

# Seconds that a stream's opening is held in case an overflow follows: longer where one is likelier.
SHORT_HOLD, LONG_HOLD = 1.5, 20.0
DURABLE_FROM = 0.6  # of the budget; past it a crash must not lose the fact that a history was answered
_DEPLOYMENT = re.compile(r"/deployments/([^/]+)/")


@contextlib.asynccontextmanager
async def answer(engine: Engine, dialect: Dialect, incoming: Incoming, counting: bool) -> AsyncIterator[Reply]:
    """The reply to pass on. Raises BadRequest and UpstreamError."""
    call = await _read(engine, dialect, incoming, counting)
    if isinstance(call, str):
        async with contextlib.aclosing(await _relay(engine, dialect, incoming, call)) as relayed:
            yield relayed
        return
    with _recorded(engine, call):
        view = await _view(engine, call)
        reply, size = await _forward(engine, call, view)
        try:
            if smaller := await _retry(engine, call, view, reply, size):
                await reply.aclose()
                view, (reply, _) = smaller, await _forward(engine, call, smaller)
            await _settle(engine, call, view, reply)
            yield reply
            await _learn_late(engine, call, view, reply)
        finally:
            await reply.aclose()


async def _read(engine: Engine, dialect: Dialect, incoming: Incoming, counting: bool) -> Call | str:
    """The call, or why the request is only relayed."""
    compact = header.get(incoming.headers, b"x-onward-compact").lower()
    if compact not in ("", "now", "off"):
        raise BadRequest("X-Onward-Compact must be `now` or `off`.")
    if compact == "off":
        return "off"
    credential, scope = engine.scope_of(incoming.headers, incoming.query)
    try:
        reading = await engine.reader.read(dialect, incoming.plain, scope, named_session(incoming.headers))
        envelope = reading.request.envelope
        if not dialect.is_whole(envelope) or not reading.request.history.messages:
            return "relay"
        deployment, model = _DEPLOYMENT.search(incoming.path), envelope.get("model")
        model = unquote(deployment[1]) if deployment else model[:200] if isinstance(model, str) else ""
        target = engine.target(dialect, incoming, scope, model)
        event = Event(EventKind.CALL, time.time(), model, dialect.name, shadow=engine.settings.shadow)
        session = engine.sessions.get(Identity(scope, reading.session))
        call = Call(incoming, reading.request, reading.count, session, target, credential, event, dialect.cap(envelope))
    except Unreadable:
        return "relay"
    except BadRequest:
        raise
    except Exception as error:
        log_bug("reading a request", error)
        return "internal"
    call.counting, call.bank = counting, header.get(incoming.headers, b"x-onward-memory")
    call.focus = header.get(incoming.headers, b"x-onward-focus")[:2000] if compact == "now" else None
    session.calls += not counting
    return call


async def _relay(engine: Engine, dialect: Dialect, incoming: Incoming, why: str) -> Reply:
    reply = await engine.relay("POST", incoming.path, incoming.query, incoming.headers, incoming.body, dialect)
    reply.headers.append((b"x-onward-action", b"off" if why == "off" else b"relay"))
    reply.headers += [(b"x-onward-warning", b"internal")] if why == "internal" else []
    return reply


@contextlib.contextmanager
def _recorded(engine: Engine, call: Call) -> Iterator[None]:
    """Whatever becomes of the call, it leaves one event and holds up no summary."""
    event = call.event
    try:
        yield
    except UpstreamError as error:
        event.status, event.outcome = event.status or error.status, "upstream"
        raise
    except asyncio.CancelledError:
        event.outcome = "disconnected"
        raise
    finally:
        engine.summariser.release(call)
        event.seconds = round(time.perf_counter() - call.incoming.received, 4)
        if not call.counting:
            engine.journal.activity(call.session.identity).calls += 1
            engine.journal.add(call.session.identity, event)


async def _view(engine: Engine, call: Call) -> View:
    try:
        return await engine.planner.view(call)
    except Exception as error:
        log_bug("planning a view", error)
        call.warn("internal")
        return call.measure(BLANK)


async def _forward(engine: Engine, call: Call, view: View) -> tuple[ReadReply, int]:
    """The opened reply, and the size of the body that was sent."""
    request, known = call.request, engine.windows.about(call.target)
    is_managed = engine.planner.is_past_transparent(call, view)
    leaves_alone = engine.settings.shadow or call.event.warning == "internal"
    asks = is_managed and not (known.refuses_stream_options or leaves_alone or call.counting)
    usage_fields = request.dialect.asking_usage(request.envelope) if asks else {}
    body, headers = call.incoming.body, call.target.headers
    if not leaves_alone and (changed := _rewritten(call, view, usage_fields)):
        body, headers = changed, header.without(headers, b"content-encoding", b"content-md5", b"content-digest")
    _describe(call, view)
    reply = await _send(call, headers, body, bool(usage_fields), LONG_HOLD if is_managed else SHORT_HOLD)
    if usage_fields and reply.refusal and reply.refusal.about_stream_options:
        known.refuses_stream_options = True
        await reply.aclose()
        call.event.attempts -= 1
        return await _forward(engine, call, view)
    return reply, len(body)


def _rewritten(call: Call, view: View, fields: dict[str, bytes]) -> bytes | None:
    request = call.request
    try:
        fields = fields | (request.dialect.capped(request.envelope, view.cap) if view.cap else {})
        return request.body(request.render(view.checkpoint), fields) if fields or view.checkpoint.length else None
    except Exception as error:
        log_bug("rendering a view", error)
        call.warn("internal")
        return None


async def _send(call: Call, headers: Headers, body: bytes, hide_usage: bool, hold: float) -> ReadReply:
    upstream, request = call.target.upstream, call.request
    response = await upstream.send("POST", call.target.url, headers, body)
    reply = ReadReply(response, upstream.address, request.dialect, hide_usage)
    try:
        await reply.open(request.envelope.fields.get("stream") == b"true", hold)
    except BaseException:
        await reply.aclose()
        raise
    return reply


async def _retry(engine: Engine, call: Call, view: View, reply: ReadReply, size: int) -> View | None:
    if reply.refusal is None or call.counting or engine.settings.shadow or call.event.warning == "internal":
        return None
    try:
        return await engine.recovery.retry(call, view, reply.refusal, size)
    except Exception as error:
        log_bug("recovering from a refusal", error)
        return None


def _describe(call: Call, view: View) -> None:
    event, checkpoint = call.event, view.checkpoint
    earlier = [action for action in event.action.split(",") if action not in ("", "pass", "reuse", "cap", "retry")]
    actions = [*earlier, *checkpoint.actions] if view.is_new else earlier or ["reuse" if checkpoint.length else "pass"]
    actions += ["cap"] * bool(view.cap) + ["retry"] * bool(event.attempts)
    event.action = ",".join(dict.fromkeys(actions))
    event.checkpoint = checkpoint.id if view.is_stored else ""
    if view.is_new:
        event.trigger, event.tokens_before = checkpoint.trigger.value, checkpoint.tokens_before
    event.window, event.budget = call.window.prompt_limit or 0, call.budget or 0
    event.view_tokens = view.tokens
    event.history_tokens = call.measure(BLANK).tokens if checkpoint.length else view.tokens
    if not event.attempts:
        event.added_seconds = round(time.perf_counter() - call.incoming.received, 5)
    event.attempts += 1


async def _settle(engine: Engine, call: Call, view: View, reply: ReadReply) -> None:
    """Notes how the provider took the view, before the client can send its next call."""
    event, identity = call.event, call.session.identity
    event.status, event.outcome = reply.status, reply.refusal.kind.value if reply.refusal else "ok"
    engine.summariser.release(call)
    if reply.refusal is None and reply.status == 200 and not call.counting:
        sent = call.measure(BLANK) if engine.settings.shadow or event.warning == "internal" else view
        reply.on_usage = lambda usage: _anchor(engine, call, sent, usage)
        _anchor(engine, call, sent, reply.usage)
        if view.is_stored:
            engine.journal.activity(identity).answered.append(call.mark)
        if engine.planner.fullness(call, view) > DURABLE_FROM and not engine.store.fault:
            await engine.journal.flush()
    reply.headers += _headers(call)


def _anchor(engine: Engine, call: Call, view: View, usage: Usage) -> None:
    event, session, known = call.event, call.session, engine.windows.about(call.target)
    is_news = usage.prompt != event.prompt_tokens
    event.prompt_tokens, event.cached_tokens, event.output_tokens = usage.prompt, usage.cached, usage.output
    if not usage.prompt or not is_news:
        return
    ours = (each for each in session.baselines if each.model == call.target.model)
    before = next((each for each in ours if each.precedes(call.history, view.checkpoint.id)), None)
    if was_truncated(usage.prompt, view.weight, before):
        call.warn("truncated")
        limit = max(usage.prompt, before.reported if before else 0)
        log.warning("the upstream silently cut a prompt of about %d tokens to %d", view.tokens, usage.prompt)
        engine.in_background(engine.windows.learn(call.target, Limits(input=limit), stated=False))
    elif is_credible(usage.prompt, view.weight):
        baseline = call.baseline(view, usage.prompt)
        session.anchor(baseline, call.history)
        known.anchor(baseline)
        known.accept(usage.prompt)
        engine.journal.activity(session.identity).baselines = session.baselines


async def _learn_late(engine: Engine, call: Call, view: View, reply: ReadReply) -> None:
    """An overflow that came after the hold, or after the retry, still teaches the next call."""
    if reply.refusal is None:
        if not reply.usage.prompt and reply.status == 200 and not call.counting:
            engine.windows.about(call.target).accept(view.tokens)
        return
    call.event.outcome = reply.refusal.kind.value
    if is_about_window(reply.refusal) and not call.counting:
        await engine.recovery.learn(call, call.measure(BLANK) if engine.settings.shadow else view, reply.refusal)


def _headers(call: Call) -> Headers:
    event = call.event
    values = {
        b"x-onward-action": f"shadow,{event.action}" if event.shadow else event.action,
        b"x-onward-session": quote(call.session.identity.name, safe="/:@=+,"),
        b"x-onward-checkpoint": event.checkpoint,
        b"x-onward-history-tokens": str(event.history_tokens),
        b"x-onward-view-tokens": str(event.view_tokens),
        b"x-onward-warning": event.warning,
    }
    return [(name, value.encode()) for name, value in values.items() if value]
