"""The commands that connect an agent to `onward serve` by hand: `setup` and `mcp`."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from onward.analysis.recall_channel import RECALL_TOOL
from onward.cli.output import ExitCode, echo, echo_json
from onward.errors import SettingError
from onward.launchers import LAUNCHERS
from onward.launchers.base import no_proxy_variables
from onward.launchers.relays import Relay, current_launch_env, plan_relays
from onward.settings import load_settings

RECALL_DESCRIPTION = (
    "Brings back something from earlier in this conversation that is no longer shown. "
    "The query is a few words to search for, or a reference such as @42 for that message whole."
)
RECALL_PLACEHOLDER = (
    "The Onward proxy answers this call. If you are reading this, the conversation does not pass through it."
)

_POWERSHELL_QUOTE = re.compile("['\u2018-\u201b]")  # PowerShell takes curly quotes for single quotes too.
_POWERSHELL_BARE_WORD = re.compile(r"-{0,2}\w[\w-]*")


@dataclass(frozen=True, slots=True)
class _ShellCommand:
    """A command for the user to run, with the variables to set and the files to write before it."""

    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)


def print_setup(options: argparse.Namespace) -> int:
    """Print the shell commands that start Onward, and then an agent behind it. This changes nothing."""
    launcher = LAUNCHERS[options.agent]
    launch_env = current_launch_env([])
    settings = load_settings(vars(options), os.environ)
    relays_by_port = dict(enumerate(plan_relays(launcher, launch_env, settings), settings.port))
    base_urls = {
        relay.name: f"http://127.0.0.1:{port}{relay.address.base_url_suffix}" for port, relay in relays_by_port.items()
    }
    launch = launcher.plan_launch(launch_env, base_urls, platformdirs.user_config_path("onward"))
    variables = {**no_proxy_variables(launcher.read_variables(launch_env)), **launch.environment}

    default_shell = "powershell" if sys.platform == "win32" else "sh"
    shell = options.shell or default_shell
    render = SHELL_RENDERERS[shell]
    serve_lines = [line for port, relay in relays_by_port.items() for line in render(_serve_command(relay, port))]
    agent_lines = render(_ShellCommand([launcher.command, *launch.arguments], variables, launch.files))
    if options.json:
        echo_json({"serve": serve_lines, "agent": agent_lines})
        return ExitCode.OK

    [other_shell] = SHELL_RENDERERS.keys() - {shell}
    echo(f"# For another shell: --shell {other_shell}")
    echo("# Start Onward, each in a terminal of its own:" if len(relays_by_port) > 1 else "# Start Onward:")
    echo("\n".join([*serve_lines, "", f"# Then start {launcher.command}:", *agent_lines]))
    return ExitCode.OK


def serve_mcp(options: argparse.Namespace) -> int:
    """Offer the recall tool over stdio, to an agent that has no shell.

    The tool itself finds nothing. The agent adds the tool call to its history, and the proxy then fills in the result.
    """
    try:
        from mcp.server import MCPServer
        from mcp.types import ToolAnnotations
    except ImportError:  # An `mcp` that is too old lacks these names, and the same command upgrades it.
        raise SettingError(
            "`onward mcp` needs the `mcp` extra. In Onward's folder, run: pip install '.[mcp]'"
        ) from None

    server = MCPServer("onward", log_level="WARNING")
    annotations = ToolAnnotations(read_only_hint=True)

    @server.tool(RECALL_TOOL, description=RECALL_DESCRIPTION, annotations=annotations, structured_output=False)
    def recall(query: str) -> str:
        return RECALL_PLACEHOLDER

    server.run("stdio")
    return ExitCode.OK


def _serve_command(relay: Relay, port: int) -> _ShellCommand:
    words = ["onward", "serve", "--upstream", relay.address.url("", ""), "--port", str(port)]
    if relay.settings.aws_sign:
        words += ["--aws-sign", "on"]
    if relay.is_login:
        # A subscription's token is not meant for summary calls. It also rotates, so it cannot identify a scope.
        return _ShellCommand([*words, "--summary", "off"], {"ONWARD_SCOPE": "shared"})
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
