"""Prices each recorded call twice: as it went through Onward, and as it would have gone without Onward.

The provider's usage gives the first cost. The second, the *baseline*, is inferred in two steps. This module works out
the usage that the full history would have had, and `agent_compaction` then applies the window and the agent's own
compaction.

The full prompt is the reported prompt plus what the view left out. Whether it would have hit the cache is read from the
same usage: a view that only extends the previous view hits and misses exactly when the full history would. That fails
in two cases, in which Onward has itself disturbed the cache: it rewrote the view, or a summary call kept the cache
alive. There the clock decides, provided that the thread has been getting cache hits at all.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from http import HTTPStatus

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Action
from onward.costs.agent_compaction import DirectRequestEstimator
from onward.costs.cache_model import estimate_cached_tokens, resize_usage
from onward.costs.prices import PriceList, Prices
from onward.history.tokens import CHARACTERS_PER_TOKEN
from onward.store.models import Event, EventKind, EventOutcome

MIN_HIT_SHARE = 0.9  # Of a prefix. Providers cache in blocks, and only up to the client's last breakpoint.
MIN_WORKING_CACHE_SHARE = 0.5  # A cache works if it has served this share of the tokens that it could have served.
MAX_MEASUREMENT_DEVIATION = 0.5  # A measurement that differs from Onward's estimate by a larger share is not trusted.
REWRITING_ACTIONS = frozenset(Action) - {Action.RECALL}  # A recall only extends a view.

_NO_USAGE = Usage()


@dataclass(slots=True)
class CallCost:
    """The costs of one call or summary, in tokens of its model's plain input.

    Attributes:
        reported: The usage that the provider reported.
        with_onward: The cost with Onward's view. In shadow mode, this is what the view would have cost.
        without_onward: The baseline, or None if it cannot be estimated. It is zero for a summary.
        full_usage: The usage with the entire history, in a window without a limit.
        view_tokens: The size of Onward's view, by the provider's count.
        has_cache: False if the provider has shown that it caches nothing for this thread.
    """

    event: Event
    prices: Prices
    reported: Usage
    with_onward: float
    without_onward: float | None = 0.0
    full_usage: Usage = _NO_USAGE
    view_tokens: int = 0
    has_cache: bool = True

    @property
    def is_summary(self) -> bool:
        """Whether this is one of Onward's own calls."""
        return self.event.kind is EventKind.SUMMARY

    @property
    def paid(self) -> float:
        """What the provider charged. In shadow mode, the provider got the full history."""
        if self.event.shadow and not self.is_summary:
            return self.prices.cost(self.full_usage)
        return self.with_onward

    @property
    def is_estimate(self) -> bool:
        """Whether even `paid` is an estimate, because the provider's usage was not recorded in full."""
        return not (self.event.prompt_tokens and self.event.upstream)


