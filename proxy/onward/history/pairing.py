"""Matching tool calls with their results, and repairing a step in which they do not match.

The strictest providers want every tool call answered exactly once, directly after the message that made it. Some tool
calls and results are exempt, as their `timing` says, and a result that arrives in a later step is linked to its tool
call by a `Dependency`. Only a step that breaks the rule without such an exemption is repaired, and only from its own
messages. A repair never invents or rewrites an id. Hosted tools are the provider's to pair, and are never repaired.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import NamedTuple

from msgspec import structs

from onward.history.message import ANY_STORED_ITEM, Message, Part, PartKind, Role, Timing

# The index of a message, and the index of a part within that message.
PartPosition = tuple[int, int]

MISSING_RESULT_NOTICE = "[No result was recorded for this call.]"
ORPHANED_RESULT_NOTICE = "[A tool result that answered no call was left out.]"


@dataclass(frozen=True, slots=True)
class KeptMessage:
    """A message of the history that a view shows, without the parts whose indices are in `omitted_parts`."""

    index: int
    omitted_parts: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class StandInResult:
    """A result that Onward supplies for the unanswered tool call at `messages[index].parts[part]`."""

    index: int
    part: int
    text: str = MISSING_RESULT_NOTICE


@dataclass(frozen=True, slots=True)
class PlaceholderMessage:
    """A user message that takes the place of a dropped tool result, so that the roles still alternate."""

    text: str = ORPHANED_RESULT_NOTICE


RepairedPiece = KeptMessage | StandInResult | PlaceholderMessage


class Dependency(NamedTuple):
    """Says that the `dependent` part is valid only if the `required` part, of an earlier step, is in the request."""

    dependent: PartPosition
    required: PartPosition

    def crosses(self, cut: int) -> bool:
        """Return whether compacting `messages[:cut]` would hide the required part and leave the dependent part."""
        return self.required[0] < cut <= self.dependent[0]


class IdIndex:
    """Finds the earlier part that a part refers to by id. It reads the messages lazily, as most steps refer to none."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._indexed_count = 0
        # The position of the latest part with each id.
        self._positions: dict[str | None, PartPosition] = {}
        # The tool calls whose last result promised more.
        self._open_call_ids: set[str | None] = set()
        # References to items that the provider stores. Each may be a tool call that still lacks its result.
        self._item_references: list[PartPosition] = []

    def find_required(self, part: Part, end: int) -> PartPosition | None:
        """Return the part in `messages[:end]` that `part` refers to. `end` must not decrease between uses."""
        self._index_up_to(end)
        if part.kind is not PartKind.TOOL_RESULT:
            return self._positions.get(part.requires_id)
        if part.timing is Timing.ANY_TIME:
            return self._positions.get(part.call_id) or next(reversed(self._item_references), None)
        if part.call_id in self._open_call_ids:
            return self._positions.get(part.call_id)
        return None

    def _index_up_to(self, end: int) -> None:
        for position, part in _iter_parts(self._messages, self._indexed_count, end):
            if part.provides_id == ANY_STORED_ITEM:
                self._item_references.append(position)
            elif part.is_client_tool_call or part.provides_id:
                self._positions[part.provides_id or part.call_id] = position
            elif part.kind is PartKind.TOOL_RESULT:
                self._index_result(part)
        self._indexed_count = end

    def _index_result(self, result: Part) -> None:
        if result.call_id not in self._positions and self._item_references:
            self._positions[result.call_id] = self._item_references.pop()
        if result.timing is Timing.OPEN:
            self._open_call_ids.add(result.call_id)
        else:
            self._open_call_ids.discard(result.call_id)


def _iter_parts(messages: Sequence[Message], start: int, end: int) -> Iterator[tuple[PartPosition, Part]]:
    for index in range(start, end):
        for part_index, part in enumerate(messages[index].parts):
            yield (index, part_index), part


