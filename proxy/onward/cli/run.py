"""`onward run`: one command behind a proxy that lives as long as it, or work that it leaves behind, does.

Each provider gets a port of its own, so that no request can reach the other's upstream, whatever its path.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import pickle
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import platformdirs

from onward.cli.order import Order
from onward.cli.output import Failure, remark
from onward.cli.providers import routes
from onward.core.records import SessionIdentity
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import LaunchPlan, no_proxy_variables
from onward.launchers.relays import current_launch_env, plan_relays
from onward.server.admin_token import TOKEN_BYTES, load_admin_token
from onward.server.auth import holds_upstream_key
from onward.server.path_token import token_path_prefix
from onward.settings import MIB, Settings, load_settings, store_warning
from onward.store.models import AUTO_NAME_PREFIX, IN_MEMORY
from onward.upstream.network import CERTIFICATE_VARIABLES, PROXY_VARIABLES

HOST = (sys.executable, "-P", "-c", "from onward.cli.host import main; main()")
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


@dataclass(slots=True)
class Job:
    proxies: Sequence[tuple[Settings, str]]  # each one's settings, and what follows its origin in a base URL
    launch: Callable[[list[str], Path], LaunchPlan]  # from those base URLs, and a folder for files
    hint: str  # for when no call comes through
    variables: Mapping[str, str]  # as the command will see them, its own settings included


def main(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise SettingError(f"Give an agent ({', '.join(LAUNCHERS)}), or `--` and any command, as in: onward run claude")
    settings = replace(load_settings(vars(options), os.environ), host="127.0.0.1", port=0, scope="shared")
    is_in_memory = settings.store == IN_MEMORY
    if warning := store_warning(settings):
        remark(warning)
    if is_in_memory:  # both processes need it, and there is no file
        settings = replace(settings, admin_token=load_admin_token(settings))
    own_words = sys.argv[1 : -len(command)]
    agent = command[0] if command[0] in LAUNCHERS and own_words[-1] != "--" else ""
    flagged = options.anthropic_upstream or options.upstream
    job = _agent_job(command, settings, flagged) if agent else _command_job(command, settings)
    job.proxies = [_guarded(*proxy) for proxy in job.proxies]
    log, folder = Path(os.devnull) if is_in_memory else _log_file(), Path(tempfile.mkdtemp(prefix="onward-"))
    host, see_log = _Host(log, job.variables), "" if is_in_memory else f" Log: {log}"
    try:
        origins = host.ask(
            Order([each for each, _ in job.proxies], folder, agent, current_launch_env([]) if agent else None)
        )
        launch = job.launch([origin + suffix for origin, (_, suffix) in zip(origins, job.proxies, strict=True)], folder)
        for file, text in launch.files.items():
            file.write_text(text, "utf-8")
        host.tell(launch)
        token = (
            f"#token={quote(load_admin_token(settings), safe='')}" if sys.stderr.isatty() else ""
        )  # a pipe may be a log
        remark(f"policy {settings.policy}. Inspector: {origins[0]}/onward/{token}")
        store = {"ONWARD_STORE": settings.store} if options.store else {}  # for `onward status`
        code = _wait(
            [command[0], *launch.arguments], no_proxy_variables(job.variables) | store | {**launch.environment}
        )
        lines, session, is_kept = host.ask(None)
    finally:
        host.leave()
    if is_kept:
        remark(f"the proxy stays up for the sessions in the background, and ends when they do.{see_log}")
    elif not lines:
        remark(f"no model call came through. {job.hint}{see_log}")
    if lines:
        for line in [*lines[:-1], *([_resuming(own_words, agent, session)] if agent else [])]:
            remark(line)
        remark(f"{'in shadow, ' if settings.shadow else ''}{lines[-1]}. Session: {session.key}.{see_log}")
    return code


def _guarded(settings: Settings, suffix: str) -> tuple[Settings, str]:
    """Give a proxy that holds a key an access token, which only the command learns, as part of its base URL."""
    if settings.access_token or not holds_upstream_key(settings):
        return settings, suffix
    token = secrets.token_hex(TOKEN_BYTES)
    return replace(settings, access_token=token), token_path_prefix(token) + suffix


def _resuming(own_words: list[str], agent: str, session: SessionIdentity) -> str:
    resume = LAUNCHERS[agent].resume_arguments
    words = [
        word.format(session.name)
        for word in resume.split()
        if word != "{}" or not session.name.startswith(AUTO_NAME_PREFIX)
    ]
    command = shlex.join(["onward", *own_words, agent, *words])
    return f"resumed without Onward, it sends its whole history. To go on: {command}"


class _Host:
    """The process of `cli/host.py`. It uses the certificates, the proxy and the AWS profile that the command would."""

    def __init__(self, log: Path, variables: Mapping[str, str]) -> None:
        ours = {name.upper(): value for name, value in variables.items() if value != os.environ.get(name)}
        shared = (*CERTIFICATE_VARIABLES, *PROXY_VARIABLES)
        network = {name: value for name, value in ours.items() if name in shared or name.startswith("AWS_")}
        environment = {name: value for name, value in os.environ.items() if name.upper() not in network} | network
        with log.open("ab") as file:
            self._process = subprocess.Popen(
                HOST,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                start_new_session=True,
                creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
            )
        self._log = log

    def tell(self, message: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # `ask` says that it has ended
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()

    def ask(self, message: object) -> Any:
        assert self._process.stdout
        self.tell(message)
        try:
            answer = pickle.load(self._process.stdout)
        except EOFError:
            raise Failure(f"The proxy ended unexpectedly. Log: {self._log}") from None
        if isinstance(answer, SettingError):
            raise answer
        return answer

    def leave(self) -> None:
        """It ends by itself."""
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()


def _agent_job(command: list[str], settings: Settings, flagged: str | None) -> Job:
    launcher, around = LAUNCHERS[command[0]], current_launch_env(command[1:])
    found = plan_relays(launcher, around, settings, flagged)
    if settings.summary and not all(relay.settings.summary for relay in found):
        remark(NO_SUMMARIES)
    names, addresses = [relay.name for relay in found], ", ".join(str(relay.address) for relay in found)
    return Job(
        [(relay.settings, relay.address.base_url_suffix) for relay in found],
        lambda urls, folder: launcher.plan_launch(around, dict(zip(names, urls, strict=True)), folder),
        f"Onward stood in for {addresses}.",
        launcher.read_variables(around),
    )


def _command_job(command: list[str], settings: Settings) -> Job:
    if not (known := routes(settings, os.environ)):
        raise SettingError(NO_UPSTREAM)
    variables = {name: number for number, route in enumerate(known) for name in route.provider.url_variables}
    return Job(
        [(route.settings, route.suffix) for route in known],
        lambda urls, _: LaunchPlan(command[1:], {name: urls[number] for name, number in variables.items()}),
        f"Does {command[0]} take its base URL from {' or '.join(variables)}?",
        os.environ,
    )


def _log_file() -> Path:
    """The terminal belongs to the command."""
    path = log_path()
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
        path.touch(0o600)
    except OSError:
        return Path(os.devnull)
    return path


def log_path() -> Path:
    return platformdirs.user_log_path("onward") / "run.log"


def _wait(command: list[str], variables: Mapping[str, str]) -> int:
    """Onward outlasts every signal, since an agent may take Ctrl-C to mean only "stop this step"."""
    children: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int, _: object) -> None:
        if children and not (signal.Signals(number).name in KEYBOARD_SIGNALS and _owns_keyboard()):
            children[0].send_signal(number)

    for name in SIGNALS:
        number = getattr(signal, name, None)
        if number and not (name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN):  # as under nohup
            signal.signal(number, pass_on)
    program = shutil.which(command[0]) or command[0]  # on Windows, only this finds a .cmd file
    try:
        children.append(subprocess.Popen([program, *command[1:]], env={**os.environ, **variables}, close_fds=False))
    except OSError as error:
        code = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
        raise Failure(f"Cannot run {command[0]}: {error.strerror}.", code) from None
    code = children[0].wait()
    return code if code >= 0 else SIGNALLED - code


def _owns_keyboard() -> bool:
    """If so, the terminal has already signalled the command, and a second Ctrl-C would mean more than the first."""
    if sys.platform == "win32":
        return True
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
