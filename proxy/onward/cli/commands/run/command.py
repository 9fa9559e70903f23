"""The foreground process of `onward run`: starts the proxies' host, runs the command, and prints what happened.

Each upstream gets a proxy on a port of its own, so that no request can reach another upstream, whatever its path. The
proxies live as long as the command does, or as long as the work that the command leaves in the background.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import platformdirs

from onward.cli.commands.run.planning import RunPlan, plan_agent_run, plan_command_run
from onward.cli.commands.run.protocol import HostConfig, HostResult, receive_message, send_message
from onward.cli.output import CommandError, ExitCode, warn
from onward.cli.wording import SUBSCRIPTION_COSTS
from onward.core.records import SessionIdentity
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import LaunchPlan, no_proxy_variables
from onward.launchers.relays import current_launch_env
from onward.server.admin_token import load_admin_token
from onward.service.paths import service_settings_path
from onward.settings import MIB, Settings
from onward.store.models import AUTO_NAME_PREFIX, IN_MEMORY
from onward.upstream.address import Address
from onward.upstream.network import CERTIFICATE_VARIABLES, PROXY_VARIABLES

# With -P, no file in the working directory can take the place of a module.
HOST_COMMAND = (sys.executable, "-P", "-c", "from onward.cli.commands.run.host import main; main()")
SIGNAL_EXIT_BASE = 128  # As in a shell, the exit code after signal N is this plus N.
MAX_LOG_BYTES = 8 * MIB  # Past this size, the next run starts a new log and keeps one old log.
KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT")
FORWARDED_SIGNALS = (*KEYBOARD_SIGNALS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")  # Windows lacks some of these.

POLICY_DESCRIPTIONS = {
    "fit": "the history is shortened only to stay inside the context window",
    "save": "the history is also shortened when that lowers the cost",
}


def run(options: argparse.Namespace) -> int:
    """Run an agent or a command behind Onward, and return the command's own exit code."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise SettingError(
            f"Name an agent ({', '.join(LAUNCHERS)}), or `--` and any command. For example: onward run claude"
        )
    onward_arguments = sys.argv[1 : -len(command)]
    if command[0] in LAUNCHERS and onward_arguments[-1] != "--":
        plan = plan_agent_run(command, options)
    else:
        plan = plan_command_run(command, options)
    for proxy in plan.proxies:
        if isinstance(proxy, Address):
            warn(f"Using the Onward that is already running at {proxy.origin}, with that proxy's own settings.")
    if not plan.own_proxies:
        return _run_without_host(plan)

    settings = plan.settings
    log_path = Path(os.devnull) if settings.store == IN_MEMORY else _prepare_log_file()
    with contextlib.closing(_HostProcess(log_path, plan.variables)) as host:
        origin, launch = _start_proxies(host, plan)
        _announce(origin, settings)
        variables = no_proxy_variables(plan.variables)
        if options.store or (service_settings_path().exists() and not settings.store_key):
            variables["ONWARD_STORE"] = settings.store  # This lets `onward status` find the store from a status line.
        exit_code = _run_to_completion([plan.program, *launch.arguments], {**variables, **launch.environment})
        result: HostResult = host.request(None)

    log_note = "" if settings.store == IN_MEMORY else f" Log: {log_path}"
    _report(result, plan, settings, onward_arguments, log_note)
    return exit_code


def run_log_path() -> Path:
    """Return the file that the proxies of `onward run` log to, since the terminal belongs to the command."""
    return platformdirs.user_log_path("onward") / "run.log"


def _run_without_host(plan: RunPlan) -> int:
    """Run a command whose upstreams are all running proxies."""
    started_at = time.time()
    folder = Path(tempfile.mkdtemp(prefix="onward-"))
    launch = _write_launch(plan, [], folder)
    try:
        variables = {**no_proxy_variables(plan.variables), **launch.environment}
        return _run_to_completion([plan.program, *launch.arguments], variables)
    finally:
        if not (plan.agent and LAUNCHERS[plan.agent].has_background_work(current_launch_env([]), started_at, ())):
            shutil.rmtree(folder, ignore_errors=True)


def _prepare_log_file() -> Path:
    """Create or rotate the log, and return its path, or the null device if the log cannot be written."""
    path = run_log_path()
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.exists() and path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_suffix(".log.1"))
        path.touch(0o600)
    except OSError:
        return Path(os.devnull)
    return path


