"""From the setting `store` to a database."""

from __future__ import annotations

import re
from pathlib import Path

from onward.errors import SettingError
from onward.store.database import Database
from onward.store.in_memory import InMemory
from onward.store.records import (
    IN_MEMORY,
)
from onward.store.sqlite import SQLite

_MISTYPED_URL = re.compile(r"^\W?postgres(?:ql)?[\w+]*:|^\w+:[^/\\]+@|\bpassword\s*=", re.IGNORECASE)


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def database_at(location: str) -> Database:
    """Raises SettingError."""
    if location == IN_MEMORY:
        return InMemory()
    if not is_postgres(location):
        if _MISTYPED_URL.search(location):  # as a file's name, its password would be logged
            raise SettingError("The store must be a file's path, or a URL that begins with postgresql://.")
        return SQLite(Path(location).expanduser())
    try:
        from onward.store.postgres import Postgres
    except ModuleNotFoundError as error:
        if error.name != "asyncpg":
            raise
        raise SettingError(
            "A PostgreSQL store needs the `postgres` extra. In Onward's folder, run: pip install '.[postgres]'"
        ) from None
    return Postgres(location)
