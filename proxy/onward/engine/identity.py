"""Whose conversation a request belongs to. The hashes here are a stored format."""

from __future__ import annotations

import hashlib
import hmac
import re
from itertools import takewhile
from typing import NamedTuple

from cachetools import LRUCache

from onward.agents import ANY_AGENT
from onward.dialects.base import Dialect
from onward.dialects.envelope import Envelope
from onward.dialects.request import Request
from onward.live import Incoming
from onward.logs import log
from onward.settings import Settings
from onward.store.records import DERIVED
from onward.store.store import Store
from onward.transcript.message import Role
from onward.upstream import headers as header
from onward.upstream.headers import Headers

SHARED = "shared"
NAME_CHARACTERS = 200
TOKEN_CHANGED = "token-changed"
WATCHED = 4096  # conversations
SESSION_HEADERS = sorted(ANY_AGENT.session_headers, key=ANY_AGENT.session_headers.__getitem__)
_ANY_SESSION_HEADER = re.compile(rb"x-(?!parent-)[a-z0-9-]+-session-id")


class Sender(NamedTuple):
    """What a request's headers say of who sent it."""

    credential: str  # a salted hash
    scope: str
    session: str | None  # None if it names none


class Scopes:
    """A scope is what keeps one user's sessions apart from another's."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store

    def of(self, headers: Headers, query: str = "") -> tuple[str, str]:
        """The salted hash of a request's credential, and the scope that its state is kept under."""
        others = header.gateway_credentials(headers, self._settings.credential_headers)
        credential = credential_hash(self._store.salt, sorted({*header.credentials(headers, query), *others}))
        scope = SHARED if self._settings.scope == "shared" else credential
        return credential, f"shadow-{scope}" if self._settings.shadow else scope

    def sender(self, incoming: Incoming) -> Sender:
        return Sender(*self.of(incoming.headers, incoming.query), named_session(incoming.headers))


class TokenWatch:
    """A log-in's token is renewed every few hours, and each new one would begin a scope of its own."""

    def __init__(self, settings: Settings) -> None:
        self._matters = settings.scope != "shared"
        self._seen: LRUCache[str, str] = LRUCache(WATCHED)

    def has_changed(self, conversation: str, credential: str, is_under_way: bool) -> bool:
        before, self._seen[conversation] = self._seen.get(conversation, credential), credential
        if has_changed := self._matters and is_under_way and before != credential:
            log.warning(
                "a session came back with another credential, and starts afresh. If this is one user's log-in, "
                'set scope = "shared" (ONWARD_SCOPE=shared).'
            )
        return has_changed


def credential_hash(salt: bytes, credentials: list[str]) -> str:
    return hmac.digest(salt, "\n".join(credentials).encode(), "sha256").hex()[:32]


def named_session(headers: Headers) -> str | None:
    present = [name for name, value in headers if value]
    known = next((name for name in SESSION_HEADERS if name in present), None)
    known = known or next(filter(_ANY_SESSION_HEADER.fullmatch, present), None)
    name = header.get(headers, known) if known else ""
    if len(name) > NAME_CHARACTERS or not name.isprintable():
        return _hashed(name.encode())
    return name or None


def guessed_names(dialect: Dialect, envelope: Envelope, earlier: Request | None) -> list[str]:
    """From the messages before the first reply, which every later call repeats. `earlier` has read some already.

    A second name is the one that the first release gave, where that differs: it hashed OpenAI's cache marks too, and
    ended the opening at a message from another agent. That name serves for as long as the store holds it.
    """
    messages = (
        earlier.message(at) if earlier and at < envelope.shared else dialect.read(envelope.raw(at), len)
        for at in range(len(envelope.starts))
    )
    before_reply = takewhile(lambda each: each.role is not Role.ASSISTANT, messages)
    opening = [each for each in before_reply if each.role is not Role.SYSTEM]
    former = [each.former_digest or each.digest for each in takewhile(lambda m: not (m.joins and m.speaker), opening)]
    digests = [each.digest for each in opening]
    return [_hashed(b"".join(each)) for each in ([digests, former] if former and former != digests else [digests])]


def _hashed(data: bytes) -> str:
    return DERIVED + hashlib.sha256(data).hexdigest()[:16]
