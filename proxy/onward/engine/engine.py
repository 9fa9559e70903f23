"""Builds the proxy's long-lived objects, gives each stage the objects that it uses, and starts and stops them."""

from __future__ import annotations

import asyncio
import contextlib
import time

from onward.core.driver import Driver
from onward.costs.prices import PriceList
from onward.engine.archive import ArchiveWriter
from onward.engine.call import ProxyCall
from onward.engine.identity import ScopeResolver
from onward.engine.intake import Intake
from onward.engine.live_messages import CachedUserMessages
from onward.engine.parser import RequestParser
from onward.engine.pipeline import Pipeline
from onward.engine.report import Reporter
from onward.engine.retry.overflow import OverflowHandler
from onward.engine.scheduling import BackgroundTasks, WorkScheduler
from onward.engine.session_cache import SessionCache
from onward.engine.summaries.jobs import SummaryJobs
from onward.engine.upstreams import Upstreams
from onward.engine.usage_observer import UsageObserver
from onward.errors import StoreError
from onward.limits.registry import ModelRegistry
from onward.logs import log, log_event
from onward.settings import Settings, store_warning
from onward.store.backends.factory import create_database
from onward.store.liveness import HEARTBEAT_SECONDS
from onward.store.session_store import SqlSessionStore
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer
from onward.summary.writer import SummaryFunction
from onward.tokenizer import Tokenizer

SECONDS_PER_DAY = 86400
EXPIRY_INTERVAL_SECONDS = 3600.0
# Loading the vocabulary competes with the first calls for the interpreter, so it starts a little later.
VOCABULARY_DELAY_SECONDS = 0.25


class Engine:
    """Everything in the proxy but its HTTP server.

    Use it as an async context manager. Entering it opens the store, and raises IncompatibleStoreError if that store
    can never be used. If `summarise` is given, that function writes the summaries in place of the upstream.
    """

    def __init__(self, settings: Settings, summarise: SummaryFunction | None = None) -> None:
        self.settings = settings
        self._retention_seconds = settings.retention_days * SECONDS_PER_DAY
        self._background = BackgroundTasks()

        self.store = SqlStore(create_database(settings.store), settings.store_key, records=settings.record)
        self.write_buffer = WriteBehindBuffer(self.store)
        self.write_buffer.listeners.append(log_event)
        session_store = SqlSessionStore(self.store, self.write_buffer)
        self.sessions = SessionCache(session_store, settings.compaction_settings, settings.memory_bytes)
        self.store.live_messages = CachedUserMessages(self.sessions)
        self.archive = ArchiveWriter(self.store, self.write_buffer, settings.record, self._retention_seconds)

        self.upstreams = Upstreams(settings)
        self.scopes = ScopeResolver(settings, self.store)
        self.tokenizer = Tokenizer(settings.tokenizer)
        self.prices = PriceList(settings.prices_for)
        self._models = ModelRegistry(settings.window_for, self.store)
        self.summary_jobs = SummaryJobs(settings, self.store, self.write_buffer, self._models, summarise)
        self.pipeline = self._build_pipeline()

    def _build_pipeline(self) -> Pipeline:
        settings = self.settings
        scheduler = WorkScheduler()
        driver: Driver[ProxyCall] = Driver(self.summary_jobs, scheduler, settings.summary_wait)
        parser = RequestParser(self.tokenizer, self.sessions, self.store, scheduler, settings.max_messages)
        overflow = OverflowHandler(self._models, driver)
        intake = Intake(
            settings, parser, self.sessions.responses, self.upstreams, self._models, self.prices, self.summary_jobs
        )
        return Pipeline(
            scopes=self.scopes,
            sessions=self.sessions,
            intake=intake,
            driver=driver,
            overflow=overflow,
            usage_observer=UsageObserver(self._models, self.store, self.write_buffer, overflow, self._background),
            summary_jobs=self.summary_jobs,
            upstreams=self.upstreams,
            archive=self.archive,
            reporter=Reporter(settings, self.scopes, self.write_buffer),
        )

    async def __aenter__(self) -> Engine:
        if warning := store_warning(self.settings):
            log.warning(warning)
        await self.store.open()
        self._background.start(self._run_maintenance())
        self._background.start(self._send_heartbeats())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._background.cancel()
        self.sessions.close()
        await self.summary_jobs.cancel()
        await self._models.close()
        await self.archive.flush()
        await self.write_buffer.close()
        await self.store.close()
        await self.upstreams.close()

    async def forget(self, key: str) -> bool:
        """Delete all that is held of a session, in memory and in the store. Return whether it was stored."""
        await self.summary_jobs.cancel(key)
        await self.archive.flush()
        self.sessions.forget(key)
        return await self.store.forget(key)

    async def _run_maintenance(self) -> None:
        """Load the vocabulary, and then delete expired sessions at intervals."""
        await asyncio.sleep(VOCABULARY_DELAY_SECONDS)
        self.tokenizer.start()
        with contextlib.suppress(StoreError):
            await self.store.erase_rekey_remnants()
        while True:
            with contextlib.suppress(StoreError):
                await self.store.expire(time.time() - self._retention_seconds)
            await asyncio.sleep(min(EXPIRY_INTERVAL_SECONDS, self._retention_seconds))

    async def _send_heartbeats(self) -> None:
        """Show other processes that this process's unfinished calls are still running."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            with contextlib.suppress(StoreError):
                if not self.store.fault:
                    await self.store.heartbeat()
