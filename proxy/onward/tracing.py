"""OpenTelemetry spans for calls and summaries, following the conventions for generative AI.

A span joins the caller's trace, and holds no content. It is built from the event once the call has ended, so tracing
adds nothing to the path of a call. This module needs the `otel` extra, and is imported only when traces are asked for.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib.metadata import entry_points
from urllib.parse import urlsplit

from opentelemetry import propagate
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode

from onward.core.records import SessionIdentity
from onward.engine.call import SpanDetails
from onward.logs import log
from onward.store.models import Event, EventKind

DEFAULT_PROTOCOL = "http/protobuf"
# The entry point of the OTLP exporter for each protocol.
OTLP_EXPORTERS = {DEFAULT_PROTOCOL: "otlp_proto_http", "grpc": "otlp_proto_grpc"}
MAX_ATTRIBUTE_CHARACTERS = 200  # The provider chooses a reply's id and model, so their length is bounded.
NANOSECONDS_PER_SECOND = 1e9
# A provider is named by a part of its host. Any other upstream is named by its API, as the conventions ask.
PROVIDER_NAMES = {
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "bedrock-": "aws.bedrock",
    "openai.azure.com": "azure.ai.openai",
    "ai.azure.com": "azure.ai.inference",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
}


class Tracing:
    """Exports a span for each event, as the standard OTEL_* variables in `environment` direct."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        resource = Resource.create({SERVICE_NAME: "onward"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in _exporter_names(environment):
            installed = entry_points(group="opentelemetry_traces_exporter", name=name)
            if not installed:
                log.warning("the OTEL_* variables ask for traces by %r, and no such exporter is installed", name)
                continue
            exporter_class = installed[name].load()
            self._provider.add_span_processor(BatchSpanProcessor(exporter_class()))
        self._tracer = self._provider.get_tracer("onward")

    def record(self, identity: SessionIdentity, event: Event, details: SpanDetails) -> None:
        """Export the span of a call or a summary that has ended."""
        start = event.at
        if event.kind is not EventKind.CALL:  # A summary's event is dated at its end.
            start -= event.seconds
        parent = propagate.extract({name.decode("latin-1"): value.decode("latin-1") for name, value in details.headers})
        span_name = f"{details.operation} {event.model}".strip()
        span = self._tracer.start_span(span_name, parent, SpanKind.CLIENT, start_time=_nanoseconds(start))
        if span.is_recording():
            attributes = _span_attributes(identity, event, details)
            span.set_attributes({name: value for name, value in attributes.items() if value})
            span.set_status(StatusCode.ERROR if event.has_failed else StatusCode.UNSET)
        span.end(_nanoseconds(start + event.seconds))

    def close(self) -> None:
        """Send the last spans. This blocks."""
        self._provider.shutdown()


def _exporter_names(environment: Mapping[str, str]) -> list[str]:
    """Return the entry points of the exporters that the variables ask for."""
    protocol = environment.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or environment.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = (protocol or DEFAULT_PROTOCOL).strip().lower()
    otlp_exporter = OTLP_EXPORTERS.get(protocol, protocol)
    names = (environment.get("OTEL_TRACES_EXPORTER") or "otlp").lower().replace(" ", "").split(",")
    return [otlp_exporter if name == "otlp" else name for name in names]


def _nanoseconds(seconds: float) -> int:
    return int(seconds * NANOSECONDS_PER_SECOND)


def _span_attributes(
    identity: SessionIdentity, event: Event, details: SpanDetails
) -> dict[str, str | float | list[str] | None]:
    """Return a span's attributes. The caller leaves out the empty ones."""
    upstream = urlsplit(event.upstream)
    provider = next((name for host, name in PROVIDER_NAMES.items() if host in upstream.netloc), details.provider)
    reply = details.metadata
    finish_reason = reply.finish_reason[:MAX_ATTRIBUTE_CHARACTERS]
    error_type = None
    if event.has_failed:
        error_type = event.outcome or "unknown"
    return {
        "gen_ai.operation.name": details.operation,
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": event.model,
        "gen_ai.request.max_tokens": details.max_output_tokens,
        "gen_ai.request.stream": details.is_streamed,
        "gen_ai.response.model": reply.model[:MAX_ATTRIBUTE_CHARACTERS],
        "gen_ai.response.id": reply.id[:MAX_ATTRIBUTE_CHARACTERS],
        "gen_ai.response.finish_reasons": [finish_reason] if finish_reason else None,
        "gen_ai.response.time_to_first_chunk": details.first_chunk_seconds,
        "gen_ai.conversation.id": identity.name,
        "gen_ai.conversation.compacted": details.is_compacted,
        "gen_ai.usage.input_tokens": event.prompt_tokens,
        "gen_ai.usage.output_tokens": event.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": event.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": event.written_tokens,
        "gen_ai.usage.reasoning.output_tokens": event.reasoning_tokens,
        "error.type": error_type,
        "server.address": upstream.hostname,
        "server.port": upstream.port,
        "onward.kind": event.kind.value,
        "onward.action": event.action,
        "onward.history_tokens": event.history_tokens,
        "onward.view_tokens": event.view_tokens,
    }
