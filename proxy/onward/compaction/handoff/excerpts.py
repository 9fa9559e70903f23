"""Choosing and writing the excerpts of past calls that a handoff quotes, within a number of tokens.

`evidence` says what may be quoted. Each piece is cut into blocks, and the blocks likeliest to be needed again are taken
first, each together with all the later evidence about its file. An agent returns to files that it edited or that the
user names, and to recent work more than to old.
"""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import groupby

from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import cited
from onward.analysis.text.control_tags import escape_control_tags, escape_trusted_tags
from onward.analysis.tools.call_lines import call_line
from onward.analysis.tools.exchanges import Exchange
from onward.analysis.tools.files import bare_line, with_one_line_number
from onward.analysis.tools.results import output_of
from onward.compaction.handoff.evidence import (
    Evidence,
    Passage,
    Source,
    argument_passages,
    is_script,
    is_search,
    quotable_evidence,
)
from onward.compaction.handoff.log_candidates import INDENT, LINE_START
from onward.compaction.handoff.relevance import fading

GAP = "⋮"
PARTIAL = f"{GAP} (the call has more parts)"
# A block ends at the first blank line between these lengths, which makes it about one small function.
MIN_BLOCK_LINES = 8
MAX_BLOCK_LINES = 20
WHOLE_OLD_TEXT_LINES = 10  # an edit's old text is quoted whole up to this length
OLD_TEXT_LINES = 2  # at each end of a longer one, which is enough to show where the new text went
MIN_TELLING_CHARACTERS = 12  # a shorter line, such as a closing brace, recurs too often to identify a place
# Factors on a block's worth.
EDITED_FILE = 1
NAMED_FILE = 8  # in the current request, or in the reply that it answers
WORTH_OF_SOURCE = {Source.EDIT: 3.0, Source.READ: 1.0, Source.SEARCH: 0.5}
MAX_CHARACTERS_PER_TOKEN = 8  # so that a group which cannot fit is not counted
MIN_SPARE_TOKENS = 30  # too few for a heading and a line

_LIKE_HEADING = re.compile(rf"{LINE_START}(?={INDENT}=== (?:@\d|Call:))")


@dataclass(eq=False, slots=True)
class _Block:
    """Lines that are quoted together or not at all."""

    evidence: Evidence
    passage: Passage
    start: int  # within the passage's whole text
    lines: Sequence[str]
    worth: float  # for each character

    @property
    def size(self) -> int:
        return sum(map(len, self.lines)) + len(self.lines)


def build_excerpts(
    transcript: AnalyzedHistory, is_in_view: Callable[[Exchange], bool], named: Set[str], limit: int
) -> str:
    """Return the excerpts that fit `limit` tokens, oldest first. `named` holds the words of the current request."""
    blocks = _blocks_by_evidence(transcript, is_in_view, named)
    chosen = _choose(transcript, blocks, limit)
    chosen.sort(key=lambda block: (block.evidence.exchange.index, block.evidence.exchange.parts))
    by_call = groupby(chosen, lambda block: block.evidence.exchange)
    return "\n".join(_written(transcript, call, list(own), is_in_view(call)) for call, own in by_call)


def expected_tokens(transcript: AnalyzedHistory, cut: int) -> int:
    """Return about what the excerpts from before `cut` would take without a limit."""
    blocks = _blocks_by_evidence(transcript, lambda call: call.index >= cut, set())
    return sum(block.size for own in blocks.values() for block in own if block.worth) // 4


