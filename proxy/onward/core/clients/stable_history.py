"""The stage before planning: turns a request into the history that checkpoints and summaries are made from.

Volatile messages are set aside, as the leading system messages are. No planner or summariser reads them, no key covers
them, and each view forwards them as they came. A key therefore still covers all that its record was made from.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from onward.adapters.envelope import BytesLike, join_body, split_body
from onward.adapters.request import Request
from onward.agents.profile import Profile
from onward.compaction.context import UNLIMITED
from onward.core.clients.volatility import Volatility, VolatilityDetector
from onward.core.parse_cache import CachedRequest
from onward.history.history import History
from onward.history.message import Message, Role, TokenCounter
from onward.history.volatile import VolatileMessage
from onward.json_codec import encode_json

# This stands in the history for a volatile message that is a whole turn of the user's.
PLACEHOLDER_TEXT = "[This message of the user's is renewed on every call, and is given in full outside this handoff.]"
# Volatile messages cannot be shortened, so they are set aside only up to this share of the space for messages.
MAX_VOLATILE_SHARE = 0.5

_INPUT_ROLES = (Role.USER, Role.TOOL)


class StableRequest(NamedTuple):
    """A request that is ready for planning.

    Attributes:
        request: The request, with its volatile messages set aside.
        stable_length: How many messages of that history the client is expected to repeat in its next call.
    """

    request: Request
    stable_length: int


class HistoryStabiliser:
    """Runs the stage for any number of sessions, and remembers how their clients have changed their histories."""

    def __init__(self) -> None:
        self._detector = VolatilityDetector()

    def stabilise(
        self,
        cached: CachedRequest,
        profile: Profile,
        prompt_limit: int | None,
        *,
        is_shared: bool,
        namespace: str = "",
        is_turn: bool = True,
        is_chained: bool = False,
    ) -> StableRequest:
        """Set aside the volatile messages that there is space for, and choose the chain of prefix hashes.

        Only histories of one `namespace` are compared. `is_turn` is false for a request that its thread does not go on
        from, such as a token count. `is_chained` is true for a history that the provider holds. The client cannot
        change that, though a message is written differently once it has been fetched.
        """
        request = cached.request
        history = request.history
        volatility = Volatility() if is_chained else self._detector.observe(history, namespace, remember=is_turn)
        affordable = _select_affordable(request, volatility.indices, prompt_limit)
        if affordable:
            earlier = cached.sent_view.history if cached.sent_view else History()
            request = _set_aside(request, affordable, cached.count_tokens, earlier)

        unsettled_steps = volatility.unsettled_steps
        # Tool results may be all that tells two users apart, so a shared session's keys always cover them.
        if (volatility.masks_results or profile.masks_results) and not is_shared:
            request = replace(request, history=replace(request.history, ignores_results=True))
            unsettled_steps = volatility.unsettled_steps_ignoring_results
        if too_large := set(volatility.indices) - affordable:
            later_steps = len(history.step_starts) - bisect_right(history.step_starts, min(too_large))
            unsettled_steps = max(unsettled_steps, later_steps + 1)
        return StableRequest(request, _length_without_steps(request.history, unsettled_steps))


def _select_affordable(request: Request, indices: Sequence[int], prompt_limit: int | None) -> set[int]:
    """Return as many of these messages as there is space for in every view, preferring the smallest."""
    messages = request.history.messages
    free_tokens = MAX_VOLATILE_SHARE * ((prompt_limit or UNLIMITED) - request.fixed_tokens)
    affordable = set()
    for index in sorted(indices, key=lambda index: messages[index].tokens):
        free_tokens -= messages[index].tokens
        if free_tokens >= 0:
            affordable.add(index)
    return affordable


def _length_without_steps(history: History, steps: int) -> int:
    if not steps:
        return len(history)
    if steps > len(history.step_starts):
        return 0
    return history.step_starts[-steps]


def _set_aside(request: Request, indices: Collection[int], count_tokens: TokenCounter, earlier: History) -> Request:
    """Return the request whose body and history lack these messages, and which holds them as `volatile` instead."""
    envelope = request.envelope
    history = request.history
    offset = len(history.system_messages)
    stable: list[Message] = []
    encoded: list[BytesLike] = [envelope.message_span(0, offset)] if offset else []
    volatile = []
    run_start = 0
    for index in [*sorted(indices), len(history)]:
        if run_start < index:
            stable += history.messages[run_start:index]
            encoded.append(envelope.message_span(offset + run_start, offset + index))
        run_start = index + 1
        if index == len(history):
            break
        has_placeholder = _needs_placeholder(history.messages, index, indices, stable[-1] if stable else None)
        volatile.append(
            VolatileMessage(len(stable), history.messages[index], request.raw_message(index), has_placeholder)
        )
        if has_placeholder:
            placeholder = encode_json(request.adapter.user_text_message(PLACEHOLDER_TEXT))
            stable.append(request.adapter.read_message(placeholder, count_tokens))
            encoded.append(placeholder)

    messages = [*history.system_messages, *stable]
    body = join_body(envelope.fields, envelope.messages_field, encoded)
    return replace(
        request,
        envelope=split_body(body, envelope.messages_field, len(messages)),
        history=_build_history(messages, earlier),
        fixed_tokens=request.fixed_tokens + sum(found.message.tokens for found in volatile),
        volatile=tuple(volatile),
    )


def _needs_placeholder(
    messages: Sequence[Message], index: int, volatile_indices: Collection[int], previous: Message | None
) -> bool:
    """Return whether a history without this message would lack a turn of the user's, or open with a system message.

    `previous` is the stable message before it, if there is any.
    """
    if messages[index].role is not Role.USER:
        return False
    if previous and previous.role in _INPUT_ROLES:
        return False
    for later in range(index + 1, len(messages)):
        role = messages[later].role
        if later not in volatile_indices and (previous is None or role is not Role.SYSTEM):
            return role not in _INPUT_ROLES
    return True


def _build_history(messages: Sequence[Message], earlier: History) -> History:
    """Return the history of these messages, indexing only those that `earlier` does not begin with."""
    keep = 0
    for message, earlier_message in zip(messages, [*earlier.system_messages, *earlier.messages], strict=False):
        # A message with the same digest may be written differently, and its parts would then have other paths.
        is_same_placeholder = message.digest == earlier_message.digest and message.text == PLACEHOLDER_TEXT
        if message is not earlier_message and not is_same_placeholder:
            break
        keep += 1
    return replace(earlier, ignores_results=False).extended(keep, messages[keep:])
