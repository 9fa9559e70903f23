"""`onward run`: one command behind a proxy that lives as long as it does.

Each provider gets a port of its own, so that no request can reach the other's upstream, whatever its path.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs

from onward import logs
from onward.agents import PROFILES
from onward.cli.output import Failure, counted, remark
from onward.cli.providers import routes
from onward.cli.serve import run_loop
from onward.engine.intake import CLIENT_COMPACTED, compaction_advice
from onward.errors import SettingError
from onward.launch import LAUNCHERS
from onward.launch.launcher import Launch
from onward.launch.relays import relays, surroundings
from onward.settings import MIB, Settings, load
from onward.store.records import Event, EventKind, Identity
from onward.web.server import Server, bind, serving, url_of

NOT_EXECUTABLE, NOT_FOUND, SIGNALLED = 126, 127, 128  # exit codes, as a shell's
LOG_BYTES = 8 * MIB  # past this, the next run starts a new log and keeps one old one
KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT")
SIGNALS = (*KEYBOARD_SIGNALS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
NO_UPSTREAM = """No upstream is known, and Onward never guesses where a key should go. Name your provider:
  onward run --upstream openai -- COMMAND               (or another short name, or a base URL)
  onward run --anthropic-upstream anthropic -- COMMAND
or set OPENAI_BASE_URL or ANTHROPIC_BASE_URL."""
NO_SUMMARIES = (
    "a subscription's log-in is meant for its vendor's own client, so Onward makes no summary calls with it. "
    "Handoffs hold what code writes. For summaries too, set ONWARD_SUMMARY_API_KEY."
)


@dataclass
class Tally:
    calls: int = 0
    failed: int = 0
    actions: Counter[str] = field(default_factory=Counter)
    history: int = 0
    view: int = 0
    session: str = ""  # the one with the longest history
    warnings: set[str] = field(default_factory=set)

    def add(self, identity: Identity, event: Event) -> None:
        if event.kind is not EventKind.CALL:
            return
        self.calls += 1
        self.failed += event.outcome not in ("ok", "disconnected")
        self.actions.update(event.actions)
        if event.warning == CLIENT_COMPACTED:
            self.warnings.add(compaction_advice(PROFILES[event.agent]))
        self.view = max(self.view, event.view_tokens)
        if event.history_tokens >= self.history:
            self.history, self.session = event.history_tokens, identity.key

    def __str__(self) -> str:
        calls = counted(self.calls, "call") + (f" ({self.failed} failed)" if self.failed else "")
        done = f"{counted(self.actions['prune'], 'prune')}, {counted(self.actions['compact'], 'compaction')}"
        return f"{calls}, {done}; history up to {self.history:,} tokens, view up to {self.view:,}"


@dataclass(frozen=True, slots=True)
class Job:
    proxies: Sequence[tuple[Settings, str]]  # each one's settings, and what follows its origin in a base URL
    launch: Callable[[list[str], Path], Launch]  # from those base URLs, and a folder for files
    hint: str  # for when no call comes through


def main(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise SettingError(f"Give an agent ({', '.join(LAUNCHERS)}), or `--` and any command, as in: onward run claude")
    settings = replace(load(vars(options), os.environ), host="127.0.0.1", port=0, scope="shared")
    is_agent = command[0] in LAUNCHERS and sys.argv[-len(command) - 1] != "--"
    flagged = options.anthropic_upstream or options.upstream
    job = _agent_job(command, settings, flagged) if is_agent else _command_job(command, settings)
    tally = Tally()
    with _log_file(settings.log_format) as log:
        code = run_loop(_run(command[0], job, tally))
    for warning in tally.warnings:
        remark(warning)
    if tally.calls:
        remark(f"{'in shadow, ' * settings.shadow}{tally}. Session: {tally.session}. Log: {log}")
    else:
        remark(f"no model call came through. {job.hint} Log: {log}")
    return code


def _agent_job(command: list[str], settings: Settings, flagged: str | None) -> Job:
    launcher, around = LAUNCHERS[command[0]], surroundings(command[1:])
    found = relays(launcher, around, settings, flagged)
    if settings.summary and not all(relay.settings.summary for relay in found):
        remark(NO_SUMMARIES)
    names, addresses = [relay.name for relay in found], ", ".join(str(relay.address) for relay in found)
    return Job(
        [(relay.settings, relay.address.suffix) for relay in found],
        lambda urls, folder: launcher.point(around, dict(zip(names, urls, strict=True)), folder),
        f"Onward stood in for {addresses}.",
    )


def _command_job(command: list[str], settings: Settings) -> Job:
    if not (known := routes(settings, os.environ)):
        raise SettingError(NO_UPSTREAM)
    variables = {name: number for number, route in enumerate(known) for name in route.provider.url_variables}
    return Job(
        [(route.settings, route.suffix) for route in known],
        lambda urls, _: Launch(command[1:], {name: urls[number] for name, number in variables.items()}),
        f"Does {command[0]} take its base URL from {' or '.join(variables)}?",
    )


@contextlib.contextmanager
def _log_file(kind: str) -> Iterator[Path]:
    """The terminal belongs to the command."""
    path = platformdirs.user_log_path("onward") / "run.log"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
        path.touch(0o600)
    except OSError:
        path = Path(os.devnull)
    with path.open("a", buffering=1, encoding="utf-8") as file, contextlib.redirect_stderr(file):
        logs.configure(kind)
        yield path


async def _run(program: str, job: Job, tally: Tally) -> int:
    urls, servers = [], []
    async with contextlib.AsyncExitStack() as stack:
        for settings, suffix in job.proxies:
            listener = stack.enter_context(bind(settings))
            servers.append(await stack.enter_async_context(serving(settings, listener)))
            servers[-1].engine.journal.listeners.append(tally.add)
            urls.append(url_of(listener) + suffix)
            logs.log.info("listening on %s for %s", url_of(listener), settings.upstream)
        launch = job.launch(urls, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onward-"))))
        for file, text in launch.files.items():
            file.write_text(text, "utf-8")
        children: list[subprocess.Popen[bytes]] = []
        _pass_on_signals(children, servers)
        children.append(_start([program, *launch.arguments], {**_without_proxy(os.environ), **launch.environment}))
        code = await asyncio.to_thread(children[0].wait)
    return code if code >= 0 else SIGNALLED - code


def _without_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """An HTTP proxy elsewhere could not reach Onward, and must not be handed its calls in clear."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return dict(environment)
    exempt = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    exempt = exempt if exempt == "*" else f"{exempt},127.0.0.1".lstrip(",")
    return {**environment, "no_proxy": exempt, "NO_PROXY": exempt}


def _start(command: list[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    program = shutil.which(command[0]) or command[0]  # on Windows, only this finds a .cmd file
    try:
        return subprocess.Popen([program, *command[1:]], env=environment, close_fds=False)
    except OSError as error:
        code = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
        raise Failure(f"Cannot run {command[0]}: {error.strerror}.", code) from None


def _pass_on_signals(children: list[subprocess.Popen[bytes]], servers: list[Server]) -> None:
    """Onward outlasts every signal, since an agent may take Ctrl-C to mean only "stop this step"."""
    loop = asyncio.get_running_loop()

    def pass_on(number: int) -> None:
        if not children or children[0].returncode is not None:
            for server in servers:
                server.force_exit = True
        elif not (signal.Signals(number).name in KEYBOARD_SIGNALS and _owns_keyboard()):
            children[0].send_signal(number)

    for name in SIGNALS:
        number = getattr(signal, name, None)
        if number and not (name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN):  # as under nohup
            signal.signal(number, lambda received, _: loop.is_closed() or loop.call_soon_threadsafe(pass_on, received))


def _owns_keyboard() -> bool:
    """If so, the terminal has already signalled the command, and a second Ctrl-C would mean more than the first."""
    if sys.platform == "win32":
        return True
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
