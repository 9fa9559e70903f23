"""`onward forget`."""

from __future__ import annotations

import argparse

from onward.cli.output import say, say_json
from onward.cli.stored import on_session
from onward.store.orders import check_single
from onward.store.records import Identity
from onward.store.store import Store


def main(options: argparse.Namespace) -> int:
    async def forget(store: Store, identity: Identity) -> None:
        if not options.all:
            await check_single(store, identity, "Add --all to forget them all.")
        await store.forget(identity.key)
        if options.json:
            say_json({"id": identity.key, "forgotten": True})
        else:
            say(f"Session {identity.key} is forgotten, with its checkpoints, summaries and memories.")

    return on_session(options, forget)
