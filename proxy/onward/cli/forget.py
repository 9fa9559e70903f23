"""`onward forget`."""

from __future__ import annotations

import argparse

from onward.cli.output import say, say_json
from onward.cli.stored import on_session
from onward.core.records import SessionIdentity
from onward.store.session_commands import require_single_history
from onward.store.sql_store import SqlStore


def main(options: argparse.Namespace) -> int:
    async def forget(store: SqlStore, identity: SessionIdentity) -> None:
        if not options.all:
            await require_single_history(store, identity, "Add --all to forget them all.")
        await store.forget(identity.key)
        if options.json:
            say_json({"id": identity.key, "forgotten": True})
        else:
            say(f"Session {identity.key} is forgotten, with its checkpoints, summaries and memories.")

    return on_session(options, forget)
