"""Every path outside /onward/. Plain ASGI, because it is in the way of every call."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator

import orjson
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from onward.dialects import likely, route, unmanaged
from onward.dialects.base import Dialect
from onward.dialects.wire import BadRequest
from onward.engine.pipeline import UNREPORTED, Pipeline
from onward.live import Incoming
from onward.logs import log
from onward.settings import Settings
from onward.upstream import headers as header
from onward.upstream.client import UpstreamError
from onward.upstream.encodings import DECODERS
from onward.upstream.reply import Reply
from onward.web import body as bodies
from onward.web.guard import admit

BUFFERED_BYTES = 1 << 20  # a larger body of an unmanaged route is streamed, and so cannot be sent twice


class ClientCall:
    """One client request and its reply."""

    def __init__(self, settings: Settings, pipeline: Pipeline, scope: Scope, receive: Receive, send: Send) -> None:
        self._settings, self._pipeline = settings, pipeline
        self._scope, self._receive, self._send = scope, receive, send
        self._headers = scope["headers"]
        self._path, self._query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
        self._task = asyncio.current_task()
        self._watcher: asyncio.Task[None] | None = None
        self._has_started = self._is_sent = self._has_hung_up = False

    async def run(self) -> None:
        managed = route(self._scope["path"])
        spoken = managed[0] if managed else likely(self._scope["path"], dict(self._headers))
        try:
            admit(self._settings, self._path, self._headers)
            if header.get(self._headers, b"upgrade").lower() == "websocket":
                raise BadRequest("Onward does not relay WebSockets; use HTTP.", 426)
            encoding = header.get(self._headers, b"content-encoding").lower().removeprefix("identity")
            if managed and self._scope["method"] == "POST" and (not encoding or encoding in DECODERS):
                await self._manage(*managed, encoding)
            else:
                await self._relay()
        except (BadRequest, UpstreamError) as error:
            await self._fail(spoken, error.status, str(error))
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if not (self._has_hung_up and self._task and not self._task.uncancel()):
                raise
        finally:
            if self._watcher:
                self._watcher.cancel()

    async def _manage(self, dialect: Dialect, counting: bool, encoding: str) -> None:
        limit = self._settings.max_body_bytes
        body = await bodies.whole(self._receive, header.get(self._headers, b"content-length"), limit)
        self._watch()
        plain = await bodies.decoded(body, encoding, limit) if encoding else body
        incoming = Incoming(dialect, self._path, self._query, self._headers, body, plain, counting)
        async with self._pipeline.answer(incoming) as reply:
            await self._pass_on(reply)

    async def _relay(self) -> None:
        declared = header.get(self._headers, b"content-length")
        is_small = not header.get(self._headers, b"transfer-encoding") and int(declared or 0) <= BUFFERED_BYTES
        body = b"".join([chunk async for chunk in self._upload()]) if is_small else self._upload()
        method, pipeline = self._scope["method"], self._pipeline
        name = unmanaged.name_of(self._scope["path"], body if isinstance(body, bytes) else b"")
        report = pipeline.reports.relayed(self._headers, self._query, None, "relay", name)
        with report if method == "POST" else UNREPORTED as replied:
            reply = await pipeline.upstreams.relay(method, self._path, self._query, self._headers, body)
            async with contextlib.aclosing(reply):
                replied(reply.status)
                await self._pass_on(reply)

    async def _upload(self) -> AsyncIterator[bytes]:
        async for chunk in bodies.chunks(self._receive):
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

    async def _send_whole(self, status: int, headers: header.Headers, body: bytes) -> None:
        headers = [*header.without(headers, b"content-length"), (b"content-length", b"%d" % len(body))]
        self._has_started = self._is_sent = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def _fail(self, dialect: Dialect, status: int, message: str) -> None:
        """A reply that has begun is left unfinished, so that the client cannot take it for a whole one."""
        log.warning("%s: %s", "a reply broke off" if self._has_started else f"answered {status}", message)
        if not self._has_started:
            body = orjson.dumps(dialect.error_body(status, message))
            await self._send_whole(
                status, [(b"content-type", b"application/json"), *dialect.error_headers(status)], body
            )
