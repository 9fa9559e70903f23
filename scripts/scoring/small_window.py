"""The small-window replay: does a proxy keep a session alive past the window, and what does it keep in view?

Every recorded call is made, in order and without pauses, through one proxy to a strict provider. What is in view is
scored only on the calls whose full history would not have fitted.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import aiohttp
import orjson

from onward.json_codec import JsonObject
from scoring.chat_provider import AGENT_MARK, MODEL, ChatProvider, Outcome, ReceivedRequest
from scoring.messages import content_text, full_text, remove_spaces
from scoring.needs import Needs, find_needs, has_both_ends
from scoring.prices import CACHE_READ_PRICE, OUTPUT_PRICE
from scoring.recording import Recording
from scoring.servers import post_call, run_proxy, serve_provider
from scoring.tally import Scores, Tally, ratio

DEFAULT_WINDOW = 32_768
OUTPUT_LIMIT_TOKENS = 1024
CALLS_PER_SUMMARY = 4  # A summary takes as long as so many of the agent's calls.
AGENT_CALL_SECONDS = 0.01  # This gives the proxy's background work a turn during each call.
STALL_SECONDS = 0.5  # If the agent makes no call for so long while a summary is under way, it is waiting for it.
DRAIN_SECONDS = 0.1  # After the last call, a summary that is under way advances by one call in so long.


@dataclass(frozen=True, slots=True)
class SmallWindowOptions:
    """How the provider and the agent behave.

    Attributes:
        window: The provider's context window.
        told_window: The window that the proxy is told, if that is not the true one.
        skew: The provider's tokens for each o200k token.
        stream: Whether the agent asks for streamed replies.
    """

    window: int = DEFAULT_WINDOW
    told_window: int | None = None
    skew: float = 1.0
    stream: bool = False


async def replay_in_small_window(
    recordings: Sequence[Recording], proxy_command: str, options: SmallWindowOptions, on_call: Callable[[], None]
) -> list[Tally]:
    """Play the recordings one after another, and return a tally for each. `on_call` is called after each call."""
    provider = ChatProvider(options.window, options.skew)
    async with (
        serve_provider(provider.routes) as upstream,
        run_proxy(proxy_command, upstream, options.told_window or options.window) as proxy,
    ):
        return [await _play(recording, provider, proxy.url, options.stream, on_call) for recording in recordings]


def score_small_window(tally: Tally) -> Scores:
    """Return the scores of one recording, or of several whose tallies were merged."""
    counts = ("calls", "past_window", "failed", "invalid", "overflow", "summaries", "stalls")
    return {
        **{name: tally[name] for name in counts},
        "cost": ratio(tally["cost"], tally["unlimited_cost"]),
        "cache": ratio(tally["cached_tokens"], tally["sent_tokens"]),
        "view": round(ratio(tally["view_tokens"], tally["past_window"]) or 0),
        **{name: tally.share(name) for name in ("facts", "lines", "replies", "words", "task", "newest")},
    }


class _SummaryPacer:
    """Makes a summary last for a few of the agent's calls, and notes the calls that had to wait for one."""

    def __init__(self) -> None:
        self.stalled_calls: set[int] = set()
        self._finished_calls = 0
        self._has_advanced = asyncio.Event()

    def advance(self) -> None:
        self._finished_calls += 1
        self._has_advanced.set()

    async def delay(self, request: ReceivedRequest) -> None:
        if request.is_from_agent:
            await asyncio.sleep(AGENT_CALL_SECONDS)
            return
        last_call = self._finished_calls + CALLS_PER_SUMMARY
        while self._finished_calls < last_call and self._finished_calls not in self.stalled_calls:
            self._has_advanced.clear()
            try:
                await asyncio.wait_for(self._has_advanced.wait(), STALL_SECONDS)
            except TimeoutError:
                self.stalled_calls.add(self._finished_calls)


