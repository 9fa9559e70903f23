"""The bound on everything that a session keeps in memory for each of its threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# How many of a session's threads have their state kept in memory.
MAX_THREADS = 128


def evict_if_full(entries: list[T], value: Callable[[T], Any]) -> list[T]:
    """Return the entries, which are oldest first, without the least valuable of the older half if there are too many.

    Dropping simply the oldest would let a burst of short sub-agents push out the long main thread.
    """
    if len(entries) <= MAX_THREADS:
        return entries
    evicted = min(entries[: MAX_THREADS // 2], key=value)
    return [entry for entry in entries if entry is not evicted]
