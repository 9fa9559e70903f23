"""Chooses and writes the excerpts of past exchanges that show the text of files, within a number of tokens.

`evidence` says what may be quoted. Each piece of evidence is cut into blocks of about one function. The blocks that are
likeliest to be needed again are taken first, each together with all the later evidence about its file. An agent returns
to files that it edited or that the user names, and to recent work more than to old.
"""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import find_recall_channel, usable_reference
from onward.analysis.text.control_tags import escape_control_tags, escape_trusted_tags
from onward.analysis.tools.call_lines import build_call_line
from onward.analysis.tools.exchanges import Exchange
from onward.analysis.tools.files import drop_implied_line_numbers, normalize_line
from onward.analysis.tools.results import tool_output
from onward.compaction.handoff.evidence import (
    Evidence,
    EvidenceKind,
    EvidenceText,
    count_argument_texts,
    find_quotable_evidence,
    is_script,
    is_search_or_check,
)
from onward.compaction.handoff.log_candidates import INDENT_PATTERN, LINE_START_PATTERN
from onward.compaction.handoff.relevance import recency_weight
from onward.history.memo import memoize
from onward.history.message import TokenCounter
from onward.history.tokens import CHARACTERS_PER_TOKEN

OMITTED_LINES = "⋮"
OMITTED_ARGUMENTS = f"{OMITTED_LINES} (the call has more parts)"

# A block ends at the first blank line between these lengths, which makes it about one small function.
MIN_BLOCK_LINES = 8
MAX_BLOCK_LINES = 20
# The text that an edit replaced is quoted whole up to this length.
MAX_WHOLE_OLD_TEXT_LINES = 10
# A longer one keeps so many lines at each end, which is enough to show where the new text went.
OLD_TEXT_END_LINES = 2
# A shorter line, such as a closing brace, recurs too often to identify a place in a file.
MIN_DISTINCTIVE_LINE_CHARACTERS = 12
# No text has more characters to the token than this, so a larger group is ruled out without being counted.
MAX_CHARACTERS_PER_TOKEN = 8
# Fewer tokens are not enough for a heading and a line.
MIN_REMAINING_TOKENS = 30

# A file that has just been edited gains this much of its value again.
EDITED_FILE_BONUS = 1
# The factor for a file that is named in the current request, or in the reply that the request answers.
NAMED_FILE_FACTOR = 8
FACTOR_BY_KIND = {EvidenceKind.EDIT: 3.0, EvidenceKind.READ: 1.0, EvidenceKind.SEARCH: 0.5}

# The start of a line that could pass for an excerpt's heading.
_BEFORE_FORGED_HEADING = re.compile(rf"{LINE_START_PATTERN}(?={INDENT_PATTERN}=== (?:@\d|Call:))")


class _LineRange(NamedTuple):
    """Where a block lies in its text, with all about the block that stays the same from one handoff to the next.

    Attributes:
        start: The index of the block's first line among the text's lines.
        end: The index just past its last line.
        characters: The block's size as it is quoted.
        has_distinctive_line: Whether any of its lines could identify a place in a file.
    """

    start: int
    end: int
    characters: int
    has_distinctive_line: bool


@dataclass(eq=False, slots=True)
class _Block:
    """Lines that are quoted together or not at all.

    Attributes:
        evidence: The evidence that the lines belong to.
        text: The argument or result that the lines are from.
        line_range: Which of that text's lines the block has.
        value: The block's value for each character. A block without value is quoted only if another block needs it.
    """

    evidence: Evidence
    text: EvidenceText
    line_range: _LineRange
    value: float

    @property
    def start_line(self) -> int:
        """The index of the first line within the whole argument or result."""
        return self.text.start_line + self.line_range.start

    @property
    def lines(self) -> Sequence[str]:
        """The lines as they are quoted."""
        return _quote_lines(self.evidence, self.text, self.line_range.start, self.line_range.end)


_BlocksByEvidence = dict[Evidence, list[_Block]]


def build_excerpts(
    analysis: AnalyzedHistory, is_in_view: Callable[[Exchange], bool], named_files: Set[str], max_tokens: int
) -> str:
    """Return the excerpts that fit `max_tokens`, oldest first.

    `is_in_view` tells whether the tail already shows an exchange. `named_files` are the names under discussion.
    """
    blocks = _select_blocks(analysis, dict(_cut_into_blocks(analysis, is_in_view, named_files)), max_tokens)
    blocks.sort(key=lambda block: (block.evidence.exchange.result_index, block.evidence.exchange.result_parts))
    excerpts = [
        _render_excerpt(analysis, exchange, list(exchange_blocks), is_in_view(exchange))
        for exchange, exchange_blocks in groupby(blocks, lambda block: block.evidence.exchange)
    ]
    return "\n".join(excerpts)


