"""What the store holds besides checkpoints, and how a record becomes text. All of it is a stored format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, TypeVar

import msgspec

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Checkpoint, Handoff, MessageEdit
from onward.core.records import LearnedLimits
from onward.history.tokens import UsageSample
from onward.store.backends.base import Statement
from onward.store.explanations import explain_outcome

T = TypeVar("T")
IN_MEMORY = ":memory:"  # as the place of a store
INTERRUPTED = "interrupted"  # the outcome of a call whose process is gone
AUTO_NAME_PREFIX = "auto-"  # opens a session name that no client gave
RELAYED_ROLE = "relayed"  # the role of unread calls, and the session of those that name none
MAIN_ROLE = "main"  # the role of the conversation that a session is about


def encode_record(record: Any) -> str:
    """ASCII JSON, which holds the NULs and half surrogate pairs that a database's text would refuse."""
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":"))


def decode_record(text: str, kind: type[T]) -> T:
    """Raises ValueError."""
    try:
        return msgspec.convert(json.loads(text), kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a {kind.__name__}") from error


class _Shown(msgspec.Struct):
    length: int
    link: bytes
    fold: int
    handoff: Handoff | None
    edits: dict[int, MessageEdit]


def decode_shown(text: str) -> Checkpoint:
    """Far quicker than `decode`, since it skips the list of contents. Raises ValueError."""
    try:
        return Checkpoint(**msgspec.structs.asdict(msgspec.json.decode(text, type=_Shown)))
    except msgspec.DecodeError:  # as for half a surrogate pair
        return decode_record(text, Checkpoint)


@dataclass(frozen=True, slots=True)
class SessionRow:
    """What is read on every call. The rest of a session is read only when `revision` has changed."""

    revision: str = ""
    calls: int = 0
    baselines: str = ""  # encoded, so that an unchanged value is not decoded again
    limits: LearnedLimits | None = None
    forgotten: float | None = None  # when a session of this name was last forgotten


class EventKind(StrEnum):
    CALL = "call"
    SUMMARY_STARTED = "summary_started"
    SUMMARY = "summary"


@dataclass(frozen=True, slots=True)
class HistoryPosition:
    """Which history a call sent."""

    length: int
    link: bytes
    follows: bytes  # the link of the call before it, as far as that can be told
    is_guessed: bool  # its client named no session
    exact: bytes  # its link with all that tools gave back, which `link` may leave out
    prompt: str  # a digest of its system prompt


class Event(msgspec.Struct, omit_defaults=True):
    """One decision and how it went. Only `message` can hold conversation text."""

    kind: EventKind
    at: float
    model: str = ""
    dialect: str = ""
    action: str = ""  # as in X-Onward-Action
    trigger: str = ""
    checkpoint: str = ""
    outcome: str = ""  # "ok", or what went wrong
    status: int = 0
    warning: str = ""  # as in X-Onward-Warning
    suppressed: str = ""  # why no summary may be tried
    shadow: bool = False
    window: int = 0
    budget: int = 0
    is_clients_budget: bool = False  # that is where the agent would compact by itself
    client_limit: int = 0  # the prompt size at which the agent would compact by itself; 0 if it is not known to
    history_tokens: int = 0
    tokens_before: int = 0  # the view before this call's checkpoint
    view_tokens: int = 0
    summary_characters: int = 0
    form: str = ""  # of the summariser's input
    attempts: int = 0  # requests sent upstream
    seconds: float = 0.0  # in all
    added_seconds: float = 0.0  # spent in Onward before forwarding, waiting included
    waited_seconds: float = 0.0  # for a summary
    prompt_tokens: int = 0  # this and the next four are as the provider reported them; those above are estimates
    cached_tokens: int = 0
    output_tokens: int = 0
    written_tokens: int = 0
    written_long_tokens: int = 0
    reasoning_tokens: int = 0  # of the output
    service_tier: str = ""
    stated_dollars: float | None = None  # the cost that the reply gave
    upstream: str = ""  # its scheme, host and port; empty in format 1, which recorded no cache writes
    cache_seconds: int | None = None  # the lifetime that the request asked for
    policy: str = ""
    fixed_tokens: int = 0  # of the system prompt and the tools
    scale: float = 1.0  # the provider's count over ours
    fallback: str = ""  # what was sent after the provider refused a view: "original", "handoff" or "unsigned"
    agent: str = ""
    conversation: str = ""  # tells those of one session apart
    role: str = ""  # of that conversation
    unmanaged: str = ""  # a name for the API of a call to a model that could only be relayed
    unanswered: bool = False  # the client hung up while the provider had sent no content
    cause: str = ""  # of a summary's failure, in Onward's own words
    message: str = ""  # the provider's words about a failure
    position: HistoryPosition | None = None  # never shown

    @property
    def actions(self) -> list[str]:
        return self.action.split(",")

    @property
    def has_failed(self) -> bool:
        """A client that hangs up on a reply is no failure, and nor is a summary that is no longer wanted."""
        is_fine = self.kind is EventKind.SUMMARY_STARTED or self.outcome in ("ok", "disconnected", "cancelled")
        return self.unanswered or not is_fine

    @property
    def failure(self) -> str | None:
        """The outcome, if it has failed."""
        if not self.has_failed:
            return None
        return "unanswered" if self.unanswered else self.outcome

    @property
    def usage(self) -> Usage:
        written = self.written_tokens, self.written_long_tokens
        counts = self.prompt_tokens, self.cached_tokens, self.output_tokens, *written
        return Usage(*counts, reasoning=self.reasoning_tokens, tier=self.service_tier, dollars=self.stated_dollars)

    def set_usage(self, usage: Usage) -> None:
        self.prompt_tokens, self.cached_tokens, self.output_tokens = usage.prompt, usage.cached, usage.output
        self.written_tokens, self.written_long_tokens = usage.written, usage.written_long
        self.reasoning_tokens, self.service_tier, self.stated_dollars = usage.reasoning, usage.tier, usage.dollars


def shown(event: Event, *, with_text: bool = False) -> dict[str, Any]:
    """As the API gives it."""
    message = event.message if with_text else ""
    fields = {name: value for name, value in msgspec.structs.asdict(event).items() if name != "position"}
    fields["explanation"] = "" if event.failure is None else explain_outcome(event.failure)
    return {**fields, "kind": event.kind.value, "failed": event.has_failed, "message": message}


def with_message(event: Event, session: str, change: Callable[..., str]) -> Event:
    """With its one text sealed or opened by `change`."""
    if not event.message:
        return event
    return msgspec.structs.replace(event, message=change(event.message, "message", session, repr(float(event.at))))


@dataclass(slots=True)
class PendingWrites:
    """One session's writes that can wait for the next batch."""

    calls: int = 0
    baselines: list[UsageSample] | None = None
    answered_fingerprints: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    begun: dict[float, Event] = field(default_factory=dict)  # calls that have not ended, by their time
    ended: list[float] = field(default_factory=list)  # the times of calls that an earlier batch had as begun
    tasks: dict[str, str] = field(default_factory=dict)  # by conversation
    text_statements: list[Statement] = field(default_factory=list)  # that store words and messages


_NAMES = json.JSONEncoder(separators=(",", ":"))


def hash_names(*names: str) -> str:
    """A key of fixed size and plain letters, for names that a client chose."""
    return hashlib.sha256(_NAMES.encode(names).encode()).hexdigest()[:32]
