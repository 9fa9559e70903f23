"""An httpx transport over aiohttp's connection pool, because httpx's own pool scans every connection for each request.

A server may close a kept-alive connection at any time. When that happens during a request, HTTP cannot say whether the
server processed the request, and sending a POST again could bill it twice or repeat its side effects. So the transport
avoids stale connections, and resends only on proof:

- A pooled connection is checked immediately before it is reused.
- A connection without TLS is not reused after a streamed reply. It is cheap to replace, and llama.cpp closes it a
  moment after each stream without saying so.
- A request is resent if TCP shows that the server closed the connection before any of the request reached it.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import re
import socket
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from typing import Any
from weakref import WeakSet

import aiohttp
import httpx
import yarl
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

from onward.upstream import tcp
from onward.upstream.address import Address
from onward.upstream.network import create_ssl_context, find_proxy

MAX_CONNECT_SECONDS = 10  # A host that has not accepted a connection by then is taken to be unreachable.
MAX_HEADER_BYTES = 64 << 10  # For one header of a reply. Gateways set cookies beyond aiohttp's default of 8 KiB.
PIECE_BYTES = 1 << 20  # A larger body is written in pieces, so that the socket's buffer never holds a copy of it.
FINAL_STATUSES = range(200, 600)  # Only these can end an HTTP request.
PROXY_ERRORS = (ProxyError, ProxyConnectionError, ProxyTimeoutError, aiohttp.ClientHttpProxyError)
_AIOHTTP_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError, *PROXY_ERRORS)
# aiohttp would add these to a request that lacks them, but the upstream must see only what the client sent.
_AUTOMATIC_HEADERS = ("User-Agent", "Accept", "Accept-Encoding", "Content-Type")


class InvalidStatusError(httpx.RemoteProtocolError):
    """The reply's status code is not one that can end an HTTP request."""


class _SendAttempt:
    """One try at sending a request, with what is known of the connection that carries it."""

    def __init__(self) -> None:
        self.protocol: ResponseHandler | None = None  # This is None until there is a connection.
        self._socket: socket.socket | None = None
        self._counts_before: tcp.ByteCounts | None = None

    def try_reuse(self, protocol: ResponseHandler) -> bool:
        """Return whether a pooled connection is fit for this attempt, and start watching it if so."""
        self.close()
        if protocol.should_close or protocol.transport is None:
            return False
        try:
            # The event loop closes its socket when the server does. A duplicate can still be asked what happened.
            self._socket = protocol.transport.get_extra_info("socket").dup()
        except OSError:
            return False
        self._socket.setblocking(False)
        self._counts_before = tcp.read_byte_counts(self._socket)
        if not tcp.is_idle(self._socket):
            self.close()
            return False
        return True

    def was_closed_first(self) -> bool:
        """Return whether the server closed a reused connection before any of the request reached it.

        Each TCP segment acknowledges all that its sender has received. So a FIN that acknowledges none of the request
        was sent before the request arrived. A reset proves nothing, and does not count as a received byte.
        """
        before = self._counts_before
        if self._socket is None or before is None:
            return False
        after = tcp.read_byte_counts(self._socket)
        if after is None:
            return False
        return after.received > before.received and after.acknowledged == before.acknowledged

    def close(self) -> None:
        """Stop watching the connection. The connection itself stays open."""
        if self._socket:
            self._socket.close()
            self._socket = None


# aiohttp gives a pool no way to learn which request it is serving, so the attempt is passed in the context.
_current_attempt: ContextVar[_SendAttempt] = ContextVar("attempt")


class _ConnectionPool(aiohttp.TCPConnector):
    """A pool of unlimited size that gives the current attempt a connection which is still open."""

    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, **options)
        self._used: WeakSet[ResponseHandler] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        """Return a new connection, or a pooled one that the server has not closed."""
        attempt = _current_attempt.get()
        while True:
            connection = await super().connect(*arguments, **options)
            protocol = connection.protocol
            assert protocol is not None
            if protocol not in self._used:
                self._prepare(protocol)
            elif not attempt.try_reuse(protocol):
                connection.close()
                continue
            attempt.protocol = protocol
            return connection

    def _prepare(self, protocol: ResponseHandler) -> None:
        """Set up a connection that has just been opened."""
        self._used.add(protocol)
        if protocol.transport and not protocol.transport.is_closing():
            tcp.enable_keep_alive(protocol.transport.get_extra_info("socket"))
        if protocol.closed:
            protocol.closed.add_done_callback(_ignore_exception)


