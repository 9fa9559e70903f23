"""From a call to its view: match a checkpoint, estimate, plan, validate, commit."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from onward.agents.recognition import Purpose
from onward.call import Call
from onward.compaction.caution import Caution
from onward.compaction.cautious import plan_cautiously
from onward.compaction.checkpoint import BLANK, Action, Checkpoint, longest
from onward.compaction.layout import without_outgrown
from onward.compaction.middle import without_middle
from onward.compaction.plan import Plan, compact_within, is_quiet, minimal, plan
from onward.compaction.policy import Need
from onward.compaction.situation import UNLIMITED, Situation, Summaries
from onward.conversation.message import Kind
from onward.engine.saving import Saving
from onward.engine.situations import NO_DEMAND, Demand, situation_of
from onward.engine.view import View
from onward.limits.budget import Budget, budget_for
from onward.limits.models import KnownModel, Models
from onward.limits.window import Window
from onward.logs import log
from onward.settings import Settings
from onward.store import memories
from onward.store.database import StoreError
from onward.store.journal import Journal
from onward.store.store import Store
from onward.summary.calls import SummaryTask
from onward.summary.jobs import Job, Summariser

NO_ROOM, SMALL_WINDOW = "no-room", "small-window"  # warnings
WORKABLE = 12_000  # tokens; a handoff, a file that was read and a few steps
MOST_RACES = 5  # commits lost to other processes, before a temporary view is served
MOST_WAITS = 2  # the job in flight may turn out to end too early to be of use


@dataclass(frozen=True, slots=True)
class _Patience:
    """What a call has been through so far on its way to a view."""

    seconds: float  # waited for summaries
    waits: int = 0
    races: int = 0


class Planner:
    def __init__(
        self, settings: Settings, store: Store, journal: Journal, models: Models, summariser: Summariser, saving: Saving
    ) -> None:
        self._settings, self._store, self._journal = settings, store, journal
        self._models, self._summariser, self._saving = models, summariser, saving

    async def view(self, call: Call, demand: Demand = NO_DEMAND) -> View:
        """Decides under the session's lock, and decides again after each wait or lost race."""
        declared = await self._models.declared(call.target)
        patience = _Patience(demand.waited_seconds)
        while True:
            async with call.session.lock:
                outcome = await self._decide(call, declared, demand, patience)
            if isinstance(outcome, View):
                return _capped(call, replace(outcome, waited_seconds=patience.seconds) if patience.seconds else outcome)
            patience = (
                await self._wait(call, outcome, patience) if outcome else replace(patience, races=patience.races + 1)
            )

    async def unchanged(self, call: Call) -> View:
        """The whole history as a view, for a call that was sent ahead."""
        declared, learned = await self._models.declared(call.target), self._models.about(call.target).current
        return self._measured(call, BLANK, budget_for(call, declared, learned, self._settings.max_context), "")

    async def temporary_view(
        self, call: Call, refused: View, name: str, draft: Callable[[Situation], Checkpoint]
    ) -> View:
        """A temporary view in the place of `refused`. It waits for no summary."""
        situation = situation_of(self._settings, call, refused, NO_DEMAND, is_manual=False, unsign=False)
        view = self._temporary(call, refused, await asyncio.to_thread(draft, situation))
        return _capped(call, replace(view, fallback=name))

    def if_it_fits(self, call: Call, refused: View, draft: Checkpoint) -> View | None:
        view = self._temporary(call, refused, draft)
        room = situation_of(self._settings, call, view, NO_DEMAND, is_manual=False, unsign=False).room
        is_light = view.weight.size <= room.max_size and view.weight.images <= room.max_images
        return _capped(call, view) if is_light and view.tokens <= (view.budget.tokens or UNLIMITED) else None

    def _temporary(self, call: Call, current: View, draft: Checkpoint) -> View:
        after = self._measured(call, replace(draft, id="temporary"), current.budget, current.warning)
        sized = replace(
            after.checkpoint, budget=current.budget.soft or 0, tokens_before=current.tokens, tokens_after=after.tokens
        )
        return replace(after, checkpoint=sized, is_new=True, is_stored=False)

    async def _wait(self, call: Call, job: Job, patience: _Patience) -> _Patience:
        started, waits = time.monotonic(), patience.waits + (MOST_WAITS if job.call is call else 1)
        await self._summariser.wait(job, self._settings.summary_wait - patience.seconds)
        return replace(patience, seconds=patience.seconds + time.monotonic() - started, waits=waits)

    async def _decide(self, call: Call, declared: Window, demand: Demand, patience: _Patience) -> View | Job | None:
        """The view; or a summary to wait for; or None if another process decided first."""
        current, passed_over = await self._match(call, declared)
        if shortage := _shortage(call, current, self._models.about(call.target)):
            current = replace(current, warning=current.warning or shortage)
            if shortage == NO_ROOM:
                return current
        focus = _focus(call) if demand is NO_DEMAND else None
        unsign = passed_over or await _has_changed_token(call, current)
        situation = situation_of(self._settings, call, current, demand, focus is not None, unsign)
        situation = await self._saving.priced(call, current, situation)
        if is_quiet(situation) and not (call.bank and not call.history.cuts):
            return current
        if demand is NO_DEMAND and not situation.forced and await self._was_answered(call, current):
            return current

        situation, suppressed = await self._with_summaries(call, situation, current.budget, focus, demand, patience)
        situation = await self._with_memories(call, situation)
        decision = await self._plan(call, situation)
        if decision.need is Need.SUMMARY_NOW:
            task = SummaryTask(call, situation, current.checkpoint, current.budget.window, focus)
            return self._summariser.start(task, is_urgent=True)
        view = await self._commit(call, current, decision.checkpoint, patience) if decision.checkpoint else current
        if view is None:
            return None
        if decision.need is Need.SUMMARY_SOON:
            task = SummaryTask(call, situation, view.checkpoint, view.budget.window, focus)
            self._summariser.start(task, is_urgent=False)
        if focus is not None and call.session.state.compact is not None:
            with contextlib.suppress(StoreError):
                await self._store.put(call.session.identity, "compact", None)
        return replace(view, suppressed=suppressed)

    async def _match(self, call: Call, declared: Window) -> tuple[View, bool]:
        """The view that the stored checkpoints give, and whether a longer one was passed over."""
        known, checkpoint, passed_over, warning = self._models.about(call.target), BLANK, False, ""
        try:
            known.catch_up(await call.session.refresh(call.target.subject))
        except StoreError:
            warning = "store"
        budget = budget_for(call, declared, known.current, self._settings.max_context)
        try:
            checkpoint, passed_over = await call.session.match(call.history, budget.soft)
        except StoreError:
            warning = "store"
        return self._measured(call, without_outgrown(call.history, checkpoint), budget, warning), passed_over

    def _measured(self, call: Call, checkpoint: Checkpoint, budget: Budget, warning: str) -> View:
        meter = self._models.meter(call)
        estimate = meter.measure(checkpoint)
        return View(checkpoint, estimate, budget, meter.hidden(checkpoint, estimate)[0], warning=warning)

    async def _was_answered(self, call: Call, current: View) -> bool:
        """A retry or a rewind gets the view that it got before, as long as that still fits."""
        fits = current.tokens < (current.budget.window.prompt_limit or UNLIMITED)
        return fits and await self._journal.was_answered(call.session.identity, call.fingerprint)

    async def _with_summaries(
        self, call: Call, situation: Situation, budget: Budget, focus: str | None, demand: Demand, patience: _Patience
    ) -> tuple[Situation, str]:
        """`situation` with how a summary can be had, and the reason if they are suppressed."""
        summaries, suppressed = Summaries.NONE, ""
        if demand.may_summarise:
            summaries, suppressed = await self._summariser.availability(call, budget, is_manual=focus is not None)
        may_wait = patience.seconds < self._settings.summary_wait and patience.waits < MOST_WAITS
        if not may_wait and (patience.waits or summaries is Summaries.BLOCKING):
            summaries = Summaries.NONE
        return replace(situation, summaries=summaries, may_wait=may_wait), suppressed

    async def _with_memories(self, call: Call, situation: Situation) -> Situation:
        if call.bank:
            request = await asyncio.to_thread(lambda: situation.transcript.request_text)
            with contextlib.suppress(StoreError):
                found = await memories.matching(self._store, call.session.identity, call.bank, request)
                return replace(situation, memories=found)
        return situation

    async def _plan(self, call: Call, situation: Situation) -> Plan:
        rewriting = self._summariser.rewriting
        decision = await asyncio.to_thread(_validated, call, situation, rewriting.unrewritten(call))
        if decision.checkpoint and Action.COMPACT in decision.checkpoint.actions:
            rewriting.note(call)
        return decision

    async def _commit(self, call: Call, current: View, draft: Checkpoint, patience: _Patience) -> View | None:
        """None if another process committed first. Where nothing can be committed, the view is a temporary one."""
        after = self._temporary(call, current, draft)
        if call.counting:
            return after
        with contextlib.suppress(StoreError):
            if stored := await call.session.commit(after.checkpoint):
                call.session.unload(current.checkpoint)
                return replace(after, checkpoint=stored, is_stored=True)
            if patience.races < MOST_RACES:
                return None
        return replace(after, warning="store")


