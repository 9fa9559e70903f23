"""Stores a call's text for people to look at later.

Under the setting `record`, every message is stored. Otherwise no text is stored until a handoff is, and then only those
of the user's lines that the handoff quotes, so that the session can still be titled and found after a restart.
"""

from __future__ import annotations

import asyncio
import time
from bisect import bisect_left

from onward.core.parse_cache import SentView
from onward.engine.call import ProxyCall
from onward.engine.live_messages import list_user_indices, read_task, read_user_text
from onward.engine.scheduling import MAX_INLINE_BYTES
from onward.logs import log_bug
from onward.store.backends.base import Statement
from onward.store.message_archive import archive_statements
from onward.store.sql_store import SqlStore
from onward.store.user_messages import user_message_statement
from onward.store.write_buffer import WriteBehindBuffer

# Of the user's messages in a history that arrives all at once, so many at each end are stored.
EARLIEST_USER_MESSAGES = 10
LATEST_USER_MESSAGES = 100


class ArchiveWriter:
    """Queues text in the write buffer. A large history is prepared in a worker thread."""

    def __init__(
        self, store: SqlStore, write_buffer: WriteBehindBuffer, stores_everything: bool, retention_seconds: float
    ) -> None:
        self._store = store
        self._write_buffer = write_buffer
        self._stores_everything = stores_everything
        self._retention_seconds = retention_seconds
        self._pending: set[asyncio.Task[None]] = set()
        self._last_fault_at = 0.0
        store.fault_listeners.append(self._on_store_fault)

    def add_call(self, call: ProxyCall, previous: SentView | None) -> None:
        """Queue this call's text for storage, skipping what was stored for the thread's `previous` call."""
        sent = call.cached.sent_view
        if sent is None or sent is previous:  # Nothing was sent.
            return
        if previous and previous.at <= max(self._last_fault_at, time.time() - self._retention_seconds):
            previous = None  # Its rows may have been lost, or have expired.
        new_indices = self._find_new_indices(sent, previous)
        has_new_prompt = previous is None or previous.system_prompt_digest != sent.system_prompt_digest
        if not new_indices and not ((has_new_prompt or sent.volatile) and self._stores_everything):
            return
        if new_indices.start == 0:
            self._add_task(call, sent)
        if sent.history.size_between(new_indices.start, new_indices.stop).wire_bytes <= MAX_INLINE_BYTES:
            self._queue(call, self._build_statements(call, sent, new_indices, has_new_prompt))
            return
        task = asyncio.create_task(self._add_in_worker_thread(call, sent, new_indices, has_new_prompt))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def flush(self) -> None:
        """Wait until all that was added is in the store."""
        if self._pending:
            await asyncio.wait(self._pending)
        await self._write_buffer.flush()

    def _on_store_fault(self) -> None:
        self._last_fault_at = time.time()

    def _find_new_indices(self, sent: SentView, previous: SentView | None) -> range:
        """Return the messages whose text may be stored, and is not yet."""
        end = self._storable_length(sent)
        if previous is None or not end:
            return range(end)
        return range(min(self._storable_length(previous), _count_shared_messages(sent, previous)), end)

    def _storable_length(self, sent: SentView) -> int:
        return len(sent.history) if self._stores_everything else sent.checkpoint.fold

    def _add_task(self, call: ProxyCall, sent: SentView) -> None:
        try:
            task = self._select_storable_lines(sent, read_task(sent))
            self._write_buffer.pending_for(call.session.identity).tasks[sent.thread] = task
        except Exception as error:
            log_bug("reading a task", error)

    async def _add_in_worker_thread(
        self, call: ProxyCall, sent: SentView, indices: range, has_new_prompt: bool
    ) -> None:
        generation = call.session.generation
        statements = await asyncio.to_thread(self._build_statements, call, sent, indices, has_new_prompt)
        if generation == call.session.generation:
            self._queue(call, statements)

    def _queue(self, call: ProxyCall, statements: list[Statement]) -> None:
        statements = [(sql, rows) for sql, rows in statements if rows]
        if statements:
            self._write_buffer.pending_for(call.session.identity).text_statements += statements

    def _build_statements(
        self, call: ProxyCall, sent: SentView, indices: range, has_new_prompt: bool
    ) -> list[Statement]:
        key = call.session.identity.key
        try:
            user_indices = list_user_indices(sent, indices.start, indices.stop)
            user_texts = []
            for index in sorted({*user_indices[:EARLIEST_USER_MESSAGES], *user_indices[-LATEST_USER_MESSAGES:]}):
                if text := self._select_storable_lines(sent, read_user_text(sent, index)):
                    user_texts.append((sent.history.messages[index].digest.hex(), text))
            statements = [user_message_statement(self._store, key, sent.thread, user_texts)]
            if self._stores_everything:
                statements += archive_statements(self._store, key, call.request, indices.start, has_new_prompt)
            return statements
        except Exception as error:
            log_bug("recording a call", error)
            return []

    def _select_storable_lines(self, sent: SentView, text: str) -> str:
        """Return all of `text` under `record`, and otherwise only the lines that the stored handoff holds too."""
        if self._stores_everything:
            return text
        handoff = sent.checkpoint.handoff.text if sent.checkpoint.handoff else ""
        return "\n".join(line for line in text.split("\n") if line in handoff).strip()


def _count_shared_messages(sent: SentView, previous: SentView) -> int:
    """Return how many messages the two histories have in common at their start."""
    hashes = sent.history.prefix_hashes
    previous_hashes = previous.history.prefix_hashes
    lengths = range(1, min(len(hashes), len(previous_hashes)))
    return bisect_left(lengths, True, key=lambda length: hashes[length] != previous_hashes[length])
