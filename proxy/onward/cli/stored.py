"""Reaching the store without a server. Nothing here creates one."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from onward.cli.output import Failure
from onward.logs import log
from onward.settings import Settings, load
from onward.store import catalogue
from onward.store.database import StoreError
from onward.store.locations import database_at, is_postgres
from onward.store.orders import Ambiguous
from onward.store.records import IN_MEMORY, Identity
from onward.store.store import Store


async def exists(location: str) -> bool:
    """For a location that `database_at` accepts. Raises StoreError if that cannot be told."""
    if is_postgres(location):
        return await _has_tables(location)
    try:
        return Path(location).expanduser().stat().st_size > 0
    except FileNotFoundError:
        return False
    except OSError as error:
        raise StoreError(f"{location}: {error.strerror}") from None


async def _has_tables(url: str) -> bool:
    from onward.store.postgres_pool import Pool  # its driver is an extra
    from onward.store.postgres_url import parse

    pool = Pool(parse(url))
    try:
        async with pool.connection() as connection:
            return bool(await connection.fetchval("SELECT to_regclass('onward_schema') IS NOT NULL"))
    finally:
        await pool.close()


@contextlib.asynccontextmanager
async def opened(settings: Settings) -> AsyncIterator[Store]:
    """Raises Failure, StoreError and Unopenable."""
    log.setLevel(logging.CRITICAL)  # a fault is reported once, by the command
    if settings.store == IN_MEMORY:
        raise Failure("A store in memory can be reached only through its proxy: use the inspector or the API.")
    store = Store(database_at(settings.store), settings.store_key)
    if not await exists(settings.store):
        raise Failure(f"There is no store at {store.database.description}. Give --store the one that the proxy uses.")
    try:
        await store.open()
        if store.fault:
            raise StoreError(store.fault)
        yield store
    finally:
        await store.close()


def on_session(options: argparse.Namespace, act: Callable[[Store, Identity], Awaitable[None]]) -> int:
    """Runs `act` on the one session that the command line names."""

    async def find_and_act() -> None:
        async with opened(load(vars(options), os.environ)) as store:
            found = await catalogue.resolve(store, options.id)
            if not found:
                raise Failure(f"No session has the id or name {options.id}. `onward sessions` lists them.")
            if len(found) > 1:
                ids = ", ".join(identity.key for identity in found)
                raise Failure(f"{len(found)} sessions are named {options.id}. Give one of their ids: {ids}.")
            await act(store, found[0])

    try:
        asyncio.run(find_and_act())
    except Ambiguous as error:
        raise Failure(str(error)) from None
    return 0
