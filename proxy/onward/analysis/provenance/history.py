"""The provenance of a whole history, carried from one call to the next so that only new steps are read."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

from onward.agents.profile import Profile
from onward.analysis.provenance.command_output import Suspect, outputs_among, suspect
from onward.analysis.provenance.step import Provenance, classify_step
from onward.history.history import EMPTY_PREFIX_HASH, History
from onward.history.message import PartKind, Role


@dataclass(slots=True)
class _Progress:
    """What is known of the first steps of a history."""

    link: bytes = EMPTY_PREFIX_HASH
    steps: int = 0  # the messages before the first reply count as one
    found: list[Provenance] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    answered: int = 0  # replies that a user message follows
    has_calls: bool = False  # native ones


def provenance_of(history: History, profile: Profile, offers_tools: bool) -> list[Provenance]:
    # The newest step may still grow, so progress is kept up to its start, on its first message.
    closed = _advanced(_resumed(history, profile), history, profile, len(history.step_starts))
    if history.step_starts:
        history.messages[history.newest_step_start].memo[_Progress, profile] = closed
    whole = _advanced(closed, history, profile, len(history.step_starts) + 1)
    found = whole.found
    if not (offers_tools and whole.has_calls):
        for each in outputs_among(whole.suspects, whole.answered, offers_tools, found):
            found[each.index] = each.as_output
    return found


def classify_opening(history: History, profile: Profile) -> list[Provenance]:
    """Of the messages before the first reply."""
    opening = history.messages[: history.step_starts[0]] if history.step_starts else history.messages
    return classify_step(opening, profile, is_opening=True) if opening else []


def first_request_text(history: History, profile: Profile) -> str:
    """The last request before the first reply to one; any before it are examples or context."""
    opening = classify_opening(history, profile) or classify_step(
        history.messages[: history.step_end(0)], profile, is_opening=False
    )
    return next((each.words for each in reversed(opening) if each.is_request), "")


def _resumed(history: History, profile: Profile) -> _Progress:
    """Takes the latest progress off its message, so that a history holds one and not one for each call."""
    for cut in reversed(history.step_starts):
        progress: _Progress | None = history.messages[cut].memo.pop((_Progress, profile), None)
        if progress and progress.link == history.prefix_hashes[cut]:
            return progress
    return _Progress()


def _advanced(progress: _Progress, history: History, profile: Profile, steps: int) -> _Progress:
    found, suspects = list(progress.found), list(progress.suspects)
    answered, has_calls = progress.answered, progress.has_calls
    edges = [0, *history.step_starts, len(history)][progress.steps : steps + 1]
    for number, (start, end) in enumerate(pairwise(edges), progress.steps):
        step = history.messages[start:end]
        found += classify_step(step, profile, is_opening=number == 0) if step else []
        replies = sum(message.role is Role.ASSISTANT for message in step)
        if any(message.parts_of(PartKind.TOOL_CALL) for message in step[:replies]):
            has_calls = True
        elif 0 < replies < len(step) and step[replies].role is Role.USER:
            answered, index = answered + 1, start + replies
            suspects += filter(None, [suspect(step[replies - 1], step[replies], index, found[index], profile.markers)])
    return _Progress(history.prefix_hashes[len(found)], steps, found, suspects, answered, has_calls)
