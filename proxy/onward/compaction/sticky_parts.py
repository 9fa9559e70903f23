"""What a fold must not lose, though no words can stand in for it.

Some parts act from their place in a history onward: tools that were found, added or removed, a change of effort, a
sub-agent's encrypted task. Each stays in the view, before the handoff, until later ones have overwritten all that it
sets. Whatever else is folded without having been understood is named in a notice.
"""

from __future__ import annotations

import re
from collections import Counter

from onward.compaction.context import PlanContext, SafeMode
from onward.compaction.layout import pinned_parts, pinned_tokens, tokens_of, with_givers
from onward.history.history import History
from onward.history.message import FAILED_COMPACTION, PROVIDER_SUMMARY, ConfigChange, Part, PartKind
from onward.history.pairing import PartPosition

MOST = 0.25  # of the room. A model can search again for a tool that did not fit, and the notice tells it of the loss.
MOST_FOR_CHANGES = 0.5  # of what fits in the window. A tool that the client added cannot be found again.
SMALL = 100  # tokens; a switch this cheap, such as a change of effort, comes before any definition
NAMED_TYPES = 8
NOTICE = "Left out with the earlier part, because they are not text: {}."
_TYPE = re.compile(r"[\w.-]{1,48}", re.ASCII)


def parts(situation: PlanContext, cut: int) -> tuple[PartPosition, ...]:
    """Choose the state before `cut` that stays in the view, with the calls that it answers.

    The removal of a tool stays whatever it costs, because the view would otherwise enable that tool again.
    """
    history = situation.history
    effects = _effects(history, cut)
    kept = {at for at, effect in effects.items() if effect.revokes}
    if situation.checkpoint.caution != SafeMode.STATELESS:
        kept = _with_affordable(situation, effects, kept)
    # Tools that are declared after a change must not move in front of it.
    first_change = min((at for at in kept if _part(history, at).change), default=(cut, 0))
    kept.update(at for at in pinned_parts(history, cut) if at > first_change and history.messages[at[0]].declared_tools)
    return tuple(sorted(kept))


def _effects(history: History, cut: int) -> dict[PartPosition, ConfigChange]:
    """Find the state before `cut` that still has an effect, with what is left of that effect."""
    effects = {}
    overwritten: set[str] = set()
    floor = history.first_read_index
    for index in reversed([index for index in history.config_indices if floor <= index < cut]):
        for number, part in reversed(list(enumerate(history.messages[index].parts))):
            if part.kind is not PartKind.CONFIG:
                continue
            change = part.change or ConfigChange(defines=frozenset([part.provides_id]))
            effect = ConfigChange(change.sets - overwritten, change.revokes - overwritten, change.defines - overwritten)
            if keys := effect.sets | effect.revokes | effect.defines:
                effects[index, number] = effect
                overwritten |= keys
    return effects


def _with_affordable(
    situation: PlanContext, effects: dict[PartPosition, ConfigChange], required: set[PartPosition]
) -> set[PartPosition]:
    """Add to `required` what there is room for: small parts first, then the client's changes, then the newest."""
    history = situation.history
    for_changes = int(MOST_FOR_CHANGES * situation.budget.limit)
    for_others = min(situation.share_of_working_size(MOST), for_changes)
    first = min(effects, default=None)  # a sub-agent's task

    def priority(at: PartPosition) -> tuple[bool, bool, int]:
        is_large = at != first and tokens_of(history, [at]) > SMALL
        return is_large, not effects[at].sets, -at[0]

    kept = set(required)
    used = tokens_of(history, kept)
    for at in sorted(effects, key=priority):
        wanted = _with_context(history, at, situation.keeps_reasoning) - kept
        cost = tokens_of(history, wanted)
        if used + cost <= (for_changes if effects[at].sets else for_others):
            kept |= wanted
            used += cost
    return kept


def omitted_pins(history: History, cut: int, kept: tuple[PartPosition, ...]) -> tuple[PartPosition, ...]:
    """List the pinned parts that need no place of their own: obsolete compactions, and those that are in `kept`."""
    newest_summary = history.provider_summary_index

    def is_obsolete(at: PartPosition) -> bool:
        name = _part(history, at).name
        return name == FAILED_COMPACTION or (name == PROVIDER_SUMMARY and at[0] != newest_summary)

    return tuple(at for at in pinned_parts(history, cut) if at in kept or is_obsolete(at))


def _part(history: History, at: PartPosition) -> Part:
    return history.messages[at[0]].parts[at[1]]


def _with_context(history: History, at: PartPosition, with_reasoning: bool) -> set[PartPosition]:
    index, number = at
    message = history.messages[index]
    if message.speaker:  # another agent's message is one whole
        return {(index, n) for n in range(len(message.parts))}
    if message.parts[number].call_id is None:
        return set(with_givers(history, at))
    result = max(n for n in range(number) if message.parts[n].kind is PartKind.TOOL_RESULT)
    *calls, _ = chain = with_givers(history, (index, result))
    kinds = (PartKind.REASONING, PartKind.SIGNED_REASONING) if with_reasoning else ()
    reasoning = {(i, n) for i, _ in calls for n, part in enumerate(history.messages[i].parts) if part.kind in kinds}
    return {at, *chain, *reasoning} if calls else set()


def tokens(situation: PlanContext, cut: int) -> int:
    """Of all that a view shows from before `cut`, beside the handoff."""
    history = situation.history
    kept = parts(situation, cut)
    return pinned_tokens(history, cut, omitted_pins(history, cut, kept)) + tokens_of(history, kept)


def notice(situation: PlanContext, cut: int, shown: tuple[PartPosition, ...]) -> str:
    """Names the types of what is folded, is no text and is not `shown`. Empty if there is none."""
    history, stays = situation.history, set(shown)
    effects = _effects(history, cut)
    types = Counter(
        part.name if _TYPE.fullmatch(part.name) else "unknown"
        for index in range(history.first_read_index, cut)
        for number, part in enumerate(history.messages[index].parts)
        if (part.kind is PartKind.OPAQUE or (index, number) in effects) and (index, number) not in stays
    )
    named = [f"{count} {name}" for name, count in types.most_common(NAMED_TYPES)]
    return NOTICE.format(", ".join([*named, "others"] if len(types) > NAMED_TYPES else named)) if types else ""
