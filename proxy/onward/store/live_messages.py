"""The store's access to the user's messages that are only in a process's memory.

By default, a session that was never compacted leaves no text in the store. A running proxy can still title and search
such a session, because it holds the session's latest history. The store's queries read that history through this class.
"""

from __future__ import annotations

from collections.abc import Iterator


class LiveUserMessages:
    """A source with no messages, which suits a command that only opens the store. A running proxy uses a subclass.

    The iterators read lazily, and may be used in a worker thread.
    """

    def task(self, key: str, thread_id: str) -> str | None:
        """Return the start of a thread's first request, or None if the thread is not in memory."""
        return None

    def thread_messages(self, key: str, thread_id: str) -> Iterator[str] | None:
        """Return the user's messages in one thread, oldest first, or None if the thread is not in memory."""
        return None

    def all_messages(self) -> list[tuple[str, Iterator[str]]]:
        """Return the session's key and the user's messages for each history in memory, newest first."""
        return []
