"""What is known about each model: its window (configured, discovered, looked up or learned) and its habits."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import orjson
from cachetools import LRUCache

from onward.agents.recognition import Purpose
from onward.call import Call
from onward.conversation.tokens import TRUSTED_TOKENS, Baseline
from onward.dialects.sse import parse
from onward.limits import table
from onward.limits.discovery import Discovered, discover
from onward.limits.meter import Meter
from onward.limits.usage import LastCount
from onward.limits.window import BUNDLED, Window, least
from onward.store.database import StoreError
from onward.store.records import NO_LIMITS, Limits
from onward.store.store import Store
from onward.upstream import headers as header
from onward.upstream.client import FAILURES, Target, UpstreamError

PROBE_SECONDS = 1.5  # for each request of a discovery
SETTLED_SECONDS, UNSETTLED_SECONDS = 300.0, 1.0  # until the server is asked again
STATED_SECONDS, GUESSED_SECONDS = 24 * 3600.0, 3600.0  # how long a learned limit holds
KEPT_MODELS = 2048


@dataclass(slots=True)
class KnownModel:
    """What this process knows about one scope's model."""

    discovered: Discovered | None = None
    stale_at: float = 0.0
    asking: asyncio.Task[None] | None = None
    limits: Limits = field(default_factory=Limits)
    is_stored: bool = False  # `limits` are in the store
    baseline: Baseline | None = None  # the latest large one, whose ratio a new session starts with
    accepted: dict[int, int] = field(default_factory=dict)  # the largest prompt in each band of sizes
    last_count: LastCount = field(default_factory=LastCount)
    takes_stream_options: bool | None = None  # None until it has been tried
    was_called_small: bool = False  # the log has said that its window leaves too little room
    is_too_slow: bool = False  # a summary that held up its server had to be dropped
    refuses_riding: bool = False  # it rejects a summary call that repeats the view, so only text is sent

    def accept(self, tokens: int) -> None:
        band = (tokens**4).bit_length()  # four bands to each doubling
        self.accepted[band] = max(tokens, self.accepted.get(band, 0))

    def refuse(self, tokens: int) -> bool:
        """Notes that a prompt of this size was refused, and returns whether to take that for the model's limit.

        If one as large was accepted before, only a second refusal counts: a busy server may just have lacked room.
        """
        smaller = {band: size for band, size in self.accepted.items() if size < tokens}
        is_first_of_its_size, self.accepted = smaller == self.accepted, smaller
        return is_first_of_its_size

    def anchor(self, baseline: Baseline) -> None:
        if baseline.local >= TRUSTED_TOKENS:
            self.baseline = baseline

    def catch_up(self, stored: Limits | None) -> None:
        """Takes over the stored limits, which another process may have learned or `onward limits --clear` deleted."""
        if stored and stored.expires > self.limits.expires:
            self.limits, self.is_stored = stored, True
        elif stored is None and self.is_stored:
            self.limits, self.is_stored = NO_LIMITS, False

    @property
    def current(self) -> Limits:
        limits, now = self.limits, time.time()
        if limits.expires <= now:
            return NO_LIMITS
        is_guess_stale = limits.guess_expires is not None and limits.guess_expires <= now
        return replace(limits, guessed=None, guessed_total=None, guess_expires=None) if is_guess_stale else limits


class Models:
    def __init__(self, configured: Callable[[str], Window | None], store: Store) -> None:
        self._configured = configured
        self._store = store
        self._known: LRUCache[str, KnownModel] = LRUCache(KEPT_MODELS)

    def about(self, target: Target) -> KnownModel:
        return self._known.get(target.subject) or self._known.setdefault(target.subject, KnownModel())

    def meter(self, call: Call) -> Meter:
        model = call.target.model
        own = call.session.baselines_for(call.history, model)
        is_main = call.conversation.purpose is Purpose.MAIN
        return Meter(call.history, model, call.request.fixed_tokens, own, self.about(call.target).baseline, is_main)

    async def close(self) -> None:
        asking = [known.asking for known in self._known.values() if known.asking]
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
        known = self.about(target)
        if known.asking is None and time.monotonic() >= known.stale_at:
            known.asking = asyncio.create_task(self._discover(target, known))
        if known.asking and not (known.discovered and known.discovered.settled):
            await asyncio.shield(known.asking)
        return known.discovered or Discovered()

    async def _discover(self, target: Target, known: KnownModel) -> None:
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
                        found: object = parse(await response.aread())
                        return found if response.status_code == 200 else None
            return None

        started = time.monotonic()
        try:
            model = target.model.encode(errors="replace").decode()
            found = await discover(fetch, address.path_for("/v1"), model, address.is_hosted)
            was_slow = time.monotonic() - started >= PROBE_SECONDS
            is_final = found.settled and (reached or was_slow)
            known.discovered = found if reached or was_slow else known.discovered
            known.stale_at = time.monotonic() + (SETTLED_SECONDS if is_final else UNSETTLED_SECONDS)
        finally:
            known.asking = None

    async def learn(self, target: Target, learned: Limits) -> Limits:
        before, is_stated = self.about(target).current, learned.total or learned.input or learned.size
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
