"""Reads each `item_reference` of a request as the item that it names.

A resolved reference has the item's parts, so it is counted, summarised, quoted and searched like any other message. It
keeps the reference's own digest and bytes: checkpoints then match whether or not the item is known, and a view sends
the reference itself.

An item that Onward never saw has only a size. That size is what the provider's usage exceeds Onward's own count by. If
the excess were taken for a difference between tokenizers, every other message would seem larger than it is.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from onward.adapters.request import Request
from onward.core.budget import MAX_BLIND_RETRY_TOKENS
from onward.core.view import View
from onward.engine.call import ProxyCall
from onward.engine.stored.memory import ResponseMemory, StoredItem
from onward.history.history import History
from onward.history.message import Message, TokenCounter
from onward.history.tokens import MESSAGE_TOKENS
from onward.upstream.errors import ProviderError

# If an error gives no count, the prompt is taken to be this many windows long, since there is only one retry.
UNSTATED_OVERFLOW_FACTOR = 3


def look_up_references(history: History, memory: ResponseMemory, scope: str) -> dict[int, StoredItem]:
    """Return what is known of the history's unresolved references, by their index."""
    found = {}
    for index in history.unresolved_references:
        if item := memory.get(scope, StoredItem, history.messages[index].reference_id):
            found[index] = item
    return found


def resolve_references(request: Request, items: Mapping[int, StoredItem], count_tokens: TokenCounter) -> Request:
    """Return the request with these items in place of their references.

    A reference after the last that has been measured is taken to be of average size, until it is measured in turn.
    """
    history = request.history
    sizes = {index: item.tokens for index, item in items.items() if not item.raw}
    if sizes:
        average = sum(sizes.values()) // len(sizes)
        last_measured = max(sizes)
        sizes |= {index: average for index in history.unresolved_references if index > last_measured}
    messages = _resize(history, sizes)
    for index, item in items.items():
        if item.raw:
            messages[index] = _read_as(history.messages[index], request.adapter.read_message(item.raw, count_tokens))
    return _replace_messages(request, messages)


def measure_references(call: ProxyCall, view: View, reported_tokens: int) -> bool:
    """Note the sizes that a count shows of the view's unmeasured references. Return False if the view has none."""
    sizes = _infer_sizes(call, view, reported_tokens)
    identity = call.session.identity
    for index, tokens in sizes.items():
        item = StoredItem(tokens=tokens, session_key=identity.key)
        call.responses.put(identity.scope, call.history.messages[index].reference_id, item)
    return bool(sizes)


def blame_references(call: ProxyCall, rejected: View, error: ProviderError) -> View:
    """Put an overflow down to the view's unmeasured references, if it has any, and return the view measured again.

    The call's history is changed, so that the retry is planned with those sizes. They are not kept.
    """
    limit = error.limit or rejected.budget.window.prompt_limit or MAX_BLIND_RETRY_TOKENS
    sizes = _infer_sizes(call, rejected, error.prompt_tokens or UNSTATED_OVERFLOW_FACTOR * limit)
    if not sizes:
        return rejected
    call.request = _replace_messages(call.request, _resize(call.history, sizes))
    call.history = call.request.history
    return replace(rejected, estimate=call.session.build_estimator(call).estimate(rejected.checkpoint))


def _infer_sizes(call: ProxyCall, view: View, reported_tokens: int) -> dict[int, int]:
    """Return the size of each unmeasured reference in the view, if together they explain the provider's count."""
    history = call.history
    known = look_up_references(history, call.responses, call.session.identity.scope)
    indices = [index for index in history.unresolved_references if index >= view.checkpoint.fold and index not in known]
    if not indices:
        return {}
    sample = call.session.latest_usage_sample(call)
    total_tokens = reported_tokens / (sample.ratio if sample else 1)
    other_tokens = view.size.tokens - sum(history.messages[index].tokens for index in indices)
    return dict.fromkeys(indices, max(MESSAGE_TOKENS, int(total_tokens - other_tokens) // len(indices)))


def _resize(history: History, sizes: Mapping[int, int]) -> dict[int, Message]:
    resized = {}
    for index, tokens in sizes.items():
        message = history.messages[index]
        if message.tokens != tokens:
            part = structs.replace(message.parts[0], tokens=tokens - MESSAGE_TOKENS)
            resized[index] = replace(message, parts=(part,), tokens=tokens, memo={})
    return resized


def _read_as(reference: Message, item: Message) -> Message:
    """Return the message for a reference whose item is known. A reference cannot be parted from its reasoning."""
    return replace(
        item,
        parts=tuple(structs.replace(part, needs_reasoning=True, wire_bytes=0) for part in item.parts),
        digest=reference.digest,
        release1_digest=reference.release1_digest,
        wire_bytes=reference.wire_bytes,
        reference_id=reference.reference_id,
    )


def _replace_messages(request: Request, messages: Mapping[int, Message]) -> Request:
    if not messages:
        return request
    history = request.history
    start = min(messages)
    later = [messages.get(index, history.messages[index]) for index in range(start, len(history))]
    return replace(request, history=history.extended(len(history.system_messages) + start, later))
