"""What is known about each model: its window (configured, discovered, looked up or learned) and its habits."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import orjson
from cachetools import LRUCache

from onward.core.model import KnownModel
from onward.core.state import Limits
from onward.core.window import BUNDLED, Window, least
from onward.limits import table
from onward.limits.discovery import Discovered, discover
from onward.store.database import StoreError
from onward.store.store import Store
from onward.upstream import headers as header
from onward.upstream.client import FAILURES, Target, UpstreamError
from onward.upstream.reply import read_json

PROBE_SECONDS = 1.5  # for each request of a discovery
SETTLED_SECONDS, UNSETTLED_SECONDS = 300.0, 1.0  # until the server is asked again
STATED_SECONDS, GUESSED_SECONDS = 24 * 3600.0, 3600.0  # how long a learned limit holds
KEPT_MODELS = 2048


@dataclass(slots=True)
class _Entry:
    known: KnownModel = field(default_factory=KnownModel)
    discovered: Discovered | None = None
    stale_at: float = 0.0
    asking: asyncio.Task[None] | None = None


class Models:
    def __init__(self, configured: Callable[[str], Window | None], store: Store) -> None:
        self._configured = configured
        self._store = store
        self._entries: LRUCache[str, _Entry] = LRUCache(KEPT_MODELS)

    def about(self, target: Target) -> KnownModel:
        return self._entry(target).known

    def _entry(self, target: Target) -> _Entry:
        return self._entries.get(target.subject) or self._entries.setdefault(target.subject, _Entry())

    async def close(self) -> None:
        asking = [entry.asking for entry in self._entries.values() if entry.asking]
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)

    async def declared(self, target: Target) -> Window:
        """The window before anything learned from errors lowers it."""
        if configured := self._configured(target.model):
            return configured
        found = await self.discovered(target)
        if found.total or found.input:
            return Window(found.total, found.input, found.source)
        listed = None if found.local else table.lookup(target.model)
        return Window(*listed, source=BUNDLED) if listed else Window()

    async def discovered(self, target: Target) -> Discovered:
        """A settled answer is renewed in the background, so that only a model's first call waits."""
        entry = self._entry(target)
        if target.is_listed and entry.asking is None and time.monotonic() >= entry.stale_at:
            entry.asking = asyncio.create_task(self._discover(target, entry))
        if entry.asking and not (entry.discovered and entry.discovered.settled):
            await asyncio.shield(entry.asking)
        return entry.discovered or Discovered()

    async def _discover(self, target: Target, entry: _Entry) -> None:
        address, reached = target.upstream.address, False
        headers = [each for each in target.headers if header.is_credential(each[0]) or each[0] == b"anthropic-version"]

        async def fetch(method: str, path: str, body: Mapping[str, object] | None) -> object | None:
            nonlocal reached
            content = orjson.dumps(body) if body else b""
            sent = [*headers, (b"content-type", b"application/json")] if body else headers
            with contextlib.suppress(UpstreamError, *FAILURES):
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
            found = await discover(fetch, address.path_for("/v1"), model, address.is_hosted)
            was_slow = time.monotonic() - started >= PROBE_SECONDS
            is_final = found.settled and (reached or was_slow)
            entry.discovered = found if reached or was_slow else entry.discovered
            entry.known.is_local = bool(entry.discovered and entry.discovered.local)
            entry.stale_at = time.monotonic() + (SETTLED_SECONDS if is_final else UNSETTLED_SECONDS)
        finally:
            entry.asking = None

    async def learn(self, target: Target, learned: Limits) -> Limits:
        before, is_stated = self.about(target).limits_at(time.time()), learned.total or learned.input or learned.size
        is_stated = is_stated or learned.agents_limit or learned.images
        has_guessed = learned.guessed or learned.guessed_total
        lower = Limits(
            total=least(before.total, learned.total),
            input=least(before.input, learned.input),
            size=least(before.size, learned.size),
            expires=time.time() + (STATED_SECONDS if is_stated else GUESSED_SECONDS),
            guessed=least(before.guessed, learned.guessed),
            guessed_total=least(before.guessed_total, learned.guessed_total),
            model=target.model,
            upstream=str(target.upstream.address),
            guess_expires=time.time() + GUESSED_SECONDS if has_guessed else before.guess_expires,
            agent=learned.agent or before.agent,
            agents_limit=learned.agents_limit or before.agents_limit,
            images=least(before.images, learned.images),
        )
        return await self._adopt(target, lower)

    async def unlearn_guess(self, target: Target) -> None:
        await self._adopt(target, replace(self.about(target).limits, guessed=None))

    async def _adopt(self, target: Target, limits: Limits) -> Limits:
        """Other processes take the limits that expire last."""
        known = self.about(target)
        known.limits = limits = replace(limits, expires=max(known.limits.expires + 0.001, limits.expires))
        known.is_stored = False
        with contextlib.suppress(StoreError):
            await self._store.learn(target.subject, limits)
            known.is_stored = known.limits is limits
        return limits
