"""The list of sessions as people browse it: with titles, and narrowed by a search of the user's messages."""

from __future__ import annotations

from typing import NamedTuple

from onward.store.queries.responses import SessionPage
from onward.store.queries.sessions import list_sessions
from onward.store.sql_store import SqlStore
from onward.store.user_messages import SessionTitles, search_sessions

MAX_SEARCH_RESULTS = 200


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


async def _list_with_titles(
    store: SqlStore, titles: SessionTitles, wanted: SessionFilter, keys: list[str] | None
) -> SessionPage:
    page = await list_sessions(store, wanted.limit, wanted.cursor, summary_timeout=wanted.summary_timeout, keys=keys)
    titles_by_key = await titles.for_sessions([session["id"] for session in page["sessions"]])
    for session in page["sessions"]:
        session["title"] = titles_by_key.get(session["id"]) or session["task"]
    return page