def estimate_excerpt_tokens(analysis: AnalyzedHistory, cut: int, max_tokens: int) -> int:
    """Estimate the tokens that all the excerpts from before `cut` would take, counting only up to `max_tokens`."""
    characters = 0
    for _, blocks in _cut_into_blocks(analysis, lambda exchange: exchange.result_index >= cut, set()):
        characters += sum(block.line_range.characters for block in blocks if block.value)
        if characters >= max_tokens * CHARACTERS_PER_TOKEN:
            return max_tokens
    return characters // CHARACTERS_PER_TOKEN


def _cut_into_blocks(
    analysis: AnalyzedHistory, is_in_view: Callable[[Exchange], bool], named_files: Set[str]
) -> Iterator[tuple[Evidence, list[_Block]]]:
    """Yield each piece of evidence, newest first, with those of its blocks that are not in view.

    What later evidence shows again or replaces has no value.
    """
    all_evidence = find_quotable_evidence(analysis)
    newest_step = len(analysis.history.step_starts) - 1
    file_values = _value_files(all_evidence, named_files, newest_step)
    # Lines are compared only among evidence about the same file, and most files are shown just once.
    has_predecessor = {successor for evidence in all_evidence for successor in evidence.successors}
    later_lines = _LaterLines()
    for evidence in all_evidence:
        if not is_in_view(evidence.exchange):
            value = max([file_values[name] for name in evidence.names])
            value *= FACTOR_BY_KIND[evidence.kind] * recency_weight(newest_step - evidence.exchange.step)
            yield evidence, _make_blocks(evidence, value, later_lines.find_stale(evidence))
        elif evidence.kind is EvidenceKind.SEARCH:
            # Earlier blocks need this search even though it is in the tail, since a later prune may clear it there.
            yield evidence, _make_blocks(evidence, 0, set())
        else:
            yield evidence, []
        if evidence in has_predecessor:
            later_lines.add(evidence)


class _LaterLines:
    """The lines that evidence shows or replaces in each file. The evidence has to be added newest first."""

    def __init__(self) -> None:
        self._shown: defaultdict[str, set[str]] = defaultdict(set)
        self._replaced: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, evidence: Evidence) -> None:
        for text in evidence.texts:
            lines_by_name = self._replaced if text.is_old_text else self._shown
            lines = set(map(normalize_line, text.lines))
            for name in evidence.names:
                lines_by_name[name] |= lines

    def find_stale(self, evidence: Evidence) -> set[str]:
        """Return the lines that later evidence shows in all of this evidence's files, or replaces in any of them."""
        if not evidence.successors:
            return set()
        shown = set.intersection(*(self._shown[name] for name in evidence.names))
        return shown.union(*(self._replaced[name] for name in evidence.names))


def _value_files(all_evidence: list[Evidence], named_files: Set[str], newest_step: int) -> dict[str, float]:
    """Return how likely each file is to be needed again, by its last use and edit, and by whether it is named."""
    last_used_step: dict[str, int] = {}
    last_edited_step: dict[str, int] = {}
    for evidence in reversed(all_evidence):
        for name in evidence.names:
            if evidence.kind is not EvidenceKind.SEARCH or name not in last_used_step:
                last_used_step[name] = evidence.exchange.step
            if evidence.kind is EvidenceKind.EDIT:
                last_edited_step[name] = evidence.exchange.step

    values = {name: recency_weight(newest_step - step) for name, step in last_used_step.items()}
    for name, step in last_edited_step.items():
        values[name] *= 1 + EDITED_FILE_BONUS * recency_weight(newest_step - step)
    for name in named_files & values.keys():
        values[name] = NAMED_FILE_FACTOR * max(values[name], 1)
    return values


def _make_blocks(evidence: Evidence, value: float, stale_lines: Set[str]) -> list[_Block]:
    """Return the blocks that must be quoted for the evidence to count as shown."""
    blocks = []
    for text in evidence.texts:
        for line_range in _find_line_ranges(text, evidence=evidence):
            fresh_share = 1.0
            if text.is_old_text or not line_range.has_distinctive_line:
                fresh_share = 0.0
            elif stale_lines:
                distinctive_lines = set(_iter_distinctive_lines(text.lines[line_range.start : line_range.end]))
                fresh_share = len(distinctive_lines - stale_lines) / len(distinctive_lines)
            blocks.append(_Block(evidence, text, line_range, value * fresh_share))
    return blocks


@memoize
def _find_line_ranges(text: EvidenceText, *, evidence: Evidence) -> list[_LineRange]:
    """Return the ranges of a text's blocks. They hold no lines, so that caching them takes little memory."""
    line_ranges = []
    for start, end in _split_text(text):
        quoted_lines = _quote_lines(evidence, text, start, end)
        characters = sum(map(len, quoted_lines)) + len(quoted_lines)
        has_distinctive_line = any(_iter_distinctive_lines(text.lines[start:end]))
        line_ranges.append(_LineRange(start, end, characters, has_distinctive_line))
    return line_ranges


