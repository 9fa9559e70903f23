"""An upstream's reply: read far enough to tell a refusal, then passed on as it arrives.

A stream is held only until its first content, since an overflow can follow a 200. After that, events are parsed
only where they mention usage, an error or a server's tool.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx

from onward.dialects.base import Completion, Dialect, Outline, Usage
from onward.dialects.framing import EventFramer, Framer, data, events, parse
from onward.upstream import headers as header
from onward.upstream.address import Address
from onward.upstream.client import FAILURES, UpstreamError
from onward.upstream.encodings import DAMAGE, DECODERS
from onward.upstream.errors import Refusal, classify

_WORTH_PARSING = re.compile(
    rb'"(?:(?:usage|usageMetadata|timings)"\s*:\s*\{|finish_reason"\s*:\s*"|(?:error|server_tool_use|mcp_tool_use|compaction)")'
)
HELD_BYTES = 4 << 20  # the most of a stream that is held; opening events can echo the tools
DECODED_BYTES = 128 << 20  # the most that a compressed reply is unpacked to


def _is_worth_parsing(run: bytes) -> bool:
    return bool(_WORTH_PARSING.search(run)) or run.startswith(b"error:") or b"\nerror:" in run


class Reply:
    """Relayed without a look at its body."""

    def __init__(self, response: httpx.Response, address: Address) -> None:
        self.status = response.status_code
        self.headers = header.end_to_end(response.headers.raw)
        self.body: bytes | None = None  # set when it has been read whole
        self._response = response
        self._address = address
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._source = aiter(response.stream)  # as `aiter_raw` gives it, without a buffer for each chunk

    async def _next(self) -> bytes | None:
        try:
            return await anext(self._source, None)
        except FAILURES as error:
            raise UpstreamError(self._address, error) from error

    async def chunks(self) -> AsyncIterator[bytes]:
        while (chunk := await self._next()) is not None:
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class ReadReply(Reply):
    """A reply in a known dialect."""

    def __init__(self, response: httpx.Response, address: Address, dialect: Dialect, hide_usage: bool = False) -> None:
        super().__init__(response, address)
        self.refusal: Refusal | None = None  # before any content
        self.interruption: Refusal | None = None  # an error after some
        self.usage = Usage()
        self.on_usage: Callable[[Usage, Usage], None] | None = None  # given the usage so far, and what it was before
        self.on_refusal: Callable[[Refusal], None] | None = None
        self.on_interruption: Callable[[Refusal], None] | None = None
        self._dialect = dialect
        self._hide_usage = hide_usage
        self._framer: Framer = EventFramer()
        self._opening = True
        self._held = b""
        self._reading: asyncio.Task[bytes | None] | None = None
        self._parsed: Any = None
        self._telling: list[Any] = []  # its first event and the last few that were parsed

    @property
    def is_opening(self) -> bool:
        """Whether it is a stream that has brought no content yet."""
        return self._opening and self.body is None

    @property
    def outline(self) -> Outline:
        outlines = [self._dialect.outline(each) for each in (*self._telling, self._parsed)]
        return Outline(*(next(filter(None, reversed(values)), "") for values in zip(*outlines, strict=True)))

    async def open(self, streamed: bool, hold: float) -> None:
        """Reads a plain reply whole, and a stream up to its first content or for `hold` seconds."""
        kind = header.get(self.headers, b"content-type").lower()
        if self.status != 200 or not (framer := self._dialect.framer(kind, streamed)):
            await self._read_whole()
            return
        self._framer = framer
        self.headers = header.without(self.headers, b"content-length") if self._hide_usage else self.headers
        if header.get(self.headers, b"content-encoding"):
            self.headers = header.without(self.headers, b"content-encoding", b"content-length")
            self._source = self._response.aiter_bytes()
        deadline = asyncio.get_running_loop().time() + hold
        while self._opening and len(self._held) < HELD_BYTES:
            self._reading = asyncio.create_task(self._next())
            await asyncio.wait([self._reading], timeout=deadline - asyncio.get_running_loop().time())
            if not self._reading.done():
                return
            chunk, self._reading = self._reading.result(), None
            self._held += self._watch(chunk)
            if chunk is None:
                return

    async def _read_whole(self) -> None:
        self.body = plain = b"".join([chunk async for chunk in super().chunks()])
        if decode := DECODERS.get(header.get(self.headers, b"content-encoding").lower()):
            with contextlib.suppress(*DAMAGE):  # the client gets the bytes as they came, whatever is wrong with them
                plain = decode(plain, DECODED_BYTES)
        self._parsed = parse(plain)
        if self.status >= 400 or self._dialect.is_error(self._parsed):
            self.refusal = classify(self.status, plain)
        else:
            self._note_usage(self._parsed)

    async def chunks(self) -> AsyncIterator[bytes]:
        if self._held:
            yield self._held
            self._held = b""
        chunk = await (self._reading or self._next())
        while True:
            if passed := self._watch(chunk):
                yield passed
            if chunk is None:
                return
            chunk = await self._next()

    def _watch(self, chunk: bytes | None) -> bytes:
        """Notes what the chunk says, and returns what the client gets of it. None is the end of the stream."""
        if not isinstance(self._framer, EventFramer):
            for payload in self._framer.payloads(chunk or b""):
                if self._opening or _is_worth_parsing(payload):
                    self._look_at(payload)
            return chunk or b""
        run = b"" if chunk == b"" else self._framer.whole(chunk or b"")
        if self._opening or _is_worth_parsing(run):
            shown = (
                raw for raw in events(run) if not (self._opening or _is_worth_parsing(raw)) or self._look_at(data(raw))
            )
            run = b"".join(shown)
        return run if self._hide_usage else chunk or b""

    def _look_at(self, payload: bytes) -> bool:
        """Whether the client gets this event."""
        event = parse(payload) if payload else None
        if self._opening and payload:
            self.refusal = classify(200, payload) if self._dialect.is_error(event) else None
            self._opening = self.refusal is None and self._dialect.is_opening(event)
            if self.refusal and self.on_refusal:
                self.on_refusal(self.refusal)
        elif self._dialect.is_error(event):
            self.interruption = classify(200, payload)
            if self.on_interruption:
                self.on_interruption(self.interruption)
        self._telling[1:] = [*self._telling[1:][-1:], event]
        self._note_usage(event)
        return not (self._hide_usage and self._dialect.is_only_usage(event))

    def _note_usage(self, event: Any) -> None:
        if usage := self._dialect.usage(event):
            before, self.usage = self.usage, self.usage.merged(usage)
            if self.on_usage:
                self.on_usage(self.usage, before)

    async def completion(self) -> Completion:
        """Consumes the reply. A stream that breaks off, or ends in an error, is cut off."""
        completion = Completion()
        if self.body is not None:
            self._dialect.gather(completion, self._parsed)
            return completion
        framer, whole = type(self._framer)(), b"".join([chunk async for chunk in self.chunks()])
        for payload in [*framer.payloads(whole), *framer.payloads(b"")]:
            event = parse(payload)
            completion.ended |= payload.strip() == b"[DONE]"
            self._dialect.gather(completion, event)
            completion.cut_off |= self._dialect.is_error(event)
        completion.cut_off |= not completion.ended
        return completion

    async def aclose(self) -> None:
        self.on_usage = self.on_refusal = self.on_interruption = None  # a cycle would keep the call's body alive
        if self._reading:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)
        await super().aclose()
