"""One object owns all that is known of a conversation.

It is told what happened (a call, a commit, usage, a summary, the time) and answers with what to do. Its driver does
the I/O: `engine` with sockets and a store, and `Player` with neither. A driver takes a call through these steps:

    match    which checkpoint this history is built on; the driver loads it if it is not held
    look     the view as it stands, and whether that will plainly do
    decide   a new view, a summary to ask for, or both; after waiting for a summary, the driver starts again
    keep     the new checkpoint, once it is committed
    answered the provider's usage; says when to `wake` it, should no call follow

Sub-agents and side calls are further threads of the same conversation. They share its checkpoints, which are keyed on
their own messages, so that a fork or a rewind needs no special case.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import (
    EMPTY_CHECKPOINT,
    Action,
    Checkpoint,
    CheckpointRef,
    Summary,
    Trigger,
    find_longest_match,
)
from onward.compaction.compact import has_fresh_summary
from onward.compaction.context import PlanContext, SafeMode, SummaryMode
from onward.compaction.economics import summary_pays_before_expiry
from onward.compaction.layout import drop_outgrown_edits
from onward.compaction.measurements import lacks_summary, size_after
from onward.compaction.planner import Plan, compact_everything, compact_within, needs_no_plan, plan, plan_cautiously
from onward.compaction.policy import SummaryNeed
from onward.compaction.pruning.clipping import clip_pasted_history
from onward.compaction.recall.insertion import may_need_answer
from onward.core import situations
from onward.core.budget import Budget, budget_for, smallest_limit
from onward.core.call import Call, CompactionSettings
from onward.core.circuit_breaker import Brakes
from onward.core.clients.guessed_sessions import compaction_for
from onward.core.clients.self_compaction import Carrier
from onward.core.parse_cache import ParseCache
from onward.core.records import MAX_CHECKPOINT_REFS, MAX_LOADED_SUMMARIES, Backoff, FailureReason, SessionRecord
from onward.core.situations import MANUAL, NO_DEMAND, Demand
from onward.core.tokens.calibration import THREADS, Counts, thinned
from onward.core.view import View

NO_ROOM, SMALL_WINDOW = "no-room", "small-window"  # warnings
WORKABLE = 12_000  # tokens; a handoff, a file that was read and a few steps
CACHEABLE_TOKENS = 4096  # the largest of the providers' least sizes
EXPIRY_SHARE = 0.75  # of the cache's life, at which a pause's summary starts: clocks differ, and a reply takes time
LONGEST_PAUSE = 3600  # seconds; a credential is not held longer than this, even where the cache lasts longer
EMPTY_BYTES, BASELINE_BYTES, HEAD_BYTES, ITEM_BYTES, TOKEN_BYTES = 4000, 400, 250, 200, 5  # of memory


class Match(NamedTuple):
    budget: Budget
    head: CheckpointRef | None  # of the checkpoint to build on
    passed_over: bool = False  # a longer one, as made for a much smaller budget


@dataclass(slots=True)
class Look:
    """A call's view as it stands."""

    call: Call
    view: View
    situation: PlanContext
    demand: Demand
    focus: str | None  # not None if a compaction is asked for

    @property
    def is_quiet(self) -> bool:
        situation, weight = self.situation, self.view.size
        if self.call.thread.is_compaction and not (
            situation.forced_trigger or situation.drops_signed_reasoning
        ):  # no call will build on it
            return (
                situation.budget.allows_payload(weight)
                and situation.view_tokens(situation.checkpoint) <= situation.budget.limit
            )
        return self.view.warning == NO_ROOM or self.view.is_left_alone or needs_no_plan(situation)


@dataclass(frozen=True, slots=True)
class Chances:
    """What the driver can offer towards a summary."""

    must_wait: bool = False  # none can be written in the background
    may_wait: bool = True
    has_waited: bool = False
    is_overdue: bool = False  # the one in flight has been waited for as long as any call may


class Decision(NamedTuple):
    view: View  # new if it has a checkpoint to commit; not to be sent if the need is SUMMARY_NOW
    need: SummaryNeed
    situation: PlanContext  # that a summary would be of


