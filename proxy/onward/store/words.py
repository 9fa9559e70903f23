"""The user's words in each session: to find it by, and to title it with."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from cachetools import LRUCache

from onward.store import conversations
from onward.store.database import Row, Statement
from onward.store.store import Store
from onward.transcript.matching import Query
from onward.transcript.titles import lines_of, opening_lines, title_of

CHARACTERS = 20_000  # kept of one message, half at each end; a task with its template takes about half of that
FIRST = 6  # messages in which a title is looked for: a chat has come to its point by then
PEERS = 100  # the newest sessions, which show what is only a template
BATCH, SEARCHED = 2000, 200_000  # messages
_MAIN = f"SELECT c.id FROM onward_conversations c WHERE c.session = ? {conversations.MAIN_FIRST} LIMIT 1"
_FIRST_WORDS = (
    f"SELECT digest, text FROM onward_words WHERE session = ? AND conversation = ({_MAIN}) ORDER BY number LIMIT ?"
)


def keeping(store: Store, key: str, conversation: str, said: Iterable[tuple[str, str]]) -> Statement:
    """`said` has each message's digest and words."""
    insert = "INSERT INTO onward_words (session, conversation, digest, text) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    return insert, [(key, conversation, digest, store.sealed(text, "words", key, digest)) for digest, text in said]


async def search(store: Store, text: str, reads: Callable[[str], bool], most: int) -> tuple[dict[str, str], bool]:
    """An excerpt by session, of those whose words hold each word of `text`; and whether all were searched."""
    wanted, found, excerpts = [*map(Query, text.split())], defaultdict[str, set[Query]](set), dict[str, str]()

    def look(rows: Sequence[Row]) -> None:
        for _, key, _, digest, sealed in (row for row in rows if reads(row[2])):
            words = store.decoded(sealed, str, "words", key, digest)
            for query in (each for each in wanted if each not in found[key]):
                if match := query.find(words):
                    found[key].add(query)
                    excerpts.setdefault(key, " ".join("".join(match).split()))

    query = (
        "SELECT w.number, w.session, s.scope, w.digest, w.text FROM onward_words w "
        f"JOIN onward_sessions s ON s.session = w.session WHERE w.number < ? ORDER BY w.number DESC LIMIT {BATCH}"
    )
    before, matching = 1 << 62, dict[str, str]()
    for _ in range(SEARCHED // BATCH):
        await asyncio.to_thread(look, rows := await store.fetch(query, before))
        matching = {key: excerpt for key, excerpt in excerpts.items() if len(found[key]) == len(wanted)}
        if len(rows) < BATCH or len(matching) > most:
            return dict([*matching.items()][:most]), len(matching) <= most
        before = rows[-1][0]
    return matching, False


class Titles:
    """A line that other sessions of the same scope open with too is a template's, and no title."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lines: LRUCache[tuple[str, float], list[str]] = LRUCache(4096)  # by session and time of last activity

    async def of(self, keys: Sequence[str]) -> dict[str, str]:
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
        return {key: title_of(lines[key][1], peers[lines[key][0]]) for key in keys if key in lines}

    async def _lines_of(self, key: str, updated: float) -> list[str]:
        if (key, updated) not in self._lines:
            rows = await self._store.fetch(_FIRST_WORDS, key, key, FIRST)
            messages = [lines_of(self._store.decoded(text, str, "words", key, digest)) for digest, text in rows]
            self._lines[key, updated] = opening_lines(messages)
        return self._lines[key, updated]
