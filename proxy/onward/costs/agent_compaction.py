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
from onward.costs.cache_model import estimate_cached_tokens, resize_usage
from onward.store.models import Event, EventOutcome

# Tokens of project instructions and the like that an agent sends again after it compacts. A first prompt that exceeds
# the system prompt and tools by more than this holds a resumed history or a pasted document, which is not sent again.
MAX_OPENING_TOKENS = 8000


class _AgentCompaction(NamedTuple):
    """A compaction that the agent would have made.

    Attributes:
        history_length: The number of messages in the history at that time.
        removed_tokens: The tokens that this compaction and all earlier compactions took out of the history.
    """

    history_length: int
    removed_tokens: int


@dataclass(slots=True)
class _DirectThread:
    """What one thread's history would have been without Onward.

    Attributes:
        opening_tokens: The size of the part of the prompt that survives the agent's compaction.
        last_prompt_tokens: The size of the latest request that the agent would have sent, or 0 if that is unknown.
        exceeds_media_limit: Whether Onward had to remove images, without which the provider would have refused a call.
    """

    opening_tokens: int
    last_prompt_tokens: int = 0
    compactions: list[_AgentCompaction] = field(default_factory=list)
    exceeds_media_limit: bool = False

    def rewind_to(self, history_length: int) -> None:
        """Undo the compactions that happened after the history had this many messages."""
        while self.compactions and self.compactions[-1].history_length > history_length:
            self.compactions.pop()

    def shorten(self, full: Usage, fixed_tokens: int) -> Usage:
        """Return the usage of a prompt once the agent's compactions so far have been applied to it."""
        removed_tokens = self.compactions[-1].removed_tokens if self.compactions else 0
        cached = estimate_cached_tokens(full, removed_tokens=removed_tokens, fixed_tokens=fixed_tokens)
        return resize_usage(full, full.prompt - removed_tokens, cached)


class DirectRequestEstimator:
    """Follows one session's calls in order, and gives the requests that would have been billed without Onward."""

    def __init__(self) -> None:
        self._threads: dict[str, _DirectThread] = {}
        self._main_thread: _DirectThread | None = None
        self._summary_tokens = EXPECTED_SUMMARY_TOKENS

    def note_summary(self, event: Event) -> None:
        """Take the size of Onward's latest summary as the size of a summary that the agent would ask for."""
        if event.outcome == EventOutcome.OK and event.output_tokens and event.attempts <= 1:
            self._summary_tokens = event.output_tokens

    def estimate(self, event: Event, full: Usage, *, was_shortened: bool) -> list[Usage] | None:
        """Return the usage of each request that takes the place of one call, or None if they cannot be estimated.

        `full` is the usage that the call would have had with its entire history, in a window without a limit.
        """
        if event.role == Purpose.SIDE and was_shortened and self._main_thread:
            return _estimate_side_call(self._main_thread, event, full)
        thread = self._update_thread(event, full)
        requests = self._estimate_shortened_call(thread, event, full) if was_shortened else [full]
        thread.last_prompt_tokens = requests[-1].prompt if requests else 0
        return requests

    def _update_thread(self, event: Event, full: Usage) -> _DirectThread:
        thread = self._threads.get(event.conversation)
        if thread is None:
            thread = _DirectThread(opening_tokens=min(full.prompt, event.fixed_tokens + MAX_OPENING_TOKENS))
            self._threads[event.conversation] = thread
        thread.rewind_to(_history_length(event))
        if Action.EVICT in event.actions:
            thread.exceeds_media_limit = True
        if event.role == Purpose.MAIN:
            self._main_thread = thread
        return thread

    def _estimate_shortened_call(self, thread: _DirectThread, event: Event, full: Usage) -> list[Usage] | None:
        """Return the agent's next request, preceded by its request for a summary if a compaction is due."""
        window = _prompt_limit(event)
        if not window or thread.exceeds_media_limit:
            return None
        threshold = event.budget if event.is_clients_budget else event.client_limit
        limit = min(window, threshold or window)
        instruction_tokens = _instruction_tokens(event) if threshold else 0
        if instruction_tokens:
            # In a smaller window than it assumes, the agent compacts after a refusal, while its summary still fits.
            limit = min(limit, window - instruction_tokens - self._summary_tokens)

        request = thread.shorten(full, event.fixed_tokens)
        if request.prompt <= limit:
            return [request]
        if not (instruction_tokens and thread.last_prompt_tokens):
            return None

        summary_request = Usage(
            prompt=thread.last_prompt_tokens + instruction_tokens,
            cached=min(request.cached, thread.last_prompt_tokens),
            output=self._summary_tokens,
        )
        newest_step_tokens = request.prompt - thread.last_prompt_tokens
        compacted_tokens = thread.opening_tokens + self._summary_tokens + newest_step_tokens
        if newest_step_tokens < 0 or summary_request.prompt > window or compacted_tokens > limit:
            return None
        thread.compactions.append(_AgentCompaction(_history_length(event), full.prompt - compacted_tokens))
        return [summary_request, resize_usage(full, compacted_tokens, min(full.cached, event.fixed_tokens))]


def _estimate_side_call(main_thread: _DirectThread, event: Event, full: Usage) -> list[Usage] | None:
    """Estimate a side call that Onward shortened. It repeats the main history, as a request for a suggestion does."""
    request = main_thread.shorten(full, event.fixed_tokens)
    if request.prompt > _prompt_limit(event) or main_thread.exceeds_media_limit:
        return None
    return [request]


def _prompt_limit(event: Event) -> int:
    """Return the largest prompt that the model takes, or 0 if that is unknown.

    For a model that is too new for Onward's table, an agent from the model's own vendor is trusted to know.
    """
    if event.window:
        return event.window
    compaction = _client_compaction(event)
    if event.is_clients_budget and compaction and compaction.models and re.search(compaction.models, event.model):
        return event.budget + compaction.reserve
    return 0


def _instruction_tokens(event: Event) -> int:
    """Return the size of the agent's own request for a summary, or 0 if its compaction has not been measured."""
    compaction = _client_compaction(event)
    if compaction is None:
        return 0
    return compaction.instruction_tokens or 0


def _client_compaction(event: Event) -> ClientCompaction | None:
    profile = PROFILES.get(event.agent)
    return profile.compaction if profile else None


def _history_length(event: Event) -> int:
    """Return the length of the call's history. Early releases did not record it, so their rewinds go unnoticed."""
    return event.position.length if event.position else 0
