"""HTTP to one upstream.

httpx's API runs on aiohttp's connection pool, because httpx's own scans every connection for each request. The
transport is used without an httpx client, so no cookie is kept and no redirect is followed.
"""

from __future__ import annotations

import asyncio
import re
import ssl
from collections.abc import AsyncIterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import aiohttp
import httpx
from aiohttp.connector import Connection
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError
from httpx_aiohttp import AiohttpTransport

from onward.upstream import headers as header
from onward.upstream.address import Address
from onward.upstream.headers import Headers
from onward.upstream.network import proxy_for, trusted
from onward.upstream.signing import CannotSign, Signer

CONNECT_SECONDS = 10
_reused: ContextVar[bool] = ContextVar("reused", default=False)
_url = lru_cache(maxsize=64)(httpx.URL)


class UpstreamError(Exception):
    """No reply, or only part of one."""

    def __init__(self, address: Address, error: Exception) -> None:
        if isinstance(error, CannotSign):
            self.status = 401
            super().__init__(f"Onward cannot sign for {address}: {error}.")
            return
        timed_out = isinstance(error, httpx.TimeoutException | TimeoutError)
        self.status = 504 if timed_out else 502
        cause = type(error.__cause__ or error).__name__  # its text may quote a URL that holds a key
        what = "did not answer in time" if timed_out else "failed"
        super().__init__(
            f"The upstream {address} {what} ({cause}).{_remedy(error, address) or _remedy(error.__cause__, address)}"
        )


def _remedy(error: BaseException | None, address: Address) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError | ssl.SSLCertVerificationError):
        return (
            " Its certificate is not trusted. If your network has an authority of its own, install that in the "
            "system, or start Onward with NODE_EXTRA_CA_CERTS or SSL_CERT_FILE naming its PEM file."
        )
    if isinstance(error, aiohttp.ClientSSLError):
        return " TLS could not be set up. If the server speaks plain HTTP, begin its URL with http://."
    if proxy_for(address) and isinstance(error, (*_PROXY_FAILURES, aiohttp.ClientConnectorError)):
        return (
            " It is called through a proxy. Check the address and the password in HTTPS_PROXY, HTTP_PROXY or "
            "ALL_PROXY, or add the upstream's host to NO_PROXY."
        )
    return ""


_PROXY_FAILURES = (ProxyError, ProxyConnectionError, ProxyTimeoutError, aiohttp.ClientHttpProxyError)
FAILURES = (httpx.HTTPError, aiohttp.ClientError, OSError, *_PROXY_FAILURES)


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


class _SocksPool(_Pool, ProxyConnector):
    pass


class _Repeating(httpx.Headers):
    """aiohttp copies headers through `items`, in which httpx would join the repeated ones."""

    def items(self) -> Any:
        return self.multi_items()


class Upstream:
    def __init__(self, address: Address, timeout: float, *, signs: bool = False) -> None:
        self.address, self.signer = address, Signer(address) if signs else None
        self._timeout = timeout
        self._timeouts = {"timeout": {"connect": min(CONNECT_SECONDS, timeout), "read": timeout}}
        self._pooled, self._fresh = self._transport(keep=True), self._transport(keep=False)

    def _transport(self, keep: bool) -> AiohttpTransport:
        proxy = proxy_for(self.address) or ""
        socks = re.sub(r"^(socks\d)[ah]", r"\1", proxy.replace("socks://", "socks5://")) if "socks" in proxy[:5] else ""

        def session() -> aiohttp.ClientSession:
            secure = trusted() if self.address.origin.startswith("https:") or proxy.startswith("https:") else True
            options: dict[str, Any] = {"ssl": secure, "force_close": not keep}
            pool = _SocksPool.from_url(socks, rdns=True, **options) if socks else _Pool(**options)
            return aiohttp.ClientSession(connector=pool, cookie_jar=aiohttp.DummyCookieJar(), max_field_size=1 << 16)

        # `verify` only spares loading certificates that go unused: a given session keeps its own TLS settings.
        return AiohttpTransport(verify=False, client=session, proxy=httpx.Proxy(proxy) if proxy and not socks else None)

    async def send(self, method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes]) -> httpx.Response:
        """The reply with its body unread. A kept-alive connection that turns out to be closed is replaced once."""
        if self.signer is None:
            return await self._send(method, url, headers, body)
        whole = body if isinstance(body, bytes) else b"".join([chunk async for chunk in body])
        try:
            signed = await self.signer.signed(method, str(_url(url)), header.without(headers, b"content-length"), whole)
        except (CannotSign, httpx.InvalidURL) as error:
            raise UpstreamError(self.address, error) from None
        response = await self._send(method, url, signed, whole)
        if response.status_code == 403:
            self.signer.forget()
        return response

    async def _send(
        self, method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes]
    ) -> httpx.Response:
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
    is_listed: bool = True  # its upstream has a listing of models

    @property
    def url(self) -> str:
        return self.upstream.address.url(self.path, self.query)
