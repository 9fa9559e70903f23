"""`onward key`."""

from __future__ import annotations

import argparse

from onward.cli.output import say
from onward.store.sealing import new_key


def main(options: argparse.Namespace) -> int:
    say(new_key())
    return 0
