"""Lists what could go into a handoff's action log, and weighs how important each thing is.

Each thing that the assistant said or did yields one or more *candidates* for the same entry, at rising levels of
detail: a reply's gist and then all of it, or a tool call's line and then its result. `action_log` picks from them.

Every entry starts a line with a prefix that says whose it is, such as "You:" or "@12". A line inside an entry that
looks like such a prefix is quoted with `>`, so that no text can forge an entry.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.provenance.tool_results import is_denial
from onward.analysis.recall_channel import recall_queries, usable_reference
from onward.analysis.text.control_tags import escape_control_tags, escape_trusted_tags
from onward.analysis.text.repetition import MIN_REPEATS
from onward.analysis.text.secrets import redact
from onward.analysis.text.truncation import shorten
from onward.analysis.tools.arguments import join_values
from onward.analysis.tools.call_lines import build_call_line, strip_pleasantry
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.results import (
    READ_ONLY_KINDS,
    ResultKind,
    classify_result,
    loads_skill,
    output_without_handles,
)
from onward.compaction.handoff.information import collapse_repeats, score_information
from onward.compaction.handoff.relevance import find_error_under_discussion, has_list, shorten_reply
from onward.history.memo import memoize
from onward.history.message import Message, PartKind, Role
from onward.history.tokens import CHARACTERS_PER_TOKEN

# The importance of each kind of candidate. Age can outweigh a factor of two or three, but not the whole range.

# The error under discussion, or an outcome unlike the others of its tool, such as the one declined refund.
ANOMALY_WEIGHT = 64
# A reply that ended a turn.
REPLY_WEIGHT = 16
# Something that a tool did in the world, such as a refund.
ACTION_WEIGHT = 16
# A sub-agent's report.
REPORT_WEIGHT = 12
# A paragraph in the middle of a turn.
FINDING_WEIGHT = 8
# A command that may have had a side effect, or the fetching of a page.
COMMAND_WEIGHT = 8
# The output of such a command, or the page.
OUTPUT_WEIGHT = 4
# A sentence in the middle of a turn.
REMARK_WEIGHT = 3
EDIT_WEIGHT = 3
SKILL_WEIGHT = 3
# A test or a build, which the next run outdates.
CHECK_WEIGHT = 2
# A summary of the model's reasoning, which may be a thought that it then gave up.
REASONING_WEIGHT = 2
# Reads, searches, repeats, and remarks that only announce a tool call.
MINOR_WEIGHT = 1
# The weight of the whole of a text, as a share of the weight of its gist.
WHOLE_TEXT_FACTOR = 0.4

# The line of an ordinary tool call.
CALL_LINE_TOKENS = 30
# An opening and a closing paragraph, which is where a reply has its conclusions.
GIST_TOKENS = 160
# The start and the end of a report or a page.
RESULT_GIST_TOKENS = 2 * GIST_TOKENS
# A command's output gets no more than this. The model can ask for the rest, since it has a shell.
MAX_OUTPUT_TOKENS = 600
# What it takes for the assistant's text to count as a finding, and as a remark.
MIN_FINDING_CHARACTERS = 160
MIN_REMARK_CHARACTERS = 30
# If a tool has this many results, a word in this share of them is part of the tool's usual answer.
MIN_RESULTS_FOR_USUAL_WORDS = 5
USUAL_WORD_SHARE = 0.75
# So much at the start of each result is compared.
COMPARED_RESULT_CHARACTERS = 2000

# The text of an entry that is left out.
GAP_LINE = "  …"

_SENTENCE_BREAK = re.compile(r"[.!?]\s+|[。！？\n]")
_ANNOUNCEMENT = re.compile(
    r"(?i)[:：]$|^(?:(?:ok|okay|now|next|first),? )*(?:let(?: me|'s)|I(?:'ll| will| need to)) |^让我"
)
_WORD = re.compile(r"[^\W\d_]{2,}")
_EMPTY_CODE_BLOCK = re.compile(r"```\w{0,30}\s{0,4}```")
_JSON_COMMAND_LIST = re.compile(r'("commands": ?\[)(?s:.*)\]')
_THINKING_TAG = re.compile(r"</?thinking>")

# A forged prefix could follow any character that a model takes for a line break, or hide behind invisible characters.
_LINE_BREAKS = r"\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029"
_INVISIBLE = r"\u00ad\u034f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
LINE_START_PATTERN = rf"(?<![^{_LINE_BREAKS}])"
INDENT_PATTERN = rf"(?:[^\S{_LINE_BREAKS}]|[{_INVISIBLE}])*+"
_ENTRY_PREFIX = rf"{INDENT_PATTERN}(?:@\d+\s|(?:User|You|Unclear|Call|Dated)(?: \([^\n]{{0,40}}\))?:)"
_BEFORE_ENTRY_PREFIX = re.compile(rf"{LINE_START_PATTERN}(?={_ENTRY_PREFIX})")
ESCAPED_ENTRY_PREFIX = re.compile(rf"> {_ENTRY_PREFIX}")


class EntryKind(IntEnum):
    """Whose an entry is. Entries that come from one message appear in this order."""

    REASONING = 0
    ASSISTANT = 1
    TOOL_CALL = 2
    USER = 3


class EntryKey(NamedTuple):
    """Identifies an entry, and sorts in the order of the log. `call_number` counts the history's exchanges."""

    message_index: int
    kind: EntryKind
    call_number: int = 0


