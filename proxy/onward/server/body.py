"""Receiving a request body, within its size limit and the memory budget for bodies in flight."""

from __future__ import annotations

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator
from typing import NamedTuple

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from onward.errors import BadRequest
from onward.server.body_budget import BodyBudget, BodyLease, OverloadedError
from onward.upstream.encodings import DECODING_ERRORS, IDENTITY, decode_body

USUAL_COMPRESSION_RATIO = 8  # JSON seldom compresses further than this.
GENEROUS_COMPRESSION_RATIO = 32  # A body is first decoded within this multiple of its size.
MAX_OBSTRUCTION_SECONDS = 10.0  # A client may be slow for this long in all while others wait for the memory it holds.
POLL_SECONDS = 1.0  # A client that sends nothing is checked this often.
DISCARD_SECONDS = 2.0  # The rest of a refused body is read for at most this long.


class ReceivedBody(NamedTuple):
    """A request body as the client sent it, and without its content encoding. Both may be the same object."""

    raw: bytes
    decoded: bytes


async def iter_body(receive: Receive) -> AsyncIterator[bytes]:
    """Yield a body as it arrives. Raises ClientDisconnect."""
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


class BodyReader:
    """Reads one request's body into memory. The body stays charged to the budget until `close`.

    `max_bytes` limits the body both before and after decompression. `timeout` is the seconds for which the client may
    send nothing.
    """

    def __init__(self, receive: Receive, budget: BodyBudget, max_bytes: int, timeout: float) -> None:
        self._receive = receive
        self._budget = budget
        self._max_bytes = max_bytes
        self._timeout = timeout
        self._lease: BodyLease | None = None
        self._obstruction_seconds = 0.0
        self._has_more = True

    async def read(self, declared_bytes: int | None, encoding: str = IDENTITY) -> ReceivedBody:
        """Receive and decode the whole body. Raises BadRequest, OverloadedError and ClientDisconnect."""
        self._check_size(declared_bytes or 0)
        expected_bytes = declared_bytes
        if declared_bytes and encoding != IDENTITY:
            expected_bytes = declared_bytes * USUAL_COMPRESSION_RATIO
        lease = self._budget.lease(expected_bytes)
        self._lease = lease
        raw = await self._receive_all(lease)
        if encoding == IDENTITY:
            lease.finish(len(raw))
            return ReceivedBody(raw, raw)
        decoded = await self._decode(raw, encoding, lease)
        lease.finish(len(raw) + len(decoded))
        return ReceivedBody(raw, decoded)

    async def discard_rest(self) -> None:
        """Read on for a moment, because many clients see no reply until they have sent their whole request."""
        if not self._has_more:
            return
        with contextlib.suppress(TimeoutError, ClientDisconnect):
            async with asyncio.timeout(DISCARD_SECONDS):
                async for _ in iter_body(self._receive):
                    pass

    def close(self) -> None:
        """Give the body's memory back to the budget."""
        if self._lease:
            self._lease.release()

    async def _receive_all(self, lease: BodyLease) -> bytes:
        with io.BytesIO() as buffer:  # Unlike a bytearray, this gives up its bytes without a copy.
            async for chunk in iter_body(lambda: self._next_message(lease)):
                size = buffer.tell() + len(chunk)
                self._check_size(size)
                await lease.grow_to(size)
                buffer.write(chunk)
            return buffer.getvalue()

    async def _next_message(self, lease: BodyLease) -> Message:
        """Wait for more of the body, unless the client has gone silent or is holding up other requests."""
        loop = asyncio.get_running_loop()
        silent_since = loop.time()
        while True:
            if self._obstruction_seconds > min(MAX_OBSTRUCTION_SECONDS, self._timeout):
                raise OverloadedError(
                    "The request body arrived too slowly while other requests waited for memory. Try again."
                )
            wait_start = loop.time()
            if wait_start - silent_since >= self._timeout:
                raise BadRequest("The request body stopped arriving (the setting `timeout`).", 408)
            try:
                async with asyncio.timeout(min(POLL_SECONDS, self._timeout)):
                    message = await self._receive()
            except TimeoutError:
                continue
            finally:
                if lease.keeps_others_waiting:
                    self._obstruction_seconds += loop.time() - wait_start
            self._has_more = message.get("more_body", False)
            return message

    async def _decode(self, raw: bytes, encoding: str, lease: BodyLease) -> bytes:
        """Decode within memory that is charged beforehand: first for a generous ratio, and then for the size limit."""
        generous_bytes = min(GENEROUS_COMPRESSION_RATIO * len(raw), self._max_bytes)
        for allowed_bytes in sorted({generous_bytes, self._max_bytes}):
            await lease.grow_to(len(raw) + allowed_bytes)
            try:
                decoded = await asyncio.to_thread(decode_body, raw, encoding, allowed_bytes + 1)
            except DECODING_ERRORS as error:
                raise BadRequest(f"The request body is not valid {encoding}.") from error
            if len(decoded) <= allowed_bytes:
                return decoded
            del decoded  # It would otherwise stay in memory beside the next attempt.
        raise self._too_large_error()

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise self._too_large_error()

    def _too_large_error(self) -> BadRequest:
        message = f"The request body is over Onward's limit of {self._max_bytes} bytes (the setting `max_body_bytes`)."
        return BadRequest(message, 413)
