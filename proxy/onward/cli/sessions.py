"""`onward sessions`."""

from __future__ import annotations

import argparse
import asyncio
import os
from typing import Any

from onward.cli.figures import state_of, when
from onward.cli.output import remark, say, say_json, say_table
from onward.cli.stored import opened
from onward.errors import SettingError
from onward.settings import Settings, load_settings
from onward.store.queries.listing import SessionFilter, browse_sessions
from onward.store.user_messages import SessionTitles

TITLE_CHARACTERS = 60
MOST = 1_000_000
COLUMNS = {
    "ID": "id",
    "Name": "name",
    "Agent": "agent",
    "Model": "model",
    ">Calls": "calls",
    ">History": "history_tokens",
    ">View": "view_tokens",
    ">Window": "window",
}


def main(options: argparse.Namespace) -> int:
    if not 1 <= options.limit <= MOST:
        raise SettingError(f"--limit must be from 1 to {MOST}.")
    page = asyncio.run(_page(load_settings(vars(options), os.environ), options.limit, options.search or ""))
    sessions = page["sessions"]
    if options.json:
        say_json({"sessions": sessions})
    elif sessions:
        rows = [
            [
                *(each[key] for key in COLUMNS.values()),
                when(each["updated"]),
                state_of(each),
                (each["title"] or "")[:TITLE_CHARACTERS],
            ]
            for each in sessions
        ]
        say_table([*COLUMNS, "Last active", "State", "Task"], rows)
    elif options.search:
        say("No stored session has those words. Only the inspector searches sessions that were never compacted.")
    else:
        say("No sessions yet. One appears with the first model call that goes through Onward.")
    if page["next"]:
        remark("there are more; raise --limit to see them.")
    return 0


async def _page(settings: Settings, limit: int, query: str) -> Any:
    async with opened(settings) as store:
        return await browse_sessions(
            store, SessionTitles(store), SessionFilter(limit, None, query.strip(), settings.summary_timeout)
        )
