"""Where each text of a history comes from, which decides how much a match in it is worth.

Someone who searches the past mostly wants a reason or an outcome. The words that they use occur far more often in
files, and most of those have been changed or read again since.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum, auto

from onward.agents.tools import Does
from onward.transcript.doubt import disturbances
from onward.transcript.exchanges import Exchange, per_exchange
from onward.transcript.file_events import Doubted, Replaced, Seen, Written, file_events, has_failed_to_edit
from onward.transcript.message import Kind, Role
from onward.transcript.paths import Segments, may_be_same, segments
from onward.transcript.results import Nature, nature
from onward.transcript.transcript import Transcript
from onward.transcript.way_back import queries

BARE_CHARACTERS = 400  # arguments up to this size are told by their call's line; longer ones hold text of their own
MOST_NAMESAKES = 20  # changed files of one name that a read is compared with: the nearest
_MATCH = re.compile(r"^([\w./-]{1,300}\.\w{1,8}):", re.M)


class Source(Enum):
    YOU = auto()
    USER = auto()
    OUTCOME = auto()  # of a command, a sub-agent or any tool that does more than look
    CALL = auto()  # the short arguments of one of those
    FILE = auto()  # or a search, or the text that a call wrote
    NOTICE = auto()
    OLD_FILE = auto()  # changed since
    NOTHING = auto()  # the arguments of a look, an acknowledgement, an earlier search of the past

    @property
    def worth(self) -> float:
        """A factor on a passage's score. It takes a much closer match to make up for a step down."""
        return _WORTH[self]


_WORTH = dict(zip(Source, (1.5, 1.5, 1.2, 1.0, 0.8, 0.6, 0.4, 0.0), strict=True))


@dataclass(frozen=True, slots=True)
class Change:
    index: int
    is_certain: bool


@per_exchange
def _matched_in(search: Exchange) -> list[str]:
    """The files whose lines a search shows."""
    if nature(search) is not Nature.LOOK:
        return []
    return list(dict.fromkeys(_MATCH.findall(search.result.text)))[:MOST_NAMESAKES]


class Sources:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._exchanges: dict[tuple[int, int], Exchange] = {}  # by the message and part of its call, and of its result
        self._changes: dict[Exchange, Change] = {}  # the next to a file whose text it holds
        later: dict[str, dict[Segments, Change]] = {}  # by the last name of a path, nearest last

        def note(names: Segments, change: Change) -> None:
            namesakes = later.setdefault(names[-1], {})
            namesakes.pop(names, None)
            namesakes[names] = change
            if len(namesakes) > MOST_NAMESAKES:
                del namesakes[next(iter(namesakes))]

        for index, exchange, disturbance in reversed(transcript.once(disturbances)):
            events = file_events(exchange) if exchange else []
            shown = [each.path for each in events if isinstance(each, Seen | Written | Replaced)]
            for names in map(segments, shown or (_matched_in(exchange) if exchange else [])):
                changes = [change for path, change in later.get(names[-1], {}).items() if may_be_same(path, names)]
                if exchange and changes:
                    self._changes[exchange] = changes[-1]
            for names in (names for paths in disturbance.ends.values() for names in paths) if disturbance else ():
                note(names, Change(index, is_certain=False))
            for event in (event for event in events if not isinstance(event, Seen)):
                note(segments(event.path), Change(index, is_certain=not isinstance(event, Doubted)))
            if exchange:
                self._place(exchange)

    def _place(self, exchange: Exchange) -> None:
        history = self._transcript.history
        self._exchanges |= {(exchange.index, number): exchange for number in exchange.parts}
        for index in range(history.cuts[exchange.step], exchange.index):
            for number, part in enumerate(history.messages[index].parts):
                if part.kind is Kind.CALL and part.call_id == exchange.call.id:
                    self._exchanges[index, number] = exchange

    def exchange(self, index: int, part: int) -> Exchange | None:
        return self._exchanges.get((index, part))

    def change_after(self, index: int, part: int | None) -> Change | None:
        """To a file whose text is in this part of a message, or in any."""
        parts = range(len(self._transcript.history.messages[index].parts)) if part is None else [part]
        held = (each for number in parts if (each := self.exchange(index, number)))
        return next((self._changes[each] for each in held if each in self._changes), None)

    def of(self, index: int, number: int) -> Source:
        message, said = self._transcript.history.messages[index], self._transcript.provenance[index]
        part, exchange = message.parts[number], self.exchange(index, number)
        is_call = part.kind is Kind.CALL
        if message.role is Role.ASSISTANT and not is_call:
            return Source.YOU
        if not is_call and number not in said.outputs:
            return Source.USER if said.words else Source.NOTICE
        if exchange is None:
            return Source.NOTHING if is_call else Source.OUTCOME
        does, is_look = exchange.shape.does, nature(exchange) in (Nature.FILE, Nature.LOOK)
        is_receipt = does in (Does.EDIT, Does.TODO) and nature(exchange) is Nature.LOG and not is_call
        if queries(exchange) or (is_call and is_look) or (is_receipt and not has_failed_to_edit(exchange.result)):
            return Source.NOTHING
        if is_call and (exchange.shape.ends_turn or does is Does.PLAN):
            return Source.YOU
        if is_call and does is not Does.EDIT and len(part.text) <= BARE_CHARACTERS:
            return Source.CALL
        if is_call or is_look:
            return Source.OLD_FILE if exchange in self._changes else Source.FILE
        return Source.OUTCOME
