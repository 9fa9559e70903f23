"""The timed replay: what does a session cost through a proxy, against sending it directly?

A session is played twice on its own API, in its own window and at its own pace: directly, and then through a new proxy.
The pauses are simulated, by moving the provider's clock and the proxy's together.
"""

from __future__ import annotations

import asyncio
import mmap
import statistics
import struct
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import aiohttp
import orjson

from scoring.billing_provider import BillingProvider, PromptBlock
from scoring.messages import count_tokens, full_text
from scoring.native_requests import NativeRequests
from scoring.needs import Needs, find_lines, find_needs, has_both_ends
from scoring.prices import CACHE_READ_PRICE, OUTPUT_PRICE, new_input_price
from scoring.recording import RecordedCall, Recording, Timeline
from scoring.servers import post_call, run_proxy, serve_provider
from scoring.tally import DECIMALS, Scores, Tally, ratio

PLAYS_PER_SESSION = 2  # Each call is made directly, and through the proxy.

SETTLE_SECONDS = 0.25  # The proxy gets so much real time to act after its clock has moved.
STALL_SECONDS = 3.0  # A call that takes so much real time while a summary is under way is waiting for that summary.
SHORT_PAUSE_SECONDS = 60  # No cache comes near its expiry in a pause this short, so it passes at once.
# A proxy may act on a cache that is about to expire. So a pause that outlasts the first of these shares of the cache's
# lifetime passes in steps of the second share, until the third share has passed.
STEPPED_PAUSE_SHARE = 0.5
STEP_SHARE = 0.1
EXPIRED_SHARE = 1.2
IDLE_LIFETIMES = 10  # So many cache lifetimes pass after the last call, to bill what the proxy spends meanwhile.

MAX_REREAD_TOKENS = 4000  # An agent that lacks some lines reads at most so much of their source again.
REREAD_REQUEST_TOKENS = 150  # This is the size of the reply in which the agent asks for that read.

_CLOCK_DIRECTORY = Path(__file__).with_name("clock")
_CLOCK_OFFSET = struct.Struct("q")  # clock/sitecustomize.py reads this.


async def replay_timed(recording: Recording, proxy_command: str, on_call: Callable[[], None]) -> Tally:
    """Play a recording that has a timeline, directly and through a proxy. `on_call` is called after each call."""
    timeline = recording.timeline
    assert timeline
    requests = NativeRequests(recording, timeline)

    direct = BillingProvider(timeline)
    async with serve_provider(direct.routes) as upstream, _open_client(requests) as client:
        for call in timeline.calls:
            direct.advance_to(call.second)
            direct.expect_call(requests.replies[call.index], call.output)
            body = orjson.dumps(requests.build_body(call.index))
            direct.tally.add(failed=not await post_call(client, f"{upstream}/{timeline.api}", body))
            on_call()

    provider = BillingProvider(timeline)
    tally = provider.tally
    needs = find_needs(recording)
    rereads = _RereadCosts(recording, timeline)
    with tempfile.NamedTemporaryFile() as clock_file:
        clock_file.truncate(_CLOCK_OFFSET.size)
        clock = _SharedClock(provider, timeline, mmap.mmap(clock_file.fileno(), _CLOCK_OFFSET.size))
        variables = {"REPLAY_CLOCK": clock_file.name, "PYTHONPATH": str(_CLOCK_DIRECTORY)}
        async with (
            serve_provider(provider.routes) as upstream,
            run_proxy(proxy_command, upstream, timeline.window, variables) as proxy,
            _open_client(requests) as client,
        ):
            for call in timeline.calls:
                await clock.pass_until(call.second)
                provider.expect_call(requests.replies[call.index], call.output)
                earlier_tokens = tally["sent_tokens"]
                body = orjson.dumps(requests.build_body(call.index))
                sending = asyncio.create_task(post_call(client, f"{proxy.url}/{timeline.api}", body))
                has_stalled = await clock.wait_for_call(sending)
                tally.add(calls=1, failed=not sending.result(), stalls=has_stalled)
                missing_lines = _check_view(tally, provider.view, needs[call.index])
                tally.add(rereads=rereads.charge(call, missing_lines, tally["sent_tokens"] - earlier_tokens))
                on_call()
            await clock.pass_until(provider.now + IDLE_LIFETIMES * timeline.cache_seconds)

    tally.add(direct_bill=direct.tally["bill"], direct_failed=direct.tally["failed"])
    tally.add(logged_bill=_price_logged_usage(timeline))
    return tally


def score_timed(tally: Tally) -> Scores:
    """Return the scores of one session, or of several whose tallies were merged."""
    return {
        **{name: tally[name] for name in ("calls", "failed", "invalid", "overflow", "summaries", "stalls")},
        "bill": ratio(tally["bill"], tally["direct_bill"]),
        "fair": ratio(tally["bill"] + tally["rereads"], tally["direct_bill"]),
        "cache": ratio(tally["cached_tokens"], tally["sent_tokens"]),
        "view": round(ratio(tally["sent_tokens"], tally["calls"]) or 0),
        **{name: tally.share(name) for name in ("facts", "lines", "replies", "words", "said")},
        "model": ratio(tally["direct_bill"], tally["logged_bill"]),
        "direct_failed": tally["direct_failed"],
    }


