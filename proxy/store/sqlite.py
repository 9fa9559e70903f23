"""SQLite in WAL mode: one connection that writes and one that reads, so that a read never waits for a write."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

import aiosqlite

from proxy.store.database import NewerSchema, Row, Statement, StoreError, migrations

BUSY_SECONDS = 1.0  # the longest that a call waits for another process's write
MIGRATE_SECONDS = 3.0
APPLICATION_ID = 0x4F4E5744  # "ONWD"


class SQLite:
    def __init__(self, path: Path) -> None:
        self.description = str(path)
        self._path = path
        self._connections: list[aiosqlite.Connection] = []
        self._writing = asyncio.Lock()
        self._failure: StoreError | None = None

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self._path}: {error}") from error

    async def open(self) -> None:
        await self.close()
        with self._errors():
            await asyncio.to_thread(self._migrate)
            for _ in range(2):
                connection = await aiosqlite.connect(self._path, timeout=BUSY_SECONDS, isolation_level=None)
                self._connections.append(connection)
            # NORMAL keeps every commit through a crash of the process, if not the last ones through a power cut.
            await self._connections[1].executescript(
                "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON"
            )

    def _migrate(self) -> None:
        if not self._path.exists():
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600))
        scripts = migrations("sqlite")
        with contextlib.closing(sqlite3.connect(self._path, MIGRATE_SECONDS, isolation_level=None)) as connection:
            if self._version(connection, len(scripts)) == len(scripts):
                return
            os.chmod(self._path, 0o600)
            _use_wal(connection)
            connection.execute("BEGIN IMMEDIATE")
            for script in scripts[self._version(connection, len(scripts)) :]:
                for statement in _statements(script):
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {len(scripts)}")
            connection.execute("COMMIT")

    def _version(self, connection: sqlite3.Connection, known: int) -> int:
        version, application, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if version > known:
            raise NewerSchema(self.description, version, known)
        if tables and application != APPLICATION_ID:
            raise StoreError(f"{self._path}: this database belongs to another program")
        return int(version)

    async def close(self) -> None:
        async with self._writing:
            connections, self._connections = self._connections, []
            for connection in connections:
                await connection.close()

    def _connection(self, number: int) -> aiosqlite.Connection:
        if len(self._connections) < 2:
            raise StoreError(f"{self._path}: not open")
        return self._connections[number]

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        with self._errors():
            return list(await self._connection(0).execute_fetchall(sql, values))

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        before = self._failure
        async with self._writing:
            if self._failure and self._failure is not before:  # spare a queue of calls one time-out each
                raise StoreError(str(self._failure))
            try:
                with self._errors():
                    return await _transact(self._connection(1), statements, guard)
            except StoreError as error:
                self._failure = error
                raise

    @contextlib.asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[bool]:
        import filelock  # slow to import, and not needed until the first summary

        # A bounded set of empty files, never removed: removing a lock file races with taking it.
        bucket = hashlib.sha256(name.encode()).hexdigest()[:4]
        lock = filelock.FileLock(Path(f"{self._path}.locks", bucket), blocking=False, mode=0o600, thread_local=False)
        with self._errors(), contextlib.suppress(filelock.Timeout):
            Path(lock.lock_file).parent.mkdir(0o700, exist_ok=True)
            lock.acquire()
        try:
            yield lock.is_locked
        finally:
            lock.release()

    async def search(self, shelf: str, other_than: str, terms: Sequence[str], most: int) -> Sequence[Row]:
        either = " OR ".join('"{}"'.format(term.replace('"', "")) for term in terms)
        return await self.fetch(
            "SELECT m.text, m.terms FROM onward_memory_index JOIN onward_memories m ON m.number = "
            "onward_memory_index.rowid WHERE onward_memory_index MATCH ? AND m.session <> ? ORDER BY rank LIMIT ?",
            f'shelf: "{shelf}" AND terms: ({either})',
            other_than,
            most,
        )


async def _transact(connection: aiosqlite.Connection, statements: Sequence[Statement], guard: int | None) -> bool:
    await connection.execute_fetchall("BEGIN IMMEDIATE")
    try:
        for position, (sql, rows) in enumerate(statements):
            if rows and (await connection.executemany(sql, rows)).rowcount == 0 and position == guard:
                return False
        await connection.commit()
        return True
    finally:
        if connection.in_transaction:
            await connection.rollback()


def _use_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this needs, so processes that start together take turns."""
    deadline = time.monotonic() + MIGRATE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _statements(script: str) -> Iterator[str]:
    """`executescript` would commit the transaction that makes a migration atomic."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
