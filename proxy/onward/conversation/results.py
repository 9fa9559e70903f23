"""What kind of thing a tool's result is, which decides how readily it may leave the view."""

from __future__ import annotations

from enum import Enum, auto

from onward.agents.tools import Does
from onward.conversation.exchanges import Exchange, per_exchange
from onward.conversation.file_events import Seen, file_events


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
    if any(isinstance(event, Seen) and event.path.endswith("/SKILL.md") for event in events):
        return Nature.IRREPLACEABLE
    if does is not Does.RUN:
        return Nature.FILE if does is Does.READ and events else _OF_ACT.get(does, Nature.IRREPLACEABLE)
    did = exchange.effects
    if did.only_looks:
        return Nature.FILE if did.read else Nature.LOOK
    return Nature.LOG if did.is_repeatable else Nature.IRREPLACEABLE
