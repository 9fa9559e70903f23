"""Runs a policy over a logged thread.

The real planner makes each view. The log's usage then gives the view's size and what the cache held, so a call that the
policy leaves alone costs exactly what was paid.
"""

from __future__ import annotations

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Action
from onward.compaction.context import PlanContext
from onward.compaction.layout import view_size_from
from onward.compaction.planner import Plan, draft_plan
from onward.compaction.size_only import draft_by_size
from onward.core.call import CompactionSettings
from onward.core.offline import write_placeholder_summary
from onward.core.view import View
from onward.costs.cache_model import estimate_cached_tokens
from onward.costs.prices import Prices
from onward.costs.simulation import PolicySimulation, SimulatedCall, SimulatedRequest, SimulatedSummary
from onward.replay.logged_calls import RebuiltCall
from onward.summary.writer import SummaryFunction, SummaryTask, summarise_with_function

# Effort is counted in plans that change nothing. A thousand of those take about ten seconds.
MAX_PLANNING_EFFORT = 1000
REWRITE_EFFORT = 30  # A prune or a compaction takes about as long as this many.


class BoundedPlanner:
    """The real planner, for as long as a person would wait for it. After that, it compacts by sizes alone."""

    def __init__(self, *, is_bounded: bool) -> None:
        self._is_bounded = is_bounded
        self._effort = 0

    @property
    def is_exhausted(self) -> bool:
        """Whether the planner has gone over to sizes alone."""
        return self._is_bounded and self._effort >= MAX_PLANNING_EFFORT

    def draft(self, context: PlanContext) -> Plan:
        """Draft a plan for one call, and count the effort."""
        if self.is_exhausted:
            return draft_by_size(context)
        result = draft_plan(context)
        actions = result.checkpoint.actions if result.checkpoint else ()
        if Action.PRUNE in actions or Action.COMPACT in actions:
            self._effort += REWRITE_EFFORT
        else:
            self._effort += 1
        return result


class ThreadReplay:
    """One policy's run over one logged thread.

    `summarise` writes the summaries, with `summary_prompt` as its instruction. Without it, a placeholder of the usual
    size stands for each summary.
    """

    def __init__(
        self,
        settings: CompactionSettings,
        planner: BoundedPlanner,
        summarise: SummaryFunction | None,
        summary_prompt: str | None,
    ) -> None:
        self._simulation = PolicySimulation(settings, planner.draft, self._write_summary)
        self._summarise = summarise
        self._summary_prompt = summary_prompt
        self._previous_checkpoint = EMPTY_CHECKPOINT

    def simulate(self, call: RebuiltCall, request: SimulatedRequest) -> SimulatedCall:
        """Return what the policy would have done for the thread's next call."""
        result = self._simulation.simulate(request, lambda view: self._estimate_usage(call, view, request.prices))
        self._previous_checkpoint = result.view.checkpoint
        return result

    def _write_summary(self, context: PlanContext, length: int) -> SimulatedSummary:
        text: str | None
        if self._summarise:
            task = SummaryTask(context, length, custom_prompt=self._summary_prompt)
            text = summarise_with_function(self._summarise, task)
        else:
            text = write_placeholder_summary(context)
        return SimulatedSummary(text, context.count_tokens(text or ""))

    def _estimate_usage(self, call: RebuiltCall, view: View, prices: Prices) -> Usage:
        logged = call.usage
        if not view.checkpoint.length:
            return logged
        message_tokens = view.size.tokens - call.fixed_tokens
        hidden_tokens = int(call.scale * (call.history.cumulative_sizes[-1].tokens - message_tokens))
        # Scaling must not make the view smaller than Onward's own count of it, unless the logged prompt was.
        prompt = max(logged.prompt - hidden_tokens, min(view.size.tokens, logged.prompt))
        cached = estimate_cached_tokens(
            logged,
            removed_tokens=logged.prompt - prompt,
            fixed_tokens=call.fixed_tokens,
            unchanged_tokens=self._count_unchanged_tokens(call, view, prompt),
        )
        return prices.expected_usage(prompt, cached, logged.output)

    def _count_unchanged_tokens(self, call: RebuiltCall, view: View, prompt: int) -> int | None:
        """Return the size of the prompt before a new checkpoint's first change, or None if nothing changed."""
        if not view.is_new:
            return None
        checkpoint = view.checkpoint
        previous = self._previous_checkpoint
        if checkpoint.handoff is not previous.handoff:
            return call.fixed_tokens
        changed_indices = [index for index, edit in checkpoint.edits.items() if previous.edits.get(index) != edit]
        if not changed_indices:
            return None
        return prompt - int(call.scale * view_size_from(call.history, checkpoint, min(changed_indices)).tokens)