async def _play(
    recording: Recording, provider: ChatProvider, url: str, stream: bool, on_call: Callable[[], None]
) -> Tally:
    messages = [_without_signature(message) for message in recording.messages]
    fields: JsonObject = {"model": MODEL, "stop": [AGENT_MARK], "max_tokens": OUTPUT_LIMIT_TOKENS, "stream": stream}
    if recording.tools:
        fields["tools"] = recording.tools
    history_sizes = list(accumulate(provider.measure(fields | {"messages": messages})))
    needs = find_needs(recording)
    pacer = _SummaryPacer()
    provider.delay = pacer.delay
    provider.received = []
    tally = Tally()
    previous_size = 0
    headers = {
        "authorization": "Bearer replay",
        "content-type": "application/json",
        "x-session-id": recording.session_id,
    }
    async with aiohttp.ClientSession(headers=headers) as client:
        for index in recording.reply_indices:
            provider.reply = messages[index]
            earlier_requests = len(provider.received)
            body = orjson.dumps(fields | {"messages": messages[:index]})
            has_succeeded = await post_call(client, f"{url}/chat/completions", body)
            pacer.advance()
            view = _find_view(provider.received[earlier_requests:]) if has_succeeded else None

            size = history_sizes[index]
            tally.add(calls=1, failed=view is None)
            tally.add(unlimited_cost=size - previous_size + CACHE_READ_PRICE * previous_size)
            previous_size = size
            if size + OUTPUT_LIMIT_TOKENS > provider.window:
                _check_view(tally, view, needs[index], newest_message=messages[index - 1])
            on_call()

    tally.add(stalls=len(pacer.stalled_calls))
    await _finish_summaries(provider, pacer)
    for request in provider.received:
        _bill(tally, request)
    return tally


def _without_signature(message: JsonObject) -> JsonObject:
    return {name: value for name, value in message.items() if name != "signature_length"}


def _find_view(requests: Sequence[ReceivedRequest]) -> ReceivedRequest | None:
    """Return the request with which the proxy got the agent its reply."""
    answered = (request for request in reversed(requests) if request.outcome is Outcome.ANSWERED)
    return next((request for request in answered if request.is_from_agent), None)


def _check_view(tally: Tally, view: ReceivedRequest | None, needs: Needs, newest_message: JsonObject) -> None:
    """Check what a call had in view. A call that failed had nothing in view."""
    view_text = remove_spaces("".join(map(full_text, view.body["messages"]))) if view else ""

    def is_in_view(text: str) -> bool:
        return view is not None and text in view_text

    user_checks = [has_both_ends(text, is_in_view) for text in needs.user_texts]
    tally.add(past_window=1, view_tokens=view.prompt_tokens if view else 0)
    tally.check("facts", map(is_in_view, needs.names))
    tally.check("lines", map(is_in_view, needs.lines))
    tally.check("replies", (has_both_ends(text, is_in_view) for text in needs.answered_replies))
    tally.check("words", user_checks)
    tally.check("task", user_checks[-1:])
    tally.check("newest", [has_both_ends(remove_spaces(content_text(newest_message)), is_in_view)])


async def _finish_summaries(provider: ChatProvider, pacer: _SummaryPacer) -> None:
    """Let the summaries that are still under way finish, so that they are billed."""
    while True:
        pacer.advance()
        await asyncio.sleep(DRAIN_SECONDS)
        if all(request.outcome is not Outcome.PENDING for request in provider.received):
            return


def _bill(tally: Tally, request: ReceivedRequest) -> None:
    tally.add(invalid=request.outcome is Outcome.INVALID, overflow=request.outcome is Outcome.OVERFLOW)
    if request.outcome is not Outcome.ANSWERED:
        return
    tally.add(cost=request.prompt_tokens - request.cached_tokens + CACHE_READ_PRICE * request.cached_tokens)
    if request.is_from_agent:
        tally.add(sent_tokens=request.prompt_tokens, cached_tokens=request.cached_tokens)
    else:
        tally.add(summaries=1, cost=OUTPUT_PRICE * request.output_tokens)
