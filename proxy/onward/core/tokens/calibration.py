"""Keeps the provider's counts of a session's views, and decides which counts to believe.

Reported usage is evidence and not proof. Gateways report constants, leave out cached tokens or add up several passes,
and some servers silently cut a prompt. A surprising count is therefore believed only when the next count agrees with
it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from onward.adapters.usage import Usage
from onward.compaction import layout
from onward.compaction.checkpoint import find_longest_match
from onward.core.call import Call
from onward.core.eviction import MAX_THREADS, evict_if_full
from onward.core.tokens import usage_checks
from onward.core.tokens.estimator import TokenEstimator
from onward.core.view import View
from onward.history.history import History
from onward.history.message import REASONING_ITEM, PartKind
from onward.history.tokens import TRUSTED_TOKENS, UsageSample, estimate_tokens

# Stored samples are read on every call, so there are few.
MAX_STORED_SAMPLES = 4


class UsageVerdict(Enum):
    """What a reported count turned out to be."""

    INCONCLUSIVE = auto()
    ACCEPTED = auto()
    CONSTANT = auto()  # The provider gives this figure whatever the prompt.
    TRUNCATED = auto()  # The provider has cut the prompt to about this size twice in a row.


class UsageFinding(NamedTuple):
    """A verdict on a reported count, with the number of tokens that the verdict is about."""

    verdict: UsageVerdict
    tokens: int = 0


_INCONCLUSIVE = UsageFinding(UsageVerdict.INCONCLUSIVE)


class Calibration:
    """One session's usage samples.

    Attributes:
        samples: The latest accepted sample of each thread and model, oldest first.
    """

    def __init__(self) -> None:
        self.samples: list[UsageSample] = []
        self._suspect_samples: list[UsageSample] = []  # These wait for a second count to confirm them.

    def build_estimator(self, call: Call) -> TokenEstimator:
        """Return an estimator for views of the call's history."""
        samples = self._select_for_thread(call.history, call.model)
        default = call.model_state.usage_sample
        return TokenEstimator(call.history, call.model, call.fixed_tokens, samples, default, call.thread.is_main)

    def find_latest(self, call: Call) -> UsageSample | None:
        """Return the sample of the latest answered call in this call's thread and to its model."""
        return find_longest_match((sample for sample in self.samples if sample.model == call.model), call.history)

    def merge_stored(self, stored: Sequence[UsageSample]) -> None:
        """Add the stored samples that are newer than any here. If none is stored, the session has expired."""
        if not stored:
            self.samples = []
            return
        newest_time = self.samples[-1].at if self.samples else -1
        merged = [*self.samples, *(sample for sample in stored if sample.at > newest_time)]
        self.samples = merged[-MAX_THREADS - MAX_STORED_SAMPLES :]

    def select_for_storage(self) -> list[UsageSample]:
        """Return the newest samples, preceded by the most valuable older sample, which is usually the main thread's."""
        newest = self.samples[1 - MAX_STORED_SAMPLES :]
        older = self.samples[: 1 - MAX_STORED_SAMPLES]
        if not older:
            return newest
        return [max(older, key=_sample_value), *newest]

    def accept(self, call: Call, view: View, reported: int, now: float, withheld: int = 0) -> UsageSample:
        """Add a sample of this view, in place of the samples of its thread's earlier calls."""
        estimator = self.build_estimator(call)
        accepted = estimator.build_sample(view.checkpoint, view.estimate, reported, view.budget.tokens, now, withheld)
        others = [
            sample
            for sample in self.samples
            if sample.model != call.model or not call.history.begins_with(sample.length, sample.link)
        ]
        self.samples = evict_if_full([*others, accepted], _sample_value)
        return accepted

    def observe(self, call: Call, view: View, usage: Usage, now: float) -> UsageFinding:
        """Judge the usage that the provider reported for a view, and add a sample if the count is believed."""
        if _may_omit_provider_compaction(call.history, view, usage.sent_tokens):
            return _INCONCLUSIVE
        model_state = call.model_state
        estimator = self.build_estimator(call)
        suspect = self._take_suspect_sample(call)
        local = view.size.tokens
        reported = usage.sent_tokens
        if estimator.samples:
            reported = usage_checks.add_omitted_cache_reads(reported, usage.cached, view.tokens)

        model_state.repeated_count = model_state.repeated_count.update(reported, local)
        if model_state.repeated_count.is_constant:
            self.samples = [sample for sample in self.samples if sample.reported != reported]
            model_state.usage_sample = None
            return UsageFinding(UsageVerdict.CONSTANT, reported)

        finding = _INCONCLUSIVE
        previous = _find_extended_sample(estimator, view)
        is_rough = call.count_tokens is estimate_tokens
        if usage_checks.was_truncated(reported, view.size, previous, is_rough=is_rough):
            largest_accepted = max(model_state.accepted_sizes.values(), default=0)
            if suspect and usage_checks.confirms_truncation(reported, local, suspect, largest_accepted):
                limit = max(reported, suspect.reported, previous.reported if previous else 0)
                finding = UsageFinding(UsageVerdict.TRUNCATED, limit)
        elif not usage_checks.is_credible(reported, view.size):
            return _INCONCLUSIVE
        else:
            is_confirmed = suspect is not None and usage_checks.confirms_ratio(reported, local, suspect)
            is_surprising = usage_checks.is_surprising(
                reported, view.estimate, call.fixed_tokens, is_calibrated=bool(estimator.samples), is_rough=is_rough
            )
            if is_confirmed or not is_surprising:
                withheld = _count_reasoning_tokens(call.history, view, usage.withheld_reasoning)
                model_state.record_usage_sample(self.accept(call, view, reported, now, withheld))
                return UsageFinding(UsageVerdict.ACCEPTED, reported)

        sample = estimator.build_sample(view.checkpoint, view.estimate, reported, view.budget.tokens, now)
        self._suspect_samples = evict_if_full([*self._suspect_samples, sample], _sample_value)
        return finding

    def _select_for_thread(self, history: History, model: str) -> list[UsageSample]:
        """Return this thread's samples for the model.

        If the thread has none that is large enough to give a ratio, the session's largest sample is put first.
        """
        of_model = [sample for sample in self.samples if sample.model == model]
        of_thread = [sample for sample in of_model if history.begins_with(sample.length, sample.link)]
        if of_thread and of_thread[-1].local >= TRUSTED_TOKENS:
            return of_thread
        largest = max(of_model, key=lambda sample: sample.local, default=None)
        if largest is None or largest in of_thread:
            return of_thread
        return [largest, *of_thread]

    def _take_suspect_sample(self, call: Call) -> UsageSample | None:
        """Remove and return the sample of this thread's previous call, if that count was not believed."""
        of_model = (sample for sample in self._suspect_samples if sample.model == call.model)
        suspect = find_longest_match(of_model, call.history)
        self._suspect_samples = [sample for sample in self._suspect_samples if sample is not suspect]
        return suspect


