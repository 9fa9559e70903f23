"""What a logged thread would have cost under a policy.

A conversation makes each view, at the log's own times. The log's usage then gives the view's size and what the cache
held, so a call that the policy leaves alone costs what was paid.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Action, Checkpoint
from onward.compaction.context import PlanContext
from onward.compaction.layout import view_size_from
from onward.compaction.planner import Plan, draft_plan
from onward.compaction.size_only import draft_by_size
from onward.core.call import Call, CompactionSettings
from onward.core.model_state import ModelState
from onward.core.offline import OfflineDriver, write_placeholder_summary
from onward.core.session import Session
from onward.core.view import View
from onward.costs.prices import Prices
from onward.replay.logged_calls import Step
from onward.summary.writer import SummaryFunction, SummaryTask, summarise_with_function

# In plans. A prune or a compaction takes as long as some thirty others; a thousand take about ten seconds.
MAX_PLANNING_EFFORT, REWRITE_EFFORT = 1000, 30


@dataclass(frozen=True, slots=True)
class Outcome:
    view: View
    usage: Usage
    summaries: tuple[tuple[Usage, bool], ...]  # each with whether it came out well


class Effort:
    """The real planner, for as long as a person would wait for it. After that, a log is compacted by sizes alone."""

    def __init__(self, *, is_bounded: bool) -> None:
        self._spent, self._is_bounded = 0, is_bounded

    @property
    def is_spent(self) -> bool:
        return self._is_bounded and self._spent >= MAX_PLANNING_EFFORT

    def plan(self, situation: PlanContext) -> Plan:
        if self.is_spent:
            return draft_by_size(situation)
        planned = draft_plan(situation)
        is_rewrite = planned.checkpoint and {Action.PRUNE, Action.COMPACT} & {*planned.checkpoint.actions}
        self._spent += REWRITE_EFFORT if is_rewrite else 1
        return planned


class Simulation:
    """Without `summarise`, a stand-in takes the place of each summary."""

    def __init__(
        self, rules: CompactionSettings, effort: Effort, summarise: SummaryFunction | None, prompt: str | None
    ) -> None:
        self._player, self._known = (
            OfflineDriver(Session.in_memory(rules), self._write, drafter=effort.plan),
            ModelState(),
        )
        self._summarise, self._prompt = summarise, prompt
        self._written: list[int] = []  # the tokens of each summary of this step
        self._checkpoint, self._last_view = EMPTY_CHECKPOINT, 0

    def take(self, step: Step, prices: Prices) -> Outcome:
        call = replace(step.call, model_state=self._known, pricing=prices.cache_pricing)
        view = self._player.prepare_view(call)
        usage = _usage(step, self._checkpoint, view, prices)
        self._player.finish_call(call, view, usage)
        summaries = tuple((prices.summary_usage(self._last_view, tokens), tokens > 0) for tokens in self._written)
        self._written, self._checkpoint, self._last_view = [], view.checkpoint, usage.prompt
        return Outcome(view, usage, summaries)

    def _write(self, call: Call, situation: PlanContext, end: int) -> str | None:
        text = (
            summarise_with_function(self._summarise, SummaryTask(situation, end, custom_prompt=self._prompt))
            if self._summarise
            else write_placeholder_summary(situation)
        )
        self._written.append(call.count_tokens(text or ""))
        return text


def _usage(step: Step, before: Checkpoint, view: View, prices: Prices) -> Usage:
    logged, history, fixed, made = step.usage, step.call.history, step.call.fixed_tokens, view.checkpoint
    if not made.length:
        return logged
    used = view.size.tokens - fixed
    size = max(
        logged.prompt - int(step.scale * (history.cumulative_sizes[-1].tokens - used)), min(fixed + used, logged.prompt)
    )
    # What the log paid in full is new, or had expired; so is all after a checkpoint's first change.
    uncached = logged.prompt - logged.cached
    if view.is_new and made.handoff is not before.handoff:
        uncached = max(uncached, size - fixed)
    elif view.is_new and (changed := [index for index, edit in made.edits.items() if before.edits.get(index) != edit]):
        uncached = max(uncached, int(step.scale * view_size_from(history, made, min(changed)).tokens))
    return prices.usage(size, max(size - uncached, min(logged.cached, fixed)), logged.output)
