"""`Database.claim` on PostgreSQL: named locks between replicas, held as advisory locks.

All of a process's locks are on one connection, and the server releases them when that connection ends. A heartbeat
also makes them leases: the server ends the connection of an owner that is frozen or cut off. An owner that has lost its
connection takes its locks again on a new connection. If another process took a lock in between, one summary is written
twice, which costs money but harms no view.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator

from onward.errors import StoreError
from onward.store.backends.postgres.pool import Connection, PostgresPool

KEEPALIVE_INTERVAL_SECONDS = 1.0
LEASE_DURATION = "20s"  # The server ends a connection that is silent for this long, which releases its locks.
LOCK_KEY_BYTES = 8  # An advisory lock is named by a bigint.

# This changes nothing before PostgreSQL 14, which introduced the setting.
_SET_LEASE = "SELECT set_config(name, $1, false) FROM pg_settings WHERE name = 'idle_session_timeout'"


def advisory_lock_key(name: str) -> int:
    """Return the number that stands for a lock's name on the server."""
    digest = hashlib.sha256(f"onward/{name}".encode()).digest()
    return int.from_bytes(digest[:LOCK_KEY_BYTES], signed=True)


class AdvisoryLocks:
    """The advisory locks that this process holds. Their connection is open only while there are any."""

    def __init__(self, pool: PostgresPool) -> None:
        self._pool = pool
        self._connection: Connection | None = None
        self._connection_lock = asyncio.Lock()
        self._held_keys: set[int] = set()
        self._keepalive_task: asyncio.Task[None] | None = None
        self._release_tasks: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        """Finish any releases that are under way and end the connection, which releases the remaining locks."""
        await asyncio.gather(*self._release_tasks)
        if self._keepalive_task:
            self._keepalive_task.cancel()
            await asyncio.wait([self._keepalive_task])
        self._disconnect()

    @contextlib.asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[bool]:
        """Try to take a named lock, and yield whether the lock was taken.

        Taking and releasing are both shielded from cancellation. A cancelled query would end the connection, and so
        release every other lock.
        """
        key = advisory_lock_key(name)
        acquire_task = asyncio.create_task(self._acquire(key))
        try:
            yield await asyncio.shield(acquire_task)
        finally:
            release_task = asyncio.create_task(self._release(key, acquire_task))
            self._release_tasks.add(release_task)
            release_task.add_done_callback(self._release_tasks.discard)
            await asyncio.shield(release_task)

    async def _acquire(self, key: int) -> bool:
        async with self._connection_lock:
            if key in self._held_keys:  # The server would grant the same lock twice to one connection.
                return False
            if not await self._query("SELECT pg_try_advisory_lock($1)", key):
                return False
            self._held_keys.add(key)
            return True

    async def _release(self, key: int, acquire_task: asyncio.Task[bool]) -> None:
        with contextlib.suppress(StoreError):  # After an error the connection has ended, and the lock with it.
            if not await acquire_task:
                return
            async with self._connection_lock:
                self._held_keys.discard(key)
                if self._connection and not self._connection.is_closed():
                    await self._query("SELECT pg_advisory_unlock($1)", key)

    async def _query(self, sql: str, *values: int) -> bool:
        """Run a query whose result is one boolean, connecting first if necessary."""
        if self._connection is None or self._connection.is_closed():
            self._connection = await self._connect()
            if self._keepalive_task is None:
                self._keepalive_task = asyncio.create_task(self._keep_alive())
        async with self._pool.supervise(self._connection):
            return bool(await self._connection.fetchval(sql, *values))

    async def _connect(self) -> Connection:
        """Open a leased connection, and take again any locks that a lost connection held."""
        connection = await self._pool.connect()
        async with self._pool.supervise(connection):
            await connection.execute(_SET_LEASE, LEASE_DURATION)
            await connection.execute("SELECT pg_try_advisory_lock(unnest($1::bigint[]))", list(self._held_keys))
        return connection

    async def _keep_alive(self) -> None:
        """Renew the lease while any lock is held, and then end the connection."""
        while True:
            await asyncio.sleep(KEEPALIVE_INTERVAL_SECONDS)
            async with self._connection_lock:
                if not self._held_keys:
                    self._disconnect()
                    return
                with contextlib.suppress(StoreError):
                    await self._query("SELECT true")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.terminate()
        self._connection = None
        self._keepalive_task = None
