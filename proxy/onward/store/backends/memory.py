"""A store that writes nothing to disk, and ends with its process. It never waits, so it runs on the event loop."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, NoReturn

from onward.errors import StoreError
from onward.store.backends.base import Row, Statement, migrations


class InMemory:
    description = "in memory"

    def __init__(self) -> None:
        self._connection: sqlite3.Connection | None = None
        self._claims: set[str] = set()

    async def open(self, least_version: int = 0) -> None:
        if self._connection is None:
            self._connection = sqlite3.connect(":memory:", isolation_level=None)
            settings = "PRAGMA temp_store = MEMORY; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
            self._connection.executescript("\n".join([settings, *migrations("sqlite")]))

    async def close(self) -> None:
        if self._connection:
            self._connection.close()

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        assert self._connection
        try:
            with self._connection:  # commits, or rolls back
                yield self._connection
        except sqlite3.Error as error:
            raise StoreError(f"the store in memory: {error}") from error

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        with self._connected() as connection:
            return connection.execute(sql, values).fetchall()

    peek = fetch

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        with self._connected() as connection:
            connection.execute("BEGIN")
            for position, (sql, rows) in enumerate(statements):
                if rows and connection.executemany(sql, rows).rowcount == 0 and position == guard:
                    connection.rollback()
                    return False
        return True

    async def sync(self) -> None:
        """Do nothing: there is no disk."""

    @contextlib.asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[bool]:
        if name in self._claims:
            yield False
            return
        self._claims.add(name)
        try:
            yield True
        finally:
            self._claims.remove(name)

    def exclusively(self) -> NoReturn:
        raise StoreError("a store in memory cannot be reached from another process")

    async def erase_deleted(self, *, is_thorough: bool = False) -> None:
        """`secure_delete` has zeroed the rows."""
