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
from onward.upstream.network import proxy_for, trusted

CONNECT_SECONDS = 10
MAX_HEADER_BYTES = 64 << 10  # for one header of a reply; gateways set cookies beyond aiohttp's default of 8 KiB
PIECE_BYTES = 1 << 20  # a larger body is written in pieces, so that the socket's buffer never holds a copy of it
FINAL_STATUSES = range(200, 600)
PROXY_FAILURES = (ProxyError, ProxyConnectionError, ProxyTimeoutError, aiohttp.ClientHttpProxyError)
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError, *PROXY_FAILURES)
_AUTOMATIC_HEADERS = ("User-Agent", "Accept", "Accept-Encoding", "Content-Type")


class InvalidStatus(httpx.RemoteProtocolError):
    """The reply's status code is not one that can end an HTTP request."""


class _Attempt:
    """One try at sending a request, with what is known of the connection that carries it."""

    def __init__(self) -> None:
        self.protocol: ResponseHandler | None = None  # None until there is a connection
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
        self._counts_before = tcp.byte_counts(self._socket)
        if not tcp.is_idle(self._socket):
            self.close()
        return self._socket is not None

    def was_closed_first(self) -> bool:
        """Return whether the server closed a reused connection before any of the request reached it.

        Each TCP segment acknowledges all that its sender has received. So a FIN that acknowledges none of the request
        was sent before the request arrived. A reset proves nothing, and does not count as a received byte.
        """
        before = self._counts_before
        after = tcp.byte_counts(self._socket) if self._socket else None
        if before is None or after is None:
            return False
        return after.received > before.received and after.acknowledged == before.acknowledged

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


_current_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _Pool(aiohttp.TCPConnector):
    """A pool of unlimited size that gives the current attempt a connection which is still open."""

    def __init__(self, **options: Any) -> None:
        super().__init__(limit=0, **options)
        self._used: WeakSet[ResponseHandler] = WeakSet()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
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
        self._used.add(protocol)
        if protocol.transport and not protocol.transport.is_closing():
            tcp.enable_keep_alive(protocol.transport.get_extra_info("socket"))
        if protocol.closed:  # asyncio would log the error of a lost connection that no reply was waiting on
            protocol.closed.add_done_callback(lambda closed: closed.cancelled() or closed.exception())


class _SocksPool(_Pool, ProxyConnector):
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
        self._socket_timeouts = aiohttp.ClientTimeout(connect=min(CONNECT_SECONDS, timeout), sock_read=timeout)
        self._is_tls = address.origin.startswith("https:")
        self._proxy_url = proxy_for(address) or ""
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # by whether they keep connections alive

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        while True:  # only a pooled connection leads to another round, and each round discards one
            with contextlib.closing(_Attempt()) as attempt:
                _current_attempt.set(attempt)
                try:
                    response = await self._send(request)
                except _FAILURES as error:
                    if attempt.was_closed_first() and not isinstance(error, TimeoutError):
                        continue
                    with _as_httpx_errors(httpx.ConnectError if attempt.protocol is None else httpx.ReadError):
                        raise
            assert attempt.protocol is not None
            return self._wrap(request, response, attempt.protocol)

    async def _send(self, request: httpx.Request) -> aiohttp.ClientResponse:
        """Send the request once, and return when the reply's headers have arrived."""
        loop = asyncio.get_running_loop()
        is_waiting = True

        def extend_deadline() -> None:
            if is_waiting and not deadline.expired():
                deadline.reschedule(loop.time() + self._timeout)

        headers = request.headers.multi_items()
        body: bytes | AsyncIterable[bytes] | None
        is_repeatable = isinstance(request.stream, httpx.ByteStream)
        if not is_repeatable:
            assert isinstance(request.stream, httpx.AsyncByteStream)
            body = _with_progress(request.stream, extend_deadline)
        elif len(content := request.read()) > PIECE_BYTES:
            headers.append(("content-length", str(len(content))))
            body = _with_progress(_pieces(content), extend_deadline)
        else:
            body = content or None
        proxy, proxy_headers = self._http_proxy()
        if not self._is_tls:  # aiohttp sends a proxy's headers only with CONNECT
            headers += proxy_headers
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                return await self._session(keep_alive=is_repeatable).request(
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

    def _wrap(
        self, request: httpx.Request, response: aiohttp.ClientResponse, protocol: ResponseHandler
    ) -> httpx.Response:
        if response.status not in FINAL_STATUSES:
            response.close()
            raise InvalidStatus(f"The reply has status {response.status}.")
        if not self._is_tls and "content-length" not in response.headers:
            protocol.force_close()
        stream = _ResponseStream(response, protocol)
        return httpx.Response(response.status, headers=response.raw_headers, stream=stream, request=request)

    def _http_proxy(self) -> tuple[str | None, list[tuple[str, str]]]:
        """Return the URL of the HTTP proxy, if there is one, and the headers that authenticate to it."""
        if not self._proxy_url or self._proxy_url.startswith("socks"):
            return None, []
        proxy = httpx.Proxy(self._proxy_url)
        if not proxy.raw_auth:
            return str(proxy.url), []
        credentials = base64.b64encode(b":".join(proxy.raw_auth)).decode()
        return str(proxy.url), [("Proxy-Authorization", f"Basic {credentials}")]

    def _session(self, keep_alive: bool) -> aiohttp.ClientSession:
        """Return the session, which is made on first use because loading certificates is slow."""
        if keep_alive not in self._sessions:
            self._sessions[keep_alive] = aiohttp.ClientSession(
                connector=self._new_pool(keep_alive),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=_AUTOMATIC_HEADERS,
                auto_decompress=False,
                max_field_size=MAX_HEADER_BYTES,
                timeout=self._socket_timeouts,
            )
        return self._sessions[keep_alive]

    def _new_pool(self, keep_alive: bool) -> _Pool:
        needs_certificates = self._is_tls or self._proxy_url.startswith("https:")
        options: dict[str, Any] = {"ssl": trusted() if needs_certificates else True, "force_close": not keep_alive}
        if not self._proxy_url.startswith("socks"):
            return _Pool(**options)
        # The library knows only socks4 and socks5, and `rdns` stands for the suffix of socks4a and socks5h.
        url = re.sub(r"^(socks\d)[ah]", r"\1", self._proxy_url.replace("socks://", "socks5://"))
        pool = _SocksPool.from_url(url, rdns=True, **options)
        assert isinstance(pool, _Pool)
        return pool

    async def aclose(self) -> None:
        for session in self._sessions.values():
            await session.close()


async def _pieces(content: bytes) -> AsyncIterator[bytes]:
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


@contextlib.contextmanager
def _as_httpx_errors(kind: type[httpx.TransportError]) -> Iterator[None]:
    """Raise aiohttp's failures as `kind`. Their messages are left out, because they may quote a URL with a key."""
    try:
        yield
    except _FAILURES as error:
        raise kind(type(error).__name__) from error
