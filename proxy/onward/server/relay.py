"""Handling every path outside /onward/.

A POST to a path that an adapter knows is *managed*: its body is read whole and handed to the engine's pipeline.
Anything else is relayed unchanged. This is plain ASGI with no framework, because every call passes through it.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from urllib.parse import unquote

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from onward.adapters import Endpoint, guess_error_adapter, match_endpoint
from onward.adapters.unmanaged import UnmanagedApi, name_unmanaged_api
from onward.engine.call import HttpRequest
from onward.engine.intake import Bypass
from onward.engine.pipeline import UNREPORTED, Pipeline
from onward.errors import BadRequest
from onward.json_codec import encode_strict
from onward.logs import log
from onward.server.auth import authorise_relay
from onward.server.body import BodyReader, ReceivedBody, iter_body
from onward.server.body_budget import BodyBudget, OverloadedError
from onward.settings import Route, Settings
from onward.upstream.client import UpstreamError
from onward.upstream.encodings import IDENTITY, SUPPORTED_ENCODINGS, normalise_encoding
from onward.upstream.headers import Headers, get_header, without_headers
from onward.upstream.reply import Reply

MAX_BUFFERED_BYTES = 1 << 20  # A larger body of an unmanaged path is streamed, and so cannot be sent twice.
RETRY_AFTER_SECONDS = 5  # A client whose body did not fit the memory budget is told to wait this long.

_STORED_RESPONSE_PATH = re.compile(r"/responses/(?P<id>[^/]+)/?$")


class RelayHandler:
    """Serves one client request, from its first byte to the last byte of the reply."""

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
        self._raw_path = scope["raw_path"].decode("latin-1")  # This is still percent-encoded.
        self._query = scope["query_string"].decode("latin-1")
        self._path: str = scope["path"]
        self._endpoint = match_endpoint(self._path)
        self._route: Route | None = None
        self._task = asyncio.current_task()
        self._disconnect_watcher: asyncio.Task[None] | None = None
        self._has_reply_started = False
        self._is_reply_complete = False
        self._has_client_hung_up = False

    async def run(self) -> None:
        """Answer the request. Onward's own errors are worded as the client's API words its errors."""
        try:
            await self._dispatch()
        except (BadRequest, UpstreamError) as error:
            await self._send_error(error.status, str(error))
        except OverloadedError as error:
            self._budget.note_refusal()
            await self._send_error(503, str(error), (b"retry-after", b"%d" % RETRY_AFTER_SECONDS))
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if not self._absorb_own_cancellation():
                raise
        finally:
            if self._disconnect_watcher:
                self._disconnect_watcher.cancel()

    async def _dispatch(self) -> None:
        authorise_relay(self._settings, self._raw_path, self._headers)
        self._route, self._raw_path = self._pipeline.upstreams.split_route(self._raw_path)
        if self._route:
            self._path = unquote(self._raw_path)
            self._endpoint = match_endpoint(self._path)
        if get_header(self._headers, b"upgrade").lower() == "websocket":
            raise BadRequest("Onward does not relay WebSockets; use HTTP.", 426)
        encoding = normalise_encoding(get_header(self._headers, b"content-encoding"))
        if self._endpoint and self._scope["method"] == "POST" and encoding in SUPPORTED_ENCODINGS:
            await self._serve_managed(self._endpoint, encoding)
        else:
            await self._serve_unmanaged()

    # Sending the request upstream

    async def _serve_managed(self, endpoint: Endpoint, encoding: str) -> None:
        """Pass a model call through the pipeline."""
        async with self._receive_whole_body(self._settings.max_body_bytes, encoding) as body:
            request = HttpRequest(
                endpoint.adapter,
                self._raw_path,
                self._query,
                self._headers,
                body.raw,
                body.decoded,
                endpoint.is_token_count,
                self._route,
            )
            async with self._pipeline.answer(request) as reply:
                await self._send_reply(reply)

    async def _serve_unmanaged(self) -> None:
        """Relay a request that no adapter takes. A large body is streamed, unless it has to be signed."""
        declared_bytes = self._declared_bytes
        is_small = declared_bytes is not None and declared_bytes <= MAX_BUFFERED_BYTES
        if not is_small and not self._pipeline.upstreams.signs(self._headers, self._route):
            await self._relay_unchanged(self._stream_body())
            return
        async with self._receive_whole_body(max(self._settings.max_body_bytes, MAX_BUFFERED_BYTES)) as body:
            await self._relay_unchanged(body.raw)

    async def _relay_unchanged(self, body: bytes | AsyncIterator[bytes]) -> None:
        """Send a request upstream as it came. Only a POST is recorded as an event."""
        method = self._scope["method"]
        if method == "DELETE" and (deleted := _STORED_RESPONSE_PATH.search(self._path)):
            _, scope = self._pipeline.scopes.resolve(self._headers, self._query)
            self._pipeline.sessions.responses.delete_response(scope, deleted["id"])
        api_name = self._name_model_api(body if isinstance(body, bytes) else b"")
        bypass = Bypass(unmanaged_api=api_name)
        report = self._pipeline.reporter.report_relayed(self._headers, self._query, None, bypass)
        with report if method == "POST" else UNREPORTED as record_status:
            reply = await self._pipeline.upstreams.relay(
                method, self._raw_path, self._query, self._headers, body, self._route
            )
            async with contextlib.aclosing(reply):
                record_status(reply.status)
                if api_name:
                    reply.headers += bypass.build_headers()
                await self._send_reply(reply)

    def _name_model_api(self, body: bytes) -> str:
        """Name the API of a relayed request. Return an empty string if it does not look like a call to a model."""
        if self._scope["method"] != "POST":
            return ""
        if self._endpoint:  # Only its encoding keeps such a request from being managed.
            return "" if self._endpoint.is_token_count else UnmanagedApi.UNKNOWN_ENCODING
        return name_unmanaged_api(self._path, body)

    # Receiving from the client

    @property
    def _declared_bytes(self) -> int | None:
        """The length of the body, or None if it comes in chunks."""
        if get_header(self._headers, b"transfer-encoding"):
            return None
        return int(get_header(self._headers, b"content-length") or 0)

    @contextlib.asynccontextmanager
    async def _receive_whole_body(self, max_bytes: int, encoding: str = IDENTITY) -> AsyncIterator[ReceivedBody]:
        """Read the body into memory, and keep it charged to the budget while the block runs."""
        reader = BodyReader(self._receive, self._budget, max_bytes, self._settings.timeout)
        with contextlib.closing(reader):
            try:
                body = await reader.read(self._declared_bytes, encoding)
            except OverloadedError:
                reader.close()
                await reader.discard_rest()
                raise
            self._watch_for_disconnect()
            yield body

    async def _stream_body(self) -> AsyncIterator[bytes]:
        async for chunk in iter_body(self._receive):
            yield chunk
        self._watch_for_disconnect()

    def _watch_for_disconnect(self) -> None:
        """Cancel the call if the client hangs up. After the body, that is all that `receive` can report."""

        async def cancel_on_disconnect() -> None:
            await self._receive()
            if self._task and not self._is_reply_complete:
                self._has_client_hung_up = True
                self._task.cancel()

        self._disconnect_watcher = asyncio.create_task(cancel_on_disconnect())

    def _absorb_own_cancellation(self) -> bool:
        """Undo the watcher's cancellation, and return whether it was the only one. The server's must propagate."""
        if not self._has_client_hung_up or self._task is None:
            return False
        return self._task.uncancel() == 0

    # Replying to the client

    async def _send_reply(self, reply: Reply) -> None:
        if reply.body is not None:
            await self._send_whole(reply.status, reply.headers, reply.body)
            return
        self._has_reply_started = True
        await self._send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
        async for chunk in reply.chunks():
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
        self._is_reply_complete = True
        await self._send({"type": "http.response.body"})

    async def _send_whole(self, status: int, headers: Headers, body: bytes) -> None:
        headers = [*without_headers(headers, b"content-length"), (b"content-length", b"%d" % len(body))]
        self._has_reply_started = True
        self._is_reply_complete = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def _send_error(self, status: int, message: str, *extra_headers: tuple[bytes, bytes]) -> None:
        """Send an error. A reply that has begun is left unfinished, so that the client cannot take it for whole."""
        if self._has_reply_started:
            log.warning("a reply broke off: %s", message)
            return
        log.warning("answered %d: %s", status, message)
        endpoint = self._endpoint
        adapter = endpoint.adapter if endpoint else guess_error_adapter(self._path, dict(self._headers))
        headers = [(b"content-type", b"application/json"), *adapter.error_headers(status), *extra_headers]
        await self._send_whole(status, headers, encode_strict(adapter.error_body(status, message)))
