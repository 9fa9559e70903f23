"""Prepares a call for `compaction.planner`, and measures what the planner returns.

These functions only read the session. `Driver` calls them in order, and does the waiting and the writing.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from onward.adapters.base import Adapter
from onward.adapters.reasoning import requires_reasoning
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction.checkpoint import Checkpoint, Trigger, find_longest_match
from onward.compaction.context import UNLIMITED, PlanContext, SafeMode, SummaryMode, ViewBudget
from onward.compaction.economics import WORKING_SIZE_TOKENS, CachePricing
from onward.compaction.planner import needs_no_plan
from onward.compaction.policy import COMPACT_AT
from onward.compaction.recall.insertion import may_need_answer
from onward.core.budget import GUESSED_SOURCE, LEARNED_SOURCE, Budget, Window, build_view_budget, smallest_limit
from onward.core.call import Call, CompactionSettings
from onward.core.clients.guessed_sessions import find_supplied_state
from onward.core.records import LearnedLimits
from onward.core.session import Session
from onward.core.view import CallWarning, View
from onward.history.message import PartKind

# An agent's own compaction threshold is not worth keeping under if it leaves less than this for the messages.
MIN_CLIENT_BUDGET_TOKENS = 4000
# Enough for a handoff, a file that was read, and a few steps.
MIN_USABLE_TOKENS = 12_000
# A system prompt is taken to exceed the window only if its estimate does so by this factor.
NO_ROOM_TOLERANCE = 1.05
# The target that a manual compaction assumes when no window is known.
NOMINAL_TARGET_TOKENS = 16_000
# This many uncached calls in a row, each large enough to be cached, show that a provider has no prompt cache.
UNCACHED_CALLS_FOR_NO_CACHE = 4
# The id of a checkpoint that is measured or sent without having been committed.
TEMPORARY_CHECKPOINT_ID = "temporary"


@dataclass(frozen=True, slots=True)
class Constraints:
    """Extra demands on a view, which come from a provider's error or from a request to compact.

    Attributes:
        forced_trigger: The reason to compact, however full the view is.
        max_tokens: A lower budget, in the provider's tokens.
        max_bytes: A lower limit on the size of the messages.
        max_images: The limit on images, which replaces the usual limit.
        may_summarise: False if only attachments need to go, so that no summary is worth its cost.
        spare_images: How many images to keep besides those of the user's current request.
        waited_seconds: How long the call had already waited for summaries.
        needs_safe_mode: The provider rejected the form of this call's first view.
    """

    forced_trigger: Trigger | None = None
    max_tokens: int | None = None
    max_bytes: int | None = None
    max_images: int | None = None
    may_summarise: bool = True
    spare_images: int = UNLIMITED
    waited_seconds: float = 0.0
    needs_safe_mode: bool = False


NO_CONSTRAINTS = Constraints()
MANUAL_COMPACTION = Constraints(Trigger.MANUAL)


def build_budget(call: Call, declared: Window, learned: LearnedLimits, max_context: int | None) -> Budget:
    """Return the limits on the call's prompt. They stay below the size at which the agent would compact by itself."""
    window = declared.lower_to(learned.total, learned.input, LEARNED_SOURCE)
    if not (window.is_stated or learned.total or learned.input):
        window = window.lower_to(learned.guessed_total, learned.guessed, GUESSED_SOURCE)
    tokens = window.prompt_budget(call.max_output_tokens, call.fixed_tokens)

    client_limit = call.client_limit(window.prompt_limit)
    if client_limit and learned.agent == call.profile.name and not call.has_stated_limit:
        client_limit = smallest_limit(client_limit, learned.agents_limit)
    if client_limit and call.fixed_tokens + MIN_CLIENT_BUDGET_TOKENS < client_limit < (tokens or UNLIMITED):
        return Budget(window, client_limit, smallest_limit(client_limit, max_context), learned.size, True)
    return Budget(window, tokens, smallest_limit(tokens, max_context), learned.size)


def widen_to_window(call: Call, budget: Budget) -> Budget:
    """Return the budget without the agent's threshold and `max_context`, for a call that no later call builds on."""
    tokens = budget.window.prompt_budget(call.max_output_tokens, call.fixed_tokens)
    return replace(budget, tokens=tokens, target=tokens, is_client_limit=False)


