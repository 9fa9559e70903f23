"""Finds sessions, and gives them titles, by what the user wrote.

The user's messages come from two places: a running proxy's memory (see `live_messages`), and the table `onward_words`.
That table has the lines that a handoff quotes or, under the setting `record`, every message of the user's.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cachetools import LRUCache

from onward.analysis.text.matching import TextQuery, split_terms
from onward.analysis.titles import build_title, opening_lines, task_lines
from onward.store.backends.base import Row, Statement
from onward.store.connection import placeholders
from onward.store.queries.threads import MAIN_THREAD_FIRST
from onward.store.sql_store import SqlStore

# This much of a message is kept, half from each end. A task with its template takes about half of it.
MAX_STORED_CHARACTERS = 20_000
SEARCH_BATCH_MESSAGES = 2000
MAX_SEARCHED_MESSAGES = 200_000
MAX_TITLE_MESSAGES = 6  # A title is looked for in this many messages. A chat has come to its point by then.
TEMPLATE_SAMPLE_SESSIONS = 100  # The newest sessions, which are compared to find the lines of a template.
TITLE_BATCH_SESSIONS = 100
MAX_CACHED_OPENINGS = 4096
_ABOVE_EVERY_ROW_NUMBER = 1 << 62

_INSERT_MESSAGE = (
    "INSERT INTO onward_words (session, conversation, digest, text) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
)
_SELECT_MESSAGES_BEFORE = (
    "SELECT number, session, digest, text FROM onward_words WHERE number < ? ORDER BY number DESC LIMIT ?"
)
_SELECT_FIRST_MESSAGES = (
    "SELECT digest, text FROM onward_words WHERE session = ? AND conversation = ? ORDER BY number LIMIT ?"
)
_SELECT_MAIN_THREAD = f"SELECT c.id FROM onward_conversations c WHERE c.session = ? {MAIN_THREAD_FIRST} LIMIT 1"
_SELECT_SESSIONS = "SELECT session, scope, updated FROM onward_sessions"


def user_message_statement(store: SqlStore, key: str, thread_id: str, messages: Iterable[tuple[str, str]]) -> Statement:
    """Return the statement that stores a thread's user messages, each of which is given as its digest and its text."""
    rows = [(key, thread_id, digest, store.encrypt_record(text, "words", key, digest)) for digest, text in messages]
    return _INSERT_MESSAGE, rows


class SessionMatches(NamedTuple):
    """The result of a search for sessions.

    Attributes:
        excerpts: A short piece of matching text for each session that was found, by the session's key.
        is_complete: False if a limit ended the search, so that more sessions may match.
    """

    excerpts: dict[str, str]
    is_complete: bool


async def search_sessions(store: SqlStore, query: str, max_sessions: int) -> SessionMatches:
    """Find the sessions in which the user wrote every word of the query, searching the newest messages first."""
    matcher = _SessionMatcher(query)
    histories = store.live_messages.all_messages()
    await asyncio.to_thread(matcher.scan, ((key, text) for key, texts in histories for text in texts))

    before_number = _ABOVE_EVERY_ROW_NUMBER
    for _ in range(MAX_SEARCHED_MESSAGES // SEARCH_BATCH_MESSAGES):
        rows = await store.fetch(_SELECT_MESSAGES_BEFORE, before_number, SEARCH_BATCH_MESSAGES)
        await asyncio.to_thread(matcher.scan, _decode_messages(store, rows))
        excerpts = matcher.excerpts()
        if len(excerpts) > max_sessions:
            return SessionMatches(dict(islice(excerpts.items(), max_sessions)), is_complete=False)
        if len(rows) < SEARCH_BATCH_MESSAGES:
            return SessionMatches(excerpts, is_complete=True)
        before_number = rows[-1][0]
    return SessionMatches(matcher.excerpts(), is_complete=False)


def _decode_messages(store: SqlStore, rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
    for _, key, digest, text in rows:
        yield key, store.read_record(text, str, "words", key, digest)


class _SessionMatcher:
    """Collects the sessions in which the user wrote every word or quoted phrase of a query, in any messages."""

    def __init__(self, query: str) -> None:
        self._words = [TextQuery(word) for word in split_terms(query)]
        self._found_words = defaultdict[str, set[TextQuery]](set)
        self._first_excerpts: dict[str, str] = {}

    def scan(self, messages: Iterable[tuple[str, str]]) -> None:
        """Search these messages, each of which is given as its session's key and its text."""
        for key, text in messages:
            for word in self._words:
                if word in self._found_words[key]:
                    continue
                if match := word.find(text):
                    self._found_words[key].add(word)
                    self._first_excerpts.setdefault(key, " ".join("".join(match).split()))

    def excerpts(self) -> dict[str, str]:
        """Return the first excerpt of each session in which every word has been found."""
        return {
            key: excerpt
            for key, excerpt in self._first_excerpts.items()
            if len(self._found_words[key]) == len(self._words)
        }


class SessionTitles:
    """Gives sessions titles from the user's first messages.

    A line with which other sessions of the same scope open too belongs to a template, and is not used as a title.
    """

    def __init__(self, store: SqlStore) -> None:
        self._store = store
        # The keys of this cache are a session's key and the time of its last activity.
        self._openings: LRUCache[tuple[str, float], list[str]] = LRUCache(MAX_CACHED_OPENINGS)

    async def for_sessions(self, keys: Sequence[str]) -> dict[str, str]:
        """Return the title of each of these sessions that exists. A title is empty if the user's text is not known."""
        if not keys:
            return {}
        scopes: dict[str, str] = {}
        openings: dict[str, list[str]] = {}
        for key, scope, updated in await self._fetch_with_newest_sessions(keys):
            scopes[key] = scope
            openings[key] = await self._opening_lines(key, updated)

        openings_by_scope = defaultdict[str, list[set[str]]](list)
        for key, lines in openings.items():
            openings_by_scope[scopes[key]].append(set(lines))
        return {key: build_title(openings[key], openings_by_scope[scopes[key]]) for key in keys if key in openings}

    async def _fetch_with_newest_sessions(self, keys: Sequence[str]) -> list[Row]:
        newest = f"{_SELECT_SESSIONS} ORDER BY updated DESC LIMIT ?"
        rows = list(await self._store.fetch(newest, TEMPLATE_SAMPLE_SESSIONS))
        for start in range(0, len(keys), TITLE_BATCH_SESSIONS):
            batch = keys[start : start + TITLE_BATCH_SESSIONS]
            rows += await self._store.fetch(f"{_SELECT_SESSIONS} WHERE session IN ({placeholders(len(batch))})", *batch)
        return rows

    async def _opening_lines(self, key: str, updated: float) -> list[str]:
        if (key, updated) not in self._openings:
            messages = await self._first_messages(key)
            self._openings[key, updated] = opening_lines([task_lines(message) for message in messages])
        return self._openings[key, updated]

    async def _first_messages(self, key: str) -> list[str]:
        """Return the user's first messages in the session's main thread."""
        thread_rows = await self._store.fetch(_SELECT_MAIN_THREAD, key)
        if not thread_rows:
            return []
        [(thread_id,)] = thread_rows
        live_messages = self._store.live_messages.thread_messages(key, thread_id)
        if live_messages is not None:
            return list(islice(live_messages, MAX_TITLE_MESSAGES))
        rows = await self._store.fetch(_SELECT_FIRST_MESSAGES, key, thread_id, MAX_TITLE_MESSAGES)
        return [self._store.read_record(text, str, "words", key, digest) for digest, text in rows]
