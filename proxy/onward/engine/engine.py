"""Builds the long-lived parts, gives each stage those that it uses, and starts and stops them."""

from __future__ import annotations

import asyncio
import contextlib
import time

from onward.engine.ahead import Ahead
from onward.engine.background import Background
from onward.engine.client_compaction import Carrier
from onward.engine.fallback import Fallback
from onward.engine.former_names import FormerNames
from onward.engine.forwarding import Forwarder
from onward.engine.identity import Scopes
from onward.engine.intake import Intake
from onward.engine.ledger import Ledger
from onward.engine.pipeline import Pipeline
from onward.engine.planner import Planner
from onward.engine.reader import Reader
from onward.engine.recovery import Recovery
from onward.engine.report import Reports
from onward.engine.saving import Saving
from onward.engine.tokenizer import Tokenizer
from onward.engine.upstreams import Upstreams
from onward.limits.models import Models
from onward.limits.prices import PriceList
from onward.logs import log_event
from onward.settings import Settings
from onward.store.database import StoreError
from onward.store.journal import Journal
from onward.store.session import Sessions
from onward.store.store import Store, database_at
from onward.summary.jobs import Summariser

EXPIRY_SECONDS = 3600.0  # between sweeps
VOCABULARY_DELAY = 0.25  # seconds; loading it competes with the first calls for the interpreter


class Engine:
    """Use it as an async context manager. Entering raises NewerSchema."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.upstreams = upstreams = Upstreams(settings)
        self.store = store = Store(database_at(settings.store))
        self.journal = journal = Journal(store)
        journal.listeners.append(log_event)
        self.scopes = Scopes(settings, store)
        self.reports = Reports(settings, self.scopes, journal)
        self.tokenizer = Tokenizer(settings.tokenizer)
        self._background = Background()
        self._sessions = Sessions(store)
        self._models = models = Models(settings.window_for, store)
        self.prices = PriceList(settings.prices_for)
        self.summariser = Summariser(settings, store, journal, models, upstreams.for_summaries)

        intake = Intake(
            settings,
            Reader(self.tokenizer, settings.max_messages, FormerNames(store)),
            self._sessions,
            upstreams,
            Carrier(settings, store),
        )
        self._saving = saving = Saving(settings, self.prices, self.summariser)
        planner = Planner(settings, store, journal, models, self.summariser, saving)
        recovery = Recovery(models, planner, settings.max_context)
        ledger = Ledger(models, store, journal, recovery, self._background)
        self.pipeline = Pipeline(
            self.scopes,
            Ahead(settings, self._sessions, models, upstreams),
            intake,
            planner,
            Forwarder(models),
            recovery,
            Fallback(planner),
            ledger,
            saving,
            self.summariser,
            upstreams,
            self.reports,
        )

    async def __aenter__(self) -> Engine:
        await self.store.open()
        self._background.start(self._keep_house())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._background.cancel()
        self._saving.cancel()
        await self.summariser.cancel()
        await self._models.close()
        await self.journal.close()
        await self.store.close()
        await self.upstreams.close()

    async def _keep_house(self) -> None:
        await asyncio.sleep(VOCABULARY_DELAY)
        self.tokenizer.start()
        retention = self.settings.retention_days * 86400
        while True:
            with contextlib.suppress(StoreError):
                await self.store.expire(time.time() - retention)
            await asyncio.sleep(min(EXPIRY_SECONDS, retention))

    async def forget(self, key: str) -> bool:
        """Deletes all that is held of a session. False if there was none."""
        self._saving.cancel(key)
        await self.summariser.cancel(key)
        await self.journal.flush()
        self._sessions.drop(key)
        self.reports.views.drop(key)
        return await self.store.forget(key)
