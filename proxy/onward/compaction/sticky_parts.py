"""Chooses the *sticky parts*: what a compaction must keep in the view, because no words can stand in for it.

Some parts take effect from their place in a history onward: tools that were found, added or removed, a change of
reasoning effort, or a sub-agent's encrypted task. Each stays in the view, in front of the handoff, until later parts
have overwritten all that it sets. Anything else that is compacted without having been understood is named in a notice.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from onward.compaction.context import PlanContext, SafeMode
from onward.compaction.layout import count_part_tokens, count_retained_tokens, dependency_chain, find_pinned_parts
from onward.history.history import History
from onward.history.message import FAILED_COMPACTION, PROVIDER_SUMMARY, ConfigChange, PartKind
from onward.history.pairing import PartPosition

# The share of the working size for sticky parts. A model can search again for a tool that did not fit, and the notice
# tells it of the loss.
MAX_STICKY_SHARE = 0.25
# The share of the hard limit for the client's own changes. A tool that the client added cannot be found again.
MAX_CLIENT_CHANGES_SHARE = 0.5
# A part this small, such as a change of reasoning effort, is kept before any tool definition.
MAX_SMALL_PART_TOKENS = 100
MAX_NAMED_TYPES = 8

DROPPED_PARTS_NOTICE = "Left out with the earlier part, because they are not text: {}."

_PLAUSIBLE_TYPE_NAME = re.compile(r"[\w.-]{1,48}", re.ASCII)


def select_sticky_parts(context: PlanContext, cut: int) -> tuple[PartPosition, ...]:
    """Return the parts before `cut` that stay in the view, with the tool calls that they answer.

    The removal of a tool stays whatever it costs, because the view would otherwise enable that tool again.
    """
    history = context.history
    effects = _find_remaining_effects(history, cut)
    kept = {position for position, effect in effects.items() if effect.revokes}
    if context.checkpoint.caution != SafeMode.STATELESS:
        _add_affordable_parts(context, effects, kept)
    # Pinned parts come before sticky parts, so tools that are declared after a change have to become sticky too.
    first_change = min((position for position in kept if history.part_at(position).change), default=(cut, 0))
    for pin in find_pinned_parts(history, cut):
        if pin > first_change and history.messages[pin[0]].declared_tools:
            kept.add(pin)
    return tuple(sorted(kept))


def find_redundant_pins(history: History, cut: int, sticky_parts: Collection[PartPosition]) -> tuple[PartPosition, ...]:
    """Return the pinned parts that need no place of their own: obsolete compactions, and those that are sticky."""
    newest_summary_index = history.provider_summary_index
    redundant = []
    for pin in find_pinned_parts(history, cut):
        name = history.part_at(pin).name
        is_superseded = name == PROVIDER_SUMMARY and pin[0] != newest_summary_index
        if is_superseded or name == FAILED_COMPACTION or pin in sticky_parts:
            redundant.append(pin)
    return tuple(redundant)


def count_tokens_retained_at(context: PlanContext, cut: int) -> int:
    """Return the tokens of all that a view compacted at `cut` would show from before it, besides the handoff."""
    sticky_parts = select_sticky_parts(context, cut)
    omitted_pins = find_redundant_pins(context.history, cut, sticky_parts)
    return count_retained_tokens(context.history, cut, sticky_parts, omitted_pins)


def describe_dropped_parts(history: History, cut: int, shown_parts: Collection[PartPosition]) -> str:
    """Return a notice that counts, by type, the compacted parts that are not text and are not shown, or ""."""
    effects = _find_remaining_effects(history, cut)
    shown = set(shown_parts)
    type_counts: Counter[str] = Counter()
    for index in range(history.first_read_index, cut):
        for part_index, part in enumerate(history.messages[index].parts):
            position = (index, part_index)
            is_unread = part.kind is PartKind.OPAQUE and not part.is_document
            if (is_unread or position in effects) and position not in shown:
                type_counts[part.name if _PLAUSIBLE_TYPE_NAME.fullmatch(part.name) else "unknown"] += 1
    if not type_counts:
        return ""
    descriptions = [f"{count} {name}" for name, count in type_counts.most_common(MAX_NAMED_TYPES)]
    if len(type_counts) > MAX_NAMED_TYPES:
        descriptions.append("others")
    return DROPPED_PARTS_NOTICE.format(", ".join(descriptions))


def _find_remaining_effects(history: History, cut: int) -> dict[PartPosition, ConfigChange]:
    """Return the CONFIG parts before `cut` that still have an effect, each with what is left of that effect."""
    effects = {}
    overwritten: set[str] = set()
    first_read_index = history.first_read_index
    for index in reversed(history.config_indices):
        if not first_read_index <= index < cut:
            continue
        for part_index, part in reversed(list(enumerate(history.messages[index].parts))):
            if part.kind is not PartKind.CONFIG:
                continue
            change = part.change or ConfigChange(defines=frozenset([part.provides_id]))
            effect = ConfigChange(change.sets - overwritten, change.revokes - overwritten, change.defines - overwritten)
            if keys := effect.sets | effect.revokes | effect.defines:
                effects[index, part_index] = effect
                overwritten |= keys
    return effects


def _add_affordable_parts(
    context: PlanContext, effects: dict[PartPosition, ConfigChange], kept: set[PartPosition]
) -> None:
    """Add to `kept` what there is space for: small parts first, then the client's changes, then the newest."""
    history = context.history
    limit_for_changes = int(MAX_CLIENT_CHANGES_SHARE * context.budget.limit)
    limit_for_others = min(context.share_of_working_size(MAX_STICKY_SHARE), limit_for_changes)
    # The oldest part may be a sub-agent's task, so it goes first whatever its size.
    oldest = min(effects, default=None)

    def priority(position: PartPosition) -> tuple[bool, bool, int]:
        is_large = position != oldest and history.part_at(position).tokens > MAX_SMALL_PART_TOKENS
        return is_large, not effects[position].sets, -position[0]

    used_tokens = count_part_tokens(history, kept)
    for position in sorted(effects, key=priority):
        additions = _with_required_parts(history, position, context.keeps_reasoning) - kept
        tokens = count_part_tokens(history, additions)
        limit = limit_for_changes if effects[position].sets else limit_for_others
        if used_tokens + tokens <= limit:
            kept.update(additions)
            used_tokens += tokens


def _with_required_parts(history: History, position: PartPosition, with_reasoning: bool) -> set[PartPosition]:
    """Return a part with all that it needs in order to be valid, or nothing if its tool call cannot be found."""
    index, part_index = position
    message = history.messages[index]
    if message.speaker:  # Another agent's message is kept whole.
        return {(index, other) for other in range(len(message.parts))}
    if message.parts[part_index].call_id is None:
        return set(dependency_chain(history, position))

    result_part = max(other for other in range(part_index) if message.parts[other].kind is PartKind.TOOL_RESULT)
    *tool_calls, result = dependency_chain(history, (index, result_part))
    if not tool_calls:
        return set()
    required = {position, result, *tool_calls}
    if with_reasoning:
        for call_index, _ in tool_calls:
            for other, part in enumerate(history.messages[call_index].parts):
                if part.kind in (PartKind.REASONING, PartKind.SIGNED_REASONING):
                    required.add((call_index, other))
    return required
