"""Storing a call's text for people to look at later.

Under the setting `record`, every message is stored. Otherwise no text is stored until a handoff is, and then only the
user's words that the handoff quotes, so that the session can still be titled and found after a restart.
"""

from __future__ import annotations

import asyncio
import time
from bisect import bisect_left

from onward.core.parse_cache import SentView
from onward.engine.call import ProxyCall
from onward.engine.parser import INLINE_BYTES
from onward.engine.user_words import task_of, user_turns, words_at
from onward.logs import log_bug
from onward.store.backends.base import Statement
from onward.store.message_archive import archive_statements
from onward.store.sql_store import SqlStore
from onward.store.user_messages import user_message_statement
from onward.store.write_buffer import WriteBehindBuffer

# Of the user's turns in a history that arrives all at once, so many at each end are stored.
EARLIEST_TURNS = 10
LATEST_TURNS = 100


class ArchiveWriter:
    """Queues text for the journal. Large histories are prepared in a thread."""

    def __init__(self, store: SqlStore, journal: WriteBehindBuffer, records: bool, retention_seconds: float) -> None:
        self._store = store
        self._journal = journal
        self._records = records
        self._retention_seconds = retention_seconds
        self._pending: set[asyncio.Task[None]] = set()
        self._last_fault = 0.0
        store.fault_listeners.append(self._note_fault)

    def _note_fault(self) -> None:
        self._last_fault = time.time()

    def note(self, call: ProxyCall, previous: SentView | None) -> None:
        """Queue this call's text for storage, skipping what was stored for the thread's `previous` call."""
        shown = call.reading.shown
        if shown is None or shown is previous:  # nothing was sent
            return
        if previous and previous.at <= max(self._last_fault, time.time() - self._retention_seconds):
            previous = None  # its rows may have been lost, or have expired
        start, end = self._new_range(shown, previous)
        has_prompt = previous is not None and previous.system_prompt_digest == shown.system_prompt_digest
        if start >= end and (has_prompt or not self._records):
            return
        if start == 0:
            self._note_task(call, shown)
        if shown.history.size_between(start, end).wire_bytes <= INLINE_BYTES:
            self._queue(call, self._statements(call, shown, range(start, end), has_prompt))
            return
        task = asyncio.create_task(self._note_in_thread(call, shown, range(start, end), has_prompt))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def flush(self) -> None:
        """Wait until all that was noted is in the store."""
        if self._pending:
            await asyncio.wait(self._pending)
        await self._journal.flush()

    def _new_range(self, shown: SentView, previous: SentView | None) -> tuple[int, int]:
        """Return the range of messages whose text may be stored, and is not yet."""
        end = len(shown.history) if self._records else shown.checkpoint.fold
        if previous is None or not end:
            return 0, end
        stored = len(previous.history) if self._records else previous.checkpoint.fold
        return min(stored, _shared_length(shown, previous)), end

    def _note_task(self, call: ProxyCall, shown: SentView) -> None:
        try:
            self._journal.pending_for(call.session.identity).tasks[shown.thread] = self._storable(shown, task_of(shown))
        except Exception as error:
            log_bug("reading a task", error)

    async def _note_in_thread(self, call: ProxyCall, shown: SentView, new: range, has_prompt: bool) -> None:
        conversation = call.conversation
        statements = await asyncio.to_thread(self._statements, call, shown, new, has_prompt)
        if conversation is call.conversation:  # otherwise the session has been forgotten
            self._queue(call, statements)

    def _queue(self, call: ProxyCall, statements: list[Statement]) -> None:
        if statements := [(sql, rows) for sql, rows in statements if rows]:
            self._journal.pending_for(call.session.identity).text_statements += statements

    def _statements(self, call: ProxyCall, shown: SentView, new: range, has_prompt: bool) -> list[Statement]:
        key = call.session.identity.key
        try:
            turns = user_turns(shown, new.start, new.stop)
            said = []
            for index in sorted({*turns[:EARLIEST_TURNS], *turns[-LATEST_TURNS:]}):
                if text := self._storable(shown, words_at(shown, index)):
                    said.append((shown.history.messages[index].digest.hex(), text))
            statements = [user_message_statement(self._store, key, shown.thread, said)]
            if self._records:
                statements += archive_statements(self._store, key, call.request, new.start, not has_prompt)
            return statements
        except Exception as error:
            log_bug("recording a call", error)
            return []

    def _storable(self, shown: SentView, text: str) -> str:
        """Return all of `text` under `record`, and otherwise only the lines that the stored handoff holds too."""
        if self._records:
            return text
        handoff = shown.checkpoint.handoff.text if shown.checkpoint.handoff else ""
        return "\n".join(line for line in text.split("\n") if line in handoff).strip()


def _shared_length(shown: SentView, previous: SentView) -> int:
    """Return how many messages the two histories have in common at their start."""
    ours, theirs = shown.history.prefix_hashes, previous.history.prefix_hashes
    lengths = range(1, min(len(ours), len(theirs)))
    return bisect_left(lengths, True, key=lambda length: ours[length] != theirs[length])
