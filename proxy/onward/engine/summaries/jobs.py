"""Runs summaries as background jobs, with at most one in flight for each stretch of a history across all processes.

The driver starts a job, but the job holds back until the client's own call has been answered, because only then has
the provider cached the view that the summary call repeats. The job then takes a claim in the store, which keeps other
processes from paying for the same summary. It adds the summary to the session and changes no view: a later plan finds
the summary there.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from onward.adapters import OLLAMA
from onward.compaction.checkpoint import Summary, find_longest_match
from onward.core.circuit_breaker import record_blocked_server, record_refusal
from onward.core.driver import SummaryRequest
from onward.core.records import FailureReason
from onward.engine.call import ProxyCall, SummaryAccess, describe_span
from onward.engine.summaries.upstream_calls import UpstreamSummary, build_summary_target
from onward.errors import StoreError
from onward.limits.discovery import LimitSource
from onward.limits.ollama import LoadSettings
from onward.limits.registry import ModelRegistry
from onward.logs import log, log_bug, redact_credentials
from onward.settings import Settings
from onward.store.explanations import explain_outcome
from onward.store.models import Event, EventKind, EventOutcome, hash_names
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer
from onward.summary.writer import SummaryError, SummaryFunction, SummaryTask
from onward.upstream.client import Target
from onward.upstream.errors import ErrorKind
from onward.upstream.headers import find_credentials
from onward.upstream.subscriptions import has_login_token

# How often a job tries for its claim while another process holds it.
CLAIM_POLL_SECONDS = 0.1
# The longest that a job waits for the client's own call to fill the provider's cache.
MAX_HEAD_START_SECONDS = 30.0
DURATION_DECIMALS = 3

# A true rate limit names a figure or a period.
_NAMES_RATE = re.compile(r"(?i)\d|per (sec|min|hour|day)")


@dataclass(eq=False)
class SummaryJob:
    """One summary that is being written. This is the proxy's implementation of the driver's `PendingSummary`.

    Attributes:
        call: The call that started the job.
        request: What the driver asked for.
        length: How many messages the summary is to cover.
        generation: The session's generation when the job started.
        known_summaries: The session's summaries when the job started.
        runner: The `SummaryJobs` that runs the job.
        released: Is set when the job may begin.
        task: The task that runs the job.
        deadline: When calls stop waiting for the job. The first call to wait sets it, so a client's retries share one
            wait.
        has_blocked_server: The job was cancelled for holding up a server that runs one call at a time.
    """

    call: ProxyCall
    request: SummaryRequest
    length: int
    generation: int
    known_summaries: Sequence[Summary]
    runner: SummaryJobs
    released: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] = field(init=False)
    deadline: float = math.inf
    has_blocked_server: bool = False

    @property
    def is_forgotten(self) -> bool:
        """Whether the session has been deleted since the job started."""
        return self.generation != self.call.session.generation

    async def wait(self, timeout: float) -> float:
        """Let the job begin, and wait until it ends or its deadline passes. Return the seconds waited."""
        started = time.monotonic()
        self.released.set()
        self.deadline = min(self.deadline, started + timeout)
        await asyncio.wait([self.task], timeout=max(self.deadline - started, 0))
        self.deadline = 0.0  # A timer can fire a little early, and the job must count as overdue all the same.
        if not self.task.done():
            await self.runner.cancel_if_blocking(self)
        return time.monotonic() - started


class SummaryJobs:
    """Starts and tracks summary jobs. This is the proxy's implementation of the driver's `Summariser`.

    Summaries are written by `function` if it is given, or else by the upstream in each call's `summary_access`.
    """

    def __init__(
        self,
        settings: Settings,
        store: SqlStore,
        write_buffer: WriteBehindBuffer,
        models: ModelRegistry,
        function: SummaryFunction | None,
    ) -> None:
        self._settings = settings
        self._store = store
        self._write_buffer = write_buffer
        self._models = models
        self._function = function
        self._jobs: dict[str, list[SummaryJob]] = {}  # By the session's key.
        self._has_logged_login = False

    @property
    def in_flight(self) -> int:
        """The number of jobs that have not ended."""
        return sum(map(len, self._jobs.values()))

    def can_summarise(self, target: Target, access: SummaryAccess) -> bool:
        """Return whether a call's history may be summarised, which must not take a subscription's log-in token."""
        if not self._settings.summary:
            return False
        if self._function or access.upstream or access.api_key or not has_login_token(target.headers):
            return True
        if not self._has_logged_login:
            self._has_logged_login = True
            log.info(
                "summaries are off for calls with a subscription's log-in token, which is meant for the vendor's own "
                "client. Compacted requests will contain your messages and a log of tool calls."
            )
        return False

    async def must_block(self, call: ProxyCall) -> bool:
        """Return whether summaries go to the call's own server, and that server runs one call at a time."""
        if call.summary_access.upstream or self._function:
            return False
        server = await self._models.discovered_limits(call.target)
        is_unseen_ollama = call.request.adapter is OLLAMA and server.source is LimitSource.NONE
        return server.slots == 1 or server.shares_buffer or is_unseen_ollama

    def is_overdue(self, call: ProxyCall) -> bool:
        """Return whether this history's job has been waited for as long as any call may wait."""
        job = self._find_job(call)
        return job is not None and time.monotonic() >= job.deadline

    def start(self, call: ProxyCall, request: SummaryRequest) -> SummaryJob:
        """Return this history's running job, or a new job that begins when it is released or waited for."""
        if request.focus is None and (running := self._find_job(call)):
            return running
        session = call.session
        length = call.find_summary_length(request.focus)
        job = SummaryJob(call, request, length, session.generation, session.record.summaries, self)
        self._jobs.setdefault(session.identity.key, []).append(job)
        job.task = asyncio.create_task(self._run(job))
        job.task.add_done_callback(lambda _: self._remove(job))
        return job

    def release(self, call: ProxyCall) -> None:
        """Let the jobs that this call started begin, now that the provider has its prompt in the cache."""
        for job in self._jobs.get(call.session.identity.key, ()):
            if job.call is call:
                job.released.set()

    def abandon(self, call: ProxyCall) -> None:
        """Cancel the jobs that this call started and that have not begun, since they would repeat a rejected view."""
        for job in self._jobs.get(call.session.identity.key, ()):
            if job.call is call and not job.released.is_set():
                job.task.cancel()

    async def cancel_if_blocking(self, job: SummaryJob) -> None:
        """Cancel an overdue job if the client's call would have to queue behind it.

        That pauses the model's summaries, unless the user asked for this summary.
        """
        if not await self.must_block(job.call):
            return
        job.has_blocked_server = True
        is_manual = job.request.focus is not None
        if not is_manual:
            cause = f"it took over {self._settings.summary_wait:g} s"
            record_blocked_server(job.call, time.time(), job.call.session.identity.key, cause)
        job.task.cancel()
        await asyncio.wait([job.task])
        if is_manual:
            return
        log.warning(
            "a summary took over %g s on a server that runs one call at a time, so summaries are off until Onward "
            "restarts. To keep them on, raise ONWARD_SUMMARY_WAIT or set ONWARD_SUMMARY_UPSTREAM.",
            self._settings.summary_wait,
        )

    async def cancel(self, session_key: str | None = None) -> None:
        """Cancel the jobs of one session, or of all sessions, and wait for them to end."""
        tasks = [job.task for key, jobs in self._jobs.items() if session_key in (None, key) for job in jobs]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _find_job(self, call: ProxyCall) -> SummaryJob | None:
        """Return the newest job whose summary would cover a prefix of the call's history."""
        for job in reversed(self._jobs.get(call.session.identity.key, ())):
            if call.history.begins_with(job.length, job.call.history.prefix_hash_at(job.length)):
                return job
        return None

    def _remove(self, job: SummaryJob) -> None:
        key = job.call.session.identity.key
        self._jobs[key].remove(job)
        if not self._jobs[key]:
            del self._jobs[key]

    async def _run(self, job: SummaryJob) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(job.released.wait(), MAX_HEAD_START_SECONDS)
        try:
            while not await self._try_with_claim(job):
                await asyncio.sleep(CLAIM_POLL_SECONDS)
        except Exception as error:
            log_bug("the summariser", error)
            await _back_off(job, FailureReason.OTHER)

    async def _try_with_claim(self, job: SummaryJob) -> bool:
        """Write the summary if it is still wanted. Return False if another process holds the claim on it."""
        async with contextlib.AsyncExitStack() as stack:
            has_claim = True  # While the store fails, each process is on its own.
            with contextlib.suppress(StoreError):
                has_claim = await stack.enter_async_context(self._store.database.claim(_claim_name(job)))
            if has_claim and await _is_still_wanted(job):
                await self._write(job)
            return has_claim

    async def _write(self, job: SummaryJob) -> None:
        """Write the summary, add it to the session, and record an event however that ends."""
        call = job.call
        identity = call.session.identity
        adapter, target = build_summary_target(call, self._settings.summary_model)
        started_at = time.time()
        started = Event(EventKind.SUMMARY_STARTED, started_at, model=target.model, dialect=call.request.adapter.name)
        self._write_buffer.add_event(identity, started)
        await self._write_buffer.flush()  # A summary is stored only for a session that the store knows.

        task = SummaryTask(job.request.context, job.length, job.request.focus, self._settings.summary_prompt)
        model_state = self._models.known_model(target)
        calls = UpstreamSummary(
            task, call, job.request.view, adapter, target, model_state, self._settings.summary_timeout
        )
        outcome: str = EventOutcome.CANCELLED
        characters = 0
        try:
            if target.model_key != call.target.model_key:
                load = call.guard.load if calls.keeps_client_fields else LoadSettings()
                guard = await self._models.guard_call(target, load)
                calls.use_model(await self._models.declared_window(target, guard.window), guard)
            summary = await (calls.delegate_to(self._function) if self._function else calls.write())
            outcome = EventOutcome.OK
            characters = len(summary.text)
            if not job.is_forgotten:
                await call.session.add_summary(call, summary)
        except SummaryError as error:
            outcome = error.outcome
            await _back_off(job, error.reason)
        except asyncio.CancelledError:
            if job.has_blocked_server:
                outcome = "timeout"
                await _back_off(job, FailureReason.OTHER)
            raise
        finally:
            event = _build_event(call, calls, started_at, outcome, characters)
            self._write_buffer.add_event(identity, event)
            if self._write_buffer.tracer:
                self._write_buffer.tracer(identity, event, describe_span(call, calls.metadata))

        if outcome == EventOutcome.OK or job.request.focus is not None or not _was_refused(calls):
            return
        if record_refusal(call, time.time(), identity.key, f"{explain_outcome(outcome)} ({calls.status})"):
            log.warning(
                "%s keeps refusing Onward's summary calls on this credential, so summaries are off for a day. "
                "To write summaries with a separate API key, set ONWARD_SUMMARY_API_KEY (and "
                "ONWARD_SUMMARY_UPSTREAM and ONWARD_SUMMARY_MODEL, for another provider).",
                target.upstream.address,
            )


