"""Sending HTTP requests to one upstream.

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
from onward.upstream.network import find_proxy
from onward.upstream.signing import AwsSigner, SigningError
from onward.upstream.transport import PROXY_ERRORS, Transport

NETWORK_ERRORS = (httpx.HTTPError, OSError)  # Sending a request or reading its reply can raise these.
MAX_CACHED_URLS = 64  # Parsing a URL is slow, and clients call the same few again and again.

_parse_url = lru_cache(maxsize=MAX_CACHED_URLS)(httpx.URL)


class UpstreamError(Exception):
    """The upstream gave no reply, or only part of one. The message is for the client, and holds no secret.

    Attributes:
        status: The HTTP status with which Onward answers the client.
        may_have_been_processed: Whether the server may have seen the request, which must then not be sent again.
    """

    def __init__(self, address: Address, error: Exception) -> None:
        self.may_have_been_processed = not isinstance(error, httpx.ConnectError | httpx.InvalidURL | SigningError)
        if isinstance(error, SigningError):
            self.status = 401
            super().__init__(f"Onward cannot sign for {address}: {error}.")
            return
        cause: BaseException = error
        if error.__cause__ and not isinstance(error, TimeoutError):
            cause = error.__cause__
        if isinstance(cause, TimeoutError):
            self.status = 504
            super().__init__(f"The upstream {address} did not answer in time.")
            return
        self.status = 502
        # Only the cause's type is named, because its text may quote a URL that holds a key.
        super().__init__(f"The upstream {address} failed ({type(cause).__name__}).{_suggest_fix(cause, address)}")


class Upstream:
    """A server that Onward calls, with the pool of connections to it.

    `timeout` is the seconds for which the server may stay silent. With `signs`, requests are signed for AWS.
    """

    def __init__(self, address: Address, timeout: float, *, signs: bool = False) -> None:
        self.address = address
        self.signer = AwsSigner(address) if signs else None
        self._transport = Transport(address, timeout)

    async def send(self, method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes]) -> httpx.Response:
        """Return the reply with its body unread. An upstream that signs needs a whole body. Raises UpstreamError."""
        try:
            if self.signer:
                assert isinstance(body, bytes)
                headers = await self.signer.sign(method, str(_parse_url(url)), headers, body)
            response = await self._transport.handle_async_request(_build_request(method, url, headers, body))
        except SigningError as error:
            raise UpstreamError(self.address, error) from None
        except (*NETWORK_ERRORS, httpx.InvalidURL) as error:
            raise UpstreamError(self.address, error) from error
        if self.signer and response.status_code == 403:
            self.signer.forget_credentials()
        return response

    async def close(self) -> None:
        """Close every connection."""
        await self._transport.aclose()


@dataclass(slots=True)
class Target:
    """A model at an upstream, with all that it takes to call it.

    Attributes:
        upstream: The server.
        path: The path as a client asks Onward for it, percent-encoded.
        query: The query string.
        headers: The headers to send, including the credential.
        model: The model's name.
        model_key: A hash of the scope, the upstream and the model, under which their learned limits are kept.
        has_model_listing: Whether the upstream can be asked for its models and their windows.
    """

    upstream: Upstream
    path: str
    query: str
    headers: Headers = field(repr=False)
    model: str
    model_key: str
    has_model_listing: bool = True

    @property
    def url(self) -> str:
        """The URL to call."""
        return self.upstream.address.url(self.path, self.query)


def _build_request(method: str, url: str, headers: Headers, body: bytes | AsyncIterable[bytes]) -> httpx.Request:
    """Build a request with exactly these headers. The transport adds Host and the body's framing."""
    if isinstance(body, bytes):
        headers = without_headers(headers, b"content-length")
        return httpx.Request(method, _parse_url(url), headers=headers, stream=httpx.ByteStream(body))
    request = httpx.Request(method, _parse_url(url), content=body)
    request.headers = httpx.Headers(headers)
    return request


def _suggest_fix(error: BaseException, address: Address) -> str:
    """Return a sentence on how to fix a failure that the user's network causes, or an empty string."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError | ssl.SSLCertVerificationError):
        return (
            " Its certificate is not trusted. If your network has its own certificate authority, install it in the "
            "system, or start Onward with NODE_EXTRA_CA_CERTS or SSL_CERT_FILE naming its PEM file."
        )
    if isinstance(error, aiohttp.ClientSSLError):
        return " TLS could not be set up. If the server speaks plain HTTP, begin its URL with http://."
    if find_proxy(address) and isinstance(error, (*PROXY_ERRORS, aiohttp.ClientConnectorError)):
        return (
            " It is called through a proxy. Check the address and the password in HTTPS_PROXY, HTTP_PROXY or "
            "ALL_PROXY, or add the upstream's host to NO_PROXY."
        )
    return ""
