"""`onward export`."""

from __future__ import annotations

import argparse

from onward.cli.figures import when
from onward.cli.output import Failure, say, say_json
from onward.cli.stored import on_session
from onward.store import catalogue
from onward.store.records import Identity
from onward.store.store import Store


def main(options: argparse.Namespace) -> int:
    async def export(store: Store, identity: Identity) -> None:
        checkpoint = await catalogue.latest_handoff(store, identity)
        if checkpoint is None:
            raise Failure(f"That session has no handoff yet. `onward compact {identity.key}` asks for one.")
        if options.json:
            say_json(checkpoint)
            return
        say(f"# Handoff of session {identity.key}\n")
        say(f"Made on {when(checkpoint['created'])}, in place of the first {checkpoint['folded_messages']:,} messages.")
        say("Later messages are not in it.")
        for part in checkpoint["handoff"]["parts"]:
            say(f"\n{part['text']}")

    return on_session(options, export)
