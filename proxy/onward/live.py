"""A call that came over the wire."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from onward.core.call import Call
from onward.core.conversation import Conversation
from onward.core.readings import Reading
from onward.core.view import View
from onward.dialects.base import Dialect, Outline
from onward.dialects.request import Request
from onward.store.database import StoreError
from onward.store.session import Session
from onward.store.store import subject_of
from onward.upstream.client import Target
from onward.upstream.headers import Headers
from onward.upstream.reply import ReadReply


@dataclass(slots=True)
class Incoming:
    """A request as the client sent it."""

    dialect: Dialect
    path: str  # still percent-encoded
    query: str
    headers: Headers
    body: bytes
    plain: bytes  # the body without its content encoding
    counting: bool = False  # asks only for a token count
    received: float = field(default_factory=time.perf_counter)
    new_bytes: int = 0  # of `plain`, that Onward had not seen before


@dataclass(slots=True, eq=False, kw_only=True)
class LiveCall(Call):
    """With whose it is and where it goes."""

    request: Request
    reading: Reading
    incoming: Incoming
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
            self.known.catch_up(await self.session.refresh(self.target.subject))
        except StoreError:
            return False
        return True

    @property
    def fingerprint(self) -> str:
        """Names this history, as put to this model."""
        return subject_of(self.history.link.hex(), self.model)


@dataclass(frozen=True, slots=True)
class Traced:
    """What a span needs besides the event."""

    headers: Sequence[tuple[bytes, bytes]]
    provider: str
    operation: str
    outline: Outline
    cap: int | None = None
    is_streamed: bool = False
    is_compacted: bool = False
    first_chunk_seconds: float = 0.0


def traced(call: LiveCall, outline: Outline, cap: int | None) -> Traced:
    dialect = call.request.dialect
    return Traced(call.incoming.headers, dialect.provider, dialect.operation, outline, cap, call.is_streamed)


@dataclass(slots=True)
class Attempt:
    """At sending one view."""

    view: View  # as it was sent: the whole history, in a shadow or after a bug
    size: int  # of the body, in bytes
    reply: ReadReply
    is_retry: bool = False
