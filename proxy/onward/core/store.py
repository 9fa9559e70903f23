"""The interface through which a `Session` is persisted, and an implementation that keeps it in memory.

The proxy uses `store.session_store.SqlSessionStore`, on SQLite or PostgreSQL. The library and the simulations use
`MemoryStore`.

Several processes may share a store. Each change that the others must notice gives the session a new revision, and a
checkpoint is committed only if the revision is still the one that its plan was based on.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from onward.compaction.checkpoint import Checkpoint, CheckpointRef, Summary
from onward.core.call import Call
from onward.core.eviction import MAX_THREADS, evict_if_full
from onward.core.records import MAX_LOADED_SUMMARIES, Backoff, SessionHeader, SessionIdentity, SessionRecord
from onward.history.history import History
from onward.history.tokens import UsageSample

# How many answered calls a MemoryStore can recognise when they are repeated.
MAX_ANSWERED_CALLS = 256


class Store(Protocol):
    """Persists sessions.

    Any coroutine but `was_answered` may raise StoreError, and the session then goes on from memory.
    """

    async def load_header(self, identity: SessionIdentity, model_key: str) -> SessionHeader:
        """Return the session's header, with the learned limits of the model that `model_key` names."""

    async def load_record(self, identity: SessionIdentity) -> SessionRecord:
        """Return the session's record, which is empty for an unknown session."""

    async def load_checkpoint(self, identity: SessionIdentity, checkpoint_id: str) -> Checkpoint | None:
        """Return a checkpoint, or None if it no longer exists."""

    async def load_summaries(self, identity: SessionIdentity) -> Sequence[Summary]:
        """Return all the session's summaries, oldest first, including those too old to be in its record."""

    async def commit_checkpoint(self, identity: SessionIdentity, revision: str, checkpoint: Checkpoint) -> str | None:
        """Add a checkpoint and return the new revision. If the revision has changed, write nothing and return None."""

    async def add_summary(self, identity: SessionIdentity, call: Call, summary: Summary) -> None:
        """Add the summary that was written for a call, and end any back-off."""

    async def save_backoff(self, identity: SessionIdentity, backoff: Backoff) -> None:
        """Store a pause in summaries."""

    async def save_restored_user_text(self, identity: SessionIdentity, text: Summary) -> None:
        """Store what the user said before the client compacted its own history."""

    async def clear_pending_compaction(self, identity: SessionIdentity) -> None:
        """Note that a requested compaction has been carried out."""

    def save_usage_samples(self, identity: SessionIdentity, samples: Sequence[UsageSample]) -> None:
        """Replace the session's usage samples. The write may be delayed."""

    def mark_answered(self, identity: SessionIdentity, call: Call) -> None:
        """Note that the provider accepted this call. The write may be delayed."""

    async def was_answered(self, identity: SessionIdentity, call: Call) -> bool:
        """Return whether a call with the same history and model is known to have been answered."""

    async def has_checkpoint_in_other_scope(self, identity: SessionIdentity, history: History) -> bool:
        """Return whether a session of the same name under another credential has a checkpoint of this history."""

    async def search_memories(self, identity: SessionIdentity, bank: str, query: str) -> tuple[str, ...]:
        """Return the passages of other sessions' summaries in this memory bank that best match the query."""


class MemoryStore(Store):
    """Keeps a single session in a bounded amount of memory. None of its coroutines ever suspends."""

    def __init__(self) -> None:
        self._revisions = map(str, itertools.count(1))
        self._header = SessionHeader()
        self._record = SessionRecord()
        self._checkpoints: list[Checkpoint] = []
        self._summaries: deque[Summary] = deque(maxlen=MAX_LOADED_SUMMARIES + MAX_THREADS)
        self._answered: deque[tuple[object, ...]] = deque(maxlen=MAX_ANSWERED_CALLS)

    async def load_header(self, identity: SessionIdentity, model_key: str) -> SessionHeader:
        """Return the header. It has no learned limits, since only the proxy sees a provider's errors."""
        return self._header

    async def load_record(self, identity: SessionIdentity) -> SessionRecord:
        """Return the record, with the checkpoints that have not been evicted and the newest summaries."""
        refs = [make_checkpoint_ref(checkpoint) for checkpoint in self._checkpoints]
        return replace(self._record, checkpoint_refs=refs, summaries=list(self._summaries)[-MAX_LOADED_SUMMARIES:])

    async def load_checkpoint(self, identity: SessionIdentity, checkpoint_id: str) -> Checkpoint | None:
        """Return a checkpoint, unless it has been evicted."""
        return next((checkpoint for checkpoint in self._checkpoints if checkpoint.id == checkpoint_id), None)

    async def load_summaries(self, identity: SessionIdentity) -> Sequence[Summary]:
        """Return the summaries that have not been evicted."""
        return list(self._summaries)

    async def commit_checkpoint(self, identity: SessionIdentity, revision: str, checkpoint: Checkpoint) -> str | None:
        """Add a checkpoint if the revision is current, evicting a short old checkpoint if there are too many."""
        if revision != self._header.revision:
            return None
        self._checkpoints = evict_if_full([*self._checkpoints, checkpoint], lambda held: held.length)
        self._revise(self._record)
        return self._header.revision

    async def add_summary(self, identity: SessionIdentity, call: Call, summary: Summary) -> None:
        """Add a summary, and end any back-off."""
        self._summaries.append(summary)
        self._revise(replace(self._record, backoff=None))

    async def save_backoff(self, identity: SessionIdentity, backoff: Backoff) -> None:
        """Keep a pause in summaries."""
        self._revise(replace(self._record, backoff=backoff))

    async def save_restored_user_text(self, identity: SessionIdentity, text: Summary) -> None:
        """Keep what the user said before the client compacted its own history."""
        self._revise(replace(self._record, restored_user_text=text))

    async def clear_pending_compaction(self, identity: SessionIdentity) -> None:
        """Drop any requested compaction."""
        self._revise(replace(self._record, pending_compaction=None))

    def save_usage_samples(self, identity: SessionIdentity, samples: Sequence[UsageSample]) -> None:
        """Replace the usage samples."""
        self._header = SessionHeader(self._header.revision, usage_samples=samples)

    def mark_answered(self, identity: SessionIdentity, call: Call) -> None:
        """Note that this call was answered."""
        self._answered.append(_identify_request(call))

    async def was_answered(self, identity: SessionIdentity, call: Call) -> bool:
        """Return whether one of the latest answered calls had the same history, model and limits."""
        return _identify_request(call) in self._answered

    async def has_checkpoint_in_other_scope(self, identity: SessionIdentity, history: History) -> bool:
        """Return False, since this store has no other session."""
        return False

    async def search_memories(self, identity: SessionIdentity, bank: str, query: str) -> tuple[str, ...]:
        """Return nothing, since this store has no other session."""
        return ()

    def _revise(self, record: SessionRecord) -> None:
        self._record = record
        self._header = replace(self._header, revision=next(self._revisions))


def make_checkpoint_ref(checkpoint: Checkpoint) -> CheckpointRef:
    """Return the reference by which a session's record lists a checkpoint."""
    return CheckpointRef(checkpoint.id, checkpoint.length, checkpoint.link, checkpoint.budget)


def _identify_request(call: Call) -> tuple[object, ...]:
    """Return what a repeated call must share. A larger system prompt or output cap may call for another view."""
    return call.history.prefix_hash, call.model, call.fixed_tokens, call.max_output_tokens
