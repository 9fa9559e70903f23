"""What a reply teaches: the provider's count of the view, and whether the view fitted."""

from __future__ import annotations

from dataclasses import replace

from onward.call import Call, View
from onward.compaction.plan import PRUNE_AT
from onward.conversation.tokens import Baseline, estimate_tokens, is_credible, was_truncated
from onward.dialects.base import Usage
from onward.engine.engine import Engine
from onward.engine.forwarding import Sent
from onward.engine.recovery import is_about_window
from onward.logs import log
from onward.store.records import Limits
from onward.upstream.errors import Refusal

DURABLE_FROM = 0.9 * PRUNE_AT  # of the budget; past it a crash must not lose the fact that a history was answered


async def settle(engine: Engine, call: Call, sent: Sent) -> None:
    """Notes how the provider took the view, before the client can send its next call."""
    event, view, reply = call.event, sent.view, sent.reply
    event.status, event.outcome = reply.status, reply.refusal.kind.value if reply.refusal else "ok"
    engine.summariser.release(call)
    if call.counting or call.is_unmanaged:
        return
    with call.containing_bugs("settling a call"):
        if reply.refusal:
            if is_about_window(reply.refusal) and (event.attempts > 1 or event.shadow):  # else `retry` has learned
                await engine.recovery.learn(call, view, reply.refusal)
        elif reply.status == 200:
            reply.on_usage = lambda usage: _anchor(engine, call, view, usage)
            reply.on_refusal = lambda refusal: _refused_late(engine, call, view, refusal)
            _anchor(engine, call, view, reply.usage)
            await _mark_answered(engine, call, view)


def close(engine: Engine, call: Call, sent: Sent) -> None:
    """Without usage, only the end of a reply shows that its prompt was accepted."""
    reply = sent.reply
    if reply.status == 200 and not (reply.refusal or reply.usage.prompt or call.counting or call.is_unmanaged):
        engine.windows.about(call.target).accept(sent.view.tokens)


async def _mark_answered(engine: Engine, call: Call, view: View) -> None:
    """The mark is waited for only where planning the same history again might give another view."""
    if view.is_stored:
        engine.journal.activity(call.session.identity).answered.append(call.mark)
    handoff = view.checkpoint.handoff
    may_change = engine.planner.fullness(call, view) > DURABLE_FROM or (handoff and handoff.makeshift)
    if may_change and not engine.store.fault:
        await engine.journal.flush()


def _refused_late(engine: Engine, call: Call, view: View, refusal: Refusal) -> None:
    """Too late for a retry, but it teaches the next call, even if the client hangs up on reading it."""
    call.event.outcome = refusal.kind.value
    if is_about_window(refusal):
        engine.in_background(engine.recovery.learn(call, view, refusal))


def _before(call: Call, view: View) -> Baseline | None:
    """The baseline that `view` extends, counted afresh: it may date from before the vocabulary was loaded."""
    history = call.history
    for each in call.session.baselines:
        if each.model == call.target.model and each.precedes(history, view.checkpoint.id):
            return replace(each, plain=view.weight.plain - history.weight(each.length, len(history)).plain)
    return None


def _anchor(engine: Engine, call: Call, view: View, usage: Usage) -> None:
    event, session, known = call.event, call.session, engine.windows.about(call.target)
    is_news = usage.prompt != event.prompt_tokens
    event.prompt_tokens, event.cached_tokens, event.output_tokens = usage.prompt, usage.cached, usage.output
    if not usage.prompt or not is_news:
        return
    with call.containing_bugs("reading usage"):
        before = _before(call, view)
        known.echo = known.echo.after(usage.prompt, view.weight.tokens)
        if known.echo.is_constant:
            session.baselines = [each for each in session.baselines if each.reported != usage.prompt]
            known.baseline = None
            if known.limits.input == usage.prompt:
                engine.in_background(engine.windows.unlearn_input(call.target))
        elif was_truncated(usage.prompt, view.weight, before, is_rough=call.count is estimate_tokens):
            call.warn("truncated")
            limit = max(usage.prompt, before.reported if before else 0)
            log.warning("the upstream silently cut a prompt of about %d tokens to %d", view.tokens, usage.prompt)
            engine.in_background(engine.windows.learn(call.target, Limits(input=limit), stated=False))
        elif is_credible(usage.prompt, view.weight):
            baseline = call.baseline(view, usage.prompt)
            session.anchor(baseline, call.history)
            known.anchor(baseline)
            known.accept(usage.prompt)
            engine.journal.activity(session.identity).baselines = session.baselines
