"""From the setting `store` to a database."""

from __future__ import annotations

import re
from pathlib import Path

from onward.errors import SettingError
from onward.store.backends.base import Database
from onward.store.backends.memory import InMemory
from onward.store.backends.sqlite import SQLite
from onward.store.models import IN_MEMORY

_MISTYPED_URL = re.compile(r"^\W?postgres(?:ql)?[\w+]*:|^\w+:[^/\\]+@|\bpassword\s*=", re.IGNORECASE)


def is_postgres(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def create_database(location: str) -> Database:
    """Raises SettingError."""
    if location == IN_MEMORY:
        return InMemory()
    if not is_postgres(location):
        if _MISTYPED_URL.search(location):  # as a file's name, its password would be logged
            raise SettingError("The store must be a file's path, or a URL that begins with postgresql://.")
        return SQLite(Path(location).expanduser())
    try:
        from onward.store.backends.postgres.database import Postgres
    except ModuleNotFoundError as error:
        if error.name != "asyncpg":
            raise
        raise SettingError(
            "A PostgreSQL store needs the `postgres` extra. In Onward's folder, run: pip install '.[postgres]'"
        ) from None
    return Postgres(location)
