"""Drives a conversation without sockets or a store: for the library, `replay`, the forecast of `save` and tests."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from onward.adapters.usage import Usage
from onward.compaction.checkpoint import Summary
from onward.compaction.context import PlanContext
from onward.compaction.economics import EXPECTED_SUMMARY_TOKENS
from onward.compaction.handoff.builder import summary_target_tokens
from onward.compaction.policy import SummaryNeed
from onward.core.call import Call
from onward.core.conversation import Chances, Conversation, Decision, capped
from onward.core.records import FailureReason
from onward.core.view import View

Write = Callable[[Call, PlanContext, int], str | None]  # the summary of so many messages; None if that failed
STAND_IN = "A summary would stand here. "


def stand_in(situation: PlanContext) -> str:
    """Of the size that a summary is expected to have."""
    return STAND_IN * (
        min(EXPECTED_SUMMARY_TOKENS, summary_target_tokens(situation.budget.target)) // situation.count_tokens(STAND_IN)
        or 1
    )


class Player:
    """Each summary is written at once. Unless `must_wait`, it counts as written in the background."""

    def __init__(self, conversation: Conversation, write: Write, *, must_wait: bool = False) -> None:
        self.conversation, self._write, self._chances = conversation, write, Chances(must_wait)
        self._wake_at = math.inf

    def view(self, call: Call) -> View:
        conversation, chances = self.conversation, self._chances
        if call.received_at > self._wake_at and (woken := conversation.wake(chances)):
            self._summarise(*woken)
        conversation.calls += 1
        while not (look := conversation.look(call, conversation.match(call))).is_quiet:
            decision = conversation.decide(look, chances)
            if decision.need is not SummaryNeed.NONE:
                self._summarise(call, decision)
            if decision.need is not SummaryNeed.NOW:
                return capped(call, self._kept(decision.view) if decision.view.is_new else decision.view)
            chances = replace(chances, may_wait=False, has_waited=True)
        return capped(call, look.view)

    def answered(self, call: Call, view: View, usage: Usage) -> None:
        """The usage is believed as it stands."""
        self.conversation.counts.believe(call, view, usage.prompt, call.received_at)
        seconds = self.conversation.answered(call, view, usage)
        self._wake_at = math.inf if seconds is None else call.received_at + seconds

    def _kept(self, view: View) -> View:
        conversation = self.conversation
        checkpoint = replace(view.checkpoint, id=conversation.next_checkpoint_id())
        conversation.keep(checkpoint)
        held = [
            head for head in conversation.state.checkpoint_refs if conversation.holds(head)
        ]  # there is no store to load from
        conversation.state = replace(conversation.state, checkpoint_refs=held)
        return replace(view, checkpoint=checkpoint, is_stored=True)

    def _summarise(self, call: Call, decision: Decision) -> None:
        length = self.conversation.to_summarise(call, call.focus)
        if text := self._write(call, decision.situation, length):
            self.conversation.summarised(call, Summary(length, call.history.prefix_hash_at(length), text))
        else:
            self.conversation.summary_failed(call, FailureReason.OTHER)
