"""Running the application under uvicorn."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator

import uvicorn

from onward.engine.engine import Engine
from onward.errors import SettingError
from onward.logs import log
from onward.settings import Settings
from onward.summary.text_form import Summarise
from onward.web.app import App
from onward.web.guard import check_exposure
from onward.web.upgrades import DecliningUpgrades

DRAIN_SECONDS = 600  # that open streams get to finish after SIGTERM
WATCHER_SECONDS = 1.0  # that a stream of Onward's own events gets
KEEP_ALIVE_SECONDS = 620  # longer than clients and load balancers keep a connection, so that they close it first
BACKLOG = 4096
TRACING_VARIABLES = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def bind(settings: Settings) -> socket.socket:
    check_exposure(settings)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise SettingError(f"Cannot listen on {settings.host} port {settings.port}: {cause}.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """Leaves signals to its caller, who sets `should_exit` to drain it."""

    def __init__(self, engine: Engine) -> None:
        self.app = App(engine)
        config = uvicorn.Config(
            self.app,
            lifespan="off",
            http=DecliningUpgrades,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,  # the provider's own pass through
            date_header=False,
            proxy_headers=False,
            backlog=BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        super().__init__(config)
        self.engine = engine

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.app.draining.set()
        timer = asyncio.get_running_loop().call_later(WATCHER_SECONDS, self._drop_watchers)
        try:
            await super().shutdown(sockets)
        finally:
            timer.cancel()

    def _drop_watchers(self) -> None:
        """An event stream ends by itself when draining begins, unless its client has stopped reading."""
        for connection in list(self.server_state.connections):
            if (getattr(connection, "scope", None) or {}).get("path") == "/onward/events":
                connection.transport.abort()


@contextlib.asynccontextmanager
async def serving(
    settings: Settings, listener: socket.socket, summarise: Summarise | None = None
) -> AsyncIterator[Server]:
    """Serves while the block runs, and drains when it ends. Raises SettingError and Unopenable."""
    async with Engine(settings, summarise) as engine:
        server = Server(engine)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield server
        finally:
            server.should_exit = True
            await task


@contextlib.asynccontextmanager
async def traced() -> AsyncIterator[Callable[..., None] | None]:
    """What records spans, if the standard variables ask for any. They may be an agent's, so none stops Onward."""
    asked = [os.environ.get(name, "").strip().lower() for name in TRACING_VARIABLES]
    tracing = None
    if any(asked) and asked[0] != "none" and os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() != "true":
        try:
            from onward.tracing import Tracing

            tracing = Tracing(os.environ)
        except ModuleNotFoundError:
            log.warning("OTEL_* variables are set, but traces need the `otel` extra: pip install '.[otel]'")
        except Exception as error:
            log.warning("no traces are sent, since the SDK refuses the OTEL_* variables: %s", error)
    try:
        yield tracing.record if tracing else None
    finally:
        if tracing:
            await asyncio.to_thread(tracing.close)
