"""Pairing of tool calls and results.

The strictest providers want every call answered exactly once, directly after the message that made it. Some calls
and results are exempt, as their `timing` says, and a late one is joined to its call by a `Tie`. Only a step that
breaks the rule with no such exemption is mended, from its own messages. Ids are never invented or rewritten.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from typing import NamedTuple

from onward.history.message import ANY_STORED_ITEM, Message, Part, PartKind, Role, Timing

PartPosition = tuple[int, int]  # a message, and a part of it
MISSING = "[No result was recorded for this call.]"
ORPHANED = "[A tool result that answered no call was left out.]"


@dataclass(frozen=True, slots=True)
class KeptMessage:
    index: int
    omitted_parts: tuple[int, ...] = ()  # parts to leave out


@dataclass(frozen=True, slots=True)
class StandInResult:
    """A stand-in result for the call that is part `part` of message `index`."""

    index: int
    part: int
    text: str = MISSING


@dataclass(frozen=True, slots=True)
class PlaceholderMessage:
    """A user message that holds the place of a dropped result."""

    text: str = ORPHANED


class Dependency(NamedTuple):
    """A part that is valid only if a part of an earlier step is also in the request."""

    at: PartPosition
    to: PartPosition


class IdIndex:
    """The latest part with each id, among the messages read so far."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages, self._read = messages, 0
        self._places: dict[str | None, PartPosition] = {}
        self._open: set[str | None] = set()  # calls whose last result promised more
        self._references: list[
            PartPosition
        ] = []  # to stored items, each of which may be a call that still lacks its result

    def before(self, start: int, part: Part) -> PartPosition | None:
        """What `part` refers to in the messages before `start`, which may only grow from one use to the next."""
        for at, each in _parts(self._messages, self._read, start):
            if each.provides_id == ANY_STORED_ITEM:
                self._references.append(at)
            elif each.kind is PartKind.TOOL_CALL or each.provides_id:
                self._places[each.provides_id or each.call_id] = at
            elif each.kind is PartKind.TOOL_RESULT:
                if each.call_id not in self._places and self._references:
                    self._places[each.call_id] = self._references.pop()
                (self._open.add if each.timing is Timing.OPEN else self._open.discard)(each.call_id)
        self._read = start
        if part.kind is not PartKind.TOOL_RESULT:
            return self._places.get(part.requires_id)
        if part.timing is Timing.ANY_TIME:
            return self._places.get(part.call_id) or next(reversed(self._references), None)
        return self._places.get(part.call_id) if part.call_id in self._open else None


def _parts(messages: Sequence[Message], start: int, end: int) -> Iterator[tuple[PartPosition, Part]]:
    return (((i, n), part) for i in range(start, end) for n, part in enumerate(messages[i].parts))


def paired(before: Sequence[Message], message: Message) -> Message:
    """With each result that names its tool, and has no waiting call's id, given the id of that tool's next call."""
    results = [part for part in message.parts if part.kind is PartKind.TOOL_RESULT and part.name]
    if not results:
        return message
    answers = list(takewhile(lambda each: each.role is Role.TOOL, reversed(before)))
    reply = list(takewhile(lambda each: each.role is Role.ASSISTANT, islice(reversed(before), len(answers), None)))
    calls = [part for each in reversed(reply) for part in each.parts_of(PartKind.TOOL_CALL)]
    taken = {part.call_id for each in (*answers, message) for part in each.parts_of(PartKind.TOOL_RESULT)}
    known, waiting = {call.call_id for call in calls}, defaultdict[str, list[str | None]](list)
    for call in (each for each in reversed(calls) if each.call_id not in taken):
        waiting[call.name].append(call.call_id)
    ids = {
        each.call_id: waiting[each.name].pop() for each in results if each.call_id not in known and waiting[each.name]
    }
    parts = tuple(replace(part, call_id=ids[part.call_id]) if part.call_id in ids else part for part in message.parts)
    return replace(message, parts=parts, memo={}) if ids else message


def ties_of(messages: Sequence[Message], start: int, end: int, givers: IdIndex) -> Iterator[Dependency]:
    """From the step at `start` to earlier ones."""
    given: set[str | None] = set()
    for at, part in _parts(messages, start, end):
        wanted = part.call_id if part.kind is PartKind.TOOL_RESULT else part.requires_id
        if wanted and wanted not in given and (to := givers.before(start, part)):
            is_guess = messages[to[0]].parts[to[1]].provides_id == ANY_STORED_ITEM
            if not (is_guess and ANY_STORED_ITEM in given):
                yield Dependency(at, to)
        if part.kind is PartKind.TOOL_CALL or part.provides_id:
            given.add(part.provides_id or part.call_id)


