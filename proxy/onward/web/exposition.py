"""The metrics in Prometheus's formats. Their names and labels are a public format."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector, CollectorRegistry
from starlette.responses import Response

from onward.store.store import Store
from onward.web.metrics import Durations, Metrics


class Exposition(Collector):
    def __init__(self, metrics: Metrics, store: Store) -> None:
        self._metrics, self._store = metrics, store
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def response(self, accept: str) -> Response:
        encode, content_type = choose_encoder(accept)
        return Response(encode(self._registry), headers={"content-type": content_type})

    def collect(self) -> Iterator[Metric]:
        own, store = self._metrics, self._store
        yield _counter("calls", "Model calls, by the most that was done to each.", own.calls, "action", "outcome")
        yield _counter("tokens", "Estimated tokens that clients sent, and that were forwarded.", own.tokens, "kind")
        yield _histogram("added_seconds", "Time before a call was forwarded, waiting included.", own.added)
        yield CounterMetricFamily("onward_retries", "Calls sent again after a refusal.", own.retries)
        yield _counter("warnings", "Calls answered with X-Onward-Warning.", own.warnings, "warning")
        yield _counter("summaries", "Summaries that ended.", own.summaries, "outcome")
        yield _histogram("summary_seconds", "Time that a summary took, with all its attempts.", own.summary_durations)
        yield _counter("summary_tokens", "Tokens of summary calls, as reported.", own.summary_tokens, "kind")
        yield _counter("suppressed", "Calls on which no summary could be tried.", own.suppressed, "reason")
        yield CounterMetricFamily("onward_store_faults", "Reads and writes of the store that failed.", store.faults)
        yield GaugeMetricFamily("onward_store_up", "0 while the store is faulty.", store.fault is None)


def _counter(name: str, meaning: str, counts: Mapping[Any, int], *labels: str) -> Metric:
    family = CounterMetricFamily(f"onward_{name}", meaning, labels=labels)
    for values, count in counts.items():
        family.add_metric([values] if isinstance(values, str) else values, count)
    return family


def _histogram(name: str, meaning: str, durations: Durations) -> Metric:
    bounds = [*map(str, durations.bounds), "+Inf"]
    counts = itertools.accumulate(durations.counts[position] for position in range(len(bounds)))
    return HistogramMetricFamily(f"onward_{name}", meaning, list(zip(bounds, counts, strict=True)), durations.seconds)
