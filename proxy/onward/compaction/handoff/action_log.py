"""Builds the *action log*: a handoff's list of what was said and done, in order, within a number of tokens.

    Dated: [2024-05-03 14:02]
    User: The login test is flaky.
      … @3 to @9
    You: The fixture shares one clock between tests.
      @13 Bash git commit -am "Isolate the clock" -> 1 file changed

Candidates (see `log_candidates`) are taken greedily by priority: their weight for their size, fading slowly with age.
So a log that is short of space first loses runs of reads and "Let me check", and keeps replies, lists and side effects
longest. The text that the model sees calls the log a "record".
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from itertools import groupby, pairwise

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.dating import DateLineCosts, DateLines
from onward.analysis.provenance.model import Authorship
from onward.analysis.recall_channel import find_recall_channel, usable_reference
from onward.analysis.text.truncation import join_nonempty
from onward.compaction.handoff.log_candidates import (
    CALL_LINE_TOKENS,
    ESCAPED_ENTRY_PREFIX,
    GAP_LINE,
    GIST_TOKENS,
    MINOR_WEIGHT,
    CandidateFinder,
    EntryKey,
    EntryKind,
    LogCandidate,
    LogEntry,
    escape_entry_prefixes,
)
from onward.compaction.handoff.quotes import Quote, UserQuotes
from onward.compaction.handoff.relevance import recency_weight
from onward.history.message import Role

# A candidate that no summary covers has this many times the priority.
UNSUMMARISED_FACTOR = 2
# Each entry is charged this for its line break and for its share of the lines that mark gaps.
ENTRY_OVERHEAD_TOKENS = 5
# No entry is written to a tighter limit than this, since less would say nothing.
MIN_ENTRY_TOKENS = GIST_TOKENS // 2
# An entry that was written but did not fit is charged this, so that the search for one that fits soon ends.
FAILED_ATTEMPT_TOKENS = CALL_LINE_TOKENS // 4
# The share of the log that any one entry may take.
MAX_ENTRY_SHARE = 0.4
# The share of the log for minor entries. More of them would only take space from the file excerpts.
MAX_MINOR_SHARE = 0.2
# This is the last thirty reads and searches. Earlier ones tell little that their files do not.
MAX_MINOR_TOKENS = 900
# A model that makes this many edits, checks and other actions without a word is keeping its reasons to itself.
MAX_ACTIONS_PER_EXPLANATION = 10

ESCAPING_NOTE = "Onward has put `> ` before lines of a text that could pass for entries of this record."
MISSING_OUTCOME_NOTE = "Where a call has neither `->` nor quoted output, its result is left out of this record."

_CALL_WITHOUT_OUTCOME = re.compile(r"  (?:@\d+|Call:) (?:(?! -> ).)*")


@dataclass(frozen=True, slots=True)
class ActionLog:
    """The entries for what the assistant said and did. The user's messages are added when the log is rendered.

    Attributes:
        entries: Every entry. One that did not fit has only its key.
        is_complete: Whether the log holds all that matters of the messages that no summary covers.
        gives_reasons: Whether, in those messages, the model said enough for the log to tell why it acted.
    """

    entries: Sequence[LogEntry]
    is_complete: bool
    gives_reasons: bool


EMPTY_ACTION_LOG = ActionLog((), is_complete=False, gives_reasons=False)


class _Quota(IntEnum):
    TOTAL = auto()
    TOOL_CALLS = auto()
    ASSISTANT_TEXT = auto()
    MINOR = auto()


class _LogWriter:
    """Takes candidates while they fit. Each sort of entry has a quota of its own, so that none crowds out another."""

    def __init__(
        self,
        analysis: AnalyzedHistory,
        candidates: list[LogCandidate],
        max_tokens: int,
        max_call_tokens: int,
        date_costs: DateLineCosts,
    ) -> None:
        self._count_tokens = analysis.count_tokens
        self._date_costs = date_costs
        self._entries = {candidate.key: LogEntry(candidate.key) for candidate in candidates}
        self._entry_tokens: Counter[EntryKey] = Counter()

        call_count = sum(key.kind is EntryKind.TOOL_CALL for key in _significant_keys(candidates))
        reserved_for_calls = min(call_count * CALL_LINE_TOKENS, min(max_call_tokens, max_tokens) // 2)
        self._remaining = {
            _Quota.TOTAL: max_tokens,
            _Quota.TOOL_CALLS: max_call_tokens,
            _Quota.ASSISTANT_TEXT: max_tokens - reserved_for_calls,
            _Quota.MINOR: min(int(MAX_MINOR_SHARE * max_tokens), MAX_MINOR_TOKENS),
        }

    def entries(self) -> list[LogEntry]:
        return list(self._entries.values())

    def merge_quotas(self) -> None:
        """Let any sort of entry use all the tokens that are left."""
        self._remaining = dict.fromkeys(self._remaining, self._remaining[_Quota.TOTAL])

    def take(self, candidate: LogCandidate) -> bool:
        """Write a candidate's entry, or a fuller version of it, if that fits. Return whether the log now shows it."""
        key = candidate.key
        # In a long history the log is full before most candidates have their turn.
        if key not in self._entry_tokens and not _is_worth_starting(candidate, self._remaining[_Quota.TOTAL]):
            return False
        quotas = _quotas_for(candidate)
        available = min(self._remaining[quota] for quota in quotas)
        if self._is_worth_trying(candidate, available):
            paid = self._entry_tokens[key]
            max_tokens = max(paid + available - CALL_LINE_TOKENS, MIN_ENTRY_TOKENS)
            entry = candidate.write(min(candidate.max_tokens, max_tokens))
            cost = self._count_tokens(entry.text) + ENTRY_OVERHEAD_TOKENS - paid
            if cost + self._date_costs.cost(key.message_index) > available:
                self._charge(quotas, FAILED_ATTEMPT_TOKENS)
            elif cost > 0:
                self._entries[key] = entry
                self._entry_tokens[key] += cost
                self._charge(quotas, cost + self._date_costs.pay(key.message_index))
        if candidate.must_be_whole:
            return self._entries[key].is_whole
        return self._entry_tokens[key] > 0

    def _is_worth_trying(self, candidate: LogCandidate, available: int) -> bool:
        paid = self._entry_tokens[candidate.key]
        if not paid:
            return _is_worth_starting(candidate, available)
        can_grow = candidate.max_tokens > paid and not self._entries[candidate.key].is_whole
        return can_grow and available >= min(candidate.expected_tokens, MIN_ENTRY_TOKENS)

    def _charge(self, quotas: list[_Quota], tokens: int) -> None:
        for quota in quotas:
            self._remaining[quota] -= tokens


