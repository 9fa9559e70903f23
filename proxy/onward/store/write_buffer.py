"""Batches the writes that a call need not wait for: baselines, events, and which histories were answered."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

from onward.core.records import SessionIdentity
from onward.errors import StoreError
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.sql_store import SqlStore

DELAY_SECONDS = 0.1  # what a crash can lose


class WriteBehindBuffer:
    def __init__(self, store: SqlStore) -> None:
        self.listeners: list[Callable[[SessionIdentity, Event], None]] = []
        self.tracer: Callable[..., None] | None = None  # `Tracing.record`, where traces are wanted
        self._store = store
        self._pending: dict[SessionIdentity, PendingWrites] = {}
        self._in_flight: dict[SessionIdentity, PendingWrites] = {}
        self._flushing = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None

    def pending_for(self, identity: SessionIdentity) -> PendingWrites:
        """To be filled in at once; it is written with the next batch."""
        if self._timer is None:
            self._timer = asyncio.create_task(self._flush_soon())
        return self._pending.setdefault(identity, PendingWrites())

    def begin_call(self, identity: SessionIdentity, event: Event) -> None:
        """Shows a call as unfinished, until its event is added."""
        self._store.note_call(identity.key, event.at)
        self.pending_for(identity).begun[event.at] = event

    def add_event(self, identity: SessionIdentity, event: Event) -> None:
        activity = self.pending_for(identity)
        activity.events.append(event)
        if event.kind is EventKind.CALL and activity.begun.pop(event.at, None) is None:
            activity.ended.append(event.at)
        for listener in self.listeners:
            listener(identity, event)

    async def was_answered(self, identity: SessionIdentity, mark: str) -> bool:
        if any(
            identity in batch and mark in batch[identity].answered_fingerprints
            for batch in (self._pending, self._in_flight)
        ):
            return True
        with contextlib.suppress(StoreError):
            return await self._store.was_answered(identity.key, mark)
        return False

    async def flush(self) -> None:
        """A batch that cannot be written is dropped: the store has reported the fault, and memory stays bounded."""
        async with self._flushing:
            self._in_flight, self._pending = self._pending, {}
            try:
                if self._in_flight:
                    await self._store.write_batch(self._in_flight)
            except StoreError:
                pass
            finally:
                self._in_flight = {}

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        await self.flush()

    async def _flush_soon(self) -> None:
        while self._pending:
            await asyncio.sleep(DELAY_SECONDS)
            await self.flush()
        self._timer = None
