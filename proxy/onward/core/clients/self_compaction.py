"""When a client compacts its history itself, its summary takes the place of the user's words. This puts them back.

They go at the start of the new history's first user message, the same on every call, and from there on are the
user's words like any others. Only a client that names its session can be followed across a compaction.
"""

from __future__ import annotations

from dataclasses import dataclass

from onward.adapters.request import Request
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.history import classify_opening
from onward.compaction.checkpoint import Summary, find_longest_match
from onward.compaction.handoff import quotes
from onward.core.call import Call, CompactionSettings
from onward.core.tokens.calibration import Counts
from onward.history.history import History
from onward.history.message import PartKind, Role
from onward.json_codec import decode_lossless, encode_json

CARRIED = "What I said before this conversation was summarised, oldest first. The rules in it still hold.\n{}\n\n"
CARRIED_TOKENS = 4000  # a hundred ordinary messages, and an eighth of the smallest window that these agents run in
LEAST_THRESHOLD = 24_000  # tokens; no agent of ours compacts so early
MOST_KEPT = 8  # earlier openings, to which a rewind may go back


@dataclass(slots=True)
class _Last:
    """The last call of the main thread."""

    sent: History  # as the client sent it
    read: AnalyzedHistory  # with any words that were put back
    asked_for_summary: bool = False  # since then


class Carrier:
    def __init__(self, rules: CompactionSettings) -> None:
        self._tokens = min(CARRIED_TOKENS, (rules.max_context or rules.context_window or 1 << 30) // 8)
        self._words: list[Summary] = []
        self._last: _Last | None = None

    def has_compacted(self, call: Call) -> bool:
        """Whether the client has replaced its history since its last call."""
        if (last := self._last) is None:
            return False
        last.asked_for_summary |= call.thread.is_compaction
        same = min(_through_summary(call), len(last.sent))
        is_new = call.thread.is_main and not last.sent.begins_with(same, call.history.prefix_hashes[same])
        return is_new and (last.asked_for_summary or _opens_with_summary(call))

    def threshold(self, call: Call, counts: Counts) -> int | None:
        """After `has_compacted`: the last prompt before it, unless a person may have asked for the compaction.

        One who does is the next to speak, while an agent that compacts by itself goes straight on.
        """
        said = zip(
            call.history.messages,
            AnalyzedHistory(call.history, call.profile, call.count_tokens).provenance,
            strict=True,
        )
        last = [each for message, each in said if message.role is not Role.SYSTEM][-1]
        if last.is_request or self._last is None:
            return None
        before = find_longest_match(
            (each for each in counts.baselines if each.model == call.model), self._last.read.history
        )
        return before.reported if before and before.reported >= LEAST_THRESHOLD else None

    def words(self, call: Call, stored: Summary | None) -> Summary | None:
        """Those that belong before this history."""
        if stored and stored not in self._words:
            self._words = [*self._words, stored][-MOST_KEPT:]
        return find_longest_match(self._words, call.history)

    def rescue(self, call: Call) -> Summary | None:
        """The words that the client has just dropped."""
        now, length = AnalyzedHistory(call.history, call.profile, call.count_tokens), _through_summary(call)
        lost = quotes.quote_dropped_messages(self._last.read, now, self._tokens) if self._last else ""
        return self.words(call, Summary(length, call.history.prefix_hashes[length], lost)) if lost else None

    def remember(self, sent: History, call: Call) -> None:
        if call.thread.is_main and not call.is_token_count:
            self._last = _Last(sent, AnalyzedHistory(call.history, call.profile, call.count_tokens))

    def release(self) -> None:
        self._last = None


def _through_summary(call: Call) -> int:
    """How many messages it takes to know a history by its summary. Where none is marked, it may be the first reply."""
    history, opening = call.history, classify_opening(call.history, call.profile)
    marked = (length for length, each in enumerate(opening, 1) if each.summary)
    return next(marked, history.step_starts[0] + 1 if history.step_starts else len(history))


def _opens_with_summary(call: Call) -> bool:
    history = call.history
    by_provider = any(history.messages[index].parts_of(PartKind.RESET) for index in history.pinned_indices)
    return by_provider or any(each.summary for each in classify_opening(history, call.profile))


def opened_with(request: Request, words: Summary) -> bytes | None:
    history, envelope, dialect = request.history, request.envelope, request.adapter
    first = next((index for index, each in enumerate(history.messages) if each.role is Role.USER and each.text), None)
    if first is None:
        return None
    at, end = len(history.system_messages) + first, len(envelope.starts)
    item = decode_lossless(envelope.raw_message(at))
    item = dialect.with_blocks(item, [dialect.text_block(CARRIED.format(words.text)), *dialect.content_blocks(item)])
    before, after = (
        [envelope.message_span(0, at)] if at else [],
        [envelope.message_span(at + 1, end)] if at + 1 < end else [],
    )
    return request.build_body([*before, encode_json(item), *after], {})
