"""Implements the driver's `Store` interface on SQL.

Writes that decide a view go to the database at once. Writes that a call need not wait for go through the write buffer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from onward.compaction.checkpoint import Checkpoint, Summary
from onward.core.call import Call
from onward.core.records import Backoff, SessionHeader, SessionIdentity, SessionRecord
from onward.core.store import Store
from onward.history.history import History
from onward.history.tokens import UsageSample
from onward.store.memories import find_memories, memory_statements
from onward.store.models import decode_record, hash_names
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer

_CHECKPOINTS_IN_OTHER_SCOPES = (
    "SELECT c.length, c.link FROM onward_sessions s JOIN onward_checkpoints c ON c.session = s.session "
    "WHERE s.name = ? AND s.scope <> ? AND s.scope NOT LIKE 'shadow-%' AND c.length <= ?"
)


class SqlSessionStore(Store):
    """The `Store` that the proxy's sessions use. The interface's docstrings describe each method."""

    def __init__(self, store: SqlStore, write_buffer: WriteBehindBuffer) -> None:
        self._store = store
        self._write_buffer = write_buffer

    async def load_header(self, identity: SessionIdentity, model_key: str) -> SessionHeader:
        """Read the header in one query."""
        row = await self._store.load_session_row(identity, model_key)
        samples: Sequence[UsageSample] = ()
        if row.baselines:
            with contextlib.suppress(ValueError):  # The next reply replaces damaged samples.
                samples = decode_record(row.baselines, list[UsageSample])
        return SessionHeader(row.revision, row.calls, samples, row.limits, row.forgotten)

    async def load_record(self, identity: SessionIdentity) -> SessionRecord:
        """Read the session's row, with its newest checkpoint references and summaries."""
        return await self._store.load_state(identity.key)

    async def load_checkpoint(self, identity: SessionIdentity, checkpoint_id: str) -> Checkpoint | None:
        """Read one checkpoint."""
        return await self._store.load_checkpoint(identity.key, checkpoint_id)

    async def load_summaries(self, identity: SessionIdentity) -> Sequence[Summary]:
        """Read all the session's summaries."""
        return await self._store.load_summaries(identity.key)

    async def commit_checkpoint(self, identity: SessionIdentity, revision: str, checkpoint: Checkpoint) -> str | None:
        """Write a checkpoint in a transaction that is guarded by the revision."""
        return await self._store.commit_checkpoint(identity, revision, checkpoint)

    async def add_summary(self, identity: SessionIdentity, call: Call, summary: Summary) -> None:
        """Write a summary, and in the same transaction its passages for the call's memory bank."""
        memories = []
        if call.memory_bank:
            thread = call.history.prefix_hashes[1].hex()
            memories = memory_statements(self._store, identity, call.memory_bank, thread, summary.text)
        await self._store.add_summary(identity.key, summary, memories)

    async def save_backoff(self, identity: SessionIdentity, backoff: Backoff) -> None:
        """Write the column `suppression`."""
        await self._store.set_session_field(identity, "suppression", backoff)

    async def save_restored_user_text(self, identity: SessionIdentity, text: Summary) -> None:
        """Write the column `carried`."""
        await self._store.set_session_field(identity, "carried", text)

    async def clear_pending_compaction(self, identity: SessionIdentity) -> None:
        """Clear the column `compact`."""
        await self._store.set_session_field(identity, "compact", None)

    def save_usage_samples(self, identity: SessionIdentity, samples: Sequence[UsageSample]) -> None:
        """Queue the samples for the next batch."""
        self._write_buffer.pending_for(identity).baselines = list(samples)

    def mark_answered(self, identity: SessionIdentity, call: Call) -> None:
        """Queue the call's fingerprint for the next batch."""
        self._write_buffer.pending_for(identity).answered_fingerprints.append(_fingerprint(call))

    async def was_answered(self, identity: SessionIdentity, call: Call) -> bool:
        """Look for the call's fingerprint in the write buffer, and then in the database."""
        return await self._write_buffer.was_answered(identity, _fingerprint(call))

    async def has_checkpoint_in_other_scope(self, identity: SessionIdentity, history: History) -> bool:
        """Compare the history with the checkpoints of same-named sessions. No text of theirs is read."""
        rows = await self._store.fetch(_CHECKPOINTS_IN_OTHER_SCOPES, identity.name, identity.scope, len(history))
        return any(history.begins_with(length, bytes.fromhex(prefix_hash)) for length, prefix_hash in rows)

    async def search_memories(self, identity: SessionIdentity, bank: str, query: str) -> tuple[str, ...]:
        """Search the bank's passages within the session's scope."""
        return await find_memories(self._store, identity, bank, query)


def _fingerprint(call: Call) -> str:
    """Return a hash of the call's history and model. It is a stored format."""
    return hash_names(call.history.prefix_hash.hex(), call.model)
