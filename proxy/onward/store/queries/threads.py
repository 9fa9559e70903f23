"""The conversations within a session, and its calls that have not ended. The keys of the dicts are a public format."""

from __future__ import annotations

from typing import Any

from onward.core.records import SessionIdentity
from onward.store.models import MAIN_ROLE, Event, EventKind, shown
from onward.store.sql_store import SqlStore

MOST = 1000
# A client that compacts itself begins a new main conversation, so the latest counts. An unknown agent does not mark
# its side calls and sub-agents, so there it is the largest, of those that have been used in the session's last minutes.
_RECENT = "c.updated + 600 > (SELECT max(updated) FROM onward_conversations r WHERE r.session = c.session)"
MAIN_FIRST = (
    f"ORDER BY c.role = '{MAIN_ROLE}' DESC, CASE WHEN c.agent = '' AND {_RECENT} THEN c.tokens ELSE 0 END DESC, "
    "c.updated DESC"
)


async def list_threads(store: SqlStore, identity: SessionIdentity) -> list[dict[str, Any]]:
    """The main one first. Calls that were stored in format 1 belong to none."""
    columns = "id, role, agent, created, updated, calls, failures, task, last_call"
    query = f"SELECT {columns} FROM onward_conversations c WHERE session = ? {MAIN_FIRST} LIMIT ?"
    found = []
    for *figures, task, last_call in await store.fetch(query, identity.key, MOST):
        call = store.decode_event(last_call, identity.key) if last_call else Event(EventKind.CALL, 0)
        names = ("id", "role", "agent", "created", "updated", "calls", "failed_calls")
        found.append(
            dict(zip(names, figures, strict=True))
            | {name: getattr(call, name) for name in ("model", "history_tokens", "view_tokens", "checkpoint")}
            | {"task": store.thread_task(identity.key, figures[0], task)}
        )
    return found


async def unfinished(store: SqlStore, identity: SessionIdentity) -> list[dict[str, Any]]:
    """As events, oldest first. Those that were cut off by a crash have failed, and the others have no outcome yet."""
    return [
        shown(each) | ({} if each.outcome else {"failed": False, "explanation": ""})
        for each in await store.load_unfinished_calls(identity.key)
    ]
