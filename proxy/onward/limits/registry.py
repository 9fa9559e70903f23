"""What this process knows about each model: its declared window, and the limits that errors have taught."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from onward.core.budget import BUNDLED_SOURCE, Window, smallest_limit
from onward.core.model_state import ModelState
from onward.core.records import LearnedLimits
from onward.errors import StoreError
from onward.limits.discovery import DiscoveredLimits, LimitSource, discover_limits, is_ollama_listing
from onward.limits.ollama import LoadSettings, OllamaModel
from onward.limits.probe import PROBE_TIMEOUT_SECONDS, ProbeClient
from onward.limits.table import lookup_window_async
from onward.limits.truncation import TruncationGuard
from onward.store.sql_store import SqlStore
from onward.upstream.client import Target

# A server is asked again after this long, in case it was restarted with another window.
SETTLED_REFRESH_SECONDS = 300.0
UNSETTLED_REFRESH_SECONDS = 1.0  # It is asked this much sooner while it is loading the model, or cannot be reached.
STATED_LIMIT_SECONDS = 24 * 3600.0  # A limit that an error stated holds for this long.
GUESSED_LIMIT_SECONDS = 3600.0  # A limit that Onward only inferred holds for this long.
MIN_EXPIRY_STEP_SECONDS = 0.001  # Each change moves the expiry on by at least this much, which orders the changes.
MAX_MODELS = 2048  # Clients choose the names, so the number that is remembered must be bounded.


@dataclass(slots=True)
class _ModelEntry:
    state: ModelState = field(default_factory=ModelState)
    discovered: DiscoveredLimits | None = None
    refresh_at: float = 0.0  # The server is asked again from this time on the monotonic clock.
    discovery: asyncio.Task[None] | None = None  # This is set while the server is being asked.
    may_be_ollama: bool | None = None  # This is found out only for a model whose window is configured.
    ollama: OllamaModel = field(default_factory=OllamaModel)


class ModelRegistry:
    """Keeps the state of each model, by a target's `model_key`.

    `configured_window` returns the window that the settings give for a model's name, if they give one.
    """

    def __init__(self, configured_window: Callable[[str], Window | None], store: SqlStore) -> None:
        self._configured_window = configured_window
        self._store = store
        self._entries: LRUCache[str, _ModelEntry] = LRUCache(MAX_MODELS)

    def known_model(self, target: Target) -> ModelState:
        """Return the state of a target's model, which is shared by all the sessions that use it."""
        return self._get_entry(target).state

    async def declared_window(self, target: Target, enforced: int | None = None) -> Window:
        """Return the window from the settings, the server or the bundled table, before any error lowers it.

        `enforced` is the window at which Ollama would cut the call's prompt. No setting can raise that.
        """
        configured = self._configured_window(target.model)
        if enforced:
            return (configured or Window()).lower_to(enforced, None, LimitSource.OLLAMA.value)
        if configured:
            return configured
        discovered = await self.discovered_limits(target)
        if discovered.has_limit or discovered.ollama:
            return Window(discovered.total, discovered.input, discovered.source.value)
        if not discovered.is_local and (listed := await lookup_window_async(target.model)):
            return Window(*listed, source=BUNDLED_SOURCE)
        return Window()

    async def discovered_limits(self, target: Target) -> DiscoveredLimits:
        """Return what the server says. A settled answer is renewed in the background, so only a first call waits."""
        entry = self._get_entry(target)
        if target.has_model_listing and entry.discovery is None and time.monotonic() >= entry.refresh_at:
            entry.discovery = asyncio.create_task(self._discover(target, entry))
        has_settled_answer = entry.discovered is not None and entry.discovered.is_settled
        if entry.discovery and not has_settled_answer:
            await asyncio.shield(entry.discovery)
        return entry.discovered or DiscoveredLimits()

    async def guard_call(self, target: Target, load: LoadSettings, *, is_stale: bool = False) -> TruncationGuard:
        """Return what keeps a call from being cut. If the server is Ollama, this may have it load the model.

        With `is_stale`, the server is asked again, because it has not behaved as its last answers suggested.
        """
        entry = self._get_entry(target)
        if self._configured_window(target.model) and not await self._may_be_ollama(target, entry):
            return TruncationGuard(load, load.num_ctx)
        if is_stale and entry.discovered and entry.discovered.ollama:
            entry.discovered = replace(entry.discovered, is_settled=False)
            entry.refresh_at = 0.0
            entry.ollama.expire()
        discovered = await self.discovered_limits(target)
        if card := discovered.ollama:
            return TruncationGuard(load, await entry.ollama.find_window(target, card, load), entry.ollama)
        if load.num_ctx and not discovered.is_local:  # A local server's figure may come from another client's call.
            return TruncationGuard(load, smallest_limit(load.num_ctx, discovered.total))
        return TruncationGuard(load, load.num_ctx)

    async def learn_limits(self, target: Target, learned: LearnedLimits) -> LearnedLimits:
        """Lower a model's limits to those that an error has shown, store them, and return the result."""
        now = time.time()
        known = self.known_model(target).limits_at(now)
        is_stated = any((learned.total, learned.input, learned.size, learned.agents_limit, learned.images))
        guess_expires = known.guess_expires
        if learned.guessed or learned.guessed_total:
            guess_expires = now + GUESSED_LIMIT_SECONDS
        lowered = LearnedLimits(
            total=smallest_limit(known.total, learned.total),
            input=smallest_limit(known.input, learned.input),
            size=smallest_limit(known.size, learned.size),
            images=smallest_limit(known.images, learned.images),
            guessed=smallest_limit(known.guessed, learned.guessed),
            guessed_total=smallest_limit(known.guessed_total, learned.guessed_total),
            expires=now + (STATED_LIMIT_SECONDS if is_stated else GUESSED_LIMIT_SECONDS),
            guess_expires=guess_expires,
            model=target.model,
            upstream=str(target.upstream.address),
            agent=learned.agent or known.agent,
            agents_limit=learned.agents_limit or known.agents_limit,
        )
        return await self._replace_limits(target, lowered)

    async def forget_guessed_limit(self, target: Target) -> None:
        """Drop the guessed limit on a model's prompt, once a larger prompt has been accepted."""
        await self._replace_limits(target, replace(self.known_model(target).limits, guessed=None))

    async def close(self) -> None:
        """Cancel the discoveries that are under way."""
        discoveries = [entry.discovery for entry in self._entries.values() if entry.discovery]
        for task in discoveries:
            task.cancel()
        await asyncio.gather(*discoveries, return_exceptions=True)

    def _get_entry(self, target: Target) -> _ModelEntry:
        entry = self._entries.get(target.model_key)
        if entry is None:
            entry = _ModelEntry()
            self._entries[target.model_key] = entry
        return entry

    async def _may_be_ollama(self, target: Target, entry: _ModelEntry) -> bool:
        """Ask a single question, so that any other server is spared the rest of a discovery."""
        address = target.upstream.address
        if entry.may_be_ollama is None and target.has_model_listing and not address.is_hosted:
            client = ProbeClient(target)
            started = time.monotonic()
            listing = await client.fetch("GET", address.path_for("/api/ps"), None)
            if _has_answered(client, started):
                entry.may_be_ollama = is_ollama_listing(listing)
        return bool(entry.may_be_ollama)

    async def _discover(self, target: Target, entry: _ModelEntry) -> None:
        """Ask the server about a model. If the server cannot be reached, its earlier answer stays."""
        address = target.upstream.address
        client = ProbeClient(target)
        started = time.monotonic()
        try:
            discovered = await discover_limits(client.fetch, address.path_for("/v1"), target.model, address.is_hosted)
        finally:
            entry.discovery = None
        has_answered = _has_answered(client, started)
        if has_answered:
            entry.discovered = discovered
        entry.state.is_local = entry.discovered is not None and entry.discovered.is_local
        is_settled = has_answered and discovered.is_settled
        entry.refresh_at = time.monotonic() + (SETTLED_REFRESH_SECONDS if is_settled else UNSETTLED_REFRESH_SECONDS)

    async def _replace_limits(self, target: Target, limits: LearnedLimits) -> LearnedLimits:
        """Set and store a model's limits. Processes adopt the limits that expire last, so the expiry only grows."""
        state = self.known_model(target)
        limits = replace(limits, expires=max(state.limits.expires + MIN_EXPIRY_STEP_SECONDS, limits.expires))
        state.limits = limits
        state.is_stored = False
        with contextlib.suppress(StoreError):
            await self._store.save_limits(target.model_key, limits)
            state.is_stored = state.limits is limits  # Another call may have replaced them meanwhile.
        return limits


def _has_answered(client: ProbeClient, started: float) -> bool:
    """Return whether a server answered. One that let a probe time out counts, or every call would wait for it again."""
    return client.was_reached or time.monotonic() - started >= PROBE_TIMEOUT_SECONDS
