"""Summaries as background jobs: one in flight for each stretch of a conversation, across all processes.

The planner starts a job, but the job holds back until the agent's own call has been answered, because only then has
the provider cached the view that the summary call repeats. It then takes a claim in the store, which keeps other
processes from paying for the same summary. It stores the summary and changes no view: a later plan finds it there.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass, field, replace

from onward.agents.recognition import Purpose
from onward.call import Call
from onward.compaction.checkpoint import Summary, longest
from onward.compaction.policy import WORTH_FOLDING
from onward.compaction.situation import Summaries
from onward.limits.budget import Budget
from onward.limits.models import Models
from onward.logs import log, log_bug, without_credentials
from onward.settings import Settings
from onward.store import memories
from onward.store.database import StoreError
from onward.store.journal import Journal
from onward.store.records import Event, EventKind, Reason, Suppression
from onward.store.store import MOST_SUMMARIES, Store, subject_of
from onward.summary.calls import Failed, SummaryTask, Writer, summarise
from onward.summary.gate import Gate
from onward.summary.rewriting import Rewriting
from onward.summary.suppression import OF_THE_CREDENTIAL, holds, suppress
from onward.upstream import headers as header
from onward.upstream.client import Target, Upstream

POLL_SECONDS = 0.1  # while another process is at work
HEAD_START_SECONDS = 30.0  # the longest that a job waits for the agent's own call to fill the provider's cache
PER_REQUEST = (b"idempotency-key", b"x-request-id", b"x-client-request-id", b"content-type", *header.ABOUT_BODY)
JSON = (b"content-type", b"application/json")


@dataclass(eq=False)
class Job:
    wanted: SummaryTask
    length: int  # messages to cover
    is_urgent: bool  # its own call waits for it
    earlier: list[Summary]  # the session's, when it began
    go: asyncio.Event = field(default_factory=asyncio.Event)  # set when it may begin
    task: asyncio.Task[None] = field(init=False)
    deadline: float = math.inf  # set by the first call that waits, so that a client's retries share one wait
    blocks_server: bool = False  # it was cancelled for holding up a server that runs one call at a time

    @property
    def call(self) -> Call:
        return self.wanted.call


class Summariser:
    def __init__(
        self, settings: Settings, store: Store, journal: Journal, models: Models, upstream: Upstream | None
    ) -> None:
        self._settings, self._store, self._journal, self._models = settings, store, journal, models
        self._upstream = upstream  # if summaries have one of their own
        self._jobs: dict[str, list[Job]] = {}
        self._gate = Gate()
        self.rewriting = Rewriting()

    @property
    def in_flight(self) -> int:
        return sum(map(len, self._jobs.values()))

    async def availability(self, call: Call, budget: Budget, is_manual: bool) -> tuple[Summaries, str]:
        """How a summary can be had for this call, and the reason if summaries are suppressed."""
        if not self._settings.summary or call.is_shadow or call.counting:
            return Summaries.NONE, ""
        if is_manual:
            return Summaries.BLOCKING, ""
        if held := _suppression(call):
            return Summaries.NONE, held.reason.value
        if self._gate.is_closed(call.credential, str((self._upstream or call.target.upstream).address)):
            return Summaries.NONE, "refused"
        if self._models.about(call.target).is_too_slow:
            return Summaries.NONE, "slow"
        if not self._would_last(call, budget):
            return Summaries.NONE, "rewriting"
        if (job := self._running(call)) and time.monotonic() >= job.deadline:
            return Summaries.NONE, ""
        must_wait = not self._settings.keep_recent or await self._has_one_slot(call)
        return Summaries.BLOCKING if must_wait else Summaries.BACKGROUND, ""

    def start(self, wanted: SummaryTask, *, is_urgent: bool) -> Job:
        """The job for this history: one already in flight, or a new one that begins once `go` is set."""
        call = wanted.call
        if wanted.focus is None and (job := self._running(call)):
            return job
        length = (wanted.focus is None and self.rewriting.lasting(call)) or len(call.history)
        job = Job(
            replace(wanted, prompt=self._settings.summary_prompt), length, is_urgent, call.session.state.summaries
        )
        self.rewriting.note(call)
        self._jobs.setdefault(call.session.identity.key, []).append(job)
        job.task = asyncio.create_task(self._run(job))
        job.task.add_done_callback(lambda _: self._remove(job))
        return job

    def let_begin(self, call: Call) -> None:
        """Lets the jobs that `call` started begin, now that the provider has its prompt in the cache."""
        for job in self._jobs.get(call.session.identity.key, ()):
            if job.call is call:
                job.go.set()

    def abandon(self, call: Call) -> None:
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
        job.blocks_server = self._models.about(job.call.target).is_too_slow = True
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

    def _running(self, call: Call) -> Job | None:
        jobs = reversed(self._jobs.get(call.session.identity.key, ()))
        ours = (job for job in jobs if call.history.begins_with(job.length, job.call.history.link_at(job.length)))
        return next(ours, None)

    def _would_last(self, call: Call, budget: Budget) -> bool:
        """Whether a summary is worth making: the client may rewrite so much that it would cover too little."""
        history, lasting = call.history, self.rewriting.lasting(call)
        if lasting == len(history):
            return True
        summary = longest(call.session.state.summaries, history)
        uncovered = history.weight(summary.length if summary else 0, lasting).tokens
        return uncovered > WORTH_FOLDING * (budget.soft or 0)

    def _remove(self, job: Job) -> None:
        key = job.call.session.identity.key
        self._jobs[key].remove(job)
        if not self._jobs[key]:
            del self._jobs[key]

    async def _has_one_slot(self, call: Call) -> bool:
        if self._upstream:
            return False
        found = await self._models.discovered(call.target)
        return found.slots == 1 or found.shares_buffer

    def _target(self, call: Call) -> Target:
        settings, own = self._settings, call.target
        model, upstream = settings.summary_model or own.model, self._upstream or own.upstream
        subject = subject_of(call.session.identity.scope, str(upstream.address), model)
        if self._upstream:  # none of the caller's headers, nor its query, may reach another upstream
            headers = [each for each in own.headers if each[0] == b"anthropic-version"]
            target = Target(upstream, "/v1" + call.request.dialect.path, "", [*headers, JSON], model, subject)
        else:
            path = own.path.replace(f"/deployments/{own.model}/", f"/deployments/{model}/")
            path = path.removesuffix(call.request.dialect.compacting_path)
            target = Target(
                upstream, path, own.query, [*header.without(own.headers, *PER_REQUEST), JSON], model, subject
            )
        is_second_provider = not self._upstream and settings.upstream not in (None, upstream.address)
        key = None if is_second_provider else settings.summary_api_key
        return replace(target, headers=header.with_key(target.headers, key)) if key else target

    async def _run(self, job: Job) -> None:
        call, history = job.call, job.call.history
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(job.go.wait(), HEAD_START_SECONDS)
        earlier = job.wanted.situation.summary
        covered = earlier.length if earlier else 0
        opening = history.cuts[0] + 1 if history.cuts else len(history)  # sub-agents may begin alike
        stretch = subject_of(call.session.identity.key, history.link_at(max(covered, opening)).hex())
        try:
            while True:
                async with contextlib.AsyncExitStack() as stack:
                    is_ours = True  # without a store, each process is on its own
                    with contextlib.suppress(StoreError):
                        is_ours = await stack.enter_async_context(self._store.database.claim(stretch))
                    if is_ours:
                        if await self._is_still_wanted(job):
                            await self._make(job)
                        return
                await asyncio.sleep(POLL_SECONDS)
        except Exception as error:
            log_bug("the summariser", error)
            await self._suppress(job.wanted, Reason.OTHER)

    async def _is_still_wanted(self, job: Job) -> bool:
        """False if, while this job waited for its claim, another made the summary or failed and suppressed it.

        A summary made for a later call is longer than this history, so its link cannot be checked here. It is assumed
        to be this conversation's. If it is not, the next call starts this job again.
        """
        call, session = job.call, job.call.session
        async with session.lock:
            with contextlib.suppress(StoreError):
                await session.refresh(call.target.subject)
        summaries = session.state.summaries
        is_made = longest(summaries, call.history) != job.wanted.situation.summary
        is_overtaken = not job.is_urgent and any(s.length > job.length and s not in job.earlier for s in summaries)
        return job.wanted.focus is not None or not (_suppression(call) or is_made or is_overtaken)

    async def _make(self, job: Job) -> None:
        wanted, call, target = job.wanted, job.call, self._target(job.call)
        identity, dialect, started, outcome, characters = (
            call.session.identity,
            call.request.dialect.name,
            time.time(),
            "cancelled",
            0,
        )
        self._journal.add(identity, Event(EventKind.SUMMARY_STARTED, started, target.model, dialect))
        await self._journal.flush()  # a summary is stored only for a session that the store knows
        known, meter = self._models.about(target), self._models.meter(call)
        writer = Writer(wanted, job.length, target, known, meter, self._settings.summary_timeout)
        try:
            if target.subject != call.target.subject and (window := await self._models.declared(target)).prompt_limit:
                writer.task = replace(wanted, window=window)
            summary = await summarise(writer)
            outcome, characters = "ok", len(summary.text)
            await self._keep(call, summary)
        except Failed as failure:
            outcome = failure.outcome
            await self._suppress(wanted, failure.reason)
        except asyncio.CancelledError:
            if job.blocks_server:
                outcome = "timeout"
                await self._suppress(wanted, Reason.OTHER)
            raise
        finally:
            self._journal.add(identity, _ended(writer, started, outcome, characters))
        if outcome == "ok" or writer.refusal:
            self._gate.note(call.credential, str(target.upstream.address), writer.refusal, writer.retry_after)

    async def _keep(self, call: Call, summary: Summary) -> None:
        session = call.session
        session.suppressions.pop(call.conversation.id, None)
        conversation = call.history.links[1].hex()
        also = memories.indexing(session.identity, call.bank, conversation, summary.text) if call.bank else []
        try:
            await self._store.add_summary(session.identity.key, summary, also)
        except StoreError:  # kept in memory, or each call would pay for another
            summaries = [*session.state.summaries[1 - MOST_SUMMARIES :], summary]
            session.state = replace(session.state, summaries=summaries, suppression=None)

    async def _suppress(self, wanted: SummaryTask, reason: Reason) -> None:
        if wanted.focus is not None:
            return
        call, session = wanted.call, wanted.call.session
        before = next(iter(_suppressions(call)), None)
        held = suppress(before, reason, session.calls, call.target.model, call.credential, call.history)
        session.suppressions[call.conversation.id] = held
        if call.conversation.purpose is not Purpose.MAIN and reason not in OF_THE_CREDENTIAL:
            return
        session.state = replace(session.state, suppression=held)
        with contextlib.suppress(StoreError):
            await self._store.put(session.identity, "suppression", held)


def _suppression(call: Call) -> Suppression | None:
    asked = (call.session.calls, call.target.model, call.credential, call.history)
    return next((held for held in _suppressions(call) if holds(held, *asked)), None)


def _suppressions(call: Call) -> list[Suppression]:
    """Those that may apply to this call: the session's stored one, and its conversation's own in memory.

    The stored one binds only the main conversation, unless the credential was at fault. A summary of any conversation
    clears it, which is why each conversation keeps its own as well.
    """
    stored, is_main = call.session.state.suppression, call.conversation.purpose is Purpose.MAIN
    shared = stored if stored and (is_main or stored.reason in OF_THE_CREDENTIAL) else None
    return [*filter(None, [shared, call.session.suppressions.get(call.conversation.id)])]


def _ended(writer: Writer, started: float, outcome: str, characters: int) -> Event:
    secrets = header.credentials(writer.target.headers, writer.target.query)
    event = Event(
        EventKind.SUMMARY,
        time.time(),
        writer.target.model,
        writer.task.call.request.dialect.name,
        outcome=outcome,
        summary_characters=characters,
        form=writer.form.value if writer.form else "",
        attempts=writer.attempts,
        seconds=round(time.time() - started, 3),
        upstream=writer.target.upstream.address.origin,
        cache_seconds=writer.task.call.request.cache_seconds,
        conversation=writer.task.call.conversation.id,
        message=without_credentials(writer.refusal.message, secrets) if writer.refusal else "",
    )
    event.used(writer.usage)
    return event