def measure_checkpoint(session: Session, call: Call, checkpoint: Checkpoint, budget: Budget) -> View:
    """Return the view that a checkpoint gives of the call's history."""
    estimator = session.build_estimator(call)
    estimate = estimator.estimate(checkpoint)
    hidden_tokens, _ = estimator.count_hidden_tokens(checkpoint, estimate)
    return View(checkpoint, estimate, budget, hidden_tokens)


def measure_draft(session: Session, call: Call, current: View, draft: Checkpoint) -> View:
    """Return the view of a checkpoint that has not been committed, and that would replace the `current` view."""
    view = measure_checkpoint(session, call, replace(draft, id=TEMPORARY_CHECKPOINT_ID), current.budget)
    checkpoint = replace(
        view.checkpoint,
        budget=current.budget.target or 0,
        tokens_before=current.tokens,
        tokens_after=view.tokens,
    )
    return replace(view, checkpoint=checkpoint, is_new=True, is_stored=False, warning=current.warning)


def check_window(call: Call, view: View) -> CallWarning | None:
    """Return a warning if the system prompt and tools leave too little of the window for messages."""
    limit = view.budget.window.prompt_limit
    fixed_tokens = int(call.fixed_tokens * view.estimate.scale)
    if not limit or limit - fixed_tokens > min(fixed_tokens, MIN_USABLE_TOKENS):
        return None
    if fixed_tokens > NO_ROOM_TOLERANCE * limit:
        return CallWarning.NO_ROOM
    return CallWarning.SMALL_WINDOW


def fit_output_cap(call: Call, view: View) -> View:
    """Return the view with a lower output cap, if the client's cap would not fit beside the prompt."""
    if view.is_left_alone:
        return view
    cap = view.budget.window.fit_output_cap(call.max_output_tokens, view.tokens, view.estimate.unconfirmed_tokens)
    if cap == call.max_output_tokens:
        return view
    return replace(view, max_output_tokens=cap)


def build_context(session: Session, call: Call, view: View, constraints: Constraints = NO_CONSTRAINTS) -> PlanContext:
    """Return the planner's input for a call whose current view is `view`."""
    settings = session.settings_for(call)
    budget = _build_message_budget(settings, call, view, constraints)
    message_tokens = view.size.tokens - call.fixed_tokens
    trigger = constraints.forced_trigger
    if trigger is Trigger.MANUAL and budget.target == UNLIMITED:
        budget = replace(budget, target=max(message_tokens, NOMINAL_TARGET_TOKENS))
    elif not trigger and message_tokens > COMPACT_AT * budget.target and _has_switched_model(session, call, view):
        trigger = Trigger.MODEL_SWITCH

    checkpoint = view.checkpoint
    if constraints.needs_safe_mode and not checkpoint.caution:
        checkpoint = replace(checkpoint, caution=SafeMode.NO_EDITS)
    analysis = AnalyzedHistory(
        call.history,
        call.profile,
        call.count_tokens,
        call.tool_names != (),
        call.tool_names or (),
        call.request.tool_parameters if call.request else {},
    )
    return PlanContext(
        analysis=analysis,
        checkpoint=checkpoint,
        budget=budget,
        keep_recent=settings.keep_recent,
        forced_trigger=trigger,
        summary=find_longest_match(session.record.summaries, call.history),
        summary_mode=SummaryMode.BACKGROUND if settings.summary else SummaryMode.UNAVAILABLE,
        keeps_reasoning=checkpoint.caution == SafeMode.KEEP_REASONING or requires_reasoning(call.model, call.host),
        withholds_stale_reasoning=call.model_state.withholds_stale_reasoning,
        supplied_state=find_supplied_state(call, session.record),
        recalls_unasked=settings.unasked_recall,
        search_index=call.search_index,
        is_client_compaction=call.thread.is_compaction,
        is_valid_view=call.request.is_valid_view if call.request else None,
    )


