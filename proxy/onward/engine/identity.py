"""Whose conversation a request belongs to. The hashes here are a stored format."""

from __future__ import annotations

import hashlib
import hmac
import json
import re
from itertools import takewhile
from typing import NamedTuple

from cachetools import LRUCache

from onward.adapters.base import Adapter
from onward.adapters.envelope import Envelope
from onward.adapters.request import Request
from onward.agents import MERGED_PROFILE
from onward.engine.call import HttpRequest
from onward.history.message import Message, Role
from onward.json_codec import dig
from onward.logs import log
from onward.settings import Settings
from onward.store.models import AUTO_NAME_PREFIX
from onward.store.sql_store import SqlStore
from onward.upstream.headers import Headers, find_credentials, find_gateway_credentials, get_header

SHARED = "shared"
NAME_CHARACTERS = 200
TOKEN_CHANGED = "token-changed"
WATCHED = 4096  # conversations
SESSION_HEADERS = sorted(MERGED_PROFILE.session_headers, key=MERGED_PROFILE.session_headers.__getitem__)
_ANY_SESSION_HEADER = re.compile(rb"x-(?!parent-)[a-z0-9-]+-session-id")
# Each stays the same throughout a conversation. One that changed from call to call would part it from its checkpoints.
IDENTITY_FIELDS = (
    *("user", "user_id", "safety_identifier", "prompt_cache_key"),
    *("session_id", "litellm_session_id", "conversation_id", "thread_id", "chat_id"),
)
IDENTITY_HOLDERS = ("metadata", "litellm_metadata", "labels")
_IDENTITY_HEADER = re.compile(rb"(?:[a-z0-9]+-){1,3}(?:user|customer|chat|conversation)-id|x-onward-memory")


class Sender(NamedTuple):
    """What a request's headers say of who sent it."""

    credential: str  # a salted hash
    scope: str
    session: str | None  # None if it names none
    is_literal: bool = True  # False for a name that had to be hashed

    @property
    def is_guessed(self) -> bool:
        """A client that sends a guessed name back has still named nothing itself."""
        return self.session is None or (self.session.startswith(AUTO_NAME_PREFIX) and self.is_literal)


class ScopeResolver:
    """A scope is what keeps one user's sessions apart from another's."""

    def __init__(self, settings: Settings, store: SqlStore) -> None:
        self._settings, self._store = settings, store

    def resolve(self, headers: Headers, query: str = "") -> tuple[str, str]:
        """The salted hash of a request's credential, and the scope that its state is kept under."""
        others = find_gateway_credentials(headers, self._settings.credential_headers)
        credential = credential_hash(self._store.salt, sorted({*find_credentials(headers, query), *others}))
        scope = SHARED if self._settings.scope == "shared" else credential
        return credential, f"shadow-{scope}" if self._settings.shadow else scope

    def sender(self, incoming: HttpRequest) -> Sender:
        name = read_session_name(incoming.headers)
        is_literal = not (name and name.startswith(AUTO_NAME_PREFIX)) or any(
            each[1] == name.encode() for each in incoming.headers
        )
        return Sender(*self.resolve(incoming.headers, incoming.query), name, is_literal)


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


def read_session_name(headers: Headers) -> str | None:
    present = [name for name, value in headers if value]
    known = next((name for name in SESSION_HEADERS if name in present), None)
    known = known or next(filter(_ANY_SESSION_HEADER.fullmatch, present), None)
    name = get_header(headers, known) if known else ""
    if len(name) > NAME_CHARACTERS or not name.isprintable():
        return _hashed(name.encode())
    return name or None


def guessed_names(dialect: Adapter, envelope: Envelope, earlier: Request | None, headers: Headers) -> list[str]:
    """From whom a request says that it is, and its messages up to the first reply to a user, which later calls repeat.

    `earlier` has read some of those already. Any further names are those that earlier releases gave. They took no
    account of identity, and stopped at a greeting; the first also hashed OpenAI's cache marks, and stopped at a message
    from another agent.
    """
    opening = list[Message]()
    for at in range(len(envelope.starts)):
        each = (
            earlier.message_at(at)
            if earlier and at < envelope.shared_count
            else dialect.read_message(envelope.raw_message(at), len)
        )
        if each.role is Role.ASSISTANT and any(before.role is Role.USER for before in opening):
            break
        opening += [] if each.role is Role.SYSTEM else [each]
    second = list(takewhile(lambda each: each.role is not Role.ASSISTANT, opening))
    first = [
        each.release1_digest or each.digest
        for each in takewhile(lambda m: not (m.continues_reply and m.speaker), second)
    ]
    ways = ([*(each.digest for each in opening), _identity(envelope, headers)], [each.digest for each in second], first)
    return list(dict.fromkeys(_hashed(b"".join(each)) for each in ways))


def _identity(envelope: Envelope, headers: Headers) -> bytes:
    """Empty if it gives none."""
    given = {name: envelope.field_value(name) for name in IDENTITY_FIELDS}
    for holder in IDENTITY_HOLDERS:
        if within := envelope.field_value(holder):
            given |= {f"{holder}.{name}": dig(within, name) for name in IDENTITY_FIELDS}
    given |= {name.decode(): value.decode("latin-1") for name, value in headers if _IDENTITY_HEADER.fullmatch(name)}
    said = {name: str(value) for name, value in given.items() if isinstance(value, str | int) and value != ""}
    return json.dumps(said, sort_keys=True).encode() if said else b""


def _hashed(data: bytes) -> str:
    return AUTO_NAME_PREFIX + hashlib.sha256(data).hexdigest()[:16]
