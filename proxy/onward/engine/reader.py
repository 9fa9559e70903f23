"""Reads request bodies, remembering recent ones so that each message is parsed, hashed and counted once."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from cachetools import LRUCache

from onward.conversation.history import History
from onward.conversation.message import Count
from onward.dialects.base import Dialect
from onward.dialects.envelope import Envelope, split
from onward.dialects.request import Request, read
from onward.dialects.wire import Unreadable
from onward.engine.former_names import FormerNames
from onward.engine.identity import derived_session
from onward.engine.tokenizer import Tokenizer
from onward.store.session import thinned

T = TypeVar("T")
CACHE_BYTES = 192 << 20
LEAST_BYTES = 192 << 10  # charged for any session, which bounds their number
SESSION_BYTES = CACHE_BYTES // 2  # for the conversations under one session id
GLANCE_BYTES = 256
INLINE_BYTES = 24 << 10  # more new bytes than this are read in a thread


@dataclass(frozen=True, slots=True)
class Reading:
    request: Request
    session: str
    count: Count
    size: int  # about what it keeps alive: the body, its texts, and the objects of each message


def _memory(readings: list[Reading]) -> int:
    return min(max(sum(each.size for each in readings), LEAST_BYTES), CACHE_BYTES)


class Reader:
    def __init__(self, tokenizer: Tokenizer, max_messages: int, former: FormerNames | None = None) -> None:
        self._former = former
        self._tokenizer = tokenizer
        self._most = max_messages
        self._recent: LRUCache[tuple[str, str], list[Reading]] = LRUCache(CACHE_BYTES, _memory)
        self._last_unnamed: LRUCache[str, str] = LRUCache(1024)  # by scope

    async def read(self, dialect: Dialect, body: bytes, scope: str, named: str | None) -> Reading:
        body = body.removeprefix(codecs.BOM_UTF8)
        try:
            reading = await self._read(dialect, body, scope, named)
        except Unreadable:
            if (normal := await asyncio.to_thread(dialect.normalised, body)) is None:
                raise
            reading = await self._read(dialect, normal, scope, named)
        former = await self._former.stored(scope, reading.request.history) if self._former and not named else None
        return replace(reading, session=former) if former else reading

    async def _read(self, dialect: Dialect, body: bytes, scope: str, named: str | None) -> Reading:
        if len(body) > INLINE_BYTES:
            await self._tokenizer.settle()
        count = self._tokenizer.count
        earlier, new = self._closest(dialect, body, scope, named or self._last_unnamed.get(scope), count)
        session = named or (earlier.session if earlier and _same_opening(earlier.request, body, new) else None)
        if session is None:
            session = await _run(len(body), lambda: derived_session(dialect, self._split(dialect, body, None)))
            earlier, new = self._closest(dialect, body, scope, session, count)
        before = earlier.request if earlier else None
        envelope = await _run(new, lambda: self._split(dialect, body, before))
        if not named:
            self._last_unnamed[scope] = session
        request = await _run(new, lambda: read(dialect, envelope, count, before))
        return self._keep(scope, Reading(request, session, count, 2 * len(body) + 1500 * len(request.history)), earlier)

    def _keep(self, scope: str, reading: Reading, earlier: Reading | None) -> Reading:
        """In the place of `earlier`, unless that is another conversation's."""
        key = (scope, reading.session)
        replaced = earlier if earlier and _carries_on(reading.request.history, earlier.request.history) else None
        kept = [each for each in self._recent.get(key, ()) if each is not replaced and each.count is reading.count]
        kept = thinned([*kept, reading], lambda each: each.size)
        while len(kept) > 2 and _memory(kept) > SESSION_BYTES:  # the largest costs most to read again
            largest = max(kept, key=lambda each: each.size)
            del kept[kept[0] is largest]
        self._recent[key] = kept
        return reading

    def _split(self, dialect: Dialect, body: bytes, earlier: Request | None) -> Envelope:
        return split(body, dialect.key, self._most, earlier.envelope if earlier else None)

    def _closest(
        self, dialect: Dialect, body: bytes, scope: str, session: str | None, count: Count
    ) -> tuple[Reading | None, int]:
        """The session's reading that shares most with `body`, and how many bytes of `body` are new."""
        best, most = None, -1
        recent = self._recent.get((scope, session or ""), [])
        for each in [each for each in recent if _may_repeat(body, each.request)] or recent:
            envelope = each.request.envelope
            if each.request.dialect is dialect and each.count is count:
                shared = envelope.shared_with(body)
                if (size := envelope.ends[shared - 1] if shared else 0) > most:
                    best, most = each, size
        return best, len(body) - max(most, 0)


def _may_repeat(body: bytes, earlier: Request) -> bool:
    """A quick look for the start of its newest reply in the same place, which tells conversations apart."""
    if not earlier.history.cuts:
        return False
    envelope, index = earlier.envelope, len(earlier.history.lead) + earlier.history.cuts[-1]
    start = envelope.starts[index]
    return body.startswith(envelope.body[start : min(start + GLANCE_BYTES, envelope.ends[index])], start)


def _carries_on(history: History, earlier: History) -> bool:
    """Whether it opens as `earlier` does, and has one of its latest replies. Clients rewrite what lies between."""
    opening = earlier.cuts[0] if earlier.cuts else len(earlier)
    latest = (cut for cut in earlier.cuts[-2:] if cut < len(history))
    is_continued = not earlier.cuts or any(history.messages[n].digest == earlier.messages[n].digest for n in latest)
    return is_continued and history.begins_with(opening, earlier.links[opening])


def _same_opening(earlier: Request, body: bytes, new: int) -> bool:
    history = earlier.history
    return bool(history.cuts) and len(body) - new >= earlier.envelope.ends[len(history.lead) + history.cuts[0]]


async def _run(size: int, work: Callable[[], T]) -> T:
    return work() if size <= INLINE_BYTES else await asyncio.to_thread(work)
