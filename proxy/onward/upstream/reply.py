"""An upstream's reply, which is read far enough to recognise an error and then passed on as it arrives.

A stream is held back only until its first content, since an overflow can follow a 200. After that, an event is parsed
only if it mentions usage, an error, a server's tool or the stream's end. Any other reply is held until it ends. No
reply is held past `MAX_HELD_BYTES`, so a reply of any size passes through in bounded memory.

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
from enum import StrEnum
from typing import Any, NamedTuple

import httpx

from onward.adapters.base import Adapter, Completion, ReplyMetadata
from onward.adapters.framing import (
    DocumentFramer,
    EventFramer,
    Framer,
    event_data,
    find_usage_in_fragment,
    split_events,
)
from onward.adapters.usage import Usage
from onward.json_codec import try_decode_json
from onward.upstream.address import Address
from onward.upstream.client import NETWORK_ERRORS, UpstreamError
from onward.upstream.encodings import (
    DECODING_ERRORS,
    IDENTITY,
    MAX_HTTP_ZSTD_WINDOW_BYTES,
    SUPPORTED_ENCODINGS,
    Decoder,
    create_decoder,
    decode_body,
    normalise_encoding,
)
from onward.upstream.error_text import MAX_RAW_CHARACTERS, decode_error_body, extract_message
from onward.upstream.errors import ProviderError, classify_error
from onward.upstream.headers import BODY_HEADERS, Headers, end_to_end_headers, get_header, without_headers

MAX_HELD_BYTES = 4 << 20  # A stream's opening events, and an error, can repeat the request's tools.
MAX_INSPECTED_BYTES = 128 << 20  # No more of a compressed reply is decoded, so a small one cannot cost much time.
MAX_LISTING_BYTES = 8 << 20  # This is several times a large router's listing of models.
MAX_COMPLETION_BYTES = 64 << 20  # For a reply to Onward's own call. A stream spends some 300 bytes on each token.
MAX_COMPLETION_CHARACTERS = 1 << 20  # For the text of such a reply. This is far beyond any summary.

_NOTABLE_FIELD = re.compile(
    rb'"(?:(?:usage|usageMetadata|timings)"\s*:\s*\{'
    rb'|(?:finish_reason|finishReason|blockReason|stopReason)"\s*:\s*"'
    rb'|done"\s*:\s*true'
    rb'|response\.(?:completed|incomplete|failed|cancelled|done)"'
    rb'|(?:error|message_stop|server_tool_use|mcp_tool_use|compaction)")'
)
_FINISHED_ITEM = b'output_item.done"'
_VALID_HEADER_NAME = re.compile(rb"[\w!#$%&'*+.^`|~-]+")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class DefectKind(StrEnum):
    """How a reply with status 200 can fail without reporting an error. The values are stored as events' outcomes."""

    INCOMPLETE = "incomplete"  # A stream ended before its final event.
    MALFORMED = "malformed"  # The body is not in the API's format at all, as when a gateway answers with a web page.


class ReplyDefect(NamedTuple):
    """What is wrong with a reply that reports no error. `message` is the readable start of a malformed body."""

    kind: DefectKind
    message: str = ""


