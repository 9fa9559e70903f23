"""Takes a call through its conversation's steps to a view, doing the I/O that they ask for."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.context import UNLIMITED, PlanContext
from onward.compaction.policy import SummaryNeed
from onward.core.clients.guessed_sessions import compaction_for
from onward.core.conversation import NO_ROOM, SMALL_WINDOW, WORKABLE, Look, capped
from onward.core.situations import NO_DEMAND, Demand
from onward.core.view import View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.scheduling import WorkScheduler, finishing
from onward.engine.summaries.jobs import Job, SummaryJobs
from onward.errors import StoreError
from onward.logs import log
from onward.store import memories
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer

MOST_RACES = 5  # commits lost to other processes, before a temporary view is served
MOST_WAITS = 2  # the job in flight may turn out to end too early to be of use


@dataclass(slots=True)
class _Patience:
    """What a call has been through so far on its way to a view."""

    seconds: float  # waited for summaries
    waits: int = 0
    races: int = 0


class Planner:
    def __init__(
        self, store: SqlStore, journal: WriteBehindBuffer, summariser: SummaryJobs, turns: WorkScheduler, wait: float
    ) -> None:
        self._store, self._journal, self._summariser, self._turns = store, journal, summariser, turns
        self._wait_seconds = wait

    async def view(self, call: ProxyCall, demand: Demand = NO_DEMAND) -> View:
        """Decides under the session's lock, and decides again after each wait or lost race."""
        patience, is_fresh = _Patience(demand.waited_seconds), demand is NO_DEMAND  # intake has just caught up
        if call.thread.is_main and not call.is_token_count:
            call.session.end_pause()
        while True:
            async with call.session.lock:
                look = await self._look(call, demand, is_fresh)
                is_quiet = look.is_quiet and not (call.bank and not call.history.step_starts)
                outcome = look.view if is_quiet else await finishing(self._decide(call, look, patience))
            if isinstance(outcome, View):
                return capped(call, replace(outcome, waited_seconds=patience.seconds) if patience.seconds else outcome)
            if outcome:
                await self._wait(call, outcome, patience)
            is_fresh = False

    async def temporary_view(
        self, call: ProxyCall, refused: View, name: str, draft: Callable[[PlanContext], Checkpoint]
    ) -> View:
        """A temporary view in the place of `refused`. It waits for no summary."""
        made = await asyncio.to_thread(draft, call.conversation.situation(call, refused))
        return capped(call, replace(call.conversation.drafted(call, refused, made), fallback=name))

    def if_it_fits(self, call: ProxyCall, refused: View, draft: Checkpoint) -> View | None:
        view = call.conversation.drafted(call, refused, draft)
        is_light = call.conversation.situation(call, view).budget.allows_payload(view.size)
        return capped(call, view) if is_light and view.tokens <= (view.budget.tokens or UNLIMITED) else None

    def after(self, call: ProxyCall, attempt: Attempt) -> None:
        """Sets the alarm that the conversation asks for, if any."""
        if (seconds := call.conversation.answered(call, attempt.view, attempt.reply.usage)) is not None:
            call.session.end_pause()
            call.session.pause = asyncio.create_task(self._wake(call, call.received_at + seconds - time.time()))

    async def _wake(self, call: ProxyCall, seconds: float) -> None:
        await asyncio.sleep(seconds)
        chances = await self._summariser.chances(call)
        async with call.session.lock:
            await call.catch_up()
            woken = await finishing(asyncio.to_thread(call.conversation.wake, chances))
        if woken:
            self._summariser.start(call, woken[1], focus=None)
            self._summariser.let_begin(call)
        call.session.end_pause()

    async def _look(self, call: ProxyCall, demand: Demand, is_fresh: bool) -> Look:
        is_stored = call.warning != "store" if is_fresh else await call.catch_up()
        match = call.conversation.match(call)
        try:
            match = await call.session.load(call, match)
        except StoreError:
            is_stored = False
        look = call.conversation.look(call, match, demand)
        if look.view.warning in (NO_ROOM, SMALL_WINDOW) and not call.model_state.was_called_small:
            _say_shortage(call, look.view)
        if not is_stored and look.view.warning != NO_ROOM:
            look.view = replace(look.view, warning="store")
        return look

    async def _decide(self, call: ProxyCall, look: Look, patience: _Patience) -> View | Job | None:
        """The view; or a summary to wait for; or None if another process decided first."""
        if look.demand is NO_DEMAND and not look.situation.forced_trigger and await self._was_answered(call, look.view):
            return look.view
        if call.bank:
            request = await asyncio.to_thread(lambda: look.situation.analysis.request_text)
            with contextlib.suppress(StoreError):
                look.situation.memories = await memories.find_memories(
                    self._store, call.session.identity, call.bank, request
                )
        may_wait = patience.seconds < self._wait_seconds and patience.waits < MOST_WAITS
        chances = replace(await self._summariser.chances(call), may_wait=may_wait, has_waited=patience.waits > 0)
        decision = await self._turns.run(call.incoming, lambda: call.conversation.decide(look, chances))
        if decision.need is SummaryNeed.NOW:
            return self._summariser.start(call, decision, look.focus)
        if (view := await self._commit(call, look.view, decision.view, patience)) is None:
            return None
        if decision.need is SummaryNeed.SOON:
            self._summariser.start(call, decision._replace(view=view), look.focus)
        if look.focus is not None and compaction_for(call, call.conversation.state) is not None:
            with contextlib.suppress(StoreError):
                await self._store.set_session_field(call.session.identity, "compact", None)
        return view

    async def _wait(self, call: ProxyCall, job: Job, patience: _Patience) -> None:
        started = time.monotonic()
        await self._summariser.wait(job, self._wait_seconds - patience.seconds)
        patience.seconds += time.monotonic() - started
        patience.waits += MOST_WAITS if job.call is call else 1

    async def _was_answered(self, call: ProxyCall, current: View) -> bool:
        """A retry or a rewind gets the view that it got before, as long as that still fits."""
        fits = current.tokens < (current.budget.window.prompt_limit or UNLIMITED)
        return fits and await self._journal.was_answered(call.session.identity, call.fingerprint)

    async def _commit(self, call: ProxyCall, current: View, view: View, patience: _Patience) -> View | None:
        """None if another process committed first. Where nothing can be committed, the view is a temporary one."""
        if call.is_token_count or not view.is_new:
            return view
        with contextlib.suppress(StoreError):
            if stored := await call.session.commit(view.checkpoint, current.checkpoint.id):
                return replace(view, checkpoint=stored, is_stored=True)
            patience.races += 1
            if patience.races <= MOST_RACES:
                return None
        return replace(view, warning="store")


def _say_shortage(call: ProxyCall, view: View) -> None:
    call.model_state.was_called_small = True
    limit, fixed = view.budget.window.prompt_limit or 0, int(call.fixed_tokens * view.estimate.scale)
    log.warning(
        "the system prompt and tools take about %d tokens of a window of %d, which leaves %d for the conversation "
        "and the reply; expect frequent compaction until the window is %d or more, or the agent has fewer tools",
        *(fixed, limit, max(0, limit - fixed), fixed + 2 * WORKABLE),
    )
