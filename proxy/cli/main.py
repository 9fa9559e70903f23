"""The command line's grammar. Each command is imported only when it runs, to keep start-up short."""

from __future__ import annotations

import argparse
import os
import sys

from proxy.settings import SettingError, load
from proxy.store.database import NewerSchema


def _serve(options: argparse.Namespace) -> int:
    from proxy.cli.serve import serve

    return serve(load(vars(options), os.environ))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="onward", description="Keeps an unchanged agent inside its context window.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    serve = commands.add_parser("serve", help="run the proxy")
    for flag in ("upstream", "anthropic-upstream", "host", "port", "workers", "store", "context-window"):
        serve.add_argument(f"--{flag}")
    for flag in ("max-context", "summary", "tokenizer", "log-format", "config"):
        serve.add_argument(f"--{flag}")
    serve.add_argument("--shadow", action="store_true", default=None)
    serve.set_defaults(command=_serve)
    return parser


def main() -> int:
    options = _parser().parse_args()
    try:
        return int(options.command(options))
    except (SettingError, NewerSchema) as error:
        print(f"onward: {error}", file=sys.stderr)
        return 2
