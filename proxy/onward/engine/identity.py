"""Whose conversation a request belongs to. The hashes here are a stored format."""

from __future__ import annotations

import hashlib
import hmac
import re
from typing import NamedTuple

from cachetools import LRUCache

from onward.agents import ANY_AGENT
from onward.call import Incoming
from onward.conversation.message import Role
from onward.dialects.base import Dialect
from onward.dialects.envelope import Envelope
from onward.logs import log
from onward.settings import Settings
from onward.store.records import DERIVED
from onward.store.store import Store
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


def derived_session(dialect: Dialect, envelope: Envelope) -> str:
    """From the messages before the first reply, which every later call repeats."""
    digests = []
    for position in range(len(envelope.starts)):
        message = dialect.read(envelope.raw(position), len)
        if message.role is Role.ASSISTANT:
            break
        if message.role is not Role.SYSTEM:
            digests.append(message.digest)
    return _hashed(b"".join(digests))


def _hashed(data: bytes) -> str:
    return DERIVED + hashlib.sha256(data).hexdigest()[:16]
