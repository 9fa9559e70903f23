"""The driver takes one call from its history to the view that is sent upstream.

`Driver.prepare_view` has these steps:

1. Find the stored checkpoint that the history begins with, and measure the view that it gives.
2. If that view will plainly do, return it. Most calls end here.
3. Otherwise, ask `compaction.planner` for a plan.
4. Commit the plan's checkpoint, start the summary that the plan asks for, and return the new view.

The driver goes back to step 1 only if the session has changed under it: after waiting for a summary, or when another
process has committed first. It also does so when a requested compaction turns out to have too little to compact.

All I/O is behind three interfaces: the session's `Store`, a `Summariser` and an `Executor`. The proxy implements them
with SQL, HTTP and worker threads, and `core.offline` implements them with none of those.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import find_longest_match
from onward.compaction.context import UNLIMITED, PlanContext, SummaryMode
from onward.compaction.economics import summary_pays_before_expiry
from onward.compaction.layout import drop_outgrown_edits
from onward.compaction.measurements import estimate_compacted_tokens
from onward.compaction.planner import Drafter, plan, plan_before_cache_expiry
from onward.compaction.policy import SummaryNeed
from onward.core import planning
from onward.core.call import Call
from onward.core.clients.guessed_sessions import find_pending_compaction
from onward.core.planning import MANUAL_COMPACTION, NO_CONSTRAINTS, Constraints
from onward.core.records import PauseReason
from onward.core.session import IdleCall, Session
from onward.core.view import CallWarning, View
from onward.errors import StoreError

T = TypeVar("T")
CallT = TypeVar("CallT", bound=Call, contravariant=True)

# After this many commits have been lost to other processes, the call is served with an uncommitted view.
MAX_LOST_COMMITS = 5
# A summary that an earlier call started may end too early in the history to be of use, so a call may wait twice.
MAX_SUMMARY_WAITS = 2
# A view's true size is at least this share of an estimate that has lost its usage sample, as in a restart. A view that
# the provider has accepted is therefore planned again only if its estimate exceeds the window by more than that.
MIN_ESTIMATE_ACCURACY = 0.8
# The largest of the providers' minimum sizes for a cached prompt.
MIN_CACHEABLE_TOKENS = 4096
# The share of the cache's lifetime after which an idle thread is summarised. Clocks differ, and a reply takes time.
CACHE_EXPIRY_SHARE = 0.75
# An idle call holds a credential, and is not kept for a cache that lasts longer than this.
MAX_IDLE_SECONDS = 3600


@dataclass(slots=True)
class SummaryRequest:
    """The driver's request for a summary.

    Attributes:
        context: The history to summarise, with its previous summary.
        view: The view that the client's call is given.
        focus: Not None if the user asked for the compaction. The text says what the summary should dwell on.
        is_urgent: The call waits for the summary.
    """

    context: PlanContext
    view: View
    focus: str | None = None
    is_urgent: bool = False


class PendingSummary(Protocol):
    """A summary that is being written, and that will be added to its session."""

    @property
    def call(self) -> Call:
        """The call that started the summary."""

    async def wait(self, timeout: float) -> float:
        """Wait until the summary has succeeded or failed, or the timeout has passed. Return the seconds waited."""


class Summariser(Protocol[CallT]):
    """Writes summaries for the driver."""

    async def must_block(self, call: CallT) -> bool:
        """Return whether a summary cannot be written while the client's calls go on."""

    def is_overdue(self, call: CallT) -> bool:
        """Return whether this history's pending summary has been waited for as long as any call may wait."""

    def start(self, call: CallT, request: SummaryRequest) -> PendingSummary:
        """Start a summary, or return the summary that is already pending for this history."""


class Executor(Protocol[CallT]):
    """Runs the driver's slow work."""

    async def run(self, call: CallT, work: Callable[[], T]) -> T:
        """Run a function that may read the call's whole history."""

    async def run_to_completion(self, work: Awaitable[T]) -> T:
        """Await `work`, and let it finish even if the caller is cancelled."""


@dataclass(slots=True)
class _PlanningState:
    """What one call has been through on its way to a view."""

    constraints: Constraints
    waited_seconds: float
    waits: int = 0
    lost_commits: int = 0
    is_too_short: bool = False  # A compaction was requested in vain, so the call is planned like any other.


