"""A span for each call and each summary, in the caller's trace. It needs the `otel` extra, and holds no content."""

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

EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
NAME_CHARACTERS = 200
# By a part of the host. Any other upstream is named by the API that it speaks, as the conventions ask.
PROVIDERS = {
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
    def __init__(self, environment: Mapping[str, str]) -> None:
        resource = Resource.create({SERVICE_NAME: "onward"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        protocols = (environment.get(f"OTEL_EXPORTER_OTLP_{kind}PROTOCOL") for kind in ("TRACES_", ""))
        protocol = next(filter(None, protocols), "http/protobuf").strip().lower()
        for name in (environment.get("OTEL_TRACES_EXPORTER") or "otlp").lower().replace(" ", "").split(","):
            wanted = EXPORTERS.get(protocol, protocol) if name == "otlp" else name
            if not (found := entry_points(group="opentelemetry_traces_exporter", name=wanted)):
                log.warning("the OTEL_* variables ask for traces by %r, and no such exporter is installed", wanted)
                continue
            self._provider.add_span_processor(BatchSpanProcessor(found[wanted].load()()))
        self._tracer = self._provider.get_tracer("onward")

    def close(self) -> None:
        """Blocks while the last spans are sent."""
        self._provider.shutdown()

    def record(self, identity: SessionIdentity, event: Event, traced: SpanDetails) -> None:
        start = event.at if event.kind is EventKind.CALL else event.at - event.seconds
        parent = propagate.extract({name.decode("latin-1"): value.decode("latin-1") for name, value in traced.headers})
        name = f"{traced.operation} {event.model}".strip()
        span = self._tracer.start_span(name, parent, SpanKind.CLIENT, start_time=int(start * 1e9))
        if span.is_recording():
            attributes = _attributes(identity, event, traced)
            span.set_attributes({name: value for name, value in attributes.items() if value})
            span.set_status(StatusCode.ERROR if event.has_failed else StatusCode.UNSET)
        span.end(int((start + event.seconds) * 1e9))


def _attributes(
    identity: SessionIdentity, event: Event, traced: SpanDetails
) -> dict[str, str | float | list[str] | None]:
    upstream, outline = urlsplit(event.upstream), traced.outline
    provider = next((name for part, name in PROVIDERS.items() if part in upstream.netloc), traced.provider)
    return {
        "gen_ai.operation.name": traced.operation,
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": event.model,
        "gen_ai.request.max_tokens": traced.max_output_tokens,
        "gen_ai.request.stream": traced.is_streamed,
        "gen_ai.response.model": outline.model[:NAME_CHARACTERS],
        "gen_ai.response.id": outline.id[:NAME_CHARACTERS],
        "gen_ai.response.finish_reasons": [outline.finish_reason[:NAME_CHARACTERS]] if outline.finish_reason else None,
        "gen_ai.response.time_to_first_chunk": traced.first_chunk_seconds,
        "gen_ai.conversation.id": identity.name,
        "gen_ai.conversation.compacted": traced.is_compacted,
        "gen_ai.usage.input_tokens": event.prompt_tokens,
        "gen_ai.usage.output_tokens": event.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": event.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": event.written_tokens,
        "gen_ai.usage.reasoning.output_tokens": event.reasoning_tokens,
        "error.type": event.outcome or "unknown" if event.has_failed else None,
        "server.address": upstream.hostname,
        "server.port": upstream.port,
        "onward.kind": event.kind.value,
        "onward.action": event.action,
        "onward.history_tokens": event.history_tokens,
        "onward.view_tokens": event.view_tokens,
    }
