"""The long-lived parts that every call shares, wired together."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterable, Coroutine
from typing import Any

from onward.call import Incoming, Target
from onward.dialects import MESSAGES
from onward.dialects.base import Dialect
from onward.engine.identity import SHARED, credential_hash
from onward.engine.planner import Planner
from onward.engine.reader import Reader
from onward.engine.recovery import Recovery
from onward.engine.tokenizer import Tokenizer
from onward.limits.models import Windows
from onward.logs import log_event
from onward.settings import SettingError, Settings
from onward.store.database import StoreError
from onward.store.journal import Journal
from onward.store.session import Sessions
from onward.store.store import Store, database_at, subject_of
from onward.summary.jobs import Summariser
from onward.upstream import headers as header
from onward.upstream.client import Upstream
from onward.upstream.headers import Headers
from onward.upstream.reply import Reply

EXPIRY_SECONDS = 3600.0  # between sweeps
VOCABULARY_DELAY = 0.25  # seconds; loading it competes with the first calls for the interpreter


class Engine:
    """Use it as an async context manager. Entering raises NewerSchema."""

    def __init__(self, settings: Settings) -> None:
        main, anthropic = settings.upstream or settings.anthropic_upstream, settings.anthropic_upstream
        if main is None:
            raise SettingError("No upstream is set. Give --upstream the base URL that your agent used until now.")
        addresses = filter(None, {main, anthropic, settings.summary_upstream})
        self._upstreams = {address: Upstream(address, settings.timeout) for address in addresses}
        self._main, self._anthropic = self._upstreams[main], self._upstreams[anthropic or main]
        self._tasks: set[asyncio.Task[Any]] = set()
        self.settings = settings
        self.store = Store(database_at(settings.store))
        self.journal = Journal(self.store)
        self.journal.listeners.append(log_event)
        self.tokenizer = Tokenizer(settings.tokenizer)
        self.reader = Reader(self.tokenizer, settings.max_messages)
        self.sessions = Sessions(self.store)
        self.windows = Windows(settings, self.store)
        elsewhere = self._upstreams[settings.summary_upstream] if settings.summary_upstream else None
        self.summariser = Summariser(settings, self.store, self.journal, self.windows, elsewhere)
        self.planner = Planner(settings, self.store, self.journal, self.windows, self.summariser)
        self.recovery = Recovery(self.windows, self.planner)

    async def __aenter__(self) -> Engine:
        await self.store.open()
        self.in_background(self._keep_house())
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.summariser.cancel()
        await self.windows.close()
        await self.journal.close()
        await self.store.close()
        for upstream in self._upstreams.values():
            await upstream.close()

    def in_background(self, work: Coroutine[Any, Any, Any]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _keep_house(self) -> None:
        await asyncio.sleep(VOCABULARY_DELAY)
        self.tokenizer.start()
        retention = self.settings.retention_days * 86400
        while True:
            with contextlib.suppress(StoreError):
                await self.store.expire(time.time() - retention)
            await asyncio.sleep(min(EXPIRY_SECONDS, retention))

    def scope_of(self, headers: Headers, query: str = "") -> tuple[str, str]:
        """The hash of a request's credential, and the scope that its state is kept under."""
        credential = credential_hash(self.store.salt, header.credentials(headers, query))
        scope = SHARED if self.settings.scope == "shared" else credential
        return credential, f"shadow-{scope}" if self.settings.shadow else scope

    def upstream_for(self, headers: Headers, dialect: Dialect | None) -> Upstream:
        is_anthropic = dialect is MESSAGES if dialect else bool(header.get(headers, b"anthropic-version"))
        return self._anthropic if is_anthropic else self._main

    def _outgoing(self, headers: Headers, upstream: Upstream) -> Headers:
        """The configured key goes to the main upstream alone, and the access token to none."""
        settings, headers = self.settings, header.for_upstream(headers)
        if settings.api_key and upstream is self._main:
            headers = header.with_key(headers, settings.api_key)
        if token := settings.access_token:
            headers = [each for each in headers if token not in header.credentials([each])]
        return headers

    def target(self, dialect: Dialect, incoming: Incoming, scope: str, model: str) -> Target:
        upstream = self.upstream_for(incoming.headers, dialect)
        headers = header.readable(self._outgoing(incoming.headers, upstream))
        subject = subject_of(scope, str(upstream.address), model)
        return Target(upstream, incoming.path, incoming.query, headers, model, subject)

    async def relay(
        self,
        method: str,
        path: str,
        query: str,
        headers: Headers,
        body: bytes | AsyncIterable[bytes],
        dialect: Dialect | None = None,
    ) -> Reply:
        upstream = self.upstream_for(headers, dialect)
        length = [] if isinstance(body, bytes) else [each for each in headers if each[0] == b"content-length"]
        outgoing = self._outgoing(headers, upstream) + length
        return Reply(await upstream.send(method, upstream.address.url(path, query), outgoing, body), upstream.address)

    async def forget(self, key: str) -> bool:
        await self.summariser.cancel(key)
        await self.journal.flush()
        self.sessions.drop(key)
        return await self.store.forget(key)
