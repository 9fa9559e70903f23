"""Keeps a conversation in step with what is stored under its name. While the store fails, it is all there is."""

from __future__ import annotations

import asyncio
import secrets
from dataclasses import replace

from onward.compaction.checkpoint import Checkpoint, Summary, find_longest_match
from onward.core.call import Call, CompactionSettings
from onward.core.conversation import Conversation, Match
from onward.core.records import MAX_LOADED_SUMMARIES, LearnedLimits, SessionIdentity
from onward.core.tokens.calibration import THREADS
from onward.errors import StoreError
from onward.history.history import History
from onward.history.tokens import UsageSample
from onward.store.sql_store import SqlStore

UNREAD = -1.0  # in the place of the time at which a session was forgotten


class Session:
    """Hold `lock` around every method, and from matching a checkpoint to committing the next."""

    def __init__(self, identity: SessionIdentity, store: SqlStore, rules: CompactionSettings) -> None:
        self.identity, self._store, self._rules = identity, store, rules
        self.lock = asyncio.Lock()
        self.pause: asyncio.Task[None] | None = None  # waits to wake the conversation
        self._forgotten: float | None = UNREAD
        self.forget()

    def forget(self) -> None:
        self.end_pause()
        self.conversation = Conversation(self._rules)
        self._revision = self._baselines = ""
        self._older: dict[bytes, Summary | None] = {}  # by a thread's opening: its summary, if not among the newest

    def end_pause(self) -> None:
        if self.pause and self.pause is not asyncio.current_task():
            self.pause.cancel()
        self.pause = None

    async def refresh(self, subject: str) -> LearnedLimits | None:
        """Catches up with other processes. Returns what has been learned about `subject`."""
        row = await self._store.load_session_row(self.identity, subject)
        if row.forgotten is not None and self._forgotten not in (UNREAD, row.forgotten):
            self.forget()
        self._forgotten, conversation = row.forgotten, self.conversation
        if row.revision != self._revision:
            conversation.state, self._revision = await self._store.load_state(self.identity.key), row.revision
            self._hold(*self._older.values())
        if row.baselines != self._baselines:
            self._baselines = row.baselines
            conversation.counts.catch_up(
                self._store.read_record(row.baselines, list[UsageSample]) if row.baselines else []
            )
        conversation.calls = max(conversation.calls, row.calls)
        return row.limits

    async def load(self, call: Call, match: Match) -> Match:
        """Gives the conversation the checkpoint and the summary that this call builds on."""
        if len(self.conversation.state.summaries) >= MAX_LOADED_SUMMARIES and call.history.step_starts:
            await self._find_summary(call.history)
        if match.head and not self.conversation.holds(match.head):
            if checkpoint := await self._store.load_checkpoint(self.identity.key, match.head.id):
                self.conversation.hold(checkpoint)
        elif not match.head and not match.passed_over and self.conversation.is_new_and_signed(call, match):
            return match._replace(passed_over=await self.was_changed_elsewhere(call.history))
        return match

    async def _find_summary(self, history: History) -> None:
        """Only a session's newest summaries are loaded with its state, and those may all be its sub-agents'."""
        opening = history.prefix_hashes[history.step_starts[0] + 1]
        found = find_longest_match(self.conversation.state.summaries, history)
        if found is None and opening not in self._older:
            self._hold(found := find_longest_match(await self._store.load_summaries(self.identity.key), history))
        self._older.pop(opening, None)
        self._older = dict([*self._older.items(), (opening, found)][-THREADS:])

    def _hold(self, *summaries: Summary | None) -> None:
        state = self.conversation.state
        older = [each for each in summaries if each and all(each.link != held.link for held in state.summaries)]
        if older and len(state.summaries) >= MAX_LOADED_SUMMARIES:
            self.conversation.state = replace(state, summaries=[*older, *state.summaries])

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

    async def commit(self, draft: Checkpoint, superseded: str = "") -> Checkpoint | None:
        """None if another process changed the session first."""
        checkpoint, conversation = replace(draft, id=secrets.token_hex(6)), self.conversation
        if (revision := await self._store.commit_checkpoint(self.identity, self._revision, checkpoint)) is None:
            return None
        self._revision = revision
        conversation.keep(checkpoint, superseded)
        return checkpoint
