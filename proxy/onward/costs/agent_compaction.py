"""Works out which requests an agent would have sent without Onward.

Behind Onward an agent never reaches the size at which it compacts, so its history grows without bound. Sent directly,
that history would have been summarised by the agent, or refused by the provider. Pricing it whole would invent a
saving. This module gives one of three answers for each call:

- The whole history is within the window and the agent's own threshold, so the agent would have sent it as it is.
- The history is past that limit, and the agent's compaction has been measured. The agent would have paid for a summary
  and continued from its opening messages, that summary and the newest step.
- Anything else is unknown. The client might have failed, trimmed its history or compacted it at an unknown cost.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.adapters.usage import Usage
from onward.agents import PROFILES
from onward.agents.detection import Purpose
from onward.agents.profile import ClientCompaction
from onward.compaction.checkpoint import Action
from onward.compaction.economics import EXPECTED_SUMMARY_TOKENS
from onward.store.models import Event

# Tokens of project instructions and the like that an agent sends again after it compacts. A first prompt that exceeds
# the system prompt and tools by more than this holds a resumed history or a pasted document, which is not sent again.
MAX_OPENING_TOKENS = 8000


class _Compaction(NamedTuple):
    """A compaction that the agent would have made."""

    messages: int  # in the history at that time
    removed_tokens: int  # from the history, by this compaction and those before it


@dataclass(slots=True)
class _DirectHistory:
    """What one conversation's history would have been without Onward."""

    opening_tokens: int
    last_prompt: int = 0  # tokens of the latest request that the agent would have sent
    compactions: list[_Compaction] = field(default_factory=list)
    exceeds_media_limit: bool = False

    @property
    def removed_tokens(self) -> int:
        return self.compactions[-1].removed_tokens if self.compactions else 0

    def rewind_to(self, messages: int) -> None:
        """Undo the compactions that happened after the history had this many messages."""
        while self.compactions and self.compactions[-1].messages > messages:
            self.compactions.pop()


class DirectRun:
    """Follows one session's calls in order, and gives the requests that would have been billed without Onward."""

    def __init__(self) -> None:
        self._histories: dict[str, _DirectHistory] = {}
        self._main: _DirectHistory | None = None
        self._summary_tokens = EXPECTED_SUMMARY_TOKENS

    def note_summary(self, event: Event) -> None:
        """Take the size of Onward's latest summary as the size of one that the agent would ask for."""
        if event.outcome == "ok" and event.output_tokens and event.attempts <= 1:
            self._summary_tokens = event.output_tokens

    def requests(self, event: Event, whole: Usage, *, is_shortened: bool) -> list[Usage] | None:
        """Return the requests that take the place of one call, or None if they cannot be estimated.

        `whole` is the usage that the call would have had with its entire history, in a window without a limit.
        """
        is_side_call = event.role == Purpose.SIDE
        if is_side_call and is_shortened and self._main:
            # A side call is shortened only if it repeats the main history, as a request for a suggestion does.
            request = _without(whole, self._main.removed_tokens, event.fixed_tokens)
            fits = request.prompt <= _window(event) and not self._main.exceeds_media_limit
            return [request] if fits else None

        history = self._history(event, whole)
        requests = self._continued(history, event, whole) if is_shortened else [whole]
        history.last_prompt = requests[-1].prompt if requests else 0
        return requests

    def _history(self, event: Event, whole: Usage) -> _DirectHistory:
        opening_tokens = min(whole.prompt, event.fixed_tokens + MAX_OPENING_TOKENS)
        history = self._histories.setdefault(event.conversation, _DirectHistory(opening_tokens))
        history.rewind_to(_messages(event))
        history.exceeds_media_limit |= Action.EVICT in event.actions
        if event.role == Purpose.MAIN:
            self._main = history
        return history

    def _continued(self, history: _DirectHistory, event: Event, whole: Usage) -> list[Usage] | None:
        """Return the agent's next request, preceded by its request for a summary if one is due."""
        window = _window(event)
        threshold = event.budget if event.is_clients_budget else event.client_limit
        if not window or history.exceeds_media_limit:
            return None
        limit = min(window, threshold or window)
        own = _own_compaction(event)
        instruction_tokens = own.instruction_tokens if own and threshold else None
        if instruction_tokens:
            # In a smaller window than it assumes, the agent compacts after a refusal, while its summary still fits.
            limit = min(limit, window - instruction_tokens - self._summary_tokens)
        request = _without(whole, history.removed_tokens, event.fixed_tokens)
        if request.prompt <= limit:
            return [request]

        if not (instruction_tokens and history.last_prompt):
            return None
        summary_request = Usage(
            prompt=history.last_prompt + instruction_tokens,
            cached=min(request.cached, history.last_prompt),
            output=self._summary_tokens,
        )
        newest_step = request.prompt - history.last_prompt
        compacted = history.opening_tokens + self._summary_tokens + newest_step
        if newest_step < 0 or summary_request.prompt > window or compacted > limit:
            return None
        history.compactions.append(_Compaction(_messages(event), whole.prompt - compacted))
        return [summary_request, resized(whole, compacted, min(whole.cached, event.fixed_tokens))]


def resized(usage: Usage, prompt: int, cached: int) -> Usage:
    """Return the usage of a prompt of another size, whose uncached tokens keep their mix of plain input and writes."""
    prompt = max(prompt, 0)
    cached = min(max(cached, 0), prompt)
    scale = (prompt - cached) / max(usage.prompt - usage.cached, 1)
    return Usage(prompt, cached, usage.output, round(usage.written * scale), round(usage.written_long * scale))


def _without(whole: Usage, removed_tokens: int, fixed_tokens: int) -> Usage:
    """Remove tokens from the history of a prompt. The system prompt and tools stay cached if they were."""
    cached = max(whole.cached - removed_tokens, min(whole.cached, fixed_tokens))
    return resized(whole, whole.prompt - removed_tokens, cached)


def _window(event: Event) -> int:
    """Return the largest prompt that the model takes, or 0 if that is unknown.

    For a model that is too new for Onward's table, an agent from the model's own vendor is trusted to know.
    """
    own = _own_compaction(event)
    if not event.window and own and own.models and re.search(own.models, event.model):
        return event.budget + own.reserve if event.is_clients_budget else 0
    return event.window


def _own_compaction(event: Event) -> ClientCompaction | None:
    profile = PROFILES.get(event.agent)
    return profile.compaction if profile else None


def _messages(event: Event) -> int:
    """Return the length of the call's history. Early releases did not record it, so their rewinds go unnoticed."""
    return event.position.length if event.position else 0
