"""Running the application under uvicorn: binding a socket, serving on it, and draining it."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import uvicorn

from onward.engine.engine import Engine
from onward.engine.routes import check_not_own_upstream
from onward.errors import SettingError, describe_missing_extra
from onward.logs import log
from onward.server.app import App
from onward.server.auth import check_exposure
from onward.server.upgrades import UpgradeDecliningProtocol
from onward.settings import Settings
from onward.store.backends.factory import is_postgres
from onward.store.liveness import mark_as_served
from onward.store.models import IN_MEMORY
from onward.summary.writer import SummaryFunction
from onward.upstream import tcp

if TYPE_CHECKING:
    from onward.tracing import Tracing

DRAIN_SECONDS = 600  # After SIGTERM, open calls get this long to finish.
EVENT_STREAM_DRAIN_SECONDS = 1.0  # A stream of Onward's own events gets only this long.
KEEP_ALIVE_SECONDS = 620  # Clients and load balancers keep a connection for less, so they are the ones to close it.
MAX_STALL_SECONDS = 60.0  # A client may leave a reply unread this long, as with nginx, unless `timeout` is less.
STALL_CHECK_SECONDS = 1.0
LISTEN_BACKLOG = 4096  # This many connections can wait to be accepted, so that a burst of agents is not refused.

_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_OTLP_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def bind_listener(settings: Settings) -> socket.socket:
    """Open the socket on which to listen. Raises SettingError if that fails, would expose a key or make a loop."""
    check_exposure(settings)
    check_not_own_upstream(settings)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=LISTEN_BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]  # Python appends the address in brackets.
        message = f"Cannot listen on {settings.host} port {settings.port}: {cause}."
        if error.errno == errno.EADDRINUSE:
            message += " Choose another --port, or stop that program, which may be `onward serve` or the service."
        raise SettingError(message) from None


def listener_url(listener: socket.socket) -> str:
    """Return the URL at which a client on this machine reaches a listening socket."""
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK_FOR_WILDCARD.get(host, host)
    if ":" in host:
        return f"http://[{host}]:{port}"
    return f"http://{host}:{port}"


@contextlib.asynccontextmanager
async def run_server(
    settings: Settings, listener: socket.socket, summarise: SummaryFunction | None = None
) -> AsyncIterator[Server]:
    """Serve while the block runs, and drain when it ends. Raises SettingError and IncompatibleStoreError."""
    async with Engine(settings, summarise) as engine, contextlib.AsyncExitStack() as stack:
        if settings.store != IN_MEMORY and not is_postgres(settings.store):
            stack.enter_context(mark_as_served(settings.store))
        server = Server(engine)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield server
        finally:
            server.should_exit = True
            await serving


class _WriteProgress(NamedTuple):
    """How far a connection with unsent bytes has got. A connection whose progress stays the same has stalled.

    The acknowledged bytes show the progress of a slow reader, which the kernel's large buffer hides from the unsent.
    """

    transport: asyncio.Transport
    unsent_bytes: int
    acknowledged_bytes: int


class Server(uvicorn.Server):
    """A uvicorn server that drops stalled clients. It leaves signals to its caller, who sets `should_exit` to drain."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.app = App(engine)
        config = uvicorn.Config(
            self.app,
            lifespan="off",
            http=UpgradeDecliningProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,  # The provider's own Server and Date headers pass through.
            date_header=False,
            proxy_headers=False,
            backlog=LISTEN_BACKLOG,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers, since one process may run several servers."""
        yield

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        """Serve until `should_exit` is set and the open calls have ended."""
        watchdog = asyncio.create_task(self._drop_stalled_clients())
        try:
            await super().serve(sockets)
        finally:
            watchdog.cancel()
            for listening in getattr(self, "servers", ()):  # uvicorn leaves these open if it is cancelled.
                listening.close()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stop accepting connections, end the event streams, and wait for the open calls."""
        self.app.draining.set()
        timer = asyncio.get_running_loop().call_later(EVENT_STREAM_DRAIN_SECONDS, self._drop_event_streams)
        try:
            await super().shutdown(sockets)
        finally:
            timer.cancel()

    async def _drop_stalled_clients(self) -> None:
        """Drop each client that takes nothing of its reply for too long, which also cancels its upstream call."""
        loop = asyncio.get_running_loop()
        max_seconds = min(MAX_STALL_SECONDS, self.engine.settings.timeout)
        first_seen: dict[_WriteProgress, float] = {}
        while True:
            await asyncio.sleep(min(STALL_CHECK_SECONDS, max_seconds))
            now = loop.time()
            first_seen = {progress: first_seen.get(progress, now) for progress in self._blocked_connections()}
            for progress, since in first_seen.items():
                if now - since >= max_seconds:
                    log.warning("dropped a client that read nothing of its reply for %g seconds", max_seconds)
                    tcp.reset_on_close(progress.transport.get_extra_info("socket"))
                    progress.transport.abort()

    def _blocked_connections(self) -> Iterator[_WriteProgress]:
        """Yield the progress of each connection that has unsent bytes."""
        for connection in self.server_state.connections:
            transport = connection.transport
            if unsent_bytes := transport.get_write_buffer_size():
                counts = tcp.read_byte_counts(transport.get_extra_info("socket"))
                yield _WriteProgress(transport, unsent_bytes, counts.acknowledged if counts else 0)

    def _drop_event_streams(self) -> None:
        """Abort the event streams that are still open. One ends by itself unless its client has stopped reading."""
        for connection in list(self.server_state.connections):
            scope = getattr(connection, "scope", None)
            if scope and scope.get("path") == "/onward/events":
                connection.transport.abort()


@contextlib.asynccontextmanager
async def start_tracing() -> AsyncIterator[Callable[..., None] | None]:
    """Give the function that records a span while the block runs, or None if no traces are to be sent."""
    tracing = _create_tracing() if _is_tracing_requested() else None
    if tracing is None:
        yield None
        return
    try:
        yield tracing.record
    finally:
        await asyncio.to_thread(tracing.close)


def _is_tracing_requested() -> bool:
    """Return whether OpenTelemetry's standard variables ask for traces."""

    def read(name: str) -> str:
        return os.environ.get(name, "").strip().lower()

    exporter = read("OTEL_TRACES_EXPORTER")
    if exporter == "none" or read("OTEL_SDK_DISABLED") == "true":
        return False
    return bool(exporter) or any(map(read, _OTLP_ENDPOINT_VARIABLES))


def _create_tracing() -> Tracing | None:
    """Set up the exporters. The variables may be meant for an agent, so no fault in them stops Onward."""
    try:
        from onward.tracing import Tracing

        return Tracing(os.environ)
    except ModuleNotFoundError:
        log.warning("OTEL_* variables are set. %s", describe_missing_extra("Tracing", "otel"))
    except Exception as error:
        log.warning("no traces are sent, because the OpenTelemetry SDK rejects the OTEL_* variables: %s", error)
    return None
