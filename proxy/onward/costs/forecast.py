"""Forecasts what `--policy save` would have cost, for calls that were recorded under another policy or in shadow mode.

The store has no histories, so the policy is simulated over messages that have a size and no text. At each call, either
the simulated view or the recorded view is the smaller. If the recorded view is, the window forced it, so `save` would
have had to send it too, and the call costs what it did.
"""

from __future__ import annotations

from onward.adapters.usage import Usage
from onward.agents import MERGED_PROFILE
from onward.agents.detection import Purpose
from onward.compaction.compact import COMPACTED_VIEW_SHARE
from onward.compaction.context import PlanContext
from onward.compaction.economics import EXPECTED_SUMMARY_TOKENS, WORKING_SIZE_TOKENS
from onward.compaction.size_only import draft_by_size
from onward.core.call import CompactionSettings, Thread
from onward.core.offline import write_placeholder_summary
from onward.core.view import View
from onward.costs.baseline import CallCost
from onward.costs.cache_model import estimate_cached_tokens, resize_usage
from onward.costs.simulation import PolicySimulation, SimulatedClient, SimulatedRequest, SimulatedSummary
from onward.history.history import History
from onward.history.message import Message, Role
from onward.history.tokens import estimate_tokens

# A prompt that is less than this share of the previous prompt shows that the client rewound or compacted its history.
MIN_CONTINUING_SHARE = 0.9
# `save` leaves a history alone while it is smaller than a compaction would make it. Most threads stay that small, and
# are never simulated.
MIN_SIMULATED_TOKENS = int(COMPACTED_VIEW_SHARE * WORKING_SIZE_TOKENS)


class SaveForecast:
    """Takes one session's costs in order, and gives what each would have been under `--policy save`."""

    def __init__(self) -> None:
        self._threads: dict[tuple[str, str], _ThreadForecast] = {}  # The keys are a thread's id and a model.
        self._has_smaller_view = False  # This is as of the latest call that was not a side call.

    def add(self, cost: CallCost) -> float:
        """Return the cost under `save` of the next call or summary, in tokens of plain input."""
        event = cost.event
        if cost.is_summary:
            # While its own view is the smaller, `save` does not need the summaries that the recorded views did.
            return 0.0 if self._has_smaller_view else cost.with_onward
        if event.policy == "save" and not event.shadow:
            self._has_smaller_view = False
            return cost.with_onward

        key = (event.conversation, event.model)
        thread = self._threads.get(key)
        if thread is None or not thread.is_continued_by(cost):
            thread = _ThreadForecast()
            self._threads[key] = thread
        amount = thread.add(cost)
        if event.role != Purpose.SIDE:
            self._has_smaller_view = thread.has_smaller_view
        return amount


class _ThreadForecast:
    """The forecast for one thread with one model.

    Attributes:
        has_smaller_view: Whether the latest simulated view was smaller than the recorded view.
    """

    def __init__(self) -> None:
        self.has_smaller_view = False
        self._simulator: _SizeOnlySimulator | None = None
        self._deferred_calls: list[CallCost] = []  # These are simulated only if the thread grows large enough.
        self._last_full_prompt = 0

    def is_continued_by(self, cost: CallCost) -> bool:
        """Return whether a call extends this thread's history."""
        return cost.full_usage.prompt >= MIN_CONTINUING_SHARE * self._last_full_prompt

    def add(self, cost: CallCost) -> float:
        """Return the next call's cost under `save`, including the summaries that `save` would have asked for."""
        self._last_full_prompt = cost.full_usage.prompt
        if self._simulator is None:
            if _is_left_alone(cost):
                self._deferred_calls.append(cost)
                return cost.with_onward
            self._simulator = _SizeOnlySimulator()
            for deferred in self._deferred_calls:
                self._simulator.simulate(deferred)
            self._deferred_calls.clear()

        usage, summary_cost = self._simulator.simulate(cost)
        self.has_smaller_view = usage.prompt < cost.view_tokens
        if self.has_smaller_view:
            return summary_cost + cost.prices.cost(usage)
        return summary_cost + cost.with_onward


class _SizeOnlySimulator:
    """Rebuilds a history with one textless message for each recorded call, and runs `save` over that history."""

    def __init__(self) -> None:
        self._simulation = PolicySimulation(CompactionSettings(policy="save"), draft_by_size, _write_placeholder)
        self._history = History()
        self._removed_tokens = 0  # How much smaller the latest simulated view was than the whole history.

    def simulate(self, cost: CallCost) -> tuple[Usage, float]:
        """Return the usage of the next call's simulated view, and the cost of any summaries before that call."""
        event = cost.event
        self._grow_history(_history_tokens(cost))
        purpose = Purpose.MAIN if event.role in ("", Purpose.MAIN) else Purpose.SUB_AGENT
        request = SimulatedRequest(
            client=SimulatedClient(MERGED_PROFILE, estimate_tokens, Thread(purpose=purpose)),
            history=self._history,
            received_at=event.at,
            fixed_tokens=round(event.fixed_tokens / _scale(cost)),
            prices=cost.prices if cost.has_cache else cost.prices.without_cache(),
        )
        call = self._simulation.simulate(request, lambda view: self._estimate_usage(cost, view))
        self._removed_tokens = cost.full_usage.prompt - call.usage.prompt
        return call.usage, call.summary_cost

    def _grow_history(self, total_tokens: int) -> None:
        added_tokens = max(total_tokens - self._history.cumulative_sizes[-1].tokens, 0)
        role = Role.ASSISTANT if self._history.messages else Role.USER
        self._history = self._history.extended(len(self._history), [Message(role, (), tokens=added_tokens)])

    def _estimate_usage(self, cost: CallCost, view: View) -> Usage:
        full = cost.full_usage
        prompt = round(view.size.tokens * _scale(cost)) if view.checkpoint.length else full.prompt
        cached = estimate_cached_tokens(
            full,
            removed_tokens=self._removed_tokens,
            fixed_tokens=cost.event.fixed_tokens,
            unchanged_tokens=0 if view.is_new else None,
        )
        return resize_usage(full, prompt, cached)


def _is_left_alone(cost: CallCost) -> bool:
    """Return whether `save` would surely have sent this call's whole history, which is no smaller than its view."""
    return _history_tokens(cost) < MIN_SIMULATED_TOKENS and cost.full_usage.prompt >= cost.view_tokens


def _history_tokens(cost: CallCost) -> int:
    """Return the size of the whole history by Onward's own count, without the system prompt and the tools."""
    return round((cost.full_usage.prompt - cost.event.fixed_tokens) / _scale(cost))


def _scale(cost: CallCost) -> float:
    return cost.event.scale or 1


def _write_placeholder(context: PlanContext, length: int) -> SimulatedSummary:
    return SimulatedSummary(write_placeholder_summary(context), EXPECTED_SUMMARY_TOKENS)
