"""One request, from the client's bytes to the provider's reply."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from onward.call import Call, Incoming, View
from onward.compaction.checkpoint import BLANK
from onward.conversation.history import Weight
from onward.dialects.base import Dialect
from onward.engine import ahead, intake, ledger, report
from onward.engine.engine import Engine
from onward.engine.forwarding import Sent, forward
from onward.upstream.reply import Reply


@contextlib.asynccontextmanager
async def answer(engine: Engine, dialect: Dialect, incoming: Incoming, counting: bool) -> AsyncIterator[Reply]:
    """The reply to pass on. Raises BadRequest and UpstreamError."""
    call = await intake.read(engine, dialect, incoming, counting)
    if isinstance(call, intake.Bypass):
        async with contextlib.aclosing(await intake.relay(engine, dialect, incoming, call)) as relayed:
            yield relayed
        return
    with report.recorded(engine, call):
        if call.ahead:
            sent = await ahead.forward(engine, call, call.ahead)
        else:
            sent = await forward(engine, call, await _plan(engine, call))
        try:
            if smaller := await _recover(engine, call, sent):
                await sent.reply.aclose()
                sent = await forward(engine, call, smaller)
            await ledger.settle(engine, call, sent)
            sent.reply.headers += report.headers(call)
            yield sent.reply
            ledger.close(engine, call, sent)
        finally:
            await sent.reply.aclose()


async def _plan(engine: Engine, call: Call) -> View:
    with call.containing_bugs("planning a view"):
        return await engine.planner.view(call)
    return View(BLANK, Weight(), 0, 0)


async def _recover(engine: Engine, call: Call, sent: Sent) -> View | None:
    if sent.reply.refusal and not (call.counting or call.is_left_alone):
        with call.containing_bugs("recovering from a refusal"):
            return await engine.recovery.retry(call, sent.view, sent.reply.refusal, sent.size)
    return None
