"""`Session` holds all the mutable state of one session.

Only its methods change that state. The one exception is `parse_cache`, which callers use directly.

A session is a write-through cache of what its `Store` holds, plus state that lives only as long as the process. While
the store is failing, the session goes on from memory.

Sub-agents and side calls are further threads of the same session. Checkpoints and summaries are keyed on a hash of the
messages that they cover, and not on a thread, so a fork or a rewind simply matches an earlier checkpoint.
"""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint, Summary, find_longest_match
from onward.compaction.context import PlanContext
from onward.compaction.planner import Plan
from onward.core.budget import Budget
from onward.core.call import Call, CompactionSettings
from onward.core.circuit_breaker import SummaryCircuitBreaker
from onward.core.clients.self_compaction import UserTextRestorer
from onward.core.eviction import MAX_THREADS, evict_if_full
from onward.core.parse_cache import CachedRequest, ParseCache, SentView
from onward.core.records import (
    MAX_CHECKPOINT_REFS,
    MAX_LOADED_SUMMARIES,
    FailureReason,
    PauseReason,
    SessionIdentity,
    SessionRecord,
)
from onward.core.store import MemoryStore, Store, make_checkpoint_ref
from onward.core.tokens.calibration import Calibration, UsageFinding, UsageVerdict
from onward.core.tokens.estimator import TokenEstimator
from onward.core.view import View
from onward.errors import StoreError
from onward.history.history import History
from onward.history.message import PartKind
from onward.history.tokens import UsageSample

CHECKPOINT_ID_BYTES = 6

# The memory that the parts of a session take, as measured.
EMPTY_SESSION_BYTES = 4000
USAGE_SAMPLE_BYTES = 400
CHECKPOINT_REF_BYTES = 250
CONTENTS_ENTRY_BYTES = 200
BYTES_PER_VIEW_TOKEN = 5


@dataclass(slots=True)
class IdleCall:
    """The main thread's latest call, kept so that it can be summarised if the user pauses."""

    call: Call
    view: View
    context: PlanContext


