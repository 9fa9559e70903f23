"""A SQLite database that writes nothing to disk and ends with its process, for `--store :memory:`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any, NoReturn

import aiosqlite

from onward.errors import StoreError
from onward.store.backends.base import Row, Statement, load_migrations
from onward.store.backends.sqlite import run_transaction

_PRAGMAS = "PRAGMA temp_store = MEMORY; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"


class InMemoryDatabase:
    """A `Database` in this process's memory.

    Such a database has only one connection. Reads and writes take turns on it, so that no read sees an open
    transaction.
    """

    description = "in memory"

    def __init__(self) -> None:
        self._connection: aiosqlite.Connection | None = None
        self._lock = asyncio.Lock()
        self._claimed_names: set[str] = set()

    async def exists(self) -> bool:
        """Return whether the database is open, since nothing of it exists otherwise."""
        return self._connection is not None

    async def open(self, min_version: int = 0) -> None:
        """Create the schema, unless the database is open already."""
        async with self._lock:
            if self._connection is None:
                self._connection = await aiosqlite.connect(":memory:", isolation_level=None)
                await self._connection.executescript("\n".join([_PRAGMAS, *load_migrations("sqlite")]))

    async def close(self) -> None:
        """Close the connection, which discards everything."""
        async with self._lock:
            if self._connection is not None:
                await self._connection.close()
                self._connection = None

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a query and return all of its rows."""
        async with self._use_connection() as connection:
            return list(await connection.execute_fetchall(sql, values))

    async def lookup(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a small query. There is no second connection, so this is the same as `fetch`."""
        return await self.fetch(sql, *values)

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        """Run the statements in one transaction, and return whether the transaction was committed."""
        async with self._use_connection() as connection:
            return await run_transaction(connection, statements, guard)

    async def sync(self) -> None:
        """Do nothing, since there is no disk."""

    @contextlib.asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[bool]:
        """Try to take a named lock within this process, and yield whether the lock was taken."""
        if name in self._claimed_names:
            yield False
            return
        self._claimed_names.add(name)
        try:
            yield True
        finally:
            self._claimed_names.remove(name)

    def exclusive_transaction(self) -> NoReturn:
        """Refuse, because only `onward encrypt` needs such a transaction, and it runs in another process."""
        raise StoreError("a store in memory cannot be reached from another process")

    async def erase_deleted(self, *, rewrite_all: bool = False) -> None:
        """Do nothing, since `secure_delete` has already zeroed the deleted rows."""

    @contextlib.asynccontextmanager
    async def _use_connection(self) -> AsyncIterator[aiosqlite.Connection]:
        async with self._lock:
            if self._connection is None:
                raise StoreError("the store in memory: not open")
            try:
                yield self._connection
            except aiosqlite.Error as error:
                raise StoreError(f"the store in memory: {error}") from error
