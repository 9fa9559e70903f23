"""Batches the writes that a call need not wait for: events, usage samples, and which histories were answered."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from onward.core.records import SessionIdentity
from onward.errors import StoreError
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.sql_store import SqlStore

FLUSH_DELAY_SECONDS = 0.1  # A crash can lose the writes of this much time.


class WriteBehindBuffer:
    """Collects writes by session, and stores them in one transaction shortly afterwards.

    Attributes:
        listeners: Functions to call with each event as soon as it is added, such as those for logs and metrics.
        tracer: The function that records a span for an event, if tracing is on.
    """

    def __init__(self, store: SqlStore) -> None:
        self.listeners: list[Callable[[SessionIdentity, Event], None]] = []
        self.tracer: Callable[..., None] | None = None
        self._store = store
        self._pending: dict[SessionIdentity, PendingWrites] = {}
        self._in_flight: dict[SessionIdentity, PendingWrites] = {}
        self._flush_lock = asyncio.Lock()
        self._flush_task: asyncio.Task[None] | None = None

    def pending_for(self, identity: SessionIdentity) -> PendingWrites:
        """Return a session's part of the next batch. Fill it in before any `await`, since the batch may then leave."""
        if self._flush_task is None:
            self._flush_task = asyncio.create_task(self._flush_until_idle())
        return self._pending.setdefault(identity, PendingWrites())

    def begin_call(self, identity: SessionIdentity, event: Event) -> None:
        """Record a call as unfinished, until its event is passed to `add_event`."""
        self._store.note_call_started(identity.key, event.at)
        self.pending_for(identity).begun_calls[event.at] = event

    def add_event(self, identity: SessionIdentity, event: Event) -> None:
        """Queue an event for storage, and tell the listeners about it."""
        writes = self.pending_for(identity)
        writes.events.append(event)
        if event.kind is EventKind.CALL:
            began_in_this_batch = writes.begun_calls.pop(event.at, None) is not None
            if not began_in_this_batch:
                writes.ended_call_times.append(event.at)
        for listener in self.listeners:
            listener(identity, event)

    async def was_answered(self, identity: SessionIdentity, fingerprint: str) -> bool:
        """Return whether the provider is known to have answered a history, counting writes that are not yet stored."""
        for batch in (self._pending, self._in_flight):
            if identity in batch and fingerprint in batch[identity].answered_fingerprints:
                return True
        try:
            return await self._store.was_answered(identity.key, fingerprint)
        except StoreError:
            return False

    async def flush(self) -> None:
        """Store the pending writes now."""
        async with self._flush_lock:
            if not self._pending:
                return
            self._in_flight = self._pending
            self._pending = {}
            try:
                await self._store.write_batch(self._in_flight)
            except StoreError:
                pass  # The store has reported the fault. Dropping the batch keeps memory bounded during an outage.
            finally:
                self._in_flight = {}

    async def close(self) -> None:
        """Stop the timer and store the pending writes."""
        if self._flush_task:
            self._flush_task.cancel()
        await self.flush()

    async def _flush_until_idle(self) -> None:
        while self._pending:
            await asyncio.sleep(FLUSH_DELAY_SECONDS)
            await self.flush()
        self._flush_task = None
