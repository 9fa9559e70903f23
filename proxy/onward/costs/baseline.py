"""Prices each call twice: as it went through Onward, and as it would have gone without.

The provider's usage gives one side, and the other is inferred in two steps. This module works out the usage of the
whole history, and `direct` then applies the window and the agent's own compaction to it.

The whole prompt is the reported one plus what the view left out. Whether it would have hit the cache is read from the
same usage: a view that only extends the one before it hits and misses exactly when the whole history would. That fails
in two cases, in which Onward has itself disturbed the cache: it rewrote the view, or a summary call kept the cache
alive. There the clock decides, provided that the conversation has been getting cache hits at all.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Action
from onward.costs.agent_compaction import DirectRun, resized
from onward.costs.prices import PriceList, Prices
from onward.store.models import Event, EventKind

CHARACTERS_PER_TOKEN = 4  # for a summary whose provider reported no usage
REWRITES = frozenset(action.value for action in Action) - {Action.RECALL.value}  # recall only extends a view
HIT = 0.9  # of a prefix; providers cache in blocks, and up to the client's last mark


@dataclass(slots=True)
class CallCost:
    """One call, in tokens of its model's plain input."""

    event: Event
    prices: Prices
    through: float  # with Onward's view; in a shadow, what that would have cost
    direct: float | None = 0.0  # without Onward; None if that cannot be estimated
    lost_cache: float = 0.0  # the part of `through` that is due to rewriting the view
    whole: Usage = field(default_factory=Usage)  # with the entire history, in a window without a limit
    view_tokens: int = 0
    has_cache: bool = True

    @property
    def is_own(self) -> bool:
        return self.event.kind is EventKind.SUMMARY

    @property
    def paid(self) -> float:
        return self.prices.cost(self.whole) if self.event.shadow and not self.is_own else self.through

    @property
    def is_estimate(self) -> bool:
        """Whether even `paid` rests on more than the provider's usage."""
        return not (self.event.prompt_tokens and self.event.upstream)


@dataclass(slots=True)
class _Last:
    """One thread with one model, as of its last call."""

    at: float
    sent: int = 0  # tokens that the provider got
    whole: int = 0  # tokens of the prompt with the entire history
    checkpoint: str = ""
    head: int = 0  # tokens of the view when it was last rewritten
    offered: int = 0  # tokens that a working cache would have served
    served: int = 0
    has_used_cache: bool = False
    longest_hit: float = 0.0  # seconds; caches often outlive what their provider promises

    @property
    def is_cached(self) -> bool:
        return 2 * self.served >= self.offered if self.offered else self.has_used_cache


