"""One request, from the client's bytes to the provider's reply."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from onward.call import Call, Incoming
from onward.engine.forwarding import Forwarder
from onward.engine.intake import Bypass, Intake
from onward.engine.ledger import Ledger
from onward.engine.planner import Planner
from onward.engine.recovery import Recovery
from onward.engine.report import Report
from onward.engine.upstreams import Upstreams
from onward.engine.view import UNPLANNED, Attempt, View
from onward.logs import log_relayed
from onward.store.journal import Journal
from onward.summary.jobs import Summariser
from onward.upstream.reply import Reply


@dataclass(frozen=True, slots=True)
class Pipeline:
    intake: Intake
    planner: Planner
    forwarder: Forwarder
    recovery: Recovery
    ledger: Ledger
    summariser: Summariser
    upstreams: Upstreams
    journal: Journal

    @contextlib.asynccontextmanager
    async def answer(self, incoming: Incoming) -> AsyncIterator[Reply]:
        """The reply to pass on. Raises BadRequest and UpstreamError."""
        call = await self.intake.read(incoming)
        if isinstance(call, Bypass):
            async with contextlib.aclosing(await self._relay(incoming, call)) as relayed:
                yield relayed
            return
        with Report(call, self.journal) as report:
            attempt = await self._exchange(call, report)
            async with contextlib.aclosing(attempt.reply) as reply:
                await self.ledger.settle(call, attempt, report)
                reply.headers += report.headers()
                yield reply
                self.ledger.close(call, attempt)

    async def _exchange(self, call: Call, report: Report) -> Attempt:
        """Plans a view and sends it, and then a smaller one if the provider refuses it for its size."""
        try:
            view = await self._plan(call, report)
            attempt = await self.forwarder.send(call, view, report)
            if smaller := await self._recover(call, attempt, report):
                attempt = replace(await self.forwarder.send(call, smaller, report), is_retry=True)
            return attempt
        finally:
            self.summariser.release(call)

    async def _plan(self, call: Call, report: Report) -> View:
        with report.containing_bugs("planning a view"):
            return await self.planner.view(call)
        return UNPLANNED

    async def _recover(self, call: Call, attempt: Attempt, report: Report) -> View | None:
        refusal = attempt.reply.refusal
        if refusal and attempt.view.is_planned and not (call.counting or call.is_shadow):
            async with contextlib.AsyncExitStack() as unless_passed_on:
                unless_passed_on.push_async_callback(attempt.reply.aclose)
                with report.containing_bugs("recovering from a refusal"):
                    if smaller := await self.recovery.retry(call, attempt, refusal):
                        return smaller
                unless_passed_on.pop_all()
        return None

    async def _relay(self, incoming: Incoming, why: Bypass) -> Reply:
        path, query, headers = incoming.path, incoming.query, incoming.headers
        reply = await self.upstreams.relay("POST", path, query, headers, incoming.body, incoming.dialect)
        action = "off" if why is Bypass.OFF else "relay"
        reply.headers.append((b"x-onward-action", action.encode()))
        reply.headers += [(b"x-onward-warning", b"internal")] if why is Bypass.BUG else []
        log_relayed(reply.status, action)
        return reply
