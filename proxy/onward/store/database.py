"""The one protocol that a database implements. Everything else in the store is portable SQL on top of it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from importlib.resources import files
from typing import Any, Protocol

Row = Sequence[Any]
Statement = tuple[str, Sequence[Row]]  # SQL with ? marks, and the values to run it with, once for each row


class StoreError(Exception):
    """The store cannot be used just now. Its message is safe to show."""


class MustReopen(StoreError):
    """The database has closed itself, and nothing works until `open` does."""


class NewerSchema(Exception):
    def __init__(self, where: str, found: int, known: int) -> None:
        super().__init__(
            f"The store {where} has schema version {found}, but this Onward knows only up to {known}. "
            "Upgrade Onward, or give another --store."
        )


class Database(Protocol):
    """Every method raises StoreError when the database fails, and works again when the database does."""

    description: str  # without a password

    async def open(self) -> None:
        """Connects and migrates, safely beside other processes that do the same. May be called again."""

    async def close(self) -> None: ...

    async def fetch(self, sql: str, *values: Any) -> Sequence[Row]: ...

    async def peek(self, sql: str, *values: Any) -> Sequence[Row]:
        """`fetch` for a look-up by key that is made on every call."""

    async def write(self, statements: Sequence[Statement], guard: int | None = None) -> bool:
        """One transaction. If the statement at index `guard` changes no row, nothing is written and it is False."""

    def claim(self, name: str) -> AbstractAsyncContextManager[bool]:
        """Whether this process now holds `name`. Never waits. The hold ends with the context or the process."""

    async def erase_deleted(self) -> None:
        """Removes what deleted rows have left on disk, as far as the database allows."""


def migrations(flavour: str) -> list[str]:
    """The scripts in order; a store's version is how many it has had. A released script never changes."""
    folder = files("onward.store").joinpath("migrations")
    names = sorted(entry.name for entry in folder.iterdir() if entry.name.endswith(f".{flavour}.sql"))
    return [folder.joinpath(name).read_text("utf-8") for name in names]
