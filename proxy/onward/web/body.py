"""Receiving a request body, within its limit before and after decompression."""

from __future__ import annotations

import asyncio
import io
from collections.abc import AsyncIterator

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from onward.dialects.wire import BadRequest
from onward.upstream.encodings import DAMAGE, DECODERS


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
    body = io.BytesIO()  # gives up its bytes without a copy
    async for chunk in chunks(receive):
        if body.tell() + body.write(chunk) > limit:
            raise _too_large(limit)
    return body.getvalue()


async def decoded(body: bytes, encoding: str, limit: int) -> bytes:
    try:
        plain = await asyncio.to_thread(DECODERS[encoding], body, limit + 1)
    except DAMAGE as error:
        raise BadRequest(f"The request body is not valid {encoding}.") from error
    if len(plain) > limit:
        raise _too_large(limit)
    return plain
