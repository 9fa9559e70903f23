"""`onward status`: one short line about a session. An agent's status line runs it often, so it does little."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
import os
import queue
import sqlite3
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onward.cli.output import counted, say, say_json
from onward.settings import Settings, load_settings
from onward.store.models import IN_MEMORY

INPUT_SECONDS = 0.2  # that a status line's JSON gets to arrive
_LATEST = (
    "SELECT s.session, c.last_call, (SELECT count(*) FROM onward_checkpoints k WHERE k.session = s.session) "
    "FROM onward_sessions s JOIN onward_conversations c ON c.session = s.session "
    "WHERE c.last_call IS NOT NULL AND {} ORDER BY c.role = 'main' DESC, c.updated DESC LIMIT 1"
)


def main(options: argparse.Namespace) -> int:
    name, settings = options.id or _named_on_input(), load_settings(vars(options), os.environ)
    if settings.store == IN_MEMORY and not options.json:
        say("onward: the store is in memory; see the inspector")
        return 0
    query = _LATEST.format("(s.name = ? OR s.session = ?)" if name else "1 = 1")
    rows = _rows(settings, query, *([name, name] if name else []))
    if not rows:
        say_json({"id": None}) if options.json else say("onward: no calls yet")
        return 0
    [(key, data, checkpoints)] = rows
    call = json.loads(data)
    figures = {name: call.get(name, 0) for name in ("view_tokens", "history_tokens", "budget")}
    if options.json:
        say_json({"id": key, "policy": call.get("policy", ""), **figures, "checkpoints": checkpoints})
        return 0
    view, history, budget = (f"{round(each / 1000):,}k" for each in figures.values())
    said = [f"{view} of {history} in view" if view != history else f"{view} in view"]
    said += [f"limit {budget}"] if figures["budget"] else []
    said += [counted(checkpoints, "checkpoint")] if checkpoints else []
    said += [] if call.get("outcome") in ("ok", "disconnected") else ["the last call failed"]
    say(f"onward {call.get('policy', '')}: {', '.join(said)}")
    return 0


def _named_on_input() -> str:
    """The `session_id` of the JSON that Claude Code gives a status line. Any other input may never end."""
    if not sys.stdin or sys.stdin.isatty():
        return ""
    heard = queue.SimpleQueue[bytes]()
    threading.Thread(target=lambda: heard.put(os.read(0, 1 << 20)), daemon=True).start()
    with contextlib.suppress(queue.Empty, ValueError, LookupError, TypeError):
        return str(json.loads(heard.get(timeout=INPUT_SECONDS))["session_id"])
    return ""


def _rows(settings: Settings, query: str, *values: str) -> Sequence[Any]:
    """A file is not opened as a store, which would check all of it."""
    if "://" in settings.store:
        return asyncio.run(_from_server(settings, query, values))
    uri = f"{Path(settings.store).expanduser().absolute().as_uri()}?mode=ro"
    with contextlib.suppress(sqlite3.DatabaseError), contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
        return database.execute(query, values).fetchall()
    return []


async def _from_server(settings: Settings, query: str, values: Sequence[str]) -> Sequence[Any]:
    from onward.cli.stored import opened

    async with opened(settings) as store:
        return await store.fetch(query, *values)