def _iter_distinctive_lines(lines: Sequence[str]) -> Iterator[str]:
    return (line for line in map(normalize_line, lines) if len(line) >= MIN_DISTINCTIVE_LINE_CHARACTERS)


def _split_text(text: EvidenceText) -> Iterator[tuple[int, int]]:
    """Yield the index of each block's first line, and the index just past its last."""
    lines = text.lines
    if text.is_old_text or not text.is_divisible or not lines:
        yield 0, len(lines)
        return
    start = 0
    while start < len(lines):
        latest_end = min(start + MAX_BLOCK_LINES, len(lines))
        possible_ends = range(start + MIN_BLOCK_LINES, latest_end)
        end = next((end for end in possible_ends if not normalize_line(lines[end - 1])), latest_end)
        yield start, end
        start = end


def _quote_lines(evidence: Evidence, text: EvidenceText, start: int, end: int) -> Sequence[str]:
    """Return some of a text's lines as they are quoted."""
    lines = text.lines[start:end]
    if text.is_old_text:
        return _abbreviate_old_text(lines)
    if _may_have_line_numbers(evidence, lines):
        return drop_implied_line_numbers(lines)
    return lines


def _may_have_line_numbers(evidence: Evidence, lines: Sequence[str]) -> bool:
    """Return whether numbers that open these lines would be line numbers, and not the first column of a table."""
    if evidence.kind is not EvidenceKind.READ:
        return False
    if lines and lines[0].startswith(" "):  # The numbers are padded, as by `cat -n`.
        return True
    return not evidence.exchange.command and not any(name.endswith(".tsv") for name in evidence.names)


def _abbreviate_old_text(lines: Sequence[str]) -> Sequence[str]:
    if len(lines) <= MAX_WHOLE_OLD_TEXT_LINES:
        return lines
    return [*lines[:OLD_TEXT_END_LINES], OMITTED_LINES, *lines[-OLD_TEXT_END_LINES:]]


def _select_blocks(analysis: AnalyzedHistory, untaken: _BlocksByEvidence, max_tokens: int) -> list[_Block]:
    """Take blocks greedily, and remove them from `untaken`.

    A block comes with a group of others that it needs, so it is ranked by that group's average value. Working that out
    is costly, so a block is first queued under its own value, and is put back if its group proves to be worth less.
    """
    candidates = [block for blocks in untaken.values() for block in blocks if block.value]
    # The heap pops its smallest item, so values are negated.
    queue = [(-block.value, number) for number, block in enumerate(candidates)]
    heapq.heapify(queue)
    selected: list[_Block] = []
    exchanges_with_heading: set[Exchange] = set()
    remaining_tokens = max_tokens
    selected_characters = 0
    later_characters = _measure_later_evidence(untaken)
    while queue and remaining_tokens >= MIN_REMAINING_TOKENS:
        negated_value, number = heapq.heappop(queue)
        if candidates[number] not in untaken[candidates[number].evidence]:
            continue
        # Among thousands of edits of one file, most are ruled out here, without following their successors.
        min_characters = later_characters[candidates[number].evidence] - selected_characters
        if min_characters > MAX_CHARACTERS_PER_TOKEN * remaining_tokens:
            continue
        group = _required_group(candidates[number], untaken)
        characters = sum([block.line_range.characters for block in group])
        average_value = sum([block.value * block.line_range.characters for block in group]) / characters
        if queue and average_value < -negated_value and average_value < -queue[0][0]:
            heapq.heappush(queue, (-average_value, number))
            continue
        if characters > MAX_CHARACTERS_PER_TOKEN * remaining_tokens:
            continue

        new_exchanges = {block.evidence.exchange for block in group} - exchanges_with_heading
        if len(group) == 1 and new_exchanges:
            tokens = _count_lone_block_tokens(analysis, group[0])
        else:
            tokens = _count_group_tokens(analysis, group, new_exchanges)
        if tokens <= remaining_tokens:
            remaining_tokens -= tokens
            selected += group
            selected_characters += characters
            exchanges_with_heading |= new_exchanges
            for block in group:
                untaken[block.evidence].remove(block)
    return selected


def _measure_later_evidence(blocks_by_evidence: _BlocksByEvidence) -> dict[Evidence, int]:
    """Return for each piece of evidence the characters in its longest chain of successors, all of which it needs."""
    later_characters: dict[Evidence, int] = {}
    chain_characters: dict[Evidence, int] = {}
    for evidence, blocks in blocks_by_evidence.items():  # These are newest first, so successors are measured first.
        later = max([chain_characters[successor] for successor in evidence.successors], default=0)
        later_characters[evidence] = later
        chain_characters[evidence] = later + sum([block.line_range.characters for block in blocks])
    return later_characters


