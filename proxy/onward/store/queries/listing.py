"""The list of sessions as people look through it: with titles, and searched by the user's words."""

from __future__ import annotations

from typing import NamedTuple

from onward.store.queries.responses import EventInfo
from onward.store.queries.sessions import list_sessions
from onward.store.sql_store import SqlStore
from onward.store.user_messages import SessionTitles, search

MOST_FOUND = 200


class SessionFilter(NamedTuple):
    limit: int
    cursor: str | None
    query: str  # empty for all sessions
    summary_timeout: float


async def browse_sessions(store: SqlStore, titles: SessionTitles, wanted: SessionFilter) -> EventInfo:
    """Return a page as `catalogue.sessions` does, with each session's title and its match for any query."""
    matches, is_complete = await search(store, wanted.query, MOST_FOUND) if wanted.query else (None, True)
    keys = None if matches is None else list(matches)
    page = await list_sessions(store, wanted.limit, wanted.cursor, summary_timeout=wanted.summary_timeout, keys=keys)
    found = await titles.for_sessions([each["id"] for each in page["sessions"]])
    for session in page["sessions"]:
        session["title"] = found.get(session["id"]) or session["task"]
        session |= {} if matches is None else {"match": matches[session["id"]]}
    return page if matches is None else page | {"complete": is_complete}
