"""`onward key`."""

from __future__ import annotations

import argparse

from onward.cli.output import say
from onward.store.encryption import generate_key


def main(options: argparse.Namespace) -> int:
    say(generate_key())
    return 0