def _required_group(block: _Block, untaken: _BlocksByEvidence) -> list[_Block]:
    """Return a block with the untaken blocks that it needs, which include all later evidence about the same files."""
    group = [block]
    if block.evidence.kind is EvidenceKind.SEARCH or not block.text.is_divisible:
        group = list(untaken[block.evidence])  # A search or a script makes sense only whole.

    later_evidence = dict.fromkeys(block.evidence.successors)
    stack = list(later_evidence)
    while stack:
        for successor in stack.pop().successors:
            if successor not in later_evidence:
                later_evidence[successor] = None
                stack.append(successor)
    for evidence in later_evidence:
        group += untaken[evidence]
    return group


def _count_group_tokens(analysis: AnalyzedHistory, group: list[_Block], new_exchanges: Set[Exchange]) -> int:
    """Return the most tokens that a group can add, with every heading, label and marker that it might need."""
    lines = [_render_heading(analysis, exchange) for exchange in new_exchanges]
    for block in group:
        lines += [_render_label(block.text), OMITTED_LINES, *block.lines]
    lines += [OMITTED_ARGUMENTS for exchange in new_exchanges if count_argument_texts(exchange)]
    return analysis.count_tokens("\n".join(lines)) + 1


def _count_lone_block_tokens(analysis: AnalyzedHistory, block: _Block) -> int:
    """Return the tokens of a block with its heading.

    Once space is short, every compaction tries all the blocks in turn for one that still fits, so this is cached.
    """
    key = (block.line_range.start, find_recall_channel(analysis) is not None, analysis.count_tokens)
    counts = _lone_block_counts(block.text)
    if key not in counts:
        counts[key] = _count_group_tokens(analysis, [block], {block.evidence.exchange})
    return counts[key]


@memoize
def _lone_block_counts(text: EvidenceText) -> dict[tuple[int, bool, TokenCounter], int]:
    """Return the known tokens of a text's blocks, by first line, whether the heading has a reference, and counter."""
    return {}


def _render_excerpt(analysis: AnalyzedHistory, exchange: Exchange, blocks: list[_Block], is_in_view: bool) -> str:
    """Write one exchange's blocks under its heading: those of its arguments, and then those of its result."""
    blocks.sort(key=lambda block: (not block.text.label, block.text.order, block.start_line))
    lines: list[str] = []
    for (label, _), group in groupby(blocks, lambda block: (_render_label(block.text), block.text.order)):
        if label:
            lines.append(label)
        elif lines:
            lines.append("[result]")
        lines += _render_blocks(exchange, list(group))
    shown_arguments = {block.text.order for block in blocks if block.text.label}
    if len(shown_arguments) < count_argument_texts(exchange):
        lines.append(OMITTED_ARGUMENTS)

    body = _BEFORE_FORGED_HEADING.sub("> ", "\n".join(lines))
    body = escape_trusted_tags(body, analysis.profile.markers)
    return f"{_render_heading(analysis, exchange, is_in_view)}\n{body}".rstrip("\n")


def _render_heading(analysis: AnalyzedHistory, exchange: Exchange, is_in_view: bool = False) -> str:
    line = build_call_line(exchange)
    if is_search_or_check(exchange) and tool_output(exchange):
        line = line.without_outcome()  # The output's lines about these files follow.
    elif is_script(exchange):
        line = line._replace(call=exchange.call.name)  # The script follows in full.
    reference = usable_reference(analysis, exchange.result_index) or "Call:"
    note = "this call is also in the messages after this note" if is_in_view else "may have changed since"
    return f"=== {reference} {escape_control_tags(line.text)} ({note})"


def _render_label(text: EvidenceText) -> str:
    is_patch_header = text.label.startswith("***")
    if is_patch_header or not text.label:
        return text.label
    return f"[{text.label}]"


def _render_blocks(exchange: Exchange, blocks: list[_Block]) -> list[str]:
    """Return the lines of blocks from one argument or result, with a marker wherever lines are left out."""
    lines: list[str] = []
    next_line = 0
    for block in blocks:
        if block.start_line > next_line:
            lines.append(OMITTED_LINES)
        overlap = max(0, next_line - block.start_line)
        block_lines = block.lines
        lines += block_lines[overlap:]
        next_line = max(next_line, block.start_line + len(block_lines))
    if next_line < _count_source_lines(exchange, blocks[0].text):
        lines.append(OMITTED_LINES)
    return lines


def _count_source_lines(exchange: Exchange, text: EvidenceText) -> int:
    """Return the number of lines in the argument or result that a text is from, or 0 if it needs no closing marker."""
    if text.is_old_text or not text.lines:
        return 0
    if text.label:
        return len(text.lines)
    return tool_output(exchange).count("\n") + 1
