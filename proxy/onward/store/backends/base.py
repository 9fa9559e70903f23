"""The one protocol that a database implements. Everything else in the store is portable SQL on top of it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from importlib.resources import files
from typing import Any, Protocol

from onward.store.errors import NewerSchemaError, WrongKeyError

Row = Sequence[Any]
Statement = tuple[str, Sequence[Row]]  # SQL with ? marks, and the values to run it with, once for each row


def check_version(where: str, found: int, least: int, known: int) -> None:
    """A store is not migrated only to be refused for its key."""
    if found > known:
        raise NewerSchemaError(where, found, known)
    if 0 < found < least:
        raise WrongKeyError(where, has_key=True, is_sealed=False)


class Transaction(Protocol):
    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]: ...

    async def run(self, sql: str, rows: Sequence[Row]) -> None: ...


class Database(Protocol):
    """Every method raises StoreError when the database fails, and works again when the database does."""

    description: str  # without a password

    async def open(self, least_version: int = 0) -> None:
        """Connects and migrates, safely beside other processes that do the same. May be called again."""

    async def close(self) -> None: ...

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]: ...

    async def peek(self, sql: str, *values: Any) -> Sequence[Row]:
        """`fetch` for a look-up by key that is made on every call."""

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        """One transaction. If the statement at index `guard` changes no row, nothing is written and it is False."""

    async def sync(self) -> None:
        """Flush every committed write to the disk, where a commit alone does not."""

    def claim(self, name: str) -> AbstractAsyncContextManager[bool]:
        """Whether this process now holds `name`. Never waits. The hold ends with the context or the process."""

    def exclusively(self) -> AbstractAsyncContextManager[Transaction]:
        """One transaction of any length, during which no other process writes."""

    async def erase_deleted(self, *, is_thorough: bool = False) -> None:
        """Removes what old rows have left on disk, as far as the database allows. To be thorough it rewrites all."""


def migrations(flavour: str) -> list[str]:
    """The scripts in order; a store's version is how many it has had. A released script never changes."""
    folder = files("onward.store").joinpath("migrations")
    names = sorted(entry.name for entry in folder.iterdir() if entry.name.endswith(f".{flavour}.sql"))
    return [folder.joinpath(name).read_text("utf-8") for name in names]
