"""Plans one call: from a `PlanContext` to the new checkpoint that it calls for, if any.

`plan` is the entry point, and runs from top to bottom without I/O. The ordinary path is `draft_plan`, which applies
the stages in order: evict images, answer recall requests, clip an oversized step, prune, compact, and recall unasked.
`policy.decide` says when to prune and compact. Each stage takes a draft checkpoint, and returns either the same object
or a changed copy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from onward.compaction import layout
from onward.compaction.checkpoint import Action, Checkpoint, Trigger
from onward.compaction.compact import clip_if_oversized, compact, compact_without_tail, has_fresh_summary
from onward.compaction.contents import list_contents
from onward.compaction.context import PlanContext, SafeMode, SummaryMode
from onward.compaction.handoff.builder import action_log_limits
from onward.compaction.handoff.log_candidates import count_significant_tokens
from onward.compaction.invalidation import drop_dangling_citations, drop_stale_reasoning, find_dangling_citations
from onward.compaction.measurements import build_cost_outlook, lacks_summary, measure_view
from onward.compaction.policy import (
    PRUNE_AT,
    Decision,
    PruneAttempt,
    SummaryNeed,
    decide,
    min_manual_tokens,
    threshold_tokens,
)
from onward.compaction.pruning.clipping import clip_pasted_history
from onward.compaction.pruning.images import evict_images
from onward.compaction.pruning.prune import prune
from onward.compaction.recall.insertion import (
    answer_recall_requests,
    attach_recalled_text,
    drop_old_recalls,
    may_need_answer,
    recalls_beside_request,
)
from onward.history.message import PartKind, Role

# A share of the working size. At most this much of a history may be left out of a compaction for being unstable.
MAX_UNSTABLE_SHARE = 0.35
# A share of the view. A manual compaction that leaves more may gain nothing, since both sizes are estimates.
MAX_SHARE_AFTER_MANUAL = 0.95
# While a view fits, a compaction that leaves more than this share of it is not worth a cache miss. That happens where
# the view is mostly the user's messages, which the handoff quotes.
MAX_SHARE_AFTER_OPTIONAL = 0.95
# A handoff is never sized for a smaller view than this just to gain space, since it would lose the user's own words.
MIN_MANUAL_TARGET_TOKENS = 4000

# The trigger that a checkpoint records when the policy gave none, by the checkpoint's first action.
_DEFAULT_TRIGGERS = {
    Action.EVICT: Trigger.PAYLOAD,
    Action.CLIP: Trigger.LARGE_RESULT,
    Action.PRUNE: Trigger.THRESHOLD,
    Action.COMPACT: Trigger.THRESHOLD,
    Action.RECALL: Trigger.USER_MESSAGE,
    Action.UNSIGN: Trigger.MODEL_SWITCH,
}


@dataclass(frozen=True, slots=True)
class Plan:
    """What to do for one call.

    Attributes:
        checkpoint: A new checkpoint to commit and send, which has no id or budget yet. None keeps the current view.
        need: What to do about a summary. If it is NOW, there is no checkpoint, and the call is planned again later.
        outgrew_action_log: A compaction without a summary was tried, and its action log could not hold enough.
        is_too_short: The user asked for a compaction, and none would make the view smaller.
    """

    checkpoint: Checkpoint | None = None
    need: SummaryNeed = SummaryNeed.NONE
    outgrew_action_log: bool = False
    is_too_short: bool = False

    @property
    def compacts(self) -> bool:
        """Whether the plan writes a new handoff."""
        return self.checkpoint is not None and Action.COMPACT in self.checkpoint.actions

    @property
    def is_provisional(self) -> bool:
        """Whether the plan writes a handoff that a summary would improve."""
        handoff = self.checkpoint.handoff if self.checkpoint else None
        return self.compacts and handoff is not None and handoff.makeshift


# `draft_plan`, or a cheaper substitute such as `size_only.draft_by_size`.
Drafter = Callable[[PlanContext], Plan]


def needs_no_plan(context: PlanContext) -> bool:
    """Return whether `plan` would surely do nothing. Every call asks, so the cost must not grow with the history."""
    checkpoint = context.checkpoint
    budget = context.budget
    if context.forced_trigger or context.drops_signed_reasoning:
        return False
    size = layout.view_size(context.history, checkpoint)
    if size.tokens > min(threshold_tokens(budget, PRUNE_AT), budget.limit) or not budget.allows_payload(size):
        return False
    return not (
        _may_save_money(context, size.tokens)
        or _may_recall(context)
        or find_dangling_citations(context.history, checkpoint, checkpoint)
        or lacks_summary(context, checkpoint)
    )


def plan(context: PlanContext, drafter: Drafter | None = None) -> Plan:
    """Return the plan for one call.

    The policy `save` first tries to do without a summary, and pays for a summary only if the action log is not enough.
    """
    if context.forced_trigger is Trigger.MANUAL:
        return _plan_manual_compaction(context, drafter)
    if not _may_skip_summary(context):
        return _plan_view(context, drafter)
    cheapest = _plan_view(replace(context, summary_mode=SummaryMode.UNAVAILABLE), drafter)
    if not cheapest.is_provisional:
        return cheapest
    return replace(_plan_view(context, drafter), outgrew_action_log=True)


def plan_before_cache_expiry(context: PlanContext, drafter: Drafter | None = None) -> Plan:
    """Return whether an idle thread's next compaction will need a summary, as a plan with no checkpoint."""
    if has_fresh_summary(context, context.checkpoint):
        return Plan()
    if not _may_skip_summary(context):
        return Plan(need=SummaryNeed.SOON)
    trial = replace(context, forced_trigger=Trigger.SAVING, summary_mode=SummaryMode.UNAVAILABLE)
    if _plan_view(trial, drafter).is_provisional:
        return Plan(need=SummaryNeed.SOON, outgrew_action_log=True)
    return Plan()


