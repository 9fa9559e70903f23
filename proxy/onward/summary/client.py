"""Sends one summary request over HTTP, for the proxy and for `onward replay`."""

from __future__ import annotations

import asyncio
import contextlib

from onward.adapters.base import Adapter, Completion
from onward.upstream.client import Target
from onward.upstream.errors import ProviderError
from onward.upstream.reply import InspectedReply

JSON_CONTENT_TYPE = (b"content-type", b"application/json")
# An output cap that every model allows.
SAFE_OUTPUT_TOKENS = 4096


async def request_completion(
    target: Target, adapter: Adapter, body: bytes, is_streamed: bool, timeout: float
) -> tuple[InspectedReply, Completion | ProviderError]:
    """Return the closed reply, with the model's text or the provider's error. Raises TimeoutError and UpstreamError."""
    async with asyncio.timeout(timeout):
        response = await target.upstream.send("POST", target.url, target.headers, body)
        async with contextlib.aclosing(InspectedReply(response, target.upstream.address, adapter)) as reply:
            await reply.open(is_streamed, timeout)
            return reply, reply.error or await reply.read_completion()
