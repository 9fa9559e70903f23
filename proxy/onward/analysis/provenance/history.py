"""Classifies a whole history, resuming from the previous request so that only new steps are read.

The progress is left on the first message of the newest step, which the next request's history shares. The newest step
itself is always read again, because it may still grow.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise

from onward.agents.profile import Profile
from onward.analysis.provenance.command_output import OutputCandidate, confirm_outputs, find_output_candidate
from onward.analysis.provenance.model import Provenance
from onward.analysis.provenance.step import classify_step
from onward.history.history import EMPTY_PREFIX_HASH, History
from onward.history.memo import memoize
from onward.history.message import Message, Role


@dataclass(slots=True)
class _Progress:
    """What is known about the first steps of a history.

    Attributes:
        prefix_hash: The hash of the messages that have been classified.
        step_count: The number of those steps. The opening, which is all before the first reply, counts as one.
        provenances: The provenance of each of those messages, by its markers alone.
        output_candidates: The user messages that may really be a command's output.
        answered_replies: The number of replies without native tool calls that a user message follows.
        has_native_calls: Whether any reply has a native tool call.
    """

    prefix_hash: bytes = EMPTY_PREFIX_HASH
    step_count: int = 0
    provenances: list[Provenance] = field(default_factory=list)
    output_candidates: list[OutputCandidate] = field(default_factory=list)
    answered_replies: int = 0
    has_native_calls: bool = False


@dataclass(slots=True)
class _Bookmark:
    """The place on a message where the progress up to that message can be left."""

    progress: _Progress | None = None


def classify_history(history: History, profile: Profile, offers_tools: bool) -> list[Provenance]:
    """Return the provenance of each message. `offers_tools` says whether the request offers native tools."""
    finished_steps = len(history.step_starts)  # These are the opening and every step but the newest.
    progress = _advance(_take_progress(history, profile), history, profile, finished_steps)
    if history.step_starts:
        _bookmark(history.messages[history.newest_step_start], profile).progress = progress
    progress = _advance(progress, history, profile, finished_steps + 1)

    provenances = progress.provenances
    if not (offers_tools and progress.has_native_calls):
        for output in confirm_outputs(progress.output_candidates, progress.answered_replies, offers_tools, provenances):
            provenances[output.index] = output.provenance_if_output
    return provenances


def classify_opening(history: History, profile: Profile) -> list[Provenance]:
    """Return the provenance of the messages before the first reply, without reading any others."""
    opening_end = history.step_starts[0] if history.step_starts else len(history)
    if not opening_end:
        return []
    return classify_step(history.messages[:opening_end], profile, is_opening=True)


def first_request_text(history: History, profile: Profile) -> str:
    """Return the first request that the assistant answered. Any requests directly before it are examples or context."""
    provenances = classify_opening(history, profile)
    if not provenances:  # The assistant spoke first.
        provenances = classify_step(history.messages[: history.step_end(0)], profile, is_opening=False)
    return next((provenance.user_text for provenance in reversed(provenances) if provenance.is_request), "")


@memoize
def _bookmark(message: Message, profile: Profile) -> _Bookmark:
    return _Bookmark()


def _take_progress(history: History, profile: Profile) -> _Progress:
    """Remove and return the latest progress, so that a history holds only one, and not one for each request."""
    for start in reversed(history.step_starts):
        bookmark = _bookmark(history.messages[start], profile)
        progress = bookmark.progress
        bookmark.progress = None
        if progress and progress.prefix_hash == history.prefix_hashes[start]:
            return progress
    return _Progress()


def _advance(previous: _Progress, history: History, profile: Profile, step_count: int) -> _Progress:
    """Return new progress that covers the first `step_count` steps. `previous` is left unchanged."""
    progress = replace(
        previous, provenances=list(previous.provenances), output_candidates=list(previous.output_candidates)
    )
    bounds = [0, *history.step_starts, len(history)][previous.step_count : step_count + 1]
    for step, (start, end) in enumerate(pairwise(bounds), previous.step_count):
        if start < end:
            messages = history.messages[start:end]
            progress.provenances += classify_step(messages, profile, is_opening=step == 0)
            _note_reply(progress, history, start, end, profile)
    progress.step_count = step_count
    progress.prefix_hash = history.prefix_hashes[len(progress.provenances)]
    return progress


def _note_reply(progress: _Progress, history: History, start: int, end: int, profile: Profile) -> None:
    """Note whether the reply in `messages[start:end]` calls tools, or is answered by what may be a command's output."""
    messages = history.messages
    reply_end = start + sum(message.role is Role.ASSISTANT for message in messages[start:end])
    if any(message.calls_client_tools for message in messages[start:reply_end]):
        progress.has_native_calls = True
    elif start < reply_end < end and messages[reply_end].role is Role.USER:
        progress.answered_replies += 1
        candidate = find_output_candidate(
            messages[reply_end - 1], messages[reply_end], reply_end, progress.provenances[reply_end], profile.markers
        )
        if candidate:
            progress.output_candidates.append(candidate)
