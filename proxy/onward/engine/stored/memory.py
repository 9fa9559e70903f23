"""Holds copies of what a provider stores for its clients: responses, and their output items.

Nothing here is written to disk. Every entry belongs to one scope, and the least recently used entries make way.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from cachetools import LRUCache

from onward.adapters.envelope import BytesLike

# An allowance for the memory that an entry takes besides its items.
ENTRY_OVERHEAD_BYTES = 500


@dataclass(slots=True, kw_only=True)
class _Stored:
    """An entry of the memory.

    Attributes:
        size: The bytes that the entry keeps alive.
        session_key: The session that it is forgotten with, once that is known.
    """

    size: int = 0
    session_key: str = ""


@dataclass(slots=True, kw_only=True)
class StoredItem(_Stored):
    """An output item, which a later request may name in an `item_reference`.

    Attributes:
        raw: The item's JSON, or empty if Onward never saw the item.
        tokens: For an item that Onward never saw, its size as the provider's usage has shown it.
    """

    raw: bytes = b""
    tokens: int = 0


@dataclass(slots=True, kw_only=True)
class StoredResponse(_Stored):
    """One link of a chain.

    Attributes:
        previous_id: The response that the client continued, or empty if this response began the chain.
        pieces: The JSON of the client's input and of the output. One piece may hold several items, with their commas.
        item_count: How many items the pieces hold.
        output_ids: The ids of the output items.
        fetched_ids: If the response was fetched, the id of each piece.
        checkpoint_id: If the provider was sent a whole view, the checkpoint that gave it, or empty for the unchanged
            history. None means that the provider continued its own chain.
        is_pending: The response runs in the background, and its output has yet to be fetched.
        is_continued: A later request has named this response.
    """

    previous_id: str
    pieces: Sequence[BytesLike]
    item_count: int
    output_ids: frozenset[str]
    fetched_ids: Sequence[str] = ()
    checkpoint_id: str | None = None
    is_pending: bool = False
    is_continued: bool = False


@dataclass(slots=True, kw_only=True)
class LatestRoot(_Stored):
    """A thread's latest response to a request that held its whole history, with the number of steps in that history."""

    response_id: str
    steps: int


@dataclass(slots=True, kw_only=True)
class GivenWarning(_Stored):
    """Marks a session that has been warned of references which Onward cannot read."""


@dataclass(slots=True, kw_only=True)
class FetchPause(_Stored):
    """Marks a scope whose chains are not to be fetched until the monotonic clock reaches `until`."""

    until: float


EntryT = TypeVar("EntryT", bound=_Stored)


class ResponseMemory:
    """Maps a scope, a kind of entry and an id to an entry. Use it only on the event loop."""

    def __init__(self, max_bytes: int) -> None:
        self._entries: LRUCache[tuple[str, type[_Stored], str], _Stored] = LRUCache(max_bytes, _measure_entry)

    @property
    def memory_bytes(self) -> int:
        """About how much memory the entries take."""
        return int(self._entries.currsize)

    def get(self, scope: str, kind: type[EntryT], entry_id: str) -> EntryT | None:
        """Return an entry, or None if it is not held."""
        entry = self._entries.get((scope, kind, entry_id))
        return entry if isinstance(entry, kind) else None

    def put(self, scope: str, entry_id: str, entry: _Stored) -> None:
        """Keep an entry, unless it alone exceeds the limit."""
        if _measure_entry(entry) <= self._entries.maxsize:
            self._entries[scope, type(entry), entry_id] = entry

    def remove(self, scope: str, kind: type[_Stored], entry_id: str) -> None:
        """Drop an entry, if it is held."""
        self._entries.pop((scope, kind, entry_id), None)

    def delete_response(self, scope: str, response_id: str) -> None:
        """Drop a response and its output items, because the client is deleting them at the provider."""
        if response := self.get(scope, StoredResponse, response_id):
            self.remove(scope, StoredResponse, response_id)
            for item_id in response.output_ids:
                self.remove(scope, StoredItem, item_id)

    def forget(self, session_key: str) -> None:
        """Drop every entry of a session."""
        for key in list(self._entries):
            if self._entries[key].session_key == session_key:
                del self._entries[key]


def _measure_entry(entry: _Stored) -> int:
    return ENTRY_OVERHEAD_BYTES + entry.size
