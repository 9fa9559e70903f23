"""Fixtures for the routes under /onward/."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.inspector.browser import open_page
from tests.inspector.own_site import Site, running
from tests.support.provider import Provider


@pytest.fixture
async def start_site(provider: Provider, tmp_path: Path) -> AsyncIterator[Callable[..., Awaitable[Site]]]:
    """`await start_site(**settings)`. The sites of one test share a store."""
    async with AsyncExitStack() as stack:
        yield lambda **flags: stack.enter_async_context(running(provider, tmp_path, **flags))


@pytest.fixture
async def site(start_site: Callable[..., Awaitable[Site]]) -> Site:
    return await start_site()


@pytest.fixture
async def page():
    async with open_page() as page:
        yield page
