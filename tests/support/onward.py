"""The real `onward serve`, as a child process on a loopback port."""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import aiohttp

EXECUTABLE = Path(sys.executable).with_name("onward")
WAIT_TIMEOUT_SECONDS = 60  # only ever spent when something is broken


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def wait_until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS):
        while not condition():
            await asyncio.sleep(0.01)


async def until_healthy(url: str, process: subprocess.Popen[bytes], log: Path) -> None:
    async with asyncio.timeout(WAIT_TIMEOUT_SECONDS), aiohttp.ClientSession() as http:
        while process.poll() is None:
            try:
                async with http.get(url) as response:
                    if response.status == 200:
                        return
            except aiohttp.ClientConnectionError:
                pass
            await asyncio.sleep(0.03)
    raise RuntimeError(f"The server exited with {process.returncode}:\n{log.read_text(errors='replace')}")


class Onward:
    """Keeps its store, settings and log in `directory`. `flags`, `env` and `toml` are read at each start."""

    def __init__(
        self,
        directory: Path,
        upstream: str,
        *flags: object,
        env: Mapping[str, str] | None = None,
        toml: str = "",
        store: Path | str | None = None,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.executable = EXECUTABLE
        self.upstream = upstream
        self.flags = list(flags)
        self.env = dict(env or {})
        self.toml = toml
        self.store = store or directory / "onward.db"
        self.port = free_port()
        self.root = f"http://127.0.0.1:{self.port}"  # the base URL of an Anthropic client
        self.url = self.root + "/v1"  # and of an OpenAI client
        self.process: subprocess.Popen[bytes] | None = None
        self._log = directory / "onward.log"

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.kill()

    @property
    def admin(self) -> dict[str, str]:
        """Headers with the admin token that Onward generated beside its SQLite store."""
        return {"x-onward-token": Path(f"{self.store}.token").read_text().strip()}

    @property
    def log(self) -> str:
        """Its output, over all of its starts."""
        return self._log.read_text(errors="replace")

    async def start(self) -> None:
        command = [self.executable, "serve", "--upstream", self.upstream, "--port", self.port, "--store", self.store]
        if self.toml:
            config = self.directory / "settings.toml"
            config.write_text(self.toml)
            command += ["--config", config]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command + self.flags],
                cwd=self.directory,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            await until_healthy(self.root + "/onward/health", self.process, self._log)
        except BaseException:
            await self.kill()
            raise

    def terminate(self) -> None:
        """Sends SIGTERM, and does not wait."""
        assert self.process
        self.process.terminate()

    async def exited(self) -> int:
        process = self.process
        assert process
        await wait_until(lambda: process.poll() is not None)
        return process.returncode

    async def stop(self) -> int:
        """Sends SIGTERM, and gives the exit status."""
        self.terminate()
        return await self.exited()

    async def kill(self) -> None:
        """kill -9."""
        if self.process:
            self.process.kill()
            await self.exited()

    async def restart(self) -> None:
        """kill -9, then a start on the same port and store."""
        await self.kill()
        await self.start()
