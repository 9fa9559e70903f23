"""Shortening old tool results in one batch, by what each is and whether it is still live.

Call arguments are never touched, because a model copies a marker that it finds in its own calls into real files.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from onward.analysis.tools.exchanges import Exchange, exchanges
from onward.analysis.tools.files import bare_line, base_name, paths_edited, paths_read
from onward.analysis.tools.results import ResultKind, nature
from onward.compaction.checkpoint import Checkpoint
from onward.compaction.context import PlanContext, SummaryMode
from onward.compaction.handoff.relevance import words_under_discussion
from onward.compaction.layout import with_parts
from onward.compaction.pruning.images import EVICTED_IMAGE_NOTICE
from onward.compaction.pruning.notices import NOTICE_TOKENS, At, Omissions
from onward.history.message import Part, PartKind

PROTECTED_STEPS = 3  # the newest, left alone: the agent is still acting on them
TRIMMED_STEPS = 10  # logs up to this age keep their ends, where the command and the verdict are; older ones are cleared
TRIMMED_SHARE = 0.1  # of the room; in a small one, fewer results keep their ends
MAX_UNTRIMMED_TOKENS, TRIM_TO = 600, 300  # tokens
CLEAR_OVER = 120  # tokens; a smaller result is hardly longer than its notice
READS_SHARE = 0.3  # of the room, for the reads of files that stay; those under edit stay beyond it
SHOWN_AGAIN = 0.9  # of a read's lines; when later results show this many, the read is superseded
MOST_COMPARED = 20  # later reads of a file that an earlier one is compared with: the nearest
EDIT_STEPS = 40  # a file is under edit for this long after a change


class Fate(Enum):
    TRIMMED = auto()
    CLEARED = auto()
    TEMPLATE = auto()  # of a slash command that is finished
    REPEATED = auto()  # cleared, with a pointer to the later result that shows the same


@dataclass(frozen=True, slots=True)
class _Result:
    at: At
    part: Part
    tokens: int  # as it is shown now
    exchange: Exchange | None  # None where no call is known for it
    fate: Fate = Fate.CLEARED
    again: int = 0  # the message that repeats it
    is_live: bool = False  # a read that is still of use: only a last-resort prune, which leaves one step, takes it

    @property
    def nature(self) -> ResultKind:
        return nature(self.exchange) if self.exchange else ResultKind.LOG


def estimate_freeable_tokens(situation: PlanContext, draft: Checkpoint) -> dict[int, int]:
    """About how many tokens `prune` would free, for each number of newest steps that it leaves whole."""
    edges = [0] * PROTECTED_STEPS + [*situation.history.step_starts, len(situation.history)]
    freed = dict.fromkeys(range(PROTECTED_STEPS + 1), 0)
    for result in _expendable(situation, draft):
        kept = NOTICE_TOKENS + (TRIM_TO if result.fate is Fate.TRIMMED else 0)
        for whole in freed:
            freed[whole] += result.tokens - kept if _goes(result, edges[-whole - 1], whole) else 0
    return freed


def prune(situation: PlanContext, draft: Checkpoint, whole: int = PROTECTED_STEPS) -> Checkpoint:
    history = situation.history
    end = ([0] * whole + [*history.step_starts, len(history)])[-whole - 1]
    chosen = [result for result in _expendable(situation, draft) if _goes(result, end, whole)]
    if not chosen:
        return draft
    omissions = Omissions(situation)
    changes = {result.at: _shortened(result, omissions) for result in chosen}
    trimmed = {result.at for result in chosen if result.fate is Fate.TRIMMED}
    return with_parts(history, draft, changes, situation.count_tokens, trimmed)


def _goes(result: _Result, end: int, whole: int) -> bool:
    """Whether a prune shortens it, if that leaves `whole` steps alone, which start at `end`."""
    return result.at[0] < end and not (result.is_live and whole in (0, PROTECTED_STEPS))


def _shortened(result: _Result, omissions: Omissions) -> str:
    is_harmless = result.nature in (ResultKind.FILE, ResultKind.LOOK)
    if result.part.kind is PartKind.IMAGE:
        return EVICTED_IMAGE_NOTICE
    if result.fate is Fate.TEMPLATE:
        return omissions.template(result.at)
    if result.fate is Fate.REPEATED:
        return omissions.repeated(result.at, result.again)
    if result.fate is Fate.TRIMMED:
        return omissions.trimmed(result.at, TRIM_TO + NOTICE_TOKENS, is_harmless)
    return omissions.cleared(result.at, is_harmless)


def _expendable(situation: PlanContext, draft: Checkpoint) -> Iterator[_Result]:
    """Each result that a prune would shorten, with how. Newest first, but for the reads of files."""
    history = situation.history
    young = min(TRIMMED_STEPS, PROTECTED_STEPS + situation.share_of_working_size(TRIMMED_SHARE) // TRIM_TO)
    old = history.step_starts[-young] if len(history.step_starts) > young else 0
    later = _Later()
    reads = []
    for result in _results(situation, draft):
        index, number = result.at
        is_whole = number not in draft.replaced_parts(index)
        if result.part.kind is PartKind.IMAGE:
            if index < old:
                yield result
        elif result.at in situation.analysis.finished_templates:
            yield replace(result, fate=Fate.TEMPLATE)
        elif is_whole and (again := later.showing(result)):
            yield replace(result, fate=Fate.REPEATED, again=again)
        elif result.nature is ResultKind.FILE and is_whole:
            reads.append(result)
        elif is_whole and _awaits_summary(situation, result):
            continue
        elif index < old:
            yield result
        elif result.tokens > MAX_UNTRIMMED_TOKENS and is_whole:
            yield replace(result, fate=Fate.TRIMMED)
    yield from _surplus_reads(situation, reads)


def _awaits_summary(situation: PlanContext, result: _Result) -> bool:
    """Return whether a result cannot be had again, and a summariser is still to read it."""
    summarised = situation.summary.length if situation.summary else 0
    is_unread = result.at[0] >= summarised and situation.summary_mode is not SummaryMode.UNAVAILABLE
    return result.nature is ResultKind.IRREPLACEABLE and is_unread


def _results(situation: PlanContext, draft: Checkpoint) -> Iterator[_Result]:
    """Those in view that are worth shortening, newest first."""
    history, provenance = situation.history, situation.analysis.provenance
    start = max(draft.fold, history.first_read_index)
    calls = {(each.index, number): each for each in exchanges(situation.analysis, start) for number in each.parts}
    for index in reversed(range(start, len(history))):
        edit = draft.edits.get(index)
        for number, part in reversed(list(enumerate(history.messages[index].parts))):
            tokens = part.tokens
            if edit and number in edit.parts:
                tokens = len(edit.parts[number] or "") // 4 if number in edit.trimmed else 0
            is_image = part.kind is PartKind.IMAGE and part.call_id is not None and tokens
            is_text = number in provenance[index].outputs or (index, number) in situation.analysis.finished_templates
            if is_image or (is_text and tokens > CLEAR_OVER):
                yield _Result((index, number), part, tokens, calls.get((index, number)))


class _Later:
    """Finds results that a later one repeats. It remembers each that it is asked about, so ask newest first."""

    def __init__(self) -> None:
        self._texts: dict[str, int] = {}
        self._reads: dict[tuple[str, ...], list[tuple[int, set[str]]]] = {}  # the message and lines of each, by paths

    def showing(self, result: _Result) -> int:
        """The message that makes `result` redundant, or 0."""
        if again := self._texts.get(result.part.text):
            return again
        paths = tuple(paths_read(result.exchange)) if result.exchange else ()
        if not paths:
            self._texts[result.part.text] = result.at[0]
            return 0
        reads = self._reads.setdefault(paths, [])
        lines = set(map(bare_line, result.part.text.split("\n"))) - {""}
        later = reads[-MOST_COMPARED:]
        shown = set[str]().union(*(own for _, own in later))
        if len(lines & shown) >= SHOWN_AGAIN * len(lines) > 0:
            return max(later, key=lambda read: len(lines & read[1]))[0]
        reads.append((result.at[0], lines))
        return 0


def _surplus_reads(situation: PlanContext, reads: list[_Result]) -> Iterator[_Result]:
    """Yield the reads that may go, which are the oldest beyond READS_SHARE of the room.

    Those within the share are yielded too, marked `is_live`. Reads of a file that is under edit or under discussion
    are never yielded.
    """
    if not situation.budget.has_space_for_files:
        yield from reads
        return
    cuts = situation.history.step_starts
    recent = exchanges(situation.analysis, cuts[-EDIT_STEPS] if len(cuts) > EDIT_STEPS else 0) if reads else []
    in_use = {base_name(path) for each in recent for path in paths_edited(each)}
    in_use |= situation.analysis.once(words_under_discussion) if reads else set()
    others = []
    left = situation.share_of_working_size(READS_SHARE)
    for read in reads:
        if read.exchange and not in_use.isdisjoint(map(base_name, paths_read(read.exchange))):
            left -= read.tokens
        else:
            others.append(read)
    for read in others:
        is_live = read.tokens <= left
        left -= read.tokens if is_live else 0
        yield replace(read, is_live=is_live)
