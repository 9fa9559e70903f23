"""When to act. `decide` is a pure function of a few numbers, and chooses the cheapest remedy that is enough.

Every new checkpoint makes the provider cache the view afresh, so it is better to act seldom and free a lot. A prune
needs no model, and comes first. A compaction needs a summary, which is started a few steps early so that it is ready
in time. If it is late, calls go on while the view fits, then prune what they can, and wait for it only if
the handoff's record would lose something that matters.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from onward.compaction.checkpoint import Trigger
from onward.compaction.context import SummaryMode, ViewBudget
from onward.compaction.economics import CachePricing, checkpoint_pays
from onward.compaction.pruning.prune import PROTECTED_STEPS

# Shares of the room. A checkpoint leaves about half of it in use, so these give each a third of the room to grow in.
COMPACT_AT = 0.85  # leaves room for a few ordinary steps, should the summary be late
PRUNE_AT = 0.65  # nothing is done below this
PRUNE_FREES = 0.35  # a prune that frees this much is worth a broken cache at once
PRUNE_LEAVES = 0.5  # when compaction is due, a prune that leaves no more than a compaction would will do instead
LEAN = 0.8  # scales those levels in a lean room: its checkpoints hold no files, and so start lower
WORTH_FOLDING = 0.2  # a compaction that would fold less is not worth a broken cache
COLD_PRUNE_FREES = 0.1  # of the view; a prune costs nothing once the cache has expired, but it does lose detail
LEAD_STEPS = 4  # about what a summary takes; it starts when the session's growth would reach COMPACT_AT within them


@dataclass(frozen=True, slots=True)
class Outlook:
    """The further facts that the policy `save` needs to tell whether a compaction pays."""

    terms: CachePricing
    after: int  # tokens that a compaction would leave
    growth: float  # of a step, over the longer run
    steps: int  # of the history so far

    def pays(self, used: int, needs_summary: bool) -> bool:
        return checkpoint_pays(self.terms, used, self.after, self.growth, self.steps, needs_summary)


@dataclass(frozen=True, slots=True)
class Facts:
    """All that the policy knows about a view. Sizes are in tokens."""

    room: ViewBudget
    used: int  # by the view after the lead
    newest_step: int  # its size, not its index
    growth: float  # of a recent step, on average
    foldable: int  # what a compaction could take out of the view
    unsummarised: int  # the part of the history that no summary covers, less the newest step and the current request
    freeable: Mapping[int, int]  # by a prune, for each number of newest steps that it leaves whole
    has_steps: bool
    request_fits: bool  # the user's current request, alone in the room
    has_fresh_summary: bool  # a summary ends close enough to the newest step for a compaction to use it
    lacks_summary: bool  # the handoff was made without one, and one could now be had
    summaries: SummaryMode
    may_wait: bool  # for a summary
    forced: Trigger | None  # why it must compact now, however full the view is
    outlook: Outlook | None = None  # None under `fit`, which acts only to stay inside the window


class SummaryNeed(Enum):
    """What the planner has to do about a summary."""

    NONE = auto()
    SOON = auto()  # start one, and go on
    NOW = auto()  # unless the handoff's record can do without: wait for one, then plan again


@dataclass(frozen=True, slots=True)
class Prune:
    whole_steps: int  # the newest, which it leaves alone
    target: int  # tokens; it is kept only if it brings the view down to this
    spares_a_wait: bool = False  # it only makes the view fit until the summary is there


@dataclass(frozen=True, slots=True)
class Decision:
    prune: Prune | None = None  # try this, then ask again
    compact: Trigger | None = None
    need: SummaryNeed = SummaryNeed.NONE


def level(room: ViewBudget, share: float) -> int:
    """The size of a view that has reached this share of the room."""
    return room.share_of_target(share * LEAN if room.is_cost_capped else share)


def decide(facts: Facts, tried: Mapping[Prune, bool]) -> Decision:
    """`tried` holds the prunes already tried for this call, and whether each reached its target."""
    if any(worked and prune.spares_a_wait for prune, worked in tried.items()):
        return Decision(need=SummaryNeed.SOON)
    if not tried and _is_pruning_enough(facts):
        return Decision(Prune(PROTECTED_STEPS, level(facts.room, COMPACT_AT)))
    trigger = _compaction_trigger(facts)
    need = _summary_need(facts, trigger)
    if facts.outlook and trigger is None and need is SummaryNeed.NONE:
        return _to_save(facts, facts.outlook, has_pruned=bool(tried))
    if need is SummaryNeed.NONE:
        return Decision(compact=trigger)
    if need is SummaryNeed.SOON:
        return Decision(need=need)
    if prune := next((each for each in _prunes_that_spare_a_wait(facts) if each not in tried), None):
        return Decision(prune)
    return Decision(compact=trigger, need=need if facts.may_wait else SummaryNeed.SOON)


def _to_save(facts: Facts, outlook: Outlook, has_pruned: bool) -> Decision:
    """What to do only because it lowers the bill. The view already fits, so no call waits for a summary."""
    needs_summary = facts.summaries is not SummaryMode.UNAVAILABLE and not facts.has_fresh_summary
    can_fold = facts.foldable >= (facts.used - outlook.after) / 2 and not (
        needs_summary and facts.summaries is SummaryMode.BLOCKING
    )
    if can_fold and not needs_summary and outlook.pays(facts.used, needs_summary=False):
        return Decision(compact=Trigger.SAVING)
    is_worth_pruning = facts.used > outlook.after and facts.freeable[PROTECTED_STEPS] >= COLD_PRUNE_FREES * facts.used
    if outlook.terms.is_cold and not has_pruned and is_worth_pruning:
        return Decision(Prune(PROTECTED_STEPS, facts.used))
    warm = replace(outlook, terms=replace(outlook.terms, is_cold=False))  # as it will be when the summary is there
    return Decision(need=SummaryNeed.SOON if can_fold and warm.pays(facts.used, needs_summary) else SummaryNeed.NONE)


def _is_pruning_enough(facts: Facts) -> bool:
    used, share = facts.used, facts.room.share_of_target
    # A fresh summary has been paid for, so the compaction that uses it is better than a prune.
    if facts.forced or used <= level(facts.room, PRUNE_AT) or facts.has_fresh_summary:
        return False
    enough = share(PRUNE_FREES)
    if used > level(facts.room, COMPACT_AT):
        enough = min(enough, used - level(facts.room, PRUNE_LEAVES))
    return facts.freeable[PROTECTED_STEPS] >= max(enough, used - level(facts.room, COMPACT_AT))


def _prunes_that_spare_a_wait(facts: Facts) -> Iterator[Prune]:
    """Prunes that make the view fit without a summary, mildest first. Each must leave room for the next steps."""
    target = facts.room.limit - int(min(2 * facts.growth, facts.room.share_of_target(1 - COMPACT_AT)))
    if not facts.forced and facts.summaries is SummaryMode.BACKGROUND:
        for whole in (PROTECTED_STEPS, 1):
            if facts.used - facts.freeable[whole] <= target:
                yield Prune(whole, target, spares_a_wait=True)


def _compaction_trigger(facts: Facts) -> Trigger | None:
    used, room = facts.used, facts.room
    if facts.forced:
        return facts.forced if facts.has_steps or used > room.limit else None
    if used > room.limit:
        return Trigger.LARGE_RESULT if used - facts.newest_step <= COMPACT_AT * room.limit else Trigger.THRESHOLD
    # Behind one large step, a compaction would only have to be repeated on the next call.
    if used > level(facts.room, COMPACT_AT) and facts.foldable >= max(
        room.share_of_target(WORTH_FOLDING), facts.newest_step
    ):
        return Trigger.THRESHOLD
    return Trigger.LATE_SUMMARY if facts.lacks_summary and facts.has_fresh_summary else None


def _summary_need(facts: Facts, trigger: Trigger | None) -> SummaryNeed:
    if facts.summaries is SummaryMode.UNAVAILABLE:
        return SummaryNeed.NONE
    if trigger is Trigger.MANUAL:
        return SummaryNeed.NOW
    if (
        facts.has_fresh_summary
        or facts.unsummarised < facts.room.share_of_target(WORTH_FOLDING)
        or not facts.request_fits
    ):
        return SummaryNeed.NONE
    background = facts.summaries is SummaryMode.BACKGROUND
    if trigger:
        can_go_on = background and not facts.forced and facts.used <= facts.room.limit
        return SummaryNeed.SOON if can_go_on else SummaryNeed.NOW
    return SummaryNeed.SOON if background and (facts.lacks_summary or _nears_compaction(facts)) else SummaryNeed.NONE


def _nears_compaction(facts: Facts) -> bool:
    """Whether compaction is a few steps away, at the recent rate of growth, and pruning will not put it off."""
    used, share, prunable = facts.used, facts.room.share_of_target, facts.freeable[PROTECTED_STEPS]
    if used <= level(facts.room, PRUNE_AT) or facts.freeable[0] >= share(PRUNE_FREES):
        return False
    if prunable >= share(COMPACT_AT - PRUNE_LEAVES) // 2 and used - prunable <= level(facts.room, PRUNE_LEAVES):
        return False
    lead = 1 if facts.room.is_tiny else LEAD_STEPS  # the steps that follow a summary all stay in view
    return used + lead * facts.growth > level(facts.room, COMPACT_AT)