class LogEntry(NamedTuple):
    """One entry of an action log.

    Attributes:
        key: The entry's place in the log.
        text: The entry as it is shown, or GAP_LINE if it is left out.
        is_whole: Whether the text holds all of the reply or the result.
        exchange_hash: For a tool call, a hash of it and its result, by which repeats are recognised.
    """

    key: EntryKey
    text: str = GAP_LINE
    is_whole: bool = False
    exchange_hash: int | None = None


@dataclass(slots=True)
class LogCandidate:
    """An entry at one level of detail, which the log takes if it has the space.

    Attributes:
        key: The entry's place in the log.
        step: The number of the step that the entry comes from.
        weight: How important the entry is at this level of detail.
        write: Writes the entry within about so many tokens. With 0, it writes only a tool call's line.
        max_tokens: The most that this level of detail may take.
        expected_tokens: About what the entry takes, up to the size of a gist.
        is_essential: Whether losing the entry is reason enough to ask for a summary.
        must_be_whole: Whether the entry counts as lost unless it is shown whole.
        information: A factor of up to 1 on the weight, which is low for a reply that is only a pleasantry.
    """

    key: EntryKey
    step: int
    weight: float
    write: Callable[[int], LogEntry]
    max_tokens: int
    expected_tokens: int = GIST_TOKENS
    is_essential: bool = False
    must_be_whole: bool = False
    information: float = 1


class _AssistantText(NamedTuple):
    """What the assistant said in one message, its weight unless it ends a turn, and a hash of it without numbers."""

    text: str
    weight: float
    pattern_hash: int


def escape_entry_prefixes(text: str) -> str:
    """Put `> ` before each line of a text that could pass for the start of an entry."""
    return _BEFORE_ENTRY_PREFIX.sub("> ", text)


def count_significant_tokens(messages: Iterable[Message]) -> int:
    """Count the tokens of the assistant's words whose loss would matter. The count is quick, and errs low."""
    tokens_by_text = {}
    for message in messages:
        if message.role is Role.ASSISTANT:
            for part in message.parts_of(PartKind.TEXT):
                may_hold_tool_call = "<" in part.text or "```" in part.text
                if not may_hold_tool_call and not part.is_hosted:
                    tokens_by_text[part.text] = part.tokens
    return sum(tokens for text, tokens in tokens_by_text.items() if _weigh_remark(text.strip()) > MINOR_WEIGHT)


