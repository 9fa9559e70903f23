"""What a refusal teaches, and the one smaller request that follows it."""

from __future__ import annotations

import time
from dataclasses import replace

from onward.compaction.checkpoint import Trigger
from onward.compaction.context import UNLIMITED
from onward.core.budget import DEFAULT_REPLY_TOKENS, SAFETY, Window, budget_for, guess_retry_budget
from onward.core.records import LearnedLimits
from onward.core.situations import Demand
from onward.core.tokens.estimator import Estimate
from onward.core.tokens.usage_checks import SMALLEST_WINDOW, is_credible
from onward.core.view import View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.planner import Planner
from onward.history.message import PartKind
from onward.history.tokens import UNKNOWN_IMAGE_TOKENS
from onward.limits.registry import ModelRegistry
from onward.upstream.errors import ErrorKind, MediaLimit, ProviderError

SMALLER = 0.9  # of the refused prompt: the largest budget of a retry
SMALLEST_BODY_LIMIT = 1_000_000  # bytes, about nginx's default; less text is not refused for its size
TEXT_RATIO = 1.5  # the most that a provider's count of text is thought to exceed ours
IMAGE_SHARE = 0.4  # of a retry's budget
UNMEASURED = 0.65  # of the budget, for a retry when the error did not say how far off our count was


