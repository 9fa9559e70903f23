"""Builds the long-lived parts, gives each stage those that it uses, and starts and stops them."""

from __future__ import annotations

import asyncio
import contextlib
import time

from onward.engine.background import Background
from onward.engine.fallback import Fallback
from onward.engine.identity import Scopes
from onward.engine.intake import Intake
from onward.engine.ledger import Ledger
from onward.engine.pipeline import Pipeline
from onward.engine.planner import Planner
from onward.engine.reader import Reader
from onward.engine.recorder import Recorder
from onward.engine.recovery import Recovery
from onward.engine.report import Reports
from onward.engine.sessions import Sessions
from onward.engine.turns import Turns
from onward.engine.upstreams import Upstreams
from onward.engine.user_words import SessionWords
from onward.limits.models import Models
from onward.logs import log, log_event
from onward.money.prices import PriceList
from onward.settings import Settings, store_warning
from onward.store.database import StoreError
from onward.store.journal import Journal
from onward.store.locations import database_at
from onward.store.processes import HEARTBEAT_SECONDS
from onward.store.store import Store
from onward.summary.jobs import Summariser
from onward.summary.text_form import Summarise
from onward.tokenizer import Tokenizer

EXPIRY_SECONDS = 3600.0  # between sweeps
VOCABULARY_DELAY = 0.25  # seconds; loading it competes with the first calls for the interpreter


class Engine:
    """Use it as an async context manager. Entering raises Unopenable."""

    def __init__(self, settings: Settings, summarise: Summarise | None = None) -> None:
        self.settings = settings
        self.upstreams = upstreams = Upstreams(settings)
        self.store = store = Store(database_at(settings.store), settings.store_key, records=settings.record)
        self.journal = journal = Journal(store)
        journal.listeners.append(log_event)
        self.scopes = Scopes(settings, store)
        self.tokenizer = Tokenizer(settings.tokenizer)
        self.sessions = sessions = Sessions(store, settings.rules, settings.memory_bytes)
        self.prices = PriceList(settings.prices_for)
        self._background, turns = Background(), Turns()
        self._models = models = Models(settings.window_for, store)
        self.summariser = Summariser(settings, store, journal, models, upstreams.for_summaries, summarise)

        self.recorder = Recorder(store, journal, settings.record, settings.retention_days * 86400)
        store.held_words = SessionWords(sessions)

        reader = Reader(self.tokenizer, sessions, store, turns, settings.max_messages)
        planner = Planner(store, journal, self.summariser, turns, settings.summary_wait)
        recovery = Recovery(models, planner, settings.max_context)
        self.pipeline = Pipeline(
            scopes=self.scopes,
            sessions=sessions,
            intake=Intake(settings, reader, upstreams, models, self.prices, store),
            planner=planner,
            recovery=recovery,
            fallback=Fallback(planner),
            ledger=Ledger(models, store, journal, recovery, self._background),
            summariser=self.summariser,
            upstreams=upstreams,
            recorder=self.recorder,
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
        await self.summariser.cancel()
        await self._models.close()
        await self.recorder.flush()
        await self.journal.close()
        await self.store.close()
        await self.upstreams.close()

    async def _keep_house(self) -> None:
        await asyncio.sleep(VOCABULARY_DELAY)
        self.tokenizer.start()
        with contextlib.suppress(StoreError):
            await self.store.erase_remnants()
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
                    await self.store.beat()

    async def forget(self, key: str) -> bool:
        """Deletes all that is held of a session. False if there was none."""
        await self.summariser.cancel(key)
        await self.recorder.flush()
        self.sessions.drop(key)
        return await self.store.forget(key)
