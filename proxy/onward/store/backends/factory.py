"""Chooses the database that the setting `store` names."""

from __future__ import annotations

import re
from pathlib import Path

from onward.errors import SettingError, describe_missing_extra
from onward.store.backends.base import Database
from onward.store.backends.memory import InMemoryDatabase
from onward.store.backends.sqlite import SqliteDatabase
from onward.store.models import IN_MEMORY

# A connection string that is not a valid URL. Taken as a file's name, it would put its password in the log.
_MISTYPED_URL = re.compile(r"^\W?postgres(?:ql)?[\w+]*:|^\w+:[^/\\]+@|\bpassword\s*=", re.IGNORECASE)


def is_postgres(location: str) -> bool:
    """Return whether a store's location is a PostgreSQL URL."""
    return location.startswith(("postgresql://", "postgres://"))


def create_database(location: str) -> Database:
    """Return an unopened database for a file's path, a PostgreSQL URL or `:memory:`.

    Raises `SettingError` if the location is malformed, or if its driver is not installed.
    """
    if location == IN_MEMORY:
        return InMemoryDatabase()
    if is_postgres(location):
        return _create_postgres(location)
    if _MISTYPED_URL.search(location):
        raise SettingError("The store must be a file's path, or a URL that begins with postgresql://.")
    return SqliteDatabase(Path(location).expanduser())


def _create_postgres(url: str) -> Database:
    try:
        from onward.store.backends.postgres.database import PostgresDatabase
    except ModuleNotFoundError as error:
        if error.name != "asyncpg":
            raise
        raise SettingError(describe_missing_extra("A PostgreSQL store", "postgres")) from None
    return PostgresDatabase(url)
