"""Builds and sends the requests with which the proxy gets one summary from an upstream.

The cheapest request repeats the view that the client was just sent, and adds the instruction at its end, so that the
provider serves nearly all of it from its prompt cache. Where that will not do, the history is sent as plain text, in
smaller chunks after each overflow. `summary.writer` checks the replies and decides when to ask again.
"""

from __future__ import annotations

import asyncio
import contextlib
import email.utils
import time
from collections.abc import Callable
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import quote

from onward.adapters import ADAPTERS_BY_NAME, summary_fields
from onward.adapters.base import THINKING_SHARE, Adapter, Completion, ReplyMetadata
from onward.adapters.envelope import BytesLike
from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Checkpoint, Summary
from onward.compaction.context import UNLIMITED
from onward.core.budget import MAX_BLIND_RETRY_TOKENS, REPLY_DIVISOR, Window
from onward.core.model_state import ModelState
from onward.core.records import FailureReason
from onward.core.view import View
from onward.engine.call import ProxyCall
from onward.engine.upstreams import build_model_key
from onward.history.history import History
from onward.history.message import PartKind
from onward.json_codec import encode_json
from onward.limits.truncation import TruncationGuard
from onward.summary.client import JSON_CONTENT_TYPE, SAFE_OUTPUT_TOKENS, request_completion
from onward.summary.prompt import SYSTEM_PROMPT
from onward.summary.writer import (
    MIN_TARGET_TOKENS,
    InputForm,
    SummaryError,
    SummaryFunction,
    SummaryTask,
    SummaryWriter,
    TransientError,
    UnsuitableFormError,
    summarise_with_function,
)
from onward.upstream.client import Target, UpstreamError
from onward.upstream.errors import SIZE_ERRORS, ErrorKind, ProviderError
from onward.upstream.headers import BODY_HEADERS, get_header, with_api_key, without_headers, without_query_key

# How often the text may overflow the model's window before the summary is given up.
MAX_OVERFLOWS = 3
# A prompt that repeats the view is taken to be this much larger than estimated, plus one part in so many of the tokens
# that the provider has not counted yet.
VIEW_PROMPT_MARGIN = 1.02
UNCONFIRMED_MARGIN_DIVISOR = 20
# The share of the space for a text prompt that is filled. The rest absorbs the error of the estimate.
TEXT_PROMPT_SHARE = 0.9
# The output cap is this many times the summary's target size, where the window allows.
OUTPUT_CAP_FACTOR = 2
# The share of the remaining cap that is asked for, so that a summary which runs a little long still ends in time.
TARGET_SHARE_OF_CAP = 0.8

# These headers belong to one request of the client's, and must not be repeated.
_PER_REQUEST_HEADERS = (b"idempotency-key", b"x-request-id", b"x-client-request-id", b"content-type", *BODY_HEADERS)
# A chat template that rejects the shape of a request can say so with one of these.
_TEMPLATE_ERROR_STATUSES = (HTTPStatus.FAILED_DEPENDENCY, HTTPStatus.INTERNAL_SERVER_ERROR)
_FATAL_ERRORS = {ErrorKind.AUTH: FailureReason.AUTH, ErrorKind.QUOTA: FailureReason.QUOTA}


def build_summary_target(call: ProxyCall, summary_model: str | None) -> tuple[Adapter, Target]:
    """Return the API and the target of a call's summaries."""
    own = call.target
    upstream = call.summary_access.upstream
    model = summary_model or own.model
    model_key = build_model_key(call.session.identity.scope, upstream or own.upstream, model)
    adapter = call.request.adapter
    if upstream:
        # It is called as the API's maker is, without a cloud's envelope, and gets none of the client's headers or
        # query.
        adapter = ADAPTERS_BY_NAME[adapter.name]
        versions = [(name, value) for name, value in own.headers if name == b"anthropic-version"]
        headers = [*(versions or adapter.required_headers), JSON_CONTENT_TYPE]
        target = Target(upstream, adapter.path_for_model(quote(model, errors="replace")), "", headers, model, model_key)
    else:
        headers = [*without_headers(own.headers, *_PER_REQUEST_HEADERS), JSON_CONTENT_TYPE]
        path = adapter.summary_path(own.path, model)
        target = replace(own, path=path, headers=headers, model=model, model_key=model_key)
    if api_key := call.summary_access.api_key:
        headers = with_api_key(target.headers, api_key, adapter.api_key_header)
        target = replace(target, headers=headers, query=without_query_key(target.query))
    return adapter, target


