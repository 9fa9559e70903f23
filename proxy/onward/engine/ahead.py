"""Sending a call before its newest messages have been read.

Most calls add one short step to a history that is far from any trigger. If the step would stay short of them even at
its greatest possible cost, no plan could change the request. It then goes upstream at once, and the step is parsed,
hashed and counted while the provider works.
"""

from __future__ import annotations

import asyncio
import functools
from dataclasses import replace

from onward.call import Ahead, Call, View
from onward.compaction.checkpoint import BLANK
from onward.compaction.plan import PRUNE_AT
from onward.conversation.tokens import RATIO_RANGE
from onward.dialects.wire import Unreadable
from onward.engine import forwarding, report
from onward.engine.engine import Engine
from onward.engine.forwarding import Sent

TOKENS_PER_BYTE = RATIO_RANGE[1]  # the most: one by our count, at the highest ratio that a provider is given
TURNS = 2  # of the event loop, in which a request is written to an open connection


async def bound(engine: Engine, call: Call, unread: int) -> View | None:
    """The most that `call` could weigh with `unread` more bytes of text, if it would surely go as it is."""
    if _has_business(call) or call.counting or call.bank or call.is_left_alone or engine.store.fault:
        return None
    known = await engine.planner.current(call)
    extra = int(unread * TOKENS_PER_BYTE)
    most = replace(known, tokens=known.tokens + extra, unsure=known.unsure + extra)
    if _has_business(call) or most.weight.images or engine.planner.fullness(call, most) >= PRUNE_AT:
        return None
    is_cap_safe = call.window.fitted_cap(call.cap, most.tokens, most.unsure) == call.cap
    return most if is_cap_safe and _is_sent_alike(engine, call, known, most) else None


def _is_sent_alike(engine: Engine, call: Call, least: View, most: View) -> bool:
    """A stream's size decides how long its opening is held, and whether its usage is asked for."""
    dialect, envelope = call.request.dialect, call.request.envelope
    if not call.request.is_streamed:
        return True
    if engine.planner.is_past_transparent(call, most):
        return engine.planner.is_past_transparent(call, least) and not dialect.asking_usage(envelope)
    return forwarding.is_unmeasured(call, least) == forwarding.is_unmeasured(call, most)


def _has_business(call: Call) -> bool:
    """A checkpoint might match the unread messages, or a compaction has been asked for."""
    state = call.session.state
    return bool(state.heads) or state.compact is not None or call.focus is not None


async def forward(engine: Engine, call: Call, ahead: Ahead) -> Sent:
    """Raises UpstreamError. However it ends, `call` then holds the whole request."""

    @functools.cache
    def catch_up() -> View:
        return _catch_up(call, ahead)

    async def meanwhile() -> None:
        for _ in range(TURNS):
            await asyncio.sleep(0)
        catch_up()

    reading = asyncio.create_task(meanwhile())
    try:
        sent = await forwarding.forward(engine, call, ahead.most)
    finally:
        reading.cancel()
        view = catch_up()
    return Sent(view, sent.size, sent.reply)


def _catch_up(call: Call, ahead: Ahead) -> View:
    with call.containing_bugs("reading a request"):
        try:
            call.request = ahead.read()
        except Unreadable:
            call.is_unmanaged, call.event.action = True, report.RELAY
        else:
            view = call.measure(BLANK)
            report.describe_unchanged(call, view)
            return view
    return ahead.most