class BaselineEstimator:
    """Takes one session's events in order."""

    def __init__(self, prices: PriceList) -> None:
        self._prices = prices
        self._threads: dict[tuple[str, str], _Last] = {}
        self._own_call_at = float("-inf")
        self._view = 0
        self._direct_run = DirectRun()

    def add(self, event: Event) -> CallCost | None:
        """None for an event that cost nothing."""
        if event.kind is not EventKind.CALL:
            self._own_call_at = event.at
        if not _was_billed(event):
            return None
        prices = self._prices.lookup(
            event.model, event.upstream, event.dialect, event.cache_seconds, at=event.at, tier=event.service_tier
        )
        prices = prices.as_stated(event.usage)
        if event.kind is EventKind.SUMMARY:
            self._direct_run.note_summary(event)
            return CallCost(event, prices, prices.cost(self._summary_usage(event, prices)))
        self._view = event.view_tokens
        return self._call(event, prices)

    def _summary_usage(self, event: Event, prices: Prices) -> Usage:
        if event.prompt_tokens:
            return _reported(event, prices)
        return Usage(self._view, output=event.output_tokens or event.summary_characters // CHARACTERS_PER_TOKEN)

    def _call(self, event: Event, prices: Prices) -> CallCost:
        thread = self._threads.setdefault((event.conversation, event.model), _Last(event.at))
        is_rewritten = not REWRITES.isdisjoint(event.actions)
        is_fresh = event.at - thread.at <= max(prices.cache_seconds, thread.longest_hit)
        is_warmed = self._own_call_at >= thread.at
        if not event.prompt_tokens:  # a cache is assumed, which claims the smaller saving
            whole = prices.usage(event.history_tokens, thread.whole if is_fresh else 0, event.output_tokens)
            view = sent = _view_of(whole, event, is_rewritten)
        elif event.shadow:
            whole = sent = _reported(event, prices)
            view = _view_of(whole, event, is_rewritten)
        else:
            view = sent = _reported(event, prices)
            hidden = _hidden(thread, event)
            if (is_rewritten or is_warmed) and (hidden or not is_fresh) and thread.is_cached:
                cached = thread.whole if is_fresh else 0 if is_warmed else view.cached
            else:
                is_hit = not is_rewritten and view.cached >= max(HIT * min(thread.head, view.prompt), 1)
                cached = view.cached + hidden if is_hit else view.cached
            whole = resized(view, view.prompt + hidden, cached)
        if event.prompt_tokens and (event.shadow or not (is_rewritten or is_warmed)):
            _observe(thread, sent, event.at - thread.at, is_fresh)
        thread.at, thread.sent, thread.whole = event.at, sent.prompt, whole.prompt
        thread.checkpoint = event.checkpoint
        thread.head = view.prompt if is_rewritten else thread.head
        thread.has_used_cache |= bool(sent.cached or sent.written)

        lost = cost_of_rewrite(prices, view, whole) if is_rewritten else 0.0
        has_cache = thread.is_cached or not thread.offered
        requests = self._direct_run.requests(event, whole, is_shortened=whole.prompt > sent.prompt)
        direct = None if requests is None else sum(map(prices.cost, requests))
        return CallCost(event, prices, prices.cost(view), direct, lost, whole, view.prompt, has_cache)


def cost_of_rewrite(prices: Prices, view: Usage, direct: Usage) -> float:
    """What a new view costs over one of its size that missed the cache no more than the direct call did."""
    unbroken = resized(view, view.prompt, view.prompt - (direct.prompt - direct.cached))
    return max(prices.cost(view) - prices.cost(unbroken), 0.0)


def _was_billed(event: Event) -> bool:
    if event.kind is EventKind.CALL:
        is_answered = event.status == 200 and event.outcome in ("ok", "disconnected")
        return bool(event.prompt_tokens or (is_answered and event.history_tokens))
    return event.kind is EventKind.SUMMARY and bool(event.prompt_tokens or event.outcome == "ok")


def _reported(event: Event, prices: Prices) -> Usage:
    """An event of format 1 has no upstream, and no figure for cache writes."""
    usage = event.usage
    return usage if event.upstream else prices.usage(usage.prompt, usage.cached, usage.output)


def _hidden(thread: _Last, event: Event) -> int:
    """Tokens that the view left out. The fall in the provider's own count tells them better than our estimate.

    Where the two are far apart, the call does not follow on from the last one, or its usage is not its prompt's size.
    """
    estimated = event.history_tokens - event.view_tokens
    measured = thread.whole - thread.sent
    if event.trigger and event.attempts == 1:
        measured += event.tokens_before - event.prompt_tokens
    elif event.checkpoint != thread.checkpoint or event.trigger:
        return estimated
    return measured if abs(measured - estimated) <= abs(estimated) / 2 else estimated


def _observe(thread: _Last, sent: Usage, idle: float, is_fresh: bool) -> None:
    offered = min(thread.sent, sent.prompt)
    if is_fresh:
        thread.offered += offered
        thread.served += min(sent.cached, offered)
    elif sent.cached >= HIT * offered:
        thread.longest_hit = idle


def _view_of(whole: Usage, event: Event, is_rewritten: bool) -> Usage:
    prompt = round(whole.prompt * event.view_tokens / event.history_tokens) if event.history_tokens else whole.prompt
    return resized(whole, prompt, 0 if is_rewritten else whole.cached - (whole.prompt - prompt))
