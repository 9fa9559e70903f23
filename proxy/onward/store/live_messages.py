"""The user's words that a process has in memory. The store's lists and searches add them to what is stored."""

from __future__ import annotations

from collections.abc import Iterator


class LiveUserMessages:
    """Holds nothing, as is true of a command that only opens the store. A running proxy uses a subclass.

    The iterators read lazily, and may be used in another thread.
    """

    def task(self, key: str, thread: str) -> str | None:
        """Return the start of the thread's first request, or None if the thread is not held."""
        return None

    def thread_messages(self, key: str, thread: str) -> Iterator[str] | None:
        """Return the user's messages in one thread, oldest first, or None if the thread is not held."""
        return None

    def all_messages(self) -> list[tuple[str, Iterator[str]]]:
        """Return the session's key and the user's messages for each history, newest first."""
        return []
