"""What a conversation keeps beyond one process, besides checkpoints and baselines. All of it is a stored format."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from onward.compaction.checkpoint import CheckpointRef, Summary

MAX_CHECKPOINT_REFS, MAX_LOADED_SUMMARIES = 5000, 32  # the newest of a conversation that are considered


@dataclass(frozen=True, slots=True)
class LearnedLimits:
    """What errors have shown of one model's limits."""

    total: int | None = None
    input: int | None = None
    size: int | None = None  # bytes
    expires: float = 0.0
    guessed: int | None = None  # an input limit that no error stated
    guessed_total: int | None = None
    model: str = ""
    upstream: str = ""
    guess_expires: float | None = None  # None: with the rest
    agent: str = ""  # one that has compacted by itself
    agents_limit: int | None = None  # the largest prompt that it sent before it did
    images: int | None = None  # the most that one request may hold


NO_LIMITS = LearnedLimits()


class FailureReason(StrEnum):
    SIZE = "size"
    SCHEMA = "schema"
    AUTH = "auth"
    QUOTA = "quota"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Backoff:
    """Why no summary is tried for now, and until when."""

    reason: FailureReason
    failures: int  # in a row
    until: int  # the last call of the back-off
    model: str
    credential: str  # a salted hash
    length: int
    link: bytes


@dataclass(frozen=True, slots=True)
class HistoryRef:
    """A history that an order was meant for."""

    length: int
    link: bytes


@dataclass(frozen=True, slots=True)
class SessionRecord:
    checkpoint_refs: Sequence[CheckpointRef] = field(default_factory=list)  # oldest first
    summaries: Sequence[Summary] = field(default_factory=list)
    backoff: Backoff | None = None
    supplied_state: str = ""  # the client's own account of its state
    pending_compaction: str | None = None  # the focus of a compaction asked for the next call
    restored_user_text: Summary | None = None  # the user's words from before the client compacted its own history
    supplied_state_for: Sequence[HistoryRef] = ()  # this and the next count only where no client named the session
    pending_compaction_for: Sequence[HistoryRef] = ()


@dataclass(frozen=True, slots=True)
class SessionIdentity:
    scope: str  # a salted hash of the credential
    name: str  # as the client knows it
    key: str = field(init=False)  # unique across scopes

    def __post_init__(self) -> None:
        both = f"{self.scope}/{self.name}".encode(errors="surrogatepass")
        object.__setattr__(self, "key", hashlib.sha256(both).hexdigest()[:24])
