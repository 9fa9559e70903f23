"""The real proxy on a loopback socket inside the test's own process, and ways to script its provider.

It starts in milliseconds. Tests of signals, crashes and the log's format use the child process of `tests.support`.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from aiohttp import web

from onward.engine.engine import Engine
from onward.server.runner import bind_listener, listener_url, run_server
from onward.settings import load_settings
from tests.support import bodies
from tests.support.client import Answer, send
from tests.support.conversation import Conversation
from tests.support.onward import WAIT_TIMEOUT_SECONDS
from tests.support.provider import Provider, ReceivedRequest
from tests.support.wire import Json

TASK = "Port the billing module to the new ledger, and never touch the vendor folder."
COMPACT_NOW = {"x-onward-compact": "now"}
ERROR_WITHOUT_LIMIT = "Your input exceeds the context window of this model."
Intercept = Callable[[ReceivedRequest], Awaitable[Any]]


class Proxy:
    def __init__(self, root: str, engine: Engine) -> None:
        self.root = root
        self.engine = engine

    async def send(self, conversation: Conversation, headers: dict[str, str] | None = None, **extra: Any) -> Answer:
        return await send(self.root, conversation, headers, **extra)

    async def work(self, conversation: Conversation, steps: int, headers: Any = None, **extra: Any) -> list[Answer]:
        """Takes steps as an agent does, each so slow that a background summary ends before the next."""
        answers = []
        for _ in range(steps):
            answers.append(await self.send(conversation.work(1), headers, **extra))
            assert answers[-1].ok, answers[-1].raw
            await self.idle()
        return answers

    async def work_until(self, conversation: Conversation, action: str, headers: Any = None) -> Answer:
        for _ in range(100):
            [answer] = await self.work(conversation, 1, headers)
            if action in answer.action:
                return answer
        raise AssertionError(f"no call led to {action}")

    async def idle(self) -> None:
        async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
            while self.engine.summary_jobs.in_flight:
                await asyncio.sleep(0.002)

    async def events(self, kind: str = "call") -> list[Json]:
        """As stored."""
        await self.engine.write_buffer.flush()
        query = "SELECT data FROM onward_events WHERE kind = ? ORDER BY number"
        return [json.loads(data) for (data,) in query_rows(self.engine.settings.store, query, kind)]


class Proxies:
    """`await proxies(**settings)` starts one. It is told the provider's window unless `context_window` is None."""

    def __init__(self, provider: Provider, directory: Path, stack: contextlib.AsyncExitStack) -> None:
        self._provider = provider
        self._directory = directory
        self._stack = stack
        self._numbers = itertools.count()
        self.defaults: dict[str, Any] = {}  # settings for all of them

    async def __call__(self, **settings: Any) -> Proxy:
        return await self._stack.enter_async_context(self.running(**settings))

    @contextlib.asynccontextmanager
    async def running(self, **given: Any) -> AsyncIterator[Proxy]:
        store = str(self._directory / f"store-{next(self._numbers)}.db")
        usual = {"upstream": self._provider.url, "context_window": self._provider.window, "store": store}
        settings = load_settings(usual | {"port": 0, "tokenizer": "estimate"} | self.defaults | given, {})
        with bind_listener(settings) as listener:
            async with run_server(settings, listener) as server:
                server.config.timeout_graceful_shutdown = 1  # a failed test may leave a stream open
                yield Proxy(listener_url(listener), server.engine)


class Gate:
    """An intercept that holds the requests that `which` picks until it is opened."""

    def __init__(self, which: Callable[[ReceivedRequest], bool] = lambda seen: seen.is_summary) -> None:
        self._which = which
        self._reached = asyncio.Event()
        self._opened = asyncio.Event()

    async def __call__(self, seen: ReceivedRequest) -> None:
        if self._which(seen):
            self._reached.set()
            await self._opened.wait()

    async def reached(self) -> None:
        await asyncio.wait_for(self._reached.wait(), WAIT_TIMEOUT_SECONDS)

    def open(self) -> None:
        self._opened.set()


def when(which: Callable[[ReceivedRequest], object], respond: Callable[[ReceivedRequest], Any]) -> Intercept:
    """An intercept. `respond` gives a response or a Reply, and may be a coroutine function."""

    async def intercept(seen: ReceivedRequest) -> Any:
        answer = respond(seen) if which(seen) else None
        return await answer if asyncio.iscoroutine(answer) else answer

    return intercept


def answer_summaries_with(respond: Callable[[ReceivedRequest], Any]) -> Intercept:
    return when(lambda seen: seen.is_summary, respond)


def error_response(message: str, status: int = 400, **headers: str) -> web.Response:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response(bodies.error("chat", message), status=status, headers=named)


def new_conversation(steps: int = 0, task: str = TASK, **options: Any) -> Conversation:
    """A step is about 520 tokens, so about 30 fill the provider's usual window."""
    return Conversation(**options).user(task).work(steps)


def summary_form(seen: ReceivedRequest) -> str:
    """Of a summary call's input."""
    return "text" if "<onward_transcript>" in seen.text else "view"


def extends(later: ReceivedRequest, earlier: ReceivedRequest) -> bool:
    return later.messages[: len(earlier.messages)] == earlier.messages


def query_rows(store: Path | str, query: str, *values: object) -> list[Any]:
    with contextlib.closing(sqlite3.connect(store)) as database:
        return database.execute(query, values).fetchall()
