"""From a body to its session and its reading."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
from weakref import WeakValueDictionary

from onward.core.readings import Reading
from onward.dialects.envelope import split
from onward.dialects.wire import Unreadable
from onward.engine.identity import Sender, guessed_names
from onward.engine.sessions import Sessions
from onward.engine.turns import Turns, finishing
from onward.live import Incoming
from onward.store.database import StoreError
from onward.store.records import Identity
from onward.store.session import Session
from onward.store.store import Store
from onward.tokenizer import Tokenizer

INLINE_BYTES = 24 << 10  # more new bytes than this are read in a thread


class Reader:
    def __init__(self, tokenizer: Tokenizer, sessions: Sessions, store: Store, turns: Turns, most: int) -> None:
        self._tokenizer, self._sessions, self._store, self._turns = tokenizer, sessions, store, turns
        self._most = most  # messages
        self._last_guessed: WeakValueDictionary[str, Session] = WeakValueDictionary()  # by scope

    async def read(self, incoming: Incoming, sender: Sender) -> tuple[Session, Reading]:
        """Raises BadRequest and Unreadable."""
        body = incoming.plain.removeprefix(codecs.BOM_UTF8)
        if len(body) > INLINE_BYTES:
            await self._tokenizer.settle()
        try:
            return await self._read(incoming, sender, body)
        except Unreadable:
            if (normal := await asyncio.to_thread(incoming.dialect.normalised, body)) is None:
                raise
            return await self._read(incoming, sender, normal)

    async def _read(self, incoming: Incoming, sender: Sender, body: bytes) -> tuple[Session, Reading]:
        name = sender.session or await self._guess(incoming, sender.scope, body)
        session, dialect = self._sessions.get(Identity(sender.scope, name)), incoming.dialect
        if not sender.session:
            self._last_guessed[sender.scope] = session
        try:
            async with session.lock:
                readings, count = session.conversation.readings, self._tokenizer.count
                earlier, incoming.new_bytes = readings.closest(dialect, body, count)
                if incoming.new_bytes <= INLINE_BYTES:
                    return session, readings.read(dialect, body, count, earlier, self._most)
                work = self._turns.run(incoming, lambda: readings.read(dialect, body, count, earlier, self._most))
                return session, await finishing(work)
        finally:
            self._sessions.settle(session)

    async def _guess(self, incoming: Incoming, scope: str, body: bytes) -> str:
        """The name of a session that names none. It is most often the one that called last."""
        dialect, last = incoming.dialect, self._last_guessed.get(scope)
        earlier, new = None, len(body)
        if last:
            earlier, new = last.conversation.readings.closest(dialect, body, self._tokenizer.count)
        before = earlier.request if earlier else None

        def guess() -> list[str]:
            return guessed_names(
                dialect, split(body, dialect.key, self._most, before.envelope if before else None), before
            )

        name, *former = guess() if new <= INLINE_BYTES else await asyncio.to_thread(guess)
        for each in former:
            with contextlib.suppress(StoreError):
                if (await self._store.session_row(Identity(scope, each), "")).calls:
                    return each
        return name
