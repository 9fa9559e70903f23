"""A user with a scratch home, whose commands run in this process and whose systemctl only takes notes."""

import asyncio
import contextlib
import importlib
import json
import os
from unittest import mock

import pytest

from onward.cli import main
from onward.cli.commands import service as service_command
from onward.logs import log
from onward.server.runner import bind_listener, run_server
from onward.service.settings_file import Service
from tests.cli.command import Done
from tests.support.onward import free_port
from tests.support.proxy import Proxy

SYSTEMCTL = '#!/bin/sh\necho "$@" >> "$HOME/systemctl.log"\n'


class User:
    def __init__(self, home, monkeypatch, capsys, stack):
        self.home = home
        self.port = free_port()
        self.claude_file = home / ".claude/settings.json"
        self.codex_file = home / ".codex/config.toml"
        self.service_file = home / ".config/onward/service.toml"
        self.unit_file = home / ".config/systemd/user/onward.service"
        self._monkeypatch = monkeypatch
        self._capsys = capsys
        self._stack = stack

    async def __call__(self, *words):
        self._monkeypatch.setattr("sys.argv", ["onward", *map(str, words)])
        self._capsys.readouterr()
        level = log.level  # A command that opens the store silences the log.
        try:
            code = await asyncio.to_thread(main.main)
        finally:
            log.setLevel(level)
        return Done(code, *self._capsys.readouterr())

    def write(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=2)).encode())

    async def install(self, *flags):
        done = await self("service", "install", "--port", self.port, "--tokenizer", "estimate", *flags)
        assert done.code == 0, done.err
        return done

    async def start_service(self):
        settings = Service.load().settings
        listener = self._stack.enter_context(bind_listener(settings))
        self.engine = (await self._stack.enter_async_context(run_server(settings, listener))).engine

    async def stop_service(self):
        await self._stack.aclose()

    @property
    def claude(self):
        """Sends calls to the base URL in Claude Code's settings."""
        return Proxy(json.loads(self.claude_file.read_text())["env"]["ANTHROPIC_BASE_URL"], self.engine)


def import_handler(handler):
    """Unlike the real one, this leaves the test process's garbage collector alone."""
    module, _, function = handler.partition(":")
    return getattr(importlib.import_module(f"onward.cli.commands.{module}"), function)


@pytest.fixture
async def user(cli, monkeypatch, capsys):
    tools = cli.home.parent / "bin"
    tools.mkdir()
    (tools / "systemctl").write_text(SYSTEMCTL)
    (tools / "systemctl").chmod(0o755)
    cli.env |= {"PATH": f"{tools}:/usr/bin:/bin", "XDG_CONFIG_HOME": str(cli.home / ".config")}
    del cli.env["ONWARD_TOKENIZER"]
    monkeypatch.setattr("sys.stdin", None)
    monkeypatch.chdir(cli.home)
    monkeypatch.setattr(main, "_import_handler", import_handler)
    monkeypatch.setattr(service_command, "START_TIMEOUT_SECONDS", 0)
    with mock.patch.dict(os.environ, cli.env, clear=True):
        async with contextlib.AsyncExitStack() as stack:
            yield User(cli.home, monkeypatch, capsys, stack)


@pytest.fixture
async def served(user, provider):
    """A user whose service is running, and whose Claude Code calls the provider directly."""
    user.write(user.claude_file, {"model": "opus", "env": {"ANTHROPIC_BASE_URL": provider.root}})
    await user.install("--context-window", provider.window)
    await user.start_service()
    return user