def draft_plan(context: PlanContext) -> Plan:
    """Apply the stages in order, starting from the current checkpoint."""
    draft = replace(context.checkpoint, actions=(), recalled={})
    draft = _record_action(draft, evict_images(context, draft), Action.EVICT)
    draft = _record_action(draft, answer_recall_requests(context, draft), Action.RECALL)
    draft = _record_action(draft, drop_old_recalls(context, draft), Action.PRUNE)
    draft = _record_action(draft, clip_if_oversized(context, draft), Action.CLIP)
    draft, decision = _prune_as_decided(context, draft)

    need = decision.need
    if need is SummaryNeed.NOW and not _may_fit_action_log(context):
        return Plan(need=need)
    if decision.compact:
        draft = _record_action(draft, _compact_if_smaller(context, draft), Action.COMPACT)
    if need is SummaryNeed.NOW:
        if not (Action.COMPACT in draft.actions and draft.handoff and draft.handoff.is_recorded):
            return Plan(need=need)
        # The action log holds all that matters, so the call need not wait.
        need = SummaryNeed.SOON if context.summary_mode is SummaryMode.BACKGROUND else SummaryNeed.NONE

    if Action.COMPACT not in draft.actions or recalls_beside_request(context, draft):
        draft = _record_action(draft, attach_recalled_text(context, draft), Action.RECALL)
    return Plan(_finish_checkpoint(context, draft, decision.compact), need)


def compact_everything(context: PlanContext) -> Checkpoint:
    """Return a checkpoint with one handoff and no tail, whose view no rule about the order of messages can reject."""
    draft = replace(compact_without_tail(context, context.checkpoint), actions=(Action.COMPACT,))
    checkpoint = _finish_checkpoint(context, draft, context.forced_trigger)
    assert checkpoint
    return checkpoint


