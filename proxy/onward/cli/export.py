"""`onward export`."""

from __future__ import annotations

import argparse

from onward.cli.output import Failure, say, say_json
from onward.cli.stored import on_session
from onward.store import catalogue
from onward.store.export import markdown
from onward.store.records import Identity
from onward.store.store import Store


def main(options: argparse.Namespace) -> int:
    async def export(store: Store, identity: Identity) -> None:
        checkpoint = await catalogue.latest_handoff(store, identity)
        if checkpoint is None:
            raise Failure(f"That session has no handoff yet. `onward compact {identity.key}` asks for one.")
        if options.json:
            say_json(checkpoint)
        else:
            say(markdown(identity.key, checkpoint))

    return on_session(options, export)
