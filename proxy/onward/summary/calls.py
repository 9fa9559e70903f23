"""Getting one summary from a model: the three forms of input, and the attempts at each."""

from __future__ import annotations

import asyncio
import contextlib
import email.utils
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from onward.adapters import summary_fields
from onward.adapters.base import Adapter, Completion, ReplyMetadata
from onward.adapters.envelope import BytesLike
from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Checkpoint, Summary
from onward.compaction.context import PlanContext
from onward.compaction.handoff.builder import summary_target_tokens
from onward.core.budget import BLIND_RETRY, Window
from onward.core.model_state import ModelState
from onward.core.records import FailureReason
from onward.core.tokens.estimator import Meter
from onward.engine.call import ProxyCall
from onward.history.history import History
from onward.history.message import PartKind
from onward.json_codec import encode_json
from onward.summary import prompt
from onward.summary.cleaning import Flaw, find_flaw, is_structured
from onward.summary.text_form import LEAST_TARGET, SummaryFunction, TextForm, fit_to_keep, written_by
from onward.upstream.client import Target, UpstreamError
from onward.upstream.errors import SIZE_ERRORS, ErrorKind, ProviderError
from onward.upstream.headers import get_header
from onward.upstream.reply import InspectedReply

ATTEMPTS = 3  # failures in one form
BACK_OFF_SECONDS = 0.5  # doubles
LONGEST_RETRY_AFTER = 60.0  # seconds; told to wait longer, the summariser gives up
SAFE_CAP = 4096  # output tokens that any model allows
JSON = (b"content-type", b"application/json")
REASONS = {
    ErrorKind.AUTH: FailureReason.AUTH,
    ErrorKind.QUOTA: FailureReason.QUOTA,
    ErrorKind.OTHER: FailureReason.SCHEMA,
}

Build = Callable[[int], bytes]  # the body that asks for a summary of so many tokens


class Failed(Exception):
    def __init__(self, reason: FailureReason, outcome: str, limit: int | None = None) -> None:
        super().__init__(outcome)
        self.reason, self.outcome, self.limit = reason, outcome, limit


class Unsuited(Failed):
    """This form of input will not do, but another may."""


class Form(StrEnum):
    """What the summariser is shown."""

    VIEW = "view"  # the view as it was sent, so that the call rides on the provider's cache
    TEXT = "text"  # the transcript as text
    CHUNKS = "chunks"  # the same, in several calls


@dataclass(slots=True)
class SummaryTask:
    """What a summary is wanted of."""

    call: ProxyCall
    situation: PlanContext
    checkpoint: Checkpoint  # of the view that the agent is being shown
    window: Window  # of the model that writes it
    focus: str | None  # not None if the user asked for it
    prompt: str | None = None  # the operator's own instruction

    @property
    def size(self) -> int:
        """The tokens to ask for."""
        return max(summary_target_tokens(self.situation.budget.target), LEAST_TARGET)

    def instruction(self, tokens: int) -> str:
        return prompt.build_instruction(tokens, self.focus or "", self.prompt)


@dataclass(slots=True)
class Writer:
    """The calls that one summary takes: where they go, and what they have used so far."""

    task: SummaryTask
    length: int  # messages to cover
    dialect: Adapter
    target: Target
    known: ModelState
    meter: Meter
    timeout: float
    form: Form | None = None
    attempts: int = 0
    failures: int = 0  # in the present form
    usage: Usage = field(default_factory=Usage)
    outline: ReplyMetadata = field(default_factory=ReplyMetadata)  # of the latest reply
    refusal: ProviderError | None = None  # of the latest call
    status: int = 0  # of the latest reply
    cause: str = ""  # why the latest call got none
    retry_after: float = 0.0  # seconds, as the latest reply asked


