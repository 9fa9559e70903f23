"""The `Database` protocol on PostgreSQL, through asyncpg."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from onward.store.backends.base import Row, Statement, check_schema_version, load_migrations
from onward.store.backends.postgres.claims import AdvisoryLocks, advisory_lock_key
from onward.store.backends.postgres.pool import Connection, PostgresPool
from onward.store.backends.postgres.url import parse_postgres_url

MIGRATION_TIMEOUT_SECONDS = 30.0  # This includes the wait for a replica that began migrating first.
MAINTENANCE_TIMEOUT_SECONDS = 86400.0  # Re-encrypting or rewriting a large store has no practical limit.
MAX_CACHED_STATEMENTS = 256  # This is more than the store has distinct statements.

_SCHEMA_EXISTS = "SELECT to_regclass('onward_schema') IS NOT NULL"
_TABLE_NAMES = (
    "SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = current_schema() AND tablename LIKE 'onward\\_%'"
)
_LITERAL_OR_PLACEHOLDER = re.compile(r"'[^']*'|\?")


class PostgresDatabase:
    """A `Database` on a PostgreSQL server. The constructor raises `SettingError` for a malformed URL."""

    def __init__(self, location: str) -> None:
        url = parse_postgres_url(location)
        self.description = url.description
        self._pool = PostgresPool(url)
        self._locks = AdvisoryLocks(self._pool)

    async def exists(self) -> bool:
        """Return whether Onward's tables have been created in this database."""
        async with self._pool.acquire() as connection:
            return bool(await connection.fetchval(_SCHEMA_EXISTS))

    async def open(self, min_version: int = 0) -> None:
        """Check the schema's version, and migrate the schema if it is out of date."""
        scripts = load_migrations("postgres")
        async with self._pool.acquire() as connection:
            version = await self._read_schema_version(connection, min_version, len(scripts))
        if version < len(scripts):
            await self._migrate(scripts, min_version)

    async def close(self) -> None:
        """Release this process's locks and close every connection."""
        await self._locks.close()
        await self._pool.close()

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a query and return all of its rows."""
        async with self._pool.acquire() as connection:
            return await _fetch_rows(connection, sql, values)

    async def lookup(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a small query. The pool has several connections, so this is the same as `fetch`."""
        return await self.fetch(sql, *values)

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        """Run the statements in one transaction, and return whether the transaction was committed."""
        async with self._pool.acquire() as connection:
            await connection.execute("BEGIN")
            for index, (sql, rows) in enumerate(statements):
                if not rows:
                    continue
                if index != guard:
                    await connection.executemany(_number_placeholders(sql), rows)
                elif await _execute_and_count(connection, sql, rows) == 0:
                    await connection.execute("ROLLBACK")
                    return False
            await connection.execute("COMMIT")
            return True

    async def sync(self) -> None:
        """Do nothing, since the server flushes each commit as its own settings say."""

    def claim(self, name: str) -> AbstractAsyncContextManager[bool]:
        """Try to take a named lock, as an advisory lock, and yield whether the lock was taken."""
        return self._locks.claim(name)

    @contextlib.asynccontextmanager
    async def exclusive_transaction(self) -> AsyncIterator[_PostgresTransaction]:
        """Open a transaction with no time limit, during which no other process can write."""
        async with self._maintenance_connection() as connection:
            # Every write begins with a statement on this table, so locking it blocks them all.
            await connection.execute("BEGIN; LOCK TABLE onward_meta IN EXCLUSIVE MODE")
            yield _PostgresTransaction(connection)
            await connection.execute("COMMIT")

    async def erase_deleted(self, *, rewrite_all: bool = False) -> None:
        """Rewrite every table if `rewrite_all` is set. Otherwise deleted rows are left to the server's own vacuum."""
        if not rewrite_all:
            return
        async with self._maintenance_connection() as connection:
            for (table,) in await connection.fetch(_TABLE_NAMES):
                # The server's query planner keeps samples of column values, which ANALYZE replaces.
                await connection.execute(f"VACUUM (FULL, ANALYZE) {table}")

    async def _migrate(self, scripts: Sequence[str], min_version: int) -> None:
        async with self._pool.acquire(MIGRATION_TIMEOUT_SECONDS) as connection:
            await connection.execute("SET lock_timeout = 0; SET statement_timeout = 0")
            # The lock is taken first, so that the transaction sees the tables of any replica that it waited for.
            await connection.execute("SELECT pg_advisory_lock($1)", advisory_lock_key("migrations"))
            await connection.execute("BEGIN")
            version = await self._read_schema_version(connection, min_version, len(scripts))
            for script in scripts[version:]:
                await connection.execute(script)
            await connection.execute("UPDATE onward_schema SET version = $1", len(scripts))
            await connection.execute("COMMIT; SELECT pg_advisory_unlock_all()")
            await connection.close()  # A connection without time-outs must not return to the pool.

    async def _read_schema_version(self, connection: Connection, min_version: int, latest_version: int) -> int:
        if not await connection.fetchval(_SCHEMA_EXISTS):
            return 0
        version: int = await connection.fetchval("SELECT coalesce(max(version), 0) FROM onward_schema")
        check_schema_version(self.description, version, min_version, latest_version)
        return version

    @contextlib.asynccontextmanager
    async def _maintenance_connection(self) -> AsyncIterator[Connection]:
        """Yield a connection whose statements have no time limit, and close it afterwards."""
        async with self._pool.acquire(MAINTENANCE_TIMEOUT_SECONDS) as connection:
            await connection.execute("SET lock_timeout = '10s'; SET statement_timeout = 0")
            yield connection
            await connection.close()


class _PostgresTransaction:
    """A `Transaction` on a connection that has already begun it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        return await _fetch_rows(self._connection, sql, values)

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        await self._connection.executemany(_number_placeholders(sql), rows)


async def _fetch_rows(connection: Connection, sql: str, values: Row) -> Sequence[Row]:
    records = await connection.fetch(_number_placeholders(sql), *values)
    return [tuple(record) for record in records]


async def _execute_and_count(connection: Connection, sql: str, rows: Sequence[Row]) -> int:
    """Run a statement once for each row of parameters, and return the number of rows that it changed."""
    changed = 0
    for row in rows:
        command_tag = await connection.execute(_number_placeholders(sql), *row)  # An example is "UPDATE 1".
        changed += int(command_tag.rpartition(" ")[2])
    return changed


@functools.lru_cache(maxsize=MAX_CACHED_STATEMENTS)
def _number_placeholders(sql: str) -> str:
    """Replace each `?` outside a string literal with PostgreSQL's `$1`, `$2` and so on."""
    numbers = itertools.count(1)

    def replace(match: re.Match[str]) -> str:
        if match[0] == "?":
            return f"${next(numbers)}"
        return match[0]

    return _LITERAL_OR_PLACEHOLDER.sub(replace, sql)
