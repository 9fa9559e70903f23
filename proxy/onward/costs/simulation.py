"""Simulates a policy over calls that were really sent in some other way, and prices the result.

The simulation runs the proxy's own driver at the calls' own times, with no network and no store. Both
`onward replay`, which has the messages, and the forecast in `onward savings`, which has only their sizes, use it. Each
supplies a function that estimates the usage which the provider would have reported for a view.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.adapters.usage import Usage
from onward.agents.profile import Profile
from onward.compaction.context import PlanContext
from onward.compaction.planner import Drafter
from onward.compaction.recall.index import SearchIndex
from onward.core.budget import UNKNOWN_WINDOW, Window
from onward.core.call import Call, CompactionSettings, Thread
from onward.core.model_state import ModelState
from onward.core.offline import OfflineDriver
from onward.core.session import Session
from onward.core.view import View
from onward.costs.prices import Prices
from onward.history.history import History
from onward.history.message import TokenCounter


@dataclass(slots=True)
class SimulatedClient:
    """What all the requests of one thread have in common. `Call` documents these fields."""

    profile: Profile
    count_tokens: TokenCounter
    thread: Thread = field(default_factory=Thread)
    tool_names: tuple[str, ...] | None = None
    max_output_tokens: int | None = None
    search_index: SearchIndex = field(default_factory=SearchIndex)


@dataclass(slots=True)
class SimulatedRequest:
    """One request, as far as a log or a record shows it. `Call` documents the fields that it shares."""

    client: SimulatedClient
    history: History
    received_at: float
    fixed_tokens: int
    prices: Prices
    model: str = ""
    window: Window = UNKNOWN_WINDOW
    client_limit: Callable[[int | None], int | None] = lambda window: None


class SimulatedSummary(NamedTuple):
    """A summary, and the output tokens that it is billed for. `text` is None or empty if the summary failed."""

    text: str | None
    tokens: int


class SimulatedCall(NamedTuple):
    """What a policy did for one request.

    Attributes:
        view: The view that would have been sent.
        usage: The usage that the provider would have reported for that view.
        summaries: The summaries that were written since the previous request.
        summary_cost: The cost of those summaries, in tokens of plain input.
    """

    view: View
    usage: Usage
    summaries: list[SimulatedSummary]
    summary_cost: float


class PolicySimulation:
    """Runs one policy over the successive requests of one thread.

    `drafter` makes the checkpoints. `write_summary` takes the plan's context and the number of messages to summarise.
    """

    def __init__(
        self,
        settings: CompactionSettings,
        drafter: Drafter,
        write_summary: Callable[[PlanContext, int], SimulatedSummary],
    ) -> None:
        self._driver = OfflineDriver(Session.in_memory(settings), self._summarise, drafter=drafter)
        self._model_state = ModelState()
        self._write_summary = write_summary
        self._new_summaries: list[SimulatedSummary] = []
        self._previous_prompt_tokens = 0

    def simulate(self, request: SimulatedRequest, estimate_usage: Callable[[View], Usage]) -> SimulatedCall:
        """Plan the view for the thread's next request, and answer it with the usage that `estimate_usage` gives."""
        call = self._build_call(request)
        view = self._driver.prepare_view(call)
        usage = estimate_usage(view)
        self._driver.finish_call(call, view, usage)

        # Each summary is taken to be requested at the end of the previous view, which the cache still holds.
        summaries = self._new_summaries
        prices = request.prices
        summary_cost = sum(
            prices.cost(prices.summary_usage(self._previous_prompt_tokens, summary.tokens)) for summary in summaries
        )
        self._new_summaries = []
        self._previous_prompt_tokens = usage.prompt
        return SimulatedCall(view, usage, summaries, summary_cost)

    def _build_call(self, request: SimulatedRequest) -> Call:
        client = request.client
        return Call(
            history=request.history,
            profile=client.profile,
            count_tokens=client.count_tokens,
            received_at=request.received_at,
            search_index=client.search_index,
            tool_names=client.tool_names,
            fixed_tokens=request.fixed_tokens,
            thread=client.thread,
            model=request.model,
            model_state=self._model_state,
            window=request.window,
            pricing=request.prices.cache_pricing,
            max_output_tokens=client.max_output_tokens,
            client_limit=request.client_limit,
        )

    def _summarise(self, call: Call, context: PlanContext, length: int) -> str | None:
        summary = self._write_summary(context, length)
        self._new_summaries.append(summary)
        return summary.text
