"""The ASGI application, which dispatches each request to the relay, a health probe or the inspector."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from typing import Literal, NotRequired, TypedDict

from starlette.types import ASGIApp, Receive, Scope, Send

from onward.costs.prices import PriceList
from onward.costs.report import CostReporter
from onward.engine.engine import Engine
from onward.errors import StoreError
from onward.json_codec import encode_strict
from onward.server.admin_token import load_admin_token
from onward.server.body_budget import BodyBudget
from onward.server.metrics import Metrics
from onward.server.path_token import move_token_to_header
from onward.server.relay import RelayHandler

HEALTH_PATH = "/onward/health"
READINESS_PATH = "/onward/health/ready"
MAX_COST_WAIT_SECONDS = 5.0  # A scrape waits this long for the costs, which is half of Prometheus's default time-out.


class HealthResponse(TypedDict):
    """The reply to a health probe. The probes are open to all, so it names nothing."""

    status: Literal["ok", "draining"]
    store: NotRequired[Literal["ok", "faulty"]]  # Only the readiness probe has this.


class App:
    """Onward's ASGI application. The engine must stay entered for as long as the application serves.

    Attributes:
        draining: The server sets this when it begins to shut down.
    """

    def __init__(self, engine: Engine) -> None:
        self.draining = asyncio.Event()
        self._engine = engine
        self._admin_token = load_admin_token(engine.settings)
        self._body_budget = BodyBudget(engine.settings.in_flight_bytes, engine.settings.timeout)
        self._metrics = Metrics(engine.store, engine.sessions, self._body_budget)
        self._cost_update: asyncio.Task[None] | None = None
        engine.write_buffer.listeners.append(self._metrics.observe)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one HTTP request."""
        settings = self._engine.settings
        scope = await move_token_to_header(scope, settings.access_token)
        path = scope["path"]
        if path != "/onward" and not path.startswith("/onward/"):
            await RelayHandler(settings, self._engine.pipeline, self._body_budget, scope, receive, send).run()
        elif path in (HEALTH_PATH, READINESS_PATH) and scope["method"] in ("GET", "HEAD"):
            await self._answer_probe(path, send)
        else:
            await self._inspector(scope, receive, send)

    @functools.cached_property
    def _inspector(self) -> ASGIApp:
        """The routes under /onward/. They are slow to import, and the first model call should not wait for that."""
        from onward.inspector.router import InspectorApp

        costs = CostReporter(self._engine.store, PriceList(self._engine.settings.prices_for))
        render_metrics = functools.partial(self._render_metrics, costs)
        return InspectorApp(self._engine, self._admin_token, costs, self.draining, render_metrics)

    async def _answer_probe(self, path: str, send: Send) -> None:
        """Answer a health probe. A faulty store leaves Onward ready, since calls are still served without it.

        The Server header is how Onward's commands tell a running proxy from a provider.
        """
        status = 200
        health: HealthResponse = {"status": "ok"}
        if path == READINESS_PATH:
            health["store"] = "faulty" if self._engine.store.fault else "ok"
            if self.draining.is_set():
                status = 503
                health["status"] = "draining"
        body = encode_strict(health)
        headers = [
            (b"server", b"onward"),
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
        ]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _render_metrics(self, costs: CostReporter, accept: str) -> tuple[bytes, str]:
        """Return the metrics and their content type. While the store is slow or faulty, the costs stay as last read."""
        if self._cost_update is None or self._cost_update.done():
            self._cost_update = asyncio.create_task(self._update_cost_metrics(costs))
        await asyncio.wait([self._cost_update], timeout=MAX_COST_WAIT_SECONDS)
        return self._metrics.render(accept)

    async def _update_cost_metrics(self, costs: CostReporter) -> None:
        await self._engine.write_buffer.flush()
        if self._engine.store.fault:
            return
        with contextlib.suppress(StoreError):
            report = await costs.report()
            self._metrics.set_costs(report["total"])
