"""Dates each message by the nearest timestamp that the client sent with it or before it.

"Yesterday" means nothing once a message is quoted away from its place, so quotes stand under a line with that
timestamp. The leading system messages date nothing: a clock there is renewed on every call, and is not part of the
history that a checkpoint is keyed on.
"""

from __future__ import annotations

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.text.control_tags import escape_control_tags
from onward.analysis.text.secrets import redact
from onward.analysis.text.timestamps import find_date_field, find_timestamp
from onward.history.memo import memoize
from onward.history.message import Message, PartKind, Role

DATE_LINE_PREFIX = "Dated:"
# The line above quotes from before the first timestamp, where they follow quotes that have one.
UNDATED_LINE = f"{DATE_LINE_PREFIX} unknown"
# A field with a date is the client's timestamp, and no pasted text, if most requests have one and at least this many.
MIN_STAMPED_REQUESTS = 3


@memoize
def own_timestamp(message: Message) -> str:
    """Return the timestamp in a system or user message, ready to be quoted, or "" if it has none."""
    if message.role in (Role.SYSTEM, Role.USER):
        for part in message.parts_of(PartKind.TEXT):
            if part.call_id is None and (timestamp := find_timestamp(part.text, message.role is Role.SYSTEM)):
                return escape_control_tags(redact(timestamp))
    return ""


@memoize
def _date_field(message: Message) -> str:
    fields = (find_date_field(part.text) for part in message.parts_of(PartKind.TEXT) if part.call_id is None)
    return escape_control_tags(redact(next(filter(None, fields), "")))


@memoize
def list_timestamps(analysis: AnalyzedHistory) -> list[str]:
    """Return the timestamp that dates each message, by the message's index. It is "" up to the first timestamp."""
    classified = list(zip(analysis.history.messages, analysis.provenance, strict=True))
    fields = [_date_field(message) for message, provenance in classified if provenance.is_request]
    stamped_count = sum(map(bool, fields))
    stamps_in_fields = stamped_count >= MIN_STAMPED_REQUESTS and 2 * stamped_count > len(fields)

    timestamps = []
    current = ""
    for message, provenance in classified:
        is_tool_output = provenance.outputs and not provenance.is_request
        if stamps_in_fields and provenance.is_request:
            current = _date_field(message) or current
        if not is_tool_output:
            current = own_timestamp(message) or current
        timestamps.append(current)
    return timestamps


class DateLines:
    """Writes the lines that date a sequence of quotes, one wherever the timestamp changes."""

    def __init__(self, analysis: AnalyzedHistory) -> None:
        self._timestamps = list_timestamps(analysis)
        self._current = ""

    def line_before(self, index: int, quote: str = "") -> str:
        """Return the line to put before the next quote, which is from `messages[index]`, or "" if it needs none."""
        timestamp = self._timestamps[index]
        if timestamp == self._current:
            return ""
        self._current = timestamp
        if not timestamp:
            return UNDATED_LINE
        if timestamp in quote:
            return ""
        return f"{DATE_LINE_PREFIX} {timestamp}"


class DateLineCosts:
    """Counts the tokens that `DateLines` will take, while quotes are being chosen in any order."""

    def __init__(self, analysis: AnalyzedHistory) -> None:
        self._timestamps = list_timestamps(analysis)
        self._count_tokens = analysis.count_tokens
        self._paid = {""}

    def cost(self, index: int, quote: str = "") -> int:
        """Return the further tokens that it takes to date a quote from `messages[index]`."""
        timestamp = self._timestamps[index]
        if timestamp in self._paid or timestamp in quote:
            return 0
        return self._count_tokens(f"{DATE_LINE_PREFIX} {timestamp}\n")

    def pay(self, index: int, quote: str = "") -> int:
        """Note that a quote has been chosen, and return its `cost`."""
        cost = self.cost(index, quote)
        self._paid.add(self._timestamps[index])
        return cost
