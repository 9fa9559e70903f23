"""Receiving a request body, within its limit before and after decompression."""

from __future__ import annotations

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator, Callable

import zstandard
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from onward.dialects.wire import BadRequest


async def chunks(receive: Receive) -> AsyncIterator[bytes]:
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


def _too_large(limit: int) -> BadRequest:
    return BadRequest(f"The request body is over Onward's limit of {limit} bytes (the setting `max_body_bytes`).", 413)


async def whole(receive: Receive, declared: str, limit: int) -> bytes:
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(limit)
    pieces, size = [], 0
    async for chunk in chunks(receive):
        pieces.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise _too_large(limit)
    return b"".join(pieces)


def _inflate(body: bytes, most: int) -> bytes:
    has_header = len(body) > 1 and body[0] & 0x0F == 8 and int.from_bytes(body[:2]) % 31 == 0
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS).decompress(body, most)


DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": lambda body, most: gzip.GzipFile(fileobj=io.BytesIO(body)).read(most),
    "deflate": _inflate,
    "zstd": lambda body, most: zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most),
}


async def decoded(body: bytes, encoding: str, limit: int) -> bytes:
    try:
        plain = await asyncio.to_thread(DECODERS[encoding], body, limit + 1)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise BadRequest(f"The request body is not valid {encoding}.") from error
    if len(plain) > limit:
        raise _too_large(limit)
    return plain
