"""Takes one request from the client's bytes to the provider's reply. `Pipeline.answer` lists the stages.

A bug in Onward must not fail a call that the provider could answer. Each stage therefore runs inside
`CallReport.contain_bugs`, and after a bug the client's own request is sent or the provider's own error is returned.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from onward.core.driver import Driver
from onward.core.view import VIEW_AFTER_BUG, View
from onward.engine import forwarding
from onward.engine.archive import ArchiveWriter
from onward.engine.call import Attempt, HttpRequest, ProxyCall
from onward.engine.identity import ScopeResolver
from onward.engine.intake import Bypass, Intake
from onward.engine.report import CallReport, Reporter, log_small_window
from onward.engine.retry.attachments import AttachmentHandler, AttachmentRefusal
from onward.engine.retry.fallback import choose_fallback, remember_fallback
from onward.engine.retry.overflow import OverflowHandler
from onward.engine.session_cache import SessionCache
from onward.engine.summaries.jobs import SummaryJobs
from onward.engine.upstreams import Upstreams
from onward.engine.usage_observer import UsageObserver
from onward.history.history import History
from onward.limits.truncation import MAX_AVERTED_CUTS
from onward.upstream.errors import SIZE_ERRORS, ErrorKind, ProviderError
from onward.upstream.reply import Reply

# Stands in for `Reporter.report_relayed` where no event is recorded.
UNREPORTED = contextlib.nullcontext(lambda status: None)


@dataclass(slots=True)
class Pipeline:
    """The stages of a call. `Engine` builds them."""

    scopes: ScopeResolver
    sessions: SessionCache
    intake: Intake
    driver: Driver[ProxyCall]
    overflow: OverflowHandler
    usage_observer: UsageObserver
    summary_jobs: SummaryJobs
    upstreams: Upstreams
    archive: ArchiveWriter
    reporter: Reporter
    attachments: AttachmentHandler = field(default_factory=AttachmentHandler)

    @contextlib.asynccontextmanager
    async def answer(self, http: HttpRequest) -> AsyncIterator[Reply]:
        """Yield the provider's reply, for the caller to pass on. Raises BadRequest and UpstreamError."""
        call = await self.intake.read(http, self.scopes.identify_sender(http))
        if isinstance(call, Bypass):
            async with self._relay(http, call) as relayed_reply:
                yield relayed_reply
            return

        previous_view = call.cached.sent_view
        with self.reporter.report_call(call) as report:
            try:
                attempt = await self._send_with_retries(call, report, previous_view.history if previous_view else None)
                report.watch(attempt.reply)
                async with contextlib.aclosing(attempt.reply) as reply:
                    await self.usage_observer.on_reply_start(call, attempt, report)
                    reply.headers += report.build_headers()
                    yield reply
                    self.usage_observer.on_reply_end(call, attempt, report)
                    with report.contain_bugs("preparing for the next call"):
                        self._start_idle_timer(call, attempt)
                        self.sessions.enforce_budget(call.session)
            finally:
                if not call.is_token_count:
                    self.archive.add_call(call, previous_view)

    async def _send_with_retries(self, call: ProxyCall, report: CallReport, previous: History | None) -> Attempt:
        """Plan a view and send it. Retry once each if the provider rejects an attachment, its size or its form.

        A cut that was averted is no rejection by the provider, and may be retried more often.
        `previous` is the history of the thread's last call, if that is known.
        """
        try:
            attempt = await forwarding.send_view(call, await self._prepare_view(call, report), report)
            is_unchanged = not attempt.view.checkpoint.changes_messages
            has_retried_attachment = False
            has_retried_size = False
            has_retried_form = False
            averted_cuts = 0
            while attempt.reply.error and not (attempt.view.is_after_bug or call.is_shadow):
                error = attempt.reply.error
                if call.is_token_count:
                    break
                refusal = await self._diagnose_attachments(call, attempt, error, previous, report)
                if refusal and refusal.view and not has_retried_attachment:
                    has_retried_attachment = True
                    attempt = await self._resend_without_attachments(call, attempt, refusal, refusal.view, report)
                    continue
                if refusal and error.kind is not ErrorKind.CONTEXT:  # Neither of the other retries would help.
                    break
                if error.attachment and has_retried_attachment and is_unchanged:  # The client's own request failed so.
                    break
                is_about_size = error.kind in SIZE_ERRORS
                attempt.is_repeated_error = has_retried_size if is_about_size else has_retried_form
                if attempt.is_repeated_error:
                    break
                view = await self._choose_retry_view(call, attempt, error, report)
                if view is None:
                    break
                if attempt.has_averted_cut:
                    averted_cuts += 1
                    has_retried_size = averted_cuts == MAX_AVERTED_CUTS
                elif is_about_size:
                    has_retried_size = True
                else:
                    has_retried_form = True
                attempt = await self._resend(call, view, report)
            if attempt.has_averted_cut:
                return await forwarding.allow_cut(call, attempt, report)
            return attempt
        finally:
            self.summary_jobs.release(call)
            self.sessions.enforce_budget(call.session)

    async def _prepare_view(self, call: ProxyCall, report: CallReport) -> View:
        with report.contain_bugs("planning a view"):
            view = await self.driver.prepare_view(call.session, call)
            log_small_window(call, view)
            return view
        return VIEW_AFTER_BUG

    async def _diagnose_attachments(
        self, call: ProxyCall, attempt: Attempt, error: ProviderError, previous: History | None, report: CallReport
    ) -> AttachmentRefusal | None:
        async with _closing_on_failure(attempt):
            with report.contain_bugs("looking for a refused attachment"):
                return await self.attachments.diagnose(call, attempt, error, previous)
        return None

    async def _resend_without_attachments(
        self, call: ProxyCall, refused: Attempt, refusal: AttachmentRefusal, view: View, report: CallReport
    ) -> Attempt:
        await refused.reply.aclose()
        return await self._send_fallback(call, view, report, partial(self.attachments.remember, call, refusal))

    async def _choose_retry_view(
        self, call: ProxyCall, attempt: Attempt, error: ProviderError, report: CallReport
    ) -> View | None:
        """Return the view to send next and close the error reply, or return None and leave that reply open."""
        view = None
        async with _closing_on_failure(attempt):
            with report.contain_bugs("recovering from a provider's error"):
                if error.kind in SIZE_ERRORS:
                    view = await self.overflow.choose_retry_view(call, attempt, error)
                else:
                    view = await choose_fallback(call, attempt.view, error)
        if view:
            await attempt.reply.aclose()
        return view

    async def _resend(self, call: ProxyCall, view: View, report: CallReport) -> Attempt:
        if not view.fallback:
            return await forwarding.send_view(call, view, report)
        return await self._send_fallback(call, view, report, partial(remember_fallback, call))

    async def _send_fallback(
        self, call: ProxyCall, view: View, report: CallReport, remember: Callable[[Attempt], Awaitable[View]]
    ) -> Attempt:
        """Send an uncommitted view, and let `remember` commit it if the reply shows that it helped."""
        assert view.fallback
        report.set_fallback(view.fallback)
        self.summary_jobs.abandon(call)
        attempt = await forwarding.send_view(call, view, report)
        async with _closing_on_failure(attempt):
            with report.contain_bugs("remembering a fallback"):
                attempt.view = await remember(attempt)
        return attempt

    def _start_idle_timer(self, call: ProxyCall, attempt: Attempt) -> None:
        """Arrange for a summary shortly before the provider's cache expires, if the driver asks for that."""
        idle_seconds = self.driver.finish_call(call.session, call, attempt.view, attempt.reply.usage)
        if idle_seconds is not None:
            delay = call.received_at + idle_seconds - time.time()
            call.session.set_idle_timer(asyncio.create_task(self._summarise_when_idle(call, delay)))

    async def _summarise_when_idle(self, call: ProxyCall, delay: float) -> None:
        await asyncio.sleep(delay)
        await self.driver.summarise_before_cache_expiry(call.session, call)
        self.summary_jobs.release(call)
        call.session.stop_idling()

    @contextlib.asynccontextmanager
    async def _relay(self, http: HttpRequest, bypass: Bypass) -> AsyncIterator[Reply]:
        """Send the request on as it came, and yield the reply."""
        reporting = self.reporter.report_relayed(http.headers, http.query, http.adapter, bypass)
        with UNREPORTED if http.is_token_count or not bypass.calls_model else reporting as set_status:
            reply = await self.upstreams.relay(
                "POST", http.path, http.query, http.headers, http.body, http.route, http.adapter
            )
            async with contextlib.aclosing(reply):
                set_status(reply.status)
                reply.headers += bypass.build_headers()
                yield reply


@contextlib.asynccontextmanager
async def _closing_on_failure(attempt: Attempt) -> AsyncIterator[None]:
    """Close the attempt's reply if the block raises or is cancelled, so that no upstream connection is left open."""
    try:
        yield
    except BaseException:
        await attempt.reply.aclose()
        raise