def assign_missing_call_ids(earlier: Sequence[Message], message: Message) -> Message:
    """Return the message with an id on each result that identifies its tool call only by the tool's name, or by order.

    Such a result is given the id of the next unanswered call in the reply before it: of its own tool, if it names one.
    """
    results = [part for part in message.parts if part.kind is PartKind.TOOL_RESULT and (part.name or part.sent_call_id)]
    if not results:
        return message

    # All three lists are newest first.
    tool_messages = list(takewhile(lambda found: found.role is Role.TOOL, reversed(earlier)))
    before_results = islice(reversed(earlier), len(tool_messages), None)
    reply = list(takewhile(lambda found: found.role is Role.ASSISTANT, before_results))
    tool_calls = [part for item in reply for part in reversed(item.parts) if part.is_client_tool_call]

    answered_ids = {part.call_id for answer in tool_messages for part in answer.parts_of(PartKind.TOOL_RESULT)}
    if results[0].sent_call_id:
        call_id = _choose_call_id(results[0], [call for call in tool_calls if call.call_id not in answered_ids])
        return _replace_call_ids(message, {results[0].call_id: call_id} if call_id != results[0].call_id else {})

    answered_ids.update(part.call_id for part in message.parts_of(PartKind.TOOL_RESULT))
    unanswered_ids: defaultdict[str, list[str | None]] = defaultdict(list)
    for tool_call in tool_calls:
        if tool_call.call_id not in answered_ids:
            unanswered_ids[tool_call.name].append(tool_call.call_id)

    known_ids = {tool_call.call_id for tool_call in tool_calls}
    new_ids = {}
    for result in results:
        if result.call_id not in known_ids and unanswered_ids[result.name]:
            new_ids[result.call_id] = unanswered_ids[result.name].pop()
    return _replace_call_ids(message, new_ids)


def _choose_call_id(result: Part, unanswered_calls: list[Part]) -> str | None:
    """Return the id of the call that a result answers, by id, else by name, else by order. The calls are newest first.

    The result's present `call_id` plays no part, since the same bytes may have been paired elsewhere before.
    """
    by_id = [call for call in unanswered_calls if call.call_id == result.sent_call_id]
    by_name = [call for call in unanswered_calls if call.name == result.name]
    candidates = by_id or by_name or unanswered_calls
    return candidates[-1].call_id if candidates else result.sent_call_id


def _replace_call_ids(message: Message, new_ids: Mapping[str | None, str | None]) -> Message:
    if not new_ids:
        return message
    parts = tuple(structs.replace(part, call_id=new_ids.get(part.call_id, part.call_id)) for part in message.parts)
    return replace(message, parts=parts, memo={})


def find_dependencies(messages: Sequence[Message], start: int, end: int, id_index: IdIndex) -> Iterator[Dependency]:
    """Yield the dependencies of the step `messages[start:end]` on earlier steps."""
    ids_in_step: set[str | None] = set()
    for position, part in _iter_parts(messages, start, end):
        required_id = part.dependency_id
        if required_id and required_id not in ids_in_step:
            required = id_index.find_required(part, start)
            # A match with a stored item is only a guess, and a stored item in this step is the better guess.
            if required and not (ANY_STORED_ITEM in ids_in_step and _is_stored_item(messages, required)):
                yield Dependency(position, required)
        if part.is_client_tool_call or part.provides_id:
            ids_in_step.add(part.provides_id or part.call_id)


def _is_stored_item(messages: Sequence[Message], position: PartPosition) -> bool:
    index, part_index = position
    return messages[index].parts[part_index].provides_id == ANY_STORED_ITEM


def find_late_pairs(messages: Sequence[Message], dependencies: Sequence[Dependency]) -> set[PartPosition]:
    """Return the positions of the results that come in a later step than their tool calls, and of those tool calls."""
    positions: set[PartPosition] = set()
    for dependency in dependencies:
        index, part_index = dependency.dependent
        if messages[index].parts[part_index].kind is PartKind.TOOL_RESULT:
            positions.update(dependency)
    return positions