def _blocks_by_evidence(
    transcript: AnalyzedHistory, is_in_view: Callable[[Exchange], bool], named: Set[str]
) -> dict[Evidence, list[_Block]]:
    """Cut the evidence that is not in view into blocks. What later evidence shows again or replaces has no worth."""
    evidence = transcript.once(quotable_evidence)
    now = len(transcript.history.step_starts) - 1
    file_worth = _worth_of_files(evidence, named, now)
    shown_later: dict[str, set[str]] = {}
    replaced_later: dict[str, set[str]] = {}
    blocks: dict[Evidence, list[_Block]] = {}
    for piece in evidence:
        shown = set.intersection(*(shown_later.setdefault(name, set()) for name in piece.names))
        replaced = set[str]().union(*(replaced_later.setdefault(name, set()) for name in piece.names))
        worth = max(file_worth[name] for name in piece.names)
        worth *= WORTH_OF_SOURCE[piece.source] * fading(now - piece.exchange.step)
        # A search is quoted even from the tail, since a later prune may clear it from there.
        is_needed = piece.source is Source.SEARCH or not is_in_view(piece.exchange)
        if piece.source is Source.SEARCH and is_in_view(piece.exchange):
            worth = 0
        blocks[piece] = list(_blocks_of(piece, worth, shown, replaced)) if is_needed else []
        for passage in piece.passages:
            lines = set(map(bare_line, passage.lines))
            for name in piece.names:
                (replaced_later if passage.is_old_text else shown_later)[name] |= lines
    return blocks


def _worth_of_files(evidence: list[Evidence], named: Set[str], now: int) -> dict[str, float]:
    last_use: dict[str, int] = {}
    last_edit: dict[str, int] = {}
    for piece in reversed(evidence):
        for name in piece.names:
            if piece.source is not Source.SEARCH or name not in last_use:
                last_use[name] = piece.exchange.step
            if piece.source is Source.EDIT:
                last_edit[name] = piece.exchange.step
    worth = {name: fading(now - step) for name, step in last_use.items()}
    for name, step in last_edit.items():
        worth[name] *= 1 + EDITED_FILE * fading(now - step)
    for name in named & worth.keys():
        worth[name] = NAMED_FILE * max(worth[name], 1)
    return worth


def _blocks_of(evidence: Evidence, worth: float, shown: Set[str], replaced: Set[str]) -> Iterator[_Block]:
    """Yield the blocks that must be quoted for the evidence to count as shown."""
    for passage in evidence.passages:
        if passage.is_old_text:
            yield _Block(evidence, passage, 0, _both_ends(passage.lines), 0)
            continue
        for start, lines in _split(passage.lines) if passage.is_divisible else [(0, passage.lines)]:
            bare = {line for line in map(bare_line, lines) if line}
            telling = {line for line in bare if len(line) >= MIN_TELLING_CHARACTERS}
            new_share = len(telling - shown - replaced) / (len(telling) or 1)
            quoted = with_one_line_number(lines) if _may_be_numbered(evidence, lines) else lines
            yield _Block(evidence, passage, passage.start + start, quoted, worth * new_share)


def _may_be_numbered(evidence: Evidence, lines: Sequence[str]) -> bool:
    """Return whether numbers that open these lines would be the reader's, and not the first column of a table."""
    if evidence.source is not Source.READ:
        return False
    is_padded = any(line.startswith(" ") for line in lines[:1])  # as by `cat -n`
    return is_padded or not (evidence.exchange.command or any(name.endswith(".tsv") for name in evidence.names))


def _both_ends(lines: Sequence[str]) -> Sequence[str]:
    if len(lines) <= WHOLE_OLD_TEXT_LINES:
        return lines
    return [*lines[:OLD_TEXT_LINES], GAP, *lines[-OLD_TEXT_LINES:]]


def _split(lines: Sequence[str]) -> list[tuple[int, Sequence[str]]]:
    pieces: list[tuple[int, Sequence[str]]] = []
    start = 0
    for end, line in enumerate(lines, 1):
        is_at_blank = end - start >= MIN_BLOCK_LINES and not bare_line(line)
        if is_at_blank or end - start >= MAX_BLOCK_LINES or end == len(lines):
            pieces.append((start, lines[start:end]))
            start = end
    return pieces or [(0, lines)]


