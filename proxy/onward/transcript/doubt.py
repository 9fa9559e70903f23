"""Everything in a history that may have changed a file, beyond the changes that `file_events` can name.

The ways to change a file have no end, so the rule is turned round: whatever is not known to be harmless is a
disturbance. It ends the copy of each file that it mentions, and puts all others under a warning.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from onward.agents import ANY_AGENT
from onward.agents.tools import Does
from onward.transcript.exchanges import Exchange, exchanges, per_exchange
from onward.transcript.file_events import file_events, is_understood
from onward.transcript.message import Kind, Message, Role, per_message
from onward.transcript.paths import Segments, may_be_same, mentioned
from onward.transcript.shell import effects
from onward.transcript.text import ends
from onward.transcript.tool_calls import argument_text, name_words, values_text
from onward.transcript.transcript import Transcript

READ_CHARACTERS = 100_000  # of a text, half at each end. A name that is missed in the rest still gets the warning.
_HARMLESS = frozenset({Does.READ, Does.SEARCH, Does.FETCH, Does.TODO, Does.ASK, Does.PLAN, Does.STOP, Does.SKILL})
_CHANGED = re.compile(
    r"(?i)\b(?:modifi|chang|edit|updat|revert|sav|delet|remov|renam|replac|formatt|overwritt|rewritt|tweak|fix)e[dn]\b"
    r"|\b(?:rewrote|undid)\b|修改|改了|改过|更改"
)
_I_CHANGED = re.compile(
    rf"(?:\b(?:I|[Ww]e)\b|我)[^.\n]{{0,30}}?(?:(?i:{_CHANGED.pattern[4:]})|\b(?:pull|merg|rebas|git ))"
)
_PARAGRAPH = re.compile(r"\n\n|\n(?=#)")
_NOTICE = re.compile(rf"^<(?:{'|'.join((*ANY_AGENT.marks.reminder_tags, *ANY_AGENT.marks.standing_tags))})>", re.M)

Mentions = Mapping[str, Set[Segments]]


@dataclass(frozen=True, slots=True)
class Disturbance:
    ends: Mentions = field(default_factory=dict)
    warns: Mentions = field(default_factory=dict)  # a person spoke of these, in words that may tell of a change
    warns_all: bool = False
    scripts: tuple[str, ...] = ()  # files that it ran, whose own text may mention more


def mentions(found: Mentions, path: Segments) -> bool:
    return any(may_be_same(each, path) for each in found.get(path[-1], ()))


def is_move(exchange: Exchange) -> bool:
    """Whether a tool has taken the agent to another directory."""
    words = name_words(exchange.call.name) if exchange.shape.does is Does.NOTHING else set()
    return bool(
        words & {"worktree", "cwd", "cd", "chdir"} or ({"dir", "directory"} & words and {"change", "set"} & words)
    )


def disturbances(transcript: Transcript) -> list[tuple[int, Exchange | None, Disturbance | None]]:
    """In order, each with its message: every exchange, and whatever else disturbs files."""
    history, answered = transcript.history, exchanges(transcript)
    found: list[tuple[int, Exchange | None, Disturbance | None]] = [
        (each.index, each, _of_call(each)) for each in answered
    ]
    calls = {(each.step, each.call.id) for each in answered}
    outputs = {each.index for each in answered if each.call.id is None}
    for step, start in enumerate(history.cuts):
        for index in range(start, history.step_end(start)):
            message = history.messages[index]
            if message.role is not Role.ASSISTANT:
                is_spoken = transcript.provenance[index].is_request
                found += ((index, None, each) for each in _of_message(message, index in outputs, is_spoken))
                continue
            lost = [argument_text(call) for call in message.of(Kind.CALL) if (step, call.call_id) not in calls]
            found += [(history.step_end(start) - 1, None, _suspect("\n".join(lost)))] if lost else []
    return sorted(found, key=lambda each: each[0])


def _suspect(text: str, scripts: tuple[str, ...] = ()) -> Disturbance:
    return Disturbance(mentioned(ends(text, READ_CHARACTERS)), warns_all=True, scripts=scripts)


@per_exchange
def _of_call(exchange: Exchange) -> Disturbance | None:
    does, arguments = exchange.shape.does, exchange.call.arguments
    if exchange.command:
        did = exchange.effects
        return _suspect(did.suspect, tuple(did.scripts)) if did.suspect else None
    is_known = not exchange.shape.is_guess and (does in _HARMLESS or does is Does.NOTHING)
    is_followed = does in (Does.READ, Does.EDIT) and is_understood(exchange) and file_events(exchange)
    if is_known or is_followed or does is Does.SEARCH:
        return None
    is_report = does in (Does.AGENT, Does.POLL)  # which tells what was done, where a command's output may list any file
    changes = _changes_in(exchange.result.text) if is_report else ""
    return _suspect(f"{values_text(arguments)}\n{changes}")


@per_message
def _of_message(message: Message, is_output: bool, is_spoken: bool) -> list[Disturbance]:
    return list(_in_message(message, is_output, is_spoken))


def _in_message(message: Message, is_output: bool, is_spoken: bool) -> Iterator[Disturbance]:
    """What a person or a harness says between the calls, and the notices that a harness adds to a result."""
    for part in message.of(Kind.TEXT):
        text = ends(part.text, READ_CHARACTERS)
        notice = _NOTICE.search(text) if "<" in text else None
        start = notice.start() if notice else len(text)
        if is_output or part.call_id is not None:
            text, start = text[start:], 0
        for pattern in ANY_AGENT.marks.user_commands:
            for script in re.findall(pattern, text):
                did = effects(script)
                yield Disturbance(mentioned(" ".join(change.name for change in did.changes)))
                yield from [_suspect(did.suspect)] if did.suspect else []
        changes, words = _changes_in(text), text[:start] if is_spoken else ""
        if changes or words:
            yield Disturbance(mentioned(changes), mentioned(words), warns_all=bool(_I_CHANGED.search(words)))


def _changes_in(text: str) -> str:
    """The paragraphs that speak of a change which has been made."""
    return "\n".join(filter(_CHANGED.search, _PARAGRAPH.split(ends(text, READ_CHARACTERS))))
