"""Whole histories, under the setting `record`. Each message is stored once, and a link names the history up to it."""

from __future__ import annotations

from collections.abc import Iterable

from onward.adapters import ADAPTERS_BY_NAME
from onward.adapters.request import Request
from onward.errors import BadRequest, UnknownRequestShape
from onward.history.history import EMPTY_PREFIX_HASH, History
from onward.history.message import Message
from onward.store.backends.base import Statement
from onward.store.sql_store import SqlStore

BATCH = 200  # messages read from the store at once
_MESSAGE = "INSERT INTO onward_messages VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_TEXTS = "SELECT digest, data FROM onward_messages WHERE session = ?"
_LINK = "INSERT INTO onward_links VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"


def archive_statements(store: SqlStore, key: str, request: Request, start: int, with_prompt: bool) -> list[Statement]:
    """The messages from `start` on."""
    history, new = request.history, range(start, len(request.history))
    texts = {
        history.messages[at].digest.hex(): request.envelope.raw_message(len(history.system_messages) + at).decode()
        for at in new
    }
    if with_prompt:
        texts[request.system_prompt_digest] = request.system_prompt
    links = [
        (key, history.prefix_hashes[at + 1].hex(), history.prefix_hashes[at].hex(), history.messages[at].digest.hex())
        for at in new
    ]
    return [
        (_MESSAGE, [(key, each, store.encrypt_record(text, "recorded", key, each)) for each, text in texts.items()]),
        (_LINK, links),
    ]


class MessageArchive:
    """Of one session. After `load`, its methods do no I/O, but may take long."""

    def __init__(self, store: SqlStore, key: str) -> None:
        self._store, self._key = store, key
        self._links: dict[str, tuple[str, str]] = {}
        self._texts: dict[str, str] = {}  # still sealed
        self._read: dict[tuple[str, str], Message] = {}

    async def load(self, ends: Iterable[bytes], prompts: Iterable[str]) -> None:
        """The histories that end in these links, and these system prompts."""
        rows = await self._store.fetch("SELECT link, parent, digest FROM onward_links WHERE session = ?", self._key)
        self._links, seen = {link: (parent, digest) for link, parent, digest in rows}, set[str]()
        for link in (end.hex() for end in ends):
            while link in self._links and link not in seen:
                seen.add(link)
                link = self._links[link][0]
        wanted = [*{self._links[link][1] for link in seen}, *set(prompts)] if rows else []
        for batch in (wanted[start : start + BATCH] for start in range(0, len(wanted), BATCH)):
            query = f"{_TEXTS} AND digest IN ({', '.join('?' * len(batch))})"
            self._texts.update((digest, data) for digest, data in await self._store.fetch(query, self._key, *batch))

    def read_text(self, digest: str) -> str | None:
        return (
            self._store.read_record(self._texts[digest], str, "recorded", self._key, digest)
            if digest in self._texts
            else None
        )

    def read_history(self, end: bytes, dialect: str, near: History) -> History | None:
        """None unless all of it was recorded. What it shares with `near` is not read again."""
        digests, link, shared = list[str](), end.hex(), {each.hex(): at for at, each in enumerate(near.prefix_hashes)}
        while link not in shared and link in self._links and self._links[link][1] in self._texts:
            link, digest = self._links[link]
            digests.append(digest)
        if link not in shared or dialect not in ADAPTERS_BY_NAME:
            return None
        try:
            new = [self._message(dialect, each) for each in reversed(digests)]
        except (BadRequest, UnknownRequestShape):
            return None
        return (History() if link == EMPTY_PREFIX_HASH.hex() else near).extended(
            shared[link] and len(near.system_messages) + shared[link], new
        )

    def _message(self, dialect: str, digest: str) -> Message:
        if (dialect, digest) not in self._read:
            self._read[dialect, digest] = ADAPTERS_BY_NAME[dialect].read_message(
                (self.read_text(digest) or "").encode(), lambda text: len(text) // 4
            )
        return self._read[dialect, digest]