def _capped(call: Call, view: View) -> View:
    cap = view.budget.window.fitted_cap(call.cap, view.tokens, view.estimate.unsure)
    return view if cap == call.cap else replace(view, cap=cap)


async def _has_changed_token(call: Call, current: View) -> bool:
    """Whether this history is new to this scope, and its signed reasoning followed views under another credential."""
    if current.checkpoint.length or longest(call.session.baselines, call.history):
        return False
    is_signed = any(message.of(Kind.SIGNED) for message in call.history.messages)
    return is_signed and await call.session.was_changed_elsewhere(call.history)


def _focus(call: Call) -> str | None:
    """Not None if a compaction is asked for: in the call's headers, or beforehand through the API."""
    is_main = call.conversation.purpose is Purpose.MAIN
    may_be_stored = call.focus is None and is_main and call.history.cuts and not call.counting
    return call.session.state.compact if may_be_stored else call.focus


def _shortage(call: Call, current: View, known: KnownModel) -> str:
    """The warning, if the system prompt and tools leave too little of the window. The log says so once."""
    limit, fixed = current.budget.window.prompt_limit, int(call.request.fixed_tokens * current.estimate.scale)
    if not limit or limit - fixed > min(fixed, WORKABLE):
        return ""
    if not known.was_called_small:
        known.was_called_small = True
        log.warning(
            "the system prompt and tools take about %d tokens of a window of %d, which leaves %d for the conversation "
            "and the reply; expect frequent compaction until the window is %d or more, or the agent has fewer tools",
            *(fixed, limit, max(0, limit - fixed), fixed + 2 * WORKABLE),
        )
    return NO_ROOM if fixed > 1.05 * limit else SMALL_WINDOW


def _validated(call: Call, situation: Situation, unrewritten: int) -> Plan:
    if call.conversation.is_compaction and (shortened := without_middle(situation)):
        return Plan(shortened)
    if situation.checkpoint.caution in (Caution.ALL, Caution.STATELESS):
        return plan_cautiously(situation)
    decision = plan(situation)
    if (draft := decision.checkpoint) and Action.COMPACT in draft.actions and unrewritten < draft.length:
        decision = replace(decision, checkpoint=compact_within(situation, unrewritten, draft.trigger) or draft)
    if decision.checkpoint is None or call.request.is_valid(decision.checkpoint):
        return decision
    log.warning("a planned view broke an ordering rule; falling back to a handoff with no tail")
    return Plan(minimal(situation))
