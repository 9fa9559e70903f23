"""Receiving a request body, within its size limit and the budget for bodies in flight."""

from __future__ import annotations

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from onward.errors import BadRequest
from onward.server.body_budget import BodyBudget, Lease, Overloaded
from onward.upstream import encodings

USUAL_RATIO = 8  # JSON seldom compresses further than this
MAX_OBSTRUCTION_SECONDS = 10.0  # in all, that a client may be slow to send while others wait for the room that it holds
POLL_SECONDS = 1.0  # between checks of a client that sends nothing
DISCARD_SECONDS = 2.0  # for reading the rest of a refused body


async def chunks(receive: Receive) -> AsyncIterator[bytes]:
    """Yield a body as it arrives. Raises ClientDisconnect."""
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


class BodyReader:
    """Reads one request's body into memory. The body is charged to the budget until `close`.

    `limit` is the body's largest size in bytes, before and after decompression. `timeout` is the seconds for which the
    client may send nothing.
    """

    def __init__(self, receive: Receive, budget: BodyBudget, limit: int, timeout: float) -> None:
        self._receive = receive
        self._budget = budget
        self._limit = limit
        self._timeout = timeout
        self._lease: Lease | None = None
        self._obstruction_seconds = 0.0
        self._has_more = True

    async def read(self, declared_bytes: int | None, encoding: str = "") -> tuple[bytes, bytes]:
        """Return the body as it was sent, and decoded. Raises BadRequest, Overloaded and ClientDisconnect."""
        self._check_size(declared_bytes or 0)
        expected_bytes = declared_bytes * USUAL_RATIO if declared_bytes and encoding else declared_bytes
        self._lease = lease = self._budget.lease(expected_bytes)
        with io.BytesIO() as buffer:  # gives up its bytes without a copy
            async for chunk in chunks(lambda: self._next_message(lease)):
                self._check_size(buffer.tell() + len(chunk))
                await lease.grow_to(buffer.tell() + len(chunk))
                buffer.write(chunk)
            body = buffer.getvalue()
        if not encoding:
            lease.finish(len(body))
            return body, body
        plain = await self._decode(body, encoding, lease)
        lease.finish(len(body) + len(plain))
        return body, plain

    async def _next_message(self, lease: Lease) -> Message:
        """Wait for more of the body, unless the client has gone silent or is holding up other requests."""
        loop = asyncio.get_running_loop()
        silent_since = loop.time()
        while True:
            if self._obstruction_seconds > min(MAX_OBSTRUCTION_SECONDS, self._timeout):
                raise Overloaded("The request body arrived too slowly while other requests waited for room. Try again.")
            started = loop.time()
            if started - silent_since >= self._timeout:
                raise BadRequest("The request body stopped arriving (the setting `timeout`).", 408)
            try:
                async with asyncio.timeout(min(POLL_SECONDS, self._timeout)):
                    message = await self._receive()
            except TimeoutError:
                continue
            finally:
                if lease.keeps_others_waiting:
                    self._obstruction_seconds += loop.time() - started
            self._has_more = message.get("more_body", False)
            return message

    async def _decode(self, body: bytes, encoding: str, lease: Lease) -> bytes:
        """Decode within room that is charged beforehand: first for a generous ratio, and then for the size limit."""
        for room in sorted({min(4 * USUAL_RATIO * len(body), self._limit), self._limit}):
            await lease.grow_to(len(body) + room)
            try:
                plain = await asyncio.to_thread(encodings.decode_body, body, encoding, room + 1)
            except encodings.DECODING_ERRORS as error:
                raise BadRequest(f"The request body is not valid {encoding}.") from error
            if len(plain) <= room:
                return plain
            del plain  # or it would stay in memory beside the next attempt
        raise self._too_large()

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise self._too_large()

    def _too_large(self) -> BadRequest:
        message = f"The request body is over Onward's limit of {self._limit} bytes (the setting `max_body_bytes`)."
        return BadRequest(message, 413)

    async def discard_rest(self) -> None:
        """Read on for a moment, because many clients see no reply until they have sent their whole request."""
        if self._has_more:
            with contextlib.suppress(TimeoutError, ClientDisconnect):
                async with asyncio.timeout(DISCARD_SECONDS):
                    async for _ in chunks(self._receive):
                        pass

    def close(self) -> None:
        if self._lease:
            self._lease.release()