def _find_exempt_parts(
    messages: Sequence[Message], start: int, end: int, late_pairs: Container[PartPosition]
) -> set[PartPosition]:
    """Return the tool calls and results of a step to which the strict rule does not apply."""
    exempt: set[PartPosition] = set()
    calls_by_id: dict[str | None, PartPosition] = {}
    calls_since_stored_item: list[PartPosition] = []
    answered_calls: set[PartPosition] = set()
    has_stored_item = False
    for position, part in _iter_parts(messages, start, end):
        if part.provides_id == ANY_STORED_ITEM:
            # A stored item may be the result of any tool call before it, or the tool call of any result after it.
            exempt.update(calls_since_stored_item)
            calls_since_stored_item = []
            has_stored_item = True
        elif part.is_client_tool_call:
            calls_by_id[part.call_id] = position
            calls_since_stored_item.append(position)
            if part.timing is Timing.OPEN or position in late_pairs:
                exempt.add(position)
        elif part.kind is PartKind.TOOL_RESULT:
            tool_call = calls_by_id.get(part.call_id)
            if tool_call and (tool_call in exempt or part.timing is Timing.OPEN):
                exempt.update((tool_call, position))
            elif tool_call and part.timing is Timing.ANY_TIME:
                # Only repeats are exempt. Gateways insist that the first result is in its usual place.
                if tool_call in answered_calls:
                    exempt.add(position)
                answered_calls.add(tool_call)
            elif position in late_pairs or (part.timing is Timing.UNSOLICITED and not tool_call) or has_stored_item:
                exempt.add(position)
    return exempt


def is_well_paired(messages: Sequence[Message], start: int, end: int, late_pairs: Container[PartPosition] = ()) -> bool:
    """Return whether each tool call in the step `messages[start:end]` has one result, ahead of any other content."""
    exempt = _find_exempt_parts(messages, start, end, late_pairs)
    unanswered_ids: list[str | None] = []
    has_other_content = False
    for index in range(start, end):
        message = messages[index]
        for part_index, part in enumerate(message.parts):
            if (index, part_index) in exempt:
                continue
            if part.is_client_tool_call:
                unanswered_ids.append(part.call_id)
            elif part.kind is PartKind.TOOL_RESULT:
                if has_other_content or part.call_id not in unanswered_ids:
                    return False
                unanswered_ids.remove(part.call_id)
            elif message.role is Role.USER and (part.call_id is None or part.is_hosted):
                has_other_content = True
        if message.role in (Role.USER, Role.SYSTEM):
            has_other_content = True
    return not unanswered_ids


def repair_step(
    messages: Sequence[Message], start: int, end: int, late_pairs: Container[PartPosition] = ()
) -> list[RepairedPiece]:
    """Return a step as it should have been sent: the reply, a result for each tool call, and then everything else.

    Results that answer no tool call are dropped. Of two results for one tool call, the later stays.
    """
    exempt = _find_exempt_parts(messages, start, end, late_pairs)
    tool_calls = [
        (position, part)
        for position, part in _iter_parts(messages, start, end)
        if part.is_client_tool_call and position not in exempt
    ]
    unanswered = Counter(part.call_id for _, part in tool_calls)

    followers: list[RepairedPiece] = []
    for index in reversed(range(start, end)):
        if _holds_results(messages[index]):
            surplus_parts = _claim_results(index, messages[index], unanswered, exempt)
            if len(surplus_parts) < len(messages[index].parts):
                followers.insert(0, KeptMessage(index, surplus_parts))
    for (index, part_index), tool_call in tool_calls:
        if unanswered[tool_call.call_id]:
            unanswered[tool_call.call_id] -= 1
            followers.append(StandInResult(index, part_index))

    reply: list[RepairedPiece] = []
    for index in range(start, end):
        if messages[index].role is Role.ASSISTANT:
            reply.append(KeptMessage(index))
        elif not _holds_results(messages[index]):
            followers.append(KeptMessage(index))
    if not followers:
        followers.append(PlaceholderMessage())
    return reply + followers


def _holds_results(message: Message) -> bool:
    if message.parts_of(PartKind.TOOL_RESULT):
        return True
    return message.role is Role.TOOL and not message.parts_of(PartKind.CLOSING)


def _claim_results(
    index: int, message: Message, unanswered: Counter[str | None], exempt: set[PartPosition]
) -> tuple[int, ...]:
    """Strike a message's results off `unanswered`, last first. Return the parts of the results that answer nothing."""
    surplus_parts: list[int] = []
    content_parts: list[int] = []
    for part_index, part in reversed(list(enumerate(message.parts))):
        if part.kind is not PartKind.TOOL_RESULT:
            if part.call_id is not None and not part.is_hosted:
                content_parts.append(part_index)
            continue
        if (index, part_index) not in exempt:
            if unanswered[part.call_id]:
                unanswered[part.call_id] -= 1
            else:
                surplus_parts += [*content_parts, part_index]
        content_parts = []
    return tuple(sorted(surplus_parts))
