"""Finds where each text of a history comes from, which decides how much a match in that text is worth.

Someone who searches the past mostly wants a reason or an outcome. The words that they use occur far more often in
files, and most of those files have been changed or read again since.
"""

from __future__ import annotations

import re
from enum import Enum, auto

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import recall_queries
from onward.analysis.tools.arguments import join_values
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import base_name, names_with_extension, paths_edited, paths_read, possible_file_names
from onward.analysis.tools.results import READ_ONLY_KINDS, ResultKind, classify_result
from onward.history.memo import memoize
from onward.history.message import Part, PartKind, Role
from onward.history.pairing import PartPosition

# The tool call's one-line description tells all of arguments up to this size. Longer ones hold text of their own.
MAX_SHORT_ARGUMENTS_CHARACTERS = 400

_FILE_IN_SEARCH_HIT = re.compile(r"^([\w./-]{1,300}\.\w{1,8}):", re.M)


class TextSource(Enum):
    """Where a text comes from.

    Attributes:
        ASSISTANT: The assistant said it.
        USER: The user said it.
        OUTCOME: It is the result of a command, a sub-agent or any other tool that does more than read.
        TOOL_CALL: It is the short arguments of such a tool.
        FILE: It is a file's text, a search's output, or the text that a tool call wrote.
        NOTICE: The harness said it.
        OUTDATED_FILE: It is like FILE, but the file may have changed since.
        NOISE: It is the arguments of a read or a search, an acknowledgement, or an earlier recall.
    """

    ASSISTANT = auto()
    USER = auto()
    OUTCOME = auto()
    TOOL_CALL = auto()
    FILE = auto()
    NOTICE = auto()
    OUTDATED_FILE = auto()
    NOISE = auto()

    @property
    def weight(self) -> float:
        """The factor on a passage's score. It takes a much closer match to make up for a lower weight."""
        return _WEIGHTS[self]


_WEIGHTS = {
    TextSource.ASSISTANT: 1.5,
    TextSource.USER: 1.5,
    TextSource.OUTCOME: 1.2,
    TextSource.TOOL_CALL: 1.0,
    TextSource.FILE: 0.8,
    TextSource.NOTICE: 0.6,
    TextSource.OUTDATED_FILE: 0.4,
    TextSource.NOISE: 0.0,
}


class SourceMap:
    """Tells the source of each part of a history, and the exchange that the part belongs to. Use `map_sources`."""

    def __init__(self, analysis: AnalyzedHistory) -> None:
        # `analysis` caches this object. A reference back would keep a released history alive until a full collection.
        self._history = analysis.history
        self._provenance = analysis.provenance
        # Each exchange is listed under the positions of its tool call and of its result's texts.
        self._exchanges: dict[PartPosition, Exchange] = {}
        # For an exchange that shows a file, the index of the next message that may have changed that file.
        self._next_changes: dict[Exchange, int] = {}

        next_change_by_name: dict[str, int] = {}
        for exchange in reversed(list_exchanges(analysis)):
            if changed_names := _names_shown(exchange) & next_change_by_name.keys():
                self._next_changes[exchange] = min(next_change_by_name[name] for name in changed_names)
            next_change_by_name.update(dict.fromkeys(_names_possibly_changed(exchange), exchange.result_index))
            self._register_positions(exchange)

    def _register_positions(self, exchange: Exchange) -> None:
        for part_index in exchange.result_parts:
            self._exchanges[exchange.result_index, part_index] = exchange
        for index in range(self._history.step_starts[exchange.step], exchange.result_index):
            for part_index, part in enumerate(self._history.messages[index].parts):
                if part.kind is PartKind.TOOL_CALL and part.call_id == exchange.call.id:
                    self._exchanges[index, part_index] = exchange

    def exchange_at(self, index: int, part_index: int) -> Exchange | None:
        """Return the exchange whose tool call or result a part is, if any."""
        return self._exchanges.get((index, part_index))

    def next_change(self, index: int, part_index: int | None) -> int | None:
        """Return the index of the next message that may have changed a file whose text is in a part.

        With None for `part_index`, any part of the message counts.
        """
        for candidate in range(len(self._history.messages[index].parts)):
            exchange = self.exchange_at(index, candidate)
            if part_index in (None, candidate) and exchange in self._next_changes:
                return self._next_changes[exchange]
        return None

    def source_at(self, index: int, part_index: int) -> TextSource:
        """Return where a part's text comes from."""
        message = self._history.messages[index]
        part = message.parts[part_index]
        exchange = self.exchange_at(index, part_index)
        if part.kind is PartKind.TOOL_CALL:
            return self._tool_call_source(exchange, part) if exchange else TextSource.NOISE
        if message.role is Role.ASSISTANT:
            return TextSource.ASSISTANT
        provenance = self._provenance[index]
        if part_index not in provenance.outputs:
            return TextSource.USER if provenance.user_text else TextSource.NOTICE
        return self._result_source(exchange) if exchange else TextSource.OUTCOME

    def _tool_call_source(self, exchange: Exchange, part: Part) -> TextSource:
        if recall_queries(exchange) or classify_result(exchange) in READ_ONLY_KINDS:
            return TextSource.NOISE
        if exchange.spec.ends_turn or exchange.spec.kind is ToolKind.PLAN:
            return TextSource.ASSISTANT
        if exchange.spec.kind is not ToolKind.EDIT and len(part.text) <= MAX_SHORT_ARGUMENTS_CHARACTERS:
            return TextSource.TOOL_CALL
        return self._file_source(exchange)

    def _result_source(self, exchange: Exchange) -> TextSource:
        result_kind = classify_result(exchange)
        is_acknowledgement = exchange.spec.kind in (ToolKind.EDIT, ToolKind.TODO) and result_kind is ResultKind.LOG
        if recall_queries(exchange) or (is_acknowledgement and not exchange.result.failed):
            return TextSource.NOISE
        if result_kind in READ_ONLY_KINDS:
            return self._file_source(exchange)
        return TextSource.OUTCOME

    def _file_source(self, exchange: Exchange) -> TextSource:
        return TextSource.OUTDATED_FILE if exchange in self._next_changes else TextSource.FILE


@memoize
def map_sources(analysis: AnalyzedHistory) -> SourceMap:
    """Return the source map of a history, which is built on first use."""
    return SourceMap(analysis)


@memoize
def _names_shown(exchange: Exchange) -> set[str]:
    """Return the base names of the files whose text is in a tool call or its result."""
    paths = [*paths_read(exchange), *paths_edited(exchange)]
    if classify_result(exchange) is ResultKind.SEARCH:
        paths += _FILE_IN_SEARCH_HIT.findall(exchange.result.text)
    return set(map(base_name, paths))


@memoize
def _names_possibly_changed(exchange: Exchange) -> set[str]:
    """Return the base names of the files that a tool call may have changed: it names them, and does more than read."""
    if classify_result(exchange) in READ_ONLY_KINDS:
        return set()
    if exchange.spec.kind in (ToolKind.TODO, ToolKind.PLAN, ToolKind.ASK):
        return set()
    if paths := paths_edited(exchange):
        return set(map(base_name, paths))
    return names_with_extension(possible_file_names(join_values(exchange.call.arguments)))
