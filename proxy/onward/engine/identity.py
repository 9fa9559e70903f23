"""Works out whose request this is, and which session it belongs to.

A request's scope is a salted hash of its credential, and keeps one user's sessions apart from another's. Within the
scope, a session is named by a header, or else by a hash of the opening messages. These hashes are a stored format.
"""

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
from onward.store.models import AUTO_NAME_PREFIX, SHADOW_SCOPE_PREFIX
from onward.store.sql_store import SqlStore
from onward.upstream.headers import Headers, find_credentials, find_gateway_credentials, get_header

# The scope of every request under the setting `scope = "shared"`.
SHARED_SCOPE = "shared"
# A longer session name is replaced by its hash.
MAX_NAME_CHARACTERS = 200
CREDENTIAL_HASH_CHARACTERS = 32
NAME_HASH_CHARACTERS = 16
MAX_WATCHED_THREADS = 4096

# The headers that name a session, in order of precedence.
SESSION_HEADERS = sorted(MERGED_PROFILE.session_headers, key=MERGED_PROFILE.session_headers.__getitem__)
_ANY_SESSION_HEADER = re.compile(rb"x-(?!parent-)[a-z0-9-]+-session-id")

# Fields and headers that say who is speaking, and go into a guessed name. Each must stay the same throughout a session,
# or the session would lose its checkpoints.
IDENTITY_FIELDS = (
    "user",
    "user_id",
    "safety_identifier",
    "prompt_cache_key",
    "session_id",
    "litellm_session_id",
    "conversation_id",
    "thread_id",
    "chat_id",
)
# The fields that may hold any of IDENTITY_FIELDS.
IDENTITY_CONTAINERS = ("metadata", "litellm_metadata", "labels", "requestMetadata")
_IDENTITY_HEADER = re.compile(rb"(?:[a-z0-9]+-){1,3}(?:user|customer|chat|conversation)-id|x-onward-memory")


class Sender(NamedTuple):
    """What a request's headers say of who sent it.

    Attributes:
        credential: A salted hash of the credential.
        scope: The scope under which the sender's sessions are kept.
        session_name: The session that the headers name, if any.
        is_guessed: The client chose no name. It sent none, or sent back a name that Onward had guessed.
    """

    credential: str
    scope: str
    session_name: str | None
    is_guessed: bool


class ScopeResolver:
    """Maps a request's credential to its scope."""

    def __init__(self, settings: Settings, store: SqlStore) -> None:
        self._settings = settings
        self._store = store

    def resolve(self, headers: Headers, query: str = "") -> tuple[str, str]:
        """Return the salted hash of a request's credential, and the scope that its sessions are kept under."""
        gateway_credentials = find_gateway_credentials(headers, self._settings.credential_headers)
        credentials = sorted({*find_credentials(headers, query), *gateway_credentials})
        credential = hash_credentials(self._store.salt, credentials)
        scope = SHARED_SCOPE if self._settings.scope == "shared" else credential
        if self._settings.shadow:
            scope = SHADOW_SCOPE_PREFIX + scope
        return credential, scope

    def identify_sender(self, http: HttpRequest) -> Sender:
        """Return who sent a request, and which session it names."""
        credential, scope = self.resolve(http.headers, http.query)
        name = read_session_name(http.headers)
        is_guessed = name is None
        if name and name.startswith(AUTO_NAME_PREFIX):
            # A name that was too long is hashed to the same form, but then no header holds the hash.
            is_guessed = any(value == name.encode() for _, value in http.headers)
        return Sender(credential, scope, name, is_guessed)


class CredentialWatcher:
    """Notices a thread that comes back with another credential, and so in another scope.

    That happens whenever a log-in's token is renewed, which is every few hours.
    """

    def __init__(self, settings: Settings) -> None:
        self._is_scoped_by_credential = settings.scope != "shared"
        self._credentials: LRUCache[str, str] = LRUCache(MAX_WATCHED_THREADS)

    def observe(self, thread_key: str, credential: str, has_replies: bool) -> bool:
        """Note a call's credential. If it has changed in the middle of a thread, log that and return True."""
        previous = self._credentials.get(thread_key, credential)
        self._credentials[thread_key] = credential
        if previous == credential or not (self._is_scoped_by_credential and has_replies):
            return False
        log.warning(
            "a session came back with another credential, so its earlier compactions are not reused. If a log-in token "
            "was renewed and this proxy serves only you, use `onward service install`, or set ONWARD_SCOPE=shared."
        )
        return True