def late_pairs(messages: Sequence[Message], ties: Sequence[Dependency]) -> set[PartPosition]:
    """The results that come in a later step than their calls, and those calls."""
    return {end for tie in ties if messages[tie.at[0]].parts[tie.at[1]].kind is PartKind.TOOL_RESULT for end in tie}


def _exempt(messages: Sequence[Message], start: int, end: int, late: Container[PartPosition]) -> set[PartPosition]:
    """The calls and results of a step that the strict rule does not hold for."""
    exempt: set[PartPosition] = set()
    calls: dict[str | None, PartPosition] = {}
    unseen: list[PartPosition] = []  # calls that no reference has followed yet
    answered: set[PartPosition] = set()
    has_reference = False
    for at, part in _parts(messages, start, end):
        if (
            part.provides_id == ANY_STORED_ITEM
        ):  # it may be the result of any call before it, or the call of any result after it
            exempt.update(unseen)
            unseen, has_reference = [], True
        elif part.kind is PartKind.TOOL_CALL:
            calls[part.call_id] = at
            unseen.append(at)
            if part.timing is Timing.OPEN or at in late:
                exempt.add(at)
        elif part.kind is PartKind.TOOL_RESULT:
            call = calls.get(part.call_id)
            if call and (call in exempt or part.timing is Timing.OPEN):
                exempt |= {call, at}
            elif call and part.timing is Timing.ANY_TIME:  # the first has its usual place, which gateways insist on
                exempt |= {at} if call in answered else set()
                answered.add(call)
            elif at in late or part.timing is Timing.UNSOLICITED or has_reference:
                exempt.add(at)
    return exempt


def is_well_paired(messages: Sequence[Message], start: int, end: int, late: Container[PartPosition] = ()) -> bool:
    exempt = _exempt(messages, start, end, late)
    waiting: list[str | None] = []
    closed = False  # something other than a result has followed the calls
    for index in range(start, end):
        message = messages[index]
        for number, part in enumerate(message.parts):
            if (index, number) in exempt:
                continue
            if part.kind is PartKind.TOOL_CALL:
                waiting.append(part.call_id)
            elif part.kind is PartKind.TOOL_RESULT:
                if closed or part.call_id not in waiting:
                    return False
                waiting.remove(part.call_id)
            elif message.role is Role.USER and part.call_id is None:
                closed = True
        closed = closed or message.role in (Role.USER, Role.SYSTEM)
    return not waiting


def repair_step(
    messages: Sequence[Message], start: int, end: int, late: Container[PartPosition] = ()
) -> list[KeptMessage | StandInResult | PlaceholderMessage]:
    """The step as it should have been: calls, their results, then the rest. Of duplicate results the later stays."""
    step, exempt = range(start, end), _exempt(messages, start, end, late)
    calls = [
        (at, part) for at, part in _parts(messages, start, end) if part.kind is PartKind.TOOL_CALL and at not in exempt
    ]
    waiting = Counter(part.call_id for _, part in calls)
    results: list[KeptMessage] = []
    for index in reversed([i for i in step if _answers(messages[i])]):
        surplus = _surplus(index, messages[index], waiting, exempt)
        if len(surplus) < len(messages[index].parts):
            results.insert(0, KeptMessage(index, surplus))
    answers = []
    for (index, number), call in calls:
        if waiting[call.call_id]:
            waiting[call.call_id] -= 1
            answers.append(StandInResult(index, number))
    spoken = [KeptMessage(i) for i in step if messages[i].role is Role.ASSISTANT]
    rest = [KeptMessage(i) for i in step if messages[i].role is not Role.ASSISTANT and not _answers(messages[i])]
    replies: list[KeptMessage | StandInResult | PlaceholderMessage] = [*results, *answers, *rest]
    return [*spoken, *(replies or [PlaceholderMessage()])]


def _answers(message: Message) -> bool:
    return (message.role is Role.TOOL and not message.parts_of(PartKind.CLOSING)) or bool(
        message.parts_of(PartKind.TOOL_RESULT)
    )


def _surplus(index: int, message: Message, waiting: Counter[str | None], exempt: set[PartPosition]) -> tuple[int, ...]:
    """The parts of results that no waiting call claims. Claims the others, last first."""
    surplus: list[int] = []
    content: list[int] = []
    for number, part in reversed(list(enumerate(message.parts))):
        if part.kind is PartKind.TOOL_RESULT:
            if (index, number) in exempt:
                pass
            elif waiting[part.call_id]:
                waiting[part.call_id] -= 1
            else:
                surplus += [*content, number]
            content = []
        elif part.call_id is not None:
            content.append(number)
    return tuple(sorted(surplus))
