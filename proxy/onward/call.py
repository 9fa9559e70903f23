"""What a client asked: the first of the frozen values that a call passes through."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from onward.agents.profile import Profile
from onward.agents.recognition import Purpose
from onward.conversation.history import History
from onward.conversation.message import Count
from onward.conversation.secrets import redact
from onward.conversation.steps import first_words
from onward.dialects.base import Dialect
from onward.dialects.request import Request
from onward.store.session import Session
from onward.store.store import subject_of
from onward.upstream.client import Target
from onward.upstream.headers import Headers

TASK_CHARACTERS = 200  # enough to recognise it in a list


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Conversation:
    """One of a session's: the main one, a sub-agent's, or a side call's."""

    id: str
    purpose: Purpose = Purpose.MAIN
    is_compaction: bool = False  # a side call in which the agent asks for its own summary


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """A request that Onward has read: whose it is, what it holds and where it goes."""

    incoming: Incoming
    request: Request
    profile: Profile
    count: Count
    session: Session
    target: Target
    credential: str  # a salted hash
    cap: int | None  # on output tokens
    focus: str | None  # not None: the client asks for a compaction now, and for a summary that dwells on this
    bank: str  # of memories; empty if it uses none
    is_shadow: bool  # a view is planned and reported, but the client's own request is sent
    policy: str
    conversation: Conversation
    client_limit: Callable[[int | None], int | None]  # from the model's window, where the agent compacts by itself
    warning: str = ""  # for X-Onward-Warning

    @property
    def history(self) -> History:
        return self.request.history

    @property
    def task(self) -> str:
        """How the user's first request opens."""
        return redact(first_words(self.history, self.profile)[: 10 * TASK_CHARACTERS])[:TASK_CHARACTERS]

    @property
    def counting(self) -> bool:
        return self.incoming.counting

    @property
    def fingerprint(self) -> str:
        """Names this history, as put to this model."""
        return subject_of(self.history.link.hex(), self.target.model)
