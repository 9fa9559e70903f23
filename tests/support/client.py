"""Sends one request over plain HTTP, with no retries, and keeps all of the answer."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp

from tests.support.conversation import Conversation
from tests.support.wire import PATHS, Json

KEY = "sk-test-credential"
TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]  # in any case
    raw: bytes

    @property
    def json(self) -> Json:
        return json.loads(self.raw)

    @property
    def events(self) -> list[Json]:
        """The data of each event of a stream."""
        if "ndjson" in self.headers.get("content-type", ""):
            return [json.loads(line) for line in self.raw.splitlines()]
        return [json.loads(line[6:]) for line in self.raw.splitlines() if line.startswith(b"data: {")]

    @property
    def ok(self) -> bool:
        """Whether the call succeeded. A stream can fail after its 200."""
        return self.status == 200 and not any("error" in event for event in self.events)

    @property
    def action(self) -> str:
        return self.headers.get("x-onward-action", "")


async def post(
    root: str, api: str, body: Json | bytes, headers: Mapping[str, str] | None = None, key: str = KEY
) -> Answer:
    """Posts `body` to the API's path on the server at `root`."""
    credential = {"authorization": f"Bearer {key}"}
    if api == "messages":
        credential = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    sent = {"content-type": "application/json", **credential, **(headers or {})}
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as http,
        http.post(root + (PATHS | {"ollama": "/api/chat"})[api], data=io.BytesIO(data), headers=sent) as response,
    ):
        return Answer(response.status, response.headers, await response.read())


async def send(
    root: str, conversation: Conversation, headers: Mapping[str, str] | None = None, key: str = KEY, **extra: Any
) -> Answer:
    """Posts the conversation so far. `extra` goes into the body, as in `stream=True`."""
    return await post(root, conversation.api, conversation.body(**extra), headers, key)
