"""`onward compact`."""

from __future__ import annotations

import argparse

from onward.cli.output import say, say_json
from onward.cli.stored import on_session
from onward.engine.intake import FOCUS_CHARACTERS
from onward.errors import SettingError
from onward.store.orders import ask_to_compact
from onward.store.records import Identity
from onward.store.store import Store


def main(options: argparse.Namespace) -> int:
    if len(options.focus) > FOCUS_CHARACTERS:
        raise SettingError(f"--focus must be at most {FOCUS_CHARACTERS} characters.")

    async def compact(store: Store, identity: Identity) -> None:
        await ask_to_compact(store, identity, options.focus)
        if options.json:
            say_json({"id": identity.key, "compact_requested": True})
        else:
            say(f"Session {identity.key} will be compacted at its next call.")

    return on_session(options, compact)
