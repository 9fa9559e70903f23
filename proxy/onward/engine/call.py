"""A call that came over the wire."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from onward.adapters.base import Adapter, ReplyMetadata
from onward.adapters.request import Request
from onward.core.call import Call
from onward.core.conversation import Conversation
from onward.core.parse_cache import Reading
from onward.core.view import View
from onward.errors import StoreError
from onward.store.models import hash_names
from onward.store.session import Session
from onward.upstream.client import Target
from onward.upstream.headers import Headers
from onward.upstream.reply import InspectedReply


@dataclass(slots=True)
class HttpRequest:
    """A request as the client sent it."""

    adapter: Adapter
    path: str  # still percent-encoded
    query: str
    headers: Headers
    body: bytes
    decoded_body: bytes  # the body without its content encoding
    is_token_count: bool = False  # asks only for a token count
    received: float = field(default_factory=time.perf_counter)
    new_bytes: int = 0  # of `plain`, that Onward had not seen before


@dataclass(slots=True, eq=False, kw_only=True)
class ProxyCall(Call):
    """With whose it is and where it goes."""

    request: Request
    reading: Reading
    incoming: HttpRequest
    session: Session
    target: Target
    is_streamed: bool
    bank: str  # of memories; empty if it uses none
    warning: str = ""  # for X-Onward-Warning

    @property
    def conversation(self) -> Conversation:
        return self.session.conversation

    async def catch_up(self) -> bool:
        """With other processes, under the session's lock. False if the store cannot be read."""
        try:
            self.model_state.catch_up(await self.session.refresh(self.target.model_key))
        except StoreError:
            return False
        return True

    @property
    def fingerprint(self) -> str:
        """Names this history, as put to this model."""
        return hash_names(self.history.prefix_hash.hex(), self.model)


@dataclass(frozen=True, slots=True)
class SpanDetails:
    """What a span needs besides the event."""

    headers: Sequence[tuple[bytes, bytes]]
    provider: str
    operation: str
    outline: ReplyMetadata
    max_output_tokens: int | None = None
    is_streamed: bool = False
    is_compacted: bool = False
    first_chunk_seconds: float = 0.0


def traced(call: ProxyCall, outline: ReplyMetadata, cap: int | None) -> SpanDetails:
    dialect = call.request.adapter
    return SpanDetails(
        call.incoming.headers, dialect.otel_provider, dialect.otel_operation, outline, cap, call.is_streamed
    )


@dataclass(slots=True)
class Attempt:
    """At sending one view."""

    view: View  # as it was sent: the whole history, in a shadow or after a bug
    size: int  # of the body, in bytes
    reply: InspectedReply
    is_retry: bool = False
