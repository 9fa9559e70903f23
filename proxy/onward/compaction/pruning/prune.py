"""Prunes a view: shortens its old tool results in one batch, as the rules in `rules` decide.

Every change to a view breaks the provider's prompt cache from that point on, so results are pruned seldom and many at
once. The arguments of tool calls are never touched, because a model that finds a marker in its own tool calls copies it
into real files. Neither are the results of hosted tools, which the provider may have signed.
"""

from __future__ import annotations

from collections.abc import Iterator

from onward.analysis.tools.exchanges import list_exchanges
from onward.analysis.tools.results import READ_ONLY_KINDS
from onward.compaction.checkpoint import Checkpoint
from onward.compaction.context import PlanContext
from onward.compaction.edits import replace_parts
from onward.compaction.pruning import notices
from onward.compaction.pruning.images import eviction_notice
from onward.compaction.pruning.rules import TRIMMED_TOKENS, PruneAction, PruneCandidate, PruneDecision, apply_rules
from onward.history.history import History
from onward.history.message import PartKind
from onward.history.tokens import CHARACTERS_PER_TOKEN

# An ordinary prune leaves the newest steps alone, because the agent is still acting on them.
PROTECTED_STEPS = 3
# A result of up to this size is hardly longer than its notice, and is never pruned.
MAX_UNPRUNED_TOKENS = 120


def prune(context: PlanContext, draft: Checkpoint, protected_steps: int = PROTECTED_STEPS) -> Checkpoint:
    """Return `draft` with the results before the newest `protected_steps` shortened, or itself if there are none.

    A prune that protects fewer steps than usual is a last resort, and also clears reads that are still of use.
    """
    protected_start = _protected_start(context.history, protected_steps)
    replacements = {}
    trimmed = set()
    for candidate, decision in apply_rules(context, _find_candidates(context, draft)):
        if _is_taken(candidate, decision, protected_start, protected_steps):
            replacements[candidate.position] = _replacement(context, candidate, decision)
            if decision.action is PruneAction.TRIM:
                trimmed.add(candidate.position)
    if not replacements:
        return draft
    return replace_parts(context.history, draft, replacements, context.count_tokens, trimmed)


def estimate_freeable_tokens(context: PlanContext, draft: Checkpoint) -> dict[int, int]:
    """Estimate the tokens that `prune` would free, for each number of protected steps from 0 to PROTECTED_STEPS.

    The figure for 0 is what an ordinary prune will free a few steps from now, once today's results have aged.
    """
    protected_starts = {steps: _protected_start(context.history, steps) for steps in range(PROTECTED_STEPS + 1)}
    freeable = dict.fromkeys(protected_starts, 0)
    for candidate, decision in apply_rules(context, _find_candidates(context, draft)):
        remaining_tokens = notices.NOTICE_TOKENS
        if decision.action is PruneAction.TRIM:
            remaining_tokens += TRIMMED_TOKENS
        for protected_steps, protected_start in protected_starts.items():
            if _is_taken(candidate, decision, protected_start, protected_steps):
                freeable[protected_steps] += candidate.tokens - remaining_tokens
    return freeable


def _protected_start(history: History, protected_steps: int) -> int:
    """Return the index at which the newest `protected_steps` steps start."""
    if not protected_steps:
        return len(history)
    if protected_steps > len(history.step_starts):
        return 0
    return history.step_starts[-protected_steps]


def _is_taken(candidate: PruneCandidate, decision: PruneDecision, protected_start: int, protected_steps: int) -> bool:
    """Return whether a prune that protects so many steps carries out a decision."""
    is_ordinary_prune = protected_steps in (0, PROTECTED_STEPS)
    if decision.is_last_resort and is_ordinary_prune:
        return False
    return candidate.message_index < protected_start


def _find_candidates(context: PlanContext, draft: Checkpoint) -> Iterator[PruneCandidate]:
    """Yield the parts in view that are worth pruning, newest first."""
    history = context.history
    provenance = context.analysis.provenance
    finished_templates = context.analysis.finished_templates
    start = max(draft.fold, history.first_read_index)
    exchanges = {
        (exchange.result_index, part_index): exchange
        for exchange in list_exchanges(context.analysis, start)
        for part_index in exchange.result_parts
    }
    for index in reversed(range(start, len(history))):
        replacements = draft.replaced_parts(index)
        for part_index, part in reversed(list(enumerate(history.messages[index].parts))):
            if part.is_hosted:
                continue
            position = (index, part_index)
            tokens = part.tokens
            is_replaced = part_index in replacements
            if is_replaced:
                if part_index not in draft.edits[index].trimmed:
                    continue
                tokens = len(replacements[part_index] or "") // CHARACTERS_PER_TOKEN

            is_tool_image = part.kind is PartKind.IMAGE and part.call_id is not None
            is_prunable_text = part_index in provenance[index].outputs or position in finished_templates
            if (is_tool_image and tokens) or (is_prunable_text and tokens > MAX_UNPRUNED_TOKENS):
                yield PruneCandidate(position, part, tokens, exchanges.get(position), is_trimmed=is_replaced)


def _replacement(context: PlanContext, candidate: PruneCandidate, decision: PruneDecision) -> str:
    """Return the text that the view shows in place of a candidate."""
    if candidate.part.kind is PartKind.IMAGE:
        return eviction_notice([candidate.part])
    analysis = context.analysis
    can_rerun = candidate.result_kind in READ_ONLY_KINDS
    match decision.action:
        case PruneAction.CLEAR_TEMPLATE:
            return notices.cleared_template(analysis, candidate.position)
        case PruneAction.CLEAR_REPEAT:
            return notices.repeated_output(analysis, candidate.position, decision.repeated_at)
        case PruneAction.TRIM:
            max_tokens = TRIMMED_TOKENS + notices.NOTICE_TOKENS
            return notices.trimmed_output(analysis, candidate.position, max_tokens, can_rerun)
        case _:
            return notices.cleared_output(analysis, candidate.position, can_rerun)
