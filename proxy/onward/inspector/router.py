"""The ASGI application for the routes under /onward/, apart from the health probes.

It identifies the caller of each request, routes the request, turns errors into JSON, and adds the security headers.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from onward.costs.report import CostReporter
from onward.engine.engine import Engine
from onward.errors import StoreError
from onward.inspector.access import get_caller, identify_caller
from onward.inspector.event_stream import EventStreamRoute
from onward.inspector.page import build_page
from onward.inspector.responses import ErrorResponse, UpstreamsResponse, json_response
from onward.inspector.session_routes import SessionRoutes
from onward.inspector.view_routes import ViewRoutes
from onward.store.queries.paging import BadCursorError
from onward.store.session_commands import AmbiguousSessionError

# Takes a scraper's Accept header, and returns the metrics and their content type.
MetricsRenderer = Callable[[str], Awaitable[tuple[bytes, str]]]

# These keep a response from being cached, framed, sniffed or read by another site.
SECURITY_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_EXPECTED_ERRORS = (HTTPException, BadCursorError, AmbiguousSessionError, StoreError, ClientDisconnect)


class InspectorApp:
    """Serves the inspector's page, the JSON API, the event stream and the metrics."""

    def __init__(
        self,
        engine: Engine,
        admin_token: str,
        costs: CostReporter,
        draining: asyncio.Event,
        render_metrics: MetricsRenderer,
    ) -> None:
        self._engine = engine
        self._admin_token = admin_token
        self._render_metrics = render_metrics
        self._page = build_page()
        routes = [
            Route("/onward", self._redirect_to_page),
            Route("/onward/", self._get_page),
            Route("/onward/metrics", self._get_metrics),
            Route("/onward/upstreams", self._get_upstreams),
            *EventStreamRoute(engine.store, engine.write_buffer, draining).routes(),
            *SessionRoutes(engine, costs).routes(),
            *ViewRoutes(engine).routes(),
        ]
        self._router = Router(routes, redirect_slashes=False)
        self._app = ExceptionMiddleware(self._identify_and_route, dict.fromkeys(_EXPECTED_ERRORS, _error_response))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one HTTP request."""

        async def send_with_security_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        routing_scope = {
            **scope,
            # The path is routed while still percent-encoded, since a session's name may hold a slash.
            "path": scope["raw_path"].decode(errors="replace"),
            # With this key, Starlette's router raises its 404 and does not send one in plain text.
            "app": self,
        }
        await self._app(routing_scope, receive, send_with_security_headers)

    async def _identify_and_route(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = identify_caller(self._engine.settings, self._engine.scopes, self._admin_token, scope)
        scope["state"] = {"caller": caller}
        await self._router(scope, receive, send)

    async def _redirect_to_page(self, _: Request) -> Response:
        return RedirectResponse("onward/")  # The target is relative, so it also works behind a path prefix.

    async def _get_page(self, request: Request) -> Response:
        """Send the page. It holds no data, so it is also the body of a refusal, from which the user can sign in."""
        caller = get_caller(request)
        headers = {"content-security-policy": self._page.content_security_policy}
        if caller.sees_figures:
            return HTMLResponse(self._page.html, headers=headers)
        error = caller.access_error()
        headers.update(error.headers or {})
        return HTMLResponse(self._page.html, error.status_code, headers)

    async def _get_upstreams(self, request: Request) -> Response:
        """Say where calls go. A URL's path may be secret, so a proxy with an access token tells only the admin."""
        settings = self._engine.settings
        caller = get_caller(request)
        caller.require_figures()
        if settings.access_token:
            caller.require_admin()
        body: UpstreamsResponse = {
            "upstream": str(settings.upstream) if settings.upstream else None,
            "anthropic_upstream": str(settings.anthropic_upstream) if settings.anthropic_upstream else None,
            "routes": {name: str(route.upstream) for name, route in self._engine.upstreams.routes.read().items()},
            "policy": settings.policy,
        }
        return json_response(body)

    async def _get_metrics(self, request: Request) -> Response:
        get_caller(request).require_figures()
        body, content_type = await self._render_metrics(request.headers.get("accept", ""))
        return Response(body, headers={"content-type": content_type})


async def _error_response(_: Request, error: Exception) -> Response:
    http_error = _as_http_error(error)
    body: ErrorResponse = {"error": {"message": http_error.detail}}
    response = json_response(body, http_error.status_code)
    response.headers.update(http_error.headers or {})
    return response


def _as_http_error(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, StoreError):  # Its own message names the store, which not every caller may learn.
        return HTTPException(503, "The store cannot be used just now. The log says why.")
    if isinstance(error, AmbiguousSessionError):
        return HTTPException(409, str(error))
    return HTTPException(400, str(error))
