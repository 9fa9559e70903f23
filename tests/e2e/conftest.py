"""Fixtures for tests of what an agent sees from outside."""

import os
from collections.abc import Awaitable, Callable
from functools import partial

import pytest

from tests.support.proxy import Proxies, Proxy


@pytest.fixture
def start_endpoint(proxies: Proxies) -> Callable[..., Awaitable[Proxy]]:
    """`await start_endpoint(**settings)`: in this process, but counting tokens as `onward serve` does."""
    return partial(proxies, tokenizer=os.environ.get("ONWARD_TOKENIZER", "tiktoken"))


@pytest.fixture
async def endpoint(start_endpoint: Callable[..., Awaitable[Proxy]]) -> Proxy:
    return await start_endpoint()
