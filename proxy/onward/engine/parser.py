"""Finds the session that a request belongs to, and parses the request through that session's parse cache."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import Sequence
from functools import partial
from weakref import WeakValueDictionary

from cachetools import LRUCache

from onward.adapters.envelope import split_body
from onward.core.parse_cache import CachedRequest
from onward.core.records import HistoryRef, SessionIdentity
from onward.core.session import Session
from onward.engine.call import HttpRequest
from onward.engine.identity import Sender, guess_session_names
from onward.engine.scheduling import MAX_INLINE_BYTES, WorkScheduler
from onward.engine.session_cache import SessionCache
from onward.errors import StoreError, UnknownRequestShape
from onward.history.history import History
from onward.store.sql_store import SqlStore
from onward.tokenizer import Tokenizer

MAX_CACHED_LEGACY_SESSIONS = 256


class RequestParser:
    """Parses requests, on the event loop if little of them is new and otherwise in a worker thread."""

    def __init__(
        self, tokenizer: Tokenizer, sessions: SessionCache, store: SqlStore, scheduler: WorkScheduler, max_messages: int
    ) -> None:
        self._tokenizer = tokenizer
        self._sessions = sessions
        self._store = store
        self._scheduler = scheduler
        self._max_messages = max_messages
        # The guessed session that called last, by scope.
        self._latest_guessed: WeakValueDictionary[str, Session] = WeakValueDictionary()
        # The histories that an earlier release stored under a guessed name, by the session's key and revision.
        self._legacy_histories: LRUCache[tuple[str, str], list[Sequence[HistoryRef]]] = LRUCache(
            MAX_CACHED_LEGACY_SESSIONS
        )

    async def parse(self, http: HttpRequest, sender: Sender) -> tuple[Session, CachedRequest]:
        """Return the request's session and its entry in that session's cache.

        Raises BadRequest and UnknownRequestShape.
        """
        body = http.decoded_body.removeprefix(codecs.BOM_UTF8)
        if len(body) > MAX_INLINE_BYTES:
            await self._tokenizer.wait_until_ready()
        try:
            return await self._parse_body(http, sender, body)
        except UnknownRequestShape:
            # Some APIs take a shorthand, such as a string in place of the list of messages.
            expanded = await asyncio.to_thread(http.adapter.expand_shorthand, body)
            if expanded is None:
                raise
            return await self._parse_body(http, sender, expanded)

    def move_to_session(self, cached: CachedRequest, session: Session, name: str) -> Session:
        """Return the session of this name, and move a parsed request there from the session that was first guessed."""
        identity = SessionIdentity(session.identity.scope, name)
        if identity == session.identity:
            return session
        session.parse_cache.discard(cached)
        session = self._sessions.get(identity)
        session.parse_cache.adopt(cached)
        self._latest_guessed[identity.scope] = session
        return session

    async def _parse_body(self, http: HttpRequest, sender: Sender, body: bytes) -> tuple[Session, CachedRequest]:
        if sender.session_name:
            session = self._sessions.get(SessionIdentity(sender.scope, sender.session_name))
            return session, await self._parse_in_session(http, session, body)

        name, *legacy_names = await self._guess_names(http, sender.scope, body)
        session = self._sessions.get(SessionIdentity(sender.scope, name))
        self._latest_guessed[sender.scope] = session
        cached = await self._parse_in_session(http, session, body)
        for legacy_name in legacy_names:
            identity = SessionIdentity(sender.scope, legacy_name)
            if await self._is_stored_under(identity, cached.request.history):
                session = self._sessions.get(identity)
                session.parse_cache.adopt(cached)
                break
        return session, cached

    async def _parse_in_session(self, http: HttpRequest, session: Session, body: bytes) -> CachedRequest:
        try:
            async with session.lock:
                cache = session.parse_cache
                count_tokens = self._tokenizer.count
                closest, http.new_bytes = cache.find_closest(http.adapter, body, count_tokens)
                parse = partial(cache.parse, http.adapter, body, count_tokens, closest, self._max_messages)
                if http.new_bytes <= MAX_INLINE_BYTES:
                    return parse()
                return await self._scheduler.run_to_completion(self._scheduler.submit(http, parse))
        finally:
            self._sessions.enforce_budget(session)

    async def _guess_names(self, http: HttpRequest, scope: str, body: bytes) -> list[str]:
        """Return the names for a request that gives none. It most often continues the session that called last."""
        adapter = http.adapter
        previous = None
        new_bytes = len(body)
        if latest := self._latest_guessed.get(scope):
            closest, new_bytes = latest.parse_cache.find_closest(adapter, body, self._tokenizer.count)
            previous = closest.request if closest else None

        def guess() -> list[str]:
            previous_envelope = previous.envelope if previous else None
            envelope = split_body(body, adapter.messages_field, self._max_messages, previous_envelope)
            return guess_session_names(adapter, envelope, previous, http.headers)

        if new_bytes <= MAX_INLINE_BYTES:
            return guess()
        return await asyncio.to_thread(guess)

    async def _is_stored_under(self, identity: SessionIdentity, history: History) -> bool:
        """Return whether an earlier release stored anything of this very history under that name."""
        try:
            row = await self._store.load_session_row(identity, "")
            if not row.revision:
                return False
            key = (identity.key, row.revision)
            if key not in self._legacy_histories:
                self._legacy_histories[key] = await self._store.load_legacy_pins(identity.key)
        except StoreError:
            return False
        return any(
            all(history.begins_with(ref.length, ref.link) for ref in refs) for refs in self._legacy_histories[key]
        )
