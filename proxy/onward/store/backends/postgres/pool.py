"""Connections to PostgreSQL that never keep a call waiting for long.

The first use that finds the server gone or silent declares an outage. From then on every use fails at once, and
only a background task touches the network, until it gets an answer. The driver's own pool will not do: before it
takes a connection back it waits for the server to confirm a cancellation, which a silent server never does.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TypeAlias

import asyncpg

from onward.errors import StoreError
from onward.store.backends.postgres.url import Url

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"
CONNECTIONS = 8  # for each process, besides the one that holds its claims
ANSWER_SECONDS = 3.0  # of silence that count as an outage
PROBE_SECONDS = 0.5

# Set after connecting, because poolers refuse start-up parameters that they do not know.
_SETTINGS = """
SET lock_timeout = '1s';
SET statement_timeout = '2500ms';
SET idle_in_transaction_session_timeout = '10s';
SET tcp_keepalives_idle = 30;
SET default_transaction_isolation = 'read committed';
SELECT set_config('application_name', 'onward', false) WHERE current_setting('application_name') = ''
"""
_FAILURES = (OSError, ValueError, OverflowError, asyncpg.PostgresError, asyncpg.InterfaceError)


class Pool:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._idle: list[Connection] = []
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._outage: str | None = None
        self._probe: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        self._probe = self._outage = None
        self._drop_idle()

    async def connect(self) -> Connection:
        """A connection outside the pool, which is the caller's to end."""
        self._check()
        try:
            return await self._connect()
        except Exception as error:  # the driver has no common class for what a bad address or server causes
            raise self._declare_outage(error) from None

    @contextlib.asynccontextmanager
    async def connection(self, seconds: float = ANSWER_SECONDS) -> AsyncIterator[Connection]:
        self._check()
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await self._slots.acquire()
        except TimeoutError:
            raise StoreError(f"{self._url.description}: all {CONNECTIONS} connections are busy") from None
        try:
            self._idle = [each for each in self._idle if not each.is_closed()]
            connection = self._idle.pop() if self._idle else await self.connect()
            async with self.using(connection, seconds):
                yield connection
            self._idle.append(connection)
        finally:
            self._slots.release()

    @contextlib.asynccontextmanager
    async def using(self, connection: Connection, seconds: float = ANSWER_SECONDS) -> AsyncIterator[None]:
        """Any failure ends the connection. That rolls back, and after a failover it finds the new primary."""
        try:
            self._check()
            async with asyncio.timeout(seconds):
                yield
        except BaseException as error:
            is_lost = isinstance(error, OSError) or connection.is_closed()
            connection.terminate()
            if isinstance(error, (*_FAILURES, asyncpg.InternalClientError)):
                raise self._declare_outage(error) if is_lost else StoreError(self._explain(error)) from None
            raise

    async def _connect(self) -> Connection:
        async with asyncio.timeout(ANSWER_SECONDS):
            connection: Connection = await asyncpg.connect(self._url.whole)
            try:
                await connection.execute(_SETTINGS)
            except BaseException:
                connection.terminate()
                raise
        return connection

    def _check(self) -> None:
        if self._outage:
            raise StoreError(self._outage)

    def _explain(self, error: BaseException) -> str:
        """Only the first line, since a server's details quote rows."""
        cause = self._url.scrubbed(str(error)).partition("\n")[0] or type(error).__name__
        return f"{self._url.description}: {'no answer in time' if isinstance(error, TimeoutError) else cause}"

    def _declare_outage(self, error: BaseException) -> StoreError:
        self._outage = self._explain(error)
        self._drop_idle()
        if self._probe is None:
            # A server may accept connections while its commits hang, and calls need a respite from that.
            self._probe = asyncio.create_task(self._await_server(ANSWER_SECONDS * isinstance(error, TimeoutError)))
        return StoreError(self._outage)

    async def _await_server(self, respite: float) -> None:
        await asyncio.sleep(respite)
        while self._outage:
            try:
                self._idle.append(await self._connect())
                self._probe = self._outage = None
            except Exception as error:
                self._outage = self._explain(error)
                await asyncio.sleep(PROBE_SECONDS)

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()
