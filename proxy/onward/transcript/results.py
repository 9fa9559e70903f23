"""What kind of thing a tool's result is, which decides how readily it may leave the view."""

from __future__ import annotations

from enum import Enum, auto

from onward.agents.tools import Does
from onward.transcript.commands import CommandKind
from onward.transcript.exchanges import Exchange, exchanges, per_exchange
from onward.transcript.files import is_file_tool, paths_read
from onward.transcript.transcript import Transcript


class Nature(Enum):
    FILE = auto()  # the text of files
    LOOK = auto()  # a search or a listing: asking again is harmless
    LOG = auto()  # of a build, a test or an edit: soon outdated
    IRREPLACEABLE = auto()  # a report, a fetched page, a skill, an answer, or the outcome of a side effect


_OF_ACT = {
    Does.READ: Nature.FILE,
    Does.SEARCH: Nature.LOOK,
    Does.EDIT: Nature.LOG,
    Does.TODO: Nature.LOG,
    Does.STOP: Nature.LOG,
}
_OF_COMMAND = {
    CommandKind.READ: Nature.FILE,
    CommandKind.SEARCH: Nature.LOOK,
    CommandKind.CHECK: Nature.LOG,
    CommandKind.OTHER: Nature.IRREPLACEABLE,
}


@per_exchange
def nature(exchange: Exchange) -> Nature:
    """What is not known to be repeatable is taken for irreplaceable: that mistake costs only tokens."""
    does = exchange.shape.does
    if is_skill(exchange) or (does in (Does.READ, Does.EDIT) and not is_file_tool(exchange)):
        return Nature.IRREPLACEABLE
    if does is Does.RUN:
        return _OF_COMMAND[exchange.command_kind]
    return _OF_ACT.get(does, Nature.IRREPLACEABLE)


def is_skill(exchange: Exchange) -> bool:
    return exchange.shape.does is Does.SKILL or any(path.endswith("/SKILL.md") for path in paths_read(exchange))


def irreplaceable(transcript: Transcript, start: int, end: int) -> list[Exchange]:
    within = (each for each in exchanges(transcript, start) if start <= each.index < end)
    return [each for each in within if nature(each) is Nature.IRREPLACEABLE]