def hash_credentials(salt: bytes, credentials: list[str]) -> str:
    """Return a hash of the credentials that cannot be tested against guesses without the store's salt."""
    return hmac.digest(salt, "\n".join(credentials).encode(), "sha256").hex()[:CREDENTIAL_HASH_CHARACTERS]


def read_session_name(headers: Headers) -> str | None:
    """Return the session that the headers name, if any. A name that is too long or not printable is hashed."""
    present = [name for name, value in headers if value]
    header = next((name for name in SESSION_HEADERS if name in present), None)
    if header is None:
        header = next(filter(_ANY_SESSION_HEADER.fullmatch, present), None)
    if header is None:
        return None
    name = get_header(headers, header)
    if len(name) > MAX_NAME_CHARACTERS or not name.isprintable():
        return _hash_to_name(name.encode())
    return name or None


def guess_session_names(adapter: Adapter, envelope: Envelope, previous: Request | None, headers: Headers) -> list[str]:
    """Return the name for a request that gives none, followed by any other names that earlier releases gave it.

    The name is a hash of who the request says is speaking, and of its messages up to the first reply to a user, which
    later calls repeat. `previous` is a request that has already parsed some of those messages.

    Earlier releases took no account of the speaker, and stopped at an assistant's greeting. The first release also
    hashed OpenAI's cache breakpoints, and stopped at a message from another agent. Sessions may be stored under those
    names.
    """
    opening = _read_opening(adapter, envelope, previous)
    before_greeting = list(takewhile(lambda message: message.role is not Role.ASSISTANT, opening))
    before_other_agent = takewhile(lambda message: not (message.continues_reply and message.speaker), before_greeting)
    hashed_values = (
        [*(message.digest for message in opening), _encode_speaker(envelope, headers)],
        [message.digest for message in before_greeting],
        [message.release1_digest or message.digest for message in before_other_agent],
    )
    return list(dict.fromkeys(_hash_to_name(b"".join(values)) for values in hashed_values))


def guess_stable_session_name(request: Request, headers: Headers) -> str | None:
    """Return the name for a request whose opening has volatile messages, or None if it has none that a name covers.

    The name is taken from the stable opening. A placeholder says nothing of who sent it, so the first reply is added.
    """
    history = request.history
    if all(found.message.role is Role.SYSTEM for found in request.volatile):
        return None
    opening = _read_opening(request.adapter, request.envelope, None)
    first_reply = next((start for start in history.step_starts if start >= len(opening)), len(history))
    in_opening = [found for found in request.volatile if found.index <= first_reply]
    if not in_opening:
        return None
    if any(found.has_placeholder for found in in_opening):
        opening += history.messages[first_reply : first_reply + 1]
    return _hash_to_name(
        b"".join([*(message.digest for message in opening), _encode_speaker(request.envelope, headers)])
    )


def _read_opening(adapter: Adapter, envelope: Envelope, previous: Request | None) -> list[Message]:
    """Return the messages before the first reply to a user, without system messages."""
    opening: list[Message] = []
    for position in range(len(envelope.starts)):
        if previous and position < envelope.shared_count:
            message = previous.message_at(position)
        else:
            message = adapter.read_message(envelope.raw_message(position), len)
        if message.role is Role.ASSISTANT and any(earlier.role is Role.USER for earlier in opening):
            break
        if message.role is not Role.SYSTEM:
            opening.append(message)
    return opening


def _encode_speaker(envelope: Envelope, headers: Headers) -> bytes:
    """Return the request's identity fields and headers in a canonical form, which is empty if it has none."""
    values = {name: envelope.field_value(name) for name in IDENTITY_FIELDS}
    for container_name in IDENTITY_CONTAINERS:
        if container := envelope.field_value(container_name):
            values |= {f"{container_name}.{name}": dig(container, name) for name in IDENTITY_FIELDS}
    values |= {name.decode(): value.decode("latin-1") for name, value in headers if _IDENTITY_HEADER.fullmatch(name)}
    texts = {name: str(value) for name, value in values.items() if isinstance(value, str | int) and value != ""}
    if not texts:
        return b""
    return json.dumps(texts, sort_keys=True).encode()


def _hash_to_name(data: bytes) -> str:
    return AUTO_NAME_PREFIX + hashlib.sha256(data).hexdigest()[:NAME_HASH_CHARACTERS]
