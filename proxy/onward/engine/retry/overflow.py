"""Handles a provider's error about a request's size: learns the limit, and chooses a smaller view for the one retry.

A request can be too large in tokens, in bytes or in its number of attachments. An error may state the limit, the size
of the prompt, both or neither. The less it states, the more the retry has to shrink, since there is no third attempt.
"""

from __future__ import annotations

import time
from dataclasses import replace

from onward.compaction.checkpoint import Trigger
from onward.compaction.context import UNLIMITED
from onward.core.budget import DEFAULT_REPLY_TOKENS, SAFE_SHARE, Window, guess_retry_budget
from onward.core.driver import Driver
from onward.core.planning import Constraints, build_budget
from onward.core.records import LearnedLimits
from onward.core.tokens.estimator import TokenEstimate
from onward.core.tokens.usage_checks import MIN_WINDOW_TOKENS, is_credible
from onward.core.view import FallbackKind, View
from onward.engine.call import Attempt, ProxyCall
from onward.engine.report import log_small_window
from onward.engine.stored.references import blame_references
from onward.history.history import History, Size
from onward.history.message import PartKind
from onward.history.tokens import UNKNOWN_IMAGE_TOKENS
from onward.limits.registry import ModelRegistry
from onward.upstream.errors import ErrorKind, MediaLimit, ProviderError

# The messages of a retry get at most this share of what those of the rejected view took.
MAX_RETRY_SHARE = 0.9
# The share of the budget that a retry's messages get if the error did not show how far off Onward's count was.
UNMEASURED_RETRY_SHARE = 0.65
# A guessed budget must exceed the system prompt and tools by this factor to leave any space for messages.
MIN_BUDGET_OVER_FIXED = 1.2
# About nginx's default limit. A smaller body of plain text is not rejected for its size in bytes.
MIN_BODY_LIMIT_BYTES = 1_000_000
# The most by which a provider's count of text is thought to exceed Onward's.
MAX_TEXT_RATIO = 1.5
# The share of a retry's budget that older images may take.
IMAGE_SHARE = 0.4


