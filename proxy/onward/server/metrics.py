"""This process's metrics, for Prometheus. Their names and labels are a public format.

Every label's value is a word of Onward's own, never one that a client or a provider chose.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.exposition import choose_encoder

from onward.core.records import SessionIdentity
from onward.engine.session_cache import SessionCache
from onward.server.body_budget import BodyBudget
from onward.store.models import Event, EventKind
from onward.store.sql_store import SqlStore

# A call that did several things is counted once, under the first of them here.
ACTIONS = ("compact", "prune", "clip", "evict", "recall", "unsign", "reuse", "pass", "relay", "off")
ADDED_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0, 60.0)  # seconds
SUMMARY_BOUNDS = (1.0, 2.5, 5.0, 10.0, 20.0, 30.0, 45.0, 60.0, 120.0, 300.0)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self, store: SqlStore, sessions: SessionCache, bodies: BodyBudget) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"onward_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, bounds: tuple[float, ...]) -> Histogram:
            return Histogram(f"onward_{name}", meaning, buckets=bounds, registry=registry)

        self._calls = counter("calls", "Model calls, by the most that was done to each.", "action", "outcome")
        self._tokens = counter("tokens", "Estimated tokens that clients sent, and that were forwarded.", "kind")
        self._added = histogram("added_seconds", "Time before a call was forwarded, waiting included.", ADDED_BOUNDS)
        self._retries = counter("retries", "Calls sent again after a refusal.")
        self._fallbacks = counter("fallbacks", "Calls whose view was refused, by what was sent instead.", "to")
        self._warnings = counter("warnings", "Calls answered with X-Onward-Warning.", "warning")
        self._summaries = counter("summaries", "Summaries that ended.", "outcome")
        self._summary_seconds = histogram(
            "summary_seconds", "Time that a summary took, with all its attempts.", SUMMARY_BOUNDS
        )
        self._summary_tokens = counter("summary_tokens", "Tokens of summary calls, as reported.", "kind")
        self._suppressed = counter("suppressed", "Calls on which no summary could be tried.", "reason")
        store.fault_listeners.append(counter("store_faults", "Reads and writes of the store that failed.").inc)
        is_up = Gauge("onward_store_up", "0 while the store is faulty.", registry=registry)
        is_up.set_function(lambda: store.fault is None)
        for name, meaning, read in (
            ("memory_bytes", "Estimated bytes that conversations take in memory.", lambda: sessions.size),
            ("memory_budget_bytes", "The setting `memory_bytes`.", lambda: sessions.budget),
            ("in_flight_bytes", "Bytes of request bodies that are charged to the budget.", lambda: bodies.used),
            ("in_flight_budget_bytes", "The setting `in_flight_bytes`.", lambda: bodies.capacity),
            ("in_flight_waiting", "Requests that are waiting for room for their body.", lambda: bodies.waiting),
        ):
            Gauge(f"onward_{name}", meaning, registry=registry).set_function(read)
        sessions.release_listeners.append(counter("memory_releases", "Conversations let go to keep the budget.").inc)
        bodies.refusal_listeners.append(counter("in_flight_refusals", "Requests that got a 503 for lack of room.").inc)
        self._bill = {
            unit: Gauge(f"onward_{name}", f"{meaning}, over all stored sessions.", ["kind"], registry=registry)
            for unit, name, meaning in (
                ("dollars", "cost_dollars", "The bill, where prices are known"),
                ("tokens", "cost_tokens", "The bill in tokens of plain input"),
                ("usage", "usage_tokens", "Tokens that providers reported"),
            )
        }
        ProcessCollector(registry=registry)
        self._start_at_zero()

    def _start_at_zero(self) -> None:
        """A rate can be taken only of a series that existed before it rose."""
        for action in ACTIONS:
            self._calls.labels(action, "ok")
        for kind in ("history", "view"):
            self._tokens.labels(kind)
        for kind in ("prompt", "cached", "output"):
            self._summary_tokens.labels(kind)
        for to in ("original", "handoff", "unsigned"):
            self._fallbacks.labels(to)
        self._summaries.labels("ok")
        self._warnings.labels("store")

    def set_bill(self, figures: Mapping[str, Any]) -> None:
        for unit, gauge in self._bill.items():
            gauge.clear()
            for kind, amount in (figures[unit] or {}).items():
                if amount is not None:  # the bill without Onward cannot always be estimated
                    gauge.labels(kind).set(amount)

    def exposition(self, accept: str) -> tuple[bytes, str]:
        """The metrics in a format that the scraper accepts, and its content type."""
        encode, content_type = choose_encoder(accept)
        return encode(self._registry), content_type

    def observe(self, _: SessionIdentity, event: Event) -> None:
        if event.kind is EventKind.CALL:
            self._call(event)
        elif event.kind is EventKind.SUMMARY:
            self._summaries.labels(event.outcome).inc()
            self._summary_seconds.observe(event.seconds)
            self._summary_tokens.labels("prompt").inc(event.prompt_tokens)
            self._summary_tokens.labels("cached").inc(event.cached_tokens)
            self._summary_tokens.labels("output").inc(event.output_tokens)

    def _call(self, event: Event) -> None:
        actions = event.actions
        self._calls.labels(next((each for each in ACTIONS if each in actions), "pass"), event.outcome or "other").inc()
        self._tokens.labels("history").inc(max(event.history_tokens, 0))
        self._tokens.labels("view").inc(event.view_tokens)
        if "retry" in actions:
            self._retries.inc()
        if event.fallback:
            self._fallbacks.labels(event.fallback).inc()
        if event.attempts and event.history_tokens:  # and so was not relayed
            self._added.observe(event.added_seconds)
        if event.suppressed:
            self._suppressed.labels(event.suppressed).inc()
        if event.warning:
            self._warnings.labels(event.warning).inc()
