"""`location` is an empty store, once on each database."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from onward.store.backends.factory import create_database
from onward.store.sql_store import SqlStore
from tests.support.postgres import running_server


@pytest.fixture(params=["sqlite", "postgres"])
def location(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    return str(tmp_path / "onward.db") if request.param == "sqlite" else running_server().new_database()


@pytest.fixture
async def open_store() -> AsyncIterator[Callable[[str | Path], Awaitable[SqlStore]]]:
    """Each store that it opens has connections of its own, as another process would."""
    async with AsyncExitStack() as opened:

        async def open_store(location: str | Path, key: bytes | None = None) -> SqlStore:
            store = SqlStore(create_database(str(location)), key)
            opened.push_async_callback(store.close)
            await store.open()
            return store

        yield open_store


@pytest.fixture
async def store(location: str, open_store: Callable[[str], Awaitable[SqlStore]]) -> SqlStore:
    return await open_store(location)
