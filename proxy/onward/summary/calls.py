"""Getting one summary from a model: the three forms of input, and the attempts at each."""

from __future__ import annotations

import asyncio
import contextlib
import email.utils
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from onward.call import Call
from onward.compaction.checkpoint import Checkpoint, Summary
from onward.compaction.fold import summary_target
from onward.compaction.situation import Situation
from onward.conversation.text import shorten
from onward.dialects.base import Completion, Usage
from onward.dialects.envelope import Bytes, assemble
from onward.dialects.wire import dumps
from onward.handoff.quotes import client_summary
from onward.limits.meter import Meter
from onward.limits.models import KnownModel
from onward.limits.window import BLIND_RETRY, Window
from onward.store.records import Reason
from onward.summary import prompt
from onward.summary.cleaning import Flaw, clean, flaw
from onward.upstream import headers as header
from onward.upstream.client import Target, UpstreamError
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


class Form(StrEnum):
    """What the summariser is shown."""

    VIEW = "view"  # the view as it was sent, so that the call rides on the provider's cache
    TEXT = "text"  # the transcript as text
    CHUNKS = "chunks"  # the same, in several calls


@dataclass(frozen=True, slots=True)
class SummaryTask:
    """What a summary is wanted of."""

    call: Call
    situation: Situation
    checkpoint: Checkpoint  # of the view that the agent is being shown
    window: Window  # of the model that writes it
    focus: str | None  # not None if the user asked for it

    @property
    def size(self) -> int:
        """The tokens to ask for."""
        return max(summary_target(self.situation.room.soft), LEAST_TARGET)

    def instruction(self, tokens: int) -> str:
        return prompt.instruction(tokens, self.focus or "")


@dataclass(slots=True)
class Writer:
    """The calls that one summary takes: where they go, and what they have used so far."""

    task: SummaryTask
    length: int  # messages to cover
    target: Target
    known: KnownModel
    meter: Meter
    timeout: float
    form: Form | None = None
    attempts: int = 0
    failures: int = 0  # in the present form
    usage: Usage = field(default_factory=Usage)


async def summarise(writer: Writer) -> Summary:
    """Raises Failed."""
    was_rejected = False
    try:
        if summary := await _riding(writer):
            return summary
    except Unsuited as failure:
        was_rejected = failure.reason is Reason.SCHEMA
    summary = await _shrinking(writer)
    writer.known.refuses_riding |= was_rejected  # only now is it clear that the shape was at fault
    return summary


async def _shrinking(writer: Writer) -> Summary:
    """The text forms, in smaller pieces after each overflow."""
    writer.failures, shrunk = 0, 0
    limit = writer.task.window.prompt_limit or BLIND_RETRY
    while True:
        try:
            return await _as_text(writer, limit)
        except Unsuited as failure:
            if failure.reason is not Reason.SIZE or (shrunk := shrunk + 1) == ATTEMPTS:
                raise
            limit = failure.limit if failure.limit and failure.limit < limit else limit // 2