class Reply:
    """A reply that is relayed without a look at its body.

    Attributes:
        status: The HTTP status.
        headers: The headers to send to the client.
        body: The whole body, if it has already been read. Otherwise it comes from `chunks`.
    """

    def __init__(self, response: httpx.Response, address: Address) -> None:
        self.status = response.status_code
        self.headers = _relayable_headers(response)
        self.body: bytes | None = None
        self._response = response
        self._address = address
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._source = aiter(response.stream)  # This gives what `aiter_raw` does, without a buffer for each chunk.

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the body for the client. Raises UpstreamError."""
        while chunk := await self._receive():
            yield chunk

    async def aclose(self) -> None:
        """Release the connection, whether or not the body has been read."""
        await self._response.aclose()

    async def _receive(self) -> bytes:
        """Return the next chunk from the upstream, or an empty one at the end. Raises UpstreamError."""
        try:
            return await anext(self._source, b"")
        except NETWORK_ERRORS as error:
            raise UpstreamError(self._address, error) from error


class InspectedReply(Reply):
    """A reply of a known API, which is inspected for errors and usage as it passes. Call `open` first.

    With `hide_usage`, the usage event that Onward asked for on its own behalf is kept from the client.

    Attributes:
        error: The provider's error, if it came before any content. The request can then be tried again.
        interruption: The provider's error, if it came after some content.
        defect: What is wrong with a reply that has ended without an error. The client gets it unchanged all the same.
        has_final_event: Whether a stream has brought the event after which nothing is missing.
        usage: The usage reported so far.
        metadata: What the reply has said about itself so far.
        is_opening: True until the reply has brought content, an error, or its whole body.
        on_event: Called with each event that is parsed, or with the whole body. While it is set, the events that give
            a finished output item are parsed too.
        on_usage: Called with the usage so far and the usage before, whenever an event reports some.
        on_error: Called when a stream sets `error`.
        on_interruption: Called when a stream sets `interruption`.
    """

    def __init__(self, response: httpx.Response, address: Address, adapter: Adapter, hide_usage: bool = False) -> None:
        super().__init__(response, address)
        self.error: ProviderError | None = None
        self.interruption: ProviderError | None = None
        self.defect: ReplyDefect | None = None
        self.has_final_event = False
        self.usage = Usage()
        self.metadata = ReplyMetadata()
        self.is_opening = True
        self.on_event: Callable[[Any], None] | None = None
        self.on_usage: Callable[[Usage, Usage], None] | None = None
        self.on_error: Callable[[ProviderError], None] | None = None
        self.on_interruption: Callable[[ProviderError], None] | None = None
        self._adapter = adapter
        self._hide_usage = hide_usage
        self._encoding = _content_encoding(response)  # This is the encoding of the bytes that the client gets.
        self._framer: Framer = DocumentFramer()
        self._has_json = False  # Some part of the body has been JSON.
        self._start = bytearray()  # This is the start of the decoded body, for as long as none of it has been JSON.
        self._output: AsyncGenerator[bytes] | None = None  # This yields the client's bytes, inspecting them as it goes.
        self._held = bytearray()  # This is the output that `open` has read, and the client has not yet been given.
        self._pending_read: asyncio.Future[bytes | None] | None = None  # This was under way when `open` gave up.

    async def open(self, is_streamed: bool, max_hold_seconds: float) -> None:
        """Read a plain reply whole, and a stream up to its first content or for at most `max_hold_seconds`."""
        framer = None
        if self.status == 200:
            framer = self._adapter.create_framer(get_header(self.headers, b"content-type").lower(), is_streamed)
        if framer is None:
            await self._hold_document()
            return
        self._framer = framer
        if self._hide_usage and isinstance(framer, EventFramer) and self._encoding in SUPPORTED_ENCODINGS:
            self._output = self._relay_without_usage(framer, create_decoder(self._encoding))
            self.headers = without_headers(self.headers, b"content-length", *BODY_HEADERS)
            self._encoding = IDENTITY
        else:
            self._output = self._relay_unchanged()
        await self._hold_opening(self._output, max_hold_seconds)

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the body for the client, beginning with what `open` held back. Raises UpstreamError."""
        assert self._output is not None
        if self._held:
            yield bytes(self._held)
            self._held.clear()
        if self._pending_read:
            pending_chunk = await self._pending_read
            if pending_chunk:
                yield pending_chunk
        async for chunk in self._output:
            if chunk:
                yield chunk

    async def read_completion(self) -> Completion:
        """Consume the reply for its text. One that stops early, ends in an error or is implausibly large is cut off."""
        completion = Completion()
        if self.body is not None:
            document = try_decode_json(_decode_start(self.body, self._encoding, MAX_HELD_BYTES))
            self._adapter.accumulate(completion, document)
            return completion
        async with contextlib.aclosing(self._iter_payloads()) as payloads:
            async for payload in payloads:
                event = try_decode_json(payload)
                completion.has_ended |= payload.strip() == b"[DONE]"
                self._adapter.accumulate(completion, event)
                completion.is_cut_off |= self._adapter.is_error(event)
                if len(completion.text) > MAX_COMPLETION_CHARACTERS:
                    return Completion(is_cut_off=True)
        completion.is_cut_off |= not completion.has_ended
        return completion

    async def aclose(self) -> None:
        """Stop reading, and release the connection."""
        # The callbacks refer to the call, and a reference cycle would keep its body in memory.
        self.on_event = None
        self.on_usage = None
        self.on_error = None
        self.on_interruption = None
        try:
            if self._pending_read:
                self._pending_read.cancel()
                await asyncio.gather(self._pending_read, return_exceptions=True)
            if self._output:
                await self._output.aclose()
        finally:
            await super().aclose()

    # Holding back the start of the reply

    async def _hold_document(self) -> None:
        """Read a reply that is not a stream, and set `body` unless it is too large to hold."""
        self._output = self._relay_unchanged()
        async for chunk in self._output:
            self._held += chunk
            if len(self._held) > MAX_HELD_BYTES:
                break
        else:
            self.body = bytes(self._held)
        self.is_opening = False
        if self.status >= 400:
            self.error = classify_error(self.status, _decode_start(bytes(self._held), self._encoding, MAX_HELD_BYTES))
        if self.body is not None:
            self._held.clear()

    async def _hold_opening(self, output: AsyncIterator[bytes], seconds: float) -> None:
        """Read a stream until it shows content or an error. A read that outlasts `seconds` is left running."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        while self.is_opening:
            self._pending_read = asyncio.ensure_future(anext(output, None))
            await asyncio.wait([self._pending_read], timeout=deadline - loop.time())
            if not self._pending_read.done():
                return
            chunk = self._pending_read.result()
            self._pending_read = None
            if chunk is None:
                return
            self._held += chunk
            if len(self._held) > MAX_HELD_BYTES:
                self.is_opening = False

    # Producing the client's bytes

    async def _relay_unchanged(self) -> AsyncGenerator[bytes]:
        """Yield the upstream's own chunks, each once it has been inspected, for as long as that is possible."""
        decoder = None
        if self._encoding in SUPPORTED_ENCODINGS and self.status < 400:  # An error is classified by its start alone.
            decoder = create_decoder(self._encoding, MAX_HTTP_ZSTD_WINDOW_BYTES)
        decoded_bytes = 0
        while decoder:
            chunk = await self._receive()
            if not chunk:
                self._inspect_piece(b"")
                self._check_ending()
                return
            try:
                async for piece in _decode_cooperatively(decoder, chunk):
                    self._keep_start(piece)
                    self._inspect_piece(piece)
                    decoded_bytes += len(piece)
                    if self._encoding != IDENTITY and decoded_bytes > MAX_INSPECTED_BYTES:
                        decoder = None
                        break
            except DECODING_ERRORS:
                decoder = None
            yield chunk
        self.is_opening = False
        yield b""  # This lets `_hold_opening` see that there is nothing to wait for.
        while chunk := await self._receive():
            yield chunk

    async def _relay_without_usage(self, framer: EventFramer, decoder: Decoder) -> AsyncGenerator[bytes]:
        """Yield the decoded stream without the usage event that the client did not ask for."""
        while chunk := await self._receive():
            try:
                async for piece in _decode_cooperatively(decoder, chunk):
                    self._keep_start(piece)
                    yield self._inspect_raw_events(framer.feed_raw(piece))
            except DECODING_ERRORS as error:
                raise UpstreamError(self._address, error) from error
        last_events = self._inspect_raw_events(framer.feed_raw(b""))
        self._check_ending()
        yield last_events

    async def _iter_payloads(self) -> AsyncGenerator[bytes]:
        """Yield the JSON of each event, stopping early if the reply cannot be decoded or is too large."""
        if self._encoding not in SUPPORTED_ENCODINGS:
            return
        decoder = create_decoder(self._encoding)
        framer = type(self._framer)()
        decoded_bytes = 0
        with contextlib.suppress(*DECODING_ERRORS):
            async for chunk in self.chunks():
                async for piece in _decode_cooperatively(decoder, chunk):
                    decoded_bytes += len(piece)
                    if decoded_bytes > MAX_COMPLETION_BYTES:
                        return
                    for payload in framer.feed(piece):
                        yield payload
            for payload in framer.feed(b""):
                yield payload

    # Inspecting the decoded copy

    def _keep_start(self, piece: bytes) -> None:
        if not self._has_json:
            self._start += piece[: MAX_RAW_CHARACTERS - len(self._start)]

    def _check_ending(self) -> None:
        """Set `defect` if a body that has ended is not a whole reply. One that could not all be read is not judged."""
        if self.status != 200 or self.error or self.interruption or self.has_final_event or self._framer.has_lost_event:
            return
        is_document = isinstance(self._framer, DocumentFramer)
        is_declared_stream = "stream" in get_header(self.headers, b"content-type").lower()
        if not self._has_json and (is_document or not is_declared_stream):
            self.defect = ReplyDefect(DefectKind.MALFORMED, extract_message(decode_error_body(bytes(self._start))))
        elif not is_document:
            self.defect = ReplyDefect(DefectKind.INCOMPLETE)

    def _inspect_piece(self, piece: bytes) -> None:
        """Note what a piece of the decoded body says. An empty piece is the end of the body."""
        if isinstance(self._framer, EventFramer):
            self._inspect_raw_events(self._framer.feed_raw(piece))
            return
        for payload in self._framer.feed(piece):
            if isinstance(self._framer, DocumentFramer):
                self._inspect_document(payload)
            elif self._needs_parsing(payload):
                self._inspect_event(payload, payload)

    def _needs_parsing(self, raw: bytes) -> bool:
        """Return whether events may say anything that Onward needs. Most only carry a few more tokens of text."""
        if self.on_event and _FINISHED_ITEM in raw:
            return True
        if self.is_opening or _NOTABLE_FIELD.search(raw):
            return True
        end_marker = self._adapter.end_marker
        return raw.startswith(b"error:") or b"\nerror:" in raw or (end_marker is not None and end_marker in raw)

    def _inspect_raw_events(self, raw_events: bytes) -> bytes:
        """Note what some server-sent events say, and return them without any event that is only usage."""
        if not self._needs_parsing(raw_events):
            return raw_events
        kept = []
        for raw in split_events(raw_events):
            event = None
            if self._needs_parsing(raw):
                event = self._inspect_event(event_data(raw), raw)
            if event is None or not self._adapter.is_usage_only(event):
                kept.append(raw)
        return b"".join(kept)

    def _inspect_document(self, payload: bytes) -> None:
        """Note what a whole body says, which may be an error although the status is 200."""
        document = try_decode_json(payload)
        # Only the end is checked, since clients accept more than the parser does, such as a mislabelled stream.
        self._has_json = payload.rstrip().endswith((b"}", b"]"))
        if self._adapter.is_error(document):
            self.error = classify_error(self.status, payload)
        else:
            self._note_metadata_and_usage(document, payload)

    def _inspect_event(self, payload: bytes, raw: bytes) -> Any:
        """Note what one event of a stream says, and return it parsed. A comment has an empty payload."""
        event = try_decode_json(payload) if payload else None
        self._has_json |= event is not None
        self.has_final_event |= payload == self._adapter.end_marker or self._adapter.is_final_event(event)
        if self._adapter.is_error(event):
            self._note_error(classify_error(self.status, payload))
        elif self.is_opening and payload:
            self.is_opening = self._adapter.precedes_content(event)
        self._note_metadata_and_usage(event, raw)
        return event

    def _note_error(self, error: ProviderError) -> None:
        if self.is_opening:
            self.is_opening = False
            self.error = error
            callback = self.on_error
        else:
            self.interruption = error
            callback = self.on_interruption
        if callback:
            callback(error)

    def _note_metadata_and_usage(self, event: Any, raw: bytes) -> None:
        """Take the metadata and the usage from an event, which is None if `raw` could not be parsed."""
        if event is not None:
            if self.on_event:
                self.on_event(event)
            stated = self._adapter.read_metadata(event)
            self.metadata = ReplyMetadata(
                id=stated.id or self.metadata.id,
                model=stated.model or self.metadata.model,
                finish_reason=stated.finish_reason or self.metadata.finish_reason,
            )
            usage = self._adapter.read_usage(event)
        elif usage := self._adapter.read_usage(find_usage_in_fragment(raw)):
            # The unread part may have shown hosted tools, so the count is good for the bill but not for the view.
            usage = replace(usage, is_adjusted=True)
        if not usage:
            return
        before = self.usage
        self.usage = before.updated_with(usage)
        if self.on_usage:
            self.on_usage(self.usage, before)


