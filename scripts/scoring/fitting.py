"""Derives from a log's usage what the timed replay needs and the log does not state."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onward.agent_logs.log import LoggedCall, SessionLog
from onward.agents import PROFILES
from onward.history.tokens import RATIO_RANGE
from onward.limits.table import lookup_window
from scoring.billing_provider import flatten_request, read_block
from scoring.native_requests import NativeRequests
from scoring.prices import LONG_CACHE_SECONDS, SHORT_CACHE_SECONDS
from scoring.recording import NativeApi, RecordedCall, Recording, Timeline

# A Codex log does not say how long OpenAI kept a prompt. The published runs assume half an hour.
RESPONSES_CACHE_SECONDS = 1800
MIN_GROWTH_TOKENS = 1000  # Over less growth than this, framing would decide the skew.


def fit_timeline(
    recording: Recording, log: SessionLog, calls_by_index: Mapping[int, LoggedCall], session_window: int | None
) -> Timeline | None:
    """Return the timeline of the calls, which are listed by the position of their replies.

    Returns None if the log has no times or no usage. Raises ValueError if the session's window cannot be told.
    """
    logged_calls = {index: call for index, call in calls_by_index.items() if call.at and call.usage.prompt}
    if not logged_calls or log.adapter.name not in tuple(NativeApi):
        return None
    start = min(call.at for call in logged_calls.values())
    calls = [
        RecordedCall(index, round(call.at - start), call.usage.prompt, call.usage.cached, call.usage.output)
        for index, call in logged_calls.items()
    ]
    api = NativeApi(log.adapter.name)
    model = logged_calls[calls[-1].index].model
    unfitted = Timeline(
        api=api,
        model=model,
        window=session_window or _find_window(log.agent, model, max(call.input for call in calls)),
        cache_seconds=_find_cache_seconds(api, list(logged_calls.values())),
        skew=1.0,
        unlogged_tokens=0,
        calls=calls,
    )
    return _fit_token_counts(recording, unfitted)


def _find_window(agent: str, model: str, peak_prompt_tokens: int) -> int:
    """Return the window that the agent assumes for a model, or the model's own if the session outgrew that."""
    candidates: list[int | None] = []
    if compaction := PROFILES[agent].compaction:
        exceptions = (window for pattern, window in compaction.windows if re.search(pattern, model))
        candidates.append(next(exceptions, compaction.window))
    candidates += lookup_window(model) or ()
    for window in candidates:
        if window and window >= peak_prompt_tokens:
            return window
    raise ValueError(f"the context window of {model or 'its model'} is not known; give --session-window")


def _find_cache_seconds(api: NativeApi, calls: Sequence[LoggedCall]) -> int:
    """Return the cache lifetime that most of the session's cache writes had."""
    if api is NativeApi.RESPONSES:
        return RESPONSES_CACHE_SECONDS
    written_long = sum(call.usage.written_long for call in calls)
    written_short = sum(call.usage.written for call in calls) - written_long
    return LONG_CACHE_SECONDS if written_long > written_short else SHORT_CACHE_SECONDS


def _fit_token_counts(recording: Recording, timeline: Timeline) -> Timeline:
    """Choose the skew and the unlogged tokens with which the first and the last prompt have their logged sizes."""
    requests = NativeRequests(recording, timeline)

    def measure(call: RecordedCall) -> tuple[int, int]:
        """Return the o200k tokens of a prompt's text, and the provider's count without the hidden reasoning."""
        blocks = [read_block(block) for block in flatten_request(timeline.api, requests.build_body(call.index))]
        return sum(block.tokens for block in blocks), call.input - sum(block.hidden_tokens for block in blocks)

    first_counted, first_reported = measure(timeline.calls[0])
    last_counted, last_reported = measure(timeline.calls[-1])
    skew = 1.0
    if last_counted - first_counted >= MIN_GROWTH_TOKENS:
        lowest, highest = RATIO_RANGE
        skew = min(max((last_reported - first_reported) / (last_counted - first_counted), lowest), highest)
    unlogged_tokens = max(0, round(first_reported - skew * first_counted))
    return replace(timeline, skew=round(skew, 2), unlogged_tokens=unlogged_tokens)
