"""This process's copy of a session's stored state. While the store fails, the copy is all there is."""

from __future__ import annotations

import asyncio
import secrets
from dataclasses import replace
from weakref import WeakValueDictionary

from cachetools import LRUCache

from onward.compaction.checkpoint import BLANK, Checkpoint, Head, longest
from onward.conversation.history import History
from onward.conversation.tokens import Baseline
from onward.store.database import StoreError
from onward.store.records import Identity, Limits, State
from onward.store.store import Store

KEPT_SESSIONS = 1024
KEPT_CHECKPOINTS = 3
BASELINES = 4  # conversations and models under one session id


class Session:
    def __init__(self, identity: Identity, store: Store) -> None:
        self.identity = identity
        self.lock = asyncio.Lock()  # held from matching a checkpoint to committing the next
        self.state = State()
        self.baselines: list[Baseline] = []  # oldest first
        self.calls = 0
        self._doubted: list[Baseline] = []  # counts that wait for a second to bear them out
        self._store = store
        self._revision = ""
        self._stored_baselines = ""
        self._loaded: dict[str, Checkpoint] = {}

    async def refresh(self, subject: str) -> Limits | None:
        """Catches up with other processes. Returns what has been learned about `subject`."""
        row = await self._store.session_row(self.identity, subject)
        if row.revision != self._revision:
            self.state, self._revision = await self._store.state(self.identity.key), row.revision
        if row.baselines != self._stored_baselines:
            self._stored_baselines = row.baselines
            stored = self._store.decoded(row.baselines, list[Baseline]) if row.baselines else []
            if not stored or not self.baselines or stored[-1].at > self.baselines[-1].at:
                self.baselines = stored
        self.calls = max(self.calls, row.calls)
        return row.limits

    async def match(self, history: History, budget: int | None) -> tuple[Checkpoint, bool]:
        """The checkpoint to build on, and whether a longer one was passed over as made for a much smaller budget."""
        best = head = longest(self.state.heads, history)
        if best and budget and not best.suits(budget):
            head = longest((each for each in self.state.heads if each.suits(budget)), history)
        if head is None:
            return BLANK, best is not None
        checkpoint = self._loaded.get(head.id) or await self._store.checkpoint(self.identity.key, head.id)
        return self._keep(checkpoint) if checkpoint else BLANK, head is not best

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
        return any(
            link in (each[length].hex() for each in (history.links, history.former_links) if each)
            for length, link in rows
        )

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
        others = [entry for entry in self._loaded.items() if entry[0] != checkpoint.id]
        self._loaded = dict([*others[1 - KEPT_CHECKPOINTS :], (checkpoint.id, checkpoint)])
        return checkpoint

    def doubt(self, baseline: Baseline) -> None:
        self._doubted = [*self._doubted[1 - BASELINES :], baseline]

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
        self.baselines = [*others[1 - BASELINES :], baseline]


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
