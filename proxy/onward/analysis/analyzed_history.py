"""A history with its agent's profile and a token counter. What is worked out from them is cached on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

from onward.agents.profile import Profile
from onward.analysis.provenance.history import provenance_of
from onward.analysis.provenance.step import Provenance
from onward.history.history import History
from onward.history.message import TokenCounter

T = TypeVar("T")
FOLLOW_UPS = 2  # requests after a command that may still belong to it, such as answers to its questions


@dataclass(eq=False)
class AnalyzedHistory:
    history: History
    profile: Profile
    count_tokens: TokenCounter
    native_tools: bool = True  # False where the agent writes its calls as text
    tool_names: tuple[str, ...] = ()  # the names of those that the request offers
    tool_parameters: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # where a schema declares them
    _memo: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def once(self, derive: Callable[[AnalyzedHistory], T]) -> T:
        """`derive(self)`, worked out on first use.

        On Python 3.11 `cached_property` has one lock for all instances, so every session would wait for the largest.
        """
        value: T = self._memo[derive] if derive in self._memo else self._memo.setdefault(derive, derive(self))
        return value

    @property
    def provenance(self) -> list[Provenance]:
        """Who said what, for each message."""
        return self.once(_provenance)

    @property
    def request_index(self) -> int | None:
        """The index of the message that holds the user's current request."""
        return self.once(_current_request)

    @property
    def request_text(self) -> str:
        return "" if self.request_index is None else self.provenance[self.request_index].words

    @property
    def finished_templates(self) -> frozenset[tuple[int, int]]:
        """The message and the part of each slash command's template that the conversation has moved on from."""
        return self.once(_finished_templates)


def _provenance(transcript: AnalyzedHistory) -> list[Provenance]:
    return provenance_of(transcript.history, transcript.profile, transcript.native_tools)


def _finished_templates(transcript: AnalyzedHistory) -> frozenset[tuple[int, int]]:
    finished, later = set[tuple[int, int]](), 0
    if not any(map(attrgetter("template"), transcript.provenance)):
        return frozenset()
    for index, each in reversed(list(enumerate(transcript.provenance))):
        if each.template and later > FOLLOW_UPS:
            finished.update((index, number) for number in each.template_parts)
        later += FOLLOW_UPS + 1 if each.template else each.is_request
    return frozenset(finished)


def _current_request(transcript: AnalyzedHistory) -> int | None:
    provenance = transcript.provenance
    return next((index for index in reversed(range(len(provenance))) if provenance[index].is_request), None)