class CandidateFinder:
    """Finds the candidates in `messages[:cut]`.

    The history is read newest first, so that of several repeats it is the earlier that count for little.

    Args:
        analysis: The history.
        cut: The index at which the tail starts.
        summarised_count: The number of messages that a summary covers.
        max_log_tokens: The limit on all entries together.
        max_entry_tokens: The most that any one entry may take.
        quoted_elsewhere: The indices of the replies that another section of the handoff quotes.
    """

    def __init__(
        self,
        analysis: AnalyzedHistory,
        cut: int,
        summarised_count: int,
        max_log_tokens: int,
        max_entry_tokens: int,
        quoted_elsewhere: Collection[int],
    ) -> None:
        self._analysis = analysis
        self._history = analysis.history
        self._provenance = analysis.provenance
        self._cut = cut
        self._summarised_count = summarised_count
        self._max_entry_tokens = max_entry_tokens
        self._quoted_elsewhere = quoted_elsewhere
        self._exchanges = [exchange for exchange in list_exchanges(analysis) if exchange.result_index < cut]
        self._unusual_exchanges = _find_unusual_outcomes(self._exchanges)
        self._rarities = _rate_rarity(self._exchanges)
        self._error_under_discussion = find_error_under_discussion(analysis)
        # These are the numbers of the steps that hold a request of the user's.
        self._answered_steps = {
            bisect_right(self._history.step_starts, index) - 1
            for index, provenance in enumerate(self._provenance)
            if provenance.is_request
        }
        replies = self._list_plain_replies()
        texts = list(replies.values())
        self._information = score_information(texts)
        sizes = [self._history.messages[index].tokens for index in replies]
        notes = collapse_repeats(analysis, texts, sizes, max_log_tokens)
        # By the index of its message, None for a reply that is left out as a repeat, and a note for the last repeat.
        self._repeat_notes = {index: notes[position] for position, index in enumerate(replies) if position in notes}
        self._later_exchange_counts: Counter[int] = Counter()
        self._later_texts: set[str] = set()
        self._later_patterns: set[int] = set()

    def find(self) -> Iterator[LogCandidate]:
        """Yield every candidate, newest first."""
        exchanges_by_step = defaultdict(list)
        for exchange in self._exchanges:
            exchanges_by_step[exchange.step].append(exchange)
        call_number = len(self._exchanges)
        step_bounds = list(pairwise([*self._history.step_starts, len(self._history)]))
        for step, (start, end) in reversed(list(enumerate(step_bounds))):
            for exchange in reversed(exchanges_by_step[step]):
                call_number -= 1
                if not self._is_shown_otherwise(exchange):
                    yield from self._exchange_candidates(exchange, call_number)
                self._later_exchange_counts[_hash_exchange(exchange)] += 1
            yield from self._step_text_candidates(step, start, end, tuple(exchanges_by_step[step]))

    def _list_plain_replies(self) -> dict[int, str]:
        """Return, by index, the texts of the replies that call no tool of the client's, and so end a turn."""
        replies = {}
        for index, message in enumerate(self._history.messages[: self._cut]):
            step = bisect_right(self._history.step_starts, index) - 1
            is_plain_reply = message.role is Role.ASSISTANT and not message.calls_client_tools
            if is_plain_reply and step in self._answered_steps and (text := _read_assistant_text(message, ()).text):
                replies[index] = text
        return replies

    def _is_shown_otherwise(self, exchange: Exchange) -> bool:
        """Return whether an exchange needs no entry: it is a recall, or is quoted as a reply or as the user's words."""
        if exchange.spec.ends_turn or recall_queries(exchange):
            return True
        if not self._provenance[exchange.result_index].user_text:
            return False
        asks_user = exchange.spec.kind in (ToolKind.ASK, ToolKind.PLAN)
        return asks_user or is_denial(exchange.result.text, self._analysis.profile)

    def _exchange_candidates(self, exchange: Exchange, call_number: int) -> Iterator[LogCandidate]:
        key = EntryKey(exchange.result_index, EntryKind.TOOL_CALL, call_number)
        write = partial(_write_exchange_entry, self._analysis, key, exchange)

        def short_candidate(weight: float, max_tokens: int, is_essential: bool = False) -> LogCandidate:
            return LogCandidate(key, exchange.step, weight, write, max_tokens, CALL_LINE_TOKENS, is_essential)

        later_copies = self._later_exchange_counts[_hash_exchange(exchange)]
        if exchange is self._error_under_discussion:
            yield short_candidate(ANOMALY_WEIGHT, max_tokens=MAX_OUTPUT_TOKENS)
        if exchange in self._unusual_exchanges and not later_copies:
            yield short_candidate(ANOMALY_WEIGHT, max_tokens=GIST_TOKENS, is_essential=True)

        routine_weight = _weigh_routine_exchange(exchange, later_copies)
        if routine_weight is not None:
            yield short_candidate(routine_weight, max_tokens=0)
            return

        # The exchange may have had a side effect. Its result matters too, unless a summary has already read it.
        candidate = partial(LogCandidate, key, exchange.step, write=write)
        tool_kind = exchange.spec.kind
        needs_result = exchange.result_index >= self._summarised_count and self._max_entry_tokens > 0
        polls_command = tool_kind is ToolKind.POLL and exchange.result.exit_status is not None
        if exchange.command or polls_command:
            yield short_candidate(COMMAND_WEIGHT, max_tokens=0, is_essential=True)
            if needs_result:
                yield candidate(OUTPUT_WEIGHT, max_tokens=MAX_OUTPUT_TOKENS)
            return

        line_weight = COMMAND_WEIGHT if tool_kind is ToolKind.FETCH else ACTION_WEIGHT
        yield short_candidate(line_weight * self._rarities.get(exchange.call.name, 1), max_tokens=0, is_essential=True)
        is_report = tool_kind in (ToolKind.AGENT, ToolKind.POLL)
        result_weight = REPORT_WEIGHT if is_report else OUTPUT_WEIGHT
        if needs_result or is_report:
            yield candidate(result_weight, max_tokens=RESULT_GIST_TOKENS)
        if needs_result:
            whole_weight = result_weight * WHOLE_TEXT_FACTOR
            yield candidate(whole_weight, max_tokens=self._max_entry_tokens, is_essential=True, must_be_whole=True)

    def _step_text_candidates(
        self, step: int, start: int, end: int, exchanges: tuple[Exchange, ...]
    ) -> Iterator[LogCandidate]:
        """Yield the candidates for what the assistant said in one step, which is `messages[start:end]`."""
        messages = self._history.messages
        is_answered = step in self._answered_steps
        awaited_tools = any(not exchange.call.is_hosted for exchange in exchanges)
        ends_turn = is_answered and (not awaited_tools or any(exchange.spec.ends_turn for exchange in exchanges))
        replies = [index for index in range(start, min(end, self._cut)) if messages[index].role is Role.ASSISTANT]

        for index in reversed(replies):
            own_exchanges = exchanges if index == replies[-1] else ()
            text, weight, pattern_hash = _read_assistant_text(messages[index], own_exchanges)
            if index in self._repeat_notes and self._repeat_notes[index] is None:
                continue
            if text and index in self._quoted_elsewhere:
                text = "(quoted under onward_referred)"
                weight = REPLY_WEIGHT
            elif text in self._later_texts:
                weight = MINOR_WEIGHT
            elif ends_turn:
                weight = REPLY_WEIGHT
            is_essential = weight > MINOR_WEIGHT
            # A remark that differs from a later one only in its numbers is the first to go, but still counts as a loss.
            if pattern_hash in self._later_patterns and weight < REPLY_WEIGHT:
                weight = MINOR_WEIGHT
            if text:
                yield from self._text_candidates(index, step, text, weight, is_essential)
            self._later_texts.add(text)
            self._later_patterns.add(pattern_hash)
            yield from self._reasoning_candidates(index, step)

    def _reasoning_candidates(self, index: int, step: int) -> Iterator[LogCandidate]:
        """Yield the gist of a message's reasoning summary, unless Onward's own summary has read it."""
        if index >= self._summarised_count and (text := _read_reasoning_summary(self._history.messages[index])):
            key = EntryKey(index, EntryKind.REASONING)
            write = partial(_write_reasoning_entry, self._analysis, key, text)
            expected_tokens = min(len(text) // CHARACTERS_PER_TOKEN, GIST_TOKENS)
            yield LogCandidate(key, step, REASONING_WEIGHT, write, GIST_TOKENS, expected_tokens)

    def _text_candidates(
        self, index: int, step: int, text: str, weight: float, is_essential: bool
    ) -> Iterator[LogCandidate]:
        key = EntryKey(index, EntryKind.ASSISTANT)
        is_for_user = weight == REPLY_WEIGHT
        information = self._information.get(text, 1) if is_for_user else 1
        if repeat_note := self._repeat_notes.get(index):
            text = f"{text}\n{repeat_note}"
            information = 1
        write = partial(_write_text_entry, self._analysis, key, text, is_for_user)
        candidate = partial(LogCandidate, key, step, write=write, information=information)
        expected_tokens = min(len(text) // CHARACTERS_PER_TOKEN, GIST_TOKENS)
        yield candidate(weight, max_tokens=GIST_TOKENS, expected_tokens=expected_tokens)
        if not is_essential or not self._max_entry_tokens:
            return
        # The user refers to a list by its numbers, so all of a list matters as much as its gist.
        if not (is_for_user and has_list(text)):
            weight *= WHOLE_TEXT_FACTOR
        yield candidate(
            weight,
            max_tokens=self._max_entry_tokens,
            expected_tokens=expected_tokens,
            is_essential=True,
            must_be_whole=True,
        )


def _weigh_routine_exchange(exchange: Exchange, later_copies: int) -> float | None:
    """Return the weight of an exchange that needs no more than its line, or None if it may have had a side effect."""
    tool_kind = exchange.spec.kind
    result_kind = classify_result(exchange)
    if result_kind in READ_ONLY_KINDS or tool_kind is ToolKind.TODO:
        return MINOR_WEIGHT
    # An unknown tool, such as a refund, may act each time. One that gives the very same answer so often is polling.
    if later_copies >= (MIN_REPEATS if tool_kind is ToolKind.NOTHING else 1):
        return MINOR_WEIGHT
    if result_kind is ResultKind.LOG:
        return EDIT_WEIGHT if tool_kind is ToolKind.EDIT else CHECK_WEIGHT
    if loads_skill(exchange):  # The snapshot tells the model to load the skill again.
        return SKILL_WEIGHT
    return None


@memoize
def _hash_exchange(exchange: Exchange) -> int:
    return hash((exchange.call.name, join_values(exchange.call.arguments), exchange.result.text))


def _rate_rarity(exchanges: Sequence[Exchange]) -> dict[str, float]:
    """Return a factor from 1 up for each of an application's own tools, which is higher the less the tool is called.

    Any call of such a tool may have had a side effect. Without the factor, a thousand look-ups would push out the one
    payment that came before them. It grows as the square root of their number, which is how age lowers a priority.
    """
    counts = Counter(exchange.call.name for exchange in exchanges if exchange.spec.kind is ToolKind.NOTHING)
    most = max(counts.values(), default=0)
    return {name: math.sqrt(most / count) for name, count in counts.items()}


def _find_unusual_outcomes(exchanges: Sequence[Exchange]) -> set[Exchange]:
    """Return the exchanges of unknown tools whose result lacks a word that nearly all that tool's results have."""
    exchanges_by_tool = defaultdict(list)
    for exchange in exchanges:
        if exchange.spec.kind is ToolKind.NOTHING:
            exchanges_by_tool[exchange.call.name].append(exchange)

    unusual: set[Exchange] = set()
    for group in exchanges_by_tool.values():
        if len(group) < MIN_RESULTS_FOR_USUAL_WORDS:
            continue
        words = {
            exchange: set(_WORD.findall(exchange.result.text, 0, COMPARED_RESULT_CHARACTERS)) for exchange in group
        }
        result_counts = Counter(word for result_words in words.values() for word in result_words)
        usual_words = {word for word, count in result_counts.items() if count >= USUAL_WORD_SHARE * len(group)}
        outliers = [exchange for exchange in group if not usual_words <= words[exchange]]
        if len(outliers) <= (1 - USUAL_WORD_SHARE) * len(group):
            unusual.update(outliers)
    return unusual


@memoize
def _read_assistant_text(message: Message, exchanges: tuple[Exchange, ...]) -> _AssistantText:
    """Return a reply's text without the tool calls written in it, but with whatever its tools put to the user."""
    text = message.text
    addresses_user = False
    for exchange in exchanges:
        if exchange.call.is_written_as_text:
            text = _remove_written_call(text, exchange)
        if exchange.spec.ends_turn or exchange.spec.kind is ToolKind.PLAN:
            text += f"\n(In your call of {exchange.call.name}:)\n{join_values(exchange.call.arguments)}"
            addresses_user = True
    text = redact(_THINKING_TAG.sub("", text).strip())
    weight = REPLY_WEIGHT if addresses_user else _weigh_remark(text)
    return _AssistantText(text, weight, hash(re.sub(r"\d+", "", text)))


@memoize
def _read_reasoning_summary(message: Message) -> str:
    return redact("\n".join(part.text for part in message.parts if part.is_reasoning_summary).strip())


def _remove_written_call(text: str, exchange: Exchange) -> str:
    """Remove a tool call from a reply's text, whether it is written as a fenced command, as JSON or as XML."""
    if exchange.command:
        text = text.replace(exchange.command, "", 1)
    elif text.rstrip().endswith("\n```"):
        text = text.rstrip().removesuffix("```").rpartition("```")[0]
    text = _EMPTY_CODE_BLOCK.sub("", text, count=1)
    text = _JSON_COMMAND_LIST.sub(r"\1…]", text, count=1)
    name = exchange.call.name
    if f"</{name}>" in text:
        text = text.partition(f"<{name}>")[0] + text.rpartition(f"</{name}>")[2]
    return text


def _weigh_remark(text: str) -> float:
    """Weigh text in the middle of a turn by how much it says, besides announcing the tool call that follows."""
    length = len(text)
    last_sentence = _SENTENCE_BREAK.split(text[-MIN_FINDING_CHARACTERS:])[-1]
    if _ANNOUNCEMENT.search(last_sentence):
        length -= len(last_sentence)
    if length >= MIN_FINDING_CHARACTERS:
        return FINDING_WEIGHT
    if length >= MIN_REMARK_CHARACTERS:
        return REMARK_WEIGHT
    return MINOR_WEIGHT


def _write_text_entry(
    analysis: AnalyzedHistory, key: EntryKey, text: str, is_for_user: bool, max_tokens: int
) -> LogEntry:
    reference = usable_reference(analysis, key.message_index)
    shown = shorten_reply(text, max_tokens, analysis.count_tokens, reference, is_for_user)
    is_whole = shown is text
    prefix = "You"
    if not is_whole:
        prefix += f" ({usable_reference(analysis, key.message_index, '{}, ')}shortened)"
    return LogEntry(key, f"{prefix}: {_escape_body(analysis, shown)}", is_whole)


def _write_reasoning_entry(analysis: AnalyzedHistory, key: EntryKey, text: str, max_tokens: int) -> LogEntry:
    shown = shorten(text, max_tokens, analysis.count_tokens, reference=usable_reference(analysis, key.message_index))
    return LogEntry(key, f"You (thinking): {_escape_body(analysis, shown)}", is_whole=shown is text)


def _write_exchange_entry(analysis: AnalyzedHistory, key: EntryKey, exchange: Exchange, max_tokens: int) -> LogEntry:
    """Write an exchange's line, followed by as much of its output as `max_tokens` allows if the line lacks some."""
    line = build_call_line(exchange)
    reference = usable_reference(analysis, exchange.result_index)
    is_whole = line.has_whole_result
    body = ""
    if _is_quoted_with_user_text(analysis, exchange):
        line = line.without_outcome()
        is_whole = True
    elif max_tokens and not is_whole:
        output = output_without_handles(exchange)
        if exchange.spec.kind is ToolKind.AGENT:
            output = strip_pleasantry(output)
        shown = shorten(output, max_tokens - CALL_LINE_TOKENS, analysis.count_tokens, fill=False, reference=reference)
        if shown:
            line = line.without_outcome()
            is_whole = shown is output
            body = f"\n<onward_output>\n{_escape_body(analysis, shown)}\n</onward_output>"
    text = f"  {reference or 'Call:'} {escape_control_tags(line.text)}{body}"
    return LogEntry(key, text, is_whole, _hash_exchange(exchange))


def _escape_body(analysis: AnalyzedHistory, text: str) -> str:
    return escape_entry_prefixes(escape_trusted_tags(text, analysis.profile.markers))


def _is_quoted_with_user_text(analysis: AnalyzedHistory, exchange: Exchange) -> bool:
    """Return whether a result came mixed with the user's words, so that the user's entry already quotes it."""
    if not exchange.call.is_written_as_text:
        return False
    first_line = output_without_handles(exchange).partition("\n")[0]
    return bool(first_line) and first_line in analysis.provenance[exchange.result_index].user_text