def add_pricing(context: PlanContext, session: Session, call: Call, view: View, pricing: CachePricing) -> PlanContext:
    """Return the context for the policy `save`, which has prices and a working size below the window."""
    if not pricing.cache_seconds or call.model_state.uncached_calls >= UNCACHED_CALLS_FOR_NO_CACHE:
        pricing = replace(pricing, read=1.0, miss=1.0, cache_seconds=0)
    previous = session.latest_usage_sample(call)
    is_cold = bool(pricing.cache_seconds and previous and call.received_at - previous.at > pricing.cache_seconds)
    scale = view.estimate.scale
    surcharges = tuple((int(threshold / scale), multiplier) for threshold, multiplier in pricing.surcharges)
    pricing = replace(pricing, fixed_tokens=call.fixed_tokens, is_cold=is_cold, surcharges=surcharges)
    return replace(context, pricing=pricing, budget=replace(context.budget, working_size=WORKING_SIZE_TOKENS))


def may_have_signed_reasoning(call: Call) -> bool:
    """Return whether the history has, or may gain, reasoning that is valid only after its exact prefix."""
    if call.request and call.request.adapter.binds_reasoning:
        return True
    return any(message.parts_of(PartKind.SIGNED_REASONING) for message in call.history.messages)


def is_mostly_unsettled(call: Call) -> bool:
    """Return whether the client is expected to change its history before the middle, which no checkpoint survives."""
    history = call.history
    if call.stable_length >= len(history):
        return False
    return 2 * history.cumulative_sizes[call.stable_length].tokens < history.cumulative_sizes[-1].tokens


def fits_unchanged(settings: CompactionSettings, call: Call, view: View, context: PlanContext) -> bool:
    """Return whether the client's own request is within every limit, and nothing asks for a change to it."""
    if view.checkpoint.changes_messages or context.forced_trigger or context.drops_signed_reasoning:
        return False
    if may_need_answer(context):
        return False
    client_limit = view.budget.tokens if view.budget.is_client_limit else None
    if view.tokens > (smallest_limit(client_limit, settings.max_context) or UNLIMITED):
        return False
    return context.budget.allows_payload(view.size) and view.budget.window.may_fit(view.tokens, call.max_output_tokens)


def can_send_as_is(call: Call, view: View, context: PlanContext) -> bool:
    """Return whether the current view will plainly do, so that planning can be skipped. Most calls end here."""
    if call.memory_bank and not call.history.step_starts:  # A session's first call may bring in memories.
        return False
    if call.thread.is_compaction and not (context.forced_trigger or context.drops_signed_reasoning):
        # No later call builds on the agent's own request for a summary, so that request only has to fit.
        fits = context.view_tokens(context.checkpoint) <= context.budget.limit
        return fits and context.budget.allows_payload(view.size)
    return view.warning is CallWarning.NO_ROOM or view.is_left_alone or needs_no_plan(context)


def _build_message_budget(settings: CompactionSettings, call: Call, view: View, constraints: Constraints) -> ViewBudget:
    """Return the limits on the messages' tokens, bytes and images."""
    max_bytes = settings.images_max_bytes
    max_images = settings.images_max_count
    if not view.is_small:  # The API's usual limits are only estimates, and never cause a change to a small request.
        adapter = call.request.adapter if call.request else Adapter
        max_bytes = max_bytes or adapter.max_request_bytes
        max_images = max_images or adapter.max_images
    max_bytes = smallest_limit(max_bytes, view.budget.max_bytes)
    if max_bytes and call.request:
        other_bytes = len(call.request.body) - call.history.cumulative_sizes[-1].wire_bytes
        other_bytes += sum(len(volatile.raw) for volatile in call.request.volatile)
        max_bytes = max(max_bytes - other_bytes, 1)

    image_limit = constraints.max_images
    if image_limit is None:
        image_limit = smallest_limit(max_images, call.model_state.limits_at(call.received_at).images) or UNLIMITED

    prompt_tokens = smallest_limit(view.budget.tokens, constraints.max_tokens)
    tokens = build_view_budget(prompt_tokens, settings.max_context, call.fixed_tokens, view.estimate.scale)
    return ViewBudget(
        target=tokens.target,
        limit=tokens.limit,
        max_bytes=smallest_limit(max_bytes, constraints.max_bytes) or UNLIMITED,
        max_images=image_limit,
        spare_images=constraints.spare_images,
    )


def _has_switched_model(session: Session, call: Call, view: View) -> bool:
    """Return whether the thread's previous call went to another model, which had a larger budget."""
    for sample in reversed(session.usage_samples):
        if call.history.begins_with(sample.length, sample.link):
            return sample.model != call.model and (sample.budget or UNLIMITED) > (view.budget.tokens or 0)
    return False