def _is_worth_starting(candidate: LogCandidate, available: int) -> bool:
    """Return whether to try a new entry. Its expected size is rough, so half of that being available is enough."""
    return available >= min(candidate.expected_tokens, MIN_ENTRY_TOKENS) // 2


def _quotas_for(candidate: LogCandidate) -> list[_Quota]:
    is_tool_call = candidate.key.kind is EntryKind.TOOL_CALL
    quotas = [_Quota.TOTAL, _Quota.TOOL_CALLS if is_tool_call else _Quota.ASSISTANT_TEXT]
    if candidate.weight <= MINOR_WEIGHT:
        quotas.append(_Quota.MINOR)
    return quotas


def _significant_keys(candidates: list[LogCandidate]) -> set[EntryKey]:
    return {candidate.key for candidate in candidates if candidate.weight > MINOR_WEIGHT}


def build_action_log(
    analysis: AnalyzedHistory,
    cut: int,
    summarised_count: int,
    max_tokens: int,
    max_call_tokens: int,
    quoted_elsewhere: Collection[int],
    date_costs: DateLineCosts,
) -> ActionLog:
    """Choose the entries for `messages[:cut]`.

    Args:
        analysis: The history.
        cut: The index at which the tail starts.
        summarised_count: The number of messages that the handoff's summary covers.
        max_tokens: The limit on all entries together.
        max_call_tokens: The limit on the entries for tool calls and their results.
        quoted_elsewhere: The indices of the replies that another section of the handoff quotes.
        date_costs: Knows which timestamps the user's messages have paid for already.
    """
    max_entry_tokens = int(MAX_ENTRY_SHARE * max_tokens)
    candidates = list(
        CandidateFinder(analysis, cut, summarised_count, max_tokens, max_entry_tokens, quoted_elsewhere).find()
    )
    step_count = len(analysis.history.step_starts)

    def is_unsummarised(key: EntryKey) -> bool:
        return key.message_index >= summarised_count

    def priority(candidate: LogCandidate) -> float:
        factor = UNSUMMARISED_FACTOR if is_unsummarised(candidate.key) else 1
        size = max(candidate.expected_tokens, CALL_LINE_TOKENS)
        weight = factor * candidate.weight * candidate.information
        return weight * math.sqrt(recency_weight(step_count - candidate.step) / size)

    writer = _LogWriter(analysis, candidates, max_tokens, max_call_tokens, date_costs)
    losses = []
    for candidate in sorted(candidates, key=priority, reverse=True):
        is_shown = writer.take(candidate)
        if not is_shown and candidate.is_essential and is_unsummarised(candidate.key):
            losses.append(candidate)
    entries = writer.entries()

    # The essential entries that are missing get a second chance, from what any quota has left. That only counts if it
    # saves them all. Otherwise a summary is needed anyway, and the space is better left to the file excerpts.
    writer.merge_quotas()
    is_complete = all(writer.take(candidate) for candidate in losses)
    if is_complete:
        entries = writer.entries()

    counts = Counter(key.kind for key in _significant_keys(candidates) if is_unsummarised(key))
    gives_reasons = counts[EntryKind.ASSISTANT] >= counts[EntryKind.TOOL_CALL] // MAX_ACTIONS_PER_EXPLANATION
    return ActionLog(entries, is_complete, gives_reasons)


