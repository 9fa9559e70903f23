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
from onward.server.app import App
from onward.server.auth import check_exposure
from onward.server.upgrades import DecliningUpgrades
from onward.settings import Settings
from onward.summary.text_form import SummaryFunction
from onward.upstream import tcp

DRAIN_SECONDS = 600  # that open streams get to finish after SIGTERM
WATCHER_SECONDS = 1.0  # that a stream of Onward's own events gets
KEEP_ALIVE_SECONDS = 620  # longer than clients and load balancers keep a connection, so that they close it first
MAX_STALL_SECONDS = 60.0  # that a client may leave a reply unread, unless `timeout` is less; nginx's default too
STALL_CHECK_SECONDS = 1.0
BACKLOG = 4096
TRACING_VARIABLES = ("OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def bind_listener(settings: Settings) -> socket.socket:
    check_exposure(settings)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise SettingError(f"Cannot listen on {settings.host} port {settings.port}: {cause}.") from None


def listener_url(listener: socket.socket) -> str:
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

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        watchdog = asyncio.create_task(self._drop_stalled_clients())
        try:
            await super().serve(sockets)
        finally:
            watchdog.cancel()
            for listening in getattr(self, "servers", ()):  # uvicorn leaves them open if it is cancelled
                listening.close()

    async def _drop_stalled_clients(self) -> None:
        """Drop each client that takes nothing of its reply for too long, which also cancels its upstream call."""
        loop = asyncio.get_running_loop()
        max_seconds = min(MAX_STALL_SECONDS, self.engine.settings.timeout)
        stalled_since: dict[tuple[asyncio.Transport, int, int], float] = {}  # by connection and its progress
        while True:
            await asyncio.sleep(min(STALL_CHECK_SECONDS, max_seconds))
            now = loop.time()
            stalled_since = {state: stalled_since.get(state, now) for state in self._blocked_connections()}
            for (transport, _, _), since in stalled_since.items():
                if now - since >= max_seconds:
                    log.warning("dropped a client that read nothing of its reply for %g seconds", max_seconds)
                    tcp.reset_on_close(transport.get_extra_info("socket"))
                    transport.abort()

    def _blocked_connections(self) -> Iterator[tuple[asyncio.Transport, int, int]]:
        """Yield each connection that has unsent bytes, with their number and the bytes that its client has taken.

        The second figure shows the progress of a slow reader, which the kernel's large buffer hides from the first.
        """
        for connection in self.server_state.connections:
            transport = connection.transport
            if unsent := transport.get_write_buffer_size():
                counts = tcp.read_byte_counts(transport.get_extra_info("socket"))
                yield transport, unsent, counts.acknowledged if counts else 0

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
async def run_server(
    settings: Settings, listener: socket.socket, summarise: SummaryFunction | None = None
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
async def start_tracing() -> AsyncIterator[Callable[..., None] | None]:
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
