"""Lists and searches sessions, finds a session by its id or name, and describes one session in detail."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from onward.compaction.context import UNLIMITED
from onward.compaction.policy import min_manual_tokens
from onward.core.records import Backoff, SessionIdentity
from onward.core.view import CallWarning
from onward.store.connection import placeholders
from onward.store.explanations import explain_model_pause, explain_outcome, explain_summary_pause
from onward.store.models import SHADOW_SCOPE_PREFIX, Event, EventKind, EventOutcome
from onward.store.queries.checkpoints import list_checkpoints
from onward.store.queries.events import describe_unfinished_call, iter_events
from onward.store.queries.paging import DEFAULT_PAGE_SIZE, SessionCursor
from onward.store.queries.responses import SessionDetail, SessionInfo, SessionPage, SessionTotals
from onward.store.queries.threads import MAIN_THREAD_FIRST, list_threads
from onward.store.sql_store import SqlStore
from onward.store.stats import SessionStats
from onward.store.user_messages import SessionTitles, search_sessions

# A summary that has not ended after this long is taken to have died with its process.
DEFAULT_SUMMARY_TIMEOUT_SECONDS = 300.0
MAX_SEARCH_RESULTS = 200

_LATEST_EVENT = "SELECT data FROM onward_events e WHERE e.session = s.session AND {} ORDER BY number DESC LIMIT 1"
_SELECT_SESSIONS = f"""
SELECT s.session, s.scope, s.name, s.created, s.updated, s.calls, s.compact, s.suppression,
    m.id, m.agent, m.task, m.last_call,
    (SELECT count(*) FROM onward_conversations c WHERE c.session = s.session),
    (SELECT sum(failures) FROM onward_conversations c WHERE c.session = s.session),
    (SELECT count(*) FROM onward_unfinished u WHERE u.session = s.session),
    ({_LATEST_EVENT.format("e.kind = 'call'")}),
    ({_LATEST_EVENT.format("e.kind <> 'call'")}),
    ({_LATEST_EVENT.format("e.kind = 'summary'")})
FROM onward_sessions s
LEFT JOIN onward_conversations m ON m.session = s.session
    AND m.id = (SELECT c.id FROM onward_conversations c WHERE c.session = s.session {MAIN_THREAD_FIRST} LIMIT 1)
