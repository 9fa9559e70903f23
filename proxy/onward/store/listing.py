"""The list of sessions as people look through it: with titles, and searched by the user's words."""

from __future__ import annotations

from typing import NamedTuple

from onward.store import catalogue, words
from onward.store.store import Store

MOST_FOUND = 200


class Listing(NamedTuple):
    limit: int
    cursor: str | None
    query: str  # empty for all sessions
    summary_timeout: float


async def listed(store: Store, titles: words.Titles, wanted: Listing) -> catalogue.Json:
    """Return a page as `catalogue.sessions` does, with each session's title and its match for any query."""
    matches, is_complete = await words.search(store, wanted.query, MOST_FOUND) if wanted.query else (None, True)
    keys = None if matches is None else list(matches)
    page = await catalogue.sessions(
        store, wanted.limit, wanted.cursor, summary_timeout=wanted.summary_timeout, keys=keys
    )
    found = await titles.of([each["id"] for each in page["sessions"]])
    for session in page["sessions"]:
        session["title"] = found.get(session["id"]) or session["task"]
        session |= {} if matches is None else {"match": matches[session["id"]]}
    return page if matches is None else page | {"complete": is_complete}