def _may_omit_provider_compaction(history: History, view: View, reported: int) -> bool:
    """Return whether a count is so low that the provider may have skipped what precedes its own compaction item.

    OpenAI does not say whether it reads those items. Such a count shows neither a ratio nor a truncated prompt.
    """
    index = history.provider_summary_index
    if index is None or index < view.checkpoint.fold:
        return False
    whole = layout.view_size(history, view.checkpoint)
    preceding = whole.minus(layout.view_size_from(history, view.checkpoint, index))
    return reported < view.tokens - preceding.tokens * view.estimate.scale / 2


def _count_reasoning_tokens(history: History, view: View, item_ids: Sequence[str]) -> int:
    """Count the view's reasoning items with these ids. An item that was sent without its id counts as the average."""
    if not item_ids:
        return 0
    checkpoint = view.checkpoint
    items = [
        part
        for index, message in enumerate(history.messages[checkpoint.fold :], checkpoint.fold)
        for part in message.parts_of(PartKind.REASONING)
        if part.name == REASONING_ITEM and not checkpoint.replaced_parts(index)
    ]
    identified = [part.tokens for part in items if part.provides_id and part.provides_id in item_ids]
    anonymous = [part.tokens for part in items if not part.provides_id]
    tokens = sum(identified)
    unmatched = min(len(item_ids) - len(identified), len(anonymous))
    if unmatched > 0:
        tokens += sum(anonymous) * unmatched // len(anonymous)
    return tokens


def _find_extended_sample(estimator: TokenEstimator, view: View) -> UsageSample | None:
    """Return the sample of the view that `view` extends. It is recounted, as it may predate the vocabulary."""
    history = estimator.history
    for sample in estimator.samples:
        if sample.precedes(history, view.checkpoint.id):
            added = history.size_between(sample.length, len(history))
            return replace(sample, plain=view.size.text_tokens - added.text_tokens)
    return None


def _sample_value(sample: UsageSample) -> tuple[bool, int]:
    """Rank a sample for keeping: the main thread's first, and then those of longer histories."""
    return sample.is_main, sample.length
