"""The provenance of a whole history, carried from one call to the next so that only new steps are read."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

from onward.agents.profile import Profile
from onward.transcript.history import ROOT, History
from onward.transcript.message import Kind, Role
from onward.transcript.provenance import Provenance, of_step
from onward.transcript.text_tools import Suspect, outputs_among, suspect


@dataclass(slots=True)
class _Progress:
    """What is known of the first steps of a history."""

    link: bytes = ROOT
    steps: int = 0  # the messages before the first reply count as one
    found: list[Provenance] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    answered: int = 0  # replies that a user message follows
    has_calls: bool = False  # native ones


def provenance_of(history: History, profile: Profile, offers_tools: bool) -> list[Provenance]:
    # The newest step may still grow, so progress is kept up to its start, on its first message.
    closed = _advanced(_resumed(history, profile), history, profile, len(history.cuts))
    if history.cuts:
        history.messages[history.newest_step].memo[_Progress, profile] = closed
    whole = _advanced(closed, history, profile, len(history.cuts) + 1)
    found = whole.found
    if not (offers_tools and whole.has_calls):
        for each in outputs_among(whole.suspects, whole.answered, offers_tools, found):
            found[each.index] = each.as_output
    return found


def opening_of(history: History, profile: Profile) -> list[Provenance]:
    """Of the messages before the first reply."""
    opening = history.messages[: history.cuts[0]] if history.cuts else history.messages
    return of_step(opening, profile, is_opening=True) if opening else []


def first_words(history: History, profile: Profile) -> str:
    """The last request before the first reply to one; any before it are examples or context."""
    opening = opening_of(history, profile) or of_step(
        history.messages[: history.step_end(0)], profile, is_opening=False
    )
    return next((each.words for each in reversed(opening) if each.is_request), "")


def _resumed(history: History, profile: Profile) -> _Progress:
    """Takes the latest progress off its message, so that a history holds one and not one for each call."""
    for cut in reversed(history.cuts):
        progress: _Progress | None = history.messages[cut].memo.pop((_Progress, profile), None)
        if progress and progress.link == history.links[cut]:
            return progress
    return _Progress()


def _advanced(progress: _Progress, history: History, profile: Profile, steps: int) -> _Progress:
    found, suspects = list(progress.found), list(progress.suspects)
    answered, has_calls = progress.answered, progress.has_calls
    edges = [0, *history.cuts, len(history)][progress.steps : steps + 1]
    for number, (start, end) in enumerate(pairwise(edges), progress.steps):
        step = history.messages[start:end]
        found += of_step(step, profile, is_opening=number == 0) if step else []
        replies = sum(message.role is Role.ASSISTANT for message in step)
        if any(message.of(Kind.CALL) for message in step[:replies]):
            has_calls = True
        elif 0 < replies < len(step) and step[replies].role is Role.USER:
            answered, index = answered + 1, start + replies
            suspects += filter(None, [suspect(step[replies - 1], step[replies], index, found[index], profile.marks)])
    return _Progress(history.links[len(found)], steps, found, suspects, answered, has_calls)
