"""A history together with what it takes to analyse it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from onward.agents.profile import Profile
from onward.analysis.provenance.history import classify_history
from onward.analysis.provenance.model import Provenance
from onward.history.history import History
from onward.history.memo import Memo, memoize
from onward.history.message import TokenCounter
from onward.history.pairing import PartPosition

# So many requests after a slash command may still belong to it, such as answers to its questions.
MAX_COMMAND_FOLLOW_UPS = 2


@dataclass(eq=False)
class AnalyzedHistory:
    """A history with its agent's profile, the tools on offer and a token counter.

    Analysis is lazy. Functions that take an `AnalyzedHistory` cache their results on it with `memoize`.

    Attributes:
        history: The messages.
        profile: What is known about the agent that sent the messages.
        count_tokens: The token counter for the request's model.
        native_tools: Whether the request offers tools through the API. If not, the agent may write tool calls as text.
        tool_names: The names of the tools that the request offers.
        tool_parameters: The parameter names of each tool whose schema declares them.
        memo: Values that `memoize` has cached.
    """

    history: History
    profile: Profile
    count_tokens: TokenCounter
    native_tools: bool = True
    tool_names: tuple[str, ...] = ()
    tool_parameters: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    memo: Memo = field(default_factory=dict, init=False, repr=False)

    @property
    @memoize
    def provenance(self) -> list[Provenance]:
        """Who said what in each message, by the message's index."""
        return classify_history(self.history, self.profile, self.native_tools)

    @property
    @memoize
    def request_index(self) -> int | None:
        """The index of the message with the user's current request, or None if the user has made none."""
        provenance = self.provenance
        for index in reversed(range(len(provenance))):
            if provenance[index].is_request:
                return index
        return None

    @property
    def request_text(self) -> str:
        """The text of the user's current request."""
        if self.request_index is None:
            return ""
        return self.provenance[self.request_index].user_text

    @property
    @memoize
    def finished_templates(self) -> frozenset[PartPosition]:
        """The parts that hold the template of a slash command which the user has moved on from."""
        if not any(map(attrgetter("template"), self.provenance)):
            return frozenset()
        finished: set[PartPosition] = set()
        later_requests = 0
        has_later_command = False
        for index, provenance in reversed(list(enumerate(self.provenance))):
            if provenance.template:
                if has_later_command or later_requests > MAX_COMMAND_FOLLOW_UPS:
                    finished.update((index, part_index) for part_index in provenance.template_parts)
                has_later_command = True
            elif provenance.is_request:
                later_requests += 1
        return frozenset(finished)
