"""`onward compact`."""

from __future__ import annotations

import argparse

from onward.cli.output import say, say_json
from onward.cli.stored import on_session
from onward.core.records import SessionIdentity
from onward.engine.intake import MAX_FOCUS_CHARACTERS
from onward.errors import SettingError
from onward.store.session_commands import request_compaction
from onward.store.sql_store import SqlStore


def main(options: argparse.Namespace) -> int:
    if len(options.focus) > MAX_FOCUS_CHARACTERS:
        raise SettingError(f"--focus must be at most {MAX_FOCUS_CHARACTERS} characters.")

    async def compact(store: SqlStore, identity: SessionIdentity) -> None:
        await request_compaction(store, identity, options.focus)
        if options.json:
            say_json({"id": identity.key, "compact_requested": True})
        else:
            say(f"Session {identity.key} will be compacted at its next call.")

    return on_session(options, compact)
