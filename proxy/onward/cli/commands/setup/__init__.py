"""`onward setup`: points an agent at a proxy that stays up, by printing commands or by editing the agent's settings."""

from __future__ import annotations

import argparse

from onward.cli.commands.setup.printing import print_setup
from onward.cli.commands.setup.writing import undo_setup, write_setup
from onward.errors import SettingError
from onward.service.agents import WRITABLE_AGENTS


def set_up(options: argparse.Namespace) -> int:
    """Run the form of the command that the flags choose."""
    if not (options.write or options.undo):
        return print_setup(options)
    if options.agent not in WRITABLE_AGENTS:
        raise SettingError(
            f"Onward edits the settings of {' and '.join(WRITABLE_AGENTS)} only. "
            f"`onward setup {options.agent}` prints what to set, and `onward run {options.agent}` needs no set-up."
        )
    if options.undo:
        return undo_setup(options)
    return write_setup(options)