def _claim_name(job: SummaryJob) -> str:
    """Name the stretch of history that begins where the previous summary ends."""
    history = job.call.history
    # The first reply is included, since sub-agents may open with the same messages.
    opening_length = history.step_starts[0] + 1 if history.step_starts else len(history)
    start = max(job.request.context.summarised_length, opening_length)
    return hash_names(job.call.session.identity.key, history.prefix_hash_at(start).hex())


async def _is_still_wanted(job: SummaryJob) -> bool:
    """Return False if, while this job waited for its claim, another job wrote the summary or failed and backed off.

    A summary that was written for a later call is longer than this history, so its hash cannot be checked here. That
    summary is assumed to be of this thread. If it is not, the thread's next call starts this job again.
    """
    call = job.call
    session = call.session
    async with session.lock:
        await session.refresh(call)
    if job.is_forgotten:
        return False
    if job.request.focus is not None:
        return True
    summaries = session.record.summaries
    if session.is_backing_off(call) or find_longest_match(summaries, call.history) != job.request.context.summary:
        return False
    is_overtaken = any(summary.length > job.length and summary not in job.known_summaries for summary in summaries)
    return job.request.is_urgent or not is_overtaken


async def _back_off(job: SummaryJob, reason: FailureReason) -> None:
    """Pause the thread's summaries after a failure, unless the user asked for this summary."""
    if job.request.focus is None and not job.is_forgotten:
        await job.call.session.record_summary_failure(job.call, reason)


def _was_refused(calls: UpstreamSummary) -> bool:
    """Return whether the provider turned the last summary call away for a reason that will not pass by itself."""
    error = calls.error
    if error is None:
        return False
    if error.kind is ErrorKind.RATE_LIMIT:
        return not (calls.retry_after or _NAMES_RATE.search(error.message))
    return error.kind in (ErrorKind.AUTH, ErrorKind.OTHER)


def _build_event(call: ProxyCall, calls: UpstreamSummary, started_at: float, outcome: str, characters: int) -> Event:
    target = calls.target
    message = ""
    if calls.error:
        message = redact_credentials(calls.error.message, find_credentials(target.headers, target.query))
    event = Event(
        EventKind.SUMMARY,
        time.time(),
        model=target.model,
        dialect=call.request.adapter.name,
        outcome=outcome,
        status=calls.status,
        cause=calls.network_error,
        summary_characters=characters,
        form=calls.form.value if calls.form else "",
        attempts=calls.attempts,
        seconds=round(time.time() - started_at, DURATION_DECIMALS),
        upstream=target.upstream.address.origin,
        cache_seconds=call.request.cache_seconds,
        conversation=call.thread.id,
        message=message,
    )
    event.set_usage(calls.usage)
    return event
