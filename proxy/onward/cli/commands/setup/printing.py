"""`onward setup AGENT`: prints the shell commands that put an agent behind `onward serve`, and changes nothing."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import shlex
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from onward.cli.output import ExitCode, echo, echo_json
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import no_proxy_variables
from onward.launchers.relays import Relay, current_launch_env, plan_relays
from onward.service.agents import describe_unknown_provider, go_around_onward, load_service_if_valid
from onward.service.probe import is_onward
from onward.settings import load_settings
from onward.upstream.address import MAX_PORT
from onward.upstream.network import leads_to_listener

_POWERSHELL_QUOTE = re.compile("['\u2018-\u201b]")  # PowerShell takes curly quotes for single quotes too.
_POWERSHELL_BARE_WORD = re.compile(r"-{0,2}\w[\w-]*")


@dataclass(frozen=True, slots=True)
class _ShellCommand:
    """A command for the user to run, with the variables to set and the files to write before it."""

    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)


def print_setup(options: argparse.Namespace) -> int:
    """Print the shell commands that start Onward, and then an agent behind it."""
    launcher = LAUNCHERS[options.agent]
    launch_env = current_launch_env([])
    settings = load_settings(vars(options), os.environ)
    relays = plan_relays(launcher, launch_env, settings, options.upstream, go_around_onward)
    is_port_chosen = bool(options.port or os.environ.get("ONWARD_PORT"))
    ports = itertools.count(settings.port) if is_port_chosen else _find_free_ports(settings.port)
    relays_by_port = dict(zip(ports, relays, strict=False))
    for port, relay in relays_by_port.items():
        if is_onward(relay.address) or leads_to_listener(relay.address, "127.0.0.1", port):
            raise SettingError(describe_unknown_provider(launcher.command, relay.address))
    base_urls = {
        relay.name: f"http://127.0.0.1:{port}{relay.address.base_url_suffix}" for port, relay in relays_by_port.items()
    }
    launch = launcher.plan_launch(launch_env, base_urls, platformdirs.user_config_path("onward"))
    variables = {**no_proxy_variables(launcher.read_variables(launch_env)), **launch.environment}

    default_shell = "powershell" if sys.platform == "win32" else "sh"
    shell = options.shell or default_shell
    render = SHELL_RENDERERS[shell]
    serve_lines = []
    for port, relay in relays_by_port.items():
        serve_lines += render(_serve_command(relay, port, options.policy))
    agent_lines = render(_ShellCommand([launcher.command, *launch.arguments], variables, launch.files))
    if options.json:
        echo_json({"serve": serve_lines, "agent": agent_lines})
        return ExitCode.OK

    [other_shell] = SHELL_RENDERERS.keys() - {shell}
    if launcher.can_write_settings:
        echo(f"# For a lasting set-up: onward service install, then onward setup {launcher.command} --write")
    echo(f"# For another shell: --shell {other_shell}")
    echo("# Start Onward, each in a terminal of its own:" if len(relays_by_port) > 1 else "# Start Onward:")
    echo("\n".join([*serve_lines, "", f"# Then start {launcher.command}:", *agent_lines]))
    return ExitCode.OK


def _find_free_ports(first: int) -> Iterator[int]:
    """Yield the ports from `first` on that neither the service nor any running program has taken."""
    service = load_service_if_valid()
    for port in range(first, MAX_PORT + 1):
        if service and port == service.settings.port:
            continue
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


def _serve_command(relay: Relay, port: int, policy_flag: str | None) -> _ShellCommand:
    words = ["onward", "serve", "--upstream", relay.address.url("", ""), "--port", str(port)]
    if policy_flag:
        words += ["--policy", policy_flag]
    if relay.settings.aws_sign:
        words += ["--aws-sign", "on"]
    if relay.is_login:  # A subscription's token is renewed every few hours, so it cannot identify a scope.
        return _ShellCommand(words, {"ONWARD_SCOPE": "shared"})
    return _ShellCommand(words)


def _render_sh(command: _ShellCommand) -> list[str]:
    folders = {file.parent for file in command.files}
    lines = [shlex.join(["mkdir", "-p", str(folder)]) for folder in folders]
    for file, text in command.files.items():
        lines.append(f"cat > {shlex.quote(str(file))} <<'END'\n{text.rstrip()}\nEND")
    assignments = [f"{name}={shlex.quote(value)}" for name, value in command.variables.items()]
    lines.append(" ".join([*assignments, shlex.join(command.words)]))
    return lines


def _render_powershell(command: _ShellCommand) -> list[str]:
    lines = []
    for file, text in command.files.items():
        lines.append(f"$null = New-Item -Force {_quote_powershell(str(file))} -Value {_quote_powershell(text)}")
    for name, value in command.variables.items():
        lines.append(f"$env:{name} = {_quote_powershell(value)}")
    words = [word if _POWERSHELL_BARE_WORD.fullmatch(word) else _quote_powershell(word) for word in command.words]
    lines.append(" ".join(words))
    return lines


def _quote_powershell(text: str) -> str:
    doubled = _POWERSHELL_QUOTE.sub(r"\g<0>\g<0>", text)
    return f"'{doubled}'"


SHELL_RENDERERS: dict[str, Callable[[_ShellCommand], list[str]]] = {"sh": _render_sh, "powershell": _render_powershell}
