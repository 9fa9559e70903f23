"""Builds the long-lived parts, gives each stage those that it uses, and starts and stops them."""

from __future__ import annotations

import asyncio
import contextlib
import time

from onward.costs.prices import PriceList
from onward.engine.archive import ArchiveWriter
from onward.engine.identity import ScopeResolver
from onward.engine.intake import Intake
from onward.engine.parser import Reader
from onward.engine.pipeline import Pipeline
from onward.engine.planner import Planner
from onward.engine.report import Reports
from onward.engine.retry.fallback import Fallback
from onward.engine.retry.overflow import Recovery
from onward.engine.scheduling import Background, WorkScheduler
from onward.engine.session_cache import SessionCache
from onward.engine.summaries.jobs import SummaryJobs
from onward.engine.upstreams import Upstreams
from onward.engine.usage_observer import Ledger
from onward.engine.user_words import SessionWords
from onward.errors import StoreError
from onward.limits.registry import ModelRegistry
from onward.logs import log, log_event
from onward.settings import Settings, store_warning
from onward.store.backends.factory import create_database
from onward.store.liveness import HEARTBEAT_SECONDS
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer
from onward.summary.text_form import SummaryFunction
from onward.tokenizer import Tokenizer

EXPIRY_SECONDS = 3600.0  # between sweeps
VOCABULARY_DELAY = 0.25  # seconds; loading it competes with the first calls for the interpreter


class Engine:
    """Use it as an async context manager. Entering raises Unopenable."""

    def __init__(self, settings: Settings, summarise: SummaryFunction | None = None) -> None:
        self.settings = settings
        self.upstreams = upstreams = Upstreams(settings)
        self.store = store = SqlStore(create_database(settings.store), settings.store_key, records=settings.record)
        self.journal = journal = WriteBehindBuffer(store)
        journal.listeners.append(log_event)
        self.scopes = ScopeResolver(settings, store)
        self.tokenizer = Tokenizer(settings.tokenizer)
        self.sessions = sessions = SessionCache(store, settings.rules, settings.memory_bytes)
        self.prices = PriceList(settings.prices_for)
        self._background, turns = Background(), WorkScheduler()
        self._models = models = ModelRegistry(settings.window_for, store)
        self.summary_jobs = SummaryJobs(settings, store, journal, models, upstreams.for_summaries, summarise)

        self.archive = ArchiveWriter(store, journal, settings.record, settings.retention_days * 86400)
        store.live_messages = SessionWords(sessions)

        reader = Reader(self.tokenizer, sessions, store, turns, settings.max_messages)
        planner = Planner(store, journal, self.summary_jobs, turns, settings.summary_wait)
        recovery = Recovery(models, planner, settings.max_context)
        self.pipeline = Pipeline(
            scopes=self.scopes,
            sessions=sessions,
            intake=Intake(settings, reader, upstreams, models, self.prices, store),
            planner=planner,
            recovery=recovery,
            fallback=Fallback(planner),
            ledger=Ledger(models, store, journal, recovery, self._background),
            summariser=self.summary_jobs,
            upstreams=upstreams,
            recorder=self.archive,
            reports=Reports(settings, self.scopes, journal),
        )

    async def __aenter__(self) -> Engine:
        if warning := store_warning(self.settings):
            log.warning(warning)
        await self.store.open()
        self._background.start(self._keep_house())
        self._background.start(self._keep_beating())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._background.cancel()
        self.sessions.close()
        await self.summary_jobs.cancel()
        await self._models.close()
        await self.archive.flush()
        await self.journal.close()
        await self.store.close()
        await self.upstreams.close()

    async def _keep_house(self) -> None:
        await asyncio.sleep(VOCABULARY_DELAY)
        self.tokenizer.start()
        with contextlib.suppress(StoreError):
            await self.store.erase_rekey_remnants()
        retention = self.settings.retention_days * 86400
        while True:
            with contextlib.suppress(StoreError):
                await self.store.expire(time.time() - retention)
            await asyncio.sleep(min(EXPIRY_SECONDS, retention))

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            with contextlib.suppress(StoreError):
                if not self.store.fault:
                    await self.store.heartbeat()

    async def forget(self, key: str) -> bool:
        """Deletes all that is held of a session. False if there was none."""
        await self.summary_jobs.cancel(key)
        await self.archive.flush()
        self.sessions.drop(key)
        return await self.store.forget(key)
