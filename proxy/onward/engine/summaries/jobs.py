"""Summaries as background jobs: one in flight for each stretch of a conversation, across all processes.

The planner starts a job, but the job holds back until the agent's own call has been answered, because only then has
the provider cached the view that the summary call repeats. It then takes a claim in the store, which keeps other
processes from paying for the same summary. It stores the summary and changes no view: a later plan finds it there.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from onward.adapters import ADAPTERS_BY_NAME
from onward.adapters.base import Adapter
from onward.compaction.checkpoint import Summary, find_longest_match
from onward.compaction.policy import SummaryNeed
from onward.core.circuit_breaker import turn_away
from onward.core.conversation import Chances, Conversation, Decision
from onward.core.records import FailureReason
from onward.engine.call import ProxyCall, traced
from onward.errors import StoreError
from onward.limits.registry import ModelRegistry
from onward.logs import log, log_bug, redact_credentials
from onward.settings import Settings
from onward.store import memories
from onward.store.models import Event, EventKind, hash_names
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer
from onward.summary.calls import JSON, Failed, SummaryTask, Writer, by_function, summarise
from onward.summary.text_form import SummaryFunction
from onward.upstream.client import Target, Upstream
from onward.upstream.errors import ErrorKind
from onward.upstream.headers import BODY_HEADERS, find_credentials, with_api_key, without_headers, without_query_key

POLL_SECONDS = 0.1  # while another process is at work
HEAD_START_SECONDS = 30.0  # the longest that a job waits for the agent's own call to fill the provider's cache
PER_REQUEST = (b"idempotency-key", b"x-request-id", b"x-client-request-id", b"content-type", *BODY_HEADERS)


@dataclass(eq=False)
class Job:
    wanted: SummaryTask
    length: int  # messages to cover
    is_urgent: bool  # its own call waits for it
    conversation: Conversation
    go: asyncio.Event = field(default_factory=asyncio.Event)  # set when it may begin
    task: asyncio.Task[None] = field(init=False)
    deadline: float = math.inf  # set by the first call that waits, so that a client's retries share one wait
    blocks_server: bool = False  # it was cancelled for holding up a server that runs one call at a time

    @property
    def call(self) -> ProxyCall:
        return self.wanted.call


class SummaryJobs:
    def __init__(
        self,
        settings: Settings,
        store: SqlStore,
        journal: WriteBehindBuffer,
        models: ModelRegistry,
        upstream: Upstream | None,
        function: SummaryFunction | None,
    ) -> None:
        self._settings, self._store, self._journal, self._models = settings, store, journal, models
        self._upstream, self._function = upstream, function  # if summaries have one of their own
        self._jobs: dict[str, list[Job]] = {}

    @property
    def in_flight(self) -> int:
        return sum(map(len, self._jobs.values()))

    async def chances(self, call: ProxyCall) -> Chances:
        if not self._settings.summary:
            return Chances()
        job = self._running(call)
        return Chances(await self._has_one_slot(call), is_overdue=bool(job and time.monotonic() >= job.deadline))

    def start(self, call: ProxyCall, decision: Decision, focus: str | None) -> Job:
        """The job for this history: one already in flight, or a new one that begins once `go` is set."""
        if focus is None and (job := self._running(call)):
            return job
        view, conversation = decision.view, call.conversation
        wanted = SummaryTask(
            call, decision.situation, view.checkpoint, view.budget.window, focus, self._settings.summary_prompt
        )
        is_urgent = decision.need is SummaryNeed.NOW
        job = Job(wanted, conversation.to_summarise(call, focus), is_urgent, conversation)
        self._jobs.setdefault(call.session.identity.key, []).append(job)
        job.task = asyncio.create_task(self._run(job, conversation.state.summaries))
        job.task.add_done_callback(lambda _: self._remove(job))
        return job

    def let_begin(self, call: ProxyCall) -> None:
        """Lets the jobs that `call` started begin, now that the provider has its prompt in the cache."""
        for job in self._jobs.get(call.session.identity.key, ()):
            if job.call is call:
                job.go.set()

    def abandon(self, call: ProxyCall) -> None:
        """Drops the jobs that `call` started and that have not begun: they would ride on a view that was refused."""
        for job in self._jobs.get(call.session.identity.key, ()):
            if job.call is call and not job.go.is_set():
                job.task.cancel()

    async def wait(self, job: Job, seconds: float) -> None:
        job.go.set()
        job.deadline = min(job.deadline, time.monotonic() + seconds)
        await asyncio.wait([job.task], timeout=max(job.deadline - time.monotonic(), 0))
        job.deadline = 0.0  # a timer can fire a little early
        if not job.task.done() and await self._has_one_slot(job.call):
            await self._drop(job)

    async def _drop(self, job: Job) -> None:
        """On a one-slot server, the agent's call would have to queue behind it."""
        job.blocks_server = job.call.model_state.is_too_slow = True
        job.task.cancel()
        await asyncio.wait([job.task])
        log.warning(
            "a summary took over %g s on a server that runs one call at a time, so handoffs go without them until a "
            "restart; a longer ONWARD_SUMMARY_WAIT, or ONWARD_SUMMARY_UPSTREAM, brings them back",
            self._settings.summary_wait,
        )

    async def cancel(self, key: str | None = None) -> None:
        """The jobs of one session, or all."""
        tasks = [job.task for held, jobs in self._jobs.items() if key in (None, held) for job in jobs]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _running(self, call: ProxyCall) -> Job | None:
        jobs = reversed(self._jobs.get(call.session.identity.key, ()))
        ours = (
            job for job in jobs if call.history.begins_with(job.length, job.call.history.prefix_hash_at(job.length))
        )
        return next(ours, None)

    def _remove(self, job: Job) -> None:
        key = job.call.session.identity.key
        self._jobs[key].remove(job)
        if not self._jobs[key]:
            del self._jobs[key]

    async def _has_one_slot(self, call: ProxyCall) -> bool:
        if self._upstream or self._function:
            return False
        found = await self._models.discovered_limits(call.target)
        return found.slots == 1 or found.shares_buffer

    def _target(self, call: ProxyCall) -> Target:
        settings, own = self._settings, call.target
        model, upstream = settings.summary_model or own.model, self._upstream or own.upstream
        subject = hash_names(call.session.identity.scope, str(upstream.address), model)
        dialect = self._dialect(call)
        if self._upstream:  # none of the caller's headers, nor its query, may reach another upstream
            versions = [each for each in own.headers if each[0] == b"anthropic-version"] or dialect.required_headers
            target = Target(
                upstream, dialect.path_for_model(quote(model, errors="replace")), "", [*versions, JSON], model, subject
            )
        else:
            headers = [*without_headers(own.headers, *PER_REQUEST), JSON]
            target = replace(
                own, path=dialect.summary_path(own.path, model), headers=headers, model=model, model_key=subject
            )
        is_second_provider = not self._upstream and settings.upstream not in (None, upstream.address)
        key = None if is_second_provider else settings.summary_api_key
        if not key:
            return target
        headers = with_api_key(target.headers, key, dialect.api_key_header)
        return replace(target, headers=headers, query=without_query_key(target.query))

    def _dialect(self, call: ProxyCall) -> Adapter:
        """Another upstream is called as the API's maker is, without a cloud's envelope."""
        return ADAPTERS_BY_NAME[call.request.adapter.name] if self._upstream else call.request.adapter

    async def _run(self, job: Job, known: Sequence[Summary]) -> None:
        call, history = job.call, job.call.history
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(job.go.wait(), HEAD_START_SECONDS)
        earlier = job.wanted.situation.summary
        covered = earlier.length if earlier else 0
        opening = history.step_starts[0] + 1 if history.step_starts else len(history)  # sub-agents may begin alike
        stretch = hash_names(call.session.identity.key, history.prefix_hash_at(max(covered, opening)).hex())
        try:
            while True:
                async with contextlib.AsyncExitStack() as stack:
                    is_ours = True  # without a store, each process is on its own
                    with contextlib.suppress(StoreError):
                        is_ours = await stack.enter_async_context(self._store.database.claim(stretch))
                    if is_ours:
                        if await self._is_still_wanted(job, known):
                            await self._make(job)
                        return
                await asyncio.sleep(POLL_SECONDS)
        except Exception as error:
            log_bug("the summariser", error)
            await self._suppress(job, FailureReason.OTHER)

    async def _is_still_wanted(self, job: Job, earlier: Sequence[Summary]) -> bool:
        """False if, while this job waited for its claim, another made the summary or failed and suppressed it.

        A summary made for a later call is longer than this history, so its link cannot be checked here. It is assumed
        to be this conversation's. If it is not, the next call starts this job again.
        """
        call, conversation = job.call, job.conversation
        async with call.session.lock:
            await call.catch_up()
        summaries = conversation.state.summaries
        is_made = find_longest_match(summaries, call.history) != job.wanted.situation.summary
        is_overtaken = not job.is_urgent and any(s.length > job.length and s not in earlier for s in summaries)
        is_held = conversation.brakes.suppression(call, conversation.calls, conversation.state)
        is_wanted = job.wanted.focus is not None or not (is_held or is_made or is_overtaken)
        return is_wanted and conversation is call.conversation  # or it has been forgotten

    async def _make(self, job: Job) -> None:
        wanted, call, target = job.wanted, job.call, self._target(job.call)
        identity, dialect, started = call.session.identity, call.request.adapter.name, time.time()
        outcome, characters = "cancelled", 0
        self._journal.add_event(identity, Event(EventKind.SUMMARY_STARTED, started, target.model, dialect))
        await self._journal.flush()  # a summary is stored only for a session that the store knows
        known, meter = self._models.known_model(target), call.conversation.counts.meter(call)
        writer = Writer(wanted, job.length, self._dialect(call), target, known, meter, self._settings.summary_timeout)
        try:
            if (
                target.model_key != call.target.model_key
                and (window := await self._models.declared_window(target)).prompt_limit
            ):
                writer.task = replace(wanted, window=window)
            summary = await (by_function(writer, self._function) if self._function else summarise(writer))
            outcome, characters = "ok", len(summary.text)
            await self._keep(job, summary)
        except Failed as failure:
            outcome = failure.outcome
            await self._suppress(job, failure.reason)
        except asyncio.CancelledError:
            if job.blocks_server:
                outcome = "timeout"
                await self._suppress(job, FailureReason.OTHER)
            raise
        finally:
            self._journal.add_event(identity, event := _ended(writer, started, outcome, characters))
            if self._journal.tracer:
                self._journal.tracer(identity, event, traced(call, writer.outline, cap=None))
        if outcome == "ok":
            call.model_state.turned_away = "", 0, 0.0
        elif _is_turned_away(writer) and turn_away(call, time.time()):
            log.warning(
                "%s keeps refusing Onward's summary calls on this credential, so handoffs are made without them "
                "for a day. To give summaries a key of their own, set ONWARD_SUMMARY_API_KEY (and "
                "ONWARD_SUMMARY_UPSTREAM and ONWARD_SUMMARY_MODEL, for another provider).",
                target.upstream.address,
            )

    async def _keep(self, job: Job, summary: Summary) -> None:
        call, identity = job.call, job.call.session.identity
        if job.conversation is call.conversation:
            thread = call.history.prefix_hashes[1].hex()
            also = (
                memories.memory_statements(self._store, identity, call.bank, thread, summary.text) if call.bank else []
            )
            with contextlib.suppress(StoreError):  # it is held in memory all the same, or each call would pay again
                await self._store.add_summary(identity.key, summary, also)
            job.conversation.summarised(call, summary)

    async def _suppress(self, job: Job, reason: FailureReason) -> None:
        if job.wanted.focus is None and (held := job.conversation.summary_failed(job.call, reason)):
            with contextlib.suppress(StoreError):
                await self._store.set_session_field(job.call.session.identity, "suppression", held)


def _is_turned_away(writer: Writer) -> bool:
    """A true rate limit names a figure or a period, and will pass."""
    if (refusal := writer.refusal) and refusal.kind is ErrorKind.RATE_LIMIT:
        return not (writer.retry_after or re.search(r"(?i)\d|per (sec|min|hour|day)", refusal.message))
    return bool(refusal and refusal.kind in (ErrorKind.AUTH, ErrorKind.OTHER))


def _ended(writer: Writer, started: float, outcome: str, characters: int) -> Event:
    secrets = find_credentials(writer.target.headers, writer.target.query)
    event = Event(
        EventKind.SUMMARY,
        time.time(),
        writer.target.model,
        writer.task.call.request.adapter.name,
        outcome=outcome,
        status=writer.status,
        cause=writer.cause,
        summary_characters=characters,
        form=writer.form.value if writer.form else "",
        attempts=writer.attempts,
        seconds=round(time.time() - started, 3),
        upstream=writer.target.upstream.address.origin,
        cache_seconds=writer.task.call.request.cache_seconds,
        conversation=writer.task.call.thread.id,
        message=redact_credentials(writer.refusal.message, secrets) if writer.refusal else "",
    )
    event.set_usage(writer.usage)
    return event