async def _riding(writer: Writer) -> Summary | None:
    """The last view as it was sent, which the provider has cached. None if that would not fit, or has a gap."""
    call, checkpoint, request = writer.task.call, writer.task.checkpoint, writer.task.call.request
    is_same_model = (writer.target.upstream, writer.target.model) == (call.target.upstream, call.target.model)
    if not is_same_model or writer.known.refuses_riding or checkpoint.summarised < checkpoint.fold:
        return None
    covered = writer.task.situation.summary.length if writer.task.situation.summary and writer.task.focus is None else 0
    for length in (writer.length, min(writer.length, call.history.newest_step)):
        if length <= covered or length < checkpoint.fold:
            return None
        history = call.history.upto(length)
        shown = replace(checkpoint, edits={at: edit for at, edit in checkpoint.edits.items() if at < length})
        view = replace(writer.meter, history=history).measure(shown)
        tokens = (
            int((view.tokens + view.scale * call.count(writer.task.instruction(writer.task.size))) * 1.02)
            + view.unsure // 20
        )
        free = (writer.task.window.total or 1 << 40) - tokens
        is_light = view.weight.size <= writer.task.situation.room.max_size
        if (
            is_light
            and tokens < (writer.task.window.prompt_limit or 1 << 40)
            and free >= max(writer.task.size // 2, LEAST_TARGET)
        ):
            break
    else:
        return None
    kept = {name: raw for name, raw in request.envelope.fields.items() if name in request.dialect.riding_fields}

    def build(tokens: int) -> bytes:
        return _body(writer, kept, request.asking(shown, history, writer.task.instruction(tokens)), free)

    writer.form = Form.VIEW
    return Summary(length, history.link, await _attempts(writer, build, min(writer.task.size, free * 4 // 5), length))


async def _as_text(writer: Writer, limit: int) -> Summary:
    """The transcript as text, in chunks folded in order if it exceeds `limit`."""
    situation, count, dialect = writer.task.situation, writer.task.situation.count, writer.task.call.request.dialect
    end = writer.length
    start, notes = (situation.summary.length, situation.summary.text) if situation.summary else (0, "")
    notes = "\n\n".join(filter(None, [notes, client_summary(situation.transcript, start, end)]))
    reply = min(limit // 4, max(2 * writer.task.size, SAFE_CAP))
    size = min(writer.task.size, reply * 4 // 5)
    usable = int((limit - reply) * 0.9 / max(writer.meter.measure(writer.task.checkpoint).scale, 1.0))
    requests, most_notes = prompt.requests(situation.transcript, usable // 10), max(usable // 4, min(size, usable // 3))
    space = usable - prompt.text_overhead(most_notes, requests, writer.task.instruction(size), count)
    if space < LEAST_TARGET:
        raise Failed(Reason.SIZE, "no room")
    unused = max(0, most_notes - count(notes))  # a lone chunk leaves no room for notes on one before it
    chunks = await asyncio.to_thread(prompt.chunks, situation.transcript, start, end, space + unused)
    if len(chunks) > 1:
        chunks = await asyncio.to_thread(prompt.chunks, situation.transcript, start, end, space)
    writer.form = Form.TEXT if len(chunks) == 1 else Form.CHUNKS
    for chunk in chunks:

        def build(tokens: int, chunk: str = chunk, notes: str = notes) -> bytes:
            text = prompt.text_request(
                shorten(notes, most_notes, count), requests, chunk, writer.task.instruction(tokens)
            )
            fields, messages = dialect.plain_prompt(prompt.SYSTEM, text)
            return _body(writer, fields, [dumps(message) for message in messages], reply)

        notes = await _attempts(writer, build, size, end)
    return Summary(end, situation.history.links[end], notes)


def _body(writer: Writer, fields: dict[str, bytes], messages: list[Bytes], free: int) -> bytes:
    """Only these fields go out: the client's sampling, stop words and output format would spoil a summary."""
    call, dialect, envelope = writer.task.call, writer.task.call.request.dialect, writer.task.call.request.envelope
    cap = min(max(call.cap or 0, min(2 * writer.task.size, SAFE_CAP)), free)
    is_own = writer.target.model == call.target.model
    model = _only(envelope.fields, "model") if is_own else {"model": dumps(writer.target.model)}
    fields = model | fields | {dialect.key: b""}
    if call.cap:
        fields |= dialect.capped(replace(envelope, fields=_only(envelope.fields, *dialect.cap_fields) | fields), cap)
    elif writer.known.discovered and writer.known.discovered.local:  # left alone, a small model fills the window
        fields[dialect.cap_fields[-1]] = b"%d" % cap
    if call.request.is_streamed:  # some upstreams only stream, and gateways drop a silent connection
        fields |= _only(envelope.fields, "stream", "stream_options")
    return assemble(fields, dialect.key, messages)


def _only(fields: dict[str, bytes], *names: str) -> dict[str, bytes]:
    return {name: fields[name] for name in names if name in fields}


async def _attempts(writer: Writer, build: Build, tokens: int, length: int) -> str:
    replaces = writer.task.call.history.weight(0, length).tokens
    while True:
        answer, pause = await _send(writer, await asyncio.to_thread(build, tokens))
        if isinstance(answer, Refusal):
            _raise_unless_transient(answer)
            outcome = answer.kind.value
        else:
            found = flaw(
                answer.text, cut_off=answer.cut_off, target=tokens, replaces=replaces, count=writer.task.situation.count
            )
            if found is None:
                return clean(answer.text)
            if writer.form is Form.VIEW and (answer.called or found is Flaw.TOOL_MARKUP):
                raise Unsuited(Reason.OTHER, "tool call")
            if found is Flaw.NOT_SMALLER and replaces < tokens:  # nothing to gain from asking again
                raise Failed(Reason.OTHER, found.value)
            tokens = max(tokens * 2 // 3, LEAST_TARGET) if found in (Flaw.CUT_OFF, Flaw.NOT_SMALLER) else tokens
            outcome = found.value
        writer.failures += 1
        if writer.failures == ATTEMPTS or pause > LONGEST_RETRY_AFTER:
            raise Failed(Reason.OTHER, outcome)
        if isinstance(answer, Refusal):
            await asyncio.sleep(max(pause, BACK_OFF_SECONDS * 2 ** (writer.failures - 1)))


def _raise_unless_transient(refusal: Refusal) -> None:
    if refusal.kind in TOO_LARGE:
        raise Unsuited(Reason.SIZE, refusal.kind.value, refusal.limit)
    if refusal.kind is ErrorKind.OTHER:
        raise Unsuited(Reason.SCHEMA, "rejected")
    if refusal.kind in REASONS:
        raise Failed(REASONS[refusal.kind], refusal.kind.value)


async def _send(writer: Writer, body: bytes) -> tuple[Completion | Refusal, float]:
    """The answer, and the seconds to wait that came with it."""
    target = writer.target
    writer.attempts += 1
    try:
        async with asyncio.timeout(writer.timeout):
            response = await target.upstream.send("POST", target.url, target.headers, body)
            reply = ReadReply(response, target.upstream.address, writer.task.call.request.dialect)
            async with contextlib.aclosing(reply):
                await reply.open(writer.task.call.request.is_streamed, writer.timeout)
                answer = reply.refusal or await reply.completion()
    except TimeoutError:
        raise Failed(Reason.OTHER, "timeout") from None
    except UpstreamError:
        return Refusal(ErrorKind.TRANSIENT), 0.0
    writer.usage = writer.usage.plus(reply.usage)
    if (
        isinstance(answer, Refusal)
        and reply.status == 500
        and writer.form is Form.VIEW
        and writer.failures == ATTEMPTS - 1
    ):
        raise Unsuited(Reason.OTHER, "rejected")  # a chat template that refuses the shape can say so with a 500
    return answer, _retry_after(header.get(reply.headers, b"retry-after"))


def _retry_after(value: str) -> float:
    with contextlib.suppress(ValueError):
        return max(0.0, float(value))
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return 0.0
