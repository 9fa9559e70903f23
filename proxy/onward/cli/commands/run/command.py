"""The foreground process of `onward run`: starts the proxies' host, runs the command, and prints what happened.

Each upstream gets a proxy on a port of its own, so that no request can reach another upstream, whatever its path. The
proxies live as long as the command does, or as long as the work that the command leaves in the background.
"""

from __future__ import annotations

import argparse
import contextlib
import os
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
from typing import Any, NamedTuple
from urllib.parse import quote

import platformdirs

from onward.cli.commands.run.protocol import HostConfig, HostResult, receive_message, send_message
from onward.cli.output import CommandError, ExitCode, warn
from onward.cli.providers import (
    BEDROCK_URL_VARIABLE,
    OLLAMA_HOST_VARIABLE,
    find_routes,
    is_ollama_host,
    serves_aws_sdks,
)
from onward.cli.wording import SUBSCRIPTION_COSTS, SUMMARIES_OFF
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

# With -P, no file in the working directory can take the place of a module.
HOST_COMMAND = (sys.executable, "-P", "-c", "from onward.cli.commands.run.host import main; main()")
SIGNAL_EXIT_BASE = 128  # As in a shell, the exit code after signal N is this plus N.
MAX_LOG_BYTES = 8 * MIB  # Past this size, the next run starts a new log and keeps one old log.
KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT")
FORWARDED_SIGNALS = (*KEYBOARD_SIGNALS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")  # Windows lacks some of these.

NO_UPSTREAM_MESSAGE = """No upstream is set, and Onward never guesses where to send an API key. Name your provider:
  onward run --upstream openai -- COMMAND               (or another short name, or a base URL)
  onward run --anthropic-upstream anthropic -- COMMAND
or set OPENAI_BASE_URL or ANTHROPIC_BASE_URL."""
NO_SUMMARIES_MESSAGE = (
    f"Onward makes no summary calls with a subscription's log-in token. {SUMMARIES_OFF} "
    "Set ONWARD_SUMMARY_API_KEY to write summaries with a separate API key."
)
SUBSCRIPTION_GAINS = {
    "fit": (
        "With a subscription, Onward lets the session continue past the context window. "
        "Add --policy save to send fewer tokens against your plan's usage limits."
    ),
    "save": (
        "With a subscription, Onward lets the session continue past the context window, "
        "and each prune or compaction means fewer tokens sent against your plan's usage limits."
    ),
}
POLICY_DESCRIPTIONS = {
    "fit": "the history is shortened only to stay inside the context window",
    "save": "the history is also shortened when that lowers the cost",
}


class _ProxySpec(NamedTuple):
    """One proxy to start, and the path that follows its origin in the command's base URL."""

    settings: Settings
    base_path: str


@dataclass(frozen=True, slots=True)
class _RunPlan:
    """How to put one command behind its proxies.

    Attributes:
        agent: The command's key in `LAUNCHERS`, or None if it is not run as a known agent.
        plan_launch: A function from the proxies' base URLs, and a folder for files, to the way to start the command.
        no_calls_hint: Advice for when no model call comes through.
        variables: The environment as the command will see it, with the variables from its own settings files.
        uses_subscription: Whether the agent calls an upstream with a subscription's log-in token.
    """

    program: str
    agent: str | None
    proxies: Sequence[_ProxySpec]
    plan_launch: Callable[[list[str], Path], LaunchPlan]
    no_calls_hint: str
    variables: Mapping[str, str]
    uses_subscription: bool = False


def run(options: argparse.Namespace) -> int:
    """Run an agent or a command behind Onward, and return the command's own exit code."""
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise SettingError(
            f"Name an agent ({', '.join(LAUNCHERS)}), or `--` and any command. For example: onward run claude"
        )
    settings = _load_run_settings(options)
    onward_arguments = sys.argv[1 : -len(command)]
    if command[0] in LAUNCHERS and onward_arguments[-1] != "--":
        plan = _plan_agent_run(command, settings, options.anthropic_upstream or options.upstream)
    else:
        plan = _plan_command_run(command, settings)

    log_path = Path(os.devnull) if settings.store == IN_MEMORY else _prepare_log_file()
    with contextlib.closing(_HostProcess(log_path, plan.variables)) as host:
        origin, launch = _start_proxies(host, plan)
        _announce(origin, settings)
        variables = no_proxy_variables(plan.variables)
        if options.store:
            variables["ONWARD_STORE"] = settings.store  # This lets `onward status` find the store from a status line.
        exit_code = _run_to_completion([plan.program, *launch.arguments], {**variables, **launch.environment})
        result: HostResult = host.request(None)

    log_note = "" if settings.store == IN_MEMORY else f" Log: {log_path}"
    _report(result, plan, settings, onward_arguments, log_note)
    return exit_code


def run_log_path() -> Path:
    """Return the file that the proxies of `onward run` log to, since the terminal belongs to the command."""
    return platformdirs.user_log_path("onward") / "run.log"


def _load_run_settings(options: argparse.Namespace) -> Settings:
    # The scope is shared because a log-in's token rotates, and the proxy serves only one user.
    settings = replace(load_settings(vars(options), os.environ), host="127.0.0.1", port=0, scope="shared")
    if warning := store_warning(settings):
        warn(warning)
    if settings.store == IN_MEMORY:
        # Both processes need the admin token, and there is no file beside the store to share it through.
        return replace(settings, admin_token=load_admin_token(settings))
    return settings


def _plan_agent_run(command: list[str], settings: Settings, upstream_flag: str | None) -> _RunPlan:
    """Plan the run of a known agent, whose launcher finds its upstreams and points it at the proxies."""
    agent, *arguments = command
    launcher = LAUNCHERS[agent]
    launch_env = current_launch_env(arguments)
    relays = plan_relays(launcher, launch_env, settings, upstream_flag)
    uses_subscription = any(relay.is_login for relay in relays)
    if uses_subscription and not settings.shadow:
        warn(SUBSCRIPTION_GAINS[settings.policy])
    if settings.summary and not all(relay.settings.summary for relay in relays):
        warn(NO_SUMMARIES_MESSAGE)

    def plan_launch(base_urls: list[str], folder: Path) -> LaunchPlan:
        urls_by_name = {relay.name: url for relay, url in zip(relays, base_urls, strict=True)}
        return launcher.plan_launch(launch_env, urls_by_name, folder)

    addresses = ", ".join(str(relay.address) for relay in relays)
    return _RunPlan(
        program=agent,
        agent=agent,
        proxies=[_specify_proxy(relay.settings, relay.address.base_url_suffix) for relay in relays],
        plan_launch=plan_launch,
        no_calls_hint=f"Onward was waiting for calls to {addresses}.",
        variables=launcher.read_variables(launch_env),
        uses_subscription=uses_subscription,
    )


def _plan_command_run(command: list[str], settings: Settings) -> _RunPlan:
    """Plan the run of any other command, which gets only the base URL variables of the providers' SDKs."""
    program, *arguments = command
    routes = find_routes(settings, os.environ)
    if not routes:
        raise SettingError(NO_UPSTREAM_MESSAGE)

    def plan_launch(base_urls: list[str], folder: Path) -> LaunchPlan:
        variables = {}
        for route, url in zip(routes, base_urls, strict=True):
            variables.update(dict.fromkeys(route.provider.url_variables, url))
            if is_ollama_host(route.address, os.environ):
                variables[OLLAMA_HOST_VARIABLE] = url.removesuffix(route.base_url_suffix)
            if serves_aws_sdks(route, os.environ):
                variables[BEDROCK_URL_VARIABLE] = url.removesuffix(route.base_url_suffix)
        return LaunchPlan(arguments, variables)

    variable_names = [name for route in routes for name in route.provider.url_variables]
    return _RunPlan(
        program=program,
        agent=None,
        proxies=[_specify_proxy(route.settings, route.base_url_suffix) for route in routes],
        plan_launch=plan_launch,
        no_calls_hint=f"Check that {program} reads its base URL from {' or '.join(variable_names)}.",
        variables=os.environ,
    )


def _specify_proxy(settings: Settings, base_url_suffix: str) -> _ProxySpec:
    """Describe one proxy. If it holds an API key, it gets an access token that only the command's base URL carries."""
    if settings.access_token or not holds_upstream_key(settings):
        return _ProxySpec(settings, base_url_suffix)
    token = secrets.token_hex(TOKEN_BYTES)
    return _ProxySpec(replace(settings, access_token=token), token_path_prefix(token) + base_url_suffix)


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


def _start_proxies(host: _HostProcess, plan: _RunPlan) -> tuple[str, LaunchPlan]:
    """Start the proxies and write the launch's files. Return the first proxy's origin, and how to start the command."""
    folder = Path(tempfile.mkdtemp(prefix="onward-"))
    launch_env = current_launch_env([]) if plan.agent else None
    config = HostConfig([proxy.settings for proxy in plan.proxies], folder, plan.agent, launch_env)
    origins: list[str] = host.request(config)
    base_urls = [origin + proxy.base_path for origin, proxy in zip(origins, plan.proxies, strict=True)]
    launch = plan.plan_launch(base_urls, folder)
    for file, text in launch.files.items():
        file.write_text(text, "utf-8")
    host.send(launch)
    return origins[0], launch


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


def _report(result: HostResult, plan: _RunPlan, settings: Settings, onward_arguments: list[str], log_note: str) -> None:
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
