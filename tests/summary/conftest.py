"""Most of these tests name no session, and are about the summary call that repeats the cached view."""

import pytest


@pytest.fixture
def proxies(proxies):
    proxies.defaults["single_user"] = True
    return proxies