@dataclass(slots=True)
class _ThreadCache:
    """What the calls of one thread with one model have shown of the provider's cache.

    Attributes:
        last_call_at: The time of the latest call.
        sent_tokens: The size of the prompt that the provider got at that call.
        full_tokens: The size of that call's prompt with the entire history.
        checkpoint_id: The checkpoint that that call was built on.
        rewritten_tokens: The size of the view when it was last rewritten.
        cacheable_tokens: The sum of the tokens that a working cache would have served.
        served_tokens: How many of those the cache did serve.
        has_used_cache: Whether the provider has ever reported a cache read or write.
        longest_hit_seconds: The longest pause that was followed by a hit. Caches often outlive their stated lifetime.
    """

    last_call_at: float
    sent_tokens: int = 0
    full_tokens: int = 0
    checkpoint_id: str = ""
    rewritten_tokens: int = 0
    cacheable_tokens: int = 0
    served_tokens: int = 0
    has_used_cache: bool = False
    longest_hit_seconds: float = 0.0

    @property
    def is_working(self) -> bool:
        """Whether the thread has been getting cache hits."""
        if not self.cacheable_tokens:
            return self.has_used_cache
        return self.served_tokens >= MIN_WORKING_CACHE_SHARE * self.cacheable_tokens

    def is_alive_at(self, at: float, prices: Prices) -> bool:
        """Return whether the previous call's prompt would still be in the cache at this time."""
        return at - self.last_call_at <= max(prices.cache_seconds, self.longest_hit_seconds)

    def estimate_full_hits(
        self, view: Usage, hidden_tokens: int, *, is_alive: bool, is_rewritten: bool, follows_summary: bool
    ) -> int:
        """Return how much the cache would have served to the entire history, given the usage of the view."""
        if (is_rewritten or follows_summary) and self.is_working:
            # Onward has disturbed the cache, so the clock decides.
            if is_alive and hidden_tokens:
                return self.full_tokens
            if not is_alive and follows_summary:
                return 0
        if is_rewritten:
            return view.cached
        # The hidden messages come early, so they would have hit the cache if the view's rewritten part did.
        if view.cached >= max(MIN_HIT_SHARE * min(self.rewritten_tokens, view.prompt), 1):
            return view.cached + hidden_tokens
        return view.cached

    def observe_hits(self, sent: Usage, at: float, prices: Prices) -> None:
        """Learn from the usage of a call for which Onward did not disturb the cache."""
        cacheable = min(self.sent_tokens, sent.prompt)
        if self.is_alive_at(at, prices):
            self.cacheable_tokens += cacheable
            self.served_tokens += min(sent.cached, cacheable)
        elif sent.cached >= MIN_HIT_SHARE * cacheable:
            self.longest_hit_seconds = at - self.last_call_at

    def record_call(self, event: Event, sent: Usage, full: Usage) -> None:
        """Make this call the thread's latest."""
        self.last_call_at = event.at
        self.sent_tokens = sent.prompt
        self.full_tokens = full.prompt
        self.checkpoint_id = event.checkpoint
        if sent.cached or sent.written:
            self.has_used_cache = True


