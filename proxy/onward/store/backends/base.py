"""The protocol that each database implements, and the schema migrations that they share.

Everything else in the store is portable SQL on top of this protocol.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from importlib.resources import files
from typing import Any, Literal, Protocol

from onward.store.errors import NewerSchemaError, WrongKeyError

Row = Sequence[Any]
# SQL with `?` placeholders, and its rows of parameters. The SQL runs once for each row, so `[()]` runs it once.
Statement = tuple[str, Sequence[Row]]


class Transaction(Protocol):
    """An open transaction that can both read and write."""

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a query and return all of its rows."""

    async def execute_many(self, sql: str, rows: Sequence[Row]) -> None:
        """Run a statement once for each row of parameters."""


class Database(Protocol):
    """A SQL database that several processes may share.

    Every method raises `StoreError` while the database is failing, and works again once the database has recovered.

    Attributes:
        description: The database's location, for messages. It never includes a password.
    """

    description: str

    async def exists(self) -> bool:
        """Return whether a store has been set up at this location, without creating anything."""

    async def open(self, min_version: int = 0) -> None:
        """Connect and migrate the schema. Other processes may do the same at once, and this may be called again.

        An existing store whose schema is older than `min_version` is refused; see `check_schema_version`.
        """

    async def close(self) -> None:
        """Close every connection."""

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a query and return all of its rows."""

    async def lookup(self, sql: str, *values: Any) -> Sequence[Row]:
        """Run a small query that a call is waiting for, without queueing behind a long `fetch`."""

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        """Run the statements in one transaction, and return whether the transaction was committed.

        If the statement at the index `guard` changes no row, the transaction is rolled back.
        """

    async def sync(self) -> None:
        """Flush every committed write to the disk, on a database where a commit alone does not."""

    def claim(self, name: str) -> AbstractAsyncContextManager[bool]:
        """Try to take a named lock that excludes all other holders, and yield whether the lock was taken.

        The attempt never waits. The lock is released when the context exits or the process ends.
        """

    def exclusive_transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """Open a transaction with no time limit, during which no other process can write."""

    async def erase_deleted(self, *, rewrite_all: bool = False) -> None:
        """Remove what deleted rows have left on the disk, as far as the database allows.

        With `rewrite_all`, every table is rewritten, which is slow but leaves nothing behind.
        """


def load_migrations(engine: Literal["sqlite", "postgres"]) -> list[str]:
    """Return the migration scripts for a database engine, in order.

    A store's schema version is the number of scripts that it has had. A released script never changes.
    """
    folder = files("onward.store").joinpath("migrations")
    names = sorted(entry.name for entry in folder.iterdir() if entry.name.endswith(f".{engine}.sql"))
    return [folder.joinpath(name).read_text("utf-8") for name in names]


def check_schema_version(description: str, version: int, min_version: int, latest_version: int) -> None:
    """Raise `IncompatibleStoreError` unless a store at this schema version may be opened.

    `min_version` is set when an encryption key is configured. An older store cannot be encrypted, so it would be
    refused for its key in any case. Refusing it here avoids migrating it first.
    """
    if version > latest_version:
        raise NewerSchemaError(description, version, latest_version)
    if 0 < version < min_version:
        raise WrongKeyError(description, has_key=True, is_encrypted=False)
