"""`onward export`."""

from __future__ import annotations

import argparse

from onward.cli.output import Failure, say, say_json
from onward.cli.stored import on_session
from onward.core.records import SessionIdentity
from onward.store.queries.checkpoints import find_latest_handoff, handoff_to_markdown
from onward.store.sql_store import SqlStore


def main(options: argparse.Namespace) -> int:
    async def export(store: SqlStore, identity: SessionIdentity) -> None:
        checkpoint = await find_latest_handoff(store, identity)
        if checkpoint is None:
            raise Failure(f"That session has no handoff yet. `onward compact {identity.key}` asks for one.")
        if options.json:
            say_json(checkpoint)
        else:
            say(handoff_to_markdown(identity.key, checkpoint))

    return on_session(options, export)
