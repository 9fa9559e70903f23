"""Opens the store for a command, which needs no running proxy. Nothing here ever creates a store."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import AsyncIterator

from onward.cli.output import CommandError
from onward.errors import StoreError
from onward.logs import log
from onward.settings import Settings
from onward.store.backends.factory import create_database
from onward.store.models import IN_MEMORY
from onward.store.sql_store import SqlStore


class NoStoreError(CommandError):
    """There is no store that a command could open, as is usual before the first use of Onward."""


@contextlib.asynccontextmanager
async def open_existing_store(settings: Settings) -> AsyncIterator[SqlStore]:
    """Open the store for the length of a block. Raises `NoStoreError`, `StoreError` or `IncompatibleStoreError`."""
    log.setLevel(logging.CRITICAL)  # The command reports a fault itself, so the store need not log it too.
    if settings.store == IN_MEMORY:
        raise NoStoreError("The store is in memory, so only the proxy's inspector or HTTP API can read it.")
    database = create_database(settings.store)
    store = SqlStore(database, settings.store_key)
    try:
        if not await database.exists():
            raise NoStoreError(
                f"There is no store at {database.description}. Onward creates the store when the proxy first starts. "
                "If the proxy uses another store, pass it with --store."
            )
        await store.open()
        if store.fault:
            raise StoreError(store.fault)
        yield store
    finally:
        await store.close()