class BaselineEstimator:
    """Takes one session's events in order, and gives the costs of each."""

    def __init__(self, price_list: PriceList) -> None:
        self._price_list = price_list
        self._threads: dict[tuple[str, str], _ThreadCache] = {}  # The keys are a thread's id and a model.
        self._last_summary_at = -math.inf
        self._last_view_tokens = 0
        self._direct_requests = DirectRequestEstimator()

    def add(self, event: Event) -> CallCost | None:
        """Return the costs of the next event, or None if the event cost nothing."""
        if event.kind is not EventKind.CALL:
            self._last_summary_at = event.at
        if not _was_billed(event):
            return None
        prices = self._price_list.lookup(
            event.model, event.upstream, event.dialect, event.cache_seconds, at=event.at, tier=event.service_tier
        )
        reported = event.usage
        prices = prices.with_stated_cost(reported)
        if event.kind is EventKind.SUMMARY:
            return self._price_summary(event, reported, prices)
        return self._price_call(event, reported, prices)

    def _price_summary(self, event: Event, reported: Usage, prices: Prices) -> CallCost:
        self._direct_requests.note_summary(event)
        if event.prompt_tokens:
            usage = _with_cache_writes(event, reported, prices)
        else:
            output_tokens = event.output_tokens or event.summary_characters // CHARACTERS_PER_TOKEN
            usage = Usage(self._last_view_tokens, output=output_tokens)
        return CallCost(event, prices, reported, with_onward=prices.cost(usage))

    def _price_call(self, event: Event, reported: Usage, prices: Prices) -> CallCost:
        self._last_view_tokens = event.view_tokens
        thread = self._find_thread(event)
        is_rewritten = not REWRITING_ACTIONS.isdisjoint(event.actions)
        follows_summary = self._last_summary_at >= thread.last_call_at

        if not event.prompt_tokens:
            # With no usage, a cache is assumed, because that claims the smaller saving.
            cached = thread.full_tokens if thread.is_alive_at(event.at, prices) else 0
            full = prices.expected_usage(event.history_tokens, cached, event.output_tokens)
            view = _estimate_view_usage(event, full, is_rewritten=is_rewritten)
            sent = view
        elif event.shadow:
            sent = _with_cache_writes(event, reported, prices)
            full = sent
            view = _estimate_view_usage(event, full, is_rewritten=is_rewritten)
            thread.observe_hits(sent, event.at, prices)
        else:
            sent = _with_cache_writes(event, reported, prices)
            view = sent
            hidden_tokens = _estimate_hidden_tokens(event, thread)
            is_alive = thread.is_alive_at(event.at, prices)
            cached = thread.estimate_full_hits(
                view, hidden_tokens, is_alive=is_alive, is_rewritten=is_rewritten, follows_summary=follows_summary
            )
            full = resize_usage(view, view.prompt + hidden_tokens, cached)
            if not (is_rewritten or follows_summary):
                thread.observe_hits(sent, event.at, prices)
        thread.record_call(event, sent, full)
        if is_rewritten:
            thread.rewritten_tokens = view.prompt

        direct_requests = self._direct_requests.estimate(event, full, was_shortened=full.prompt > sent.prompt)
        return CallCost(
            event,
            prices,
            reported,
            with_onward=prices.cost(view),
            without_onward=None if direct_requests is None else sum(map(prices.cost, direct_requests)),
            full_usage=full,
            view_tokens=view.prompt,
            has_cache=not thread.cacheable_tokens or thread.is_working,
        )

    def _find_thread(self, event: Event) -> _ThreadCache:
        key = (event.conversation, event.model)
        if key not in self._threads:
            self._threads[key] = _ThreadCache(event.at)
        return self._threads[key]


def _was_billed(event: Event) -> bool:
    if event.kind is EventKind.SUMMARY_STARTED:
        return False
    if event.prompt_tokens:
        return True
    if event.kind is EventKind.SUMMARY:
        return event.outcome == EventOutcome.OK
    return event.status == HTTPStatus.OK and event.was_accepted and bool(event.history_tokens)


def _with_cache_writes(event: Event, reported: Usage, prices: Prices) -> Usage:
    """Return the reported usage. An event of format 1 has no upstream and no cache writes, so those are estimated."""
    if event.upstream:
        return reported
    return prices.expected_usage(reported.prompt, reported.cached, reported.output)


def _estimate_view_usage(event: Event, full: Usage, *, is_rewritten: bool) -> Usage:
    """Return the usage that Onward's view would have had, for a call of which only the full usage is known."""
    prompt = full.prompt
    if event.history_tokens:
        prompt = round(full.prompt * event.view_tokens / event.history_tokens)
    unchanged_tokens = 0 if is_rewritten else None
    cached = estimate_cached_tokens(
        full, removed_tokens=full.prompt - prompt, fixed_tokens=0, unchanged_tokens=unchanged_tokens
    )
    return resize_usage(full, prompt, cached)


def _estimate_hidden_tokens(event: Event, thread: _ThreadCache) -> int:
    """Return how many tokens the view left out.

    The fall in the provider's own count at each checkpoint measures this better than Onward's estimate does. Where the
    two are far apart, the call does not follow on from the previous call, or its usage is not the size of its prompt.
    """
    estimated = event.history_tokens - event.view_tokens
    measured = thread.full_tokens - thread.sent_tokens
    if event.trigger and event.attempts == 1:
        measured += event.tokens_before - event.prompt_tokens
    elif event.trigger or event.checkpoint != thread.checkpoint_id:
        return estimated
    if abs(measured - estimated) <= MAX_MEASUREMENT_DEVIATION * abs(estimated):
        return measured
    return estimated