class Driver(Generic[CallT]):
    """Chooses the view for each call. It keeps no state of its own, so one driver serves any number of sessions."""

    def __init__(
        self,
        summariser: Summariser[CallT],
        executor: Executor[CallT],
        max_wait_seconds: float,
        drafter: Drafter | None = None,
    ) -> None:
        self._summariser = summariser
        self._executor = executor
        self._max_wait_seconds = max_wait_seconds
        self._drafter = drafter

    async def prepare_view(self, session: Session, call: CallT, constraints: Constraints = NO_CONSTRAINTS) -> View:
        """Return the view to send.

        For a new call, the caller must just have refreshed the session. A retry after a provider's error passes
        `constraints`, and the session is then refreshed here.
        """
        is_retry = constraints is not NO_CONSTRAINTS
        if not is_retry and not call.is_token_count:
            session.count_call()
        if call.continues_main_thread:
            session.stop_idling()
        progress = _PlanningState(constraints, constraints.waited_seconds)
        is_stale = is_retry
        while True:
            async with session.lock:
                if is_stale:
                    await session.refresh(call)
                focus = None if is_retry or progress.is_too_short else _find_focus(session, call)
                view, context = await find_current_view(
                    session, call, constraints if focus is None else MANUAL_COMPACTION
                )
                outcome: View | PendingSummary | None = view
                if not planning.can_send_as_is(call, view, context):
                    work = self._plan_and_commit(session, call, view, context, focus, progress)
                    outcome = await self._executor.run_to_completion(work)

            if isinstance(outcome, View):
                if progress.waited_seconds:
                    outcome = replace(outcome, waited_seconds=progress.waited_seconds)
                if progress.is_too_short and outcome.warning is not CallWarning.STORE:
                    outcome = replace(outcome, warning=CallWarning.TOO_SHORT)
                return planning.fit_output_cap(call, outcome)
            if outcome is not None:
                progress.waited_seconds += await outcome.wait(self._max_wait_seconds - progress.waited_seconds)
                progress.waits += MAX_SUMMARY_WAITS if outcome.call is call else 1
            is_stale = True

    def finish_call(self, session: Session, call: CallT, view: View, usage: Usage) -> float | None:
        """Note that a call has been answered, and decide whether a pause after it would make a summary pay.

        If so, return the seconds from the call's arrival after which to run `summarise_before_cache_expiry`.
        """
        if view.is_after_bug or not (session.settings_for(call).saves_money and call.pricing):
            return None
        if usage.prompt < MIN_CACHEABLE_TOKENS:
            return None
        call.model_state.observe_caching(usage.cached)
        # A sub-agent or a side call that falls silent has finished.
        if not (call.continues_main_thread and session.settings_for(call).summary) or call.is_shadow:
            return None

        context = planning.add_pricing(planning.build_context(session, call, view), session, call, view, call.pricing)
        pricing = context.pricing
        if not (pricing and 0 < pricing.cache_seconds <= MAX_IDLE_SECONDS):
            return None
        tokens_after = estimate_compacted_tokens(context, view.checkpoint)
        if not summary_pays_before_expiry(pricing, context.view_tokens(view.checkpoint), tokens_after):
            return None
        session.start_idling(IdleCall(call, view, context))
        return CACHE_EXPIRY_SHARE * pricing.cache_seconds

    async def summarise_before_cache_expiry(self, session: Session, call: CallT) -> None:
        """Start a summary of an idle call's history, if it is of use, while the cache still makes it cheap."""
        async with session.lock:
            await session.refresh(call)
            idle = session.take_idle_call()
            latest = session.latest_usage_sample(call)
            # Without a count of this very history, the call failed, or another process has served a later call.
            if idle is None or idle.call is not call or latest is None or latest.length != len(call.history):
                return
            mode, _ = await self._choose_summary_mode(
                session, call, idle.view, None, _PlanningState(NO_CONSTRAINTS, 0.0)
            )
            if mode is not SummaryMode.BACKGROUND:
                return
            summary = find_longest_match(session.record.summaries, call.history)
            context = _complete_context(session, call, replace(idle.context, summary=summary), mode)
            work = self._executor.run(call, lambda: plan_before_cache_expiry(context, self._drafter))
            planned = await self._executor.run_to_completion(work)
            session.record_plan(call, summary, planned)
        if planned.need is not SummaryNeed.NONE:
            self._summariser.start(call, SummaryRequest(context, idle.view))

    async def _plan_and_commit(
        self,
        session: Session,
        call: CallT,
        current: View,
        context: PlanContext,
        focus: str | None,
        progress: _PlanningState,
    ) -> View | PendingSummary | None:
        """Return the view to send, or a summary to wait for, or None if the call must be planned again."""
        is_unforced = progress.constraints is NO_CONSTRAINTS and not context.forced_trigger
        still_fits = MIN_ESTIMATE_ACCURACY * current.tokens < (current.budget.window.prompt_limit or UNLIMITED)
        if is_unforced and still_fits and await session.was_answered(call):
            return current  # A client's retry or a rewind gets the view that it got before.

        mode, pause = await self._choose_summary_mode(session, call, current, focus, progress)
        context = _complete_context(session, call, context, mode)
        context.may_wait = self._may_wait(progress)
        if call.memory_bank:
            query = await self._executor.run(call, lambda: context.analysis.request_text)
            context.memories = await session.search_memories(call.memory_bank, query)

        planned = await self._executor.run(call, lambda: plan(context, self._drafter))
        session.record_plan(call, context.summary, planned)
        if planned.need is SummaryNeed.NOW:
            return self._summariser.start(call, SummaryRequest(context, current, focus, is_urgent=True))

        view = current
        if planned.checkpoint:
            draft = planning.measure_draft(session, call, current, planned.checkpoint)
            committed = await _commit(session, call, current, draft, progress)
            if committed is None:
                return None
            view = committed
        if planned.need is SummaryNeed.SOON:
            self._summariser.start(call, SummaryRequest(context, view, focus))
        if focus is not None and find_pending_compaction(call, session.record) is not None:
            await session.clear_pending_compaction()
        if planned.is_too_short and focus is not None:
            progress.is_too_short = True
            return None
        return replace(view, summary_pause=pause)

    async def _choose_summary_mode(
        self, session: Session, call: CallT, view: View, focus: str | None, progress: _PlanningState
    ) -> tuple[SummaryMode, PauseReason | None]:
        """Return how a summary can be obtained, with the circuit breaker's reason if that rules a summary out."""
        if not (session.settings_for(call).summary and progress.constraints.may_summarise):
            return SummaryMode.UNAVAILABLE, None
        # After its own request for a summary, the agent replaces this history.
        if call.is_shadow or call.is_token_count or call.thread.is_compaction:
            return SummaryMode.UNAVAILABLE, None

        is_manual = focus is not None
        if not is_manual:
            if pause := session.find_summary_pause(call, view.budget):
                return SummaryMode.UNAVAILABLE, pause
            if self._summariser.is_overdue(call):
                return SummaryMode.UNAVAILABLE, None
        is_blocking = is_manual or not session.settings_for(call).keep_recent or await self._summariser.must_block(call)
        if not self._may_wait(progress) and (is_blocking or progress.waits):
            return SummaryMode.UNAVAILABLE, None
        if is_blocking:
            return SummaryMode.BLOCKING, None
        return SummaryMode.BACKGROUND, None

    def _may_wait(self, progress: _PlanningState) -> bool:
        return progress.waited_seconds < self._max_wait_seconds and progress.waits < MAX_SUMMARY_WAITS