class Recovery:
    def __init__(self, models: ModelRegistry, planner: Planner, max_context: int | None) -> None:
        self._models, self._planner, self._max_context = models, planner, max_context

    async def retry(self, call: ProxyCall, attempt: Attempt, refusal: ProviderError) -> View | None:
        """The view to try next, or None if the refusal should go back to the client."""
        if refusal.media_limit:
            return await self._with_fewer_attachments(call, attempt.view, refusal.media_limit)
        is_vague = refusal.kind is ErrorKind.CONTEXT and not (refusal.limit or refusal.prompt_tokens)
        if refusal.kind is ErrorKind.PAYLOAD or (is_vague and attempt.size > call.request.adapter.max_request_bytes):
            return await self._lighter(call, attempt.view, refusal, attempt.size)
        if not is_about_window(refusal):
            return None
        refused = await self.learn(call, attempt.view, refusal)
        if view := _with_lower_cap(call, refused, refusal):
            return view
        budget = self._budget(call, refused, refusal)
        view = await self._replanned(call, refused, _demand(refused, budget))
        cap = view.max_output_tokens or call.max_output_tokens
        if not refusal.limit and cap and cap > max(DEFAULT_REPLY_TOKENS, budget // 2):  # the cap may be what overflowed
            view = replace(view, max_output_tokens=max(DEFAULT_REPLY_TOKENS, budget // 2))
        has_lower_cap = (view.max_output_tokens or call.max_output_tokens or 0) < (
            refused.max_output_tokens or call.max_output_tokens or 0
        )
        return view if view.size.tokens < refused.size.tokens or has_lower_cap else None

    async def learn(self, call: ProxyCall, refused: View, refusal: ProviderError) -> View:
        """Notes the limit and the true size of the prompt. Returns `refused` with both."""
        known, tokens, budget = call.model_state, refused.tokens, refused.budget
        is_measured, learned = _is_measured(refusal, refused), None
        if is_measured:
            tokens = refusal.prompt_tokens or tokens
        elif refusal.limit and refusal.kind is ErrorKind.CONTEXT:
            tokens = max(
                tokens,
                refusal.limit - (0 if refusal.input_only else refused.max_output_tokens or call.max_output_tokens or 0),
            )
        if tokens != refused.tokens or is_measured:
            call.conversation.counts.believe(call, refused, tokens - _surcharge(refused, tokens), time.time())
        if refusal.limit in call.request.adapter.spurious_limits and (budget.window.prompt_limit or 0) != refusal.limit:
            learned = (
                await self._models.learn_limits(call.target, LearnedLimits(guessed=refusal.limit))
                if known.has_stated_spurious
                else None
            )
            known.has_stated_spurious = not known.has_stated_spurious
        elif refusal.limit:
            stated = LearnedLimits(input=refusal.limit) if refusal.input_only else LearnedLimits(total=refusal.limit)
            learned = await self._models.learn_limits(call.target, stated)
        elif tokens > SMALLEST_WINDOW and known.refuse(tokens):
            ceiling = _ceiling(tokens, refused.max_output_tokens or call.max_output_tokens or 0)
            learned = await self._models.learn_limits(call.target, ceiling)
        budget = budget_for(call, budget.window, learned, self._max_context) if learned else budget
        return replace(refused, estimate=Estimate(refused.size, tokens, 0 if is_measured else tokens), budget=budget)

    async def _replanned(self, call: ProxyCall, refused: View, demand: Demand) -> View:
        demand = replace(demand, waited_seconds=refused.waited_seconds, is_cautious=bool(refused.fallback))
        return await self._planner.view(call, demand)

    def _budget(self, call: ProxyCall, refused: View, refusal: ProviderError) -> int:
        fixed = int(call.fixed_tokens * refused.estimate.scale)
        if refusal.limit:  # room for the reply is kept even under an input limit, as the total may be no larger
            budget = Window(refusal.limit).budget(call.max_output_tokens, fixed) or refusal.limit
            budget = budget if not refused.estimate.unsure else fixed + int((budget - fixed) * UNMEASURED)
        else:
            accepted = [*call.model_state.accepted.values()]
            accepted += [each.reported for each in call.conversation.counts.baselines if each.model == call.model]
            budget = guess_retry_budget(refused.tokens, accepted)
            budget = budget if budget > 1.2 * fixed else (refused.tokens + fixed) // 2
        return max(1, min(budget, fixed + int((refused.tokens - fixed) * SMALLER)))

    async def _with_fewer_attachments(self, call: ProxyCall, refused: View, limit: MediaLimit) -> View | None:
        """Plan a view within the provider's limit on attachments, and remember the limit for later calls."""
        messages = call.history.messages[refused.checkpoint.fold :]
        if any(part.is_required for message in messages for part in message.parts_of(PartKind.IMAGE)):
            # An evicted screenshot leaves a blank image, which the provider counts too. Only folding removes it.
            view = await self._replanned(call, refused, Demand(Trigger.PAYLOAD))
            return view if view.checkpoint.fold > refused.checkpoint.fold else None
        sent = refused.size.images
        if not sent:
            return None
        if limit.covers_all_images:
            learned = sent - 1 if limit.maximum is None else limit.maximum
            await self._models.learn_limits(call.target, LearnedLimits(images=learned))
        demand = Demand(max_images=_attachments_to_keep(call, sent, limit), may_summarise=False)
        view = await self._replanned(call, refused, demand)
        return view if view.size.images < sent else None

    async def _lighter(self, call: ProxyCall, refused: View, refusal: ProviderError, size: int) -> View | None:
        """One retry must do, so with no limit stated the body is halved: by its images, else by compaction."""
        if not refused.size.images:
            if size < SMALLEST_BODY_LIMIT:
                return None
            share = min(refusal.byte_limit or size, size) / size
            demand = Demand(Trigger.PAYLOAD, max(1, int(refused.tokens * share / 2)))
        elif refusal.byte_limit:
            await self._models.learn_limits(call.target, LearnedLimits(size=refusal.byte_limit))
            demand = Demand(max_size=min(refusal.byte_limit, refused.size.wire_bytes) - 1, may_summarise=False)
        else:
            newest = call.history.size_between(call.history.newest_step_start, len(call.history))
            keeps = newest.images if newest.wire_bytes < size // 2 and newest.images < refused.size.images else 0
            demand = Demand(max_images=keeps, may_summarise=False)
        view = await self._replanned(call, refused, demand)
        return view if view.size.wire_bytes < refused.size.wire_bytes else None


def is_about_window(refusal: ProviderError) -> bool:
    return refusal.kind is ErrorKind.CONTEXT or (refusal.kind is ErrorKind.OUTPUT_LIMIT and bool(refusal.limit))


def _attachments_to_keep(call: ProxyCall, sent: int, limit: MediaLimit) -> int:
    """Return the stated maximum if it explains the refusal. Otherwise keep only the newest step's attachments."""
    if limit.maximum is not None and limit.maximum < sent and not limit.counts_pages:
        return limit.maximum
    newest = call.history.size_between(call.history.newest_step_start, len(call.history)).images
    return newest if newest < sent else sent // 2


def _with_lower_cap(call: ProxyCall, refused: View, refusal: ProviderError) -> View | None:
    """Where the prompt is within its budget and only the cap is too large, nothing is compacted."""
    sent = refused.max_output_tokens or call.max_output_tokens
    cap = refused.budget.window.fitted_cap(sent, refused.tokens, refused.estimate.unsure)
    is_within = refused.tokens <= SAFETY * (refused.budget.tokens or 0) or refusal.kind is ErrorKind.OUTPUT_LIMIT
    return replace(refused, max_output_tokens=cap) if refusal.limit and cap != sent and is_within else None


def _surcharge(view: View, tokens: int) -> int:
    """Some models count an image at many times the usual price. What text cannot explain is put down to that."""
    return max(0, tokens - int(view.size.tokens * TEXT_RATIO)) if view.size.images else 0


def _demand(refused: View, budget: int) -> Demand:
    extra = _surcharge(refused, refused.tokens) // max(refused.size.images, 1)
    if not extra:  # with no count in the error, images may still be the cause
        return Demand(Trigger.CONTEXT_ERROR, budget, spare_images=1 if refused.estimate.unsure else UNLIMITED)
    price = extra + UNKNOWN_IMAGE_TOKENS
    spare = max(int(IMAGE_SHARE * budget) // price, int(price < (1 - IMAGE_SHARE) * budget))
    return Demand(Trigger.CONTEXT_ERROR, budget - spare * extra, spare_images=spare)


def _ceiling(prompt: int, cap: int) -> LearnedLimits:
    """After a refusal that states no limit. Where the output cap was most of the request, it shares the blame."""
    shares_blame = cap > max(prompt, DEFAULT_REPLY_TOKENS)
    return LearnedLimits(guessed_total=(prompt + cap) // 2) if shares_blame else LearnedLimits(guessed=prompt - 1)


def _is_measured(refusal: ProviderError, refused: View) -> bool:
    """A count far above ours is believed: tokenizers differ that much over a long run of white space."""
    stated = refusal.prompt_tokens or 0
    return not refusal.lower_bound and (stated > refused.size.tokens or is_credible(stated, refused.size))
