"""Claims as PostgreSQL's advisory locks, all of a process's on one connection.

The server frees them when that connection ends. A heartbeat makes them leases too: the server ends the connection
of an owner that is frozen or cut off, and an owner that has lost its connection takes its locks again on the next.
If another process got there first, a summary is made twice, which costs money but harms no view.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator

from onward.errors import StoreError
from onward.store.backends.postgres.pool import Connection, Pool

HEARTBEAT_SECONDS = 1.0
LEASE = "20s"


def lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"onward/{name}".encode()).digest()[:8], signed=True)


class Claims:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._connection: Connection | None = None
        self._turn = asyncio.Lock()
        self._held: set[int] = set()
        self._heartbeat: asyncio.Task[None] | None = None
        self._releases: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        await asyncio.gather(*self._releases)
        if self._heartbeat:
            self._heartbeat.cancel()
            await asyncio.wait([self._heartbeat])
        self._hang_up()

    @contextlib.asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[bool]:
        """Shielded at both ends: a cancelled query would end the connection, and every other claim with it."""
        key = lock_key(name)
        taking = asyncio.create_task(self._take(key))
        try:
            yield await asyncio.shield(taking)
        finally:
            release = asyncio.create_task(self._release(key, taking))
            self._releases.add(release)
            release.add_done_callback(self._releases.discard)
            await asyncio.shield(release)

    async def _take(self, key: int) -> bool:
        async with self._turn:
            # The server would grant a lock twice to one connection.
            if key in self._held or not await self._ask("SELECT pg_try_advisory_lock($1)", key):
                return False
            self._held.add(key)
            return True

    async def _release(self, key: int, taking: asyncio.Task[bool]) -> None:
        with contextlib.suppress(StoreError):  # the connection has ended then, and the lock with it
            if await taking:
                async with self._turn:
                    self._held.discard(key)
                    if self._connection and not self._connection.is_closed():
                        await self._ask("SELECT pg_advisory_unlock($1)", key)

    async def _ask(self, sql: str, *values: int) -> bool:
        if self._connection is None or self._connection.is_closed():
            self._connection = await self._connect()
            self._heartbeat = self._heartbeat or asyncio.create_task(self._beat())
        async with self._pool.using(self._connection):
            return bool(await self._connection.fetchval(sql, *values))

    async def _connect(self) -> Connection:
        connection = await self._pool.connect()
        async with self._pool.using(connection):
            lease = "SELECT set_config(name, $1, false) FROM pg_settings WHERE name = 'idle_session_timeout'"
            await connection.execute(lease, LEASE)  # a setting since PostgreSQL 14
            await connection.execute("SELECT pg_try_advisory_lock(unnest($1::bigint[]))", list(self._held))
        return connection

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            async with self._turn:
                if not self._held:
                    return self._hang_up()
                with contextlib.suppress(StoreError):
                    await self._ask("SELECT true")

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.terminate()
        self._connection = self._heartbeat = None
