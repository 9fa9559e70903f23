"""Reading and writing a `Database` that may fail: opening it, checking its key, counting faults and reopening."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from onward.errors import StoreError
from onward.store.backends.base import Database, Row, Statement
from onward.store.encryption import Cipher
from onward.store.errors import IncompatibleStoreError, ReopenRequiredError, WrongKeyError
from onward.store.models import decode_record, encode_record

T = TypeVar("T")
log = logging.getLogger("onward")
REOPEN_INTERVAL_SECONDS = 1.0
COMPLAIN_SECONDS = 10.0  # between log lines about one lasting fault
TRIAL_BYTES = 64 << 10  # about a checkpoint's, since a smaller write can work on a full disk
SEALED_FROM = 3  # the first format that can be encrypted

_KEY_FAILURE = re.compile(r"onward_meta\b(?!\.name)")  # in any language that the database speaks
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_TAKE_KEY = (
    "INSERT INTO onward_meta SELECT 'key', CAST(? AS TEXT) WHERE NOT EXISTS (SELECT 1 FROM onward_sessions) "
    "ON CONFLICT DO NOTHING"
)
# Opens every write, so that a process which still has an old key, or none, cannot add to the store. No value is null.
_FAIL_UNLESS_KEY = (
    "INSERT INTO onward_meta SELECT 'check', NULL "
    "WHERE coalesce((SELECT value FROM onward_meta WHERE name = 'key'), '') <> ?"
)


class StoreConnection:
    """Every method raises StoreError on a fault, after logging and counting it."""

    def __init__(self, database: Database, key: bytes | None = None) -> None:
        self.database, self.cipher = database, Cipher(key)
        self.salt = secrets.token_bytes(16)  # serves until the stored one can be read
        self.faults = 0
        self.fault_listeners: list[Callable[[], None]] = []
        self.fault: str | None = None  # the latest, until the same kind of access works again
        self._failing: dict[str, str] = {}
        self._is_open = False
        self._reopening: asyncio.Task[None] | None = None
        self._complained = -1e9
        self._writes: set[asyncio.Future[bool]] = set()

    async def open(self) -> None:
        """Raises Unopenable. Any other fault is only logged, and opening goes on in the background."""
        try:
            await self._guarded("open", self._open)
        except StoreError:
            self._reopen()
        except IncompatibleStoreError:
            await self.database.close()
            raise

    async def close(self) -> None:
        await asyncio.gather(*self._writes, return_exceptions=True)
        if self._reopening:
            self._reopening.cancel()
            await asyncio.wait([self._reopening])
        await self.database.close()

    async def _open(self) -> None:
        await self.database.open(SEALED_FROM if self.cipher.key_fingerprint else 0)
        await self._check_key()
        query = "SELECT value FROM onward_meta WHERE name = 'salt'"
        if not await self.database.fetch(query):
            insert = "INSERT INTO onward_meta VALUES ('salt', ?) ON CONFLICT DO NOTHING"
            await self.database.write([(insert, [(self.salt.hex(),)])])
        try:
            self.salt = bytes.fromhex((await self.database.fetch(query))[0][0])
        except ValueError:
            raise StoreError(f"{self.database.description}: the salt is damaged") from None
        self._is_open = True

    async def _check_key(self) -> None:
        """A store without sessions takes the key that it is first opened with."""
        query, mark = "SELECT value FROM onward_meta WHERE name = 'key'", self.cipher.key_fingerprint
        if mark and not await self.database.fetch(query):
            await self.database.write([(_TAKE_KEY, [(mark,)])])
        found = "".join(value for (value,) in await self.database.fetch(query))
        if found != mark:
            raise WrongKeyError(self.database.description, has_key=bool(mark), is_sealed=bool(found))

    async def erase_rekey_remnants(self) -> None:
        """What a change of key has left of the old texts, until this has once run to its end."""
        if await self.fetch("SELECT 1 FROM onward_meta WHERE name = 'remnants'"):
            await self.database.erase_deleted(is_thorough=True)
            await self.write([("DELETE FROM onward_meta WHERE name = 'remnants'", [()])])

    def _reopen(self) -> None:
        """Not left to the next call, which would wait for it, and has already hashed its scope with the wrong salt."""
        self._is_open = False
        if self._reopening is None or self._reopening.done():
            self._reopening = asyncio.create_task(self._keep_opening())

    async def _keep_opening(self) -> None:
        while not self._is_open:
            await asyncio.sleep(REOPEN_INTERVAL_SECONDS)
            try:
                with contextlib.suppress(StoreError):
                    await self._guarded("open", self._open)
            except IncompatibleStoreError as error:
                self._complain("open", str(error))

    async def _guarded(self, access: str, operation: Callable[[], Awaitable[T]]) -> T:
        if not self._is_open and access != "open":
            self._count_fault()
            raise StoreError(self.fault or "the store is not open")
        try:
            result = await operation()
        except StoreError as error:
            self._complain("open" if isinstance(error, ReopenRequiredError) else access, str(error))
            if isinstance(error, ReopenRequiredError):
                self._reopen()
            raise
        if access in self._failing and result is not False:  # a write of nothing works even on a full disk
            del self._failing[access]
            self.fault = next(iter(self._failing.values()), None)
            log.info("the store can %s again", access)
        return result

    def _count_fault(self) -> None:
        self.faults += 1
        for listener in self.fault_listeners:
            listener()

    def _complain(self, access: str, fault: str) -> None:
        self._count_fault()
        if self._failing.get(access) != fault or time.monotonic() > self._complained + COMPLAIN_SECONDS:
            self._complained = time.monotonic()
            log.error("the store cannot %s, so calls are served from temporary views: %s", access, fault)
        self.fault = self._failing[access] = fault

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        return await self._guarded("read", lambda: self.database.fetch(sql, *_storable(values)))

    async def peek(self, sql: str, *values: Any) -> Sequence[Row]:
        """As `Database.peek`."""
        return await self._guarded("read", lambda: self.database.peek(sql, *values))

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        """Runs to its end even if the caller is cancelled."""
        statements = [(sql, [_storable(row) for row in rows]) for sql, rows in statements]
        task = asyncio.ensure_future(self._guarded("write", lambda: self._write(statements, guard)))
        self._writes.add(task)
        task.add_done_callback(self._written)
        return await asyncio.shield(task)

    async def sync(self) -> None:
        """Wait until every committed write would survive a power cut."""
        await self._guarded("write", self.database.sync)

    async def _write(self, statements: Sequence[Statement], guard: int | None) -> bool:
        checked = [(_FAIL_UNLESS_KEY, [(self.cipher.key_fingerprint,)]), *statements]
        try:
            return await self.database.write(checked, None if guard is None else guard + 1)
        except StoreError as error:
            if _KEY_FAILURE.search(str(error)):
                raise ReopenRequiredError(f"{self.database.description}: its key has been changed") from None
            raise

    def _written(self, task: asyncio.Future[bool]) -> None:
        self._writes.discard(task)
        if not task.cancelled():
            task.exception()  # already logged

    def encrypt_record(self, record: Any, *place: str) -> str:
        """How conversation text is stored. Every place is listed in `rekeying`."""
        return self.cipher.encrypt(encode_record(record), *place)

    def read_record(self, text: str, kind: type[T], *place: str) -> T:
        """With the place that it was sealed for, if it is conversation text."""
        try:
            return decode_record(self.cipher.decrypt(text, *place) if place else text, kind)
        except ValueError as error:
            raise self._damaged() from error

    def _damaged(self) -> StoreError:
        self._complain("read", f"{self.database.description}: a damaged record")
        return StoreError("a damaged record")

    async def probe_write(self) -> None:
        """Clears a fault that has passed, where no call comes to show that."""
        upsert = "INSERT INTO onward_meta VALUES ('trial', ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        with contextlib.suppress(StoreError):
            await self.write([(upsert, [(secrets.token_hex(TRIAL_BYTES // 2),)])])


def _storable(row: Row) -> Row:
    """Records are encoded already, but a name may hold what a database's text cannot."""
    return [
        _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) and (not value.isascii() or "\0" in value) else value
        for value in row
    ]
