"""Where each text of a history comes from, which decides how much a match in it is worth.

Someone who searches the past mostly wants a reason or an outcome. The words that they use occur far more often in
files, and most of those have been changed or read again since.
"""

from __future__ import annotations

import re
from enum import Enum, auto

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import queries
from onward.analysis.tools.arguments import values_text
from onward.analysis.tools.exchanges import Exchange, exchanges, per_exchange
from onward.analysis.tools.files import base_name, paths_edited, paths_read, with_extension, words_in
from onward.analysis.tools.results import ResultKind, nature
from onward.history.message import PartKind, Role

BARE_CHARACTERS = 400  # arguments up to this size are told by their call's line; longer ones hold text of their own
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


@per_exchange
def _files_shown(call: Exchange) -> set[str]:
    """Return the base names of the files whose text is in a call or its result."""
    matched = _MATCH.findall(call.result.text) if nature(call) is ResultKind.LOOK else []
    return set(map(base_name, [*paths_read(call), *paths_edited(call), *matched]))


@per_exchange
def _files_at_risk(call: Exchange) -> set[str]:
    """Return the base names of the files that a call may have changed, because it names them and does not only look."""
    if nature(call) in (ResultKind.FILE, ResultKind.LOOK) or call.shape.kind in (
        ToolKind.TODO,
        ToolKind.PLAN,
        ToolKind.ASK,
    ):
        return set()
    return set(map(base_name, paths_edited(call))) or with_extension(words_in(values_text(call.call.arguments)))


class Sources:
    def __init__(self, transcript: AnalyzedHistory) -> None:
        # The transcript caches this object. A reference back would keep a released history until a full collection.
        self._history = transcript.history
        self._provenance = transcript.provenance
        self._exchanges: dict[tuple[int, int], Exchange] = {}  # by the message and part of its call, and of its result
        self._changes: dict[Exchange, int] = {}  # the next message that may have changed a file whose text it holds
        next_change: dict[str, int] = {}
        for exchange in reversed(exchanges(transcript)):
            if changed := _files_shown(exchange) & next_change.keys():
                self._changes[exchange] = min(next_change[name] for name in changed)
            next_change.update(dict.fromkeys(_files_at_risk(exchange), exchange.index))
            self._place(exchange)

    def _place(self, exchange: Exchange) -> None:
        history = self._history
        self._exchanges |= {(exchange.index, number): exchange for number in exchange.parts}
        for index in range(history.step_starts[exchange.step], exchange.index):
            for number, part in enumerate(history.messages[index].parts):
                if part.kind is PartKind.TOOL_CALL and part.call_id == exchange.call.id:
                    self._exchanges[index, number] = exchange

    def exchange(self, index: int, part: int) -> Exchange | None:
        return self._exchanges.get((index, part))

    def change_after(self, index: int, part: int | None) -> int | None:
        """Return the next message that may have changed a file whose text is in this part of a message, or in any."""
        parts = range(len(self._history.messages[index].parts)) if part is None else [part]
        held = (each for number in parts if (each := self.exchange(index, number)))
        return next((self._changes[each] for each in held if each in self._changes), None)

    def of(self, index: int, number: int) -> Source:
        message, said = self._history.messages[index], self._provenance[index]
        part, exchange = message.parts[number], self.exchange(index, number)
        is_call = part.kind is PartKind.TOOL_CALL
        if message.role is Role.ASSISTANT and not is_call:
            return Source.YOU
        if not is_call and number not in said.outputs:
            return Source.USER if said.words else Source.NOTICE
        if exchange is None:
            return Source.NOTHING if is_call else Source.OUTCOME
        does, is_look = exchange.shape.kind, nature(exchange) in (ResultKind.FILE, ResultKind.LOOK)
        is_receipt = does in (ToolKind.EDIT, ToolKind.TODO) and nature(exchange) is ResultKind.LOG and not is_call
        if queries(exchange) or (is_call and is_look) or (is_receipt and not exchange.result.failed):
            return Source.NOTHING
        if is_call and (exchange.shape.ends_turn or does is ToolKind.PLAN):
            return Source.YOU
        if is_call and does is not ToolKind.EDIT and len(part.text) <= BARE_CHARACTERS:
            return Source.CALL
        if is_call or is_look:
            return Source.OLD_FILE if exchange in self._changes else Source.FILE
        return Source.OUTCOME
