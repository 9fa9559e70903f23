"""What a fold must not lose, though no words can stand in for it.

Some parts act from their place in a history onward: tools that were found, added or removed, a change of effort, a
sub-agent's encrypted task. The latest of each stays in the view, before the handoff. Whatever else is folded
without having been understood is named in a notice.
"""

from __future__ import annotations

import re
from collections import Counter

from onward.compaction.caution import Caution
from onward.compaction.layout import pinned_tokens, tokens_of, with_givers
from onward.compaction.situation import Situation
from onward.transcript.history import History
from onward.transcript.message import Kind
from onward.transcript.pairing import At

MOST = 0.25  # of the room. A model can search again for a tool that did not fit, and the notice tells it of the loss.
SMALL = 100  # tokens; a switch this cheap, such as a tool's removal, comes before any definition
NAMED_TYPES = 8
NOTICE = "Left out with the earlier part, because they are not text: {}."
_TYPE = re.compile(r"[\w.-]{1,48}", re.ASCII)


def parts(situation: Situation, cut: int) -> tuple[At, ...]:
    """The state before `cut`, with the calls that it answers."""
    if situation.checkpoint.caution == Caution.STATELESS:
        return ()
    history, left = situation.history, min(situation.share(MOST), situation.room.real // 2)
    latest = {
        part.gives: (index, number)
        for index in history.states
        for number, part in enumerate(history.messages[index].parts)
        if part.kind is Kind.STATE and history.floor <= index < cut
    }
    first = min(latest.values(), default=None)  # a sub-agent's task
    kept: set[At] = set()
    for at in sorted(latest.values(), key=lambda at: (at != first and tokens_of(history, [at]) > SMALL, -at[0])):
        wanted = _with_context(history, at, situation.keeps_reasoning) - kept
        if (tokens := tokens_of(history, wanted)) <= left:
            kept, left = kept | wanted, left - tokens
    return tuple(sorted(kept))


def _with_context(history: History, at: At, with_reasoning: bool) -> set[At]:
    index, number = at
    message = history.messages[index]
    if message.speaker:  # another agent's message is one whole
        return {(index, n) for n in range(len(message.parts))}
    if message.parts[number].call_id is None:
        return set(with_givers(history, at))
    result = max(n for n in range(number) if message.parts[n].kind is Kind.RESULT)
    *calls, _ = chain = with_givers(history, (index, result))
    kinds = (Kind.THOUGHT, Kind.SIGNED) if with_reasoning else ()
    reasoning = {(i, n) for i, _ in calls for n, part in enumerate(history.messages[i].parts) if part.kind in kinds}
    return {at, *chain, *reasoning} if calls else set()


def tokens(situation: Situation, cut: int) -> int:
    """Of all that a view shows from before `cut`, beside the handoff."""
    return pinned_tokens(situation.history, cut) + tokens_of(situation.history, parts(situation, cut))


def notice(situation: Situation, cut: int, shown: tuple[At, ...]) -> str:
    """Names the types of what is folded, is no text and is not `shown`. Empty if there is none."""
    history, stays = situation.history, set(shown)
    settings = {history.messages[index].parts[number].gives for index, number in shown}
    types = Counter(
        part.name if _TYPE.fullmatch(part.name) else "unknown"
        for index in range(history.floor, cut)
        for number, part in enumerate(history.messages[index].parts)
        if (part.kind is Kind.OPAQUE or (part.kind is Kind.STATE and part.gives not in settings))
        and (index, number) not in stays
    )
    named = [f"{count} {name}" for name, count in types.most_common(NAMED_TYPES)]
    return NOTICE.format(", ".join([*named, "others"] if len(types) > NAMED_TYPES else named)) if types else ""