def render_action_log(
    analysis: AnalyzedHistory, user_quotes: UserQuotes, entries: Sequence[LogEntry], last_index: int | None = None
) -> str:
    """Return the entries in order among the user's messages, or "" if there would be nothing but gaps.

    The log ends with the date of `messages[last_index]`, lest what follows in the view seem to fall under an older one.
    """
    shown_replies = {
        entry.key.message_index for entry in entries if entry.key.kind is EntryKind.ASSISTANT and entry.text != GAP_LINE
    }
    user_entries = [
        _user_entry(analysis, quote, follows_shown_reply=quote.message_index - 1 in shown_replies)
        for quote in user_quotes.quotes
    ]
    all_entries = _add_gaps_for_user_messages(analysis, sorted([*entries, *user_entries]))
    date_lines = DateLines(analysis)
    lines = []
    for _, group in groupby(all_entries, _run_identity):
        run = list(group)
        line = _render_run(analysis, run)
        if run[0].text != GAP_LINE and (date_line := date_lines.line_before(run[-1].key.message_index, line)):
            lines.append(date_line)
        lines.append(line)
    if all(line.startswith(GAP_LINE) for line in lines):
        return ""
    if last_index is not None and (date_line := date_lines.line_before(last_index)):
        lines.append(date_line)
    if notes := _explain_notation(analysis, lines, user_quotes.omitted_count):
        lines.append(f"({' '.join(notes)})")
    return "\n".join(lines)


def _user_entry(analysis: AnalyzedHistory, quote: Quote, follows_shown_reply: bool) -> LogEntry:
    provenance = analysis.provenance[quote.message_index]
    text = quote.text
    has_question_label = provenance.is_request and text.endswith(f")\n{provenance.user_text}")
    if has_question_label and follows_shown_reply:  # The entry above already shows the question.
        text = provenance.user_text
    prefix = "Unclear" if provenance.authorship is Authorship.UNCLEAR else "User"
    return LogEntry(EntryKey(quote.message_index, EntryKind.USER), f"{prefix}: {escape_entry_prefixes(text)}")


def _add_gaps_for_user_messages(analysis: AnalyzedHistory, entries: list[LogEntry]) -> Iterator[LogEntry]:
    """Yield the entries, with a gap wherever two replies would otherwise hide that a message came between them."""
    yield from entries[:1]
    for earlier, later in pairwise(entries):
        if earlier.key.kind is EntryKind.ASSISTANT and later.key.kind in (EntryKind.REASONING, EntryKind.ASSISTANT):
            for index in range(earlier.key.message_index + 1, later.key.message_index):
                if analysis.history.messages[index].role is Role.USER:
                    yield LogEntry(EntryKey(index, EntryKind.USER))
        yield later


def _run_identity(entry: LogEntry) -> object:
    """Return a value that neighbouring entries share if they are shown as one: gaps, and repeats of one exchange."""
    if entry.text == GAP_LINE:
        return GAP_LINE
    return entry.exchange_hash or entry


def _render_run(analysis: AnalyzedHistory, run: list[LogEntry]) -> str:
    if run[0].text == GAP_LINE:
        first = usable_reference(analysis, run[0].key.message_index)
        last = usable_reference(analysis, run[-1].key.message_index)
        if first == last:
            return f"{GAP_LINE} {first}".rstrip()
        return f"{GAP_LINE} {first} to {last}"
    if len(run) == 1:
        return run[0].text
    call_line, _, output = run[-1].text.partition("\n")
    return join_nonempty("\n", [f"{call_line} ({len(run)} times)", output])


def _explain_notation(analysis: AnalyzedHistory, lines: list[str], omitted_user_messages: int) -> list[str]:
    """Return the notes that tell the model what the log leaves out and what it has altered."""
    notes = []
    if any(line.startswith(GAP_LINE) for line in lines):
        hint = "; a range can be recalled as it is written" if find_recall_channel(analysis) else ""
        notes.append(f"Each {GAP_LINE.strip()} line stands for steps that are left out{hint}.")
    if any(map(_CALL_WITHOUT_OUTCOME.fullmatch, lines)):
        notes.append(MISSING_OUTCOME_NOTE)
    if any(map(ESCAPED_ENTRY_PREFIX.search, lines)):
        notes.append(ESCAPING_NOTE)
    if omitted_user_messages:
        notes.append(f"Of the user's messages, {omitted_user_messages} more did not fit.")
    return notes
