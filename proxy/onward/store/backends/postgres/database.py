"""PostgreSQL, for replicas that share one store."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from onward.store.backends.base import Row, Statement, check_version, migrations
from onward.store.backends.postgres.claims import Claims, lock_key
from onward.store.backends.postgres.pool import Connection, Pool
from onward.store.backends.postgres.url import parse

MIGRATE_SECONDS = 30.0  # including the wait for a replica that began first
REWRITE_SECONDS = 86400.0
_TABLES = (
    "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = current_schema() AND tablename LIKE 'onward\\_%'"
)


class Postgres:
    """Raises SettingError for a malformed URL."""

    def __init__(self, location: str) -> None:
        url = parse(location)
        self.description = url.description
        self._pool = Pool(url)
        self._claims = Claims(self._pool)

    async def open(self, least_version: int = 0) -> None:
        scripts = migrations("postgres")
        async with self._pool.connection() as connection:
            if await self._version(connection, least_version, len(scripts)) == len(scripts):
                return
        async with self._pool.connection(MIGRATE_SECONDS) as connection:
            await connection.execute("SET lock_timeout = 0; SET statement_timeout = 0")
            # Taken before the transaction begins, so that it sees the tables of the replica that it waited for.
            await connection.execute("SELECT pg_advisory_lock($1)", lock_key("migrations"))
            await connection.execute("BEGIN")
            for script in scripts[await self._version(connection, least_version, len(scripts)) :]:
                await connection.execute(script)
            await connection.execute("UPDATE onward_schema SET version = $1", len(scripts))
            await connection.execute("COMMIT; SELECT pg_advisory_unlock_all()")
            await connection.close()  # it has no time-outs now

    async def _version(self, connection: Connection, least: int, known: int) -> int:
        if not await connection.fetchval("SELECT to_regclass('onward_schema') IS NOT NULL"):
            return 0
        version: int = await connection.fetchval("SELECT coalesce(max(version), 0) FROM onward_schema")
        check_version(self.description, version, least, known)
        return version

    async def close(self) -> None:
        await self._claims.close()
        await self._pool.close()

    async def peek(self, sql: str, *values: Any) -> Sequence[Row]:
        return await self.fetch(sql, *values)

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        async with self._pool.connection() as connection:
            return [tuple(record) for record in await connection.fetch(_numbered(sql), *values)]

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        async with self._pool.connection() as connection:
            await connection.execute("BEGIN")
            for position, (sql, rows) in enumerate(statements):
                if rows and position != guard:
                    await connection.executemany(_numbered(sql), rows)
                elif rows and not await _changes(connection, _numbered(sql), rows):
                    await connection.execute("ROLLBACK")
                    return False
            await connection.execute("COMMIT")
            return True

    async def sync(self) -> None:
        """Do nothing: the server flushes each commit, as its own settings say."""

    def claim(self, name: str) -> AbstractAsyncContextManager[bool]:
        return self._claims.claim(name)

    @contextlib.asynccontextmanager
    async def _unhurried(self) -> AsyncIterator[Connection]:
        async with self._pool.connection(REWRITE_SECONDS) as connection:
            await connection.execute("SET lock_timeout = '10s'; SET statement_timeout = 0")
            yield connection
            await connection.close()

    @contextlib.asynccontextmanager
    async def exclusively(self) -> AsyncIterator[_Transaction]:
        async with self._unhurried() as connection:
            await connection.execute("BEGIN; LOCK TABLE onward_meta IN EXCLUSIVE MODE")  # every write begins there
            yield _Transaction(connection)
            await connection.execute("COMMIT")

    async def erase_deleted(self, *, is_thorough: bool = False) -> None:
        """Otherwise it is left to the server's vacuum. Its planner keeps samples of values, which `ANALYZE` renews."""
        if is_thorough:
            async with self._unhurried() as connection:
                for (table,) in await connection.fetch(_TABLES):
                    await connection.execute(f"VACUUM (FULL, ANALYZE) {table}")


class _Transaction:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        return [tuple(record) for record in await self._connection.fetch(_numbered(sql), *values)]

    async def run(self, sql: str, rows: Sequence[Row]) -> None:
        await self._connection.executemany(_numbered(sql), rows)


async def _changes(connection: Connection, sql: str, rows: Sequence[Row]) -> int:
    tags = [await connection.execute(sql, *row) for row in rows]  # such as "UPDATE 1"
    return sum(int(tag.rpartition(" ")[2]) for tag in tags)


@functools.lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    """With $1, $2... for the ? marks outside quotes."""
    numbers = itertools.count(1)
    return re.sub(r"'[^']*'|\?", lambda match: f"${next(numbers)}" if match[0] == "?" else match[0], sql)