class Session:
    """Everything that is known under one session name.

    Attributes:
        identity: The session's name and scope.
        settings: The settings for calls that bring none of their own.
        lock: Must be held to refresh the session or parse a request, and from matching a checkpoint to committing the
            next.
        generation: Rises when the session is forgotten. Work that began in an earlier generation must be discarded.
        parse_cache: The session's latest requests. It holds nothing that the client's next call would not restore.
    """

    def __init__(self, identity: SessionIdentity, store: Store, settings: CompactionSettings) -> None:
        self.identity = identity
        self.settings = settings
        self.lock = asyncio.Lock()
        self.generation = 0
        self._store = store
        self._is_store_readable = True
        self._has_read_header = False
        self._forgotten_at: float | None = None
        self._idle_timer: asyncio.Task[None] | None = None
        self._reset()

    @classmethod
    def in_memory(cls, settings: CompactionSettings) -> Session:
        """Return an unnamed session that is not persisted."""
        return cls(SessionIdentity("", ""), MemoryStore(), settings)

    def settings_for(self, call: Call) -> CompactionSettings:
        """Return the settings that a call is planned by."""
        return call.settings or self.settings

    def _reset(self) -> None:
        self.parse_cache = ParseCache()
        self._record = SessionRecord()
        self._revision = ""
        self._calls = 0
        self._stored_samples: Sequence[UsageSample] = ()
        self._calibration = Calibration()
        self._breaker = SummaryCircuitBreaker()
        self._restorer = UserTextRestorer(self.settings)
        self._idle_call: IdleCall | None = None
        # The checkpoints that are in memory, by id, with the most recently loaded last.
        self._checkpoints: dict[str, Checkpoint] = {}
        # The summary of each thread, by the hash of its opening, in case it is too old to be in the record.
        self._thread_summaries: dict[bytes, Summary | None] = {}
        # A thread's id and its summary's prefix hash, once a plan has found that an action log cannot hold all that
        # followed that summary.
        self._outgrown_since: tuple[str, bytes | None] | None = None
        # The threads in which the provider has rejected even a handoff with no tail.
        self._rejected_handoffs: set[str] = set()

    # Lifecycle

    @property
    def record(self) -> SessionRecord:
        """The stored state, as of the last refresh and this process's own changes since."""
        return self._record

    @property
    def is_store_readable(self) -> bool:
        """Whether the latest reads from the store succeeded."""
        return self._is_store_readable

    @property
    def memory_bytes(self) -> int:
        """About how much memory the session takes."""
        total = EMPTY_SESSION_BYTES + self.parse_cache.memory_bytes + len(self._record.supplied_state)
        total += sum(len(summary.text) for summary in self._record.summaries)
        total += USAGE_SAMPLE_BYTES * len(self._calibration.samples)
        total += CHECKPOINT_REF_BYTES * len(self._record.checkpoint_refs)
        for checkpoint in self._checkpoints.values():
            total += BYTES_PER_VIEW_TOKEN * checkpoint.tokens_after + CONTENTS_ENTRY_BYTES * len(checkpoint.contents)
        return total

    async def refresh(self, call: Call) -> None:
        """Catch up with what other processes have stored about this session and the call's model."""
        try:
            header = await self._store.load_header(self.identity, call.model_key)
            if self._has_read_header and header.forgotten_at not in (None, self._forgotten_at):
                self.forget()
            self._has_read_header = True
            self._forgotten_at = header.forgotten_at
            if header.revision != self._revision:
                generation = self.generation
                record = await self._store.load_record(self.identity)
                if generation != self.generation:
                    return
                self._record = record
                self._revision = header.revision
                self._add_older_summaries(*self._thread_summaries.values())
        except StoreError:
            self._is_store_readable = False
            return
        if header.usage_samples != self._stored_samples:
            self._stored_samples = header.usage_samples
            self._calibration.merge_stored(header.usage_samples)
        self._calls = max(self._calls, header.calls)
        self._is_store_readable = True
        call.model_state.merge_stored_limits(header.limits)

    def count_call(self) -> None:
        """Count a new call. Back-offs are measured in calls."""
        self._calls += 1

    def record_sent_view(self, cached: CachedRequest, sent: SentView | None) -> None:
        """Keep the view that was sent for a cached request, for the inspector and for the thread's next call."""
        cached.sent_view = sent

    def release_memory(self) -> None:
        """Drop everything that the store and the client's next call can restore."""
        self.stop_idling()
        self.parse_cache = ParseCache()
        self._checkpoints = {}
        self._restorer.release_memory()

    def forget(self) -> None:
        """Drop all state, because the stored session has been deleted."""
        self.stop_idling()
        self.generation += 1
        self._reset()

    # Checkpoints

    async def find_checkpoint(self, call: Call, budget: Budget) -> tuple[Checkpoint, bool]:
        """Return the checkpoint that the call's view builds on, loading it and the thread's summary if necessary.

        The second value is true if earlier calls of this history may have used another checkpoint. That is so if a
        longer checkpoint was passed over for being made for a much smaller budget, or was made under another
        credential.
        """
        try:
            await self._load_older_summary(call.history)
        except StoreError:
            self._is_store_readable = False
        while True:
            refs = self._record.checkpoint_refs
            longest = find_longest_match(refs, call.history)
            if longest is None:
                return EMPTY_CHECKPOINT, await self._was_compacted_in_other_scope(call)
            chosen = longest
            if budget.target and not longest.suits(budget.target):
                suitable = find_longest_match((ref for ref in refs if ref.suits(budget.target)), call.history)
                if suitable is None:
                    return EMPTY_CHECKPOINT, True
                chosen = suitable
            if checkpoint := await self._load_checkpoint(chosen.id):
                return checkpoint, chosen is not longest

    async def commit(self, draft: Checkpoint, superseded_id: str = "") -> Checkpoint | None:
        """Store a new checkpoint and return it with its id, or return None if another process committed first.

        The superseded checkpoint leaves memory, but can be loaded again. Raises StoreError.
        """
        checkpoint = replace(draft, id=secrets.token_hex(CHECKPOINT_ID_BYTES))
        generation = self.generation
        revision = await self._store.commit_checkpoint(self.identity, self._revision, checkpoint)
        if revision is None:
            return None
        if generation == self.generation:
            self._revision = revision
            refs = [*self._record.checkpoint_refs, make_checkpoint_ref(checkpoint)]
            self._record = replace(self._record, checkpoint_refs=refs[-MAX_CHECKPOINT_REFS:])
            self._checkpoints.pop(superseded_id, None)
            self._cache_checkpoint(checkpoint)
        return checkpoint

    async def clear_pending_compaction(self) -> None:
        """Note that the compaction which was requested through the API has been carried out."""
        with contextlib.suppress(StoreError):
            await self._store.clear_pending_compaction(self.identity)

    def mark_answered(self, call: Call) -> None:
        """Note that the provider accepted this call, so that a repeat of it gets the same view."""
        self._store.mark_answered(self.identity, call)

    async def was_answered(self, call: Call) -> bool:
        """Return whether this call repeats an answered call, as a retry or a rewind does."""
        return await self._store.was_answered(self.identity, call)

    def has_rejected_handoff(self, call: Call) -> bool:
        """Return whether the provider has rejected a handoff with no tail in the call's thread."""
        return call.thread.id in self._rejected_handoffs

    def set_handoff_rejected(self, call: Call, is_rejected: bool) -> None:
        """Note that the provider rejected a handoff with no tail in this thread, or clear that note."""
        if is_rejected:
            self._rejected_handoffs.add(call.thread.id)
        else:
            self._rejected_handoffs.discard(call.thread.id)

    async def _load_checkpoint(self, checkpoint_id: str) -> Checkpoint | None:
        """Return a checkpoint, or the empty checkpoint while the store fails.

        If it is gone, unlist it and return None.
        """
        if checkpoint := self._checkpoints.get(checkpoint_id):
            return checkpoint
        generation = self.generation
        try:
            checkpoint = await self._store.load_checkpoint(self.identity, checkpoint_id)
        except StoreError:
            self._is_store_readable = False
            return EMPTY_CHECKPOINT
        if checkpoint is None or generation != self.generation:
            refs = [ref for ref in self._record.checkpoint_refs if ref.id != checkpoint_id]
            self._record = replace(self._record, checkpoint_refs=refs)
            return None
        self._cache_checkpoint(checkpoint)
        return checkpoint

    def _cache_checkpoint(self, checkpoint: Checkpoint) -> None:
        kept = evict_if_full([*self._checkpoints.values(), checkpoint], lambda cached: cached.length)
        self._checkpoints = {cached.id: cached for cached in kept}

    async def _was_compacted_in_other_scope(self, call: Call) -> bool:
        """Return whether a history that is new here has reasoning that was signed after another credential's views."""
        if find_longest_match(self._calibration.samples, call.history):
            return False
        if not any(message.parts_of(PartKind.SIGNED_REASONING) for message in call.history.messages):
            return False
        try:
            return await self._store.has_checkpoint_in_other_scope(self.identity, call.history)
        except StoreError:
            return False

    # Token counts

    @property
    def usage_samples(self) -> Sequence[UsageSample]:
        """The provider's counts of each thread's latest view, oldest first."""
        return self._calibration.samples

    def latest_usage_sample(self, call: Call) -> UsageSample | None:
        """Return the provider's count of the latest answered call in this call's thread and to its model."""
        return self._calibration.find_latest(call)

    def build_estimator(self, call: Call) -> TokenEstimator:
        """Return an estimator of the provider's count for views of the call's history."""
        return self._calibration.build_estimator(call)

    def observe_usage(self, call: Call, view: View, usage: Usage, now: float) -> UsageFinding:
        """Judge the usage that was reported for a view, and calibrate later estimates by it if it is credible."""
        finding = self._calibration.observe(call, view, usage, now)
        if finding.verdict is UsageVerdict.ACCEPTED:
            self._store.save_usage_samples(self.identity, self._calibration.select_for_storage())
        return finding

    def trust_token_count(self, call: Call, view: View, tokens: int, now: float) -> None:
        """Calibrate later estimates by a count that needs no checking, such as the count in a context error."""
        self._calibration.accept(call, view, tokens, now)

    # Summaries

    def find_summary_pause(self, call: Call, budget: Budget) -> PauseReason | None:
        """Return the reason why no summary may be tried for this call, or None if one may."""
        return self._breaker.find_pause(call, self._calls, self._record, budget)

    def is_backing_off(self, call: Call) -> bool:
        """Return whether a failed summary still rules out another for this call."""
        return self._breaker.find_backoff(call, self._calls, self._record) is not None

    async def add_summary(self, call: Call, summary: Summary) -> None:
        """Keep a finished summary.

        If it cannot be stored it stays in memory, or else each call would pay for another.
        """
        generation = self.generation
        with contextlib.suppress(StoreError):
            await self._store.add_summary(self.identity, call, summary)
        if generation != self.generation:
            return
        self._breaker.record_success(call)
        others = [other for other in self._record.summaries if other != summary]
        kept = others[-MAX_LOADED_SUMMARIES - MAX_THREADS :]
        self._record = replace(self._record, summaries=[*kept, summary], backoff=None)

    async def record_summary_failure(self, call: Call, reason: FailureReason) -> None:
        """Start or lengthen the back-off after a failed summary."""
        backoff = self._breaker.record_failure(call, self._calls, self._record, reason)
        if backoff is None:
            return
        self._record = replace(self._record, backoff=backoff)
        with contextlib.suppress(StoreError):
            await self._store.save_backoff(self.identity, backoff)

    async def search_memories(self, bank: str, query: str) -> tuple[str, ...]:
        """Return the passages of other sessions' summaries that bear on a request."""
        try:
            return await self._store.search_memories(self.identity, bank, query)
        except StoreError:
            return ()

    def has_outgrown_action_log(self, call: Call, summary: Summary | None) -> bool:
        """Return whether a plan has already found that an action log cannot hold all that happened since `summary`."""
        return self._outgrown_since == (call.thread.id, summary.link if summary else None)

    def record_plan(self, call: Call, summary: Summary | None, plan: Plan) -> None:
        """Remember what a plan has shown. `summary` is the stored summary that the plan was based on."""
        if plan.outgrew_action_log:
            self._outgrown_since = (call.thread.id, summary.link if summary else None)

    async def _load_older_summary(self, history: History) -> None:
        """Load this thread's summary if the record lacks it. The newest summaries may all be sub-agents'."""
        if len(self._record.summaries) < MAX_LOADED_SUMMARIES or not history.step_starts:
            return
        opening = history.prefix_hashes[history.step_starts[0] + 1]
        summary = find_longest_match(self._record.summaries, history)
        if summary is None and opening not in self._thread_summaries:
            generation = self.generation
            summary = find_longest_match(await self._store.load_summaries(self.identity), history)
            if generation != self.generation:
                return
            self._add_older_summaries(summary)
        self._thread_summaries.pop(opening, None)
        self._thread_summaries[opening] = summary
        if len(self._thread_summaries) > MAX_THREADS:
            del self._thread_summaries[next(iter(self._thread_summaries))]

    def _add_older_summaries(self, *summaries: Summary | None) -> None:
        loaded = self._record.summaries
        loaded_hashes = {summary.link for summary in loaded}
        older = [summary for summary in summaries if summary and summary.link not in loaded_hashes]
        if older and len(loaded) >= MAX_LOADED_SUMMARIES:
            self._record = replace(self._record, summaries=[*older, *loaded])

    # Idle time

    def start_idling(self, idle_call: IdleCall) -> None:
        """Keep an answered call in case the user pauses."""
        self.stop_idling()
        self._idle_call = idle_call

    def set_idle_timer(self, timer: asyncio.Task[None]) -> None:
        """Keep the task that waits for the cache to near its expiry, so that the next call can cancel it."""
        self._idle_timer = timer

    def take_idle_call(self) -> IdleCall | None:
        """Return the kept call, and stop keeping it."""
        idle_call = self._idle_call
        self._idle_call = None
        return idle_call

    def stop_idling(self) -> None:
        """Drop the kept call and cancel its timer, so that no credential is held any longer."""
        if self._idle_timer and self._idle_timer is not asyncio.current_task():
            self._idle_timer.cancel()
        self._idle_timer = None
        self._idle_call = None

    # Clients that change their own history

    def observe_client_compaction(self, call: Call) -> bool:
        """Return whether the client has replaced its history with a summary of its own since its previous call."""
        return self._restorer.observe_compaction(call)

    def find_client_threshold(self, call: Call) -> int | None:
        """After a compaction by the client, return the prompt size that set it off. This reads the whole history."""
        return self._restorer.find_threshold(call, self._calibration.samples)

    def find_restored_user_text(self, call: Call) -> Summary | None:
        """Return what the user said before the client's own summary, with which the call's history opens."""
        return self._restorer.find_text(call, self._record.restored_user_text)

    async def rescue_user_text(self, call: Call) -> Summary | None:
        """After a compaction by the client, store and return the user's messages that it dropped."""
        generation = self.generation
        text = await asyncio.to_thread(self._restorer.quote_dropped_text, call)
        if text is None or generation != self.generation:
            return None
        self._restorer.add_text(text)
        with contextlib.suppress(StoreError):
            await self._store.save_restored_user_text(self.identity, text)
        return text

    def remember_client_history(self, sent: History, call: Call) -> None:
        """Remember the history as the client `sent` it, so that its next call can be compared with it."""
        self._restorer.remember(sent, call)
