"""Sending Onward's own questions to a server."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping

from onward.json_codec import encode_json
from onward.upstream.client import NETWORK_ERRORS, Target, UpstreamError
from onward.upstream.headers import is_credential_header
from onward.upstream.reply import read_json

PROBE_TIMEOUT_SECONDS = 1.5  # For each request of a discovery, which a model's first call has to wait for.


class ProbeClient:
    """Sends requests with the client's credential and none of its other headers.

    A request with a body goes only to a server that has been recognised, and may have it read or load a model. Such a
    request gets as much time as the client's call would.
    """

    def __init__(self, target: Target) -> None:
        self.was_reached = False
        self._upstream = target.upstream
        self._headers = [
            (name, value)
            for name, value in target.headers
            if is_credential_header(name) or name == b"anthropic-version"
        ]

    async def fetch(self, method: str, path: str, body: Mapping[str, object] | None) -> object | None:
        """Return the parsed reply to a 200, and None after any other status or any failure."""
        headers = self._headers
        content = b""
        if body:
            headers = [*headers, (b"content-type", b"application/json")]
            content = encode_json(body)
        with contextlib.suppress(UpstreamError, *NETWORK_ERRORS):
            async with asyncio.timeout(None if body else PROBE_TIMEOUT_SECONDS):
                response = await self._upstream.send(method, self._upstream.address.origin + path, headers, content)
                if response.status_code != 503:  # A server answers 503 while it is still loading.
                    self.was_reached = True
                document: object = await read_json(response)
                if response.status_code == 200:
                    return document
        return None