class Conversation:
    def __init__(self, rules: CompactionSettings, planner: Callable[[PlanContext], Plan] = plan) -> None:
        self.rules, self._plan = rules, planner
        self.state = SessionRecord()
        self.calls = 0
        self._checkpoint_numbers = itertools.count(1)
        self.counts, self.brakes, self.carrier, self.readings = Counts(), Brakes(), Carrier(rules), ParseCache()
        self.refused_handoffs: set[str] = set()  # threads in which the provider refused even a view with no tail
        self._checkpoints: dict[str, Checkpoint] = {}  # those of `state.heads` that are held, last used last
        self._paused: Look | None = None
        self._outgrown: object = None  # the thread, and its last summary, since which more happened than a record holds

    @property
    def size(self) -> int:
        """About the bytes of memory that it takes."""
        texts = sum(len(each.text) for each in self.state.summaries) + len(self.state.supplied_state)
        lists = BASELINE_BYTES * len(self.counts.baselines) + HEAD_BYTES * len(self.state.checkpoint_refs)
        held = sum(TOKEN_BYTES * each.tokens_after + ITEM_BYTES * len(each.contents) for each in self.held)
        return EMPTY_BYTES + texts + lists + held + self.readings.size

    @property
    def held(self) -> list[Checkpoint]:
        return list(self._checkpoints.values())

    def release(self) -> None:
        """Lets go of all that can be had again from the store and from the client's next call."""
        self.readings, self._checkpoints, self._paused = ParseCache(), {}, None
        self.carrier.release()

    def match(self, call: Call) -> Match:
        budget = budget_for(call, call.window, call.model_state.limits_at(call.received_at), self.rules.max_context)
        best = head = find_longest_match(self.state.checkpoint_refs, call.history)
        if best and budget.soft and not best.suits(budget.soft):
            head = find_longest_match(
                (each for each in self.state.checkpoint_refs if each.suits(budget.soft)), call.history
            )
        if call.thread.is_compaction:  # it builds on the main thread's view, and may then use the whole window
            whole = budget.window.budget(call.max_output_tokens, call.fixed_tokens)
            budget = replace(budget, tokens=whole, soft=whole, is_clients=False)
        return Match(budget, head, head is not best)

    def next_checkpoint_id(self) -> str:
        """Return an id that no other checkpoint of this conversation has, for a driver that has no store."""
        return str(next(self._checkpoint_numbers))

    def holds(self, head: CheckpointRef) -> bool:
        return head.id in self._checkpoints

    def hold(self, checkpoint: Checkpoint) -> None:
        others = [each for each in self.held if each.id != checkpoint.id]
        self._checkpoints = {each.id: each for each in thinned([*others, checkpoint], lambda each: each.length)}

    def keep(self, checkpoint: Checkpoint, superseded: str = "") -> None:
        """One that has just been committed. The one that it supersedes can be loaded again."""
        head = CheckpointRef(checkpoint.id, checkpoint.length, checkpoint.link, checkpoint.budget)
        self.state = replace(self.state, checkpoint_refs=[*self.state.checkpoint_refs[1 - MAX_CHECKPOINT_REFS :], head])
        self._checkpoints.pop(superseded, None)
        self.hold(checkpoint)

    def is_new_and_signed(self, call: Call, match: Match) -> bool:
        """Whether its reasoning may have followed views that were made under another credential."""
        return not (match.head or find_longest_match(self.counts.baselines, call.history)) and situations.is_signed(
            call
        )

    def look(self, call: Call, match: Match, demand: Demand = NO_DEMAND) -> Look:
        checkpoint = self._checkpoints.get(match.head.id, EMPTY_CHECKPOINT) if match.head else EMPTY_CHECKPOINT
        view = self.measured(call, drop_outgrown_edits(call.history, checkpoint), match.budget)
        limit, fixed = view.budget.window.prompt_limit, int(call.fixed_tokens * view.estimate.scale)
        if limit and limit - fixed <= min(fixed, WORKABLE):
            view = replace(view, warning=NO_ROOM if fixed > 1.05 * limit else SMALL_WINDOW)
        may_be_stored = (
            call.focus is None and call.thread.is_main and call.history.step_starts and not call.is_token_count
        )
        asked = compaction_for(call, self.state) if may_be_stored else call.focus
        focus = asked if demand is NO_DEMAND else None
        situation = self.situation(call, view, demand if focus is None else MANUAL)
        if self.rules.policy == "save" and call.pricing:
            situation = situations.priced(situation, self.counts, call, view, call.pricing)
        if match.passed_over and not situation.keeps_reasoning and situations.may_be_signed(call):
            situation = replace(situation, drops_signed_reasoning=True)
        if _is_awaited(call):
            self._paused = None
        if self._cannot_match(call) and demand is NO_DEMAND and self._fits_unchanged(call, view, situation):
            view = replace(view, is_left_alone=True)
        return Look(call, view, situation, demand, focus)

    def _cannot_match(self, call: Call) -> bool:
        """Return whether the client changes its early messages so often that a checkpoint would serve only one call."""
        is_sliding = call.model_state.sliding_windows.observe(call.history)
        return is_sliding or self.brakes.rewriting(call).is_unstable(call.history)

    def _fits_unchanged(self, call: Call, view: View, situation: PlanContext) -> bool:
        """Return whether the client's own request is within every limit, and nothing asks for a change to it."""
        if (
            view.checkpoint.changes_messages
            or situation.forced_trigger
            or situation.drops_signed_reasoning
            or may_need_answer(situation)
        ):
            return False
        limit = smallest_limit(view.budget.tokens if view.budget.is_clients else None, self.rules.max_context)
        if limit and view.tokens > limit:
            return False
        return situation.budget.allows_payload(view.size) and view.budget.window.holds(
            view.tokens, call.max_output_tokens
        )

    def situation(self, call: Call, view: View, demand: Demand = NO_DEMAND) -> PlanContext:
        return situations.situation_of(self.rules, self.state, self.counts, call, view, demand)

    def measured(self, call: Call, checkpoint: Checkpoint, budget: Budget) -> View:
        meter = self.counts.meter(call)
        estimate = meter.measure(checkpoint)
        return View(checkpoint, estimate, budget, meter.hidden(checkpoint, estimate)[0])

    def drafted(self, call: Call, current: View, draft: Checkpoint) -> View:
        """A view of a checkpoint that is not committed."""
        after = self.measured(call, replace(draft, id="temporary"), current.budget)
        sized = replace(
            after.checkpoint, budget=current.budget.soft or 0, tokens_before=current.tokens, tokens_after=after.tokens
        )
        return replace(after, checkpoint=sized, is_new=True, is_stored=False, warning=current.warning)

    def decide(self, look: Look, chances: Chances) -> Decision:
        """It may read the whole history, so a driver with other calls to serve runs it in a thread."""
        summaries, suppressed = self._summaries(look, chances)
        situation = replace(look.situation, summary_mode=summaries, may_wait=chances.may_wait)
        planned = self._without_summary(look.call, situation) or self._planned(look.call, situation)
        view = self.drafted(look.call, look.view, planned.checkpoint) if planned.checkpoint else look.view
        return Decision(replace(view, suppressed=suppressed), planned.need, situation)

    def _without_summary(self, call: Call, situation: PlanContext) -> Plan | None:
        """Under `save`, the plan that spends nothing on a summary; None once the record cannot do without one."""
        if (
            not situation.pricing
            or situation.summary_mode is SummaryMode.UNAVAILABLE
            or situation.forced_trigger is Trigger.MANUAL
        ):
            return None
        point = call.thread.id, situation.summary and situation.summary.link
        if point == self._outgrown or lacks_summary(situation, situation.checkpoint):
            return None
        planned = self._planned(call, replace(situation, summary_mode=SummaryMode.UNAVAILABLE))
        if planned.is_makeshift:
            self._outgrown = point
            return None
        return planned

    def _summaries(self, look: Look, chances: Chances) -> tuple[SummaryMode, str]:
        """How one can be had for this call, and the reason if a brake holds."""
        call = look.call
        if not (self.rules.summary and look.demand.may_summarise) or call.is_shadow or call.is_token_count:
            return SummaryMode.UNAVAILABLE, ""
        if call.thread.is_compaction:  # the agent is about to replace this history
            return SummaryMode.UNAVAILABLE, ""
        is_manual = look.focus is not None
        if not is_manual and (brake := self.brakes.holding(call, self.calls, self.state, look.view.budget)):
            return SummaryMode.UNAVAILABLE, brake
        is_blocking = is_manual or chances.must_wait or not self.rules.keep_recent
        if (chances.is_overdue and not is_manual) or (not chances.may_wait and (chances.has_waited or is_blocking)):
            return SummaryMode.UNAVAILABLE, ""
        return SummaryMode.BLOCKING if is_blocking else SummaryMode.BACKGROUND, ""

    def _planned(self, call: Call, situation: PlanContext) -> Plan:
        if call.thread.is_compaction and (shortened := clip_pasted_history(situation)):
            return Plan(shortened)
        if situation.checkpoint.caution in (SafeMode.NO_EDITS, SafeMode.STATELESS):
            return plan_cautiously(situation)
        planned, rewriting = self._plan(situation), self.brakes.rewriting(call)
        if (draft := planned.checkpoint) and Action.COMPACT in draft.actions:
            if (lasting := rewriting.unrewritten(call.history)) < draft.length:
                planned = replace(planned, checkpoint=compact_within(situation, lasting, draft.trigger) or draft)
            rewriting.note(call.history)
        if planned.checkpoint and call.request and not call.request.is_valid_view(planned.checkpoint):
            return Plan(compact_everything(situation))
        return planned

    def to_summarise(self, call: Call, focus: str | None) -> int:
        """How many messages the summary that is about to be asked for should cover."""
        rewriting = self.brakes.rewriting(call)
        length = (focus is None and rewriting.lasting(call.history)) or len(call.history)
        rewriting.note(call.history)
        return length

    def summarised(self, call: Call, summary: Summary) -> None:
        self.brakes.succeed(call)
        kept = [each for each in self.state.summaries if each != summary][-MAX_LOADED_SUMMARIES - THREADS :]
        self.state = replace(self.state, summaries=[*kept, summary], backoff=None)

    def summary_failed(self, call: Call, reason: FailureReason) -> Backoff | None:
        """Returns what to store of that."""
        if held := self.brakes.fail(call, self.calls, self.state, reason):
            self.state = replace(self.state, backoff=held)
        return held

    def answered(self, call: Call, view: View, usage: Usage) -> float | None:
        """Under `save`: the seconds from the call's arrival after which to `wake` it, if no other call has come."""
        if self.rules.policy != "save" or not (call.pricing and view.is_planned) or usage.prompt < CACHEABLE_TOKENS:
            return None
        call.model_state.uncached_calls = 0 if usage.cached else call.model_state.uncached_calls + 1
        situation = situations.priced(self.situation(call, view), self.counts, call, view, call.pricing)
        terms, used = situation.pricing, situation.view_tokens(view.checkpoint)
        if not (_is_awaited(call) and self.rules.summary and terms and 0 < terms.cache_seconds <= LONGEST_PAUSE):
            return None
        if not summary_pays_before_expiry(terms, used, size_after(situation, view.checkpoint)):
            return None
        self._paused = Look(call, view, situation, NO_DEMAND, None)
        return EXPIRY_SHARE * terms.cache_seconds

    def wake(self, chances: Chances) -> tuple[Call, Decision] | None:
        """The cache is about to expire. Asks for the one summary that it still makes cheap, if that is of use."""
        look, self._paused = self._paused, None
        # Without its baseline, the call failed, or another replica has served a later one.
        if look is None or not (last := self.counts.last(look.call)) or last.length != len(look.call.history):
            return None
        situation = replace(look.situation, summary=find_longest_match(self.state.summaries, look.call.history))
        if self._summaries(look, chances)[0] is not SummaryMode.BACKGROUND:
            return None
        is_wanted = not has_fresh_summary(situation, look.view.checkpoint) and not self._without_summary(
            look.call, replace(situation, forced_trigger=Trigger.SAVING)
        )
        return (look.call, Decision(look.view, SummaryNeed.SOON, situation)) if is_wanted else None


def capped(call: Call, view: View) -> View:
    """With a lower output cap, where the client's would not fit beside it."""
    if view.is_left_alone:
        return view
    cap = view.budget.window.fitted_cap(call.max_output_tokens, view.tokens, view.estimate.unsure)
    return view if cap == call.max_output_tokens else replace(view, max_output_tokens=cap)


def _is_awaited(call: Call) -> bool:
    """A sub-agent or a side call that falls silent has finished."""
    return call.thread.is_main and not (call.is_token_count or call.is_shadow)
