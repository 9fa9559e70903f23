"""The list of sessions as people look through it: with titles, and searched by the user's words."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from onward.store import catalogue, words
from onward.store.store import Store

MOST_FOUND = 200


class Listing(NamedTuple):
    limit: int
    cursor: str | None
    scope: str | None
    query: str  # empty for all sessions
    summary_timeout: float


async def listed(store: Store, titles: words.Titles, wanted: Listing, reads: Callable[[str], bool]) -> catalogue.Json:
    """As `catalogue.sessions` gives it. `reads` tells whose text the caller may see, and so search."""
    matches, is_complete = await words.search(store, wanted.query, reads, MOST_FOUND) if wanted.query else (None, True)
    page = await catalogue.sessions(
        store,
        wanted.limit,
        wanted.cursor,
        wanted.scope,
        summary_timeout=wanted.summary_timeout,
        with_text=reads,
        keys=None if matches is None else list(matches),
    )
    found = await titles.of([each["id"] for each in page["sessions"] if each["text_shown"]])
    for session in page["sessions"]:
        session["title"] = found.get(session["id"]) or session["task"]
        session |= {} if matches is None else {"match": matches[session["id"]]}
    return page if matches is None else page | {"complete": is_complete}
