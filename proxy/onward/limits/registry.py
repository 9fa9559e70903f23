"""What is known about each model: its window (configured, discovered, looked up or learned) and its habits."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import orjson
from cachetools import LRUCache

from onward.core.budget import BUNDLED_SOURCE, Window, smallest_limit
from onward.core.model_state import ModelState
from onward.core.records import LearnedLimits
from onward.errors import StoreError
from onward.limits import table
from onward.limits.discovery import DiscoveredLimits, discover_limits
from onward.store.sql_store import SqlStore
from onward.upstream.client import NETWORK_ERRORS, Target, UpstreamError
from onward.upstream.headers import is_credential
from onward.upstream.reply import read_json

PROBE_SECONDS = 1.5  # for each request of a discovery
SETTLED_SECONDS, UNSETTLED_SECONDS = 300.0, 1.0  # until the server is asked again
STATED_SECONDS, GUESSED_SECONDS = 24 * 3600.0, 3600.0  # how long a learned limit holds
KEPT_MODELS = 2048


@dataclass(slots=True)
class _Entry:
    known: ModelState = field(default_factory=ModelState)
    discovered: DiscoveredLimits | None = None
    stale_at: float = 0.0
    asking: asyncio.Task[None] | None = None


class ModelRegistry:
    def __init__(self, configured: Callable[[str], Window | None], store: SqlStore) -> None:
        self._configured = configured
        self._store = store
        self._entries: LRUCache[str, _Entry] = LRUCache(KEPT_MODELS)

    def known_model(self, target: Target) -> ModelState:
        return self._entry(target).known

    def _entry(self, target: Target) -> _Entry:
        return self._entries.get(target.model_key) or self._entries.setdefault(target.model_key, _Entry())

    async def close(self) -> None:
        asking = [entry.asking for entry in self._entries.values() if entry.asking]
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)

    async def declared_window(self, target: Target) -> Window:
        """The window before anything learned from errors lowers it."""
        if configured := self._configured(target.model):
            return configured
        found = await self.discovered_limits(target)
        if found.total or found.input:
            return Window(found.total, found.input, found.source)
        listed = None if found.is_local else table.lookup_window(target.model)
        return Window(*listed, source=BUNDLED_SOURCE) if listed else Window()

    async def discovered_limits(self, target: Target) -> DiscoveredLimits:
        """A settled answer is renewed in the background, so that only a model's first call waits."""
        entry = self._entry(target)
        if target.has_model_listing and entry.asking is None and time.monotonic() >= entry.stale_at:
            entry.asking = asyncio.create_task(self._discover(target, entry))
        if entry.asking and not (entry.discovered and entry.discovered.is_settled):
            await asyncio.shield(entry.asking)
        return entry.discovered or DiscoveredLimits()

    async def _discover(self, target: Target, entry: _Entry) -> None:
        address, reached = target.upstream.address, False
        headers = [each for each in target.headers if is_credential(each[0]) or each[0] == b"anthropic-version"]

        async def fetch(method: str, path: str, body: Mapping[str, object] | None) -> object | None:
            nonlocal reached
            content = orjson.dumps(body) if body else b""
            sent = [*headers, (b"content-type", b"application/json")] if body else headers
            with contextlib.suppress(UpstreamError, *NETWORK_ERRORS):
                async with asyncio.timeout(PROBE_SECONDS):
                    response = await target.upstream.send(method, address.origin + path, sent, content)
                    async with contextlib.aclosing(response):
                        reached = reached or response.status_code != 503  # a server that is still loading
                        found: object = await read_json(response)
                        return found if response.status_code == 200 else None
            return None

        started = time.monotonic()
        try:
            model = target.model.encode(errors="replace").decode()
            found = await discover_limits(fetch, address.path_for("/v1"), model, address.is_hosted)
            was_slow = time.monotonic() - started >= PROBE_SECONDS
            is_final = found.is_settled and (reached or was_slow)
            entry.discovered = found if reached or was_slow else entry.discovered
            entry.known.is_local = bool(entry.discovered and entry.discovered.is_local)
            entry.stale_at = time.monotonic() + (SETTLED_SECONDS if is_final else UNSETTLED_SECONDS)
        finally:
            entry.asking = None

    async def learn_limits(self, target: Target, learned: LearnedLimits) -> LearnedLimits:
        before, is_stated = (
            self.known_model(target).limits_at(time.time()),
            learned.total or learned.input or learned.size,
        )
        is_stated = is_stated or learned.agents_limit or learned.images
        has_guessed = learned.guessed or learned.guessed_total
        lower = LearnedLimits(
            total=smallest_limit(before.total, learned.total),
            input=smallest_limit(before.input, learned.input),
            size=smallest_limit(before.size, learned.size),
            expires=time.time() + (STATED_SECONDS if is_stated else GUESSED_SECONDS),
            guessed=smallest_limit(before.guessed, learned.guessed),
            guessed_total=smallest_limit(before.guessed_total, learned.guessed_total),
            model=target.model,
            upstream=str(target.upstream.address),
            guess_expires=time.time() + GUESSED_SECONDS if has_guessed else before.guess_expires,
            agent=learned.agent or before.agent,
            agents_limit=learned.agents_limit or before.agents_limit,
            images=smallest_limit(before.images, learned.images),
        )
        return await self._adopt(target, lower)

    async def forget_guessed_limit(self, target: Target) -> None:
        await self._adopt(target, replace(self.known_model(target).limits, guessed=None))

    async def _adopt(self, target: Target, limits: LearnedLimits) -> LearnedLimits:
        """Other processes take the limits that expire last."""
        known = self.known_model(target)
        known.limits = limits = replace(limits, expires=max(known.limits.expires + 0.001, limits.expires))
        known.is_stored = False
        with contextlib.suppress(StoreError):
            await self._store.save_limits(target.model_key, limits)
            known.is_stored = known.limits is limits
        return limits
