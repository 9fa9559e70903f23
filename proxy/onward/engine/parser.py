"""From a body to its session and its reading."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
from collections.abc import Sequence
from weakref import WeakValueDictionary

from cachetools import LRUCache

from onward.adapters.envelope import split_body
from onward.core.parse_cache import Reading
from onward.core.records import HistoryRef, SessionIdentity
from onward.engine.call import HttpRequest
from onward.engine.identity import Sender, guessed_names
from onward.engine.scheduling import WorkScheduler, finishing
from onward.engine.session_cache import SessionCache
from onward.errors import StoreError, UnknownRequestShape
from onward.history.history import History
from onward.store.session import Session
from onward.store.sql_store import SqlStore
from onward.tokenizer import Tokenizer

INLINE_BYTES = 24 << 10  # more new bytes than this are read in a thread
FORMER_SESSIONS = 256


class Reader:
    def __init__(
        self, tokenizer: Tokenizer, sessions: SessionCache, store: SqlStore, turns: WorkScheduler, most: int
    ) -> None:
        self._tokenizer, self._sessions, self._store, self._turns = tokenizer, sessions, store, turns
        self._most = most  # messages
        self._last_guessed: WeakValueDictionary[str, Session] = WeakValueDictionary()  # by scope
        self._stored: LRUCache[tuple[str, str], list[Sequence[HistoryRef]]] = LRUCache(FORMER_SESSIONS)

    async def read(self, incoming: HttpRequest, sender: Sender) -> tuple[Session, Reading]:
        """Raises BadRequest and Unreadable."""
        body = incoming.decoded_body.removeprefix(codecs.BOM_UTF8)
        if len(body) > INLINE_BYTES:
            await self._tokenizer.wait_until_ready()
        try:
            return await self._read(incoming, sender, body)
        except UnknownRequestShape:
            if (normal := await asyncio.to_thread(incoming.adapter.expand_shorthand, body)) is None:
                raise
            return await self._read(incoming, sender, normal)

    async def _read(self, incoming: HttpRequest, sender: Sender, body: bytes) -> tuple[Session, Reading]:
        name, *former = [sender.session] if sender.session else await self._guess(incoming, sender.scope, body)
        session = self._sessions.get(SessionIdentity(sender.scope, name))
        if not sender.session:
            self._last_guessed[sender.scope] = session
        reading = await self._reading(incoming, session, body)
        for identity in (SessionIdentity(sender.scope, each) for each in former):
            if await self._holds(identity, reading.request.history):
                (session := self._sessions.get(identity)).conversation.readings.adopt(reading)
                break
        return session, reading

    async def _reading(self, incoming: HttpRequest, session: Session, body: bytes) -> Reading:
        try:
            async with session.lock:
                readings, count, dialect = session.conversation.readings, self._tokenizer.count, incoming.adapter
                earlier, incoming.new_bytes = readings.closest(dialect, body, count)
                if incoming.new_bytes <= INLINE_BYTES:
                    return readings.read(dialect, body, count, earlier, self._most)
                work = self._turns.run(incoming, lambda: readings.read(dialect, body, count, earlier, self._most))
                return await finishing(work)
        finally:
            self._sessions.settle(session)

    async def _guess(self, incoming: HttpRequest, scope: str, body: bytes) -> list[str]:
        """The names of a session that names none. It is most often the one that called last."""
        dialect, last = incoming.adapter, self._last_guessed.get(scope)
        earlier, new = None, len(body)
        if last:
            earlier, new = last.conversation.readings.closest(dialect, body, self._tokenizer.count)
        before = earlier.request if earlier else None

        def guess() -> list[str]:
            envelope = split_body(body, dialect.messages_field, self._most, before.envelope if before else None)
            return guessed_names(dialect, envelope, before, incoming.headers)

        return guess() if new <= INLINE_BYTES else await asyncio.to_thread(guess)

    async def _holds(self, identity: SessionIdentity, history: History) -> bool:
        """Whether an earlier release stored anything of this very history under that name."""
        with contextlib.suppress(StoreError):
            if not (revision := (await self._store.load_session_row(identity, "")).revision):
                return False
            if (key := (identity.key, revision)) not in self._stored:
                self._stored[key] = await self._store.load_legacy_pins(identity.key)
            return any(all(history.begins_with(pin.length, pin.link) for pin in pins) for pins in self._stored[key])
        return False
