"""Finding and titling sessions by the user's words, which come from a running proxy's memory and from the store."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from cachetools import LRUCache

from onward.analysis.text.matching import TextQuery
from onward.analysis.titles import build_title, opening_lines, task_lines
from onward.store.backends.base import Row, Statement
from onward.store.queries.threads import MAIN_FIRST
from onward.store.sql_store import SqlStore

MAX_STORED_CHARACTERS = (
    20_000  # kept of one message, half at each end; a task with its template takes about half of that
)
TITLE_MESSAGES = 6  # in which a title is looked for: a chat has come to its point by then
PEERS = 100  # the newest sessions, which show what is only a template
BATCH = 2000  # stored messages that are read at once
MAX_SEARCHED = 200_000  # stored messages
_MAIN = f"SELECT c.id FROM onward_conversations c WHERE c.session = ? {MAIN_FIRST} LIMIT 1"
_FIRST_WORDS = "SELECT digest, text FROM onward_words WHERE session = ? AND conversation = ? ORDER BY number LIMIT ?"


def user_message_statement(store: SqlStore, key: str, conversation: str, said: Iterable[tuple[str, str]]) -> Statement:
    """`said` has each message's digest and words."""
    insert = "INSERT INTO onward_words (session, conversation, digest, text) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    return insert, [
        (key, conversation, digest, store.encrypt_record(text, "words", key, digest)) for digest, text in said
    ]


class _Matches:
    """Collects the sessions in which the user said every word of a query, in any of their messages."""

    def __init__(self, text: str) -> None:
        self._queries = [TextQuery(word) for word in text.split()]
        self._found = defaultdict[str, set[TextQuery]](set)
        self._excerpts: dict[str, str] = {}

    def look_through(self, messages: Iterable[tuple[str, str]]) -> None:
        """Search these messages, each given with its session's key."""
        for key, words in messages:
            for query in self._queries:
                if query not in self._found[key] and (match := query.find(words)):
                    self._found[key].add(query)
                    self._excerpts.setdefault(key, " ".join("".join(match).split()))

    def excerpts(self) -> dict[str, str]:
        return {key: text for key, text in self._excerpts.items() if len(self._found[key]) == len(self._queries)}


async def search(store: SqlStore, text: str, most: int) -> tuple[dict[str, str], bool]:
    """Return an excerpt for each session whose words hold each word of `text`, and whether those are all."""
    matches = _Matches(text)
    held = store.live_messages.all_messages()
    await asyncio.to_thread(matches.look_through, ((key, words) for key, messages in held for words in messages))

    def decoded(rows: Sequence[Row]) -> Iterator[tuple[str, str]]:
        for _, key, digest, sealed in rows:
            yield key, store.read_record(sealed, str, "words", key, digest)

    query = (
        f"SELECT number, session, digest, text FROM onward_words WHERE number < ? ORDER BY number DESC LIMIT {BATCH}"
    )
    before = 1 << 62
    for _ in range(MAX_SEARCHED // BATCH):
        rows = await store.fetch(query, before)
        await asyncio.to_thread(matches.look_through, decoded(rows))
        found = matches.excerpts()
        if len(rows) < BATCH or len(found) > most:
            return dict(islice(found.items(), most)), len(found) <= most
        before = rows[-1][0]
    return matches.excerpts(), False


class SessionTitles:
    """A line that other sessions of the same scope open with too is a template's, and no title."""

    def __init__(self, store: SqlStore) -> None:
        self._store = store
        self._lines: LRUCache[tuple[str, float], list[str]] = LRUCache(4096)  # by session and time of last activity

    async def for_sessions(self, keys: Sequence[str]) -> dict[str, str]:
        if not keys:
            return {}
        columns = "SELECT session, scope, updated FROM onward_sessions"
        rows = [*await self._store.fetch(f"{columns} ORDER BY updated DESC LIMIT {PEERS}")]
        for start in range(0, len(keys), PEERS):
            batch = keys[start : start + PEERS]
            rows += await self._store.fetch(f"{columns} WHERE session IN ({', '.join('?' * len(batch))})", *batch)
        lines = {key: (scope, await self._lines_of(key, updated)) for key, scope, updated in rows}
        peers = defaultdict[str, list[set[str]]](list)
        for scope, own in lines.values():
            peers[scope].append(set(own))
        return {key: build_title(lines[key][1], peers[lines[key][0]]) for key in keys if key in lines}

    async def _lines_of(self, key: str, updated: float) -> list[str]:
        if (key, updated) not in self._lines:
            messages = await self._first_messages(key)
            self._lines[key, updated] = opening_lines([task_lines(each) for each in messages])
        return self._lines[key, updated]

    async def _first_messages(self, key: str) -> list[str]:
        """Return the user's first messages in the session's main thread."""
        for (thread,) in await self._store.fetch(_MAIN, key):
            if held := self._store.live_messages.thread_messages(key, thread):
                return list(islice(held, TITLE_MESSAGES))
            rows = await self._store.fetch(_FIRST_WORDS, key, thread, TITLE_MESSAGES)
            return [self._store.read_record(text, str, "words", key, digest) for digest, text in rows]
        return []
