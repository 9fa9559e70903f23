"""A pool of PostgreSQL connections that never keeps a call waiting for long.

The first use that finds the server gone or silent declares an outage. From then on every use fails at once, and only a
background probe touches the network, until the server answers it.

asyncpg's own pool cannot do this. Before it takes a connection back, it waits for the server to confirm a cancellation,
which a silent server never does.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TypeAlias

import asyncpg

from onward.errors import StoreError
from onward.store.backends.postgres.url import PostgresUrl

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"

MAX_CONNECTIONS = 8  # This is for each process, and leaves out the connection that holds its advisory locks.
RESPONSE_TIMEOUT_SECONDS = 3.0  # Silence for this long counts as an outage.
PROBE_INTERVAL_SECONDS = 0.5  # The pause between attempts to reconnect during an outage.

# These are set after connecting, because connection poolers refuse start-up parameters that they do not know.
_CONNECTION_SETTINGS = """
SET lock_timeout = '1s';
SET statement_timeout = '2500ms';
SET idle_in_transaction_session_timeout = '10s';
SET tcp_keepalives_idle = 30;
SET default_transaction_isolation = 'read committed';
SELECT set_config('application_name', 'onward', false) WHERE current_setting('application_name') = ''
"""
_DRIVER_ERRORS = (
    OSError,
    ValueError,
    OverflowError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)


class PostgresPool:
    """Lends connections, and turns their failures into `StoreError`s that never quote the password."""

    def __init__(self, url: PostgresUrl) -> None:
        self._url = url
        self._idle: list[Connection] = []
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._outage_message: str | None = None
        self._probe_task: asyncio.Task[None] | None = None

    async def close(self) -> None:
        """Stop probing and close the idle connections. The pool can be used again afterwards."""
        if self._probe_task:
            self._probe_task.cancel()
            await asyncio.wait([self._probe_task])
        self._end_outage()
        self._drop_idle_connections()

    async def connect(self) -> Connection:
        """Open a connection outside the pool. The caller must close it."""
        self._fail_during_outage()
        try:
            return await self._open_connection()
        except Exception as error:  # asyncpg has no common class for the errors that a bad address or server causes.
            raise self._declare_outage(error) from None

    @contextlib.asynccontextmanager
    async def acquire(self, timeout: float = RESPONSE_TIMEOUT_SECONDS) -> AsyncIterator[Connection]:
        """Lend a connection for at most `timeout` seconds."""
        self._fail_during_outage()
        try:
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                await self._slots.acquire()
        except TimeoutError:
            raise StoreError(f"{self._url.description}: all {MAX_CONNECTIONS} connections are busy") from None
        try:
            connection = self._pop_idle_connection() or await self.connect()
            async with self.supervise(connection, timeout):
                yield connection
            self._idle.append(connection)
        finally:
            self._slots.release()

    @contextlib.asynccontextmanager
    async def supervise(self, connection: Connection, timeout: float = RESPONSE_TIMEOUT_SECONDS) -> AsyncIterator[None]:
        """Limit the time that a block may use a connection, and end the connection after any failure.

        Ending the connection rolls back its transaction. After a failover, the next connection finds the new primary.
        """
        try:
            self._fail_during_outage()
            async with asyncio.timeout(timeout):
                yield
        except BaseException as error:
            is_server_lost = isinstance(error, OSError) or connection.is_closed()
            connection.terminate()
            if not isinstance(error, _DRIVER_ERRORS):
                raise
            if is_server_lost:
                raise self._declare_outage(error) from None
            raise StoreError(self._describe_error(error)) from None

    async def _open_connection(self) -> Connection:
        async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
            connection: Connection = await asyncpg.connect(self._url.dsn)
            try:
                await connection.execute(_CONNECTION_SETTINGS)
            except BaseException:
                connection.terminate()
                raise
        return connection

    def _pop_idle_connection(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.is_closed():
                return connection
        return None

    def _drop_idle_connections(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    def _describe_error(self, error: BaseException) -> str:
        """Return a message that is safe to show. Only the error's first line is used, since its details quote rows."""
        if isinstance(error, TimeoutError):
            return f"{self._url.description}: no answer in time"
        first_line = self._url.redact(str(error)).partition("\n")[0]
        return f"{self._url.description}: {first_line or type(error).__name__}"

    def _fail_during_outage(self) -> None:
        if self._outage_message:
            raise StoreError(self._outage_message)

    def _declare_outage(self, error: BaseException) -> StoreError:
        """Make every use fail until the server answers again, and return the error to raise."""
        self._outage_message = self._describe_error(error)
        self._drop_idle_connections()
        if self._probe_task is None:
            self._probe_task = asyncio.create_task(self._probe(after_timeout=isinstance(error, TimeoutError)))
        return StoreError(self._outage_message)

    def _end_outage(self) -> None:
        self._outage_message = None
        self._probe_task = None

    async def _probe(self, *, after_timeout: bool) -> None:
        """Keep trying to connect, and end the outage on success."""
        if after_timeout:
            # A server may accept connections while its commits hang. The pause lets calls through in the meantime.
            await asyncio.sleep(RESPONSE_TIMEOUT_SECONDS)
        while self._outage_message:
            try:
                self._idle.append(await self._open_connection())
                self._end_outage()
            except Exception as error:
                self._outage_message = self._describe_error(error)
                await asyncio.sleep(PROBE_INTERVAL_SECONDS)
