"""The provider's counts of a conversation's views, and how far each is believed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from onward.adapters.usage import Usage
from onward.compaction import layout
from onward.compaction.checkpoint import find_longest_match
from onward.core.call import Call
from onward.core.tokens.estimator import Meter
from onward.core.tokens.usage_checks import agrees, is_credible, is_cut_again, is_surprising, was_truncated, with_cached
from onward.core.view import View
from onward.history.history import History
from onward.history.message import REASONING_ITEM, PartKind
from onward.history.tokens import TRUSTED_TOKENS, UsageSample, estimate_tokens

T = TypeVar("T")
THREADS = 128  # of one conversation, whose state is kept in memory
STORED_BASELINES = 4  # they are read on every call


def thinned(oldest_first: list[T], worth: Callable[[T], Any]) -> list[T]:
    """Over the limit, drops the least valuable entry of the older half."""
    if len(oldest_first) <= THREADS:
        return oldest_first
    least = min(oldest_first[: THREADS // 2], key=worth)
    return [each for each in oldest_first if each is not least]


class Finding(Enum):
    NONE = auto()
    BELIEVED = auto()
    CONSTANT = auto()  # the provider gives this figure whatever the prompt
    TRUNCATED = auto()  # it has cut the prompt to about this size, twice


class Lesson(NamedTuple):
    finding: Finding
    tokens: int = 0


class Counts:
    def __init__(self) -> None:
        self.baselines: list[UsageSample] = []  # oldest first
        self._doubted: list[UsageSample] = []  # counts that wait for a second to bear them out

    def meter(self, call: Call) -> Meter:
        own = self._for(call.history, call.model)
        return Meter(call.history, call.model, call.fixed_tokens, own, call.model_state.baseline, call.thread.is_main)

    def last(self, call: Call) -> UsageSample | None:
        """Of this thread's latest answered call to this model."""
        return find_longest_match((each for each in self.baselines if each.model == call.model), call.history)

    def catch_up(self, stored: Sequence[UsageSample]) -> None:
        newest = self.baselines[-1].at if self.baselines else -1
        self.baselines = [*self.baselines, *(each for each in stored if each.at > newest)] if stored else []
        del self.baselines[: -THREADS - STORED_BASELINES]

    @property
    def to_store(self) -> list[UsageSample]:
        """The newest, and the main thread's."""
        newest, older = self.baselines[1 - STORED_BASELINES :], self.baselines[: 1 - STORED_BASELINES]
        return [max(older, key=_worth), *newest] if older else newest

    def believe(self, call: Call, view: View, reported: int, now: float, withheld: int = 0) -> UsageSample:
        """Replaces the baselines that this one follows on from."""
        baseline = self.meter(call).baseline(
            view.checkpoint, view.estimate, reported, view.budget.tokens, now, withheld
        )
        others = [
            each
            for each in self.baselines
            if each.model != call.model or not call.history.begins_with(each.length, each.link)
        ]
        self.baselines = thinned([*others, baseline], _worth)
        return baseline

    def weigh(self, call: Call, view: View, usage: Usage, now: float) -> Lesson:
        """Usage is evidence, not proof: a count that surprises is believed only when the next one agrees with it."""
        if _may_omit_compacted(call.history, view, usage.sent_tokens):
            return Lesson(Finding.NONE)
        known, meter, local, is_rough = (
            call.model_state,
            self.meter(call),
            view.size.tokens,
            call.count_tokens is estimate_tokens,
        )
        reported = with_cached(usage.sent_tokens, usage.cached, view.tokens) if meter.baselines else usage.sent_tokens
        before, doubted = _extended(meter, view), self._take_doubted(call)
        known.last_count = known.last_count.after(reported, local)
        if known.last_count.is_constant:
            self.baselines, known.baseline = [each for each in self.baselines if each.reported != reported], None
            return Lesson(Finding.CONSTANT, reported)
        lesson = Lesson(Finding.NONE)
        if was_truncated(reported, view.size, before, is_rough=is_rough):
            if doubted and is_cut_again(reported, local, doubted, max(known.accepted.values(), default=0)):
                lesson = Lesson(Finding.TRUNCATED, max(reported, doubted.reported, before.reported if before else 0))
        elif not is_credible(reported, view.size):
            return lesson
        elif (doubted and agrees(reported, local, doubted)) or not is_surprising(
            reported, view.estimate, meter.fixed_tokens, has_baseline=bool(meter.baselines), is_rough=is_rough
        ):
            withheld = _reasoning_tokens(call.history, view, usage.withheld_reasoning)
            known.anchor(self.believe(call, view, reported, now, withheld))
            known.accept(reported)
            return Lesson(Finding.BELIEVED, reported)
        count = meter.baseline(view.checkpoint, view.estimate, reported, view.budget.tokens, now)
        self._doubted = thinned([*self._doubted, count], _worth)
        return lesson

    def _for(self, history: History, model: str) -> list[UsageSample]:
        """Those of this thread. A new one gets the largest of the others, for its ratio."""
        same = [each for each in self.baselines if each.model == model]
        own = [each for each in same if history.begins_with(each.length, each.link)]
        if own and own[-1].local >= TRUSTED_TOKENS:
            return own
        largest = max(same, key=lambda each: each.local, default=None)
        return [largest, *own] if largest and largest not in own else own

    def _take_doubted(self, call: Call) -> UsageSample | None:
        """The count of this thread's previous call, if it was doubted."""
        found = find_longest_match((each for each in self._doubted if each.model == call.model), call.history)
        self._doubted = [each for each in self._doubted if each is not found]
        return found


def _may_omit_compacted(history: History, view: View, reported: int) -> bool:
    """Whether a count is so low that the provider may have skipped what precedes its own compaction item.

    OpenAI does not say whether it reads those items. Such a count shows neither a ratio nor a truncated prompt.
    """
    index = history.provider_summary_index
    if index is None or index < view.checkpoint.fold:
        return False
    preceding = layout.view_size(history, view.checkpoint).minus(layout.view_size_from(history, view.checkpoint, index))
    return reported < view.tokens - preceding.tokens * view.estimate.scale / 2


def _reasoning_tokens(history: History, view: View, ids: Sequence[str]) -> int:
    """Count the view's reasoning items with these ids. An item that was sent without its id counts as the average."""
    if not ids:
        return 0
    items = [
        part
        for index, message in enumerate(history.messages[view.checkpoint.fold :], view.checkpoint.fold)
        for part in message.parts_of(PartKind.REASONING)
        if part.name == REASONING_ITEM and not view.checkpoint.replaced_parts(index)
    ]
    named = [part.tokens for part in items if part.provides_id and part.provides_id in ids]
    anonymous = [part.tokens for part in items if not part.provides_id]
    unmatched = min(len(ids) - len(named), len(anonymous))
    return sum(named) + (sum(anonymous) * unmatched // len(anonymous) if unmatched > 0 else 0)


def _extended(meter: Meter, view: View) -> UsageSample | None:
    """The baseline that `view` extends, counted afresh: it may date from before the vocabulary was loaded."""
    history = meter.history
    for each in meter.baselines:
        if each.precedes(history, view.checkpoint.id):
            return replace(
                each, plain=view.size.text_tokens - history.size_between(each.length, len(history)).text_tokens
            )
    return None


def _worth(baseline: UsageSample) -> tuple[bool, int]:
    return baseline.is_main, baseline.length
