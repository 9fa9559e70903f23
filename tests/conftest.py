"""Fixtures for tests that run the real proxy against the scripted provider."""

import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import pytest

from tests.cli.command import Command
from tests.support.environment import isolate
from tests.support.onward import Onward
from tests.support.provider import Provider
from tests.support.proxy import Proxies, Proxy

isolate()
pytest_plugins = ["tests.support.selection"]


@pytest.fixture
async def provider() -> AsyncIterator[Provider]:
    async with Provider() as provider:
        yield provider


@pytest.fixture
async def start_onward(provider: Provider, tmp_path: Path) -> AsyncIterator[Callable[..., Awaitable[Onward]]]:
    """`await start_onward(*flags, env=, toml=, store=, upstream=)`. The upstream is `provider` unless given."""
    numbers = itertools.count(1)
    async with AsyncExitStack() as running:

        async def start(*flags: object, upstream: str | None = None, **options: Any) -> Onward:
            onward = Onward(tmp_path / f"onward-{next(numbers)}", upstream or provider.url, *flags, **options)
            await running.enter_async_context(onward)
            running.callback(lambda: print(onward.log[-8000:]))  # pytest shows it beside a failure
            return onward

        yield start


@pytest.fixture
async def onward(provider: Provider, start_onward: Callable[..., Awaitable[Onward]]) -> Onward:
    """An Onward that has been told the provider's window."""
    return await start_onward("--context-window", provider.window)


@pytest.fixture
async def proxies(provider: Provider, tmp_path: Path) -> AsyncIterator[Proxies]:
    """Starts proxies in the test's own process, which takes milliseconds."""
    async with AsyncExitStack() as stack:
        yield Proxies(provider, tmp_path, stack)


@pytest.fixture
async def proxy(proxies: Proxies) -> Proxy:
    return await proxies()


@pytest.fixture
def cli(tmp_path: Path) -> Command:
    home = tmp_path / "home"
    home.mkdir()
    return Command(home)
