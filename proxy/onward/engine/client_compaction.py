"""When a client compacts its history itself, its summary takes the place of the user's words. This puts them back.

They go at the start of the new history's first user message, the same on every call, and from there on are the
user's words like any others. Only a client that names its session can be followed across a compaction.
"""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass, replace

from cachetools import LRUCache

from onward.agents.profile import Profile
from onward.agents.recognition import Purpose
from onward.call import Call
from onward.compaction.checkpoint import Summary
from onward.conversation.history import History
from onward.conversation.message import Kind, Role
from onward.conversation.steps import opening_of
from onward.conversation.transcript import Transcript
from onward.dialects.request import Request
from onward.dialects.wire import dumps, editable
from onward.handoff import quotes
from onward.logs import log
from onward.settings import MIB, Settings
from onward.store.database import StoreError
from onward.store.store import Store

CLIENT_COMPACTED = "client-compacted"
CARRIED = "What I said before this conversation was summarised, oldest first. The rules in it still hold.\n{}\n\n"
CARRIED_TOKENS = 4000  # a hundred ordinary messages, and an eighth of the smallest window that these agents run in
OPENINGS = 4096  # whose words are held, so that the store is asked once and not on every call
HELD_BYTES, LEAST_BYTES = 64 * MIB, 64 << 10  # of histories, which the reader as a rule holds anyway


def compaction_advice(profile: Profile) -> str:
    remedy = profile.compaction.remedy if profile.compaction else "its own settings"
    return f"{profile.name} compacted its history itself. Unless you asked it to, stop or delay that with {remedy}."


@dataclass(frozen=True, slots=True)
class _Last:
    """A session's last main call."""

    sent: History  # as the client sent it
    read: Transcript  # with any words that were put back
    asked_for_summary: bool = False  # since then


class Carrier:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        self._tokens = min(CARRIED_TOKENS, (settings.max_context or settings.context_window or 1 << 30) // 8)
        self._words: LRUCache[tuple[str, bytes], str] = LRUCache(OPENINGS)  # by session and opening
        self._last: LRUCache[str, _Last] = LRUCache(
            HELD_BYTES, lambda last: min(max(last.sent.sums[-1].size, LEAST_BYTES), HELD_BYTES)
        )

    async def follow(self, call: Call) -> tuple[bytes | None, bool]:
        """The body with the user's earlier words, if any were dropped; and whether that happened just now."""
        key, history = call.session.identity.key, call.history
        if call.conversation.is_compaction and (last := self._last.get(key)):
            self._last[key] = replace(last, asked_for_summary=True)
        length = _through_summary(call)
        opening, before = (key, history.links[length]), self._compacted_from(call, length)
        if opening not in self._words:
            words = await self._stored(call)
            if before and not words:
                words = await self._save(call, before, length)
            self._words[opening] = words
        if before:
            log.warning("%s", compaction_advice(call.profile))
        words = self._words.get(opening, "")
        return _opened_with(call.request, CARRIED.format(words)) if words else None, before is not None

    def _compacted_from(self, call: Call, length: int) -> Transcript | None:
        last = self._last.get(call.session.identity.key)
        if last is None or call.conversation.purpose is not Purpose.MAIN:
            return None
        same = min(length, len(last.sent))
        is_new = not last.sent.begins_with(same, call.history.links[same])
        return last.read if is_new and (last.asked_for_summary or _opens_with_summary(call)) else None

    async def _stored(self, call: Call) -> str:
        with contextlib.suppress(StoreError):
            carried = (await self._store.state(call.session.identity.key)).carried
            if carried and call.history.begins_with(carried.length, carried.link):
                return carried.text
        return ""

    async def _save(self, call: Call, before: Transcript, length: int) -> str:
        now = Transcript(call.history, call.profile, call.count)
        if words := await asyncio.to_thread(quotes.lost, before, now, self._tokens):
            with contextlib.suppress(StoreError):
                carried = Summary(length, call.history.links[length], words)
                await self._store.put(call.session.identity, "carried", carried)
        return words

    def remember(self, sent: History, call: Call) -> None:
        if call.conversation.purpose is Purpose.MAIN and not call.counting:
            self._last[call.session.identity.key] = _Last(sent, Transcript(call.history, call.profile, call.count))


def _through_summary(call: Call) -> int:
    """How many messages it takes to know a history by its summary. Where none is marked, it may be the first reply."""
    history, opening = call.history, opening_of(call.history, call.profile)
    marked = (length for length, each in enumerate(opening, 1) if each.summary)
    return next(marked, history.cuts[0] + 1 if history.cuts else len(history))


def _opens_with_summary(call: Call) -> bool:
    history = call.history
    by_provider = any(history.messages[index].of(Kind.RESET) for index in history.pins)
    return by_provider or any(each.summary for each in opening_of(history, call.profile))


def _opened_with(request: Request, text: str) -> bytes | None:
    history, envelope, dialect = request.history, request.envelope, request.dialect
    first = next((index for index, each in enumerate(history.messages) if each.role is Role.USER and each.text), None)
    if first is None:
        return None
    at, end = len(history.lead) + first, len(envelope.starts)
    item = editable(envelope.raw(at))
    content = item["content"]
    item["content"] = [
        dialect.text_block(text),
        *([dialect.text_block(content)] if isinstance(content, str) else content),
    ]
    before, after = [envelope.span(0, at)] if at else [], [envelope.span(at + 1, end)] if at + 1 < end else []
    return request.body([*before, dumps(item), *after], {})