class OverflowHandler:
    """Recovers from errors about a request's size."""

    def __init__(self, models: ModelRegistry, driver: Driver[ProxyCall]) -> None:
        self._models = models
        self._driver = driver

    async def choose_retry_view(self, call: ProxyCall, attempt: Attempt, error: ProviderError) -> View | None:
        """Return a smaller view to try, or None if the error should go back to the client."""
        if error.media_limit:
            return await self._reduce_attachments(call, attempt.view, error.media_limit)
        is_vague = error.kind is ErrorKind.CONTEXT and not (error.limit or error.prompt_tokens)
        if error.kind is ErrorKind.PAYLOAD or (
            is_vague and attempt.body_bytes > call.request.adapter.max_request_bytes
        ):
            return await self._reduce_bytes(call, attempt, error)
        if attempt.has_averted_cut:
            error = await self._add_enforced_window(call, error)
        if is_about_window(error):
            return await self._reduce_tokens(call, attempt.view, error)
        return None

    async def learn_from_error(self, call: ProxyCall, rejected: View, error: ProviderError) -> View:
        """Note the model's limit and the prompt's true size. Return the rejected view, corrected for both."""
        is_measured = _states_prompt_size(error, rejected)
        output_cap = _sent_output_cap(call, rejected)
        tokens = rejected.tokens
        if is_measured:
            tokens = error.prompt_tokens or tokens
        elif error.limit and error.kind is ErrorKind.CONTEXT:  # The prompt had at least the size that was not allowed.
            tokens = max(tokens, error.limit if error.input_only else error.limit - output_cap)
        if is_measured or tokens != rejected.tokens:
            call.session.trust_token_count(call, rejected, tokens - _image_surcharge(rejected, tokens), time.time())

        budget = rejected.budget
        if call.guard.window:  # That is this call's own window, and says nothing about the model's next call.
            learned = call.model_state.limits_at(time.time())
            budget = build_budget(call, call.window, learned, call.session.settings_for(call).max_context)
        elif limits := _infer_limits(call, rejected, error, tokens):
            learned = await self._models.learn_limits(call.target, limits)
            budget = build_budget(call, budget.window, learned, call.session.settings_for(call).max_context)
        estimate = TokenEstimate(rejected.size, tokens, unconfirmed_tokens=0 if is_measured else tokens)
        return replace(rejected, estimate=estimate, budget=budget)

    async def _add_enforced_window(self, call: ProxyCall, error: ProviderError) -> ProviderError:
        """Ask Ollama for the call's window again, as it may have changed, and return the error with that limit."""
        call.guard = await self._models.guard_call(call.target, call.guard.load, is_stale=True)
        call.window = await self._models.declared_window(call.target, call.guard.window)
        if error.limit or not call.guard.window:
            return error
        return replace(error, limit=call.guard.window, input_only=True)

    async def _reduce_tokens(self, call: ProxyCall, rejected: View, error: ProviderError) -> View | None:
        if error.kind is ErrorKind.CONTEXT:
            rejected = blame_references(call, rejected, error)
        rejected = await self.learn_from_error(call, rejected, error)
        if view := _lower_output_cap(call, rejected, error):
            return view
        budget = _choose_retry_budget(call, rejected, error)
        view = await self._replan(call, rejected, _build_token_constraints(rejected, budget))
        # If no limit was stated, the output cap may be what overflowed.
        modest_cap = max(DEFAULT_REPLY_TOKENS, budget // 2)
        if not error.limit and _sent_output_cap(call, view) > modest_cap:
            view = replace(view, max_output_tokens=modest_cap)
        has_lower_cap = _sent_output_cap(call, view) < _sent_output_cap(call, rejected)
        return view if view.size.tokens < rejected.size.tokens or has_lower_cap else None

    async def _reduce_attachments(self, call: ProxyCall, rejected: View, limit: MediaLimit) -> View | None:
        """Plan a view within the provider's limit on attachments, and remember the limit for later calls."""
        messages = call.history.messages[rejected.checkpoint.fold :]
        if any(part.is_required for message in messages for part in message.parts_of(PartKind.IMAGE)):
            # An evicted screenshot leaves a blank image, which the provider counts too. Only compaction removes it.
            view = await self._replan(call, rejected, Constraints(Trigger.PAYLOAD))
            return view if view.checkpoint.fold > rejected.checkpoint.fold else None
        sent = rejected.size.images
        if not sent:
            return None
        if limit.covers_all_images:
            max_images = sent - 1 if limit.maximum is None else limit.maximum
            await self._models.learn_limits(call.target, LearnedLimits(images=max_images))
        constraints = Constraints(max_images=_count_attachments_to_keep(call.history, sent, limit), may_summarise=False)
        view = await self._replan(call, rejected, constraints)
        return view if view.size.images < sent else None

    async def _reduce_bytes(self, call: ProxyCall, attempt: Attempt, error: ProviderError) -> View | None:
        """Plan a view with a smaller body. Unless a limit is stated, halve it: by its images, or else by compaction."""
        rejected = attempt.view
        body_bytes = attempt.body_bytes
        if not rejected.size.images:
            if body_bytes < MIN_BODY_LIMIT_BYTES:
                return None
            allowed_share = min(error.byte_limit or body_bytes, body_bytes) / body_bytes
            constraints = Constraints(Trigger.PAYLOAD, max_tokens=max(1, int(rejected.tokens * allowed_share / 2)))
        elif error.byte_limit:
            await self._models.learn_limits(call.target, LearnedLimits(size=error.byte_limit))
            max_bytes = min(error.byte_limit, rejected.size.wire_bytes) - 1
            constraints = Constraints(max_bytes=max_bytes, may_summarise=False)
        else:
            newest = _newest_step_size(call.history)
            can_keep_newest = newest.wire_bytes < body_bytes // 2 and newest.images < rejected.size.images
            constraints = Constraints(max_images=newest.images if can_keep_newest else 0, may_summarise=False)
        view = await self._replan(call, rejected, constraints)
        return view if view.size.wire_bytes < rejected.size.wire_bytes else None

    async def _replan(self, call: ProxyCall, rejected: View, constraints: Constraints) -> View:
        needs_safe_mode = rejected.fallback not in (None, FallbackKind.ATTACHMENT)
        constraints = replace(constraints, waited_seconds=rejected.waited_seconds, needs_safe_mode=needs_safe_mode)
        view = await self._driver.prepare_view(call.session, call, constraints)
        log_small_window(call, view)
        return view


def is_about_window(error: ProviderError) -> bool:
    """Return whether an error says that the prompt, or the prompt and the output cap, exceed the context window."""
    return error.kind is ErrorKind.CONTEXT or (error.kind is ErrorKind.OUTPUT_LIMIT and bool(error.limit))


def _infer_limits(call: ProxyCall, rejected: View, error: ProviderError, prompt_tokens: int) -> LearnedLimits | None:
    """Return what an error shows of the model's window, or None if a second error has to confirm that first."""
    model_state = call.model_state
    if error.limit in call.request.adapter.spurious_limits and rejected.budget.window.prompt_limit != error.limit:
        is_repeated = model_state.has_stated_spurious_limit
        model_state.has_stated_spurious_limit = not is_repeated
        return LearnedLimits(guessed=error.limit) if is_repeated else None
    if error.limit:
        return LearnedLimits(input=error.limit) if error.input_only else LearnedLimits(total=error.limit)
    if prompt_tokens <= MIN_WINDOW_TOKENS or not model_state.record_rejected_prompt(prompt_tokens):
        return None
    output_cap = _sent_output_cap(call, rejected)
    if output_cap > max(prompt_tokens, DEFAULT_REPLY_TOKENS):  # The cap was most of the request, and shares the blame.
        return LearnedLimits(guessed_total=(prompt_tokens + output_cap) // 2)
    return LearnedLimits(guessed=prompt_tokens - 1)


def _choose_retry_budget(call: ProxyCall, rejected: View, error: ProviderError) -> int:
    """Return the retry's budget for the whole prompt, in the provider's tokens."""
    fixed_tokens = int(call.fixed_tokens * rejected.estimate.scale)
    if error.limit:
        # Space for the reply is kept even under a limit on the input, since the total may be no larger.
        budget = Window(error.limit).prompt_budget(call.max_output_tokens, fixed_tokens) or error.limit
        if rejected.estimate.unconfirmed_tokens:
            budget = fixed_tokens + int((budget - fixed_tokens) * UNMEASURED_RETRY_SHARE)
    else:
        accepted_sizes = list(call.model_state.accepted_sizes.values())
        accepted_sizes += [sample.reported for sample in call.session.usage_samples if sample.model == call.model]
        budget = guess_retry_budget(rejected.tokens, accepted_sizes)
        if budget <= MIN_BUDGET_OVER_FIXED * fixed_tokens:
            budget = (rejected.tokens + fixed_tokens) // 2
    return max(1, min(budget, fixed_tokens + int((rejected.tokens - fixed_tokens) * MAX_RETRY_SHARE)))


def _build_token_constraints(rejected: View, budget: int) -> Constraints:
    """Return the constraints for a retry within this budget, allowing for images that cost more than was estimated."""
    surcharge = _image_surcharge(rejected, rejected.tokens) // max(rejected.size.images, 1)
    if not surcharge:
        # If the error gave no count, images may still be the cause.
        spare_images = 1 if rejected.estimate.unconfirmed_tokens else UNLIMITED
        return Constraints(Trigger.CONTEXT_ERROR, max_tokens=budget, spare_images=spare_images)
    image_tokens = surcharge + UNKNOWN_IMAGE_TOKENS
    spare_images = int(IMAGE_SHARE * budget) // image_tokens
    if not spare_images and image_tokens < (1 - IMAGE_SHARE) * budget:
        spare_images = 1
    return Constraints(Trigger.CONTEXT_ERROR, max_tokens=budget - spare_images * surcharge, spare_images=spare_images)


def _lower_output_cap(call: ProxyCall, rejected: View, error: ProviderError) -> View | None:
    """Return the same view with a lower output cap, if the prompt fits and only the cap is too large."""
    if not error.limit:
        return None
    if rejected.tokens > SAFE_SHARE * (rejected.budget.tokens or 0) and error.kind is not ErrorKind.OUTPUT_LIMIT:
        return None
    sent_cap = rejected.max_output_tokens or call.max_output_tokens
    cap = rejected.budget.window.fit_output_cap(sent_cap, rejected.tokens, rejected.estimate.unconfirmed_tokens)
    if cap == sent_cap:
        return None
    return replace(rejected, max_output_tokens=cap)


def _count_attachments_to_keep(history: History, sent: int, limit: MediaLimit) -> int:
    """Return the stated maximum if it explains the error. Otherwise keep only the newest step's attachments."""
    if limit.maximum is not None and limit.maximum < sent and not limit.counts_pages:
        return limit.maximum
    newest = _newest_step_size(history).images
    return newest if newest < sent else sent // 2


def _image_surcharge(view: View, reported_tokens: int) -> int:
    """Return the part of a count that text cannot explain. Some models count an image at many times the usual size."""
    if not view.size.images:
        return 0
    return max(0, reported_tokens - int(view.size.tokens * MAX_TEXT_RATIO))


def _states_prompt_size(error: ProviderError, rejected: View) -> bool:
    """Return whether the error gives a credible count of the prompt.

    A count far above Onward's is believed, because tokenizers differ that much over a long run of white space.
    """
    stated = error.prompt_tokens or 0
    return not error.lower_bound and (stated > rejected.size.tokens or is_credible(stated, rejected.size))


def _sent_output_cap(call: ProxyCall, view: View) -> int:
    return view.max_output_tokens or call.max_output_tokens or 0


def _newest_step_size(history: History) -> Size:
    return history.size_between(history.newest_step_start, len(history))
