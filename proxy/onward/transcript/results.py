"""What kind of thing a tool's result is, which decides how readily it may leave the view."""

from __future__ import annotations

from enum import Enum, auto

from onward.agents.tools import Does
from onward.transcript.exchanges import Exchange, exchanges, per_exchange
from onward.transcript.file_events import Seen, file_events, is_understood
from onward.transcript.transcript import Transcript


class Nature(Enum):
    FILE = auto()  # the text of files
    LOOK = auto()  # a search or a listing: asking again is harmless
    LOG = auto()  # of a build, a test or an edit: soon outdated
    IRREPLACEABLE = auto()  # a report, a fetched page, a skill, an answer, or the outcome of a side effect


_OF_ACT = {
    Does.READ: Nature.LOOK,
    Does.SEARCH: Nature.LOOK,
    Does.EDIT: Nature.LOG,
    Does.TODO: Nature.LOG,
    Does.STOP: Nature.LOG,
}


@per_exchange
def nature(exchange: Exchange) -> Nature:
    """What is not known to be repeatable is taken for irreplaceable: that mistake costs only tokens."""
    does, events = exchange.shape.does, file_events(exchange)
    if is_skill(exchange):
        return Nature.IRREPLACEABLE
    if does in (Does.READ, Does.EDIT) and not is_understood(exchange):
        return Nature.IRREPLACEABLE
    if does is Does.READ and any(isinstance(event, Seen) for event in events):
        return Nature.FILE
    if does is not Does.RUN:
        return _OF_ACT.get(does, Nature.IRREPLACEABLE)
    did = exchange.effects
    if did.only_looks:
        return Nature.FILE if did.read else Nature.LOOK
    return Nature.LOG if did.is_repeatable else Nature.IRREPLACEABLE


def is_skill(exchange: Exchange) -> bool:
    reads = (event for event in file_events(exchange) if isinstance(event, Seen))
    return exchange.shape.does is Does.SKILL or any(read.path.endswith("/SKILL.md") for read in reads)


def irreplaceable(transcript: Transcript, start: int, end: int) -> list[Exchange]:
    within = (each for each in exchanges(transcript, start) if start <= each.index < end)
    return [each for each in within if nature(each) is Nature.IRREPLACEABLE]
