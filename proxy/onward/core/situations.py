"""Puts a call and its current view in the terms that `compaction` plans in."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onward.adapters.base import Adapter
from onward.adapters.reasoning import requires_reasoning
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction.checkpoint import Trigger, find_longest_match
from onward.compaction.context import UNLIMITED, PlanContext, SafeMode, SummaryMode, ViewBudget
from onward.compaction.economics import WORKING_SIZE_TOKENS, CachePricing
from onward.compaction.policy import COMPACT_AT
from onward.core.budget import build_view_budget, smallest_limit
from onward.core.call import Call, CompactionSettings
from onward.core.clients.guessed_sessions import supplied_to
from onward.core.records import SessionRecord
from onward.core.tokens.calibration import Counts
from onward.core.view import View
from onward.history.message import PartKind

NOMINAL_ROOM = 16_000  # tokens that a manual compaction assumes when no window is known
UNCACHED_CALLS = 4  # in a row, each large enough to be cached, that show a provider to have no cache


@dataclass(frozen=True, slots=True)
class Demand:
    """What a refusal asks of the next view."""

    forced: Trigger | None = None
    budget: int | None = None
    max_size: int | None = None
    max_images: int | None = None
    may_summarise: bool = True
    spare_images: int = UNLIMITED
    waited_seconds: float = 0.0  # for summaries, before the refusal
    is_cautious: bool = False  # this call's first view was refused for its form


NO_DEMAND, MANUAL = Demand(), Demand(Trigger.MANUAL)


def situation_of(
    rules: CompactionSettings, state: SessionRecord, counts: Counts, call: Call, current: View, demand: Demand
) -> PlanContext:
    room, forced, checkpoint = _room(rules, call, current, demand), demand.forced, current.checkpoint
    used = current.size.tokens - call.fixed_tokens
    if forced is Trigger.MANUAL and room.target == UNLIMITED:
        room = replace(room, target=max(used, NOMINAL_ROOM))
    elif not forced and used > COMPACT_AT * room.target and _has_switched(counts, call, current):
        forced = Trigger.MODEL_SWITCH
    parameters = call.request.tool_parameters if call.request else {}
    return PlanContext(
        AnalyzedHistory(
            call.history, call.profile, call.count_tokens, call.tool_names != (), call.tool_names or (), parameters
        ),
        replace(checkpoint, caution=checkpoint.caution or SafeMode.NO_EDITS) if demand.is_cautious else checkpoint,
        room,
        rules.keep_recent,
        forced_trigger=forced,
        summary=find_longest_match(state.summaries, call.history),
        summary_mode=SummaryMode.BACKGROUND if rules.summary else SummaryMode.UNAVAILABLE,
        keeps_reasoning=checkpoint.caution == SafeMode.KEEP_REASONING or requires_reasoning(call.model, call.host),
        withholds_stale_reasoning=call.model_state.withholds_stale_reasoning,
        supplied_state=supplied_to(call, state),
        recalls_unasked=rules.unasked_recall,
        search_index=call.search_index,
    )


def priced(situation: PlanContext, counts: Counts, call: Call, current: View, terms: CachePricing) -> PlanContext:
    """For the policy `save`: with the provider's terms, and with checkpoints sized for work and not for the window."""
    if not terms.cache_seconds or call.model_state.uncached_calls >= UNCACHED_CALLS:
        terms = replace(terms, read=1.0, miss=1.0, cache_seconds=0)
    last = counts.last(call)
    is_cold = bool(terms.cache_seconds and last and call.received_at - last.at > terms.cache_seconds)
    surcharges = tuple((int(start / current.estimate.scale), times) for start, times in terms.surcharges)
    terms = replace(terms, fixed_tokens=call.fixed_tokens, is_cold=is_cold, surcharges=surcharges)
    return replace(situation, pricing=terms, budget=replace(situation.budget, working_size=WORKING_SIZE_TOKENS))


def is_signed(call: Call) -> bool:
    return any(message.parts_of(PartKind.SIGNED_REASONING) for message in call.history.messages)


def may_be_signed(call: Call) -> bool:
    return bool(call.request and call.request.adapter.binds_reasoning) or is_signed(call)


def _room(rules: CompactionSettings, call: Call, current: View, demand: Demand) -> ViewBudget:
    api = call.request.adapter if call.request else Adapter
    usual_size, usual_images = (None, UNLIMITED) if current.is_small else (api.max_request_bytes, api.max_images)
    size = smallest_limit(rules.images_max_bytes or usual_size, current.budget.size)
    overhead = len(call.request.envelope.body) - call.history.cumulative_sizes[-1].wire_bytes if call.request else 0
    size = smallest_limit(size and max(size - overhead, 1), demand.max_size) or UNLIMITED
    images = min(
        rules.images_max_count or usual_images, call.model_state.limits_at(call.received_at).images or UNLIMITED
    )
    if demand.max_images is not None:
        images = demand.max_images
    budget = smallest_limit(current.budget.tokens, demand.budget)
    room = build_view_budget(budget, rules.max_context, call.fixed_tokens, current.estimate.scale)
    return ViewBudget(room.target, room.limit, size, images, demand.spare_images)


def _has_switched(counts: Counts, call: Call, current: View) -> bool:
    """Whether this thread's last call went to another model, with a larger budget."""
    ours = (each for each in reversed(counts.baselines) if call.history.begins_with(each.length, each.link))
    last = next(ours, None)
    return bool(last and last.model != call.model and (last.budget or UNLIMITED) > (current.budget.tokens or 0))
