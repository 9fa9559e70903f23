"""A SQLite file as the store's database, through aiosqlite.

The file is in write-ahead-log (WAL) mode, so a read never waits for a write. Each process has three connections, each
with its own worker thread: a writer, a reader, and a second reader for the small lookups that every call makes.

Much of this module deals with the file itself. A file that is damaged, or that belongs to another program, is never
written to. A file that is deleted, replaced or made writable again while in use is opened afresh.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from sqlite3 import SQLITE_BUSY, SQLITE_CORRUPT, SQLITE_NOTADB, SQLITE_READONLY, complete_statement
from typing import Any, Literal, NamedTuple

import aiosqlite

from onward.errors import StoreError
from onward.store.backends.base import Row, Statement, check_schema_version, load_migrations
from onward.store.errors import ReopenRequiredError

BUSY_TIMEOUT_SECONDS = 1.0  # The longest that a call waits for another process's write.
MIGRATION_TIMEOUT_SECONDS = 3.0  # The longest that a start waits for another process's migration.
WAL_RETRY_SECONDS = 0.02  # The pause between attempts to switch a new file to WAL mode.
THREAD_EXIT_SECONDS = 0.01  # The time that the worker thread of a failed connection is given to end.
FILE_CHECK_INTERVAL_SECONDS = 1.0  # How often lookups check that the file is still there. Every write checks too.
MAX_CHECKED_BYTES = 32 << 20  # Checking a larger file would delay the start, so that waits until it shows damage.
MAX_IDLE_WAL_BYTES = 16 << 20  # The size to which the write-ahead log shrinks back.
LOCK_NAME_DIGITS = 4  # Hexadecimal digits in a lock file's name, which bounds the number of those files.
APPLICATION_ID = 0x4F4E5744  # "ONWD", which marks a file as Onward's.
FILE_MODE = 0o600
FOLDER_MODE = 0o700

_DAMAGE_CODES = (SQLITE_CORRUPT, SQLITE_NOTADB)
_PRIMARY_CODE_MASK = 0xFF  # An extended result code has its primary code in the low byte.
# NORMAL keeps every commit through a crash of the process, though a power cut may lose the last few.
_WRITER_PRAGMAS = (
    "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL; "
    f"PRAGMA journal_size_limit = {MAX_IDLE_WAL_BYTES}"
)


class _Connections(NamedTuple):
    lookup: aiosqlite.Connection
    reader: aiosqlite.Connection
    writer: aiosqlite.Connection


class SqliteDatabase:
    """A `Database` in a SQLite file, which processes on one machine can share."""

    def __init__(self, path: Path) -> None:
        self.description = str(path)
        self._path = path
        self._connections: _Connections | None = None
        self._write_lock = asyncio.Lock()
        self._last_write_error: StoreError | None = None
        self._damage: ReopenRequiredError | None = None
        # The inode, size and time of a file that was found damaged. The file is not checked again until these change.
        self._damaged_file_stamp: tuple[int, ...] = ()
        self._was_read_only = False
        self._open_inode = 0
        self._file_checked_at = 0.0

    async def exists(self) -> bool:
        """Return whether the file exists and is not empty."""
        try:
            return self._path.stat().st_size > 0
        except FileNotFoundError:
            return False
        except OSError as error:
            raise StoreError(f"{self._path}: {error.strerror}") from None

    async def open(self, min_version: int = 0) -> None:
        """Create the file if it is missing, check it for damage, migrate its schema and connect."""
        async with self._write_lock:
            await self._disconnect()
            with self._translate_errors():
                self._create_if_missing()
                await self._check_integrity()
                await _migrate(self._path, min_version)
                await self._connect()

    async def close(self) -> None:
        """Close every connection, after any write that is under way."""
        async with self._write_lock:
            await self._disconnect()

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a query and return all of its rows."""
        await self._wait_for_reconnection()
        with self._translate_errors():
            return list(await self._require_connections().reader.execute_fetchall(sql, values))

    async def lookup(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a small query on the connection that is kept free of long reads."""
        await self._wait_for_reconnection()
        with self._translate_errors():
            if time.monotonic() > self._file_checked_at + FILE_CHECK_INTERVAL_SECONDS:
                self._check_same_file()
            return list(await self._require_connections().lookup.execute_fetchall(sql, values))

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        """Run the statements in one transaction, and return whether the transaction was committed."""
        error_before_waiting = self._last_write_error
        async with self._write_lock:
            if self._last_write_error is not error_before_waiting:
                # A write ahead in the queue has just failed. Failing at once spares each queued call its own time-out.
                raise StoreError(str(self._last_write_error))
            try:
                return await self._write_locked(statements, guard)
            except StoreError as error:
                self._last_write_error = error
                raise

    async def sync(self) -> None:
        """Flush the write-ahead log to the disk, by making one commit under `synchronous = FULL`."""
        async with self._use_writer() as writer:
            try:
                await writer.executescript(f"PRAGMA synchronous = FULL; PRAGMA application_id = {APPLICATION_ID}")
            finally:
                await writer.executescript("PRAGMA synchronous = NORMAL")

    @contextlib.asynccontextmanager
    async def claim(self, name: str) -> AsyncIterator[bool]:
        """Try to take a named lock, as a file lock beside the database, and yield whether the lock was taken.

        Names are hashed onto a bounded set of empty files. The files are never removed, because removing a lock file
        races with taking it.
        """
        import filelock  # It is slow to import, and is not needed until the first summary.

        folder = Path(f"{self._path}.locks")
        file_name = hashlib.sha256(name.encode()).hexdigest()[:LOCK_NAME_DIGITS]
        lock = filelock.FileLock(folder / file_name, blocking=False, mode=FILE_MODE, thread_local=False)
        with self._translate_errors(), contextlib.suppress(filelock.Timeout):
            folder.mkdir(FOLDER_MODE, exist_ok=True)
            lock.acquire()
        try:
            yield lock.is_locked
        finally:
            lock.release()

    @contextlib.asynccontextmanager
    async def exclusive_transaction(self) -> AsyncIterator[_SqliteTransaction]:
        """Open a transaction with no time limit, during which no other process can write."""
        async with self._use_writer() as writer:
            await writer.execute_fetchall("BEGIN IMMEDIATE")
            try:
                yield _SqliteTransaction(writer)
                await writer.commit()
            finally:
                await writer.rollback()

    async def erase_deleted(self, *, rewrite_all: bool = False) -> None:
        """Empty the write-ahead log, where old pages linger after `secure_delete` has zeroed their rows."""
        async with self._use_writer() as writer:
            if rewrite_all:
                await writer.execute_fetchall("VACUUM")
            [(is_busy, *_)] = await writer.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy and rewrite_all:
            raise StoreError(f"{self._path}: another program is reading it, so its old text is not yet erased")

    async def _write_locked(self, statements: Sequence[Statement], guard: int | None) -> bool:
        with self._translate_errors():
            self._check_same_file()
            if self._was_read_only and not self._damage:
                # A connection stays read-only even after its file has been made writable.
                await self._disconnect()
                await self._connect()
            return await run_transaction(self._require_connections().writer, statements, guard)

    @contextlib.asynccontextmanager
    async def _use_writer(self) -> AsyncIterator[aiosqlite.Connection]:
        async with self._write_lock:
            with self._translate_errors():
                yield self._require_connections().writer

    async def _wait_for_reconnection(self) -> None:
        """Wait for a write that may be renewing the connections, which it does while it holds the lock."""
        if self._connections is None:
            async with self._write_lock:
                pass

    def _require_connections(self) -> _Connections:
        if self._damage:
            raise ReopenRequiredError(str(self._damage))
        if self._connections is None:
            raise ReopenRequiredError(f"{self._path}: not open")
        return self._connections

    async def _connect(self) -> None:
        self._was_read_only = False
        async with contextlib.AsyncExitStack() as on_failure:
            lookup = await _open_connection(on_failure, self._path, "ro")
            reader = await _open_connection(on_failure, self._path, "ro")
            writer = await _open_connection(on_failure, self._path, "rw")
            await writer.executescript(_WRITER_PRAGMAS)
            self._open_inode = self._path.stat().st_ino
            self._connections = _Connections(lookup, reader, writer)
            on_failure.pop_all()

    async def _disconnect(self) -> None:
        """Close the connections, in an order that decides whether the log is copied into the file.

        The last connection to close copies the log, unless that connection is read-only. A damaged file must be left
        as it is, so in that case the writer closes first.
        """
        connections = self._connections
        if connections is None:
            return
        self._connections = None
        if self._damage:
            closing_order = [connections.writer, connections.lookup, connections.reader]
        else:
            closing_order = [connections.lookup, connections.reader, connections.writer]
        for connection in closing_order:
            await connection.close()

    def _create_if_missing(self) -> None:
        if not self._path.exists():
            self._path.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_RDONLY, FILE_MODE))

    def _check_same_file(self) -> None:
        """Raise `ReopenRequiredError` if the open file has been deleted or replaced.

        SQLite would go on using such a file, and everything written to it would be lost.
        """
        self._file_checked_at = time.monotonic()
        if self._connections is None:
            return
        with contextlib.suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._open_inode:
                return
        raise ReopenRequiredError(f"{self._path}: the file was deleted or replaced while in use, and is being reopened")

    async def _check_integrity(self) -> None:
        """Raise `ReopenRequiredError` if the file is damaged."""
        status = self._path.stat()
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
        if self._damage and stamp == self._damaged_file_stamp:
            raise ReopenRequiredError(str(self._damage))
        try:
            cause = await _find_damage(
                self._path, check_pages=bool(self._damage) or status.st_size <= MAX_CHECKED_BYTES
            )
        except aiosqlite.Error:
            if self._damage:
                raise
            return  # This error is not damage, and a connection that can write may be able to repair its cause.
        if cause:
            self._damaged_file_stamp = stamp
            raise self._mark_damaged(cause)
        self._damage = None

    def _mark_damaged(self, cause: str) -> ReopenRequiredError:
        self._damage = ReopenRequiredError(
            f"{self._path}: {cause}. It is left as it is; move it away to start a new store"
        )
        return self._damage

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn the errors of SQLite and of the file system into `StoreError`, noting damage and read-only files."""
        try:
            yield
        except (aiosqlite.Error, OSError) as error:
            code = _result_code(error)
            if code in _DAMAGE_CODES:
                raise self._mark_damaged(str(error)) from error
            if code == SQLITE_READONLY:
                self._was_read_only = True
            raise StoreError(f"{self._path}: {error}") from error


class _SqliteTransaction:
    """A `Transaction` on a connection that has already begun it."""

    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        return list(await self._connection.execute_fetchall(sql, values))

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        await self._connection.executemany(sql, rows)


async def run_transaction(connection: aiosqlite.Connection, statements: Sequence[Statement], guard: int | None) -> bool:
    """Carry out `Database.write` on a SQLite connection."""
    await connection.execute_fetchall("BEGIN IMMEDIATE")
    try:
        for index, (sql, rows) in enumerate(statements):
            if not rows:
                continue
            cursor = await connection.executemany(sql, rows)
            if index == guard and cursor.rowcount == 0:
                return False
        await connection.commit()
        return True
    finally:
        if connection.in_transaction:
            await connection.rollback()


async def query_file(path: Path, sql: str, *values: Any) -> Sequence[Row]:
    """Run one query on a file without checking or migrating it, for a command that must start quickly.

    A file that is missing or cannot be read gives no rows.
    """
    try:
        async with contextlib.AsyncExitStack() as stack:
            connection = await _open_connection(stack, path, "ro")
            return list(await connection.execute_fetchall(sql, values))
    except aiosqlite.DatabaseError:
        return []


async def _open_connection(
    stack: contextlib.AsyncExitStack, path: Path, mode: Literal["ro", "rw"], timeout: float = BUSY_TIMEOUT_SECONDS
) -> aiosqlite.Connection:
    """Connect to an existing file in autocommit mode. The connection is closed when `stack` unwinds."""
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    try:
        return await stack.enter_async_context(aiosqlite.connect(uri, uri=True, timeout=timeout, isolation_level=None))
    except aiosqlite.Error:
        # aiosqlite does not wait for its worker thread here, and that thread fails loudly if the event loop ends first.
        await asyncio.sleep(THREAD_EXIT_SECONDS)
        raise


def _result_code(error: Exception) -> int:
    """Return an error's primary SQLite result code, or 0 if it has none."""
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK


async def _find_damage(path: Path, *, check_pages: bool) -> str | None:
    """Return a description of any damage to the file, looking through a connection that cannot write.

    The header and the schema are always read. With `check_pages`, so is the rest of the file.
    """
    try:
        async with contextlib.AsyncExitStack() as stack:
            connection = await _open_connection(stack, path, "ro")
            await connection.execute_fetchall("SELECT count(*) FROM sqlite_master")
            if check_pages and list(await connection.execute_fetchall("PRAGMA quick_check(1)")) != [("ok",)]:
                return "database disk image is malformed"
    except aiosqlite.Error as error:
        if _result_code(error) not in _DAMAGE_CODES:
            raise
        return str(error)
    return None


async def _migrate(path: Path, min_version: int) -> None:
    """Bring the file's schema up to date, in one transaction."""
    scripts = load_migrations("sqlite")
    async with contextlib.AsyncExitStack() as stack:
        connection = await _open_connection(stack, path, "rw", MIGRATION_TIMEOUT_SECONDS)
        if await _read_schema_version(connection, path, min_version, len(scripts)) == len(scripts):
            return
        os.chmod(path, FILE_MODE)
        await _enable_wal(connection)
        await connection.execute_fetchall("BEGIN IMMEDIATE")
        # The version is read again under the lock, since another process may have migrated the file meanwhile.
        version = await _read_schema_version(connection, path, min_version, len(scripts))
        for script in scripts[version:]:
            for statement in _split_script(script):
                await connection.execute_fetchall(statement)
        await connection.execute_fetchall(f"PRAGMA application_id = {APPLICATION_ID}")
        await connection.execute_fetchall(f"PRAGMA user_version = {len(scripts)}")
        await connection.commit()


async def _read_schema_version(
    connection: aiosqlite.Connection, path: Path, min_version: int, latest_version: int
) -> int:
    """Return the file's schema version, after checking that this release may use the file."""
    [(version, application_id, table_count)] = await connection.execute_fetchall(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
    )
    if table_count and application_id != APPLICATION_ID:
        raise StoreError(f"{path}: this database belongs to another program")
    check_schema_version(str(path), version, min_version, latest_version)
    return int(version)


async def _enable_wal(connection: aiosqlite.Connection) -> None:
    """Switch to WAL mode. SQLite does not wait for the lock that this needs, so processes that start together retry."""
    deadline = time.monotonic() + MIGRATION_TIMEOUT_SECONDS
    while True:
        try:
            await connection.execute_fetchall("PRAGMA journal_mode = WAL")
            return
        except aiosqlite.OperationalError as error:
            if _result_code(error) != SQLITE_BUSY or time.monotonic() > deadline:
                raise
            await asyncio.sleep(WAL_RETRY_SECONDS)


def _split_script(script: str) -> Iterator[str]:
    """Yield a script's statements. `executescript` would commit the transaction that makes a migration atomic."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if complete_statement(statement):
            yield statement
            statement = ""
