"""Asks a model for a summary, checks the reply, and asks again if the reply is unusable.

The proxy, the library and `onward replay` all write summaries through `SummaryWriter`. They differ only in the function
that they give it for sending a prompt.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Protocol, TypeVar

from onward.adapters.base import Completion
from onward.analysis.text.secrets import redact_paraphrase
from onward.compaction.context import PlanContext
from onward.compaction.handoff.builder import summary_target_tokens
from onward.core.offline import run_inline
from onward.core.records import FailureReason
from onward.history.message import PartKind
from onward.logs import log
from onward.store.models import EventOutcome
from onward.summary import prompt
from onward.summary.cleaning import Flaw, clean_summary, find_flaw, is_structured

T = TypeVar("T")

# A function of the host program's that takes a prompt and returns a model's reply.
SummaryFunction = Callable[[str], str]

MIN_TARGET_TOKENS = 100
# The largest prompt for a function, whose model is not known.
MAX_FUNCTION_PROMPT_TOKENS = 100_000
# How many unusable replies and transient errors one form of input is allowed.
MAX_FAILURES = 3
# After a reply that was too long, this share of the previous size is asked for.
SHORTER_SUMMARY_SHARE = 2 / 3
# The pause after the first transient error. It doubles with each further failure.
FIRST_RETRY_SECONDS = 0.5
# If the provider asks for a longer pause, the summary is given up.
MAX_RETRY_AFTER_SECONDS = 60.0


class InputForm(StrEnum):
    """The form in which the model is shown the history."""

    VIEW = "view"  # The view as it was sent, so that the request is served from the provider's cache.
    TEXT = "text"  # A transcript in plain text.
    CHUNKS = "chunks"  # The same, in several requests.


class SummaryError(Exception):
    """No summary could be had.

    Attributes:
        reason: The kind of failure, which decides how long summaries pause.
        outcome: The word that the summary's event records.
    """

    def __init__(self, reason: FailureReason, outcome: str) -> None:
        super().__init__(outcome)
        self.reason = reason
        self.outcome = outcome


class UnsuitableFormError(SummaryError):
    """This form or size of input will not do, but another may. `limit` is the window, if an error stated it."""

    def __init__(self, reason: FailureReason, outcome: str, limit: int | None = None) -> None:
        super().__init__(reason, outcome)
        self.limit = limit


class TransientError(Exception):
    """A request failed in a way that may pass.

    Attributes:
        outcome: The word that the summary's event records if the failure persists.
        retry_after: The seconds that the provider asked Onward to wait.
        may_be_template_error: The status is one with which a chat template rejects the shape of a request.
    """

    def __init__(self, outcome: str, retry_after: float = 0.0, may_be_template_error: bool = False) -> None:
        super().__init__(outcome)
        self.outcome = outcome
        self.retry_after = retry_after
        self.may_be_template_error = may_be_template_error


@dataclass(slots=True)
class SummaryTask:
    """What is to be summarised.

    Attributes:
        context: The history, with its previous summary and its budget.
        length: How many messages the summary is to cover.
        focus: What the user wants the summary to dwell on.
        custom_prompt: The operator's own instruction, which replaces Onward's.
    """

    context: PlanContext
    length: int
    focus: str | None = None
    custom_prompt: str | None = None

    @property
    def target_tokens(self) -> int:
        """The size that the summary should have."""
        return max(summary_target_tokens(self.context.budget.target), MIN_TARGET_TOKENS)

    def build_instruction(self, target_tokens: int) -> str:
        """Return the instruction that asks for a summary of this size."""
        return prompt.build_instruction(target_tokens, self.focus or "", self.custom_prompt)


class Offload(Protocol):
    """Runs CPU-bound work, as `asyncio.to_thread` does."""

    def __call__(self, work: Callable[[], T], /) -> Awaitable[T]:
        """Return an awaitable for the result of `work`."""


class SummaryWriter:
    """Writes the summary for one task.

    A `send` function puts a prompt to the model and returns its reply. It may raise TransientError, after which the
    writer pauses and tries again, or SummaryError, which the writer passes on.

    Attributes:
        form: The form in which the history was last sent.
    """

    def __init__(self, task: SummaryTask, offload: Offload, max_failures: int = MAX_FAILURES) -> None:
        self.form: InputForm | None = None
        self._task = task
        self._offload = offload
        self._max_failures = max_failures
        self._failures = 0

    def reset_failures(self) -> None:
        """Start the count of failures afresh, for another form of input."""
        self._failures = 0

    async def write_from_view(
        self, send: Callable[[int], Awaitable[Completion]], target_tokens: int, length: int
    ) -> str:
        """Return a summary of the first `length` messages.

        `send` repeats the view, asking for a summary of a given size.
        """
        self.form = InputForm.VIEW
        return await self._ask(send, target_tokens, length)

    async def write_from_text(
        self, send: Callable[[str], Awaitable[Completion]], target_tokens: int, max_prompt_tokens: int
    ) -> str:
        """Return a summary of the history as plain text, which `send` puts to the model.

        A long history is sent in chunks, oldest first, and each chunk is sent with the summary of those before it.
        """
        task = self._task
        instruction = task.build_instruction(target_tokens)
        transcript = await self._offload(
            partial(prompt.build_transcript, task.context, task.length, max_prompt_tokens, target_tokens, instruction)
        )
        if transcript is None:
            raise SummaryError(FailureReason.SIZE, "no room")
        self.form = InputForm.TEXT if len(transcript.chunks) == 1 else InputForm.CHUNKS

        async def send_chunk(earlier_summary: str, chunk: str, tokens: int) -> Completion:
            build_prompt = partial(transcript.build_prompt, earlier_summary, chunk, task.build_instruction(tokens))
            return await send(await self._offload(build_prompt))

        summary = transcript.earlier_summary
        for chunk in transcript.chunks:
            summary = await self._ask(partial(send_chunk, summary, chunk), target_tokens, task.length)
        return summary

    async def _ask(self, send: Callable[[int], Awaitable[Completion]], target_tokens: int, length: int) -> str:
        """Send one prompt until the reply is a usable summary of the first `length` messages. Raises SummaryError."""
        replaced_tokens = self._task.context.history.size_between(0, length).tokens
        while True:
            try:
                completion = await send(target_tokens)
            except TransientError as error:
                await self._pause_after(error)
                continue
            flaw = self._check(completion, target_tokens, replaced_tokens)
            if flaw is None:
                return await self._offload(partial(self._sanitise, completion.text))
            self._failures += 1
            has_nothing_to_gain = flaw is Flaw.NOT_SMALLER and replaced_tokens < target_tokens
            if has_nothing_to_gain and self._task.focus is not None:  # The user asked too early, and nothing is wrong.
                raise SummaryError(FailureReason.OTHER, EventOutcome.UNNEEDED.value)
            if has_nothing_to_gain or self._failures >= self._max_failures:
                raise SummaryError(FailureReason.OTHER, flaw.value)
            if flaw in (Flaw.CUT_OFF, Flaw.NOT_SMALLER):
                target_tokens = max(int(SHORTER_SUMMARY_SHARE * target_tokens), MIN_TARGET_TOKENS)

    async def _pause_after(self, error: TransientError) -> None:
        """Wait before the next request, or raise SummaryError if there is to be none."""
        self._failures += 1
        is_last = self._failures >= self._max_failures
        if is_last and error.may_be_template_error and self.form is InputForm.VIEW:
            raise UnsuitableFormError(FailureReason.OTHER, "rejected")
        if is_last or error.retry_after > MAX_RETRY_AFTER_SECONDS:
            raise SummaryError(FailureReason.OTHER, error.outcome)
        await asyncio.sleep(max(error.retry_after, FIRST_RETRY_SECONDS * 2 ** (self._failures - 1)))

    def _check(self, completion: Completion, target_tokens: int, replaced_tokens: int) -> Flaw | None:
        """Return the reply's flaw, if any. Raises UnsuitableFormError if the model went on with the view instead."""
        has_custom_prompt = bool(self._task.custom_prompt)
        flaw = find_flaw(
            completion.text,
            is_cut_off=completion.is_cut_off,
            target_tokens=target_tokens,
            replaced_tokens=replaced_tokens,
            count_tokens=self._task.context.count_tokens,
            has_custom_prompt=has_custom_prompt,
        )
        if self.form is not InputForm.VIEW:
            return flaw
        if flaw and (completion.has_tool_call or flaw is Flaw.TOOL_MARKUP):
            raise UnsuitableFormError(FailureReason.OTHER, "tool call")
        if flaw is not Flaw.EMPTY and not is_structured(completion.text, has_custom_prompt=has_custom_prompt):
            # The model followed the client's system prompt, and not the instruction.
            raise UnsuitableFormError(FailureReason.OTHER, Flaw.UNSTRUCTURED.value)
        return flaw

    def _sanitise(self, reply: str) -> str:
        """Return the summary in a reply, without secrets.

        The model may have seen tool results as the client sent them.
        """
        messages = self._task.context.history.messages
        sources = [
            part.text for message in messages for part in message.parts if part.kind is PartKind.TEXT or part.label
        ]
        return redact_paraphrase(clean_summary(reply), sources)


def summarise_with_function(function: SummaryFunction, task: SummaryTask) -> str | None:
    """Return the summary that a function writes. If it raises or its reply is unusable, log that and return None."""

    async def send(text: str) -> Completion:
        return Completion(function(f"{prompt.SYSTEM_PROMPT}\n\n{text}"))

    writer = SummaryWriter(task, _run_in_this_thread, max_failures=1)
    max_prompt_tokens = min(task.context.budget.limit, MAX_FUNCTION_PROMPT_TOKENS)
    try:
        return run_inline(writer.write_from_text(send, task.target_tokens, max_prompt_tokens))
    except SummaryError as error:
        if error.reason is FailureReason.SIZE:
            log.warning("no summary was written: the context window is too small for a summary request")
        else:
            log.warning("a summary was rejected: %s", error.outcome)
    except Exception as error:  # Its message is not logged, since it may quote the history.
        log.warning("no summary was written: %s", type(error).__name__)
    return None


async def _run_in_this_thread(work: Callable[[], T], /) -> T:
    return work()