async def summarise(writer: Writer) -> Summary:
    """Tries the view, then the transcript as text. Raises Failed."""
    was_rejected = False
    try:
        if summary := await _riding(writer):
            return summary
    except Unsuited as failure:
        was_rejected = failure.reason is FailureReason.SCHEMA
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
            if failure.reason is not FailureReason.SIZE or (shrunk := shrunk + 1) == ATTEMPTS:
                raise
            limit = failure.limit if failure.limit and failure.limit < limit else limit // 2


async def _riding(writer: Writer) -> Summary | None:
    """Asks for the summary at the end of the last view, which the provider has cached.

    If that would not fit, the newest step is left off. None if it still would not, if another model writes the
    summaries, or if the view has lost steps that no summary covers, which the new one would then miss too.
    """
    call, checkpoint, request = writer.task.call, writer.task.checkpoint, writer.task.call.request
    is_same_model = (writer.target.upstream, writer.target.model) == (call.target.upstream, call.model)
    is_same_model &= writer.dialect is request.adapter
    has_lost_steps = (
        checkpoint.handoff and checkpoint.summarised < checkpoint.fold and not checkpoint.handoff.is_recorded
    )
    if not is_same_model or writer.known.refuses_riding or has_lost_steps:
        return None
    if call.is_shared and (call.history.system_messages or summary_fields.has_prompt_fields(request.envelope)):
        return None  # the summary is keyed on the messages, so its author may read nothing else
    covered = writer.task.situation.summary.length if writer.task.situation.summary and writer.task.focus is None else 0
    whole = writer.length - bool(call.history.messages[writer.length - 1].parts_of(PartKind.CLOSING))
    for length in (whole, min(whole, call.history.newest_step_start)):
        if length <= covered or length < checkpoint.fold:
            return None
        history = call.history.prefix(length)
        if _awaits_server(history):
            continue
        shown = replace(checkpoint, edits={at: edit for at, edit in checkpoint.edits.items() if at < length})
        view = replace(writer.meter, history=history).measure(shown)
        tokens = (
            int((view.tokens + view.scale * call.count_tokens(writer.task.instruction(writer.task.size))) * 1.02)
            + view.unsure // 20
        )
        free = (writer.task.window.total or 1 << 40) - tokens
        is_light = view.weight.wire_bytes <= writer.task.situation.budget.max_bytes
        if (
            is_light
            and tokens < (writer.task.window.prompt_limit or 1 << 40)
            and free >= max(writer.task.size // 2, LEAST_TARGET)
        ):
            break
    else:
        return None
    kept = summary_fields.cache_sharing_fields(request.envelope)

    def build(tokens: int) -> bytes:
        return _body(
            writer, kept, request.render_summary_request(shown, history, writer.task.instruction(tokens)), free
        )

    writer.form = Form.VIEW
    return Summary(length, history.prefix_hash, await _attempts(writer, build, _holds(writer, free, kept), length))


def _awaits_server(history: History) -> bool:
    """Whether the server has a tool of its own still to run, before which the user may say nothing."""
    step = [part for message in history.messages[history.newest_step_start :] for part in message.parts]
    begun = {part.provides_id for part in step if part.kind is PartKind.OPAQUE and part.name.endswith("tool_use")}
    return bool(begun - {part.requires_id for part in step if part.kind is not PartKind.TOOL_CALL})


async def _as_text(writer: Writer, limit: int) -> Summary:
    """The transcript as text, in chunks folded in order if it exceeds `limit`."""
    task, kept = writer.task, _kept_beside_text(writer)
    reply = min(limit // 4, max(2 * task.size, SAFE_CAP))
    size = _holds(writer, reply, kept)
    usable = int((limit - reply) * 0.9 / max(writer.meter.measure(task.checkpoint).scale, 1.0))
    form = await asyncio.to_thread(TextForm.of, task.situation, writer.length, usable, size, task.instruction(size))
    if form is None:
        raise Failed(FailureReason.SIZE, "no room")
    writer.form, notes = Form.TEXT if len(form.chunks) == 1 else Form.CHUNKS, form.notes
    for chunk in form.chunks:

        def build(tokens: int, chunk: str = chunk, notes: str = notes) -> bytes:
            text = form.request(notes, chunk, task.instruction(tokens))
            fields, messages = writer.dialect.standalone_prompt(prompt.SYSTEM_PROMPT, text)
            return _body(writer, kept | fields, [encode_json(message) for message in messages], reply)

        notes = await _attempts(writer, build, size, writer.length)
    return Summary(writer.length, task.situation.history.prefix_hash_at(writer.length), notes)


async def by_function(writer: Writer, function: SummaryFunction) -> Summary:
    """From the function of the program that Onward runs in. Raises Failed."""
    task, writer.form, writer.attempts = writer.task, Form.TEXT, 1
    try:
        async with asyncio.timeout(writer.timeout):
            text = await asyncio.to_thread(written_by, function, task.situation, writer.length, task.prompt)
    except TimeoutError:
        raise Failed(FailureReason.OTHER, "timeout") from None
    if text is None:
        raise Failed(FailureReason.OTHER, "rejected")
    return Summary(writer.length, task.situation.history.prefix_hash_at(writer.length), text)


def _kept_beside_text(writer: Writer) -> dict[str, bytes]:
    call, target = writer.task.call, writer.target
    if (
        target.upstream.address.origin != call.target.upstream.address.origin
        or writer.dialect is not call.request.adapter
    ):
        return summary_fields.other_provider_fields(call.request.envelope, writer.dialect)
    return summary_fields.standalone_fields(call.request.envelope, is_same_model=target.model == call.model)


def _cap(writer: Writer, free: int) -> int:
    return min(max(writer.task.call.max_output_tokens or 0, min(2 * writer.task.size, SAFE_CAP)), free)


def _holds(writer: Writer, free: int, fields: dict[str, bytes]) -> int:
    """The tokens to ask for, so that a summary a little too long still ends within the cap."""
    cap = _cap(writer, free)
    # Some clients allow thinking the whole cap, which no model then uses.
    thinking = min(writer.dialect.thinking_budget(fields), cap * 3 // 4)
    return max(1, min(writer.task.size, (cap - thinking) * 4 // 5))


def _body(writer: Writer, fields: dict[str, bytes], messages: list[BytesLike], free: int) -> bytes:
    """It streams if the client does: some upstreams only stream, and gateways drop a silent connection."""
    call, dialect, envelope = writer.task.call, writer.dialect, writer.task.call.request.envelope
    is_same = writer.target.model == call.model and dialect is call.request.adapter
    model = {} if is_same else dialect.model_fields(writer.target.model)
    fields = fields | model | {dialect.messages_field: b""}
    if call.max_output_tokens:
        fields |= dialect.output_cap_changes(replace(envelope, fields=fields), _cap(writer, free))
    elif writer.known.is_local and dialect.output_cap_fields:  # left alone, a small model fills the window
        fields[dialect.output_cap_fields[-1]] = b"%d" % _cap(writer, free)
    if writer.known.takes_stream_options and writer.target.model_key == call.target.model_key:
        fields |= dialect.usage_request_changes(envelope)
    return dialect.assemble_body(fields, messages)


async def _attempts(writer: Writer, build: Build, tokens: int, length: int) -> str:
    """Sends one form until it yields a usable summary of the first `length` messages. Raises Failed or Unsuited."""
    replaces = writer.task.call.history.size_between(0, length).tokens
    has_own_prompt = bool(writer.task.prompt)
    while True:
        answer, pause = await _send(writer, await asyncio.to_thread(build, tokens))
        if isinstance(answer, ProviderError):
            _raise_unless_transient(answer)
            outcome = answer.kind.value
        else:
            found = find_flaw(
                answer.text,
                cut_off=answer.is_cut_off,
                target=tokens,
                replaces=replaces,
                count=writer.task.situation.count_tokens,
                has_own_prompt=has_own_prompt,
            )
            if writer.form is Form.VIEW and found and (answer.has_tool_call or found is Flaw.TOOL_MARKUP):
                raise Unsuited(FailureReason.OTHER, "tool call")
            is_in_role = found is not Flaw.EMPTY and not is_structured(answer.text, has_own_prompt=has_own_prompt)
            if writer.form is Form.VIEW and is_in_role:  # the model followed the client's system prompt instead
                raise Unsuited(FailureReason.OTHER, Flaw.UNSTRUCTURED.value)
            if found is None:
                return await asyncio.to_thread(fit_to_keep, answer.text, writer.task.situation.history)
            if found is Flaw.NOT_SMALLER and replaces < tokens:  # nothing to gain from asking again
                raise Failed(FailureReason.OTHER, found.value)
            tokens = max(tokens * 2 // 3, LEAST_TARGET) if found in (Flaw.CUT_OFF, Flaw.NOT_SMALLER) else tokens
            outcome = found.value
        writer.failures += 1
        if writer.failures == ATTEMPTS or pause > LONGEST_RETRY_AFTER:
            raise Failed(FailureReason.OTHER, outcome)
        if isinstance(answer, ProviderError):
            await asyncio.sleep(max(pause, BACK_OFF_SECONDS * 2 ** (writer.failures - 1)))


def _raise_unless_transient(refusal: ProviderError) -> None:
    if refusal.kind in SIZE_ERRORS:
        raise Unsuited(FailureReason.SIZE, refusal.kind.value, refusal.limit)
    if refusal.kind is ErrorKind.OTHER:
        raise Unsuited(FailureReason.SCHEMA, "rejected")
    if refusal.kind in REASONS:
        raise Failed(REASONS[refusal.kind], refusal.kind.value)


async def _send(writer: Writer, body: bytes) -> tuple[Completion | ProviderError, float]:
    """The answer, and the seconds to wait that came with it."""
    target = writer.target
    is_streamed = writer.dialect.is_streamed(target.path, writer.task.call.request.envelope.fields)
    writer.attempts, writer.refusal, writer.status, writer.cause = writer.attempts + 1, None, 0, ""
    try:
        async with asyncio.timeout(writer.timeout):
            response = await target.upstream.send("POST", target.url, target.headers, body)
            reply = InspectedReply(response, target.upstream.address, writer.dialect)
            async with contextlib.aclosing(reply):
                await reply.open(is_streamed, writer.timeout)
                answer = reply.error or await reply.read_completion()
    except TimeoutError:
        raise Failed(FailureReason.OTHER, "timeout") from None
    except UpstreamError as error:
        writer.cause = str(error)
        if error.may_have_been_processed:  # sending it again could bill it twice
            raise Failed(FailureReason.OTHER, ErrorKind.TRANSIENT.value) from None
        return ProviderError(ErrorKind.TRANSIENT), 0.0
    writer.status = reply.status
    writer.usage, writer.refusal = writer.usage.plus(reply.usage), reply.error
    writer.outline = reply.metadata
    asked_in_body = reply.error.retry_after if reply.error else 0.0
    writer.retry_after = max(asked_in_body, _retry_after(get_header(reply.headers, b"retry-after")))
    if (
        isinstance(answer, ProviderError)
        and reply.status in (424, 500)
        and writer.form is Form.VIEW
        and writer.failures == ATTEMPTS - 1
    ):
        raise Unsuited(FailureReason.OTHER, "rejected")  # a chat template that refuses the shape can say so with a 500
    return answer, writer.retry_after


def _retry_after(value: str) -> float:
    with contextlib.suppress(ValueError):
        return max(0.0, float(value))
    with contextlib.suppress(ValueError):
        return email.utils.parsedate_to_datetime(value).timestamp() - time.time()
    return 0.0
