"""Puts a call and its current view in the terms that `compaction` plans in."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onward.call import Call
from onward.compaction.caution import Caution
from onward.compaction.checkpoint import Trigger, longest
from onward.compaction.policy import COMPACT_AT
from onward.compaction.situation import UNLIMITED, Room, Situation, Summaries
from onward.conversation.message import Kind
from onward.conversation.transcript import Transcript
from onward.dialects import MESSAGES
from onward.dialects.reasoning import demands_reasoning
from onward.engine.view import View
from onward.limits.window import least, room_for
from onward.settings import MIB, Settings

# The tightest of the large providers' limits, less a margin. They apply once a view is no longer small.
DEFAULT_MAX_BYTES, DEFAULT_MAX_IMAGES = 30 * MIB, 100
NOMINAL_ROOM = 16_000  # tokens that a manual compaction assumes when no window is known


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


NO_DEMAND = Demand()


def situation_of(
    settings: Settings, call: Call, current: View, demand: Demand, is_manual: bool, unsign: bool
) -> Situation:
    room, forced, state = _room(settings, call, current, demand), demand.forced, call.session.state
    used = current.weight.tokens - call.request.fixed_tokens
    if is_manual:
        forced = forced or Trigger.MANUAL
        room = replace(room, soft=max(used, NOMINAL_ROOM)) if room.soft == UNLIMITED else room
    elif used > COMPACT_AT * room.soft and _has_switched(call, current):
        forced = forced or Trigger.MODEL_SWITCH
    tools = call.request.tools
    is_taught = current.checkpoint.caution == Caution.REASONING
    keeps_reasoning = is_taught or demands_reasoning(call.target.model, call.target.upstream.address.host)
    return Situation(
        Transcript(call.history, call.profile, call.count, native_tools=bool(tools), tools=tools),
        replace(current.checkpoint, caution=current.checkpoint.caution or Caution.ALL)
        if demand.is_cautious
        else current.checkpoint,
        room,
        settings.keep_recent,
        forced=forced,
        summary=longest(state.summaries, call.history),
        summaries=Summaries.BACKGROUND if settings.summary else Summaries.NONE,
        unsign=unsign and not keeps_reasoning and _may_be_signed(call),
        keeps_reasoning=keeps_reasoning,
        supplied=state.supplied,
        recalls_unasked=settings.unasked_recall,
    )


def _may_be_signed(call: Call) -> bool:
    return call.request.dialect is MESSAGES or any(message.of(Kind.SIGNED) for message in call.history.messages)


def _room(settings: Settings, call: Call, current: View, demand: Demand) -> Room:
    is_large = not current.is_small
    size = least(settings.images_max_bytes or DEFAULT_MAX_BYTES * is_large, current.budget.size)
    images = settings.images_max_count or DEFAULT_MAX_IMAGES * is_large or UNLIMITED
    overhead = len(call.request.envelope.body) - call.history.sums[-1].size
    size = least(size and max(size - overhead, 1), demand.max_size) or UNLIMITED
    images = images if demand.max_images is None else demand.max_images
    budget = least(current.budget.tokens, demand.budget)
    room = room_for(budget, settings.max_context, call.request.fixed_tokens, current.estimate.scale)
    return replace(room, max_size=size, max_images=images, spare_images=demand.spare_images)


def _has_switched(call: Call, current: View) -> bool:
    """Whether this conversation's last call went to another model, with a larger budget."""
    ours = (each for each in reversed(call.session.baselines) if call.history.begins_with(each.length, each.link))
    last = next(ours, None)
    is_other = last is not None and last.model != call.target.model
    return bool(last and is_other and (last.budget or UNLIMITED) > (current.budget.tokens or 0))
