"""Learns from a provider's reply: how the provider counted the view, and whether the view fitted."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus

from onward.adapters.usage import Usage
from onward.compaction.policy import PRUNE_AT
from onward.core.records import LearnedLimits
from onward.core.tokens.calibration import UsageVerdict
from onward.core.view import CallWarning, View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.report import CallReport
from onward.engine.retry.overflow import OverflowHandler, is_about_window
from onward.engine.scheduling import BackgroundTasks
from onward.engine.stored.references import measure_references
from onward.limits.registry import ModelRegistry
from onward.logs import log
from onward.store.sql_store import SqlStore
from onward.store.write_buffer import WriteBehindBuffer
from onward.upstream.errors import ProviderError
from onward.upstream.reply import DefectKind, InspectedReply

# A share of the budget. For a fuller view, a crash must not lose the fact that its call was answered.
DURABLE_FULLNESS = 0.9 * PRUNE_AT


@dataclass(slots=True)
class UsageObserver:
    """Passes what each reply shows to the call's report, its session and its model."""

    models: ModelRegistry
    store: SqlStore
    write_buffer: WriteBehindBuffer
    overflow: OverflowHandler
    background: BackgroundTasks

    async def on_reply_start(self, call: ProxyCall, attempt: Attempt, report: CallReport) -> None:
        """Note how the provider took the view, before the client can send its next call."""
        view = attempt.view
        reply = attempt.reply
        report.set_outcome(reply.status, reply.error or reply.interruption)
        reply.on_interruption = partial(report.set_outcome, reply.status)
        reply.on_error = reply.on_interruption
        if call.is_token_count or view.is_after_bug:
            return
        with report.contain_bugs("settling a call"):
            if reply.error:
                # The overflow handler has already learned from any error for which it was asked to plan a retry.
                if is_about_window(reply.error) and (attempt.is_repeated_error or call.is_shadow):
                    await self.overflow.learn_from_error(call, view, reply.error)
            elif attempt.was_cut:  # Its count says nothing about the view.
                reply.on_usage = lambda usage, _: report.set_usage(usage)
                report.set_usage(reply.usage)
            elif reply.status == HTTPStatus.OK and not _is_malformed(reply):
                reply.on_usage = partial(self._on_usage, call, view, report)
                reply.on_error = partial(self._on_late_error, call, view, report)
                self._on_usage(call, view, report, reply.usage, Usage())
                await self._mark_answered(call, view)

    def on_reply_end(self, call: ProxyCall, attempt: Attempt, report: CallReport) -> None:
        """Note that the reply is complete. If it has no usage, only this shows that the prompt was accepted."""
        view = attempt.view
        reply = attempt.reply
        if reply.status != HTTPStatus.OK or reply.error or call.is_token_count or view.is_after_bug or attempt.was_cut:
            return
        if not reply.usage.prompt:
            if not reply.defect:
                call.model_state.record_accepted_prompt(view.tokens)
        elif not reply.usage.is_final:
            self._on_usage(call, view, report, replace(reply.usage, is_final=True), reply.usage)

    async def _mark_answered(self, call: ProxyCall, view: View) -> None:
        """Mark the call, and wait for the write only if planning the same history again might give another view."""
        if view.is_stored:
            call.session.mark_answered(call)
        handoff = view.checkpoint.handoff
        may_change = view.fullness > DURABLE_FULLNESS or (handoff and handoff.makeshift)
        if may_change and not self.store.fault:
            await self.write_buffer.flush()

    def _on_late_error(self, call: ProxyCall, view: View, report: CallReport, error: ProviderError) -> None:
        """Learn from an error in the middle of a stream. It is too late for a retry, but the next call gains."""
        report.set_outcome(HTTPStatus.OK.value, error)
        if is_about_window(error):  # In the background, since the client may hang up as soon as it reads the error.
            self.background.start(self.overflow.learn_from_error(call, view, error))

    def _on_usage(self, call: ProxyCall, view: View, report: CallReport, usage: Usage, previous: Usage) -> None:
        report.set_usage(usage)
        if usage.has_stale_reasoning:
            call.model_state.withholds_stale_reasoning = True
        is_repeat = previous.is_final and usage.prompt == previous.prompt
        if usage.is_final and usage.sent_tokens and not is_repeat:
            with report.contain_bugs("reading usage"):
                self._calibrate(call, view, report, usage)

    def _calibrate(self, call: ProxyCall, view: View, report: CallReport, usage: Usage) -> None:
        if measure_references(call, view, usage.sent_tokens):
            call.model_state.record_accepted_prompt(usage.sent_tokens)
            return
        verdict, tokens = call.session.observe_usage(call, view, usage, time.time())
        if verdict is UsageVerdict.TRUNCATED:
            report.warn(CallWarning.TRUNCATED)
            log.warning(
                "the upstream silently truncated a prompt of about %d tokens to %d", view.tokens, usage.sent_tokens
            )
            self.background.start(self.models.learn_limits(call.target, LearnedLimits(guessed=tokens)))
        elif verdict is UsageVerdict.CONSTANT and call.model_state.limits.guessed == tokens:
            self.background.start(self.models.forget_guessed_limit(call.target))


def _is_malformed(reply: InspectedReply) -> bool:
    """Return whether the reply is known not to come from a model, so that it shows nothing about the view."""
    return reply.defect is not None and reply.defect.kind is DefectKind.MALFORMED
