"""`onward status`: one short line about a session.

An agent's status line runs this command often, so it imports little and makes a single query.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import queue
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from onward.cli.output import ExitCode, echo, echo_json
from onward.cli.wording import describe_actions, describe_sent, round_tokens
from onward.compaction.checkpoint import Action
from onward.errors import StoreError
from onward.json_codec import get_str, try_decode_json
from onward.service.paths import service_settings_path
from onward.settings import Settings, load_settings
from onward.store.backends.base import Row
from onward.store.backends.factory import is_postgres
from onward.store.backends.sqlite import query_file
from onward.store.liveness import is_unserved
from onward.store.models import IN_MEMORY, MAIN_ROLE, Event, decode_record
from onward.store.stats import SessionStats

STDIN_TIMEOUT_SECONDS = 0.2  # The time that a status line's JSON gets to arrive.
MAX_STDIN_BYTES = 1 << 20

_SELECT_LAST_CALL = (
    "SELECT s.session, c.last_call, "
    "(SELECT count(*) FROM onward_checkpoints k WHERE k.session = s.session) AS checkpoints "
    "FROM onward_sessions s JOIN onward_conversations c ON c.session = s.session WHERE c.last_call IS NOT NULL"
)
_MAIN_AND_LATEST_FIRST = f"ORDER BY c.role = '{MAIN_ROLE}' DESC, c.updated DESC LIMIT 1"
# Only the few events that may record a prune or a compaction are fetched, since decoding every event would be slow.
_JOIN_POSSIBLE_ACTIONS = "LEFT JOIN onward_events e ON e.session = latest.session AND (e.data LIKE ? OR e.data LIKE ?)"
_ACTION_PATTERNS = (f"%{Action.PRUNE}%", f"%{Action.COMPACT}%")


class _SessionStatus(NamedTuple):
    key: str
    last_call: Event
    checkpoint_count: int
    prunes: int
    compactions: int


def print_status(options: argparse.Namespace) -> int:
    """Print the status of the session that the arguments or standard input name, or else of the latest session."""
    key_or_name = options.id or _read_session_name_from_stdin()
    settings = load_settings(vars(options), os.environ)
    outage = _describe_outage(settings)
    status = asyncio.run(_load_status(settings, key_or_name))
    if options.json:
        echo_json(_to_json(status) | {"proxy_down": bool(outage)})
    elif outage and status:
        echo(f"onward {status.last_call.policy}: {outage}; the last call {_describe_last_call(status)}")
    elif outage:
        echo(f"onward: {outage}; no calls yet")
    elif settings.store == IN_MEMORY:
        echo("onward: the store is in memory, so only the inspector can show its sessions")
    elif status:
        echo(f"onward {status.last_call.policy}: {_describe_last_call(status)}")
    else:
        echo("onward: no calls yet")
    return ExitCode.OK


def _describe_outage(settings: Settings) -> str:
    """Say that the proxy is down, or return an empty string if it is up or if that cannot be told."""
    if settings.file == service_settings_path():
        from onward.service.probe import PortState, probe_service  # It is slow to import.

        state = probe_service(load_settings({"config": settings.file}, {}))  # The service does not get ONWARD_PORT.
        return "" if state is PortState.SERVICE else f"the service is {state.value}"
    if settings.store != IN_MEMORY and not is_postgres(settings.store) and is_unserved(settings.store):
        return "the proxy is not running"
    return ""


def _read_session_name_from_stdin() -> str:
    """Return the `session_id` of the JSON that Claude Code gives a status line, or an empty string.

    Any other input may never end, so it is read in a worker thread that the command does not wait for.
    """
    if not sys.stdin or sys.stdin.isatty():
        return ""
    received = queue.SimpleQueue[bytes]()
    descriptor = sys.stdin.fileno()
    threading.Thread(target=lambda: received.put(os.read(descriptor, MAX_STDIN_BYTES)), daemon=True).start()
    try:
        return get_str(try_decode_json(received.get(timeout=STDIN_TIMEOUT_SECONDS)), "session_id")
    except queue.Empty:
        return ""


async def _load_status(settings: Settings, key_or_name: str) -> _SessionStatus | None:
    if key_or_name:
        latest = f"{_SELECT_LAST_CALL} AND (s.name = ? OR s.session = ?) {_MAIN_AND_LATEST_FIRST}"
        names = [key_or_name, key_or_name]
    else:
        latest = f"{_SELECT_LAST_CALL} {_MAIN_AND_LATEST_FIRST}"
        names = []
    query = f"SELECT latest.*, e.data FROM ({latest}) latest {_JOIN_POSSIBLE_ACTIONS}"
    rows = await _query_store(settings, query, *names, *_ACTION_PATTERNS)
    if not rows:
        return None
    key, stored_call, checkpoint_count, _ = rows[0]
    stats = SessionStats()
    try:
        last_call = decode_record(stored_call, Event)
        for *_, stored_event in rows:
            if stored_event is not None:
                stats.add(decode_record(stored_event, Event))
    except ValueError:
        raise StoreError("a stored call is damaged") from None
    return _SessionStatus(key, last_call, checkpoint_count, stats.prunes, stats.compactions)


async def _query_store(settings: Settings, query: str, *values: str) -> Sequence[Row]:
    if not is_postgres(settings.store):
        # Opening a file as a store would check all of it for damage, which takes too long.
        return await query_file(Path(settings.store).expanduser(), query, *values)
    from onward.cli.store_access import open_existing_store  # It is slow to import.

    async with open_existing_store(settings) as store:
        return await store.fetch(query, *values)


def _to_json(status: _SessionStatus | None) -> dict[str, object]:
    if status is None:
        return {"id": None}
    call = status.last_call
    return {
        "id": status.key,
        "policy": call.policy,
        "view_tokens": call.view_tokens,
        "history_tokens": call.history_tokens,
        "budget": call.budget,
        "checkpoints": status.checkpoint_count,
        "prunes": status.prunes,
        "compactions": status.compactions,
    }


def _describe_last_call(status: _SessionStatus) -> str:
    call = status.last_call
    sizes = describe_sent(call.view_tokens, call.history_tokens, is_hypothetical=call.shadow)
    if call.budget:
        sizes += f" (limit {round_tokens(call.budget)})"
    parts = [sizes]
    if status.prunes or status.compactions:
        parts.append(describe_actions(status.prunes, status.compactions))
    if call.has_failed:
        parts.append("the last call failed")
    return ", ".join(parts)
