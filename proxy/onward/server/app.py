"""The ASGI application: the relay, the probes, and the way to Onward's other routes."""

from __future__ import annotations

import asyncio
import contextlib
import functools

import orjson
from starlette.types import ASGIApp, Receive, Scope, Send

from onward.costs.prices import PriceList
from onward.costs.report import CostReporter
from onward.engine.engine import Engine
from onward.errors import StoreError
from onward.server import path_token
from onward.server.admin_token import load_admin_token
from onward.server.body_budget import BodyBudget
from onward.server.metrics import Metrics
from onward.server.relay import ClientCall

HEALTH, READY = "/onward/health", "/onward/health/ready"
BILL_SECONDS = 5.0  # that a scrape waits for the bill: half of the time that Prometheus gives it


class App:
    """`engine` must be entered for as long as the application serves."""

    def __init__(self, engine: Engine) -> None:
        self.draining = asyncio.Event()  # set by the server, when it begins to shut down
        self._engine = engine
        self._token = load_admin_token(engine.settings)
        self._bodies = BodyBudget(engine.settings.in_flight_bytes, engine.settings.timeout)
        self._metrics = Metrics(engine.store, engine.sessions, self._bodies)
        self._billing: asyncio.Task[None] | None = None
        engine.journal.listeners.append(self._metrics.observe)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope = await path_token.moved_to_header(scope, self._engine.settings.access_token)
        path = scope["path"]
        if path != "/onward" and not path.startswith("/onward/"):
            await ClientCall(self._engine.settings, self._engine.pipeline, self._bodies, scope, receive, send).run()
        elif path in (HEALTH, READY) and scope["method"] in ("GET", "HEAD"):
            await self._probe(path, send)
        else:
            await self._own(scope, receive, send)

    @functools.cached_property
    def _own(self) -> ASGIApp:
        # These are slow to import, and the first call should not wait for them.
        from onward.inspector.access import identify
        from onward.inspector.event_stream import feed
        from onward.inspector.router import OwnRoutes
        from onward.inspector.session_routes import Api
        from onward.inspector.view_routes import Views

        settings, store, journal = self._engine.settings, self._engine.store, self._engine.journal
        books = CostReporter(store, PriceList(settings.prices_for))
        return OwnRoutes(
            functools.partial(identify, settings, self._engine.scopes, self._token),
            [*Api(self._engine, books).routes(), *Views(self._engine).routes()],
            functools.partial(feed, store, journal, self.draining),
            functools.partial(self._exposition, books),
        )

    async def _exposition(self, books: CostReporter, accept: str) -> tuple[bytes, str]:
        """While the store is slow or faulty, the bill stays as it was last read."""
        if self._billing is None or self._billing.done():
            self._billing = asyncio.create_task(self._read_bill(books))
        await asyncio.wait([self._billing], timeout=BILL_SECONDS)
        return self._metrics.exposition(accept)

    async def _read_bill(self, books: CostReporter) -> None:
        await self._engine.journal.flush()
        with contextlib.suppress(StoreError):
            if not self._engine.store.fault:
                self._metrics.set_bill((await books.report())["total"])

    async def _probe(self, path: str, send: Send) -> None:
        """Open to all, so it names nothing. A faulty store leaves Onward ready, since calls are still served."""
        status, report = 200, {"status": "ok"}
        if path == READY:
            report["store"] = "faulty" if self._engine.store.fault else "ok"
            if self.draining.is_set():
                status, report["status"] = 503, "draining"
        body = orjson.dumps(report)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
