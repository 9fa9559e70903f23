"""Events and the store's other records, and how a record becomes text.

The encoding, the field names of `Event` and `HistoryPosition`, and the enums' values are all stored formats. A new
field needs a default, so that older records can still be read.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeVar

import msgspec

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit
from onward.core.records import LearnedLimits
from onward.history.message import Role
from onward.history.tokens import UsageSample
from onward.json_codec import decode_json, encode_ascii
from onward.store.backends.base import Statement
from onward.store.encryption import Cipher

T = TypeVar("T")

IN_MEMORY = ":memory:"  # The location of a store that writes nothing to disk.
AUTO_NAME_PREFIX = "auto-"  # This begins the name of a session that no client named.
SHADOW_SCOPE_PREFIX = "shadow-"  # This begins the scope of a session that was served under `--shadow`.
MAIN_ROLE = "main"  # The role of the thread that a session is about.
RELAYED_ROLE = "relayed"  # The role of calls that were relayed unread, and their session's name if they give none.
NAME_HASH_DIGITS = 32


def encode_record(record: Any) -> str:
    """Encode a record as ASCII JSON, which can hold the NULs and lone surrogates that a database would refuse."""
    return encode_ascii(msgspec.to_builtins(record))


def decode_record(text: str, kind: type[T]) -> T:
    """Reverse `encode_record`. Raises `ValueError` if the text is not a record of this kind."""
    try:
        return msgspec.convert(decode_json(text), kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a {kind.__name__}") from error


class _CheckpointLayout(msgspec.Struct):
    """The fields of a `Checkpoint` that decide what its view holds."""

    length: int
    link: bytes
    fold: int
    handoff: Handoff | None
    edits: dict[int, MessageEdit]


def decode_checkpoint_layout(text: str) -> Checkpoint:
    """Decode only the fields of a checkpoint that decide its view, skipping its long list of contents."""
    layout = decode_record(text, _CheckpointLayout)
    return Checkpoint(**msgspec.structs.asdict(layout))


def hash_names(*names: str) -> str:
    """Return a key of fixed size and plain characters for names that a client chose."""
    return hashlib.sha256(encode_ascii(names).encode()).hexdigest()[:NAME_HASH_DIGITS]


@dataclass(frozen=True, slots=True)
class SessionRow:
    """The part of a session that is read on every call. The rest is read only when `revision` has changed.

    Attributes:
        revision: A random value that changes whenever other processes must reload the session.
        calls: The number of calls so far, in all processes.
        baselines: The session's usage samples. They stay encoded, so that an unchanged value is not decoded again.
        limits: What errors have taught about the model that is being called.
        forgotten: The time at which a session of this name was last forgotten.
    """

    revision: str = ""
    calls: int = 0
    baselines: str = ""
    limits: LearnedLimits | None = None
    forgotten: float | None = None


class EventKind(StrEnum):
    """What an event records."""

    CALL = "call"
    SUMMARY_STARTED = "summary_started"
    SUMMARY = "summary"  # A summary has ended, well or badly.


class EventOutcome(StrEnum):
    """The outcomes that Onward itself gives an event.

    `Event.outcome` may also hold the kind of a provider's error, or the flaw that was found in a summary.
    """

    PENDING = ""  # No reply has arrived.
    OK = "ok"
    UPSTREAM = "upstream"  # The upstream could not be reached, or broke off.
    INCOMPLETE = "incomplete"  # A stream ended before its final event.
    MALFORMED = "malformed"  # A reply with status 200 was not in the API's format.
    DISCONNECTED = "disconnected"  # The client hung up.
    UNANSWERED = "unanswered"  # The client hung up before any content. This is stored as `Event.unanswered`.
    CANCELLED = "cancelled"  # The summary was no longer wanted.
    UNNEEDED = "unneeded"  # The user asked for a summary of a history that turned out to be no longer than its summary.
    INTERRUPTED = "interrupted"  # The process that served the call is gone.


_HARMLESS_OUTCOMES = frozenset(
    {EventOutcome.OK, EventOutcome.DISCONNECTED, EventOutcome.CANCELLED, EventOutcome.UNNEEDED}
)


@dataclass(frozen=True, slots=True)
class VolatileRef:
    """Identifies a `VolatileMessage`, whose fields it repeats, without its text. `digest` is in hexadecimal."""

    index: int
    role: Role
    digest: str
    has_placeholder: bool


@dataclass(frozen=True, slots=True)
class HistoryPosition:
    """Identifies the history that a call sent.

    Attributes:
        length: The number of messages.
        link: The history's prefix hash. For a client that masks old tool results, this leaves those results out.
        follows: The `link` of the call before this call, as far as that can be told.
        is_guessed: Whether the client named no session.
        exact: The prefix hash with every tool result included.
        prompt: A digest of the system prompt.
        volatile: The messages that the call had besides its history.
    """

    length: int
    link: bytes
    follows: bytes
    is_guessed: bool
    exact: bytes
    prompt: str
    volatile: tuple[VolatileRef, ...] = ()


class Event(msgspec.Struct, omit_defaults=True):
    """The record of one call or summary: what Onward decided, and how it went.

    Only `message` can hold a user's text. A field that does not apply is zero or empty.
    """

    kind: EventKind
    at: float  # When it began, in Unix seconds.
    model: str = ""
    dialect: str = ""  # The adapter's name.

    # What Onward did, and the result.
    action: str = ""  # As in the header X-Onward-Action.
    trigger: str = ""  # Why this call made a new checkpoint, if it did.
    checkpoint: str = ""  # The id of the checkpoint that the view was built on.
    outcome: str = ""  # See `EventOutcome`.
    status: int = 0  # The HTTP status.
    warning: str = ""  # As in the header X-Onward-Warning.
    suppressed: str = ""  # Why no summary could be tried.
    shadow: bool = False
    restored: bool = False  # Whether the user's words from before the client's own compaction were put back.

    # Where a pause in summaries comes from, if it holds for all of the model's sessions.
    paused_at: float = 0.0
    paused_until: float = 0.0  # This is 0 if only a restart ends the pause.
    paused_by: str = ""  # The key of the session whose summary began it.

    # Limits and sizes, in tokens by Onward's estimate.
    window: int = 0
    budget: int = 0
    is_clients_budget: bool = False  # Whether `budget` is the size at which the agent would compact by itself.
    client_limit: int = 0  # The prompt size at which the agent would compact by itself, or 0 if that is not known.
    history_tokens: int = 0
    tokens_before: int = 0  # The view's size before this call's checkpoint.
    view_tokens: int = 0

    # Effort and time.
    summary_characters: int = 0
    form: str = ""  # The form in which the summariser got the history.
    attempts: int = 0  # The number of requests that were sent upstream.
    seconds: float = 0.0  # The total time.
    added_seconds: float = 0.0  # The time spent in Onward before forwarding, waiting included.
    waited_seconds: float = 0.0  # The time spent waiting for a summary.

    # Usage, as the provider reported it. See `Usage`.
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    written_tokens: int = 0
    written_long_tokens: int = 0
    reasoning_tokens: int = 0
    service_tier: str = ""
    stated_dollars: float | None = None

    # What else it takes to price the call.
    upstream: str = ""  # The scheme, host and port. It is empty in format 1, which recorded no cache writes.
    cache_seconds: int | None = None  # The cache lifetime that the request asked for.
    policy: str = ""
    fixed_tokens: int = 0  # The size of the system prompt and the tools.
    scale: float = 1.0  # The provider's token count divided by Onward's.

    fallback: str = ""  # What was sent after the provider refused a view: the value of a `FallbackKind`.
    agent: str = ""
    conversation: str = ""  # The id of the thread within its session.
    role: str = ""  # The role of that thread.
    unmanaged: str = ""  # A name for the API, if the call could only be relayed.
    unanswered: bool = False  # Whether the client hung up before the provider had sent any content.
    cause: str = ""  # Why a summary failed, or why the one that began such a pause did, in Onward's own words.
    message: str = ""  # The provider's words about a failure.
    position: HistoryPosition | None = None  # The HTTP API never shows this.

    @property
    def actions(self) -> list[str]:
        """The separate actions in `action`."""
        return self.action.split(",")

    @property
    def has_failed(self) -> bool:
        """Whether the call or summary failed. Every count and report of failures uses this definition.

        A client that hangs up during a reply has got its answer, so that is no failure, though hanging up before any
        answer is. A summary that is not wanted or needed has not failed either.
        """
        if self.unanswered:
            return True
        return self.kind is not EventKind.SUMMARY_STARTED and self.outcome not in _HARMLESS_OUTCOMES

    @property
    def failure(self) -> str | None:
        """The outcome that describes the failure, or None if nothing failed."""
        if self.unanswered:
            return EventOutcome.UNANSWERED.value
        if self.has_failed:
            return self.outcome
        return None

    @property
    def was_accepted(self) -> bool:
        """Whether a model took the call without an error, even if its reply broke off or the client hung up."""
        return self.outcome in (EventOutcome.OK, EventOutcome.DISCONNECTED, EventOutcome.INCOMPLETE)

    @property
    def usage(self) -> Usage:
        """The usage that the provider reported."""
        return Usage(
            prompt=self.prompt_tokens,
            cached=self.cached_tokens,
            output=self.output_tokens,
            written=self.written_tokens,
            written_long=self.written_long_tokens,
            reasoning=self.reasoning_tokens,
            tier=self.service_tier,
            dollars=self.stated_dollars,
        )

    def set_usage(self, usage: Usage) -> None:
        """Record the usage that the provider reported."""
        self.prompt_tokens = usage.prompt
        self.cached_tokens = usage.cached
        self.output_tokens = usage.output
        self.written_tokens = usage.written
        self.written_long_tokens = usage.written_long
        self.reasoning_tokens = usage.reasoning
        self.service_tier = usage.tier
        self.stated_dollars = usage.dollars


def encrypt_event(event: Event, session_key: str, cipher: Cipher) -> Event:
    """Return the event with its `message` encrypted. The other fields stay readable without the key."""
    return _transform_message(event, session_key, cipher.encrypt)


def decrypt_event(event: Event, session_key: str, cipher: Cipher) -> Event:
    """Reverse `encrypt_event`. Raises `ValueError` if the message cannot be decrypted."""
    return _transform_message(event, session_key, cipher.decrypt)


def _transform_message(event: Event, session_key: str, transform: Callable[..., str]) -> Event:
    if not event.message:
        return event
    message = transform(event.message, "message", session_key, repr(float(event.at)))
    return msgspec.structs.replace(event, message=message)


@dataclass(slots=True)
class PendingWrites:
    """One session's writes that can wait for the next batch.

    Attributes:
        calls: The number of calls to add to the session's count.
        baselines: The usage samples that replace the stored samples, if they have changed.
        answered_fingerprints: The fingerprints of histories that the provider has answered.
        events: The events of calls and summaries, in order.
        begun_calls: The calls that have begun and not yet ended, by their start time.
        ended_call_times: The start times of calls that an earlier batch stored as unfinished, and that have now ended.
        tasks: The start of each thread's first request, by thread id.
        text_statements: Statements that store the user's messages and the message archive.
    """

    calls: int = 0
    baselines: list[UsageSample] | None = None
    answered_fingerprints: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    begun_calls: dict[float, Event] = field(default_factory=dict)
    ended_call_times: list[float] = field(default_factory=list)
    tasks: dict[str, str] = field(default_factory=dict)
    text_statements: list[Statement] = field(default_factory=list)
