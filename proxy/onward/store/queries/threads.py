"""Reads the threads within a session, and decides which is the main thread. Their table is `onward_conversations`."""

from __future__ import annotations

from onward.core.records import SessionIdentity
from onward.store.backends.base import Row
from onward.store.models import MAIN_ROLE, Event, EventKind
from onward.store.queries.responses import ThreadInfo
from onward.store.sql_store import SqlStore

MAX_LISTED_THREADS = 1000
RECENT_THREAD_SECONDS = 600  # A thread is recent if it was used this close to its session's last activity.

_IS_RECENT = (
    f"c.updated + {RECENT_THREAD_SECONDS} > "
    "(SELECT max(updated) FROM onward_conversations r WHERE r.session = c.session)"
)
# This orders the rows of `onward_conversations c` so that a session's main thread comes first. Several threads can have
# the main role. A client that compacts by itself begins a new thread, so the latest counts. An unknown agent does not
# mark its side calls and sub-agents, so for such an agent the largest of the recent threads counts.
MAIN_THREAD_FIRST = (
    f"ORDER BY c.role = '{MAIN_ROLE}' DESC, CASE WHEN c.agent = '' AND {_IS_RECENT} THEN c.tokens ELSE 0 END DESC, "
    "c.updated DESC"
)
_SELECT_THREADS = (
    "SELECT id, role, agent, created, updated, calls, failures, task, last_call "
    f"FROM onward_conversations c WHERE session = ? {MAIN_THREAD_FIRST} LIMIT ?"
)


async def list_threads(store: SqlStore, identity: SessionIdentity) -> list[ThreadInfo]:
    """Return a session's threads, the main thread first. Calls that were stored in format 1 belong to no thread."""
    rows = await store.fetch(_SELECT_THREADS, identity.key, MAX_LISTED_THREADS)
    return [_describe_thread(store, identity.key, row) for row in rows]


def _describe_thread(store: SqlStore, key: str, row: Row) -> ThreadInfo:
    thread_id, role, agent, created, updated, calls, failures, stored_task, stored_call = row
    last_call = store.decode_event(stored_call, key) if stored_call else Event(EventKind.CALL, at=0)
    return ThreadInfo(
        id=thread_id,
        role=role,
        agent=agent,
        created=created,
        updated=updated,
        calls=calls,
        failed_calls=failures,
        model=last_call.model,
        history_tokens=last_call.history_tokens,
        view_tokens=last_call.view_tokens,
        checkpoint=last_call.checkpoint,
        task=store.thread_task(key, thread_id, stored_task),
    )
