"""Puts a call and its current view in the terms that `compaction` plans in."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onward.compaction.caution import Caution
from onward.compaction.checkpoint import Trigger, longest
from onward.compaction.economy import WORKING_ROOM, Terms
from onward.compaction.policy import COMPACT_AT
from onward.compaction.situation import UNLIMITED, Room, Situation, Summaries
from onward.core.call import Call, Rules
from onward.core.counts import Counts
from onward.core.guessing import supplied_to
from onward.core.state import State
from onward.core.view import View
from onward.core.window import least, room_for
from onward.dialects.base import Dialect
from onward.dialects.reasoning import demands_reasoning
from onward.transcript.message import Kind
from onward.transcript.transcript import Transcript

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


def situation_of(rules: Rules, state: State, counts: Counts, call: Call, current: View, demand: Demand) -> Situation:
    room, forced, checkpoint = _room(rules, call, current, demand), demand.forced, current.checkpoint
    used = current.weight.tokens - call.fixed_tokens
    if forced is Trigger.MANUAL and room.soft == UNLIMITED:
        room = replace(room, soft=max(used, NOMINAL_ROOM))
    elif not forced and used > COMPACT_AT * room.soft and _has_switched(counts, call, current):
        forced = Trigger.MODEL_SWITCH
    parameters = call.request.tool_parameters if call.request else {}
    return Situation(
        Transcript(call.history, call.profile, call.count, call.tools != (), call.tools or (), parameters),
        replace(checkpoint, caution=checkpoint.caution or Caution.ALL) if demand.is_cautious else checkpoint,
        room,
        rules.keep_recent,
        forced=forced,
        summary=longest(state.summaries, call.history),
        summaries=Summaries.BACKGROUND if rules.summary else Summaries.NONE,
        keeps_reasoning=checkpoint.caution == Caution.REASONING or demands_reasoning(call.model, call.host),
        withholds_stale_reasoning=call.known.withholds_stale_reasoning,
        supplied=supplied_to(call, state),
        recalls_unasked=rules.unasked_recall,
        index=call.index,
    )


def priced(situation: Situation, counts: Counts, call: Call, current: View, terms: Terms) -> Situation:
    """For the policy `save`: with the provider's terms, and with checkpoints sized for work and not for the window."""
    if not terms.cache_seconds or call.known.uncached_calls >= UNCACHED_CALLS:
        terms = replace(terms, read=1.0, miss=1.0, cache_seconds=0)
    last = counts.last(call)
    is_cold = bool(terms.cache_seconds and last and call.at - last.at > terms.cache_seconds)
    surcharges = tuple((int(start / current.estimate.scale), times) for start, times in terms.surcharges)
    terms = replace(terms, fixed=call.fixed_tokens, is_cold=is_cold, surcharges=surcharges)
    return replace(situation, terms=terms, room=replace(situation.room, working=WORKING_ROOM))


def is_signed(call: Call) -> bool:
    return any(message.of(Kind.SIGNED) for message in call.history.messages)


def may_be_signed(call: Call) -> bool:
    return bool(call.request and call.request.dialect.binds_reasoning) or is_signed(call)


def _room(rules: Rules, call: Call, current: View, demand: Demand) -> Room:
    api = call.request.dialect if call.request else Dialect
    usual_size, usual_images = (None, UNLIMITED) if current.is_small else (api.most_bytes, api.most_images)
    size = least(rules.images_max_bytes or usual_size, current.budget.size)
    overhead = len(call.request.envelope.body) - call.history.sums[-1].size if call.request else 0
    size = least(size and max(size - overhead, 1), demand.max_size) or UNLIMITED
    images = min(rules.images_max_count or usual_images, call.known.limits_at(call.at).images or UNLIMITED)
    if demand.max_images is not None:
        images = demand.max_images
    budget = least(current.budget.tokens, demand.budget)
    room = room_for(budget, rules.max_context, call.fixed_tokens, current.estimate.scale)
    return Room(room.soft, room.real, size, images, demand.spare_images)


def _has_switched(counts: Counts, call: Call, current: View) -> bool:
    """Whether this thread's last call went to another model, with a larger budget."""
    ours = (each for each in reversed(counts.baselines) if call.history.begins_with(each.length, each.link))
    last = next(ours, None)
    return bool(last and last.model != call.model and (last.budget or UNLIMITED) > (current.budget.tokens or 0))
