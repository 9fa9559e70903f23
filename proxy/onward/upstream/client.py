"""HTTP to one upstream.

httpx's API runs on aiohttp's connection pool, because httpx's own scans every connection for each request. The
transport is used without an httpx client, so no cookie is kept and no redirect is followed.
"""

from __future__ import annotations

import asyncio
import urllib.request
from collections.abc import AsyncIterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import aiohttp
import httpx
from aiohttp.connector import Connection
from httpx_aiohttp import AiohttpTransport

from onward.upstream.address import Address, is_loopback
from onward.upstream.headers import Headers

CONNECT_SECONDS = 10
_reused: ContextVar[bool] = ContextVar("reused", default=False)
_url = lru_cache(maxsize=64)(httpx.URL)


class UpstreamError(Exception):
    """No reply, or only part of one."""

    def __init__(self, address: Address, error: Exception) -> None:
        timed_out = isinstance(error, httpx.TimeoutException | TimeoutError)
        self.status = 504 if timed_out else 502
        cause = type(error.__cause__ or error).__name__  # its text may quote a URL that holds a key
        super().__init__(f"The upstream {address} {'did not answer in time' if timed_out else 'failed'} ({cause}).")


FAILURES = (httpx.HTTPError, aiohttp.ClientError, OSError)


class _Pool(aiohttp.TCPConnector):
    """Tells the calling task whether its connection has served before."""

    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, **options)
        self._served: WeakSet[object] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        connection = await super().connect(*arguments, **options)
        _reused.set(connection.protocol in self._served)
        self._served.add(connection.protocol)
        return connection


class _Repeating(httpx.Headers):
    """aiohttp copies headers through `items`, in which httpx would join the repeated ones."""

    def items(self) -> Any:
        return self.multi_items()


class Upstream:
    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self._timeout = timeout
        self._timeouts = {"timeout": {"connect": min(CONNECT_SECONDS, timeout), "read": timeout}}
        self._pooled, self._fresh = self._transport(keep=True), self._transport(keep=False)

    def _transport(self, keep: bool) -> AiohttpTransport:
        def session() -> aiohttp.ClientSession:
            secure = httpx.create_ssl_context() if self.address.origin.startswith("https:") else True
            pool = _Pool(ssl=secure, force_close=not keep)
            return aiohttp.ClientSession(connector=pool, cookie_jar=aiohttp.DummyCookieJar(), max_field_size=1 << 16)

        # `verify` only spares loading certificates that go unused: a given session keeps its own TLS settings.
        return AiohttpTransport(verify=False, client=session, proxy=_proxy_for(self.address))

    async def send(self, method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes]) -> httpx.Response:
        """The reply with its body unread. A kept-alive connection that turns out to be closed is replaced once."""
        try:
            request = self._request(method, url, headers, body)
            if not isinstance(body, bytes):
                return await self._fresh.handle_async_request(request)
            async with asyncio.timeout(self._timeout):  # the read time-out starts only once the body has been taken
                return await self._resending(request)
        except (*FAILURES, httpx.InvalidURL) as error:
            raise UpstreamError(self.address, error) from error

    def _request(self, method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes]) -> httpx.Request:
        """aiohttp adds Host and the body's framing, so httpx is spared working them out for a whole body."""
        if isinstance(body, bytes):
            request = httpx.Request(method, _url(url), stream=httpx.ByteStream(body), extensions=self._timeouts)
            request.read()
        else:
            request = httpx.Request(method, _url(url), content=body, extensions=self._timeouts)
        request.headers = _Repeating(headers)
        return request

    async def _resending(self, request: httpx.Request) -> httpx.Response:
        _reused.set(False)
        try:
            return await self._pooled.handle_async_request(request)
        except httpx.ConnectError:
            if not _reused.get():
                raise
        return await self._fresh.handle_async_request(request)

    async def close(self) -> None:
        await self._pooled.aclose()
        await self._fresh.aclose()


@dataclass(slots=True)
class Target:
    """A model at an upstream, and what it takes to call it."""

    upstream: Upstream
    path: str
    query: str
    headers: Headers = field(repr=False)
    model: str
    subject: str  # a hash of scope, upstream and model: the key of what is learned about them

    @property
    def url(self) -> str:
        return self.upstream.address.url(self.path, self.query)


def _proxy_for(address: Address) -> httpx.Proxy | None:
    """HTTPS_PROXY and its kin apply, but never to this machine."""
    if is_loopback(address.host) or urllib.request.proxy_bypass(address.host):
        return None
    url = urllib.request.getproxies().get(address.origin.partition(":")[0])
    return httpx.Proxy(url if "://" in url else f"http://{url}") if url else None