"""


class SessionFilter(NamedTuple):
    """Which sessions to list.

    Attributes:
        limit: The size of the page.
        cursor: The `next` of the previous page, or None for the first page.
        query: Words that the user must have written. It is empty to list all sessions.
        summary_timeout: The seconds after which an unfinished summary no longer counts as running.
    """

    limit: int
    cursor: str | None
    query: str
    summary_timeout: float


class _SessionColumns(NamedTuple):
    """A row of `_SELECT_SESSIONS`. The back-off, the task and the events are still encoded."""

    key: str
    scope: str
    name: str
    created: float
    updated: float
    calls: int
    pending_compaction: str | None
    backoff: str | None
    main_thread_id: str
    main_agent: str | None
    main_task: str | None
    main_last_call: str | None
    thread_count: int
    failed_calls: int | None
    unfinished_calls: int
    last_call: str | None
    last_summary_event: str | None  # It records either the start or the end of a summary.
    last_ended_summary: str | None


async def list_sessions(
    store: SqlStore,
    limit: int = DEFAULT_PAGE_SIZE,
    cursor: str | None = None,
    scope: str | None = None,
    *,
    summary_timeout: float = DEFAULT_SUMMARY_TIMEOUT_SECONDS,
    keys: Sequence[str] | None = None,
) -> SessionPage:
    """Return a page of sessions, the most recently active first. `scope` and `keys` each narrow the list."""
    conditions = ["1 = 1"]
    values: list[object] = []
    if cursor:
        conditions.append("(s.updated, s.session) < (?, ?)")
        values += SessionCursor.parse(cursor)
    if scope is not None:
        conditions.append("s.scope = ?")
        values.append(scope)
    if keys is not None:
        conditions.append(f"s.session IN ({placeholders(len(keys)) or 'NULL'})")
        values += keys
    query = f"{_SELECT_SESSIONS} WHERE {' AND '.join(conditions)} ORDER BY s.updated DESC, s.session DESC LIMIT ?"
    rows = await store.fetch(query, *values, limit + 1)

    sessions = [await _build_session_info(store, _SessionColumns(*row), summary_timeout) for row in rows[:limit]]
    next_cursor = None
    if len(rows) > limit:
        next_cursor = SessionCursor(sessions[-1]["updated"], sessions[-1]["id"]).encode()
    return SessionPage(sessions=sessions, next=next_cursor)


async def browse_sessions(store: SqlStore, titles: SessionTitles, wanted: SessionFilter) -> SessionPage:
    """Return a page of sessions, each with its title and, after a search, the text that matched."""
    if not wanted.query:
        return await _list_with_titles(store, titles, wanted, keys=None)
    matches = await search_sessions(store, wanted.query, MAX_SEARCH_RESULTS)
    page = await _list_with_titles(store, titles, wanted, keys=list(matches.excerpts))
    for session in page["sessions"]:
        session["match"] = matches.excerpts[session["id"]]
    page["complete"] = matches.is_complete
    return page


async def find_sessions(store: SqlStore, key_or_name: str, scope: str | None = None) -> list[SessionIdentity]:
    """Return the session that has this key, or else all sessions with this name, the most recently active first."""
    if not key_or_name.isprintable():  # Every name is printable, and a database may refuse other text.
        return []
    query = "SELECT scope, name FROM onward_sessions WHERE session = ? OR name = ? ORDER BY updated DESC"
    identities = [SessionIdentity(*row) for row in await store.fetch(query, key_or_name, key_or_name)]
    if scope is not None:
        identities = [identity for identity in identities if identity.scope == scope]
    for identity in identities:
        if identity.key == key_or_name:
            return [identity]
    return identities


async def describe_session(
    store: SqlStore, identity: SessionIdentity, *, summary_timeout: float = DEFAULT_SUMMARY_TIMEOUT_SECONDS
) -> SessionDetail | None:
    """Return one session in full, or None if it does not exist. This reads all of the session's events."""
    rows = await store.fetch(f"{_SELECT_SESSIONS} WHERE s.session = ?", identity.key)
    if not rows:
        return None
    stats = SessionStats()
    creating_calls: dict[str, Event] = {}
    async for event in iter_events(store, identity.key):
        stats.add(event)
        if event.trigger:
            creating_calls.setdefault(event.checkpoint, event)
    unfinished_calls = await store.load_unfinished_calls(identity.key)
    stats.failed_calls += _count_interrupted(unfinished_calls)
    return {
        **await _build_session_info(store, _SessionColumns(*rows[0]), summary_timeout),
        "totals": _describe_stats(stats),
        "conversations": await list_threads(store, identity),
        "unfinished": [describe_unfinished_call(call) for call in unfinished_calls],
        "checkpoints": await list_checkpoints(store, identity, creating_calls),
    }


async def _list_with_titles(
    store: SqlStore, titles: SessionTitles, wanted: SessionFilter, keys: list[str] | None
) -> SessionPage:
    page = await list_sessions(store, wanted.limit, wanted.cursor, summary_timeout=wanted.summary_timeout, keys=keys)
    titles_by_key = await titles.for_sessions([session["id"] for session in page["sessions"]])
    for session in page["sessions"]:
        session["title"] = titles_by_key.get(session["id"]) or session["task"]
    return page


