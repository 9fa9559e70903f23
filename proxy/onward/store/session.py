"""This process's copy of a session's stored state. While the store fails, the copy is all there is."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from onward.compaction.checkpoint import BLANK, Checkpoint, Head, Summary, longest
from onward.conversation.history import History
from onward.conversation.tokens import TRUSTED_TOKENS, Baseline
from onward.store.database import StoreError
from onward.store.records import Identity, Limits, State, Suppression
from onward.store.store import MOST_SUMMARIES, Store

KEPT_SESSIONS = 1024
CONVERSATIONS = 128  # under one session id, whose state is kept in memory: the main one, sub-agents and side calls
STORED_BASELINES = 4  # they are read on every call
T = TypeVar("T")


def thinned(oldest_first: list[T], worth: Callable[[T], Any]) -> list[T]:
    """Over the limit, drops the least valuable entry of the older half."""
    if len(oldest_first) <= CONVERSATIONS:
        return oldest_first
    least = min(oldest_first[: CONVERSATIONS // 2], key=worth)
    return [each for each in oldest_first if each is not least]


class Session:
    def __init__(self, identity: Identity, store: Store) -> None:
        self.identity = identity
        self.lock = asyncio.Lock()  # held from matching a checkpoint to committing the next
        self.state = State()
        self.baselines: list[Baseline] = []  # oldest first
        self.calls = 0
        self._doubted: list[Baseline] = []  # counts that wait for a second to bear them out
        self.suppressions: LRUCache[str, Suppression] = LRUCache(CONVERSATIONS)  # by conversation
        self._summaries: LRUCache[bytes, Summary | None] = LRUCache(CONVERSATIONS)  # the latest, by its opening
        self._store = store
        self._revision = ""
        self._stored_baselines = ""
        self._loaded: dict[str, Checkpoint] = {}

    async def refresh(self, subject: str) -> Limits | None:
        """Catches up with other processes. Returns what has been learned about `subject`."""
        row = await self._store.session_row(self.identity, subject)
        if row.revision != self._revision:
            self.state, self._revision = await self._store.state(self.identity.key), row.revision
            self._hold(*self._summaries.values())
        if row.baselines != self._stored_baselines:
            self._stored_baselines = row.baselines
            stored = self._store.decoded(row.baselines, list[Baseline]) if row.baselines else []
            newest = self.baselines[-1].at if self.baselines else -1
            self.baselines = [*self.baselines, *(each for each in stored if each.at > newest)] if stored else []
            del self.baselines[: -CONVERSATIONS - STORED_BASELINES]
        self.calls = max(self.calls, row.calls)
        return row.limits

    async def match(self, history: History, budget: int | None) -> tuple[Checkpoint, bool]:
        """The checkpoint to build on, and whether a longer one was passed over as made for a much smaller budget."""
        if len(self.state.summaries) >= MOST_SUMMARIES and history.cuts:
            await self._find_summary(history)
        best = head = longest(self.state.heads, history)
        if best and budget and not best.suits(budget):
            head = longest((each for each in self.state.heads if each.suits(budget)), history)
        if head is None:
            return BLANK, best is not None
        checkpoint = self._loaded.get(head.id) or await self._store.checkpoint(self.identity.key, head.id)
        return self._keep(checkpoint) if checkpoint else BLANK, head is not best

    async def _find_summary(self, history: History) -> None:
        """Only a session's newest summaries are loaded with its state, and those may all be its sub-agents'."""
        opening = history.links[history.cuts[0] + 1]
        found = longest(self.state.summaries, history)
        if found is None and opening not in self._summaries:
            rows = await self._store.fetch(
                "SELECT data FROM onward_summaries WHERE session = ? ORDER BY number", self.identity.key
            )
            self._hold(found := longest((self._store.decoded(data, Summary) for (data,) in rows), history))
        self._summaries[opening] = found

    def _hold(self, *summaries: Summary | None) -> None:
        loaded = {each.link for each in self.state.summaries}
        older = [each for each in summaries if each and each.link not in loaded]
        if older and len(self.state.summaries) >= MOST_SUMMARIES:
            self.state = replace(self.state, summaries=[*older, *self.state.summaries])

    async def was_changed_elsewhere(self, history: History) -> bool:
        """Whether a session of this name in another scope has a checkpoint on this very history."""
        query = (
            "SELECT c.length, c.link FROM onward_sessions s JOIN onward_checkpoints c ON c.session = s.session "
            "WHERE s.name = ? AND s.scope <> ? AND s.scope NOT LIKE 'shadow-%' AND c.length <= ?"
        )
        try:
            rows = await self._store.fetch(query, self.identity.name, self.identity.scope, len(history))
        except StoreError:
            return False
        return any(history.begins_with(length, bytes.fromhex(link)) for length, link in rows)

    async def commit(self, draft: Checkpoint) -> Checkpoint | None:
        """None if another process changed the session first."""
        checkpoint = replace(draft, id=secrets.token_hex(6))
        revision = await self._store.commit(self.identity, self._revision, checkpoint)
        if revision is None:
            return None
        head = Head(checkpoint.id, checkpoint.length, checkpoint.link, checkpoint.budget)
        self.state, self._revision = replace(self.state, heads=[*self.state.heads, head]), revision
        return self._keep(checkpoint)

    def _keep(self, checkpoint: Checkpoint) -> Checkpoint:
        self._loaded.pop(checkpoint.id, None)
        self._loaded[checkpoint.id] = checkpoint
        if len(self._loaded) > CONVERSATIONS:
            self._loaded = dict(thinned([*self._loaded.items()], lambda entry: entry[1].length))
        return checkpoint

    def unload(self, checkpoint: Checkpoint) -> None:
        """Frees one that has been superseded."""
        self._loaded.pop(checkpoint.id, None)

    def baselines_for(self, history: History, model: str) -> list[Baseline]:
        """Those of this conversation. A new one gets the largest of the others, for its ratio."""
        same = [each for each in self.baselines if each.model == model]
        own = [each for each in same if history.begins_with(each.length, each.link)]
        largest = (
            max(same, key=lambda each: each.local, default=None) if not own or own[-1].local < TRUSTED_TOKENS else None
        )
        return [largest, *own] if largest and largest not in own else own

    @property
    def baselines_to_store(self) -> list[Baseline]:
        """The newest, and the main conversation's."""
        newest, older = self.baselines[1 - STORED_BASELINES :], self.baselines[: 1 - STORED_BASELINES]
        return [max(older, key=_worth), *newest] if older else newest

    def doubt(self, baseline: Baseline) -> None:
        self._doubted = thinned([*self._doubted, baseline], _worth)

    def take_doubted(self, history: History, model: str) -> Baseline | None:
        """The count of this conversation's previous call, if it was doubted."""
        found = longest((each for each in self._doubted if each.model == model), history)
        self._doubted = [each for each in self._doubted if each is not found]
        return found

    def anchor(self, baseline: Baseline, history: History) -> None:
        """Replaces the baselines that this one follows on from."""
        others = [
            each
            for each in self.baselines
            if each.model != baseline.model or not history.begins_with(each.length, each.link)
        ]
        self.baselines = thinned([*others, baseline], _worth)


def _worth(baseline: Baseline) -> tuple[bool, int]:
    return baseline.is_main, baseline.length


class Sessions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._live: WeakValueDictionary[str, Session] = WeakValueDictionary()  # one lock, however full the cache
        self._recent: LRUCache[str, Session] = LRUCache(KEPT_SESSIONS)

    def get(self, identity: Identity) -> Session:
        session = self._live.get(identity.key) or Session(identity, self._store)
        self._live[identity.key] = self._recent[identity.key] = session
        return session

    def drop(self, key: str) -> None:
        self._live.pop(key, None)
        self._recent.pop(key, None)
