"""Batches the writes that a call need not wait for: baselines, events, and which histories were answered."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

from onward.store.database import StoreError
from onward.store.records import Activity, Event, EventKind, Identity
from onward.store.store import Store

DELAY_SECONDS = 0.1  # what a crash can lose


class Journal:
    def __init__(self, store: Store) -> None:
        self.listeners: list[Callable[[Identity, Event], None]] = []
        self.tracer: Callable[..., None] | None = None  # `Tracing.record`, where traces are wanted
        self._store = store
        self._pending: dict[Identity, Activity] = {}
        self._in_flight: dict[Identity, Activity] = {}
        self._flushing = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None

    def activity(self, identity: Identity) -> Activity:
        """To be filled in at once; it is written with the next batch."""
        if self._timer is None:
            self._timer = asyncio.create_task(self._flush_soon())
        return self._pending.setdefault(identity, Activity())

    def begin(self, identity: Identity, event: Event) -> None:
        """Shows a call as unfinished, until its event is added."""
        self._store.note_call(identity.key, event.at)
        self.activity(identity).begun[event.at] = event

    def add(self, identity: Identity, event: Event) -> None:
        activity = self.activity(identity)
        activity.events.append(event)
        if event.kind is EventKind.CALL and activity.begun.pop(event.at, None) is None:
            activity.ended.append(event.at)
        for listener in self.listeners:
            listener(identity, event)

    async def was_answered(self, identity: Identity, mark: str) -> bool:
        if any(identity in batch and mark in batch[identity].answered for batch in (self._pending, self._in_flight)):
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
                    await self._store.record(self._in_flight)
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
