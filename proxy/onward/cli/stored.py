"""Reaching the store without a server. Nothing here creates one."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable

from onward.cli.output import Failure
from onward.core.records import SessionIdentity
from onward.errors import StoreError
from onward.logs import log
from onward.settings import Settings, load_settings
from onward.store.backends.factory import create_database
from onward.store.models import IN_MEMORY
from onward.store.queries.sessions import find_sessions
from onward.store.session_commands import AmbiguousSessionError
from onward.store.sql_store import SqlStore


async def exists(location: str) -> bool:
    database = create_database(location)
    try:
        return await database.exists()
    finally:
        await database.close()


@contextlib.asynccontextmanager
async def opened(settings: Settings) -> AsyncIterator[SqlStore]:
    """Raises Failure, StoreError and Unopenable."""
    log.setLevel(logging.CRITICAL)  # a fault is reported once, by the command
    if settings.store == IN_MEMORY:
        raise Failure("A store in memory can be reached only through its proxy: use the inspector or the API.")
    store = SqlStore(create_database(settings.store), settings.store_key)
    if not await exists(settings.store):
        raise Failure(f"There is no store at {store.database.description}. Give --store the one that the proxy uses.")
    try:
        await store.open()
        if store.fault:
            raise StoreError(store.fault)
        yield store
    finally:
        await store.close()


def on_session(options: argparse.Namespace, act: Callable[[SqlStore, SessionIdentity], Awaitable[None]]) -> int:
    """Runs `act` on the one session that the command line names."""

    async def find_and_act() -> None:
        async with opened(load_settings(vars(options), os.environ)) as store:
            found = await find_sessions(store, options.id)
            if not found:
                raise Failure(f"No session has the id or name {options.id}. `onward sessions` lists them.")
            if len(found) > 1:
                ids = ", ".join(identity.key for identity in found)
                raise Failure(f"{len(found)} sessions are named {options.id}. Give one of their ids: {ids}.")
            await act(store, found[0])

    try:
        asyncio.run(find_and_act())
    except AmbiguousSessionError as error:
        raise Failure(str(error)) from None
    return 0