async def find_current_view(session: Session, call: Call, constraints: Constraints) -> tuple[View, PlanContext]:
    """Return the view that the stored checkpoints give of the call's history, and the context in which to plan it."""
    settings = session.settings_for(call)
    learned = call.model_state.limits_at(call.received_at)
    budget = planning.build_budget(call, call.window, learned, settings.max_context)
    checkpoint, has_changed_prefix = await session.find_checkpoint(call, budget)
    if call.thread.is_compaction:  # The agent's own request for a summary builds on the main thread's checkpoint.
        budget = planning.widen_to_window(call, budget)

    view = planning.measure_checkpoint(session, call, drop_outgrown_edits(call.history, checkpoint), budget)
    warning = planning.check_window(call, view)
    if not session.is_store_readable and warning is not CallWarning.NO_ROOM:
        warning = CallWarning.STORE
    if warning:
        view = replace(view, warning=warning)

    context = planning.build_context(session, call, view, constraints)
    if settings.saves_money and call.pricing:
        context = planning.add_pricing(context, session, call, view, call.pricing)
    if has_changed_prefix and not context.keeps_reasoning and planning.may_have_signed_reasoning(call):
        context.drops_signed_reasoning = True

    is_unstable = call.model_state.sliding_windows.observe(call.history) or planning.is_mostly_unsettled(call)
    if is_unstable and constraints is NO_CONSTRAINTS and planning.fits_unchanged(settings, call, view, context):
        view = replace(view, is_left_alone=True)
    return view, context


def _find_focus(session: Session, call: Call) -> str | None:
    """Return the focus of the compaction that the call's header or the API has asked for, or None if neither has."""
    if call.focus is None and call.continues_main_thread and call.history.step_starts:
        return find_pending_compaction(call, session.record)
    return call.focus


def _complete_context(session: Session, call: Call, context: PlanContext, mode: SummaryMode) -> PlanContext:
    """Return the context with the fields that only planning reads, and that an ordinary call need not pay for."""
    return replace(
        context,
        summary_mode=mode,
        stable_length=call.stable_length,
        has_outgrown_action_log=session.has_outgrown_action_log(call, context.summary),
    )


async def _commit(session: Session, call: Call, current: View, draft: View, progress: _PlanningState) -> View | None:
    """Return the draft as committed, or None if another process committed first.

    Where nothing can be committed, the draft is returned for use in this call alone.
    """
    if call.is_token_count:
        return draft
    with contextlib.suppress(StoreError):
        if checkpoint := await session.commit(draft.checkpoint, superseded_id=current.checkpoint.id):
            return replace(draft, checkpoint=checkpoint, is_stored=True)
        progress.lost_commits += 1
        if progress.lost_commits <= MAX_LOST_COMMITS:
            return None
    return replace(draft, warning=CallWarning.STORE)
