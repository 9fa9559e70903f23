"""What a reply teaches: the provider's count of the view, and whether the view fitted."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from onward.call import Call
from onward.compaction.policy import PRUNE_AT
from onward.conversation.tokens import Baseline, estimate_tokens
from onward.dialects.base import Usage
from onward.engine.background import Background
from onward.engine.recovery import Recovery, is_about_window
from onward.engine.report import Report
from onward.engine.view import Attempt, View
from onward.limits.models import Models
from onward.limits.usage import agrees, is_credible, is_cut_again, is_surprising, was_truncated, with_cached
from onward.logs import log
from onward.store.journal import Journal
from onward.store.records import Limits
from onward.store.store import Store
from onward.upstream.errors import Refusal

DURABLE_FROM = 0.9 * PRUNE_AT  # of the budget; past it a crash must not lose the fact that a history was answered


@dataclass(frozen=True, slots=True)
class Ledger:
    models: Models
    store: Store
    journal: Journal
    recovery: Recovery
    background: Background

    async def on_reply_start(self, call: Call, attempt: Attempt, report: Report) -> None:
        """Notes how the provider took the view, before the client can send its next call."""
        view, reply = attempt.view, attempt.reply
        report.replied(reply.status, reply.refusal or reply.interruption)
        reply.on_refusal = reply.on_interruption = functools.partial(report.replied, reply.status)
        if call.counting or not view.is_planned:
            return
        with report.containing_bugs("settling a call"):
            if reply.refusal:
                if is_about_window(reply.refusal) and (attempt.is_retry or call.is_shadow):  # else recovery has learned
                    await self.recovery.learn(call, view, reply.refusal)
            elif reply.status == 200:
                reply.on_usage = functools.partial(self._note_usage, call, view, report)
                reply.on_refusal = functools.partial(self._refused_late, call, view, report)
                self._note_usage(call, view, report, reply.usage, Usage())
                await self._mark_answered(call, view)

    def on_reply_end(self, call: Call, attempt: Attempt, report: Report) -> None:
        """Without usage, only the end of a reply shows that its prompt was accepted."""
        reply, view = attempt.reply, attempt.view
        if reply.status != 200 or reply.refusal or call.counting or not view.is_planned:
            return
        if not reply.usage.prompt:
            self.models.about(call.target).accept(view.tokens)
        elif not reply.usage.is_final:
            self._note_usage(call, view, report, replace(reply.usage, is_final=True), reply.usage)

    async def _mark_answered(self, call: Call, view: View) -> None:
        """The write is waited for only where planning the same history again might give another view."""
        if view.is_stored:
            self.journal.activity(call.session.identity).answered.append(call.fingerprint)
        handoff = view.checkpoint.handoff
        may_change = view.fullness > DURABLE_FROM or (handoff and handoff.makeshift)
        if may_change and not self.store.fault:
            await self.journal.flush()

    def _refused_late(self, call: Call, view: View, report: Report, refusal: Refusal) -> None:
        """Too late for a retry, but it teaches the next call, even if the client hangs up on reading it."""
        report.replied(200, refusal)
        if is_about_window(refusal):
            self.background.start(self.recovery.learn(call, view, refusal))

    def _note_usage(self, call: Call, view: View, report: Report, usage: Usage, before: Usage) -> None:
        report.used(usage)
        if usage.is_final and (usage.prompt != before.prompt or not before.is_final):
            with report.containing_bugs("reading usage"):
                self._weigh(call, view, report, usage)

    def _weigh(self, call: Call, view: View, report: Report, usage: Usage) -> None:
        """Usage is evidence, not proof: a count that surprises is believed only when the next one agrees with it."""
        if not usage.size:
            return
        session, known, meter = call.session, self.models.about(call.target), self.models.meter(call)
        reported = with_cached(usage.size, usage.cached, view.tokens) if meter.baselines else usage.size
        local = view.weight.tokens
        baseline = meter.baseline(view.checkpoint, view.estimate, reported, view.budget.tokens)
        before, is_rough = _extended_baseline(call, view), call.count is estimate_tokens
        doubted = session.take_doubted(call.history, call.target.model)
        known.last_count = known.last_count.after(reported, local)
        if known.last_count.is_constant:
            session.baselines = [each for each in session.baselines if each.reported != reported]
            known.baseline = None
            if known.limits.guessed == reported:
                self.background.start(self.models.unlearn_guess(call.target))
        elif was_truncated(reported, view.weight, before, is_rough=is_rough):
            session.doubt(baseline)
            if doubted and is_cut_again(reported, local, doubted, max(known.accepted.values(), default=0)):
                report.warn("truncated")
                log.warning("the upstream silently cut a prompt of about %d tokens to %d", view.tokens, reported)
                limit = max(reported, doubted.reported, before.reported if before else 0)
                self.background.start(self.models.learn(call.target, Limits(guessed=limit)))
        elif is_credible(reported, view.weight):
            has_baseline = bool(meter.baselines)
            is_odd = is_surprising(
                reported, view.estimate, meter.fixed_tokens, has_baseline=has_baseline, is_rough=is_rough
            )
            if is_odd and not (doubted and agrees(reported, local, doubted)):
                session.doubt(baseline)
                return
            session.anchor(baseline, call.history)
            known.anchor(baseline)
            known.accept(reported)
            self.journal.activity(session.identity).baselines = session.baselines_to_store


def _extended_baseline(call: Call, view: View) -> Baseline | None:
    """The baseline that `view` extends, counted afresh: it may date from before the vocabulary was loaded."""
    history = call.history
    for each in call.session.baselines_for(history, call.target.model):
        if each.precedes(history, view.checkpoint.id):
            return replace(each, plain=view.weight.plain - history.weight(each.length, len(history)).plain)
    return None
