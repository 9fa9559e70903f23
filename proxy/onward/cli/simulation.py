"""What a logged conversation would have cost under a policy.

The real planner makes each view, at the log's own times, and a stand-in takes the place of each summary. The log's
usage then gives the view's size and what the cache held, so a call that the policy leaves alone costs what was paid.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onward.agents.profile import Profile
from onward.agents.recognition import Purpose
from onward.cli.session_logs.log import LoggedCall, Node, Thread
from onward.compaction.checkpoint import BLANK, Action, Checkpoint, Handoff, Summary, Trigger, longest
from onward.compaction.compact import has_fresh_summary
from onward.compaction.economy import INSTRUCTION_TOKENS, SUMMARY_TOKENS, WORKING_ROOM, Terms, pays_before_expiry
from onward.compaction.facts import outlook, size_after
from onward.compaction.fold import summary_target
from onward.compaction.plan import Plan, is_quiet, plan
from onward.compaction.policy import COMPACT_AT, Need, level
from onward.compaction.situation import Situation, Summaries
from onward.conversation.history import History, Weight
from onward.conversation.message import Message, Role
from onward.conversation.tokens import estimate_tokens
from onward.conversation.transcript import Transcript
from onward.dialects.base import Dialect
from onward.dialects.usage import Usage
from onward.dialects.wire import BadRequest, Unreadable, dumps
from onward.engine.saving import EXPIRY_SHARE, LONGEST_WAIT
from onward.limits.prices import Prices
from onward.limits.window import room_for
from onward.settings import Settings

# The provider's tokens for each of ours. Outside this range, the log lacks part of what was sent.
LEAST_SCALE, MOST_SCALE = 0.5, 3.0
# In plans. A prune or a compaction takes as long as some thirty others; a thousand take about ten seconds.
MOST_EFFORT, REWRITE_EFFORT = 1000, 30
STAND_IN = "A summary would stand here. "


@dataclass(frozen=True, slots=True)
class Step:
    """A logged call, as Onward would have read it."""

    call: LoggedCall
    transcript: Transcript
    usage: Usage  # the log's, or an estimate where it has none
    fixed: int  # tokens of system prompt and tools, which no log holds
    scale: float


@dataclass(frozen=True, slots=True)
class Outcome:
    usage: Usage
    summaries: list[Usage]
    made: Checkpoint | None  # for this call


def steps(thread: Thread, dialect: Dialect, profile: Profile, prices: Prices) -> Iterator[Step]:
    path, history, fixed, scale, before = list[Node](), History(), None, 1.0, 0
    for call in thread.calls:
        new, node = [], call.history
        while node and not (node.depth < len(path) and path[node.depth] is node):
            new.append(node)
            node = node.parent
        kept = node.depth + 1 if node else 0
        path[kept:] = new[::-1]
        history = history.extended(kept, [_message(dialect, each) for each in path[kept:]])
        counted = history.sums[-1].tokens
        if call.usage.prompt:
            fixed = max(0, call.usage.prompt - counted) if fixed is None else fixed
            scale = min(max((call.usage.prompt - fixed) / max(counted, 1), LEAST_SCALE), MOST_SCALE)
        usage = call.usage if call.usage.prompt else prices.usage((fixed or 0) + int(scale * counted), before)
        yield Step(call, Transcript(history, profile, estimate_tokens), usage, fixed or 0, scale)
        before = usage.prompt


def _message(dialect: Dialect, node: Node) -> Message:
    try:
        return dialect.read(dumps(node.item), estimate_tokens)
    except (Unreadable, BadRequest):  # its size is in the log's usage all the same
        return Message(Role.USER, ())


class Planner:
    """The real one, for as long as a person would wait for it. After that, a log is compacted by sizes alone."""

    def __init__(self) -> None:
        self._effort = 0

    @property
    def is_spent(self) -> bool:
        return self._effort >= MOST_EFFORT

    def plan(self, situation: Situation) -> Plan:
        if self.is_spent:
            return _by_sizes(situation)
        decision = plan(situation)
        is_rewrite = decision.checkpoint and {Action.PRUNE, Action.COMPACT} & {*decision.checkpoint.actions}
        self._effort += REWRITE_EFFORT if is_rewrite else 1
        return decision


def _by_sizes(situation: Situation) -> Plan:
    history, before = situation.history, situation.checkpoint
    used, after, ahead = situation.used(before), size_after(situation, before), outlook(situation, before)
    needs_summary = situation.summaries is not Summaries.NONE and not has_fresh_summary(situation, before)
    is_full = used > max(level(situation.room, COMPACT_AT), after)
    if not (is_full or (ahead and ahead.pays(used, needs_summary))):
        return Plan()
    if needs_summary:
        return Plan(need=Need.SUMMARY_NOW)
    cut = history.newest_step
    handoff = Handoff((), weight=Weight(max(0, after - history.weight(cut, len(history)).tokens)), summarised=cut)
    made = replace(BLANK, length=len(history), link=history.link, fold=cut, handoff=handoff, actions=(Action.COMPACT,))
    return Plan(replace(made, trigger=Trigger.THRESHOLD if is_full else Trigger.SAVING))


class Simulation:
    """One conversation under the policy of `settings`."""

    def __init__(self, settings: Settings, purpose: Purpose, planner: Planner) -> None:
        self._settings, self._purpose, self._plan = settings, purpose, planner.plan
        self._checkpoints: list[Checkpoint] = []
        self._summaries: list[Summary] = []
        self._last_at = 0.0
        self._last_view = 0  # tokens

    def take(self, step: Step, budget: int | None, prices: Prices, pause: float) -> Outcome:
        """`pause`: the seconds until the next call."""
        situation, summaries = self._situation(step, budget, prices), []
        decision = Plan() if not situation.history or is_quiet(situation) else self._plan(situation)
        if decision.need is Need.SUMMARY_NOW:
            summaries.append(self._summarise(situation, self._last_view, prices))
            decision = self._plan(replace(situation, summary=self._summaries[-1], summaries=Summaries.NONE))
        made = decision.checkpoint
        self._checkpoints += [made] if made else []
        usage = _usage(step, situation, made, prices)
        situation = replace(situation, checkpoint=made or situation.checkpoint)
        if decision.need is Need.SUMMARY_SOON or self._summarises_in(pause, situation, prices):
            summaries.append(self._summarise(situation, usage.prompt, prices))
        self._last_at, self._last_view = step.call.at, usage.prompt
        return Outcome(usage, summaries, made)

    def _situation(self, step: Step, budget: int | None, prices: Prices) -> Situation:
        settings, history, fixed = self._settings, step.transcript.history, int(step.fixed / step.scale)
        situation = Situation(
            step.transcript,
            longest(self._checkpoints, history) or BLANK,
            room_for(budget, settings.max_context, fixed, step.scale),
            settings.keep_recent,
            summary=longest(self._summaries, history),
            summaries=Summaries.BACKGROUND if settings.summary else Summaries.NONE,
        )
        if settings.policy != "save":
            return situation
        is_cold = 0 < prices.cache_seconds < step.call.at - self._last_at and bool(self._last_at)
        long_from = prices.long_from and int(prices.long_from / step.scale)
        terms = Terms(prices.read, prices.miss, prices.output, fixed, is_cold, long_from, prices.long_input)
        return replace(situation, terms=terms, room=replace(situation.room, working=WORKING_ROOM))

    def _summarises_in(self, pause: float, situation: Situation, prices: Prices) -> bool:
        """As `save` does just before the cache expires."""
        life, checkpoint = prices.cache_seconds, situation.checkpoint
        is_due = 0 < life <= LONGEST_WAIT and pause > EXPIRY_SHARE * life and self._purpose is Purpose.MAIN
        if not (is_due and situation.terms and self._settings.summary) or has_fresh_summary(situation, checkpoint):
            return False
        return pays_before_expiry(situation.terms, situation.used(checkpoint), size_after(situation, checkpoint))

    def _summarise(self, situation: Situation, view: int, prices: Prices) -> Usage:
        size = min(SUMMARY_TOKENS, summary_target(situation.room.soft))
        text = STAND_IN * (size // situation.count(STAND_IN))
        self._summaries.append(Summary(len(situation.history), situation.history.link, text))
        return prices.usage(view + INSTRUCTION_TOKENS, view, size)


def _usage(step: Step, situation: Situation, made: Checkpoint | None, prices: Prices) -> Usage:
    logged, history, before = step.usage, situation.history, situation.checkpoint
    if made is None and before is BLANK:
        return logged
    used = situation.used(made or before)
    view = max(
        logged.prompt - int(step.scale * (history.sums[-1].tokens - used)), min(step.fixed + used, logged.prompt)
    )
    # What the log paid in full is new, or had expired; so is all after a checkpoint's first change.
    uncached = logged.prompt - logged.cached
    if made and made.handoff is not before.handoff:
        uncached = max(uncached, view - step.fixed)
    elif made:
        changed = min((index for index, edit in made.edits.items() if before.edits.get(index) != edit), default=None)
        uncached = max(uncached, 0 if changed is None else int(step.scale * situation.tokens_from(made, changed)))
    return prices.usage(view, max(view - uncached, min(logged.cached, step.fixed)), logged.output)