def _plan_manual_compaction(context: PlanContext, drafter: Drafter | None) -> Plan:
    """Plan a compaction that the user asked for, unless it cannot make the view smaller.

    A handoff is sized for the budget, so in a large window it can outgrow a short history. It is then sized for the
    view instead.
    """
    budget = context.budget
    tokens = context.view_tokens(context.checkpoint)
    newest_step_start = max(context.history.newest_step_start, context.checkpoint.fold)
    older_tokens = tokens - context.tokens_from(context.checkpoint, newest_step_start)
    if older_tokens < min_manual_tokens(budget.target):
        return Plan(is_too_short=True)

    for target in dict.fromkeys((budget.target, min(budget.target, max(tokens, MIN_MANUAL_TARGET_TOKENS)))):
        planned = _plan_view(replace(context, budget=replace(budget, target=target)), drafter)
        if planned.need is SummaryNeed.NOW:
            return planned
        compacted = planned.checkpoint if planned.compacts else None
        if compacted and context.view_tokens(compacted) <= MAX_SHARE_AFTER_MANUAL * tokens:
            return planned
    return Plan(is_too_short=True)


def _plan_view(context: PlanContext, drafter: Drafter | None) -> Plan:
    """Draft a plan in the way that suits the call, and check the result."""
    if context.is_client_compaction and (clipped := clip_pasted_history(context)):
        return Plan(clipped)
    if context.checkpoint.caution in (SafeMode.NO_EDITS, SafeMode.STATELESS):
        return _plan_in_safe_mode(context)

    drafted = (drafter or draft_plan)(context)
    checkpoint = drafted.checkpoint
    if checkpoint is None:
        return drafted
    if drafted.compacts and context.stable_length < checkpoint.length:
        checkpoint = _compact_stable_prefix(context, checkpoint.trigger) or checkpoint
    if context.is_valid_view and not context.is_valid_view(checkpoint):
        return Plan(compact_everything(context))
    return Plan(checkpoint, drafted.need)


def _plan_in_safe_mode(context: PlanContext) -> Plan:
    """Plan for a thread whose provider has rejected a view that Onward changed.

    What the provider objected to is not known. The messages are therefore left exactly as they are for as long as they
    fit, and are then all compacted.
    """
    history = context.history
    size = layout.view_size(history, context.checkpoint)
    fits = size.tokens <= context.budget.limit and context.budget.allows_payload(size)
    if (fits and not context.forced_trigger) or context.checkpoint.fold == len(history):
        return Plan()

    checkpoint = compact_everything(context)
    is_summarised = context.summary is not None and context.summary.length >= history.newest_step_start
    is_logged = checkpoint.handoff and checkpoint.handoff.is_recorded and _may_fit_action_log(context)
    can_wait = context.summary_mode is not SummaryMode.UNAVAILABLE and context.may_wait
    if can_wait and not (is_summarised or is_logged):
        return Plan(need=SummaryNeed.NOW)
    return Plan(checkpoint)


def _may_save_money(context: PlanContext, view_tokens: int) -> bool:
    outlook = build_cost_outlook(context, context.checkpoint)
    if outlook is None:
        return False
    if outlook.pricing.is_cold and view_tokens > outlook.tokens_after:
        return True
    return outlook.compaction_pays(view_tokens, needs_summary=False)


def _may_recall(context: PlanContext) -> bool:
    """Return whether the model has asked for hidden text, or a new message of the user's may bear on such text."""
    if context.checkpoint.length or context.memories:
        history = context.history
        new_messages = history.messages[max(history.newest_step_start, context.checkpoint.length) :]
        if any(message.role is Role.USER and message.text for message in new_messages):
            return True
    return may_need_answer(context)


def _may_skip_summary(context: PlanContext) -> bool:
    """Return whether the policy `save` should try a plan that spends nothing on a summary."""
    if not context.pricing or context.summary_mode is SummaryMode.UNAVAILABLE:
        return False
    if context.has_outgrown_action_log:
        return False
    return not lacks_summary(context, context.checkpoint)


def _may_fit_action_log(context: PlanContext) -> bool:
    """Return whether it is worth writing a handoff to see if its action log holds all that no summary covers."""
    if context.forced_trigger is Trigger.MANUAL:
        return False
    max_tokens = action_log_limits(context, len(context.history))[0]
    return count_significant_tokens(context.history.messages[context.summarised_length :]) <= max_tokens


