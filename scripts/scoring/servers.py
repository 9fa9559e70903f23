"""Runs a scripted provider and the proxy under test, both on loopback."""

from __future__ import annotations

import asyncio
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import aiohttp
from aiohttp import web

from scoring.errors import ScoringError

LOOPBACK = "127.0.0.1"
_PYTHON = shlex.quote(sys.executable)
# In a proxy's command, these stand for its port, the provider's base URL, the window and an empty directory.
# -P keeps Python from importing a file in the user's working directory in place of a module.
ONWARD_COMMAND = (
    _PYTHON
    + " -P -m onward.cli serve --port {port} --upstream {upstream} --context-window {window} --store {dir}/onward.db"
)
RELAY_COMMAND = f"{_PYTHON} -P {shlex.quote(str(Path(__file__).with_name('relay.py')))} {{port}} {{upstream}}"

MAX_REQUEST_BYTES = 1 << 30
CONNECTION_BACKLOG = 4096  # The overhead benchmark opens hundreds of connections at once.
KEEP_ALIVE_SECONDS = 3600  # The provider must not close a connection just as the proxy reuses it.
SHUTDOWN_SECONDS = 1
START_SECONDS = 60
CALL_TIMEOUT = aiohttp.ClientTimeout(total=120)
POLL_SECONDS = 0.05
QUOTED_LOG_CHARACTERS = 400


@dataclass(frozen=True, slots=True)
class RunningProxy:
    """A proxy that accepts connections, with its base URL and the id of its process."""

    url: str
    pid: int


@asynccontextmanager
async def serve_provider(routes: Iterable[web.RouteDef]) -> AsyncIterator[str]:
    """Serve a scripted provider's routes on a free port, and yield its base URL."""
    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.add_routes(routes)
    runner = web.AppRunner(
        app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS, keepalive_timeout=KEEP_ALIVE_SECONDS
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, backlog=CONNECTION_BACKLOG).start()
        yield f"http://{LOOPBACK}:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def run_proxy(
    command: str, upstream: str, window: int, variables: Mapping[str, str] | None = None
) -> AsyncIterator[RunningProxy]:
    """Start a proxy from a shell command with placeholders, and kill it afterwards. Raises ScoringError."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        for name, value in {"port": port, "upstream": upstream, "window": window, "dir": directory}.items():
            command = command.replace(f"{{{name}}}", shlex.quote(str(value)))
        log_path = Path(directory, "log")
        with log_path.open("wb") as log:
            process = subprocess.Popen(
                ["sh", "-c", f"exec {command}"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_isolated_environment() | dict(variables or {}),
                start_new_session=True,
            )
        try:
            if not await _wait_until_listening(process, port):
                output = log_path.read_text(errors="replace")[-QUOTED_LOG_CHARACTERS:].strip()
                raise ScoringError(f"The proxy did not start listening on its port. Its output was:\n{output}")
            yield RunningProxy(f"http://{LOOPBACK}:{port}/v1", process.pid)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


async def post_call(client: aiohttp.ClientSession, url: str, body: bytes) -> bool:
    """Make one of the agent's calls, read the whole reply, and return whether the call succeeded."""
    try:
        async with client.post(url, data=aiohttp.BytesPayload(body), timeout=CALL_TIMEOUT) as response:
            await response.read()
    except (aiohttp.ClientError, TimeoutError):
        return False
    return response.status == HTTPStatus.OK


def _isolated_environment() -> dict[str, str]:
    """Return the environment without the user's settings, which could send a log's text to a real provider."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ONWARD_", "OTEL_")) and not name.upper().endswith("_PROXY")
    }


async def _wait_until_listening(process: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return True
        await asyncio.sleep(POLL_SECONDS)
    return False
