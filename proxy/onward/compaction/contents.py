"""The list of what a checkpoint did with each message, which the inspector shows."""

from __future__ import annotations

from collections.abc import Iterator

from onward.compaction.checkpoint import Checkpoint, Item, Treatment
from onward.compaction.situation import Situation
from onward.transcript.exchanges import Exchange, exchanges, per_exchange
from onward.transcript.secrets import redact

MOST_ITEMS = 1000  # the newest; a cold start can fold any number of messages


@per_exchange
def _safe_subject(exchange: Exchange) -> str:
    return redact(exchange.subject)


def contents(situation: Situation, draft: Checkpoint) -> tuple[Item, ...]:
    """Of the messages that were in view before it, and those that it quotes back."""
    history, before = situation.history, situation.checkpoint
    start = max(before.fold, len(history) - MOST_ITEMS)
    about: dict[int, list[Exchange]] = {}
    for each in exchanges(situation.transcript, min([start, *draft.recalled])):
        about.setdefault(each.index, []).append(each)
        about.setdefault(history.cuts[each.step], []).append(each)

    def item(index: int, treatment: Treatment, shown: int) -> Item:
        message, calls = history.messages[index], about.get(index, [])
        tools = ", ".join(dict.fromkeys(each.call.name for each in calls))
        subject = _safe_subject(calls[0]) if calls else ""
        return Item(index, treatment, message.role.value, tools, subject, message.tokens, shown)

    def items() -> Iterator[Item]:
        for index in range(start, len(history)):
            tokens, edit = history.messages[index].tokens, draft.edits.get(index)
            if index < draft.fold:
                yield item(index, Treatment.FOLDED, 0)
            else:
                saved = edit.saved.tokens if edit else 0
                yield item(index, Treatment.SHORTENED if saved > 0 else Treatment.KEPT, tokens - saved)
        yield from (item(index, Treatment.RECALLED, tokens) for index, tokens in draft.recalled.items())

    return tuple(items())
