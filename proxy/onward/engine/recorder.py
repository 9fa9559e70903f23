"""What is stored of a call for people to look at later: the user's words, and under `record` every message."""

from __future__ import annotations

import asyncio
import time
from bisect import bisect_left, bisect_right

from onward.core.readings import Shown
from onward.engine.reader import INLINE_BYTES
from onward.live import LiveCall
from onward.logs import log_bug
from onward.store import recording, words
from onward.store.database import Statement
from onward.store.journal import Journal
from onward.store.store import Store
from onward.transcript.findings import Voice
from onward.transcript.history import History
from onward.transcript.message import Role
from onward.transcript.provenance import of_step
from onward.transcript.secrets import redact
from onward.transcript.text import ends

EARLIEST, LATEST = 10, 100  # of the user's turns, in a history that arrives all at once


class Recorder:
    def __init__(self, store: Store, journal: Journal, records: bool) -> None:
        self._store, self._journal, self._records = store, journal, records
        self._pending: set[asyncio.Task[None]] = set()
        self._faulted = 0.0  # what was noted before then may have been lost
        store.fault_listeners.append(self._note_fault)

    def _note_fault(self) -> None:
        self._faulted = time.time()

    def note(self, call: LiveCall, before: Shown | None) -> None:
        """After the call. `before` is that which it follows."""
        before = before if before and before.at > self._faulted else None
        start = _shared(call.history, before.history) if before else 0
        has_prompt = before is not None and before.prompt_digest == call.request.prompt_digest
        if call.history.weight(start, len(call.history)).size <= INLINE_BYTES:
            self._keep(call, self._statements(call, start, has_prompt))
            return
        self._pending.add(task := asyncio.create_task(self._note_slowly(call, start, has_prompt)))
        task.add_done_callback(self._pending.discard)

    async def flush(self) -> None:
        if self._pending:
            await asyncio.wait(self._pending)
        await self._journal.flush()

    async def _note_slowly(self, call: LiveCall, start: int, has_prompt: bool) -> None:
        conversation = call.conversation
        statements = await asyncio.to_thread(self._statements, call, start, has_prompt)
        if conversation is call.conversation:  # or it has been forgotten
            self._keep(call, statements)

    def _keep(self, call: LiveCall, statements: list[Statement]) -> None:
        if statements := [each for each in statements if each[1]]:
            self._journal.activity(call.session.identity).texts += statements

    def _statements(self, call: LiveCall, start: int, has_prompt: bool) -> list[Statement]:
        key = call.session.identity.key
        try:
            whole = recording.keeping(self._store, key, call.request, start, not has_prompt) if self._records else []
            return [words.keeping(self._store, key, call.thread.id, _said(call, start)), *whole]
        except Exception as error:
            log_bug("recording a call", error)
            return []


def _shared(history: History, earlier: History) -> int:
    """How many messages they open with alike."""
    most = min(len(history), len(earlier))
    return bisect_left(range(1, most + 1), True, key=lambda length: history.links[length] != earlier.links[length])


def _said(call: LiveCall, start: int) -> list[tuple[str, str]]:
    history, said = call.history, []
    turns = [at for at, each in enumerate(history.messages[start:], start) if each.role is Role.USER and each.text]
    for at in sorted({*turns[:EARLIEST], *turns[-LATEST:]}):
        step = bisect_right(history.cuts, at)
        first = history.cuts[step - 1] if step else 0
        found = of_step(history.messages[first : history.step_end(at)], call.profile, is_opening=not step)[at - first]
        if found.voice >= Voice.ASIDE:
            kept = ends(redact(ends(found.words, 4 * words.CHARACTERS)), words.CHARACTERS)
            said.append((history.messages[at].digest.hex(), kept))
    return said