class _SocksConnectionPool(_ConnectionPool, ProxyConnector):
    """The same pool, connecting through a SOCKS proxy."""


class _ResponseStream(httpx.AsyncByteStream):
    """A reply's body, still in its content encoding."""

    def __init__(self, response: aiohttp.ClientResponse, protocol: ResponseHandler) -> None:
        self._response = response
        self._protocol = protocol
        self._closed = protocol.closed
        if self._closed:
            self._closed.add_done_callback(self._report_parser_error)
        else:
            self._report_parser_error()

    def _report_parser_error(self, _: object = None) -> None:
        """Wake the body's reader after malformed framing, on which aiohttp only closes the connection."""
        error = self._protocol.exception()
        if isinstance(error, HttpProcessingError) and not self._response.content.is_eof():
            self._response.content.set_exception(error)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors(httpx.ReadError):
            while chunk := await self._response.content.readany():
                yield chunk

    async def aclose(self) -> None:
        """Return the connection to the pool, or close it if the body has not been read to its end."""
        if self._closed:
            self._closed.remove_done_callback(self._report_parser_error)
        self._response.release()
        await self._response.wait_for_close()


class Transport(httpx.AsyncBaseTransport):
    """Sends requests to one upstream. Only `httpx.ConnectError` means that the server cannot have seen a request.

    `timeout` is the seconds for which the server may neither take more of the request nor send more of the reply.
    """

    def __init__(self, address: Address, timeout: float) -> None:
        self._timeout = timeout
        self._socket_timeouts = aiohttp.ClientTimeout(connect=min(MAX_CONNECT_SECONDS, timeout), sock_read=timeout)
        self._is_tls = address.uses_tls
        self._proxy_url = find_proxy(address) or ""
        self._uses_socks = self._proxy_url.startswith("socks")
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # The key is whether connections are kept alive.

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send a request, again if it provably never reached the server, and return the reply with its body unread."""
        while True:  # Only a pooled connection leads to another round, and each round discards one.
            with contextlib.closing(_SendAttempt()) as attempt:
                _current_attempt.set(attempt)
                try:
                    response = await self._send(request)
                except _AIOHTTP_ERRORS as error:
                    if attempt.was_closed_first() and not isinstance(error, TimeoutError):
                        continue
                    error_type = httpx.ConnectError if attempt.protocol is None else httpx.ReadError
                    with _as_httpx_errors(error_type):
                        raise
            assert attempt.protocol is not None
            return self._to_httpx_response(request, response, attempt.protocol)

    async def _send(self, request: httpx.Request) -> aiohttp.ClientResponse:
        """Send the request once, and return when the reply's headers have arrived."""
        loop = asyncio.get_running_loop()
        is_waiting = True

        def extend_deadline() -> None:
            if is_waiting and not deadline.expired():
                deadline.reschedule(loop.time() + self._timeout)

        headers, body = _prepare_body(request, on_progress=extend_deadline)
        # A streamed upload cannot be sent twice, so it never risks a pooled connection.
        session = self._get_session(keep_alive=isinstance(request.stream, httpx.ByteStream))
        proxy, proxy_headers = self._http_proxy()
        if not self._is_tls:  # aiohttp sends a proxy's headers only with CONNECT.
            headers += proxy_headers
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                return await session.request(
                    request.method,
                    yarl.URL(str(request.url), encoded=True),
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    proxy=proxy,
                    proxy_headers=proxy_headers,
                )
        finally:
            is_waiting = False

    def _to_httpx_response(
        self, request: httpx.Request, response: aiohttp.ClientResponse, protocol: ResponseHandler
    ) -> httpx.Response:
        if response.status not in FINAL_STATUSES:
            response.close()
            raise InvalidStatusError(f"The reply has status {response.status}.")
        if not self._is_tls and "content-length" not in response.headers:  # llama.cpp closes after each stream.
            protocol.force_close()
        stream = _ResponseStream(response, protocol)
        return httpx.Response(response.status, headers=response.raw_headers, stream=stream, request=request)

    def _http_proxy(self) -> tuple[str | None, list[tuple[str, str]]]:
        """Return the URL of the HTTP proxy, if there is one, and the headers that authenticate to it."""
        if not self._proxy_url or self._uses_socks:
            return None, []
        proxy = httpx.Proxy(self._proxy_url)
        if not proxy.raw_auth:
            return str(proxy.url), []
        credentials = base64.b64encode(b":".join(proxy.raw_auth)).decode()
        return str(proxy.url), [("Proxy-Authorization", f"Basic {credentials}")]

    def _get_session(self, keep_alive: bool) -> aiohttp.ClientSession:
        """Return the session, which is made on first use because loading certificates is slow."""
        if keep_alive not in self._sessions:
            self._sessions[keep_alive] = aiohttp.ClientSession(
                connector=self._create_pool(keep_alive),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=_AUTOMATIC_HEADERS,
                auto_decompress=False,
                max_field_size=MAX_HEADER_BYTES,
                timeout=self._socket_timeouts,
            )
        return self._sessions[keep_alive]

    def _create_pool(self, keep_alive: bool) -> _ConnectionPool:
        options: dict[str, Any] = {"force_close": not keep_alive}
        if self._is_tls or self._proxy_url.startswith("https:"):
            options["ssl"] = create_ssl_context()
        if not self._uses_socks:
            return _ConnectionPool(**options)
        # The library knows only socks4 and socks5, and `rdns` stands for the suffix of socks4a and socks5h.
        url = re.sub(r"^(socks\d)[ah]", r"\1", self._proxy_url.replace("socks://", "socks5://"))
        pool = _SocksConnectionPool.from_url(url, rdns=True, **options)
        assert isinstance(pool, _ConnectionPool)
        return pool

    async def aclose(self) -> None:
        """Close every connection."""
        for session in self._sessions.values():
            await session.close()


