"""An upstream's reply: read far enough to tell a refusal, then passed on as it arrives.

A stream is held only until its first content, since an overflow can follow a 200. After that, events are parsed only
where they mention usage, an error or a server's tool. Any other reply is held until it ends. No reply is held past
`MAX_HELD_BYTES`, so one of any size passes through in bounded memory.

The client gets the upstream's own bytes, compressed or not, and Onward inspects a decoded copy piece by piece. If that
copy cannot be had, the reply passes uninspected. The one exception is a stream from which Onward removes the usage
event that it asked for: the client gets that stream decoded.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import replace
from typing import Any

import httpx

from onward.adapters.base import Adapter, Completion, ReplyMetadata
from onward.adapters.framing import DocumentFramer, EventFramer, Framer, data, events, parse, usage_in_fragment
from onward.adapters.usage import Usage
from onward.upstream import encodings
from onward.upstream.address import Address
from onward.upstream.client import NETWORK_ERRORS, UpstreamError
from onward.upstream.errors import ProviderError, classify_error
from onward.upstream.headers import BODY_HEADERS, Headers, end_to_end, get_header, without_headers

MAX_HELD_BYTES = 4 << 20  # a stream's opening events, and an error, can repeat the request's tools
MAX_INSPECTED_BYTES = 128 << 20  # decoded from a compressed reply, so that a small one cannot cost much processor time
MAX_LISTING_BYTES = 8 << 20  # several times a large router's listing of models
MAX_COMPLETION_BYTES = 64 << 20  # of a reply to Onward's own call; a stream spends some 300 bytes on each token
MAX_COMPLETION_CHARACTERS = 1 << 20  # of the text in it, which is far beyond any summary

_WORTH_PARSING = re.compile(
    rb'"(?:(?:usage|usageMetadata|timings)"\s*:\s*\{|finish_reason"\s*:\s*"|(?:error|server_tool_use|mcp_tool_use|compaction)")'
)
_HEADER_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def _is_worth_parsing(run: bytes) -> bool:
    return bool(_WORTH_PARSING.search(run)) or run.startswith(b"error:") or b"\nerror:" in run


def _relayable_headers(response: httpx.Response) -> Headers:
    """Return the end-to-end headers, without any that HTTP forbids sending on."""
    headers = end_to_end(response.headers.raw)
    if "transfer-encoding" in response.headers:
        headers = without_headers(headers, b"content-length")
    return [
        (name, value)
        for name, value in headers
        if _HEADER_NAME.fullmatch(name) and not _CONTROL_CHARACTER.search(value)
    ]


def _encoding_of(response: httpx.Response) -> str:
    return encodings.normalise(response.headers.get("content-encoding", ""))


def _decoded_start(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """Return the start of a body, decoded if that is possible."""
    if encoding and encoding in encodings.ENCODINGS:
        with contextlib.suppress(*encodings.DAMAGE):
            return encodings.decode(body, encoding, max_bytes)
    return body[:max_bytes]


async def read_json(response: httpx.Response) -> Any:
    """Read a small reply, such as a listing of models. Return None if it is not JSON or is too large."""
    body = bytearray()
    async with contextlib.aclosing(response):
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > MAX_LISTING_BYTES:
                return None
    return parse(_decoded_start(bytes(body), _encoding_of(response), MAX_LISTING_BYTES))


class Reply:
    """A reply that is relayed without a look at its body."""

    def __init__(self, response: httpx.Response, address: Address) -> None:
        self.status = response.status_code
        self.headers = _relayable_headers(response)
        self.body: bytes | None = None  # set when it has been read whole
        self._response = response
        self._address = address
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._source = aiter(response.stream)  # as `aiter_raw` gives it, without a buffer for each chunk

    async def _receive(self) -> bytes:
        """Return the next chunk from the upstream, or an empty one at the end. Raises UpstreamError."""
        try:
            return await anext(self._source, b"")
        except NETWORK_ERRORS as error:
            raise UpstreamError(self._address, error) from error

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the body for the client. Raises UpstreamError."""
        while chunk := await self._receive():
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class InspectedReply(Reply):
    """A reply in a known dialect, which is inspected for errors and usage as it passes. Call `open` first."""

    def __init__(self, response: httpx.Response, address: Address, dialect: Adapter, hide_usage: bool = False) -> None:
        super().__init__(response, address)
        self.error: ProviderError | None = None  # an error before any content
        self.interruption: ProviderError | None = None  # an error after some content
        self.usage = Usage()
        self.on_usage: Callable[[Usage, Usage], None] | None = None  # given the usage so far, and what it was before
        self.on_error: Callable[[ProviderError], None] | None = None
        self.on_interruption: Callable[[ProviderError], None] | None = None
        self.is_opening = True  # until the reply has brought content, an error, or its whole body
        self.metadata = ReplyMetadata()
        self._dialect = dialect
        self._hide_usage = hide_usage
        self._encoding = _encoding_of(response)  # of what the client gets
        self._framer: Framer = DocumentFramer()
        self._output: AsyncGenerator[bytes] | None = None
        self._held = bytearray()
        self._pending: asyncio.Future[bytes | None] | None = None  # the read that was under way when holding ended

    async def open(self, streamed: bool, hold: float) -> None:
        """Read a plain reply whole, and a stream up to its first content or for `hold` seconds."""
        content_type = get_header(self.headers, b"content-type").lower()
        framer = self._dialect.framer(content_type, streamed) if self.status == 200 else None
        if framer is None:
            await self._hold_document()
            return
        self._framer = framer
        if self._hide_usage and isinstance(framer, EventFramer) and self._encoding in encodings.ENCODINGS:
            self._output = self._filtered(framer, encodings.decoder_for(self._encoding))
            self.headers = without_headers(self.headers, b"content-length", *BODY_HEADERS)
            self._encoding = ""
        else:
            self._output = self._inspected()
        await self._hold_opening(self._output, hold)

    async def _hold_document(self) -> None:
        self._output = self._inspected()
        async for chunk in self._output:
            self._held += chunk
            if len(self._held) > MAX_HELD_BYTES:
                break
        else:
            self.body = bytes(self._held)
        self.is_opening = False
        if self.status >= 400:
            self.error = classify_error(self.status, _decoded_start(bytes(self._held), self._encoding, MAX_HELD_BYTES))
        if self.body is not None:
            self._held.clear()

    async def _hold_opening(self, output: AsyncIterator[bytes], seconds: float) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self.is_opening:
            self._pending = asyncio.ensure_future(anext(output, None))
            await asyncio.wait([self._pending], timeout=deadline - loop.time())
            if not self._pending.done():
                return
            chunk = self._pending.result()
            self._pending = None
            if chunk is None:
                return
            self._held += chunk
            if len(self._held) > MAX_HELD_BYTES:
                self.is_opening = False

    async def chunks(self) -> AsyncIterator[bytes]:
        assert self._output is not None
        if self._held:
            yield bytes(self._held)
            self._held.clear()
        if self._pending and (chunk := await self._pending):
            yield chunk
        async for chunk in self._output:
            if chunk:
                yield chunk

    async def _inspected(self) -> AsyncGenerator[bytes]:
        """Yield the upstream's own chunks, each once it has been inspected."""
        decoder = None
        if self._encoding in encodings.ENCODINGS and self.status < 400:  # an error is classified by its start alone
            decoder = encodings.decoder_for(self._encoding, encodings.ZSTD_HTTP_WINDOW_BYTES)
        decoded_bytes = 0
        while decoder and (chunk := await self._receive()):
            try:
                async for piece in _decoded(decoder, chunk):
                    self._inspect_piece(piece)
                    decoded_bytes += len(piece)
                    if self._encoding and decoded_bytes > MAX_INSPECTED_BYTES:
                        decoder = None
                        break
            except encodings.DAMAGE:
                decoder = None
            yield chunk
        if decoder:
            self._inspect_piece(b"")
            return
        self.is_opening = False
        yield b""  # ends the holding of a stream
        while chunk := await self._receive():
            yield chunk

    async def _filtered(self, framer: EventFramer, decoder: encodings.Decoder) -> AsyncGenerator[bytes]:
        """Yield the decoded stream without the usage event that the client did not ask for."""
        while chunk := await self._receive():
            try:
                async for piece in _decoded(decoder, chunk):
                    yield self._inspect_run(framer.whole(piece))
            except encodings.DAMAGE as error:
                raise UpstreamError(self._address, error) from error
        yield self._inspect_run(framer.whole(b""))

    def _inspect_piece(self, piece: bytes) -> None:
        """Note what a piece of the decoded body says. An empty piece is the end of the body."""
        if isinstance(self._framer, EventFramer):
            self._inspect_run(self._framer.whole(piece))
            return
        for payload in self._framer.payloads(piece):
            if isinstance(self._framer, DocumentFramer):
                self._inspect_document(payload)
            elif self.is_opening or _is_worth_parsing(payload):
                self._inspect_event(payload, payload)

    def _inspect_run(self, run: bytes) -> bytes:
        """Note what a run of server-sent events says, and return the run without any event that is only usage."""
        if not (self.is_opening or _is_worth_parsing(run)):
            return run
        kept = []
        for raw in events(run):
            event = self._inspect_event(data(raw), raw) if self.is_opening or _is_worth_parsing(raw) else None
            if event is None or not self._dialect.is_only_usage(event):
                kept.append(raw)
        return b"".join(kept)

    def _inspect_document(self, payload: bytes) -> None:
        document = parse(payload)
        if self._dialect.is_error(document):
            self.error = classify_error(self.status, payload)
        else:
            self._note(document, payload)

    def _inspect_event(self, payload: bytes, raw: bytes) -> Any:
        """Note what one event of a stream says, and return it parsed."""
        event = parse(payload) if payload else None
        if self.is_opening and payload:
            self.error = classify_error(200, payload) if self._dialect.is_error(event) else None
            self.is_opening = self.error is None and self._dialect.is_opening(event)
            if self.error and self.on_error:
                self.on_error(self.error)
        elif self._dialect.is_error(event):
            self.interruption = classify_error(200, payload)
            if self.on_interruption:
                self.on_interruption(self.interruption)
        self._note(event, raw)
        return event

    def _note(self, event: Any, raw: bytes) -> None:
        """Take the outline and the usage from an event, which is None if `raw` could not be parsed."""
        if event is not None:
            outline = self._dialect.outline(event)
            self.metadata = ReplyMetadata(*(new or old for new, old in zip(outline, self.metadata, strict=True)))
            usage = self._dialect.read_usage(event)
        elif usage := self._dialect.read_usage(usage_in_fragment(raw)):
            # The unread part may have shown hosted tools, so the count is good for the bill but not for the view.
            usage = replace(usage, is_adjusted=True)
        if usage:
            before = self.usage
            self.usage = before.merged(usage)
            if self.on_usage:
                self.on_usage(self.usage, before)

    async def read_completion(self) -> Completion:
        """Consume the reply. One that stops early, ends in an error or is implausibly large is marked as cut off."""
        completion = Completion()
        if self.body is not None:
            self._dialect.gather(completion, parse(_decoded_start(self.body, self._encoding, MAX_HELD_BYTES)))
            return completion
        async with contextlib.aclosing(self._payloads()) as payloads:
            async for payload in payloads:
                event = parse(payload)
                completion.has_ended |= payload.strip() == b"[DONE]"
                self._dialect.gather(completion, event)
                completion.is_cut_off |= self._dialect.is_error(event)
                if len(completion.text) > MAX_COMPLETION_CHARACTERS:
                    return Completion(is_cut_off=True)
        completion.is_cut_off |= not completion.has_ended
        return completion

    async def _payloads(self) -> AsyncGenerator[bytes]:
        """Yield the JSON of each event, stopping early if the reply cannot be decoded or is too large."""
        if self._encoding not in encodings.ENCODINGS:
            return
        decoder = encodings.decoder_for(self._encoding)
        framer = type(self._framer)()
        decoded_bytes = 0
        with contextlib.suppress(*encodings.DAMAGE):
            async for chunk in self.chunks():
                async for piece in _decoded(decoder, chunk):
                    decoded_bytes += len(piece)
                    if decoded_bytes > MAX_COMPLETION_BYTES:
                        return
                    for payload in framer.payloads(piece):
                        yield payload
            for payload in framer.payloads(b""):
                yield payload

    async def aclose(self) -> None:
        self.on_usage = self.on_error = self.on_interruption = None  # a cycle would keep the call's body alive
        try:
            if self._pending:
                self._pending.cancel()
                await asyncio.gather(self._pending, return_exceptions=True)
            if self._output:
                await self._output.aclose()
        finally:
            await super().aclose()


async def _decoded(decoder: encodings.Decoder, chunk: bytes) -> AsyncIterator[bytes]:
    """Yield the chunk's decoded pieces, letting other calls run between them."""
    for number, piece in enumerate(decoder.decode(chunk)):
        if number:
            await asyncio.sleep(0)
        yield piece
