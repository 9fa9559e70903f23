"""Getting one summary from a model: the three forms of input, and the attempts at each."""

from __future__ import annotations

import asyncio
import contextlib
import email.utils
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from onward.call import Call, Target
from onward.compaction.checkpoint import Checkpoint, Summary
from onward.compaction.fold import client_summary, summary_target
from onward.compaction.situation import Case
from onward.conversation.text import shorten
from onward.dialects.base import Completion
from onward.dialects.envelope import Bytes, assemble
from onward.dialects.wire import dumps
from onward.limits.models import Knowledge
from onward.limits.window import BLIND_RETRY, Window
from onward.store.records import Event
from onward.summary import prompt as texts
from onward.summary.cleaning import Flaw, clean, flaw
from onward.summary.suppression import Reason
from onward.upstream import headers as header
from onward.upstream.client import UpstreamError
from onward.upstream.errors import ErrorKind, Refusal
from onward.upstream.reply import ReadReply

ATTEMPTS = 3  # failures in one form
BACK_OFF_SECONDS = 0.5  # doubles
LONGEST_RETRY_AFTER = 60.0  # seconds; told to wait longer, the summariser gives up
SAFE_CAP = 4096  # output tokens that any model allows
LEAST_TARGET = 100  # tokens
TOO_LARGE = (ErrorKind.CONTEXT, ErrorKind.PAYLOAD, ErrorKind.OUTPUT_LIMIT)
REASONS = {ErrorKind.AUTH: Reason.AUTH, ErrorKind.QUOTA: Reason.QUOTA, ErrorKind.OTHER: Reason.SCHEMA}

Build = Callable[[int], bytes]  # the body that asks for a summary of so many tokens


class Failed(Exception):
    def __init__(self, reason: Reason, outcome: str, limit: int | None = None) -> None:
        super().__init__(outcome)
        self.reason, self.outcome, self.limit = reason, outcome, limit


class Unsuited(Failed):
    """This form of input will not do, but another may."""


@dataclass(slots=True)
class Order:
    """One summary to be made."""

    call: Call
    case: Case
    checkpoint: Checkpoint  # of the view that the agent is being shown
    length: int  # messages to cover
    target: Target
    window: Window
    known: Knowledge
    event: Event
    timeout: float
    failures: int = 0

    @property
    def size(self) -> int:
        return max(summary_target(self.case.room.soft), LEAST_TARGET)

    def ask(self, tokens: int) -> str:
        return texts.instruction(tokens, self.call.focus or "")


async def summarise(order: Order) -> Summary:
    """Raises Failed."""
    was_rejected = False
    try:
        if summary := await _riding(order):
            return summary
    except Unsuited as failure:
        was_rejected = failure.reason is Reason.SCHEMA
    summary = await _shrinking(order)
    order.known.refuses_riding |= was_rejected  # only now is it clear that the shape was at fault
    return summary


async def _shrinking(order: Order) -> Summary:
    """The text forms, in smaller pieces after each overflow."""
    order.failures, shrunk = 0, 0
    limit = order.window.prompt_limit or BLIND_RETRY
    while True:
        try:
            return await _as_text(order, limit)
        except Unsuited as failure:
            if failure.reason is not Reason.SIZE or (shrunk := shrunk + 1) == ATTEMPTS:
                raise
            limit = failure.limit if failure.limit and failure.limit < limit else limit // 2


