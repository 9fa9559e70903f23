"""Fixtures for the proxy in the test's own process. A test module or a conftest imports them."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from tests.engine.rig import Proxies, Proxy
from tests.support.provider import Provider


@pytest.fixture
async def proxies(provider: Provider, tmp_path: Path) -> AsyncIterator[Proxies]:
    async with contextlib.AsyncExitStack() as stack:
        yield Proxies(provider, tmp_path, stack)


@pytest.fixture
async def proxy(proxies: Proxies) -> Proxy:
    return await proxies()
