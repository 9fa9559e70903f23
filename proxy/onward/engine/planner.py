"""From a call to its view: match a checkpoint, estimate, plan, validate, commit."""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import dataclass, replace

from onward.call import Call, View
from onward.compaction.checkpoint import BLANK, Action, Checkpoint, Trigger, longest
from onward.compaction.plan import COMPACT_AT, Need, Plan, compact_within, is_quiet, minimal, plan
from onward.compaction.situation import Case, Summaries
from onward.limits.models import Windows
from onward.limits.window import TRANSPARENT, UNLIMITED, Room, Window, least, room_for
from onward.logs import log
from onward.settings import MIB, Settings
from onward.store import memories
from onward.store.database import StoreError
from onward.store.journal import Journal
from onward.store.store import Store
from onward.summary.jobs import Job, Summariser

# The tightest of the large providers' limits, less a margin. They apply once a request is no longer left alone.
DEFAULT_MAX_BYTES, DEFAULT_MAX_IMAGES = 30 * MIB, 100
NOMINAL_ROOM = 16_000  # tokens that a manual compaction assumes when no window is known
MOST_RACES = 5  # commits lost to other processes, before a temporary view is served
MOST_WAITS = 2  # the job in flight may turn out to end too early to be of use


@dataclass(frozen=True, slots=True)
class Demand:
    """What a refusal asks of the next view."""

    forced: Trigger | None = None
    budget: int | None = None
    max_size: int | None = None
    max_images: int | None = None
    may_summarise: bool = True
    spare_images: int = UNLIMITED


NO_DEMAND = Demand()


