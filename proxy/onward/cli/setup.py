"""`onward setup`: the lines that put an agent behind `onward serve`. It changes nothing."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from onward.cli.output import say, say_json
from onward.launchers import LAUNCHERS
from onward.launchers.base import no_proxy_variables
from onward.launchers.relays import Relay, current_launch_env, plan_relays
from onward.settings import load_settings


def main(options: argparse.Namespace) -> int:
    launcher, around, settings = (
        LAUNCHERS[options.agent],
        current_launch_env([]),
        load_settings(vars(options), os.environ),
    )
    ports = dict(enumerate(plan_relays(launcher, around, settings), settings.port))
    urls = {relay.name: f"http://127.0.0.1:{port}{relay.address.base_url_suffix}" for port, relay in ports.items()}
    folder = platformdirs.user_config_path("onward")
    launch = launcher.plan_launch(around, urls, folder)
    variables = no_proxy_variables(launcher.read_variables(around)) | {**launch.environment}
    write = (
        _powershell if (options.shell or ("powershell" if sys.platform == "win32" else "sh")) == "powershell" else _sh
    )
    serve = [line for port, relay in ports.items() for line in write(*_serve(relay, port), {})]
    start = write([launcher.command, *launch.arguments], variables, launch.files)
    if options.json:
        say_json({"serve": serve, "agent": start})
    else:
        other = "sh" if write is _powershell else "powershell"
        say(f"# For another shell: --shell {other}")
        say("\n".join([f"# Start Onward{', each in a terminal of its own' if len(ports) > 1 else ''}:", *serve]))
        say("\n".join(["", f"# Then start {launcher.command}:", *start]))
    return 0


def _serve(relay: Relay, port: int) -> tuple[list[str], dict[str, str]]:
    """A log-in's token changes, and is not meant for summary calls."""
    words = ["onward", "serve", "--upstream", relay.address.url("", ""), "--port", str(port)]
    words += ["--aws-sign", "on"] if relay.settings.aws_sign else []
    return ([*words, "--summary", "off"], {"ONWARD_SCOPE": "shared"}) if relay.is_login else (words, {})


def _sh(words: list[str], variables: Mapping[str, str], files: Mapping[Path, str]) -> list[str]:
    lines = [shlex.join(["mkdir", "-p", str(folder)]) for folder in {file.parent for file in files}]
    lines += [f"cat > {shlex.quote(str(file))} <<'END'\n{text.rstrip()}\nEND" for file, text in files.items()]
    return [
        *lines,
        " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(words)]),
    ]


def _powershell(words: list[str], variables: Mapping[str, str], files: Mapping[Path, str]) -> list[str]:
    def quoted(text: object) -> str:
        return "'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", str(text)))

    lines = [f"$null = New-Item -Force {quoted(file)} -Value {quoted(text)}" for file, text in files.items()]
    lines += [f"$env:{name} = {quoted(value)}" for name, value in variables.items()]
    return [*lines, " ".join(word if re.fullmatch(r"-{0,2}\w[\w-]*", word) else quoted(word) for word in words)]