class UpstreamSummary:
    """The requests that one summary takes, and what they have used so far.

    Attributes:
        target: Where the requests go.
        attempts: How many requests have been sent.
        usage: The usage of all of them.
        metadata: The id, model and finish reason of the latest reply.
        status: The status of the latest request's reply, or 0 if it got none.
        error: The provider's error in that reply.
        network_error: Why the latest request got no reply.
        retry_after: The seconds that the latest reply asked Onward to wait.
    """

    def __init__(
        self,
        task: SummaryTask,
        call: ProxyCall,
        view: View,
        adapter: Adapter,
        target: Target,
        model_state: ModelState,
        timeout: float,
    ) -> None:
        self.target = target
        self.attempts = 0
        self.usage = Usage()
        self.metadata = ReplyMetadata()
        self.status = 0
        self.error: ProviderError | None = None
        self.network_error = ""
        self.retry_after = 0.0
        self._task = task
        self._call = call
        self._checkpoint = view.checkpoint
        self._window = view.budget.window
        self._guard = call.guard
        self._adapter = adapter
        self._model_state = model_state
        self._timeout = timeout
        self._estimator = call.session.build_estimator(call)
        self._writer = SummaryWriter(task, asyncio.to_thread)

    @property
    def form(self) -> InputForm | None:
        """The form in which the history was last sent."""
        return self._writer.form

    @property
    def keeps_client_fields(self) -> bool:
        """Whether the requests go to the client's own provider and API, and so can repeat the client's fields."""
        call = self._call
        is_same_provider = self.target.upstream.address.origin == call.target.upstream.address.origin
        return is_same_provider and self._adapter is call.request.adapter

    def use_model(self, window: Window, guard: TruncationGuard) -> None:
        """Size the requests for another model's window, if that is known, and keep that model from cutting them."""
        self._guard = guard
        if window.prompt_limit:
            self._window = window

    async def write(self) -> Summary:
        """Return the summary, trying first the cached view and then plain text. Raises SummaryError."""
        was_view_rejected = False
        try:
            if summary := await self._write_from_view():
                return summary
        except UnsuitableFormError as error:
            was_view_rejected = error.reason is FailureReason.SCHEMA
        summary = await self._write_from_shrinking_text()
        if was_view_rejected:  # Only now that text has worked is it clear that the request's shape was at fault.
            self._model_state.rejects_view_summaries = True
        return summary

    async def delegate_to(self, function: SummaryFunction) -> Summary:
        """Return the summary that a function of the host program writes, with no request. Raises SummaryError."""
        self._writer.form = InputForm.TEXT
        self.attempts = 1
        try:
            async with asyncio.timeout(self._timeout):
                text = await asyncio.to_thread(summarise_with_function, function, self._task)
        except TimeoutError:
            raise SummaryError(FailureReason.OTHER, "timeout") from None
        if text is None:
            raise SummaryError(FailureReason.OTHER, "rejected")
        return self._build_summary(self._task.length, text)

    async def _write_from_view(self) -> Summary | None:
        """Ask for the summary at the end of the view. Return None if the view cannot be used."""
        if not self._can_repeat_view():
            return None
        fitted = self._fit_view()
        if fitted is None:
            return None
        history, checkpoint, free_tokens = fitted
        request = self._call.request
        fields = summary_fields.cache_sharing_fields(request)

        async def send(target_tokens: int) -> Completion:
            instruction = self._task.build_instruction(target_tokens)
            return await self._send(
                lambda: self._build_body(
                    fields, request.render_summary_request(checkpoint, history, instruction), free_tokens
                )
            )

        text = await self._writer.write_from_view(send, self._choose_target_tokens(fields, free_tokens), len(history))
        return self._build_summary(len(history), text)

    def _can_repeat_view(self) -> bool:
        call = self._call
        checkpoint = self._checkpoint
        if self.target.upstream is not call.target.upstream or not self._is_same_model():
            return False
        if self._model_state.rejects_view_summaries:
            return False
        # If the view has lost steps that no summary covers, a summary of the view would miss those steps too.
        if checkpoint.handoff and checkpoint.summarised < checkpoint.fold and not checkpoint.handoff.is_recorded:
            return False
        # A summary is keyed on the messages, so in a shared session its author may read nothing else.
        has_system_prompt = bool(call.history.system_messages) or summary_fields.has_prompt_fields(call.request)
        return not (call.is_shared and has_system_prompt)

    def _fit_view(self) -> tuple[History, Checkpoint, int] | None:
        """Return the prefix of the view to repeat, and the tokens left for the reply.

        The newest step is left off if need be.
        """
        task = self._task
        history = self._call.history
        summarised_length = task.context.summarised_length if task.focus is None else 0
        full_length = task.length
        if history.messages[full_length - 1].parts_of(PartKind.CLOSING):  # Nothing may follow such a message.
            full_length -= 1
        instruction_tokens = self._call.count_tokens(task.build_instruction(task.target_tokens))

        for length in (full_length, min(full_length, history.newest_step_start)):
            if length <= summarised_length or length < self._checkpoint.fold:
                return None
            prefix = history.prefix(length)
            if _awaits_hosted_tool(prefix):
                continue
            edits = {index: edit for index, edit in self._checkpoint.edits.items() if index < length}
            checkpoint = replace(self._checkpoint, edits=edits)
            estimate = replace(self._estimator, history=prefix).estimate(checkpoint)
            prompt_tokens = int((estimate.tokens + estimate.scale * instruction_tokens) * VIEW_PROMPT_MARGIN)
            prompt_tokens += estimate.unconfirmed_tokens // UNCONFIRMED_MARGIN_DIVISOR
            free_tokens = (self._window.total or UNLIMITED) - prompt_tokens
            if (
                estimate.size.wire_bytes <= task.context.budget.max_bytes
                and prompt_tokens < (self._window.prompt_limit or UNLIMITED)
                and free_tokens >= max(task.target_tokens // 2, MIN_TARGET_TOKENS)
            ):
                return prefix, checkpoint, free_tokens
        return None

    async def _write_from_shrinking_text(self) -> Summary:
        """Send the history as text, and in smaller chunks after each overflow."""
        self._writer.reset_failures()
        window_tokens = self._window.prompt_limit or MAX_BLIND_RETRY_TOKENS
        overflows = 0
        while True:
            try:
                return await self._write_from_text(window_tokens)
            except UnsuitableFormError as error:
                overflows += 1
                if error.reason is not FailureReason.SIZE or overflows == MAX_OVERFLOWS:
                    raise
                if error.limit and error.limit < window_tokens:
                    window_tokens = error.limit
                else:
                    window_tokens //= 2

    async def _write_from_text(self, window_tokens: int) -> Summary:
        task = self._task
        fields = self._select_fields_for_text()
        wanted_reply_tokens = max(OUTPUT_CAP_FACTOR * task.target_tokens, SAFE_OUTPUT_TOKENS)
        reply_tokens = min(window_tokens // REPLY_DIVISOR, wanted_reply_tokens)
        scale = max(self._estimator.estimate(self._checkpoint).scale, 1.0)
        prompt_tokens = int((window_tokens - reply_tokens) * TEXT_PROMPT_SHARE / scale)

        def build_body(text: str) -> bytes:
            prompt_fields, messages = self._adapter.standalone_prompt(SYSTEM_PROMPT, text)
            return self._build_body(
                fields | prompt_fields, [encode_json(message) for message in messages], reply_tokens
            )

        async def send(text: str) -> Completion:
            return await self._send(lambda: build_body(text))

        text = await self._writer.write_from_text(send, self._choose_target_tokens(fields, reply_tokens), prompt_tokens)
        return self._build_summary(task.length, text)

    def _select_fields_for_text(self) -> dict[str, bytes]:
        """Return those of the client's top-level fields that a request with plain text keeps."""
        call = self._call
        if not self.keeps_client_fields:
            return summary_fields.other_provider_fields(call.request, self._adapter)
        return summary_fields.standalone_fields(call.request, is_same_model=self.target.model == call.model)

    def _is_same_model(self) -> bool:
        return self.target.model == self._call.model and self._adapter is self._call.request.adapter

    def _choose_output_cap(self, free_tokens: int) -> int:
        wanted = min(OUTPUT_CAP_FACTOR * self._task.target_tokens, SAFE_OUTPUT_TOKENS)
        return min(max(self._call.max_output_tokens or 0, wanted), free_tokens)

    def _choose_target_tokens(self, fields: dict[str, bytes], free_tokens: int) -> int:
        """Return the size of summary to ask for, which must fit the output cap beside any thinking."""
        cap = self._choose_output_cap(free_tokens)
        # Some clients allow thinking to take the whole cap, which no model then uses.
        thinking_tokens = min(self._adapter.thinking_budget(fields), int(cap * THINKING_SHARE))
        return max(1, min(self._task.target_tokens, int((cap - thinking_tokens) * TARGET_SHARE_OF_CAP)))

    def _build_body(self, fields: dict[str, bytes], messages: list[BytesLike], free_tokens: int) -> bytes:
        """Return a request body.

        It streams if the client's does: some upstreams only stream, and gateways drop silent connections.
        """
        call = self._call
        adapter = self._adapter
        fields = {**fields, **adapter.summary_overrides}
        if not self._is_same_model():
            fields |= adapter.model_fields(self.target.model)
        fields[adapter.messages_field] = b""
        cap = self._choose_output_cap(free_tokens)
        if call.max_output_tokens:
            fields |= adapter.output_cap_changes(fields, cap)
        elif self._model_state.is_local:  # Without a cap, a small model fills the window.
            fields |= adapter.new_output_cap_changes(fields, cap)
        if self._model_state.takes_stream_options and self.target.model_key == call.target.model_key:
            fields |= adapter.usage_request_changes(call.request.encoded_fields)
        return adapter.assemble_body(fields, messages)

    async def _send(self, build_body: Callable[[], bytes]) -> Completion:
        """Send one request and return the model's reply. Raises SummaryError and TransientError."""
        body = await asyncio.to_thread(build_body)
        if await self._guard.would_cut(self.target, self._adapter, lambda: body, None):
            raise UnsuitableFormError(FailureReason.SIZE, ErrorKind.CONTEXT.value)
        is_streamed = self._adapter.is_streamed(self.target.path, self._call.request.encoded_fields)
        self.attempts += 1
        self.status = 0
        self.error = None
        self.network_error = ""
        try:
            reply, answer = await request_completion(self.target, self._adapter, body, is_streamed, self._timeout)
        except TimeoutError:
            raise SummaryError(FailureReason.OTHER, "timeout") from None
        except UpstreamError as error:
            self.network_error = str(error)
            if error.may_have_been_processed:  # Sending the request again could have it billed twice.
                raise SummaryError(FailureReason.OTHER, ErrorKind.TRANSIENT.value) from None
            raise TransientError(ErrorKind.TRANSIENT.value) from None

        self.status = reply.status
        self.error = reply.error
        self.usage = self.usage.plus(reply.usage)
        self.metadata = reply.metadata
        self.retry_after = _parse_retry_after(get_header(reply.headers, b"retry-after"))
        if reply.error:
            self.retry_after = max(reply.error.retry_after, self.retry_after)
        if isinstance(answer, ProviderError):
            raise self._translate_error(answer)
        return answer

    def _translate_error(self, error: ProviderError) -> Exception:
        """Return the exception that tells the writer what a provider's error means for the summary."""
        if error.kind in _FATAL_ERRORS:
            return SummaryError(_FATAL_ERRORS[error.kind], error.kind.value)
        if error.kind in SIZE_ERRORS:
            return UnsuitableFormError(FailureReason.SIZE, error.kind.value, error.limit)
        if error.kind is ErrorKind.OTHER:
            return UnsuitableFormError(FailureReason.SCHEMA, "rejected")
        return TransientError(error.kind.value, self.retry_after, self.status in _TEMPLATE_ERROR_STATUSES)

    def _build_summary(self, length: int, text: str) -> Summary:
        return Summary(length, self._call.history.prefix_hash_at(length), text)


def _awaits_hosted_tool(history: History) -> bool:
    """Return whether the provider has a tool of its own still to run, before which the user may say nothing."""
    parts = [part for message in history.messages[history.newest_step_start :] for part in message.parts]
    started = {part.provides_id for part in parts if part.is_hosted and part.provides_id}
    finished = {part.requires_id for part in parts if not part.is_client_tool_call}
    return bool(started - finished)


def _parse_retry_after(value: str) -> float:
    """Return the seconds that a Retry-After header asks for, which it gives as a number or as a date."""
    with contextlib.suppress(ValueError):
        return max(0.0, float(value))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0