def score_spread(sessions: Sequence[Scores]) -> Scores:
    """Return the highest `bill`, and the highest and the median `fair`, of several sessions."""
    bills = [scores["bill"] for scores in sessions if scores["bill"] is not None]
    fair_bills = [scores["fair"] for scores in sessions if scores["fair"] is not None]
    return {
        "worst_bill": max(bills, default=None),
        "worst": max(fair_bills, default=None),
        "median": round(statistics.median(fair_bills), DECIMALS) if fair_bills else None,
    }


def _open_client(requests: NativeRequests) -> aiohttp.ClientSession:
    # A proxy whose clock jumps would close an idle connection just as the next call reuses it.
    return aiohttp.ClientSession(headers=requests.headers, connector=aiohttp.TCPConnector(force_close=True))


def _check_view(tally: Tally, view: Sequence[PromptBlock], needs: Needs) -> set[str]:
    """Check what a call had in view, and return the lines that it lacked."""

    def is_in_view(text: str) -> bool:
        if any(text in block.lines_and_names for block in view):
            return True
        return any(text in block.text_without_spaces for block in view)

    missing_lines = {line for line in needs.lines if not is_in_view(line)}
    tally.check("facts", map(is_in_view, needs.names))
    tally.check("lines", (line not in missing_lines for line in needs.lines))
    tally.check("replies", (has_both_ends(text, is_in_view) for text in needs.answered_replies))
    tally.check("words", (has_both_ends(text, is_in_view) for text in needs.user_texts))
    tally.check("said", (has_both_ends(text, is_in_view) for text in needs.assistant_texts))
    return missing_lines


def _price_logged_usage(timeline: Timeline) -> float:
    """Return the bill for the usage that the real provider reported, which checks the simulation."""
    input_price = new_input_price(timeline)
    return sum(
        input_price * (call.input - call.cached) + CACHE_READ_PRICE * call.cached + OUTPUT_PRICE * call.output
        for call in timeline.calls
    )


class _SharedClock:
    """Moves the provider's time and the proxy's together."""

    def __init__(self, provider: BillingProvider, timeline: Timeline, proxy_offset: mmap.mmap) -> None:
        self._provider = provider
        self._cache_seconds = timeline.cache_seconds
        self._proxy_offset = proxy_offset

    async def pass_until(self, second: int) -> None:
        """Let a pause pass. A long pause passes in steps, so that the proxy can act during it, as in real time."""
        provider = self._provider
        while second - provider.now > SHORT_PAUSE_SECONDS or self._is_summary_due_by(second):
            await asyncio.sleep(SETTLE_SECONDS)
            if provider.is_summarising:
                self._set(min(second, provider.summaries_due_at))
                await asyncio.sleep(SETTLE_SECONDS)
            elif self._is_cache_at_stake(second):
                self._set(min(second, provider.now + round(STEP_SHARE * self._cache_seconds)))
            else:
                break
        self._set(second)

    async def wait_for_call(self, sending: asyncio.Task[bool]) -> bool:
        """Wait until a call ends, and return whether time had to pass because the call waited for a summary."""
        has_stalled = False
        while True:
            await asyncio.wait([sending], timeout=STALL_SECONDS)
            if sending.done():
                return has_stalled
            if self._provider.is_summarising:
                has_stalled = True
                self._set(self._provider.summaries_due_at)

    def _is_summary_due_by(self, second: int) -> bool:
        return self._provider.is_summarising and second >= self._provider.summaries_due_at

    def _is_cache_at_stake(self, pause_end: int) -> bool:
        last_request_at = self._provider.last_request_at
        is_long_pause = pause_end - last_request_at > STEPPED_PAUSE_SHARE * self._cache_seconds
        return is_long_pause and self._provider.now - last_request_at < EXPIRED_SHARE * self._cache_seconds

    def _set(self, second: int) -> None:
        self._provider.advance_to(second)
        self._proxy_offset[:] = _CLOCK_OFFSET.pack(self._provider.now)


class _RereadCosts:
    """Prices what an agent would do about needed lines that are out of view.

    The agent makes one more call to read their source again. Each later call carries that text, until the view shrinks.
    """

    def __init__(self, recording: Recording, timeline: Timeline) -> None:
        self._texts = [full_text(message) for message in recording.messages]
        self._lines = [find_lines(text) for text in self._texts]
        self._timeline = timeline
        self._regained_lines: set[str] = set()
        self._carried_tokens = 0
        self._previous_view_tokens = 0.0

    def charge(self, call: RecordedCall, missing_lines: set[str], view_tokens: float) -> float:
        """Return what a call would cost beyond its bill."""
        if view_tokens < self._previous_view_tokens:
            self._regained_lines = set()
            self._carried_tokens = 0
        self._previous_view_tokens = view_tokens
        cost = CACHE_READ_PRICE * self._carried_tokens
        missing_lines = missing_lines - self._regained_lines
        if not missing_lines:
            return cost

        source = max(range(call.index), key=lambda index: (len(missing_lines & self._lines[index]), index))
        tokens = round(min(count_tokens(self._texts[source]), MAX_REREAD_TOKENS) * self._timeline.skew)
        cost += CACHE_READ_PRICE * (view_tokens + self._carried_tokens) + OUTPUT_PRICE * REREAD_REQUEST_TOKENS
        cost += new_input_price(self._timeline) * tokens
        self._regained_lines |= missing_lines | self._lines[source]
        self._carried_tokens += tokens
        return cost
