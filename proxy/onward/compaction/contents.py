"""Lists what a checkpoint did with each message, for the inspector to show."""

from __future__ import annotations

from collections import defaultdict

from onward.analysis.text.secrets import redact
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.compaction.checkpoint import Checkpoint, MessageTreatment, Treatment
from onward.compaction.context import PlanContext
from onward.history.memo import memoize

# Only the newest messages are listed, since the first checkpoint of a resumed session can compact any number.
MAX_LISTED_MESSAGES = 1000


def list_contents(context: PlanContext, draft: Checkpoint) -> tuple[MessageTreatment, ...]:
    """List the messages that were in view before `draft`, and then the hidden messages that it quotes back."""
    history = context.history
    start = max(context.checkpoint.fold, len(history) - MAX_LISTED_MESSAGES)
    exchanges_by_message = defaultdict(list)
    for exchange in list_exchanges(context.analysis, min([start, *draft.recalled])):
        exchanges_by_message[exchange.result_index].append(exchange)
        exchanges_by_message[history.step_starts[exchange.step]].append(exchange)

    def describe(index: int, treatment: Treatment, shown_tokens: int) -> MessageTreatment:
        message = history.messages[index]
        exchanges = exchanges_by_message[index]
        tools = ", ".join(dict.fromkeys(exchange.call.name for exchange in exchanges))
        subject = _redacted_subject(exchanges[0]) if exchanges else ""
        return MessageTreatment(index, treatment, message.role.value, tools, subject, message.tokens, shown_tokens)

    contents = []
    for index in range(start, len(history)):
        if index < draft.fold:
            contents.append(describe(index, Treatment.COMPACTED, 0))
            continue
        saved_tokens = draft.edits[index].saved.tokens if index in draft.edits else 0
        treatment = Treatment.SHORTENED if saved_tokens > 0 else Treatment.KEPT
        contents.append(describe(index, treatment, history.messages[index].tokens - saved_tokens))
    contents += [describe(index, Treatment.RECALLED, tokens) for index, tokens in draft.recalled.items()]
    return tuple(contents)


@memoize
def _redacted_subject(exchange: Exchange) -> str:
    return redact(exchange.subject)