class _HostProcess:
    """The child process that runs `host.main`."""

    def __init__(self, log_path: Path, command_variables: Mapping[str, str]) -> None:
        self._log_path = log_path
        with log_path.open("ab") as log_file:
            self._process = subprocess.Popen(
                HOST_COMMAND,
                env=_build_host_environment(command_variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log_file,
                start_new_session=True,
                creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
            )
        assert self._process.stdin and self._process.stdout
        self._to_host = self._process.stdin
        self._from_host = self._process.stdout

    def send(self, message: object) -> None:
        """Send a message that has no reply."""
        send_message(self._to_host, message)

    def request(self, message: object) -> Any:
        """Send a message and return the reply. A reply that is an error is raised."""
        self.send(message)
        reply = receive_message(self._from_host)
        if reply is None:
            raise CommandError(f"The proxy ended unexpectedly. Log: {self._log_path}")
        if isinstance(reply, SettingError):
            raise reply
        return reply

    def close(self) -> None:
        """Close the pipes. The host then ends by itself, once its work is done."""
        for pipe in (self._to_host, self._from_host):
            with contextlib.suppress(OSError):
                pipe.close()


def _build_host_environment(command_variables: Mapping[str, str]) -> dict[str, str]:
    """Return this environment with the certificates, the HTTP proxy and the AWS profile that the command would use."""
    overrides = {}
    for name, value in command_variables.items():
        upper_name = name.upper()
        is_for_network = upper_name in (*CERTIFICATE_VARIABLES, *PROXY_VARIABLES) or upper_name.startswith("AWS_")
        if is_for_network and value != os.environ.get(name):
            overrides[upper_name] = value
    # An override replaces its variable in any letter case, since `https_proxy` would otherwise beat `HTTPS_PROXY`.
    inherited = {name: value for name, value in os.environ.items() if name.upper() not in overrides}
    return inherited | overrides


def _start_proxies(host: _HostProcess, plan: RunPlan) -> tuple[str, LaunchPlan]:
    """Start the proxies and write the launch's files. Return the first proxy's origin, and how to start the command."""
    folder = Path(tempfile.mkdtemp(prefix="onward-"))
    launch_env = current_launch_env([]) if plan.agent else None
    config = HostConfig([proxy.settings for proxy in plan.own_proxies], folder, plan.agent, launch_env)
    origins: list[str] = host.request(config)
    launch = _write_launch(plan, origins, folder)
    host.send(launch)
    return origins[0], launch


def _write_launch(plan: RunPlan, origins: list[str], folder: Path) -> LaunchPlan:
    """Plan how to start the command, and write the files which that takes."""
    launch = plan.plan_launch(plan.list_base_urls(origins), folder)
    for file, text in launch.files.items():
        file.write_text(text, "utf-8")
    return launch


def _announce(origin: str, settings: Settings) -> None:
    link = f"{origin}/onward/"
    if sys.stderr.isatty():  # The token is for a person's eyes, and a pipe or a file may be a log.
        link += f"#token={quote(load_admin_token(settings), safe='')}"
    warn(f"Policy {settings.policy}: {POLICY_DESCRIPTIONS[settings.policy]}. Inspector: {link}")


def _run_to_completion(command: list[str], variables: Mapping[str, str]) -> int:
    """Run the command and return its exit code, passing signals on to it.

    Onward outlasts every signal, since an agent may take Ctrl-C to mean only "stop this step".
    """
    child: subprocess.Popen[bytes] | None = None

    def forward_signal(signal_number: int, _: object) -> None:
        if child and not _terminal_has_signalled_child(signal_number):
            child.send_signal(signal_number)

    _handle_signals(forward_signal)
    program = shutil.which(command[0]) or command[0]  # On Windows, only this finds a .cmd file.
    try:
        child = subprocess.Popen([program, *command[1:]], env={**os.environ, **variables}, close_fds=False)
    except OSError as error:
        exit_code = ExitCode.NOT_FOUND if isinstance(error, FileNotFoundError) else ExitCode.NOT_EXECUTABLE
        raise CommandError(f"Cannot run {command[0]}: {error.strerror}.", exit_code) from None
    return_code = child.wait()
    if return_code < 0:  # This is how `subprocess` reports a signal.
        return SIGNAL_EXIT_BASE - return_code
    return return_code


def _handle_signals(handler: Callable[[int, object], None]) -> None:
    for name in FORWARDED_SIGNALS:
        signal_number = getattr(signal, name, None)
        if signal_number is None:
            continue
        if name == "SIGHUP" and signal.getsignal(signal_number) is signal.SIG_IGN:
            continue  # Under nohup, the command must inherit the ignored signal.
        signal.signal(signal_number, handler)


def _terminal_has_signalled_child(signal_number: int) -> bool:
    """Return whether the command has had this signal from the keyboard. A second Ctrl-C means more than the first."""
    if signal.Signals(signal_number).name not in KEYBOARD_SIGNALS:
        return False
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _report(result: HostResult, plan: RunPlan, settings: Settings, onward_arguments: list[str], log_note: str) -> None:
    """Print the run's last lines."""
    summary = result.summary
    if result.stays_up:
        warn(f"The proxy stays up until the agent's background sessions have ended.{log_note}")
    elif summary is None:
        warn(f"No model call went through Onward. {plan.no_calls_hint}{log_note}")
    if summary is None:
        return
    for note in summary.notes:
        warn(note)
    warn(summary.counts)
    if settings.shadow:
        warn("With --shadow, every request was sent unchanged. The counts show what Onward would have done.")
    if summary.costs:
        warn(summary.costs)
        if plan.uses_subscription:
            warn(SUBSCRIPTION_COSTS)
    if plan.agent:
        resume_command = _build_resume_command(onward_arguments, plan.agent, summary.main_session)
        warn(f"Without Onward, {plan.agent} would send the full history. To resume with Onward: {resume_command}")
    warn(f"Session: {summary.main_session.key}.{log_note}")


def _build_resume_command(onward_arguments: list[str], agent: str, session: SessionIdentity) -> str:
    words = ["onward", *onward_arguments, agent]
    for word in LAUNCHERS[agent].resume_arguments.split():
        if word == "{}" and session.name.startswith(AUTO_NAME_PREFIX):
            continue  # Onward made this name up, so the agent would not know it.
        words.append(word.format(session.name))
    return shlex.join(words)
