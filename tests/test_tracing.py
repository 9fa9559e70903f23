"""Spans, as an OTLP receiver gets them over HTTP and over gRPC."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from tests.support.client import send
from tests.support.provider import MODEL
from tests.support.proxy import COMPACT_NOW, TASK, error_response, new_conversation, when

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = "00f067aa0ba902b7"


class Receiver(otlp_grpc.TraceServiceServicer):
    def __init__(self):
        self.batches = []

    def Export(self, request, context):
        self.batches += request.resource_spans
        return otlp.ExportTraceServiceResponse()

    async def post(self, request):
        answer = self.Export(otlp.ExportTraceServiceRequest.FromString(await request.read()), None)
        return web.Response(body=answer.SerializeToString(), content_type="application/x-protobuf")


@pytest.fixture(params=["http/protobuf", "grpc"])
async def receiver(request):
    receiver = Receiver()
    app = web.Application()
    app.router.add_post("/v1/traces", receiver.post)
    with ThreadPoolExecutor(1) as threads:
        by_grpc = grpc.server(threads)
        otlp_grpc.add_TraceServiceServicer_to_server(receiver, by_grpc)
        port = by_grpc.add_insecure_port("127.0.0.1:0")
        by_grpc.start()
        async with Server(app) as by_http:
            url = f"http://127.0.0.1:{port if request.param == 'grpc' else by_http.port}"
            receiver.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_PROTOCOL": request.param}
            yield receiver
        by_grpc.stop(None).wait()


def attributes(holder):
    return {
        attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value")) for attribute in holder.attributes
    }


async def test_calls_and_summaries_are_spans_in_the_callers_trace_without_content(start_onward, provider, receiver):
    onward = await start_onward("--context-window", provider.window, env=receiver.env | {"OTEL_SERVICE_NAME": "edge"})
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "x-session-id": "s"}
    await send(
        onward.root, new_conversation(12), headers | COMPACT_NOW, stream=True, stream_options={"include_usage": True}
    )
    sent = provider.views[-1].tokens
    await send(onward.root, new_conversation(task="Unsampled."), {"traceparent": f"00-{TRACE}-{PARENT}-00"})
    provider.intercept = when(lambda seen: True, lambda _: error_response(f"Not allowed: {TASK}", 401))
    await send(onward.root, new_conversation(api="messages"), headers)
    await onward.stop()

    spans = [span for batch in receiver.batches for scope in batch.scope_spans for span in scope.spans]
    assert [(span.name, span.trace_id.hex(), span.parent_span_id.hex()) for span in spans] == [
        (f"chat {MODEL}", TRACE, PARENT)
    ] * 3
    summary, call, failed = map(attributes, spans)
    assert (summary["onward.kind"], summary["gen_ai.usage.output_tokens"] > 0) == ("summary", True)
    assert (call["gen_ai.usage.input_tokens"], call["gen_ai.conversation.compacted"]) == (sent, True)
    assert (call["gen_ai.conversation.id"], call["gen_ai.response.model"]) == ("s", MODEL)
    assert call["gen_ai.response.finish_reasons"].values[0].string_value == "stop"
    assert (failed["error.type"], failed["gen_ai.provider.name"], spans[2].status.code) == ("auth", "anthropic", 2)
    assert spans[1].start_time_unix_nano <= spans[0].start_time_unix_nano < spans[1].end_time_unix_nano
    assert attributes(receiver.batches[0].resource)["service.name"] == "edge" and "billing" not in str(receiver.batches)


async def test_variables_that_the_sdk_refuses_cost_only_the_traces(start_onward):
    onward = await start_onward(env={"OTEL_TRACES_EXPORTER": "console", "OTEL_PROPAGATORS": "not-installed"})
    assert (await send(onward.root, new_conversation())).ok and "no traces are sent" in onward.log


def test_without_the_variables_none_of_it_is_imported():
    check = (
        "import sys, onward.cli.commands.serve; sys.exit(any(name.startswith('opentelemetry') for name in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
