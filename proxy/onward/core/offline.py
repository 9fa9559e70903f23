"""Runs the driver without an event loop, for `Compactor`, `onward replay` and the forecast of the policy `save`.

The driver is a coroutine only because the proxy's store, summariser and executor wait for I/O. The versions used here
never do, so the coroutine runs to its end in one step, in the caller's own thread.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Summary
from onward.compaction.context import PlanContext
from onward.compaction.economics import EXPECTED_SUMMARY_TOKENS
from onward.compaction.handoff.builder import summary_target_tokens
from onward.compaction.planner import Drafter
from onward.core.call import Call
from onward.core.driver import Driver, SummaryRequest
from onward.core.records import FailureReason
from onward.core.session import Session
from onward.core.view import View

T = TypeVar("T")

# Returns a summary of the first so many messages of a call's history, or None if writing it failed.
WriteSummary = Callable[[Call, PlanContext, int], str | None]

PLACEHOLDER_SENTENCE = "A summary would stand here. "


def run_inline(coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    coroutine.close()
    raise RuntimeError("A coroutine that was run without an event loop tried to wait.")


def write_placeholder_summary(context: PlanContext) -> str:
    """Return filler text of the size that a summary is expected to have, for simulations that call no model."""
    tokens = min(EXPECTED_SUMMARY_TOKENS, summary_target_tokens(context.budget.target))
    return PLACEHOLDER_SENTENCE * (tokens // context.count_tokens(PLACEHOLDER_SENTENCE) or 1)


class OfflineDriver:
    """Drives one in-memory session through ordinary function calls.

    Every summary is written before `prepare_view` returns. Unless `must_block` is set, the planner is told that
    summaries run in the background, so that it decides as it would in the proxy.
    """

    def __init__(
        self, session: Session, write_summary: WriteSummary, *, must_block: bool = False, drafter: Drafter | None = None
    ) -> None:
        self._session = session
        self._summariser = _InlineSummariser(session, write_summary, must_block)
        self._driver: Driver[Call] = Driver(self._summariser, _InlineExecutor(), math.inf, drafter)
        self._idle_call: Call | None = None
        self._idle_deadline = math.inf

    def prepare_view(self, call: Call) -> View:
        """Return the view for a call. Time passes only as the calls' `received_at` says."""
        return run_inline(self._prepare_view(call))

    def finish_call(self, call: Call, view: View, usage: Usage) -> None:
        """Note that the call was answered with this usage, which is trusted as it stands."""
        self._session.trust_token_count(call, view, usage.prompt, call.received_at)
        self._session.mark_answered(call)
        idle_seconds = self._driver.finish_call(self._session, call, view, usage)
        self._idle_call = None
        if idle_seconds is not None:
            self._idle_call = call
            self._idle_deadline = call.received_at + idle_seconds

    async def _prepare_view(self, call: Call) -> View:
        if self._idle_call and call.received_at > self._idle_deadline:
            await self._driver.summarise_before_cache_expiry(self._session, self._idle_call)
            await self._summariser.write_background_summaries()
        await self._session.refresh(call)
        view = await self._driver.prepare_view(self._session, call)
        await self._summariser.write_background_summaries()
        return view


@dataclass(slots=True)
class _InlineSummary:
    """A summary that is written when it is waited for, at which point the session's lock is free."""

    session: Session
    call: Call
    context: PlanContext
    length: int
    write: WriteSummary

    async def wait(self, timeout: float) -> float:
        text = self.write(self.call, self.context, self.length)
        if text:
            summary = Summary(self.length, self.call.history.prefix_hash_at(self.length), text)
            await self.session.add_summary(self.call, summary)
        else:
            await self.session.record_summary_failure(self.call, FailureReason.OTHER)
        return 0.0


class _InlineSummariser:
    """A `Summariser` that calls a function."""

    def __init__(self, session: Session, write: WriteSummary, must_block: bool) -> None:
        self._session = session
        self._write = write
        self._must_block = must_block
        self._background: list[_InlineSummary] = []

    async def must_block(self, call: Call) -> bool:
        return self._must_block

    def is_overdue(self, call: Call) -> bool:
        return False

    def start(self, call: Call, request: SummaryRequest) -> _InlineSummary:
        length = call.find_summary_length(request.focus)
        summary = _InlineSummary(self._session, call, request.context, length, self._write)
        if not request.is_urgent:
            self._background.append(summary)
        return summary

    async def write_background_summaries(self) -> None:
        while self._background:
            await self._background.pop().wait(math.inf)


class _InlineExecutor:
    """An `Executor` that does all work in the calling thread."""

    async def run(self, call: Call, work: Callable[[], T]) -> T:
        return work()

    async def run_to_completion(self, work: Awaitable[T]) -> T:
        return await work
