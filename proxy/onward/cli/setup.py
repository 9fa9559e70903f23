"""`onward setup`: the lines that put an agent behind `onward serve`. It changes nothing."""

from __future__ import annotations

import argparse
import os
import shlex

import platformdirs

from onward.cli.output import say, say_json
from onward.launch import LAUNCHERS
from onward.launch.relays import Relay, relays, surroundings
from onward.settings import load


def main(options: argparse.Namespace) -> int:
    launcher, around, settings = LAUNCHERS[options.agent], surroundings([]), load(vars(options), os.environ)
    ports = dict(enumerate(relays(launcher, around, settings), settings.port))
    urls = {relay.name: f"http://127.0.0.1:{port}{relay.address.suffix}" for port, relay in ports.items()}
    folder = platformdirs.user_config_path("onward")
    launch = launcher.point(around, urls, folder)
    serve = [_serve(relay, port) for port, relay in ports.items()]
    start = [shlex.join(["mkdir", "-p", str(folder)])] if launch.files else []
    start += [f"cat > {shlex.quote(str(file))} <<'END'\n{text.rstrip()}\nEND" for file, text in launch.files.items()]
    variables = [f"{name}={shlex.quote(value)}" for name, value in launch.environment.items()]
    start.append(" ".join([*variables, shlex.join([launcher.command, *launch.arguments])]))
    if options.json:
        say_json({"serve": serve, "agent": start})
    else:
        say("\n".join([f"# Start Onward{', each in a terminal of its own' * (len(serve) > 1)}:", *serve]))
        say("\n".join(["", f"# Then start {launcher.command}:", *start]))
    return 0


def _serve(relay: Relay, port: int) -> str:
    """A log-in's token changes, and is not meant for summary calls."""
    url = relay.address.url("", "")
    words = ["onward", "serve", "--upstream", url, "--port", str(port)]
    return f"ONWARD_SCOPE=shared {shlex.join(words)} --summary off" if relay.is_login else shlex.join(words)
