"""A real Onward in the test's own process, on a loopback socket whatever `host` its settings name."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from onward.server.runner import Server, listener_url, run_server
from onward.settings import load_settings
from tests.support.client import KEY, Answer, send
from tests.support.conversation import Conversation
from tests.support.provider import Provider
from tests.support.wire import Json

TOKEN = "the-admin-token"
ADMIN = {"authorization": f"Bearer {TOKEN}"}
OWNER = {"authorization": f"Bearer {KEY}"}
STRANGER = {"authorization": "Bearer sk-someone-else"}


@dataclass
class Site:
    root: str
    server: Server
    http: aiohttp.ClientSession

    async def ask(self, method: str, path: str, headers: dict[str, str] | None = None, **body: Any) -> Answer:
        url = URL(f"{self.root}/onward/{path}", encoded=True)
        async with self.http.request(method, url, headers=headers, **body) as response:
            return Answer(response.status, response.headers, await response.read())

    async def get(self, path: str, headers: dict[str, str] | None = ADMIN) -> Json:
        answer = await self.ask("GET", path, headers)
        assert answer.status == 200, answer.raw
        return answer.json

    async def call(self, name: str, conversation: Conversation | None = None, key: str = KEY, **headers: str) -> Answer:
        sent = {"x-session-id": name} | {header.replace("_", "-"): value for header, value in headers.items()}
        return await send(self.root, conversation or Conversation().user("Hello."), sent, key)

    async def compact(self, name: str, request: str = "Fix the parser.", **headers: str) -> str:
        """Makes a session with a handoff, and gives the id of its checkpoint."""
        answer = await self.call(name, Conversation().user(request).work(12), x_onward_compact="now", **headers)
        assert "compact" in answer.action
        return answer.headers["x-onward-checkpoint"]


@contextlib.asynccontextmanager
async def running(provider: Provider, directory: Path, **flags: object) -> AsyncIterator[Site]:
    usual = {"upstream": provider.url, "store": str(directory / "onward.db"), "context_window": provider.window}
    settings = load_settings({**usual, "tokenizer": "estimate", "admin_token": TOKEN, **flags}, {})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with run_server(settings, listener) as server, aiohttp.ClientSession() as http:
            yield Site(listener_url(listener), server, http)
