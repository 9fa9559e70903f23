"""Onward's own routes under /onward/, apart from health: their table, their errors and their headers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from onward.errors import StoreError
from onward.inspector.access import Caller
from onward.inspector.page import assemble
from onward.inspector.session_routes import json_response
from onward.store.queries.paging import BadCursorError
from onward.store.session_commands import AmbiguousSessionError

HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class OwnRoutes:
    def __init__(
        self,
        identify: Callable[[Scope], Caller],
        routes: list[Route],
        feed: Callable[[Request], Awaitable[Response]],
        metrics: Callable[[str], Awaitable[tuple[bytes, str]]],
    ) -> None:
        self._identify, self._exposition, self._page = identify, metrics, assemble()
        routes = [
            Route("/onward", self._to_inspector),
            Route("/onward/", self._inspector),
            Route("/onward/metrics", self._metrics),
            Route("/onward/events", feed),
            *routes,
        ]
        self._router = Router(routes, redirect_slashes=False)
        faults = (HTTPException, BadCursorError, AmbiguousSessionError, StoreError, ClientDisconnect)
        self._app = ExceptionMiddleware(self._dispatch, dict.fromkeys(faults, _error))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # Routed while still encoded, since a session's name may hold a slash. Given "app", the router raises its 404.
        path = scope["raw_path"].decode(errors="replace")
        await self._app({**scope, "path": path, "app": self}, receive, send_with_headers)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = {"caller": self._identify(scope)}
        await self._router(scope, receive, send)

    async def _to_inspector(self, _: Request) -> Response:
        return RedirectResponse("onward/")

    async def _inspector(self, request: Request) -> Response:
        caller: Caller = request.state.caller
        headers = {"content-security-policy": self._page.policy}
        if caller.sees_figures:
            return HTMLResponse(self._page.html, headers=headers)
        refusal = caller.refusal()
        return HTMLResponse(self._page.html, refusal.status_code, {**headers, **(refusal.headers or {})})

    async def _metrics(self, request: Request) -> Response:
        caller: Caller = request.state.caller
        if not caller.sees_figures:
            raise caller.refusal()
        body, content_type = await self._exposition(request.headers.get("accept", ""))
        return Response(body, headers={"content-type": content_type})


async def _error(_: Request, error: Exception) -> Response:
    if isinstance(error, StoreError):  # whose own message names the store
        error = HTTPException(503, "The store cannot be used just now. The log says why.")
    elif not isinstance(error, HTTPException):
        error = HTTPException(409 if isinstance(error, AmbiguousSessionError) else 400, str(error))
    response = json_response({"error": {"message": error.detail}}, error.status_code)
    response.headers.update(error.headers or {})
    return response
