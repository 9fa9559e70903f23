"""Whole histories, which are stored under the setting `record` so that the inspector can show any past call.

Successive histories share almost all of their messages, so a session's histories are stored as a tree. The table
`onward_messages` has each message, and each system prompt, once by its digest. The table `onward_links` has one node
for each prefix: the prefix's hash, its parent's hash and the digest of its last message. A history is read by following
the parents from its own prefix hash.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onward.adapters import ADAPTERS_BY_NAME
from onward.adapters.request import Request
from onward.errors import BadRequest, UnknownRequestShape
from onward.history.history import EMPTY_PREFIX_HASH, History
from onward.history.message import Message
from onward.history.tokens import CHARACTERS_PER_TOKEN
from onward.store.backends.base import Statement
from onward.store.connection import placeholders
from onward.store.sql_store import SqlStore

READ_BATCH_MESSAGES = 200

_INSERT_MESSAGE = "INSERT INTO onward_messages VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
_INSERT_NODE = "INSERT INTO onward_links VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"


def archive_statements(store: SqlStore, key: str, request: Request, start: int, with_prompt: bool) -> list[Statement]:
    """Return the statements that archive a request's messages from the index `start` on.

    Its volatile messages are always archived, and with `with_prompt` so is the system prompt.
    """
    history = request.history
    texts_by_digest = {}
    node_rows = []
    for index in range(start, len(history)):
        digest = history.messages[index].digest.hex()
        texts_by_digest[digest] = request.raw_message(index).decode()
        node_rows.append((key, history.prefix_hashes[index + 1].hex(), history.prefix_hashes[index].hex(), digest))
    for found in request.volatile:
        texts_by_digest[found.message.digest.hex()] = found.raw.decode()
    if with_prompt:
        texts_by_digest[request.system_prompt_digest] = request.system_prompt
    message_rows = [
        (key, digest, store.encrypt_record(text, "recorded", key, digest)) for digest, text in texts_by_digest.items()
    ]
    return [(_INSERT_MESSAGE, message_rows), (_INSERT_NODE, node_rows)]


class _PrefixNode(NamedTuple):
    parent_hash: str
    message_digest: str


class MessageArchive:
    """Reads one session's archived histories.

    Call `load` first. The other methods then do no I/O, but they parse messages and so may take long.
    """

    def __init__(self, store: SqlStore, key: str) -> None:
        self._store = store
        self._key = key
        self._nodes: dict[str, _PrefixNode] = {}  # The keys are prefix hashes, in hexadecimal.
        self._encrypted_texts: dict[str, str] = {}  # The keys are digests.
        self._parsed_messages: dict[tuple[str, str], Message] = {}  # The keys are an adapter's name and a digest.

    async def load(self, prefix_hashes: Iterable[bytes], other_digests: Iterable[str]) -> None:
        """Fetch the histories that have these prefix hashes, and the prompts or messages that have these digests."""
        rows = await self._store.fetch("SELECT link, parent, digest FROM onward_links WHERE session = ?", self._key)
        self._nodes = {prefix_hash: _PrefixNode(parent_hash, digest) for prefix_hash, parent_hash, digest in rows}
        if not self._nodes:
            return
        digests = [*self._collect_digests(prefix_hashes), *set(other_digests)]
        for start in range(0, len(digests), READ_BATCH_MESSAGES):
            batch = digests[start : start + READ_BATCH_MESSAGES]
            query = (
                f"SELECT digest, data FROM onward_messages WHERE session = ? AND digest IN ({placeholders(len(batch))})"
            )
            for digest, data in await self._store.fetch(query, self._key, *batch):
                self._encrypted_texts[digest] = data

    def read_text(self, digest: str) -> str | None:
        """Return a system prompt or a message's JSON, or None if it was not archived."""
        if digest not in self._encrypted_texts:
            return None
        return self._store.read_record(self._encrypted_texts[digest], str, "recorded", self._key, digest)

    def read_message(self, adapter_name: str, digest: str) -> Message | None:
        """Return one message, or None if it was not archived."""
        if adapter_name not in ADAPTERS_BY_NAME or digest not in self._encrypted_texts:
            return None
        try:
            return self._parse_message(adapter_name, digest)
        except (BadRequest, UnknownRequestShape):
            return None

    def read_history(self, prefix_hash: bytes, adapter_name: str, similar: History) -> History | None:
        """Return the history that has this prefix hash, or None unless all of it was archived.

        Any prefix that it shares with the history `similar` is reused, and is not parsed again.
        """
        if adapter_name not in ADAPTERS_BY_NAME:
            return None
        shared_lengths = {shared_hash.hex(): length for length, shared_hash in enumerate(similar.prefix_hashes)}
        digests = []
        current_hash = prefix_hash.hex()
        while current_hash not in shared_lengths:
            node = self._nodes.get(current_hash)
            if node is None or node.message_digest not in self._encrypted_texts:
                return None
            digests.append(node.message_digest)
            current_hash = node.parent_hash
        try:
            messages = [self._parse_message(adapter_name, digest) for digest in reversed(digests)]
        except (BadRequest, UnknownRequestShape):
            return None
        if current_hash == EMPTY_PREFIX_HASH.hex():
            return History().extended(0, messages)
        return similar.extended(len(similar.system_messages) + shared_lengths[current_hash], messages)

    def _collect_digests(self, prefix_hashes: Iterable[bytes]) -> set[str]:
        """Return the digests of all messages in the histories that have these prefix hashes."""
        visited: set[str] = set()
        for prefix_hash in prefix_hashes:
            current_hash = prefix_hash.hex()
            while current_hash in self._nodes and current_hash not in visited:
                visited.add(current_hash)
                current_hash = self._nodes[current_hash].parent_hash
        return {self._nodes[visited_hash].message_digest for visited_hash in visited}

    def _parse_message(self, adapter_name: str, digest: str) -> Message:
        cache_key = (adapter_name, digest)
        if cache_key not in self._parsed_messages:
            raw = (self.read_text(digest) or "").encode()
            self._parsed_messages[cache_key] = ADAPTERS_BY_NAME[adapter_name].read_message(raw, _count_roughly)
        return self._parsed_messages[cache_key]


def _count_roughly(text: str) -> int:
    """Count tokens by length alone, which is enough for messages that are only shown and searched."""
    return len(text) // CHARACTERS_PER_TOKEN