def _prune_as_decided(context: PlanContext, draft: Checkpoint) -> tuple[Checkpoint, Decision]:
    """Try each prune that the policy asks for, and return the draft with the policy's final decision.

    The policy knows only roughly what a prune frees, so it is asked again after each attempt.
    """
    tried: dict[PruneAttempt, bool] = {}
    while True:
        decision = decide(measure_view(context, draft), tried)
        attempt = decision.prune
        if attempt is None:
            return draft, decision
        pruned = _record_action(draft, prune(context, draft, attempt.protected_steps), Action.PRUNE)
        tried[attempt] = pruned is not draft and context.view_tokens(pruned) <= attempt.target_tokens
        if tried[attempt]:
            draft = pruned


def _compact_if_smaller(context: PlanContext, draft: Checkpoint) -> Checkpoint:
    """Return the compacted draft if that gains anything, and otherwise the draft itself."""
    compacted = compact(context, draft)
    if lacks_summary(context, draft) and has_fresh_summary(context, draft):  # It adds a summary that came late.
        return compacted
    before = layout.view_size(context.history, draft)
    after = layout.view_size(context.history, compacted)
    is_optional = before.tokens <= context.budget.limit and not context.forced_trigger
    max_tokens = MAX_SHARE_AFTER_OPTIONAL * before.tokens if is_optional else before.tokens
    if after.tokens < max_tokens or (context.forced_trigger and after.wire_bytes < before.wire_bytes):
        return compacted
    return draft


def _compact_stable_prefix(context: PlanContext, trigger: Trigger) -> Checkpoint | None:
    """Return a compaction that reads only the stable messages, and so still matches when the others change."""
    history = context.history
    length = context.stable_length
    if max(context.checkpoint.length, context.summarised_length) > length:
        return None
    if any(message.parts_of(PartKind.SIGNED_REASONING) for message in history.messages[length:]):
        return None
    unstable_tokens = history.size_between(length, len(history)).tokens
    if unstable_tokens > min(context.share_of_working_size(MAX_UNSTABLE_SHARE), context.budget.limit):
        return None

    budget = replace(
        context.budget,
        target=context.budget.target - unstable_tokens,
        limit=context.budget.limit - unstable_tokens,
    )
    prefix_context = replace(
        context,
        analysis=replace(context.analysis, history=history.prefix(length)),
        budget=budget,
        forced_trigger=trigger,
        summary_mode=SummaryMode.UNAVAILABLE,
    )
    checkpoint = draft_plan(prefix_context).checkpoint
    if checkpoint and 0 < checkpoint.fold < length and prefix_context.view_tokens(checkpoint) <= budget.limit:
        return checkpoint
    return None


def _record_action(before: Checkpoint, after: Checkpoint, action: Action) -> Checkpoint:
    """Return a stage's result, with the stage's action added to it if the stage changed anything."""
    if after is before:
        return before
    return replace(after, actions=tuple(dict.fromkeys((*before.actions, action))))


def _finish_checkpoint(context: PlanContext, draft: Checkpoint, trigger: Trigger | None) -> Checkpoint | None:
    """Key the draft on the history, and drop the citations and signed reasoning that its changes invalidate.

    Return None if nothing has changed. Under `drops_signed_reasoning`, a checkpoint is made even if there is no
    reasoning to drop. That checkpoint supersedes the one that was passed over, which could otherwise match again and
    put a different prefix in front of the reasoning that is written from now on.
    """
    cleaned = drop_dangling_citations(context, draft)
    if not draft.actions and not context.drops_signed_reasoning and cleaned is draft:
        return None
    actions = draft.actions or (Action.UNSIGN,)
    if trigger is None or Action.COMPACT not in actions:
        trigger = _DEFAULT_TRIGGERS[actions[0]]
    return replace(
        drop_stale_reasoning(context, cleaned),
        length=len(context.history),
        link=context.history.prefix_hash,
        actions=actions,
        contents=list_contents(context, draft),
        trigger=trigger,
    )
