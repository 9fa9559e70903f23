"""HTTP to one upstream.

The transport is used without an httpx client, so no cookie is kept and no redirect is followed.
"""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterable
from dataclasses import dataclass, field
from functools import lru_cache

import aiohttp
import httpx

from onward.upstream.address import Address
from onward.upstream.headers import Headers, without_headers
from onward.upstream.network import proxy_for
from onward.upstream.signing import CannotSign, Signer
from onward.upstream.transport import PROXY_FAILURES, Transport

NETWORK_ERRORS = (httpx.HTTPError, OSError)  # what reading a reply can raise
_url = lru_cache(maxsize=64)(httpx.URL)


class UpstreamError(Exception):
    """The upstream gave no reply, or only part of one."""

    def __init__(self, address: Address, error: Exception) -> None:
        # A request that the server may have processed must not be sent again.
        self.may_have_been_processed = not isinstance(error, httpx.ConnectError | httpx.InvalidURL | CannotSign)
        if isinstance(error, CannotSign):
            self.status = 401
            super().__init__(f"Onward cannot sign for {address}: {error}.")
            return
        cause = error if isinstance(error, TimeoutError) else error.__cause__ or error
        timed_out = isinstance(cause, TimeoutError)
        self.status = 504 if timed_out else 502
        what = "did not answer in time" if timed_out else "failed"
        # Only the cause's type is named, because its text may quote a URL that holds a key.
        super().__init__(f"The upstream {address} {what} ({type(cause).__name__}).{_remedy(cause, address)}")


def _remedy(error: BaseException, address: Address) -> str:
    """Return a sentence on how to fix a failure that the user's network causes, or an empty string."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError | ssl.SSLCertVerificationError):
        return (
            " Its certificate is not trusted. If your network has an authority of its own, install that in the "
            "system, or start Onward with NODE_EXTRA_CA_CERTS or SSL_CERT_FILE naming its PEM file."
        )
    if isinstance(error, aiohttp.ClientSSLError):
        return " TLS could not be set up. If the server speaks plain HTTP, begin its URL with http://."
    if proxy_for(address) and isinstance(error, (*PROXY_FAILURES, aiohttp.ClientConnectorError)):
        return (
            " It is called through a proxy. Check the address and the password in HTTPS_PROXY, HTTP_PROXY or "
            "ALL_PROXY, or add the upstream's host to NO_PROXY."
        )
    return ""


class Upstream:
    """A server that Onward calls, with the connections to it."""

    def __init__(self, address: Address, timeout: float, *, signs: bool = False) -> None:
        self.address = address
        self.signer = Signer(address) if signs else None
        self._transport = Transport(address, timeout)

    async def send(self, method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes]) -> httpx.Response:
        """Return the reply with its body unread. An upstream that signs needs a whole body. Raises UpstreamError."""
        try:
            if self.signer:
                assert isinstance(body, bytes)
                headers = await self.signer.signed(method, str(_url(url)), headers, body)
            response = await self._transport.handle_async_request(_request(method, url, headers, body))
        except CannotSign as error:
            raise UpstreamError(self.address, error) from None
        except (*NETWORK_ERRORS, httpx.InvalidURL) as error:
            raise UpstreamError(self.address, error) from error
        if self.signer and response.status_code == 403:
            self.signer.forget()
        return response

    async def close(self) -> None:
        await self._transport.aclose()


def _request(method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes]) -> httpx.Request:
    """Build a request with exactly these headers. The transport adds Host and the body's framing."""
    if isinstance(body, bytes):
        sent = without_headers(headers, b"content-length")
        return httpx.Request(method, _url(url), headers=sent, stream=httpx.ByteStream(body))
    request = httpx.Request(method, _url(url), content=body)
    request.headers = httpx.Headers(headers)
    return request


@dataclass(slots=True)
class Target:
    """A model at an upstream, and what it takes to call it."""

    upstream: Upstream
    path: str
    query: str
    headers: Headers = field(repr=False)
    model: str
    model_key: str  # a hash of scope, upstream and model: the key of what is learned about them
    has_model_listing: bool = True  # its upstream has a listing of models

    @property
    def url(self) -> str:
        return self.upstream.address.url(self.path, self.query)
