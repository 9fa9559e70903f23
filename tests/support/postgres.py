"""A throw-away PostgreSQL on a loopback port, and a link to it that can fall silent.

A test module imports the `postgres` fixture. Without the server's programs its tests are skipped, or fail in CI.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import functools
import itertools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self
from urllib.parse import quote

import pytest

from tests.support.onward import free_port

# More turns of the event loop than a connection needs from being accepted to the start of its task.
HANDOVER_ITERATIONS = 10
PASSWORD = "k3y/to@the:d%or"  # every character that has to be escaped in a URL
ESCAPED = quote(PASSWORD, safe="")
_SETTINGS = "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c shared_buffers=16MB"


def programs() -> Path | None:
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: -float(path.parts[-3]))
    return next((path.parent for path in on_path + debian if path.with_name("postgres").exists()), None)


class Server:
    def __init__(self, folder: Path, fsync: bool = False) -> None:
        self.port = free_port()
        self._programs = folder
        self._fsync = fsync
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self._numbers = itertools.count(1)
        self.directory = Path(tempfile.mkdtemp(prefix="onward-postgres-"))
        atexit.register(self._remove)
        (self.directory / "password").write_text(PASSWORD)
        if self._user:
            for path in (self.directory, self.directory / "password"):
                shutil.chown(path, self._user)
        self._run(
            "initdb", "-D", "data", "-U", "onward", "--pwfile=password", "-A", "md5", "-EUTF8", "--locale=C", "-N"
        )
        self.start()

    @property
    def is_running(self) -> bool:
        return (self.directory / "data" / "postmaster.pid").exists()

    def start(self) -> None:
        if not self.is_running:
            options = f"-p {self.port} {_SETTINGS} -c fsync={self._fsync}"
            self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self) -> None:
        """As in a crash."""
        if self.is_running:
            self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def new_database(self) -> str:
        """The URL of an empty one."""
        name = f"test_{next(self._numbers)}"
        self.sql(self._url("postgres"), f"CREATE DATABASE {name}")
        return self._url(name)

    def sql(self, url: str, script: str) -> str:
        return self._run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", url, script=script).strip()

    def _url(self, name: str) -> str:
        return f"postgresql://onward:{ESCAPED}@127.0.0.1:{self.port}/{name}"

    def _run(self, program: str, *arguments: str, script: str = "") -> str:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        done = subprocess.run(
            [self._programs / program, *arguments],
            input=script,
            capture_output=True,
            encoding="utf-8",
            cwd=self.directory,
            user=self._user,
            env=environment | {"HOME": str(self.directory), "PGCLIENTENCODING": "UTF8"},
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def _remove(self) -> None:
        self.stop()
        shutil.rmtree(self.directory)


_server = functools.cache(Server)  # one for each test process


def running_server() -> Server:
    folder = programs()
    if folder is None:
        reason = "PostgreSQL's server is not installed; scripts/install-postgres installs it"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    server = _server(folder)
    server.start()  # an earlier test may have left it stopped
    return server


@pytest.fixture
def postgres() -> Server:
    return running_server()


class Link:
    """Carries connections to the database at `url`. While `silent`, it accepts them and passes nothing on."""

    def __init__(self, server: Server, url: str) -> None:
        self.url = url
        self._port = server.port
        self._open = asyncio.Event()
        self._open.set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = self.url.replace(f":{self._port}/", f":{self._listener.sockets[0].getsockname()[1]}/")
        return self

    async def __aexit__(self, *_: object) -> None:
        # asyncio leaks a connection that it has accepted but not yet handed over when its server closes.
        asyncio.get_running_loop().remove_reader(self._listener.sockets[0])
        for _ in range(HANDOVER_ITERATIONS):
            await asyncio.sleep(0)
        self._listener.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @contextlib.contextmanager
    def silent(self) -> Iterator[None]:
        self._open.clear()
        try:
            yield
        finally:
            self._open.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.add(asyncio.create_task(self._carry(reader, writer)))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            with contextlib.closing(far_writer):
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                await self._open.wait()
                writer.write(data)
            await self._open.wait()  # the end of a connection is held back too