def _choose(transcript: AnalyzedHistory, remaining: dict[Evidence, list[_Block]], limit: int) -> list[_Block]:
    """Take blocks by their average worth with the later evidence that each needs. `remaining` is used up."""
    candidates = [block for own in remaining.values() for block in own if block.worth]
    queue = [(-block.worth, number) for number, block in enumerate(candidates)]
    heapq.heapify(queue)
    chosen: list[_Block] = []
    has_heading: set[Exchange] = set()
    while queue and limit >= MIN_SPARE_TOKENS:
        rank, number = heapq.heappop(queue)
        block = candidates[number]
        if block not in remaining[block.evidence]:
            continue
        group = [*_with_its_script(block, remaining), *_needed_after(block.evidence, remaining)]
        size = sum(each.size for each in group)
        average = sum(each.worth * each.size for each in group) / size
        if queue and average < -queue[0][0] and average < -rank:
            heapq.heappush(queue, (-average, number))
            continue
        if size > MAX_CHARACTERS_PER_TOKEN * limit:
            continue
        calls = {each.evidence.exchange for each in group} - has_heading
        texts = [*(_heading(transcript, call) for call in calls), *map(_costed_text, group)]
        texts += [PARTIAL for call in calls if argument_passages(call)]
        if (tokens := transcript.count_tokens("\n".join(texts)) + 1) <= limit:
            limit -= tokens
            chosen += group
            has_heading |= calls
            for each in group:
                remaining[each.evidence].remove(each)
    return chosen


def _with_its_script(block: _Block, remaining: dict[Evidence, list[_Block]]) -> list[_Block]:
    """Return the block, with the rest of its call where that is a script or a search, which make sense only whole."""
    is_whole = block.evidence.source is Source.SEARCH or not block.passage.is_divisible
    return list(remaining[block.evidence]) if is_whole else [block]


def _needed_after(evidence: Evidence, remaining: dict[Evidence, list[_Block]]) -> list[_Block]:
    """Return the blocks of all later evidence about the same files that are not yet taken."""
    reached = dict.fromkeys(evidence.later)
    waiting = list(reached)
    while waiting:
        for later in waiting.pop().later:
            if later not in reached:
                reached[later] = None
                waiting.append(later)
    return [block for later in reached for block in remaining[later]]


def _costed_text(block: _Block) -> str:
    """Return the most that a block can add to its excerpt."""
    return "\n".join([_label(block.passage), GAP, *block.lines])


def _label(passage: Passage) -> str:
    is_patch_header = passage.label.startswith("***")
    return passage.label if is_patch_header or not passage.label else f"[{passage.label}]"


def _heading(transcript: AnalyzedHistory, call: Exchange, is_in_view: bool = False) -> str:
    line = call_line(call)
    if is_search(call) and output_of(call):
        line = line._replace(outcome="")  # its lines about these files follow
    elif is_script(call):
        line = line._replace(call=call.call.name)  # the script follows in full
    note = "this call is also in the messages after this note" if is_in_view else "may have changed since"
    return f"=== {cited(transcript, call.index) or 'Call:'} {escape_control_tags(line.text)} ({note})"


def _written(transcript: AnalyzedHistory, call: Exchange, blocks: list[_Block], is_in_view: bool) -> str:
    """Write one call's blocks under its heading: those of its arguments, and then those of its result."""
    body: list[str] = []
    blocks.sort(key=lambda block: (not block.passage.label, block.passage.order, block.start))
    for (label, _), group in groupby(blocks, lambda block: (_label(block.passage), block.passage.order)):
        own = list(group)
        if label or body:
            body.append(label or "[result]")
        body += _with_gaps(own, _length(call, own[0].passage))
    if len({block.passage.order for block in blocks if block.passage.label}) < argument_passages(call):
        body.append(PARTIAL)
    text = _LIKE_HEADING.sub("> ", "\n".join(body))
    return f"{_heading(transcript, call, is_in_view)}\n{escape_trusted_tags(text, transcript.profile.markers)}".rstrip(
        "\n"
    )


def _length(call: Exchange, passage: Passage) -> int:
    """Return the number of lines in the text that a passage is from, or 0 if its block marks its own gaps."""
    if passage.is_old_text or not passage.lines:
        return 0
    return len(passage.lines) if passage.label else output_of(call).count("\n") + 1


def _with_gaps(blocks: list[_Block], length: int) -> list[str]:
    """Return the lines of blocks from one text of `length` lines, with a mark wherever some are left out."""
    lines: list[str] = []
    position = 0
    for block in blocks:
        if block.start > position:
            lines.append(GAP)
        lines += block.lines[max(0, position - block.start) :]
        position = max(position, block.start + len(block.lines))
    return [*lines, GAP] if position < length else lines
