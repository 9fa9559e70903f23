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

from onward.errors import StoreError
from onward.store.backends.base import Row, Statement, check_version, migrations
from onward.store.errors import ReopenRequiredError

BUSY_SECONDS = 1.0  # the longest that a call waits for another process's write
MIGRATE_SECONDS = 3.0
PRESENCE_SECONDS = 1.0  # between a reader's looks at whether the file is still there; each write looks
CHECKED_BYTES = 32 << 20  # a larger file would hold up the start, so it is checked only once it has shown damage
WAL_BYTES = 16 << 20  # what the write-ahead log shrinks back to
APPLICATION_ID = 0x4F4E5744  # "ONWD"
READER, WRITER = 0, 1
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class SQLite:
    def __init__(self, path: Path) -> None:
        self.description = str(path)
        self._path = path
        self._connections: list[aiosqlite.Connection] = []
        self._direct: sqlite3.Connection | None = None
        self._writing = asyncio.Lock()
        self._failure: StoreError | None = None
        self._damage: ReopenRequiredError | None = None
        self._damaged_file: tuple[int, ...] = ()  # so that it is not checked again until it changes
        self._was_read_only = False
        self._inode = 0  # of the file that is open
        self._looked = 0.0

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if _code(error) in _DAMAGE:
                raise self._damaged(str(error)) from error
            self._was_read_only |= _code(error) == sqlite3.SQLITE_READONLY
            raise StoreError(f"{self._path}: {error}") from error

    def _damaged(self, cause: str) -> ReopenRequiredError:
        self._damage = ReopenRequiredError(
            f"{self._path}: {cause}. It is left as it is; move it away to start a new store"
        )
        return self._damage

    async def open(self, least_version: int = 0) -> None:
        async with self._writing:
            await self._disconnect()
            with self._errors():
                await asyncio.to_thread(self._inspect)
                await asyncio.to_thread(self._migrate, least_version)
                await self._connect()

    def _uri(self, mode: str) -> str:
        return f"{self._path.absolute().as_uri()}?mode={mode}"

    async def _connect(self) -> None:
        self._was_read_only = False
        for mode in ("ro", "rw"):
            connection = aiosqlite.connect(self._uri(mode), uri=True, timeout=BUSY_SECONDS, isolation_level=None)
            self._connections.append(await connection)
        # NORMAL keeps every commit through a crash of the process, if not the last ones through a power cut.
        await self._connections[WRITER].executescript(
            "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL; "
            f"PRAGMA journal_size_limit = {WAL_BYTES}"
        )
        self._direct = sqlite3.connect(self._uri("ro"), timeout=0, uri=True)
        self._inode = self._path.stat().st_ino

    def _check_presence(self) -> None:
        """SQLite goes on using a file that has been deleted or replaced, and all that it writes there is lost."""
        self._looked = time.monotonic()
        with contextlib.suppress(FileNotFoundError):
            if not self._direct or self._path.stat().st_ino == self._inode:
                return
        raise ReopenRequiredError(
            f"{self._path}: the file was deleted or replaced while in use, and is being opened afresh"
        )

    async def _disconnect(self) -> None:
        """The last connection to close copies the log into the file, unless it is the reader."""
        if self._direct:
            self._direct.close()
        connections, self._connections, self._direct = self._connections, [], None
        for connection in reversed(connections) if self._damage else connections:
            await connection.close()

    def _inspect(self) -> None:
        """Looks for damage through a connection that cannot write."""
        if not self._path.exists():
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, 0o600))
        status = self._path.stat()
        file = (status.st_ino, status.st_size, status.st_mtime_ns)
        if self._damage and file == self._damaged_file:
            raise ReopenRequiredError(str(self._damage))
        check = "PRAGMA quick_check(1)" if self._damage or status.st_size <= CHECKED_BYTES else "SELECT 'ok'"
        try:
            with contextlib.closing(sqlite3.connect(self._uri("ro"), BUSY_SECONDS, uri=True)) as connection:
                connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
                fault = connection.execute(check).fetchall() != [("ok",)] and "database disk image is malformed"
        except sqlite3.Error as error:
            if _code(error) not in _DAMAGE and self._damage:
                raise
            fault = _code(error) in _DAMAGE and str(error)  # any other may be mended by a connection that can write
        if fault:
            self._damaged_file = file
            raise self._damaged(fault)
        self._damage = None

    def _migrate(self, least: int) -> None:
        scripts = migrations("sqlite")
        with contextlib.closing(sqlite3.connect(self._path, MIGRATE_SECONDS, isolation_level=None)) as connection:
            if self._version(connection, least, len(scripts)) == len(scripts):
                return
            os.chmod(self._path, 0o600)
            _use_wal(connection)
            connection.execute("BEGIN IMMEDIATE")
            for script in scripts[self._version(connection, least, len(scripts)) :]:
                for statement in _statements(script):
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {len(scripts)}")
            connection.execute("COMMIT")

    def _version(self, connection: sqlite3.Connection, least: int, known: int) -> int:
        version, application, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise StoreError(f"{self._path}: this database belongs to another program")
        check_version(self.description, version, least, known)
        return int(version)

    async def close(self) -> None:
        async with self._writing:
            await self._disconnect()

    def _connection(self, number: int) -> aiosqlite.Connection:
        if self._damage or len(self._connections) < 2:
            raise ReopenRequiredError(str(self._damage or f"{self._path}: not open"))
        return self._connections[number]

    async def peek(self, sql: str, *values: Any) -> Sequence[Row]:
        """On the event loop: a hand-over to a thread costs ten times the look-up. It never waits for a lock."""
        if time.monotonic() > self._looked + PRESENCE_SECONDS:
            with self._errors():
                self._check_presence()
        if self._direct and not self._damage:
            with contextlib.suppress(sqlite3.Error):  # `fetch` waits, or names the fault
                return self._direct.execute(sql, values).fetchall()
        return await self.fetch(sql, *values)

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        if len(self._connections) < 2:
            async with self._writing:  # a write may be renewing them
                pass
        with self._errors():
            return list(await self._connection(READER).execute_fetchall(sql, values))

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        before = self._failure
        async with self._writing:
            if self._failure and self._failure is not before:  # spare a queue of calls one time-out each
                raise StoreError(str(self._failure))
            try:
                with self._errors():
                    self._check_presence()
                    if self._was_read_only and not self._damage:  # a connection stays so after its file is mended
                        await self._disconnect()
                        await self._connect()
                    return await _transact(self._connection(WRITER), statements, guard)
            except StoreError as error:
                self._failure = error
                raise

    async def sync(self) -> None:
        """Flush the write-ahead log, by one commit under `synchronous = FULL`."""
        async with self._writing:
            with self._errors():
                connection = self._connection(WRITER)
                try:
                    await connection.executescript(
                        f"PRAGMA synchronous = FULL; PRAGMA application_id = {APPLICATION_ID}"
                    )
                finally:
                    await connection.executescript("PRAGMA synchronous = NORMAL")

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

    @contextlib.asynccontextmanager
    async def exclusively(self) -> AsyncIterator[_Transaction]:
        async with self._writing:
            with self._errors():
                await (connection := self._connection(WRITER)).execute_fetchall("BEGIN IMMEDIATE")
                try:
                    yield _Transaction(connection)
                    await connection.commit()
                finally:
                    await connection.rollback()

    async def erase_deleted(self, *, is_thorough: bool = False) -> None:
        """`secure_delete` zeroes the rows, but their pages linger in the log."""
        async with self._writing:
            with self._errors():
                connection = self._connection(WRITER)
                if is_thorough:
                    await connection.execute_fetchall("VACUUM")
                [(is_busy, *_)] = await connection.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy and is_thorough:
            raise StoreError(f"{self._path}: another program is reading it, so its old text is not yet erased")


class _Transaction:
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        return list(await self._connection.execute_fetchall(sql, values))

    async def run(self, sql: str, rows: Sequence[Row]) -> None:
        await self._connection.executemany(sql, rows)


def _code(error: Exception) -> int:
    """SQLite's primary result code, or 0."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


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
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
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