def _prepare_body(
    request: httpx.Request, on_progress: Callable[[], None]
) -> tuple[list[tuple[str, str]], bytes | AsyncIterable[bytes] | None]:
    """Return a request's headers and body for aiohttp. A body that is sent in pieces reports each to `on_progress`."""
    headers = request.headers.multi_items()
    if not isinstance(request.stream, httpx.ByteStream):
        assert isinstance(request.stream, httpx.AsyncByteStream)
        return headers, _with_progress(request.stream, on_progress)
    content = request.read()
    if len(content) <= PIECE_BYTES:
        return headers, content or None
    headers.append(("content-length", str(len(content))))
    return headers, _with_progress(_iter_pieces(content), on_progress)


async def _iter_pieces(content: bytes) -> AsyncIterator[bytes]:
    """Yield a body in pieces, letting the event loop read the connection between them.

    A server may refuse a large request early and close the connection. The next write would fail and lose that reply.
    """
    for start in range(0, len(content), PIECE_BYTES):
        yield content[start : start + PIECE_BYTES]
        await asyncio.sleep(0)


async def _with_progress(chunks: AsyncIterable[bytes], on_progress: Callable[[], None]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        on_progress()
        yield chunk


def _ignore_exception(closed: asyncio.Future[None]) -> None:
    """Retrieve the error of a lost connection, which asyncio would log if no reply was waiting on it."""
    if not closed.cancelled():
        closed.exception()


@contextlib.contextmanager
def _as_httpx_errors(error_type: type[httpx.TransportError]) -> Iterator[None]:
    """Raise aiohttp's failures as `error_type`, without their messages, which may quote a URL with a key."""
    try:
        yield
    except _AIOHTTP_ERRORS as error:
        raise error_type(type(error).__name__) from error
