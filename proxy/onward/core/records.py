"""The values that a session stores, besides checkpoints, summaries and usage samples.

The field names of `LearnedLimits`, `Backoff` and `HistoryRef`, the enums' values and the hash in `SessionIdentity` are
a stored format.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from onward.compaction.checkpoint import CheckpointRef, Summary
from onward.history.tokens import UsageSample

# How many of a session's newest checkpoints and summaries are loaded with its record.
MAX_CHECKPOINT_REFS = 5000
MAX_LOADED_SUMMARIES = 32
SESSION_KEY_CHARACTERS = 24


@dataclass(frozen=True, slots=True)
class SessionIdentity:
    """The name of a session, and whose session it is.

    Attributes:
        scope: A salted hash of the credential, which keeps one user's sessions apart from another's.
        name: The name by which the client knows the session.
        key: A hash of both, under which the session is stored.
    """

    scope: str
    name: str
    key: str = field(init=False)

    def __post_init__(self) -> None:
        qualified_name = f"{self.scope}/{self.name}".encode(errors="surrogatepass")
        object.__setattr__(self, "key", hashlib.sha256(qualified_name).hexdigest()[:SESSION_KEY_CHARACTERS])


@dataclass(frozen=True, slots=True)
class LearnedLimits:
    """What a provider's errors have shown of one model's limits.

    Attributes:
        total: A stated limit on prompt and reply together, in tokens.
        input: A stated limit on the prompt, in tokens.
        size: A stated limit on the request body, in bytes.
        expires: When the limits are forgotten, in seconds since the epoch.
        guessed: A limit on the prompt that no error stated.
        guessed_total: A limit on prompt and reply together that no error stated.
        model: The model's name, for display.
        upstream: The upstream's address, for display.
        guess_expires: When the guesses are forgotten, or None if they expire with the rest.
        agent: The name of an agent that has compacted its history by itself.
        agents_limit: The largest prompt that this agent sent before it did so.
        images: The most images that one request may hold.
    """

    total: int | None = None
    input: int | None = None
    size: int | None = None
    expires: float = 0.0
    guessed: int | None = None
    guessed_total: int | None = None
    model: str = ""
    upstream: str = ""
    guess_expires: float | None = None
    agent: str = ""
    agents_limit: int | None = None
    images: int | None = None


NO_LIMITS = LearnedLimits()


class FailureReason(StrEnum):
    """Why an attempt at a summary failed."""

    SIZE = "size"  # The prompt was too large, even in chunks.
    SCHEMA = "schema"  # The provider rejected the request's shape.
    AUTH = "auth"
    QUOTA = "quota"
    OTHER = "other"


class PauseReason(StrEnum):
    """Why no summary is being tried. The first five values are those of `FailureReason`."""

    SIZE = "size"
    SCHEMA = "schema"
    AUTH = "auth"
    QUOTA = "quota"
    OTHER = "other"
    REFUSED = "refused"  # The provider keeps refusing summary calls on this credential.
    SLOW = "slow"  # A summary held up a server that runs one call at a time.
    REWRITING = "rewriting"  # The client rewrites its history, so a summary would not match its later calls.


@dataclass(frozen=True, slots=True)
class Backoff:
    """A pause in summaries after a failure.

    Attributes:
        reason: Why the latest summary failed.
        failures: How many summaries have failed in a row.
        until: The number of the session's last call that the pause covers.
        model: The model of the call whose summary failed.
        credential: A salted hash of that call's credential.
        length: The length of that call's history.
        link: The prefix hash of that history.
    """

    reason: FailureReason
    failures: int
    until: int
    model: str
    credential: str
    length: int
    link: bytes


@dataclass(frozen=True, slots=True)
class HistoryRef:
    """Names a history by its length and its prefix hash, `link`."""

    length: int
    link: bytes


@dataclass(frozen=True, slots=True)
class SessionHeader:
    """The small part of a stored session that is read on every call.

    Attributes:
        revision: Changes whenever the session's record does, so the record need be loaded only then.
        calls: How many calls the session has had.
        usage_samples: The provider's counts of the session's latest views.
        limits: What has been learned about the call's model.
        forgotten_at: When a session of this name was last deleted.
    """

    revision: str = ""
    calls: int = 0
    usage_samples: Sequence[UsageSample] = ()
    limits: LearnedLimits | None = None
    forgotten_at: float | None = None


@dataclass(frozen=True, slots=True)
class SessionRecord:
    """The stored state of a session.

    Attributes:
        checkpoint_refs: Enough of each checkpoint to choose among them, oldest first.
        summaries: The newest summaries, oldest first.
        backoff: The current pause in summaries.
        supplied_state: Text that the client has stored through the API, to be shown in every handoff.
        pending_compaction: The focus of a compaction that was requested for the next call, or None if none was.
        restored_user_text: What the user said before the client compacted its own history.
        supplied_state_for: In a guessed session, the histories that `supplied_state` is meant for.
        pending_compaction_for: In a guessed session, the histories that `pending_compaction` is meant for.
    """

    checkpoint_refs: Sequence[CheckpointRef] = field(default_factory=list)
    summaries: Sequence[Summary] = field(default_factory=list)
    backoff: Backoff | None = None
    supplied_state: str = ""
    pending_compaction: str | None = None
    restored_user_text: Summary | None = None
    supplied_state_for: Sequence[HistoryRef] = ()
    pending_compaction_for: Sequence[HistoryRef] = ()