async def _riding(order: Order) -> Summary | None:
    """The last view as it was sent, which the provider has cached. None if that would not fit, or has a gap."""
    call, checkpoint, request = order.call, order.checkpoint, order.call.request
    is_same_model = (order.target.upstream, order.target.model) == (call.target.upstream, call.target.model)
    if not is_same_model or order.known.refuses_riding or checkpoint.summarised < checkpoint.fold:
        return None
    covered = order.case.summary.length if order.case.summary and call.focus is None else 0
    for length in (order.length, min(order.length, call.history.newest_step)):
        if length <= covered or length < checkpoint.fold:
            return None
        history = call.history.upto(length)
        shown = replace(checkpoint, edits={at: edit for at, edit in checkpoint.edits.items() if at < length})
        view = call.measure(shown, history)
        prompt = int((view.tokens + view.scale * call.count(order.ask(order.size))) * 1.02) + view.unsure // 20
        free = (order.window.total or 1 << 40) - prompt
        is_light = view.weight.size <= order.case.room.max_size
        if is_light and prompt < (order.window.prompt_limit or 1 << 40) and free >= max(order.size // 2, LEAST_TARGET):
            break
    else:
        return None
    kept = {name: raw for name, raw in request.envelope.fields.items() if name in request.dialect.riding_fields}

    def build(tokens: int) -> bytes:
        return _body(order, kept, request.asking(request.render(shown, history), order.ask(tokens)), free)

    order.event.form = "view"
    return Summary(length, history.link, await _attempts(order, build, min(order.size, free * 4 // 5), length))


async def _as_text(order: Order, limit: int) -> Summary:
    """The transcript as text, in chunks folded in order if it exceeds `limit`."""
    case, count, dialect = order.case, order.case.count, order.call.request.dialect
    end = order.length
    start, notes = (case.summary.length, case.summary.text) if case.summary else (0, "")
    notes = "\n\n".join(filter(None, [notes, client_summary(case, start, end)]))
    reply = min(limit // 4, max(2 * order.size, SAFE_CAP))
    size = min(order.size, reply * 4 // 5)
    usable = int((limit - reply) * 0.9 / max(order.call.measure(order.checkpoint).scale, 1.0))
    task, most_notes = texts.task(case, usable // 10), max(usable // 4, min(size, usable // 3))
    space = usable - texts.text_overhead(most_notes, task, order.ask(size), count)
    if space < LEAST_TARGET:
        raise Failed(Reason.SIZE, "no room")
    unused = max(0, most_notes - count(notes))  # a lone chunk leaves no room for notes on one before it
    chunks = await asyncio.to_thread(texts.chunks, case, start, end, space + unused)
    if len(chunks) > 1:
        chunks = await asyncio.to_thread(texts.chunks, case, start, end, space)
    order.event.form = "text" if len(chunks) == 1 else "chunks"
    for chunk in chunks:

        def build(tokens: int, chunk: str = chunk, notes: str = notes) -> bytes:
            text = texts.text_request(shorten(notes, most_notes, count), task, chunk, order.ask(tokens))
            fields, messages = dialect.plain_prompt(texts.SYSTEM, text)
            return _body(order, fields, [dumps(message) for message in messages], reply)

        notes = await _attempts(order, build, size, end)
    return Summary(end, case.history.links[end], notes)


def _body(order: Order, fields: dict[str, bytes], messages: list[Bytes], free: int) -> bytes:
    """Only these fields go out: the client's sampling, stop words and output format would spoil a summary."""
    call, dialect, envelope = order.call, order.call.request.dialect, order.call.request.envelope
    cap = min(max(call.cap or 0, min(2 * order.size, SAFE_CAP)), free)
    is_own = order.target.model == call.target.model
    model = _only(envelope.fields, "model") if is_own else {"model": dumps(order.target.model)}
    fields = model | fields | {dialect.key: b""}
    if call.cap:
        fields |= dialect.capped(replace(envelope, fields=_only(envelope.fields, *dialect.cap_fields) | fields), cap)
    elif order.known.discovered and order.known.discovered.local:  # left alone, a small model fills the window
        fields[dialect.cap_fields[-1]] = b"%d" % cap
    if call.request.is_streamed:  # some upstreams only stream, and gateways drop a silent connection
        fields |= _only(envelope.fields, "stream", "stream_options")
    return assemble(fields, dialect.key, messages)


def _only(fields: dict[str, bytes], *names: str) -> dict[str, bytes]:
    return {name: fields[name] for name in names if name in fields}


async def _attempts(order: Order, build: Build, tokens: int, length: int) -> str:
    replaces = order.call.history.weight(0, length).tokens
    while True:
        answer, pause = await _send(order, await asyncio.to_thread(build, tokens))
        if isinstance(answer, Refusal):
            _raise_unless_transient(answer)
            outcome = answer.kind.value
        else:
            found = flaw(answer.text, cut_off=answer.cut_off, target=tokens, replaces=replaces, count=order.case.count)
            if found is None:
                return clean(answer.text)
            if order.event.form == "view" and (answer.called or found is Flaw.TOOL_MARKUP):
                raise Unsuited(Reason.OTHER, "tool call")
            if found is Flaw.NOT_SMALLER and replaces < tokens:  # nothing to gain from asking again
                raise Failed(Reason.OTHER, found.value)
            tokens = max(tokens * 2 // 3, LEAST_TARGET) if found in (Flaw.CUT_OFF, Flaw.NOT_SMALLER) else tokens
            outcome = found.value
        order.failures += 1
        if order.failures == ATTEMPTS or pause > LONGEST_RETRY_AFTER:
            raise Failed(Reason.OTHER, outcome)
        if isinstance(answer, Refusal):
            await asyncio.sleep(max(pause, BACK_OFF_SECONDS * 2 ** (order.failures - 1)))


def _raise_unless_transient(refusal: Refusal) -> None:
    if refusal.kind in TOO_LARGE:
        raise Unsuited(Reason.SIZE, refusal.kind.value, refusal.limit)
    if refusal.kind is ErrorKind.OTHER:
        raise Unsuited(Reason.SCHEMA, "rejected")
    if refusal.kind in REASONS:
        raise Failed(REASONS[refusal.kind], refusal.kind.value)


async def _send(order: Order, body: bytes) -> tuple[Completion | Refusal, float]:
    """The answer, and the seconds to wait that came with it."""
    target, event = order.target, order.event
    event.attempts += 1
    try:
        async with asyncio.timeout(order.timeout):
            response = await target.upstream.send("POST", target.url, target.headers, body)
            reply = ReadReply(response, target.upstream.address, order.call.request.dialect)
            async with contextlib.aclosing(reply):
                await reply.open(order.call.request.is_streamed, order.timeout)
                answer = reply.refusal or await reply.completion()
    except TimeoutError:
        raise Failed(Reason.OTHER, "timeout") from None
    except UpstreamError:
        return Refusal(ErrorKind.TRANSIENT), 0.0
    event.prompt_tokens += reply.usage.prompt
    event.cached_tokens += reply.usage.cached
    event.output_tokens += reply.usage.output
    if isinstance(answer, Refusal) and reply.status == 500 and event.form == "view" and order.failures == ATTEMPTS - 1:
        raise Unsuited(Reason.OTHER, "rejected")  # a chat template that refuses the shape can say so with a 500
    return answer, _retry_after(header.get(reply.headers, b"retry-after"))


def _retry_after(value: str) -> float:
    with contextlib.suppress(ValueError):
        return max(0.0, float(value))
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return 0.0
