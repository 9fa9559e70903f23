"""What a reply teaches: the provider's count of the view, and whether the view fitted."""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass, replace

from onward.adapters.usage import Usage
from onward.compaction.policy import PRUNE_AT
from onward.core.records import LearnedLimits
from onward.core.tokens.calibration import Finding
from onward.core.view import View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.report import Report
from onward.engine.retry.overflow import Recovery, is_about_window
from onward.engine.scheduling import Background
from onward.limits.registry import ModelRegistry
from onward.logs import log
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer
from onward.upstream.errors import ProviderError

DURABLE_FROM = 0.9 * PRUNE_AT  # of the budget; past it a crash must not lose the fact that a history was answered


@dataclass(slots=True)
class Ledger:
    models: ModelRegistry
    store: SqlStore
    journal: WriteBehindBuffer
    recovery: Recovery
    background: Background

    async def on_reply_start(self, call: ProxyCall, attempt: Attempt, report: Report) -> None:
        """Notes how the provider took the view, before the client can send its next call."""
        view, reply = attempt.view, attempt.reply
        report.replied(reply.status, reply.error or reply.interruption)
        reply.on_error = reply.on_interruption = functools.partial(report.replied, reply.status)
        if call.is_token_count or not view.is_planned:
            return
        with report.containing_bugs("settling a call"):
            if reply.error:
                if is_about_window(reply.error) and (attempt.is_retry or call.is_shadow):  # else recovery has learned
                    await self.recovery.learn(call, view, reply.error)
            elif reply.status == 200:
                reply.on_usage = functools.partial(self._note_usage, call, view, report)
                reply.on_error = functools.partial(self._refused_late, call, view, report)
                self._note_usage(call, view, report, reply.usage, Usage())
                await self._mark_answered(call, view)

    def on_reply_end(self, call: ProxyCall, attempt: Attempt, report: Report) -> None:
        """Without usage, only the end of a reply shows that its prompt was accepted."""
        reply, view = attempt.reply, attempt.view
        if reply.status != 200 or reply.error or call.is_token_count or not view.is_planned:
            return
        if not reply.usage.prompt:
            call.model_state.accept(view.tokens)
        elif not reply.usage.is_final:
            self._note_usage(call, view, report, replace(reply.usage, is_final=True), reply.usage)

    async def _mark_answered(self, call: ProxyCall, view: View) -> None:
        """The write is waited for only where planning the same history again might give another view."""
        if view.is_stored:
            self.journal.pending_for(call.session.identity).answered_fingerprints.append(call.fingerprint)
        handoff = view.checkpoint.handoff
        may_change = view.fullness > DURABLE_FROM or (handoff and handoff.makeshift)
        if may_change and not self.store.fault:
            await self.journal.flush()

    def _refused_late(self, call: ProxyCall, view: View, report: Report, refusal: ProviderError) -> None:
        """Too late for a retry, but it teaches the next call, even if the client hangs up on reading it."""
        report.replied(200, refusal)
        if is_about_window(refusal):
            self.background.start(self.recovery.learn(call, view, refusal))

    def _note_usage(self, call: ProxyCall, view: View, report: Report, usage: Usage, before: Usage) -> None:
        report.used(usage)
        call.model_state.withholds_stale_reasoning |= usage.has_stale_reasoning
        if usage.is_final and (usage.prompt != before.prompt or not before.is_final):
            with report.containing_bugs("reading usage"):
                self._weigh(call, view, report, usage)

    def _weigh(self, call: ProxyCall, view: View, report: Report, usage: Usage) -> None:
        if not usage.sent_tokens:
            return
        finding, tokens = call.conversation.counts.weigh(call, view, usage, time.time())
        if finding is Finding.BELIEVED:
            self.journal.pending_for(call.session.identity).baselines = call.conversation.counts.to_store
        elif finding is Finding.TRUNCATED:
            report.warn("truncated")
            log.warning("the upstream silently cut a prompt of about %d tokens to %d", view.tokens, usage.sent_tokens)
            self.background.start(self.models.learn_limits(call.target, LearnedLimits(guessed=tokens)))
        elif finding is Finding.CONSTANT and call.model_state.limits.guessed == tokens:
            self.background.start(self.models.forget_guessed_limit(call.target))
