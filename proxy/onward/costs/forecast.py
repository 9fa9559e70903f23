"""What `--policy save` would have cost, for calls that were made without it.

The history is not at hand, so a conversation is driven with messages that have a size and no text. Where the recorded
view is the smaller, `save` would have had to make that one too, and the call costs what it did.
"""

from __future__ import annotations

from onward.agents import MERGED_PROFILE
from onward.agents.detection import Purpose
from onward.compaction.context import PlanContext
from onward.compaction.economics import EXPECTED_SUMMARY_TOKENS
from onward.compaction.size_only import draft_by_size
from onward.core.call import Call, CompactionSettings, Thread
from onward.core.model_state import ModelState
from onward.core.offline import OfflineDriver, write_placeholder_summary
from onward.core.session import Session
from onward.costs.agent_compaction import resized
from onward.costs.baseline import CallCost
from onward.history.history import History
from onward.history.message import Message, Role
from onward.history.tokens import estimate_tokens


class _Forecast:
    """Of one thread with one model."""

    def __init__(self) -> None:
        self._player, self._known = (
            OfflineDriver(Session.in_memory(CompactionSettings("save")), self._write, drafter=draft_by_size),
            ModelState(),
        )
        self._history, self._whole, self._size, self._summaries = History(), 0, 0, 0
        self.is_ahead = False  # of the recorded views, whose summaries it then does not need

    def add(self, cost: CallCost) -> float:
        event, whole, scale = cost.event, cost.whole, cost.event.scale or 1
        prices, fixed = cost.prices if cost.has_cache else cost.prices.without_cache(), event.fixed_tokens
        grown = round((whole.prompt - fixed) / scale) - self._history.cumulative_sizes[-1].tokens
        step = Message(Role.ASSISTANT if self._history.messages else Role.USER, (), tokens=max(grown, 0))
        self._history = self._history.extended(len(self._history), [step])
        call = Call(
            history=self._history,
            profile=MERGED_PROFILE,
            count_tokens=estimate_tokens,
            received_at=event.at,
            fixed_tokens=round(fixed / scale),
            thread=Thread(purpose=Purpose.MAIN if event.role in ("", Purpose.MAIN) else Purpose.SUB_AGENT),
            model_state=self._known,
            pricing=prices.cache_pricing,
        )
        view = self._player.prepare_view(call)
        size = round(view.size.tokens * scale) if view.checkpoint.length else whole.prompt
        cached = 0 if view.is_new else whole.cached - (self._whole - self._size)
        usage = resized(whole, size, max(cached, min(whole.cached, fixed)))
        self._player.finish_call(call, view, usage)
        summaries = self._summaries * prices.cost(prices.summary_usage(self._size, EXPECTED_SUMMARY_TOKENS))
        self._whole, self._size, self._summaries, self.is_ahead = whole.prompt, size, 0, size < cost.view_tokens
        return summaries + (cost.prices.cost(usage) if self.is_ahead else cost.through)

    def _write(self, call: Call, situation: PlanContext, end: int) -> str:
        self._summaries += 1
        return write_placeholder_summary(situation)

    def follows(self, cost: CallCost) -> bool:
        """False once the client has rewound or compacted its history."""
        return cost.whole.prompt >= 0.9 * self._whole


class Forecast:
    """Takes one session's costs in order."""

    def __init__(self) -> None:
        self._threads: dict[tuple[str, str], _Forecast] = {}
        self._is_ahead = False

    def add(self, cost: CallCost) -> float:
        event, key = cost.event, (cost.event.conversation, cost.event.model)
        if cost.is_own:
            return 0.0 if self._is_ahead else cost.through
        if event.policy == "save" and not event.shadow:
            self._is_ahead = False
            return cost.through
        if key not in self._threads or not self._threads[key].follows(cost):
            self._threads[key] = _Forecast()
        amount = self._threads[key].add(cost)
        if event.role != Purpose.SIDE:
            self._is_ahead = self._threads[key].is_ahead
        return amount
