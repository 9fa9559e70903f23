"""Every path outside /onward/. Plain ASGI, because it is in the way of every call."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

import orjson
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from onward.adapters import guess_error_adapter, match_route, unmanaged
from onward.adapters.base import Adapter
from onward.engine.call import HttpRequest
from onward.engine.pipeline import UNREPORTED, Pipeline
from onward.errors import BadRequest
from onward.logs import log
from onward.server.auth import admit
from onward.server.body import BodyReader, chunks
from onward.server.body_budget import BodyBudget, Overloaded
from onward.settings import Settings
from onward.upstream import encodings
from onward.upstream.client import UpstreamError
from onward.upstream.headers import Headers, get_header, without_headers
from onward.upstream.reply import Reply

BUFFERED_BYTES = 1 << 20  # a larger body of an unmanaged route is streamed, and so cannot be sent twice
RETRY_AFTER_SECONDS = 5  # told to a client whose body found no room


class ClientCall:
    """One client request and its reply."""

    def __init__(
        self, settings: Settings, pipeline: Pipeline, budget: BodyBudget, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._settings = settings
        self._pipeline = pipeline
        self._budget = budget
        self._scope = scope
        self._receive = receive
        self._send = send
        self._headers = scope["headers"]
        self._path = scope["raw_path"].decode("latin-1")
        self._query = scope["query_string"].decode("latin-1")
        self._task = asyncio.current_task()
        self._watcher: asyncio.Task[None] | None = None
        self._has_started = self._is_sent = self._has_hung_up = False

    async def run(self) -> None:
        managed = match_route(self._scope["path"])
        spoken = managed[0] if managed else guess_error_adapter(self._scope["path"], dict(self._headers))
        try:
            admit(self._settings, self._path, self._headers)
            if get_header(self._headers, b"upgrade").lower() == "websocket":
                raise BadRequest("Onward does not relay WebSockets; use HTTP.", 426)
            encoding = encodings.normalise_encoding(get_header(self._headers, b"content-encoding"))
            if managed and self._scope["method"] == "POST" and encoding in encodings.SUPPORTED_ENCODINGS:
                await self._manage(*managed, encoding)
            else:
                await self._relay()
        except (BadRequest, UpstreamError) as error:
            await self._fail(spoken, error.status, str(error))
        except Overloaded as error:
            self._budget.note_refusal()
            await self._fail(spoken, 503, str(error), (b"retry-after", b"%d" % RETRY_AFTER_SECONDS))
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if not (self._has_hung_up and self._task and not self._task.uncancel()):
                raise
        finally:
            if self._watcher:
                self._watcher.cancel()

    @property
    def _declared_bytes(self) -> int | None:
        """The length of the body, or None if it comes in chunks."""
        if get_header(self._headers, b"transfer-encoding"):
            return None
        return int(get_header(self._headers, b"content-length") or 0)

    @contextlib.asynccontextmanager
    async def _whole_body(self, limit: int, encoding: str = "") -> AsyncIterator[tuple[bytes, bytes]]:
        """Give the body as it was sent and decoded, and keep it charged to the budget while the block runs."""
        with contextlib.closing(BodyReader(self._receive, self._budget, limit, self._settings.timeout)) as reader:
            try:
                body = await reader.read(self._declared_bytes, encoding)
            except Overloaded:
                reader.close()
                await reader.discard_rest()
                raise
            self._watch()
            yield body

    async def _manage(self, dialect: Adapter, counting: bool, encoding: str) -> None:
        async with self._whole_body(self._settings.max_body_bytes, encoding) as (body, plain):
            incoming = HttpRequest(dialect, self._path, self._query, self._headers, body, plain, counting)
            async with self._pipeline.answer(incoming) as reply:
                await self._pass_on(reply)

    async def _relay(self) -> None:
        """Send on a request that no dialect takes. A large body is streamed, unless it has to be signed."""
        is_small = self._declared_bytes is not None and self._declared_bytes <= BUFFERED_BYTES
        if is_small or self._pipeline.upstreams.signs(self._headers):
            async with self._whole_body(max(self._settings.max_body_bytes, BUFFERED_BYTES)) as (body, _):
                await self._relay_body(body)
        else:
            await self._relay_body(self._upload())

    async def _relay_body(self, body: bytes | AsyncIterator[bytes]) -> None:
        method = self._scope["method"]
        name = unmanaged.name_unmanaged_api(self._scope["path"], body if isinstance(body, bytes) else b"")
        report = self._pipeline.reports.relayed(self._headers, self._query, None, "relay", name)
        with report if method == "POST" else UNREPORTED as replied:
            reply = await self._pipeline.upstreams.relay(method, self._path, self._query, self._headers, body)
            async with contextlib.aclosing(reply):
                replied(reply.status)
                await self._pass_on(reply)

    async def _upload(self) -> AsyncIterator[bytes]:
        async for chunk in chunks(self._receive):
            yield chunk
        self._watch()

    def _watch(self) -> None:
        """A client that hangs up cancels its call."""

        async def watch() -> None:
            await self._receive()
            if self._task and not self._is_sent:
                self._has_hung_up = True
                self._task.cancel()

        self._watcher = asyncio.create_task(watch())

    async def _pass_on(self, reply: Reply) -> None:
        if reply.body is not None:
            await self._send_whole(reply.status, reply.headers, reply.body)
            return
        self._has_started = True
        await self._send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
        async for chunk in reply.chunks():
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        self._is_sent = True
        await self._send({"type": "http.response.body"})

    async def _send_whole(self, status: int, headers: Headers, body: bytes) -> None:
        headers = [*without_headers(headers, b"content-length"), (b"content-length", b"%d" % len(body))]
        self._has_started = self._is_sent = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def _fail(self, dialect: Adapter, status: int, message: str, *extra_headers: tuple[bytes, bytes]) -> None:
        """A reply that has begun is left unfinished, so that the client cannot take it for a whole one."""
        log.warning("%s: %s", "a reply broke off" if self._has_started else f"answered {status}", message)
        if not self._has_started:
            body = orjson.dumps(dialect.error_body(status, message))
            headers = [(b"content-type", b"application/json"), *dialect.error_headers(status), *extra_headers]
            await self._send_whole(status, headers, body)
