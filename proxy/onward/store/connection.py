"""Access to a `Database` that may fail at any time.

Onward goes on serving calls while its store is down, so a fault must be quick, visible and temporary. This module opens
the database, checks its encryption key, logs and counts faults, and reopens the database in the background.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from enum import StrEnum
from typing import Any, TypeVar

from onward.errors import StoreError
from onward.store.backends.base import Database, Row, Statement
from onward.store.encryption import Cipher
from onward.store.errors import IncompatibleStoreError, ReopenRequiredError, WrongKeyError
from onward.store.models import decode_record, encode_record

T = TypeVar("T")
log = logging.getLogger("onward")

REOPEN_INTERVAL_SECONDS = 1.0
FAULT_LOG_INTERVAL_SECONDS = 10.0  # The pause between log lines about one lasting fault.
PROBE_BYTES = 64 << 10  # This is about a checkpoint's size, since a smaller write can succeed on a full disk.
SALT_BYTES = 16
MIN_ENCRYPTABLE_VERSION = 3  # The first schema version that supports encryption.

SELECT_KEY_FINGERPRINT = "SELECT value FROM onward_meta WHERE name = 'key'"
UPSERT_META = "INSERT INTO onward_meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
_SELECT_SALT = "SELECT value FROM onward_meta WHERE name = 'salt'"
_INSERT_SALT = "INSERT INTO onward_meta VALUES ('salt', ?) ON CONFLICT DO NOTHING"
_ADOPT_KEY_IF_EMPTY = (
    "INSERT INTO onward_meta SELECT 'key', CAST(? AS TEXT) WHERE NOT EXISTS (SELECT 1 FROM onward_sessions) "
    "ON CONFLICT DO NOTHING"
)
# Every write begins with this statement, so that a process with an outdated key, or none, cannot add to the store.
# If the fingerprints differ, it inserts a NULL into a column that allows none, which fails the transaction.
_ASSERT_KEY = (
    "INSERT INTO onward_meta SELECT 'check', NULL "
    "WHERE coalesce((SELECT value FROM onward_meta WHERE name = 'key'), '') <> ?"
)
# This recognises that failure by the table's name, which works in any language that the database reports errors in.
_KEY_ASSERTION_FAILURE = re.compile(r"onward_meta\b(?!\.name)")
# A database's text cannot hold a NUL or a lone surrogate.
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


class StoreOperation(StrEnum):
    """A kind of access to the store. Each kind can fail and recover separately, as writes do on a full disk."""

    OPEN = "open"
    READ = "read"
    WRITE = "write"


class StoreConnection:
    """A database together with its cipher and its health.

    Every method that reads or writes raises `StoreError` on a fault, after logging and counting the fault.

    Attributes:
        salt: The salt for hashing credentials into scopes. A random salt serves until the stored salt can be read.
        fault: The message of the latest fault, until the same kind of operation succeeds again.
        faults: The number of faults so far.
        fault_listeners: Functions to call after each fault.
    """

    def __init__(self, database: Database, key: bytes | None = None) -> None:
        self.database = database
        self.cipher = Cipher(key)
        self.salt = secrets.token_bytes(SALT_BYTES)
        self.fault: str | None = None
        self.faults = 0
        self.fault_listeners: list[Callable[[], None]] = []
        self._active_faults: dict[StoreOperation, str] = {}
        self._fault_logged_at = -math.inf
        self._is_open = False
        self._reopen_task: asyncio.Task[None] | None = None
        self._write_tasks: set[asyncio.Task[bool]] = set()

    async def open(self) -> None:
        """Open the store, or raise `IncompatibleStoreError` if it can never be opened.

        Any other fault is only logged, and further attempts are made in the background.
        """
        try:
            await self._run(StoreOperation.OPEN, self._open)
        except StoreError:
            self._start_reopening()
        except IncompatibleStoreError:
            await self.database.close()
            raise

    async def close(self) -> None:
        """Finish the writes that are under way, and close the database."""
        await asyncio.gather(*self._write_tasks, return_exceptions=True)
        if self._reopen_task:
            self._reopen_task.cancel()
            await asyncio.wait([self._reopen_task])
        await self.database.close()

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a query and return all of its rows."""
        return await self._run(StoreOperation.READ, lambda: self.database.fetch(sql, *_make_storable(values)))

    async def lookup(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a small query that a call is waiting for. Its values must be keys or hashes, and not a client's text."""
        return await self._run(StoreOperation.READ, lambda: self.database.lookup(sql, *values))

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        """Run the statements in one transaction, which goes on to its end even if the caller is cancelled.

        If the statement at the index `guard` changes no row, nothing is written and the result is False.
        """
        storable = [(sql, [_make_storable(row) for row in rows]) for sql, rows in statements]
        task = asyncio.create_task(self._run(StoreOperation.WRITE, lambda: self._write_checking_key(storable, guard)))
        self._write_tasks.add(task)
        task.add_done_callback(self._on_write_done)
        return await asyncio.shield(task)

    async def sync(self) -> None:
        """Wait until every committed write would survive a power cut."""
        await self._run(StoreOperation.WRITE, self.database.sync)

    async def probe_write(self) -> None:
        """Try a write, so that a fault that has passed is cleared even when no call arrives to show it."""
        filler = secrets.token_hex(PROBE_BYTES // 2)
        with contextlib.suppress(StoreError):
            await self.write([(UPSERT_META, [("trial", filler)])])

    async def erase_rekey_remnants(self) -> None:
        """Erase the old text that a change of key has left on the disk, unless that has already been done in full."""
        if await self.fetch("SELECT 1 FROM onward_meta WHERE name = 'remnants'"):
            await self.database.erase_deleted(rewrite_all=True)
            await self.write([("DELETE FROM onward_meta WHERE name = 'remnants'", [()])])

    def encrypt_record(self, record: Any, *context: str) -> str:
        """Encode and encrypt a record that holds a user's text. `context` says where the record is stored.

        Every column that is written this way must be listed in `rekeying.ENCRYPTED_COLUMNS`.
        """
        return self.cipher.encrypt(encode_record(record), *context)

    def read_record(self, text: str, kind: type[T], *context: str) -> T:
        """Decode a stored record. A record from `encrypt_record` needs the `context` that it was encrypted with."""
        try:
            if context:
                text = self.cipher.decrypt(text, *context)
            return decode_record(text, kind)
        except ValueError as error:
            raise self._report_damaged_record() from error

    async def _open(self) -> None:
        min_version = MIN_ENCRYPTABLE_VERSION if self.cipher.key_fingerprint else 0
        await self.database.open(min_version)
        await self._check_key()
        self.salt = await self._load_salt()
        self._is_open = True

    async def _check_key(self) -> None:
        """Raise `WrongKeyError` unless the key is the store's. A store with no sessions adopts the first key given."""
        ours = self.cipher.key_fingerprint
        if ours and not await self.database.fetch(SELECT_KEY_FINGERPRINT):
            await self.database.write([(_ADOPT_KEY_IF_EMPTY, [(ours,)])])
        rows = await self.database.fetch(SELECT_KEY_FINGERPRINT)
        stored = rows[0][0] if rows else ""
        if stored != ours:
            raise WrongKeyError(self.database.description, has_key=bool(ours), is_encrypted=bool(stored))

    async def _load_salt(self) -> bytes:
        """Return the store's salt. The first process to open a new store gives it a salt."""
        if not await self.database.fetch(_SELECT_SALT):
            await self.database.write([(_INSERT_SALT, [(self.salt.hex(),)])])
        [(salt,)] = await self.database.fetch(_SELECT_SALT)
        try:
            return bytes.fromhex(salt)
        except ValueError:
            raise StoreError(f"{self.database.description}: the salt is damaged") from None

    def _start_reopening(self) -> None:
        """Reopen the database in the background.

        This is not left to the next call. That call would have to wait, and would already have hashed its scope with
        the wrong salt.
        """
        self._is_open = False
        if self._reopen_task is None or self._reopen_task.done():
            self._reopen_task = asyncio.create_task(self._retry_opening())

    async def _retry_opening(self) -> None:
        while not self._is_open:
            await asyncio.sleep(REOPEN_INTERVAL_SECONDS)
            try:
                await self._run(StoreOperation.OPEN, self._open)
            except StoreError:
                pass  # `_run` has reported it.
            except IncompatibleStoreError as error:
                self._report_fault(StoreOperation.OPEN, str(error))

    async def _write_checking_key(self, statements: Sequence[Statement], guard: int | None) -> bool:
        key_assertion: Statement = (_ASSERT_KEY, [(self.cipher.key_fingerprint,)])
        shifted_guard = None if guard is None else guard + 1
        try:
            return await self.database.write([key_assertion, *statements], shifted_guard)
        except StoreError as error:
            if _KEY_ASSERTION_FAILURE.search(str(error)):
                raise ReopenRequiredError(f"{self.database.description}: its key has been changed") from None
            raise

    def _on_write_done(self, task: asyncio.Task[bool]) -> None:
        self._write_tasks.discard(task)
        if not task.cancelled():
            task.exception()  # The error has been logged. Retrieving it stops asyncio from logging it again.

    async def _run(self, operation: StoreOperation, action: Callable[[], Awaitable[T]]) -> T:
        """Run one operation on the database, and keep track of whether that kind of operation is failing."""
        if not self._is_open and operation is not StoreOperation.OPEN:
            self._count_fault()
            raise StoreError(self.fault or "the store is not open")
        try:
            result = await action()
        except ReopenRequiredError as error:
            self._report_fault(StoreOperation.OPEN, str(error))
            self._start_reopening()
            raise
        except StoreError as error:
            self._report_fault(operation, str(error))
            raise
        # A write that its guard rolled back proves nothing, since it succeeds even on a full disk.
        if operation in self._active_faults and result is not False:
            self._clear_fault(operation)
        return result

    def _count_fault(self) -> None:
        self.faults += 1
        for listener in self.fault_listeners:
            listener()

    def _report_fault(self, operation: StoreOperation, message: str) -> None:
        self._count_fault()
        is_new = self._active_faults.get(operation) != message
        if is_new or time.monotonic() > self._fault_logged_at + FAULT_LOG_INTERVAL_SECONDS:
            self._fault_logged_at = time.monotonic()
            log.error("the store cannot %s, so prunes and compactions are only temporary: %s", operation, message)
        self._active_faults[operation] = message
        self.fault = message

    def _clear_fault(self, operation: StoreOperation) -> None:
        del self._active_faults[operation]
        self.fault = next(iter(self._active_faults.values()), None)
        log.info("the store can %s again", operation)

    def _report_damaged_record(self) -> StoreError:
        """Report a record that cannot be decrypted or decoded as a fault, and return the error to raise."""
        self._report_fault(StoreOperation.READ, f"{self.database.description}: a damaged record")
        return StoreError("a damaged record")


def placeholders(count: int) -> str:
    """Return `count` SQL placeholders, separated by commas."""
    return ", ".join("?" * count)


def _make_storable(row: Row) -> Row:
    """Replace the characters that a database would refuse. Records are ASCII JSON, but a name can hold anything."""
    storable = []
    for value in row:
        if isinstance(value, str) and (not value.isascii() or "\0" in value):
            value = _UNSTORABLE_CHARACTER.sub("\ufffd", value)
        storable.append(value)
    return storable