async def read_json(response: httpx.Response, max_bytes: int = MAX_LISTING_BYTES) -> Any:
    """Read a small reply, such as a listing of models. Return None if it is not JSON or is too large."""
    body = bytearray()
    async with contextlib.aclosing(response):
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > max_bytes:
                return None
    return try_decode_json(_decode_start(bytes(body), _content_encoding(response), max_bytes))


def _relayable_headers(response: httpx.Response) -> Headers:
    """Return the end-to-end headers, without any that HTTP forbids sending on."""
    headers = end_to_end_headers(response.headers.raw)
    if "transfer-encoding" in response.headers:
        headers = without_headers(headers, b"content-length")
    return [
        (name, value)
        for name, value in headers
        if _VALID_HEADER_NAME.fullmatch(name) and not _CONTROL_CHARACTER.search(value)
    ]


def _content_encoding(response: httpx.Response) -> str:
    return normalise_encoding(response.headers.get("content-encoding", ""))


def _decode_start(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """Return the start of a body, decoded if that is possible."""
    if encoding != IDENTITY and encoding in SUPPORTED_ENCODINGS:
        with contextlib.suppress(*DECODING_ERRORS):
            return decode_body(body, encoding, max_bytes)
    return body[:max_bytes]


async def _decode_cooperatively(decoder: Decoder, chunk: bytes) -> AsyncIterator[bytes]:
    """Yield the chunk's decoded pieces, letting other calls run between them."""
    for number, piece in enumerate(decoder.decode(chunk)):
        if number:
            await asyncio.sleep(0)
        yield piece
