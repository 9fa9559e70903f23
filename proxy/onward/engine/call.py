"""The forms that a call takes inside the proxy."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from onward.adapters.base import Adapter, ReplyMetadata
from onward.adapters.request import Request
from onward.core.call import Call
from onward.core.parse_cache import CachedRequest
from onward.core.session import Session
from onward.core.view import CallWarning, View
from onward.engine.stored.chains import Continuation
from onward.engine.stored.memory import ResponseMemory
from onward.limits.truncation import TruncationGuard
from onward.settings import Route
from onward.upstream.client import Target, Upstream
from onward.upstream.headers import Headers
from onward.upstream.reply import InspectedReply


@dataclass(slots=True)
class HttpRequest:
    """A request to a model as the client sent it, before its body is parsed.

    Attributes:
        adapter: The API that its path belongs to.
        path: The path, still percent-encoded.
        query: The query string.
        headers: The headers, with their names in lower case.
        body: The body as it arrived.
        decoded_body: The body without its content encoding. For a chain of responses, intake puts the whole history in.
        is_token_count: The client asks only for a token count.
        route: The route that the client's base URL names, if any. `path` is what follows the route's name.
        received_counter: The reading of the performance counter when the request arrived.
        new_bytes: How much of the decoded body Onward had not seen before. The parser fills this in.
    """

    adapter: Adapter
    path: str
    query: str
    headers: Headers
    body: bytes
    decoded_body: bytes
    is_token_count: bool = False
    route: Route | None = None
    received_counter: float = field(default_factory=time.perf_counter)
    new_bytes: int = 0


@dataclass(slots=True)
class SummaryAccess:
    """Where the summaries of a call's history are written, and with which key.

    Attributes:
        upstream: A separate upstream, or None for the call's own.
        api_key: A key of Onward's, or None for the client's own credential.
    """

    upstream: Upstream | None = None
    api_key: str | None = field(default=None, repr=False)


@dataclass(slots=True, eq=False, kw_only=True)
class ProxyCall(Call):
    """A call that was received over HTTP, with its session and its upstream target.

    Attributes:
        request: The parsed request, which a call in the proxy always has.
        cached: The request's entry in the session's parse cache.
        http: The request as it arrived.
        session: The session that the call belongs to.
        target: Where the call goes, and with which headers.
        summary_access: Where its summaries go.
        guard: Keeps Ollama from cutting the prompt.
        is_streamed: The client asked for a streamed reply.
        responses: The copies of what providers store for their clients.
        continuation: Set if the client sent only the end of `request`, and the provider holds the rest.
        warning: What the client should be told of its request.
        has_restored_text: The request holds the user's words from before the client's own compaction.
    """

    request: Request
    cached: CachedRequest
    http: HttpRequest
    session: Session
    target: Target
    summary_access: SummaryAccess
    guard: TruncationGuard
    is_streamed: bool
    responses: ResponseMemory
    continuation: Continuation | None = None
    warning: CallWarning | None = None
    has_restored_text: bool = False


@dataclass(slots=True)
class Attempt:
    """One request that was sent upstream for a call, with the beginning of its reply.

    Attributes:
        view: What was sent. In shadow mode and after a bug, that is the whole history.
        body_bytes: The size of the request body.
        reply: The reply, which has been read far enough to tell whether it is an error.
        is_repeated_error: The reply is an error of a kind for which the call has already been retried.
        has_averted_cut: The reply is a context error that Onward brought about, in place of a silent cut.
        was_cut: The prompt was known to be too long, and the server was left to cut it.
    """

    view: View
    body_bytes: int
    reply: InspectedReply
    is_repeated_error: bool = False
    has_averted_cut: bool = False
    was_cut: bool = False


@dataclass(frozen=True, slots=True)
class SpanDetails:
    """What a tracing span needs to know besides the call's event.

    Attributes:
        headers: The client's headers, which carry the parent span.
        provider: The API's provider, as OpenTelemetry names it.
        operation: The API's operation, as OpenTelemetry names it.
        metadata: The reply's id, model and finish reason.
        max_output_tokens: The request's output cap.
        is_streamed: The reply was streamed.
        is_compacted: The provider received something other than the client's own messages.
        first_chunk_seconds: How long a stream took to begin.
    """

    headers: Sequence[tuple[bytes, bytes]]
    provider: str
    operation: str
    metadata: ReplyMetadata
    max_output_tokens: int | None = None
    is_streamed: bool = False
    is_compacted: bool = False
    first_chunk_seconds: float = 0.0


def describe_span(call: ProxyCall, metadata: ReplyMetadata) -> SpanDetails:
    """Return the span details that a call shares with its summary calls."""
    adapter = call.request.adapter
    return SpanDetails(
        call.http.headers, adapter.otel_provider, adapter.otel_operation, metadata, is_streamed=call.is_streamed
    )
