"""The list of what a checkpoint did with each message, which the inspector shows."""

from __future__ import annotations

from collections.abc import Iterator

from onward.analysis.text.secrets import redact
from onward.analysis.tools.exchanges import Exchange, exchanges, per_exchange
from onward.compaction.checkpoint import Checkpoint, MessageTreatment, Treatment
from onward.compaction.context import PlanContext

MOST_ITEMS = 1000  # the newest; a cold start can fold any number of messages


@per_exchange
def _safe_subject(exchange: Exchange) -> str:
    return redact(exchange.subject)


def list_contents(situation: PlanContext, draft: Checkpoint) -> tuple[MessageTreatment, ...]:
    """Of the messages that were in view before it, and those that it quotes back."""
    history, before = situation.history, situation.checkpoint
    start = max(before.fold, len(history) - MOST_ITEMS)
    about: dict[int, list[Exchange]] = {}
    for each in exchanges(situation.analysis, min([start, *draft.recalled])):
        about.setdefault(each.index, []).append(each)
        about.setdefault(history.step_starts[each.step], []).append(each)

    def item(index: int, treatment: Treatment, shown: int) -> MessageTreatment:
        message, calls = history.messages[index], about.get(index, [])
        tools = ", ".join(dict.fromkeys(each.call.name for each in calls))
        subject = _safe_subject(calls[0]) if calls else ""
        return MessageTreatment(index, treatment, message.role.value, tools, subject, message.tokens, shown)

    def items() -> Iterator[MessageTreatment]:
        for index in range(start, len(history)):
            tokens, edit = history.messages[index].tokens, draft.edits.get(index)
            if index < draft.fold:
                yield item(index, Treatment.COMPACTED, 0)
            else:
                saved = edit.saved.tokens if edit else 0
                yield item(index, Treatment.SHORTENED if saved > 0 else Treatment.KEPT, tokens - saved)
        yield from (item(index, Treatment.RECALLED, tokens) for index, tokens in draft.recalled.items())

    return tuple(items())
