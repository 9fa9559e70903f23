"""One request, from the client's bytes to the provider's reply."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from onward.core.view import UNPLANNED, View
from onward.engine import forwarding
from onward.engine.archive import ArchiveWriter
from onward.engine.call import Attempt, HttpRequest, ProxyCall
from onward.engine.identity import ScopeResolver
from onward.engine.intake import Bypass, Intake
from onward.engine.planner import Planner
from onward.engine.report import Report, Reports
from onward.engine.retry.fallback import Fallback
from onward.engine.retry.overflow import Recovery
from onward.engine.session_cache import SessionCache
from onward.engine.summaries.jobs import SummaryJobs
from onward.engine.upstreams import Upstreams
from onward.engine.usage_observer import Ledger
from onward.upstream.errors import SIZE_ERRORS, ProviderError
from onward.upstream.reply import Reply

UNREPORTED = contextlib.nullcontext(lambda status: None)  # stands in for `Reports.relayed` where no event is recorded


@dataclass(slots=True)
class Pipeline:
    scopes: ScopeResolver
    sessions: SessionCache
    intake: Intake
    planner: Planner
    recovery: Recovery
    fallback: Fallback
    ledger: Ledger
    summariser: SummaryJobs
    upstreams: Upstreams
    recorder: ArchiveWriter
    reports: Reports

    @contextlib.asynccontextmanager
    async def answer(self, incoming: HttpRequest) -> AsyncIterator[Reply]:
        """The reply to pass on. Raises BadRequest and UpstreamError."""
        call = await self.intake.read(incoming, self.scopes.sender(incoming))
        if isinstance(call, Bypass):
            async with self._relayed(incoming, call) as relayed:
                yield relayed
            return
        with self.reports.of(call) as report, contextlib.ExitStack() as afterwards:
            if not call.is_token_count:
                afterwards.callback(self.recorder.note, call, call.reading.shown)
            report.warn(call.warning)
            attempt = await self._send_with_retries(call, report)
            report.watch(attempt.reply)
            async with contextlib.aclosing(attempt.reply) as reply:
                await self.ledger.on_reply_start(call, attempt, report)
                reply.headers += report.headers()
                yield reply
                self.ledger.on_reply_end(call, attempt, report)
                with report.containing_bugs("preparing for the next call"):
                    self.planner.after(call, attempt)
                    self.sessions.settle(call.session)

    async def _send_with_retries(self, call: ProxyCall, report: Report) -> Attempt:
        """Plans a view and sends it. A refusal for its size gets one more request, and so does one for its form."""
        try:
            attempt = await forwarding.send(call, await self._plan(call, report), report)
            has_shrunk = has_fallen_back = False
            while (refusal := attempt.reply.error) and attempt.view.is_planned and not call.is_shadow:
                is_size = refusal.kind in SIZE_ERRORS
                is_tried = has_shrunk if is_size else has_fallen_back
                if (
                    is_tried
                    or call.is_token_count
                    or not (remedy := await self._remedy(call, attempt, refusal, report))
                ):
                    return replace(attempt, is_retry=is_tried)
                has_shrunk, has_fallen_back = has_shrunk or is_size, has_fallen_back or not is_size
                attempt = await self._resend(call, remedy, report)
            return attempt
        finally:
            self.summariser.let_begin(call)
            self.sessions.settle(call.session)

    async def _resend(self, call: ProxyCall, view: View, report: Report) -> Attempt:
        if not view.fallback:
            return await forwarding.send(call, view, report)
        report.fell_back(view.fallback)
        self.summariser.abandon(call)
        attempt = await forwarding.send(call, view, report)
        async with _closed_unless_kept(attempt) as stack:
            with report.containing_bugs("remembering a fallback"):
                attempt = await self.fallback.remember(call, attempt)
            stack.pop_all()
        return attempt

    async def _plan(self, call: ProxyCall, report: Report) -> View:
        with report.containing_bugs("planning a view"):
            return await self.planner.view(call)
        return UNPLANNED

    async def _remedy(self, call: ProxyCall, attempt: Attempt, refusal: ProviderError, report: Report) -> View | None:
        """The view to send next. Without one, the refusal stays open to be passed on."""
        async with _closed_unless_kept(attempt) as stack:
            with report.containing_bugs("recovering from a refusal"):
                if refusal.kind in SIZE_ERRORS:
                    view = await self.recovery.retry(call, attempt, refusal)
                else:
                    view = await self.fallback.view(call, attempt.view, refusal)
                if view:
                    return view
            stack.pop_all()
        return None

    @contextlib.asynccontextmanager
    async def _relayed(self, incoming: HttpRequest, why: Bypass) -> AsyncIterator[Reply]:
        path, query, headers, dialect = incoming.path, incoming.query, incoming.headers, incoming.adapter
        report = self.reports.relayed(headers, query, dialect, why.action, why.unmanaged)
        with UNREPORTED if incoming.is_token_count else report as replied:
            reply = await self.upstreams.relay("POST", path, query, headers, incoming.body, dialect)
            async with contextlib.aclosing(reply):
                replied(reply.status)
                reply.headers.append((b"x-onward-action", why.action.encode()))
                reply.headers += [(b"x-onward-warning", b"internal")] if why.is_bug else []
                yield reply


def _closed_unless_kept(attempt: Attempt) -> contextlib.AsyncExitStack:
    stack = contextlib.AsyncExitStack()
    stack.push_async_callback(attempt.reply.aclose)
    return stack
