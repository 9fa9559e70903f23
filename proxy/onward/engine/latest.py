"""The latest view of each conversation, for the inspector. It is held in memory only, since it is the whole history."""

from __future__ import annotations

from dataclasses import dataclass

from cachetools import TTLCache

from onward.compaction.checkpoint import Checkpoint
from onward.conversation.history import History

HELD_BYTES = 64 << 20  # of request bodies: a dozen full windows of a million tokens
HELD_SECONDS = 3600.0


@dataclass(frozen=True, slots=True)
class Held:
    at: float  # when its call began
    history: History
    checkpoint: Checkpoint
    fixed_tokens: int  # the system prompt and the tools
    size: int


class LatestViews:
    def __init__(self) -> None:
        self._held: TTLCache[tuple[str, str], Held] = TTLCache(HELD_BYTES, HELD_SECONDS, getsizeof=_room)

    def keep(self, session: str, conversation: str, held: Held) -> None:
        self._held[session, conversation] = held

    def get(self, session: str, conversation: str) -> Held | None:
        return self._held.get((session, conversation))

    def drop(self, session: str) -> None:
        for key in [key for key in self._held if key[0] == session]:
            self._held.pop(key, None)


def _room(held: Held) -> int:
    """Even a small view takes some room, and the largest is still held."""
    return min(max(held.size, HELD_BYTES // 256), HELD_BYTES)
