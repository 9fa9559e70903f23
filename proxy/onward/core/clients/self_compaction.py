"""Restores the user's messages after a client has compacted its history by itself.

The client's summary takes the place of what the user said, including any standing rules. Onward quotes the dropped
messages at the start of the new history's first user message, in the same way on every call, and from then on treats
them like any other words of the user's. Only a client that names its session can be followed across a compaction.

The quotation is held as a `Summary`, since it too is text that belongs to a prefix of a history.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from onward.adapters.request import Request
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.history import classify_opening
from onward.compaction.checkpoint import Summary, find_longest_match
from onward.compaction.context import UNLIMITED
from onward.compaction.handoff.quotes import quote_dropped_messages
from onward.core.call import Call, CompactionSettings
from onward.history.history import History
from onward.history.message import Part, PartKind, Role
from onward.history.tokens import UsageSample
from onward.history.volatile import VolatileMessage

RESTORED_TEXT_HEADING = (
    "What I said before this conversation was summarised, oldest first. The rules in it still hold.\n"
)
# About a hundred ordinary messages.
MAX_RESTORED_TOKENS = 4000
# The restored text takes at most one part in this many of a configured window.
WINDOW_DIVISOR = 8
# No known agent compacts a smaller prompt by itself, so a person must have asked for it.
MIN_THRESHOLD_TOKENS = 24_000
# How many earlier quotations are kept, since a rewind may go back to the history that one of them opened.
MAX_KEPT_TEXTS = 8

# The heading, and what `list_user_messages` writes around the messages.
_RESTORED_FRAME = re.compile(rf"(?m){re.escape(RESTORED_TEXT_HEADING)}|^\[\d+\] |^\(\d+ more did not fit\.\)$")


@dataclass(slots=True)
class _PreviousCall:
    """The main thread's previous call.

    Attributes:
        sent: The history as the client sent it.
        restored: The history with any restored text.
        volatile: The messages that were set aside from `restored`.
        was_summary_requested: The agent has asked for a summary of its own since that call.
    """

    sent: History
    restored: AnalyzedHistory
    volatile: Sequence[VolatileMessage]
    was_summary_requested: bool = False


class UserTextRestorer:
    """Follows one session's main thread, and keeps what the user said across the client's compactions."""

    def __init__(self, settings: CompactionSettings) -> None:
        window = settings.max_context or settings.context_window or UNLIMITED
        self._max_tokens = min(MAX_RESTORED_TOKENS, window // WINDOW_DIVISOR)
        self._texts: list[Summary] = []
        self._previous: _PreviousCall | None = None

    def observe_compaction(self, call: Call) -> bool:
        """Return whether the client has replaced its history since its previous call."""
        previous = self._previous
        if previous is None:
            return False
        if call.thread.is_compaction:
            previous.was_summary_requested = True
        if not call.thread.is_main:
            return False
        length = min(_length_through_summary(call), len(previous.sent))
        if previous.sent.begins_with(length, call.history.prefix_hashes[length]):
            return False
        return previous.was_summary_requested or _opens_with_summary(call)

    def find_threshold(self, call: Call, samples: Sequence[UsageSample]) -> int | None:
        """Return the size of the last prompt before a compaction, unless a person may have asked for the compaction.

        After a compaction that a person asked for, that person speaks next. An agent that compacted by itself goes on.
        """
        previous = self._previous
        classified = zip(call.history.messages, _analyze(call).provenance, strict=True)
        last_message = [provenance for message, provenance in classified if message.role is not Role.SYSTEM][-1]
        if last_message.is_request or previous is None:
            return None
        of_model = (sample for sample in samples if sample.model == call.model)
        latest = find_longest_match(of_model, previous.restored.history)
        if latest and latest.reported >= MIN_THRESHOLD_TOKENS:
            return latest.reported
        return None

    def find_text(self, call: Call, stored: Summary | None) -> Summary | None:
        """Return the quotation that belongs in front of the call's history, considering the `stored` quotation too."""
        if stored:
            self.add_text(stored)
        return find_longest_match(self._texts, call.history)

    def add_text(self, text: Summary) -> None:
        """Keep a quotation for later calls."""
        if text not in self._texts:
            self._texts = [*self._texts, text][-MAX_KEPT_TEXTS:]

    def quote_dropped_text(self, call: Call) -> Summary | None:
        """Return the user's messages that the previous call had and this call lacks. This reads both histories."""
        previous = self._previous
        if previous is None:
            return None
        text = quote_dropped_messages(_without_placeholders(previous), _analyze(call), self._max_tokens)
        if not text:
            return None
        length = _length_through_summary(call)
        return Summary(length, call.history.prefix_hashes[length], text)

    def remember(self, sent: History, call: Call) -> None:
        """Remember a call of the main thread. `sent` is its history before any text was restored."""
        if call.continues_main_thread:
            self._previous = _PreviousCall(sent, _analyze(call), call.request.volatile if call.request else ())

    def release_memory(self) -> None:
        """Drop the previous call's history."""
        self._previous = None


def insert_restored_text(request: Request, restored: Summary) -> bytes | None:
    """Return the request's body with the quotation at the start of its first user message, or None if it has none."""
    history = request.history
    user_indices = (
        index for index, message in enumerate(history.messages) if message.role is Role.USER and message.text
    )
    first_index = next(user_indices, None)
    if first_index is None:
        return None
    return request.build_body_with_prefix(first_index, f"{RESTORED_TEXT_HEADING}{restored.text}\n\n")


def is_restored_text(part: Part) -> bool:
    """Return whether `insert_restored_text` wrote a part. A recorded history keeps no other trace of that."""
    return part.call_id is None and part.text.startswith(RESTORED_TEXT_HEADING)


def split_restored_text(text: str) -> list[str]:
    """Return the user's separate messages in a text that may hold restored messages, without Onward's words.

    The client's next compaction quotes a restored text whole, so one list may be nested in another.
    """
    if RESTORED_TEXT_HEADING not in text:
        return [text]
    return [message.strip() for message in _RESTORED_FRAME.split(text) if message.strip()]


def _without_placeholders(previous: _PreviousCall) -> AnalyzedHistory:
    """Return the previous history with the user's own message wherever a placeholder stood for it."""
    analysis = previous.restored
    renewed = {found.index: found.message for found in previous.volatile if found.has_placeholder}
    if not renewed:
        return analysis
    messages = [renewed.get(index, message) for index, message in enumerate(analysis.history.messages)]
    history = History().extended(0, [*analysis.history.system_messages, *messages])
    return AnalyzedHistory(history, analysis.profile, analysis.count_tokens)


def _analyze(call: Call) -> AnalyzedHistory:
    return AnalyzedHistory(call.history, call.profile, call.count_tokens)


def _length_through_summary(call: Call) -> int:
    """Return how many messages it takes to include the client's summary.

    If none is marked, it may be the first reply.
    """
    history = call.history
    for length, provenance in enumerate(classify_opening(history, call.profile), 1):
        if provenance.summary:
            return length
    if history.step_starts:
        return history.step_starts[0] + 1
    return len(history)


def _opens_with_summary(call: Call) -> bool:
    """Return whether the history opens with a summary that the provider or the client wrote."""
    history = call.history
    if any(history.messages[index].parts_of(PartKind.RESET) for index in history.pinned_indices):
        return True
    return any(provenance.summary for provenance in classify_opening(history, call.profile))