async def _build_session_info(store: SqlStore, row: _SessionColumns, summary_timeout: float) -> SessionInfo:
    def decode(text: str | None) -> Event | None:
        return store.decode_event(text, row.key) if text else None

    last_call = decode(row.last_call)
    # Calls that were stored in format 1 belong to no thread, and a new session has no call that has ended.
    main_call = decode(row.main_last_call) or last_call or Event(EventKind.CALL, at=0)
    failure = last_call.failure if last_call else None
    summary_failure = _explain_summary_failure(decode(row.last_ended_summary))
    unfinished_calls = await store.load_unfinished_calls(row.key) if row.unfinished_calls else []
    interrupted_count = _count_interrupted(unfinished_calls)
    unmanaged = main_call.unmanaged or (last_call or main_call).unmanaged
    pause = _explain_pause(store, row, main_call, summary_failure)
    return SessionInfo(
        id=row.key,
        name=row.name,
        created=row.created,
        updated=row.updated,
        calls=row.calls,
        model=main_call.model,
        dialect=main_call.dialect,
        history_tokens=main_call.history_tokens,
        view_tokens=main_call.view_tokens,
        window=main_call.window or None,
        shadow=row.scope.startswith(SHADOW_SCOPE_PREFIX),
        compacting=_is_summary_running(decode(row.last_summary_event), summary_timeout),
        compact_requested=row.pending_compaction is not None,
        too_short=_is_too_short(main_call),
        warning=main_call.warning or None,
        suppressed=main_call.suppressed or None,
        agent=row.main_agent or None,
        task=store.thread_task(row.key, row.main_thread_id, row.main_task),
        text_shown=True,
        action=main_call.action,
        other_conversations=max(row.thread_count - 1, 0),
        unfinished_calls=len(unfinished_calls) - interrupted_count,
        failed_calls=(row.failed_calls or 0) + interrupted_count,
        failing=failure,
        explanation=None if failure is None else explain_outcome(failure),
        summary_failure=summary_failure or None,
        pause=pause,
        paused_by=main_call.paused_by if pause and main_call.paused_by not in ("", row.key) else None,
        unmanaged=unmanaged or None,
    )


def _count_interrupted(unfinished_calls: Sequence[Event]) -> int:
    """Count the unfinished calls that have failed because their process is gone. No event will ever record them."""
    return sum(call.outcome == EventOutcome.INTERRUPTED for call in unfinished_calls)


def _is_too_short(call: Event) -> bool:
    """Return whether a request to compact this call's view was declined, or surely would have been."""
    if call.warning == CallWarning.TOO_SHORT:
        return True
    message_tokens = (call.view_tokens - call.fixed_tokens) / (call.scale or 1.0)
    return bool(call.view_tokens) and message_tokens < min_manual_tokens(call.budget or UNLIMITED)


def _is_summary_running(last_summary_event: Event | None, timeout: float) -> bool:
    if last_summary_event is None or last_summary_event.kind is not EventKind.SUMMARY_STARTED:
        return False
    return time.time() < last_summary_event.at + timeout


def _explain_summary_failure(summary: Event | None) -> str:
    if summary is None or not summary.has_failed:
        return ""
    return summary.cause or explain_outcome(summary.outcome)


def _explain_pause(store: SqlStore, row: _SessionColumns, main_call: Event, summary_failure: str) -> str | None:
    if not main_call.suppressed:
        return None
    if main_call.paused_at:
        has_ended = 0 < main_call.paused_until < time.time()
        return None if has_ended else explain_model_pause(main_call, is_own=main_call.paused_by == row.key)
    calls_left = 0
    if row.backoff:
        calls_left = store.read_record(row.backoff, Backoff).until - row.calls
    return explain_summary_pause(main_call.suppressed, calls_left, summary_failure)


def _describe_stats(stats: SessionStats) -> SessionTotals:
    return SessionTotals(
        compactions=stats.compactions,
        prunes=stats.prunes,
        retries=stats.retries,
        restored_calls=stats.restored_calls,
        failed_calls=stats.failed_calls,
        summaries=stats.summaries,
        failed_summaries=stats.failed_summaries,
    )
