"""Finds where each text of a history comes from, which decides how much a match in that text is worth.

Someone who searches the past mostly wants a reason or an outcome. The words that they use occur far more often in
files, and most of those files have been changed or read again since.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from enum import Enum, auto
from operator import attrgetter

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import recall_queries
from onward.analysis.tools.arguments import join_values
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import base_name, names_with_extension, paths_edited, paths_read, possible_file_names
from onward.analysis.tools.results import READ_ONLY_KINDS, ResultKind, classify_result
from onward.history.memo import memoize
from onward.history.message import Part, PartKind, Role

# The tool call's one-line description tells all of arguments up to this size. Longer ones hold text of their own.
MAX_SHORT_ARGUMENTS_CHARACTERS = 400

_FILE_IN_SEARCH_HIT = re.compile(r"^([\w./-]{1,300}\.\w{1,8}):", re.M)
# A history's exchanges are in the order of both these keys.
_STEP = attrgetter("step")
_RESULT_INDEX = attrgetter("result_index")


class TextSource(Enum):
    """Where a text comes from.

    Attributes:
        ASSISTANT: The assistant said it.
        USER: The user said it.
        OUTCOME: It is the result of a command, a sub-agent or any other tool that does more than read.
        DOCUMENT: It is the text of an attached document or search result.
        TOOL_CALL: It is the short arguments of such a tool.
        FILE: It is a file's text, a search's output, or the text that a tool call wrote.
        REASONING: It is a summary of the model's reasoning.
        NOTICE: The harness said it.
        OUTDATED_FILE: It is like FILE, but the file may have changed since.
        NOISE: It is the arguments of a read or a search, an acknowledgement, a mere label, or an earlier recall.
    """

    ASSISTANT = auto()
    USER = auto()
    OUTCOME = auto()
    DOCUMENT = auto()
    TOOL_CALL = auto()
    FILE = auto()
    REASONING = auto()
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
    TextSource.DOCUMENT: 1.2,
    TextSource.TOOL_CALL: 1.0,
    TextSource.FILE: 0.8,
    TextSource.REASONING: 0.8,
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
        self._exchanges = list_exchanges(analysis)
        # For each file's name, the numbers of the exchanges that may have changed the file, in ascending order.
        self._changes_by_name: defaultdict[str, list[int]] = defaultdict(list)
        for number, exchange in enumerate(self._exchanges):
            for name in _names_possibly_changed(exchange):
                self._changes_by_name[name].append(number)

    def exchange_at(self, index: int, part_index: int) -> Exchange | None:
        """Return the exchange whose tool call or result a part is, if any."""
        part = self._history.messages[index].parts[part_index]
        step = bisect_right(self._history.step_starts, index) - 1
        start = bisect_left(self._exchanges, index, key=_RESULT_INDEX)
        end = bisect_right(self._exchanges, step, key=_STEP)
        for exchange in self._exchanges[start:end]:
            if exchange.result_index == index and part_index in exchange.result_parts:
                return exchange
            if part.kind is PartKind.TOOL_CALL and part.call_id == exchange.call.id:
                return exchange
        return None

    def next_change(self, index: int, part_index: int | None) -> int | None:
        """Return the index of the next message that may have changed a file whose text is in a part.

        With None for `part_index`, any part of the message counts.
        """
        for candidate in range(len(self._history.messages[index].parts)):
            exchange = self.exchange_at(index, candidate) if part_index in (None, candidate) else None
            change_index = self._find_next_change(exchange) if exchange else None
            if change_index is not None:
                return change_index
        return None

    def _find_next_change(self, exchange: Exchange) -> int | None:
        """Return the index of the next message that may have changed a file that an exchange shows."""
        number = self._exchanges.index(exchange, bisect_left(self._exchanges, exchange.step, key=_STEP))
        change_indices = []
        for name in _names_shown(exchange):
            changes = self._changes_by_name.get(name)
            if changes and changes[-1] > number:
                next_number = changes[bisect_right(changes, number)]
                change_indices.append(self._exchanges[next_number].result_index)
        return min(change_indices, default=None)

    def source_at(self, index: int, part_index: int) -> TextSource:
        """Return where a part's text comes from."""
        message = self._history.messages[index]
        part = message.parts[part_index]
        exchange = self.exchange_at(index, part_index)
        if part.kind is PartKind.TOOL_CALL:
            return self._tool_call_source(exchange, part) if exchange else TextSource.NOISE
        if part.label:
            return TextSource.DOCUMENT if part.is_document else TextSource.NOISE
        if part.is_reasoning_summary:
            return TextSource.REASONING
        if message.role is Role.ASSISTANT and not part.is_hosted:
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
        return TextSource.FILE if self._find_next_change(exchange) is None else TextSource.OUTDATED_FILE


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