class Planner:
    def __init__(
        self, settings: Settings, store: Store, journal: Journal, windows: Windows, summariser: Summariser
    ) -> None:
        self._settings, self._store, self._journal = settings, store, journal
        self._windows, self._summariser = windows, summariser

    async def view(self, call: Call, demand: Demand | None = None) -> View:
        declared = await self._windows.declared(call.target)
        waits = races = 0
        while True:
            may_wait = call.event.waited_seconds < self._settings.summary_wait and waits < MOST_WAITS
            async with call.session.lock:
                outcome = await self._decide(call, declared, demand, may_wait, waits > 0, races >= MOST_RACES)
            if isinstance(outcome, View):
                return self._with_cap(call, outcome)
            if outcome is None:
                races += 1
                continue
            started, waits = time.monotonic(), waits + (MOST_WAITS if outcome.call is call else 1)
            await self._summariser.wait(outcome, self._settings.summary_wait - call.event.waited_seconds)
            call.event.waited_seconds += time.monotonic() - started

    async def current(self, call: Call) -> View:
        """The view that the stored checkpoints give, with nothing planned."""
        declared = await self._windows.declared(call.target)
        async with call.session.lock:
            return (await self._match(call, declared))[0]

    async def _decide(
        self, call: Call, declared: Window, demand: Demand | None, may_wait: bool, has_waited: bool, gives_up: bool
    ) -> View | Job | None:
        """The view; or a summary to wait for; or None if another process decided first."""
        current, passed_over = await self._match(call, declared)
        case = self._case(call, current, demand or NO_DEMAND, passed_over)
        if self._is_calm(call, case, current):
            return current
        if not demand and not case.forced and await self._was_answered(call, current):
            return current
        case = await self._informed(call, case, demand or NO_DEMAND, may_wait, has_waited)
        decision = await self._plan(call, case)
        if decision.need is Need.SUMMARY_NOW:
            return self._summariser.start(call, case, current.checkpoint, is_urgent=True)
        view = await self._adopt(call, current, decision.checkpoint, gives_up) if decision.checkpoint else current
        if view and decision.need is Need.SUMMARY_SOON:
            self._summariser.start(call, case, view.checkpoint, is_urgent=False)
        if view and call.focus is not None and call.session.state.compact is not None:
            with contextlib.suppress(StoreError):
                await self._store.put(call.session.identity, "compact", None)
        return view

    async def _plan(self, call: Call, case: Case) -> Plan:
        rewriting = self._summariser.rewriting
        decision = await asyncio.to_thread(_validated, call, case, rewriting.unrewritten(call))
        if decision.checkpoint and Action.COMPACT in decision.checkpoint.actions:
            rewriting.note(call)
        return decision

    async def _match(self, call: Call, declared: Window) -> tuple[View, bool]:
        session, known = call.session, self._windows.about(call.target)
        stored, checkpoint, passed_over = None, BLANK, False
        try:
            stored = await session.refresh(call.target.subject)
        except StoreError:
            call.warn("store")
        call.limit(declared, known.current(stored))
        call.fallback = known.baseline
        if call.focus is None and call.history.cuts and not call.counting and not call.event.attempts:
            call.focus = session.state.compact
        try:
            checkpoint, passed_over = await session.match(call.history, self._soft_budget(call))
        except StoreError:
            call.warn("store")
        return call.measure(checkpoint), passed_over

    def _soft_budget(self, call: Call) -> int | None:
        return least(call.budget, self._settings.max_context)

    def fullness(self, call: Call, view: View) -> float:
        return view.tokens / (self._soft_budget(call) or UNLIMITED)

    def is_past_transparent(self, call: Call, view: View) -> bool:
        return view.checkpoint.changes_messages or self.fullness(call, view) >= TRANSPARENT

    def _case(self, call: Call, current: View, demand: Demand, passed_over: bool) -> Case:
        room = self._room(call, current, demand)
        used = current.weight.tokens - call.request.fixed_tokens
        forced = demand.forced
        if call.focus is not None:
            forced = forced or Trigger.MANUAL
            room = replace(room, soft=max(used, NOMINAL_ROOM)) if room.soft == UNLIMITED else room
        elif used > COMPACT_AT * room.soft and _has_switched(call):
            forced = forced or Trigger.MODEL_SWITCH
        settings, state = self._settings, call.session.state
        return Case(
            call.history,
            current.checkpoint,
            room,
            call.count,
            settings.tools,
            settings.keep_recent,
            native_tools=call.request.field_tokens.get("tools", 0) > 0,
            forced=forced,
            summary=longest(state.summaries, call.history),
            summaries=Summaries.BACKGROUND if settings.summary else Summaries.NONE,
            unsign=passed_over and call.request.dialect.signs,
            supplied=state.supplied,
        )

    def _room(self, call: Call, current: View, demand: Demand) -> Room:
        settings, is_large = self._settings, self.is_past_transparent(call, current)
        size = least(settings.images_max_bytes or DEFAULT_MAX_BYTES * is_large, call.limits.size)
        images = settings.images_max_count or DEFAULT_MAX_IMAGES * is_large or UNLIMITED
        overhead = len(call.request.envelope.body) - call.history.sums[-1].size
        size = least(size and max(size - overhead, 1), demand.max_size) or UNLIMITED
        images = images if demand.max_images is None else demand.max_images
        budget = least(call.budget, demand.budget)
        room = room_for(budget, settings.max_context, call.request.fixed_tokens, current.scale)
        return replace(room, max_size=size, max_images=images, spare_images=demand.spare_images)

    def _is_calm(self, call: Call, case: Case, current: View) -> bool:
        limit = call.window.prompt_limit
        if limit and call.request.fixed_tokens * current.scale > 1.05 * limit:
            call.warn("no-room")
            log.warning("the system prompt and tools alone exceed the window of %d tokens", limit)
            return True
        return is_quiet(case) and not (call.bank and not call.history.cuts)

    async def _was_answered(self, call: Call, current: View) -> bool:
        """A retry or a rewind gets the view that it got before, as long as that still fits."""
        fits = current.tokens < (call.window.prompt_limit or UNLIMITED)
        return fits and await self._journal.was_answered(call.session.identity, call.mark)

    async def _informed(self, call: Call, case: Case, demand: Demand, may_wait: bool, has_waited: bool) -> Case:
        """`case` with the facts that are too dear to fetch for a quiet call."""
        summaries = await self._summariser.availability(call) if demand.may_summarise else Summaries.NONE
        if not may_wait and (has_waited or summaries is Summaries.BLOCKING):
            summaries = Summaries.NONE
        case = replace(case, summaries=summaries, may_wait=may_wait)
        if not call.bank:
            return case
        request = await asyncio.to_thread(lambda: "" if case.request is None else case.speech[case.request].words)
        with contextlib.suppress(StoreError):
            return replace(
                case, memories=await memories.matching(self._store, call.session.identity, call.bank, request)
            )
        return case

    async def _adopt(self, call: Call, current: View, draft: Checkpoint, gives_up: bool) -> View | None:
        draft = replace(draft, id="", budget=self._soft_budget(call) or 0)
        after = call.measure(replace(draft, id="draft"))
        draft = replace(draft, tokens_before=current.tokens, tokens_after=after.tokens)
        if not call.counting:
            try:
                if stored := await call.session.commit(draft):
                    return replace(after, checkpoint=stored, is_new=True)
                if not gives_up:
                    return None
            except StoreError:
                pass
            call.warn("store")
        return replace(after, checkpoint=replace(draft, id="temporary"), is_new=True, is_stored=False)

    def _with_cap(self, call: Call, view: View) -> View:
        cap = call.window.fitted_cap(call.cap, view.tokens, view.unsure)
        return view if cap == call.cap else replace(view, cap=cap)


def _validated(call: Call, case: Case, unrewritten: int) -> Plan:
    decision = plan(case)
    if (draft := decision.checkpoint) and Action.COMPACT in draft.actions and unrewritten < draft.length:
        decision = replace(decision, checkpoint=compact_within(case, unrewritten, draft.trigger) or draft)
    if decision.checkpoint is None or call.request.is_valid(decision.checkpoint):
        return decision
    log.warning("a planned view broke an ordering rule; falling back to a handoff with no tail")
    return Plan(minimal(case))


def _has_switched(call: Call) -> bool:
    """Whether this conversation's last call went to another model, with a larger budget."""
    ours = (each for each in reversed(call.session.baselines) if call.history.begins_with(each.length, each.link))
    last = next(ours, None)
    return last is not None and last.model != call.target.model and (last.budget or UNLIMITED) > (call.budget or 0)
