"""What `--policy save` needs from outside: prices, the age of the cache, and a summary just before that expires."""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import replace

from cachetools import LRUCache

from onward.agents.recognition import Purpose
from onward.call import Call
from onward.compaction.checkpoint import longest
from onward.compaction.compact import has_fresh_summary
from onward.compaction.economy import WORKING_ROOM, Terms, pays_before_expiry
from onward.compaction.facts import size_after
from onward.compaction.situation import Situation, Summaries
from onward.conversation.tokens import Baseline
from onward.engine.situations import NO_DEMAND, situation_of
from onward.engine.view import Attempt, View
from onward.limits.prices import PriceList, Prices
from onward.settings import Settings
from onward.store.database import StoreError
from onward.summary.calls import SummaryTask
from onward.summary.jobs import Summariser

UNCACHED_CALLS = 4  # in a row, each large enough to be cached, that show a provider to have no cache
CACHEABLE_TOKENS = 4096  # the largest of the providers' least sizes
EXPIRY_SHARE = 0.75  # of the cache's life, at which the summary starts: clocks differ, and a reply takes time
LONGEST_WAIT = 3600  # seconds; a credential is not held longer than this, even where the cache lasts longer
MOST_WAITING = 256  # sessions, each of which holds a request in memory


class Saving:
    """Does nothing under `fit`."""

    def __init__(self, settings: Settings, prices: PriceList, summariser: Summariser) -> None:
        self._settings, self._prices, self._summariser = settings, prices, summariser
        self._uncached: LRUCache[str, int] = LRUCache(2048)  # by subject
        self._waiting: dict[str, asyncio.Task[None]] = {}  # by session, oldest first

    async def priced(self, call: Call, current: View, situation: Situation) -> Situation:
        """`situation` with the provider's terms, and with checkpoints sized for work and not for the window."""
        if self._settings.policy != "save":
            return situation
        if _is_main(call):
            self.cancel(call.session.identity.key)
        prices, last, scale = await self._prices_of(call), _last_answered(call), current.estimate.scale
        is_cold = bool(prices.cache_seconds and last and time.time() - last.at > prices.cache_seconds)
        long_from = prices.long_from and int(prices.long_from / scale)
        fixed = call.request.fixed_tokens
        terms = Terms(prices.read, prices.miss, prices.output, fixed, is_cold, long_from, prices.long_input)
        return replace(situation, terms=terms, room=replace(situation.room, working=WORKING_ROOM))

    async def after(self, call: Call, attempt: Attempt) -> None:
        """Notes whether the provider has a cache. Should no call follow, one summary is written before that expires."""
        view, usage, subject = attempt.view, attempt.reply.usage, call.target.subject
        if self._settings.policy != "save" or not view.is_planned or usage.prompt < CACHEABLE_TOKENS:
            return
        self._uncached[subject] = 0 if usage.cached else self._uncached.get(subject, 0) + 1
        if not _is_main(call):
            return
        seconds = (await self._prices_of(call)).cache_seconds
        plain = situation_of(self._settings, call, view, NO_DEMAND, is_manual=False, unsign=False)
        situation = await self.priced(call, view, plain)
        used, after = situation.used(view.checkpoint), size_after(situation, view.checkpoint)
        if situation.terms and 0 < seconds <= LONGEST_WAIT and pays_before_expiry(situation.terms, used, after):
            if len(self._waiting) >= MOST_WAITING:
                self.cancel(next(iter(self._waiting)))
            wait = EXPIRY_SHARE * seconds - (time.perf_counter() - call.incoming.received)
            waiting = asyncio.create_task(self._summarise_after(wait, call, situation, view))
            self._waiting[call.session.identity.key] = waiting

    def cancel(self, key: str | None = None) -> None:
        """The wait of one session, or all."""
        for held in [*self._waiting] if key is None else [key]:
            if task := self._waiting.pop(held, None):
                task.cancel()

    async def _prices_of(self, call: Call) -> Prices:
        target, request = call.target, call.request
        origin = target.upstream.address.origin
        prices = await self._prices.find(target.model, origin, request.dialect.name, request.cache_seconds)
        has_cache = prices.cache_seconds and self._uncached.get(target.subject, 0) < UNCACHED_CALLS
        return prices if has_cache else prices.without_cache()

    async def _summarise_after(self, seconds: float, call: Call, situation: Situation, view: View) -> None:
        await asyncio.sleep(seconds)
        session = call.session
        async with session.lock:
            with contextlib.suppress(StoreError):
                await session.refresh(call.target.subject)
        summaries, _ = await self._summariser.availability(call, view.budget, is_manual=False)
        del self._waiting[session.identity.key]
        # Without its baseline, the call failed, another replica has served a later one, or the session is forgotten.
        is_latest = (last := _last_answered(call)) is not None and last.length == len(call.history)
        situation = replace(situation, summary=longest(session.state.summaries, call.history))
        if is_latest and summaries is Summaries.BACKGROUND and not has_fresh_summary(situation, view.checkpoint):
            self._summariser.start(
                SummaryTask(call, situation, view.checkpoint, view.budget.window, None), is_urgent=False
            )
            self._summariser.let_begin(call)


def _is_main(call: Call) -> bool:
    """A sub-agent or a side call that falls silent has finished."""
    return call.conversation.purpose is Purpose.MAIN and not (call.counting or call.is_shadow)


def _last_answered(call: Call) -> Baseline | None:
    return longest((each for each in call.session.baselines if each.model == call.target.model), call.history)
