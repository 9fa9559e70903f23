"""Pairing of tool calls and results within one step.

The strictest providers want every call answered exactly once, directly after the message that made it. A step
that breaks this is mended from its own messages alone, so that later steps never change how it is shown. Ids are
never invented or rewritten.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from onward.conversation.message import Kind, Message, Role

MISSING = "[No result was recorded for this call.]"
ORPHANED = "[A tool result that answered no call was left out.]"


@dataclass(frozen=True, slots=True)
class Keep:
    index: int
    without: tuple[int, ...] = ()  # parts to leave out


@dataclass(frozen=True, slots=True)
class StandInResult:
    """A stand-in result for the call that is part `part` of message `index`."""

    index: int
    part: int
    text: str = MISSING


@dataclass(frozen=True, slots=True)
class Placeholder:
    """A user message that holds the place of a dropped result."""

    text: str = ORPHANED


def _answers(message: Message) -> bool:
    return message.role is Role.TOOL or bool(message.of(Kind.RESULT))


def is_sound(step: Sequence[Message]) -> bool:
    waiting: list[str | None] = []
    closed = False  # something other than a result has followed the calls
    for message in step:
        for part in message.parts:
            if part.kind is Kind.CALL:
                waiting.append(part.call_id)
            elif part.kind is Kind.RESULT:
                if closed or part.call_id not in waiting:
                    return False
                waiting.remove(part.call_id)
            elif message.role is Role.USER and part.call_id is None:
                closed = True
        closed = closed or message.role in (Role.USER, Role.SYSTEM)
    return not waiting


def mend(messages: Sequence[Message], start: int, end: int) -> list[Keep | StandInResult | Placeholder]:
    """The step as it should have been: calls, their results, then the rest. Of duplicate results the later stays."""
    step = range(start, end)
    calls = [(i, n, part) for i in step for n, part in enumerate(messages[i].parts) if part.kind is Kind.CALL]
    waiting = Counter(part.call_id for _, _, part in calls)
    results: list[Keep] = []
    for index in reversed([i for i in step if _answers(messages[i])]):
        surplus = _surplus(messages[index], waiting)
        if len(surplus) < len(messages[index].parts):
            results.insert(0, Keep(index, surplus))
    answers = []
    for index, number, call in calls:
        if waiting[call.call_id]:
            waiting[call.call_id] -= 1
            answers.append(StandInResult(index, number))
    spoken = [Keep(i) for i in step if messages[i].role is Role.ASSISTANT]
    rest = [Keep(i) for i in step if messages[i].role is not Role.ASSISTANT and not _answers(messages[i])]
    replies: list[Keep | StandInResult | Placeholder] = [*results, *answers, *rest]
    return [*spoken, *(replies or [Placeholder()])]


def _surplus(message: Message, waiting: Counter[str | None]) -> tuple[int, ...]:
    """The parts of results that no waiting call claims. Claims the others, last first."""
    surplus: list[int] = []
    content: list[int] = []
    for number, part in reversed(list(enumerate(message.parts))):
        if part.kind is Kind.RESULT:
            if waiting[part.call_id]:
                waiting[part.call_id] -= 1
            else:
                surplus += [*content, number]
            content = []
        elif part.call_id is not None:
            content.append(number)
    return tuple(sorted(surplus))
