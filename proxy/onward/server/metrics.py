"""This process's metrics, for Prometheus. Their names and labels are a public format.

Every label's value is a word of Onward's own, never one that a client or a provider chose.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.exposition import choose_encoder

from onward.core.records import SessionIdentity
from onward.core.view import CallWarning, FallbackKind
from onward.engine.session_cache import SessionCache
from onward.server.body_budget import BodyBudget
from onward.store.models import Event, EventKind, EventOutcome
from onward.store.sql_store import SqlStore

# A call that did several things is counted once, under the first of them in this list.
ACTIONS_BY_RANK = ("compact", "prune", "clip", "evict", "recall", "unsign", "reuse", "pass", "relay", "off")
# The added time runs from a millisecond, for an ordinary call, to a minute, for a call that waits for a summary.
ADDED_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0)
SUMMARY_SECONDS_BUCKETS = (1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 45.0, 60.0, 120.0, 300.0)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    """Counts events as they are recorded, and reads the gauges of the store and of memory when it is scraped."""

    def __init__(self, store: SqlStore, sessions: SessionCache, body_budget: BodyBudget) -> None:
        self._registry = CollectorRegistry()

        self._calls = self._counter(
            "calls", "Model calls, by Onward's main action and the outcome.", "action", "outcome"
        )
        self._tokens = self._counter("tokens", "Estimated tokens that clients sent, and that were forwarded.", "kind")
        self._added_seconds = self._histogram(
            "added_seconds", "Time before a call was forwarded, waiting included.", ADDED_SECONDS_BUCKETS
        )
        self._retries = self._counter("retries", "Calls sent again after the provider rejected them.")
        self._fallbacks = self._counter("fallbacks", "Rejected requests, by what Onward sent instead.", "to")
        self._warnings = self._counter("warnings", "Calls answered with X-Onward-Warning.", "warning")

        self._summaries = self._counter("summaries", "Summaries that succeeded or failed.", "outcome")
        self._summary_seconds = self._histogram(
            "summary_seconds", "Time that a summary took, with all its attempts.", SUMMARY_SECONDS_BUCKETS
        )
        self._summary_tokens = self._counter("summary_tokens", "Tokens of summary calls, as reported.", "kind")
        self._suppressed = self._counter("suppressed", "Calls made while summaries were paused.", "reason")

        self._watch_store(store)
        self._watch_sessions(sessions)
        self._watch_body_budget(body_budget)
        # Each key is the field of a cost report that the gauge shows.
        self._cost_gauges = {
            "dollars": self._cost_gauge("cost_dollars", "The bill, where prices are known"),
            "tokens": self._cost_gauge("cost_tokens", "The bill in equivalent uncached input tokens"),
            "usage": self._cost_gauge("usage_tokens", "Tokens that providers reported"),
        }
        ProcessCollector(registry=self._registry)
        self._create_zero_series()

    def observe(self, _: SessionIdentity, event: Event) -> None:
        """Count a call or a summary that has ended."""
        if event.kind is EventKind.CALL:
            self._observe_call(event)
        elif event.kind is EventKind.SUMMARY:
            self._observe_summary(event)

    def set_costs(self, totals: Mapping[str, Any]) -> None:
        """Set the cost gauges from the totals of a cost report."""
        for field, gauge in self._cost_gauges.items():
            gauge.clear()
            for kind, amount in (totals[field] or {}).items():
                if amount is not None:  # The bill without Onward cannot always be estimated.
                    gauge.labels(kind).set(amount)

    def render(self, accept: str) -> tuple[bytes, str]:
        """Return the metrics in a format that the scraper's Accept header allows, and that format's content type."""
        encode, content_type = choose_encoder(accept)
        return encode(self._registry), content_type

    def _observe_call(self, event: Event) -> None:
        actions = event.actions
        main_action = next((action for action in ACTIONS_BY_RANK if action in actions), "pass")
        self._calls.labels(main_action, event.outcome or "other").inc()
        self._tokens.labels("history").inc(max(event.history_tokens, 0))
        self._tokens.labels("view").inc(event.view_tokens)
        if "retry" in actions:
            self._retries.inc()
        if event.fallback:
            self._fallbacks.labels(event.fallback).inc()
        if event.attempts and event.history_tokens:  # A call that was only relayed has no history.
            self._added_seconds.observe(event.added_seconds)
        if event.suppressed:
            self._suppressed.labels(event.suppressed).inc()
        if event.warning:
            self._warnings.labels(event.warning).inc()

    def _observe_summary(self, event: Event) -> None:
        self._summaries.labels(event.outcome).inc()
        self._summary_seconds.observe(event.seconds)
        self._summary_tokens.labels("prompt").inc(event.prompt_tokens)
        self._summary_tokens.labels("cached").inc(event.cached_tokens)
        self._summary_tokens.labels("output").inc(event.output_tokens)

    def _watch_store(self, store: SqlStore) -> None:
        faults = self._counter("store_faults", "Reads and writes of the store that failed.")
        store.fault_listeners.append(faults.inc)
        self._live_gauge("store_up", "1, or 0 while the store is failing.", lambda: store.fault is None)

    def _watch_sessions(self, sessions: SessionCache) -> None:
        self._live_gauge(
            "memory_bytes", "Estimated bytes that conversations take in memory.", lambda: sessions.memory_bytes
        )
        self._live_gauge("memory_budget_bytes", "The setting `memory_bytes`.", lambda: sessions.max_bytes)
        releases = self._counter("memory_releases", "Conversations dropped from memory to stay within `memory_bytes`.")
        sessions.release_listeners.append(releases.inc)

    def _watch_body_budget(self, budget: BodyBudget) -> None:
        self._live_gauge(
            "in_flight_bytes", "Bytes of request bodies that count towards `in_flight_bytes`.", lambda: budget.used
        )
        self._live_gauge("in_flight_budget_bytes", "The setting `in_flight_bytes`.", lambda: budget.capacity)
        self._live_gauge(
            "in_flight_waiting",
            "Requests that are waiting because `in_flight_bytes` is used up.",
            lambda: budget.waiting,
        )
        refusals = self._counter("in_flight_refusals", "Requests that got a 503 because `in_flight_bytes` was used up.")
        budget.refusal_listeners.append(refusals.inc)

    def _create_zero_series(self) -> None:
        """Create the usual series at zero, because a rate can be taken only of a series that existed before it rose."""
        for action in ACTIONS_BY_RANK:
            self._calls.labels(action, EventOutcome.OK)
        for kind in ("history", "view"):
            self._tokens.labels(kind)
        for kind in ("prompt", "cached", "output"):
            self._summary_tokens.labels(kind)
        for fallback in FallbackKind:
            self._fallbacks.labels(fallback)
        self._summaries.labels(EventOutcome.OK)
        self._warnings.labels(CallWarning.STORE)
        self._warnings.labels(CallWarning.UNPROTECTED)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"onward_{name}", description, labels, registry=self._registry)

    def _histogram(self, name: str, description: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"onward_{name}", description, buckets=buckets, registry=self._registry)

    def _live_gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        Gauge(f"onward_{name}", description, registry=self._registry).set_function(read)

    def _cost_gauge(self, name: str, description: str) -> Gauge:
        return Gauge(f"onward_{name}", f"{description}, over all stored sessions.", ["kind"], registry=self._registry)
