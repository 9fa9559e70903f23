"""Shortening old tool results in one batch, by what each is and whether it is still live.

Call arguments are never touched, because a model copies a marker that it finds in its own calls into real files.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from onward.compaction.checkpoint import Checkpoint
from onward.compaction.images import EVICTED
from onward.compaction.layout import with_parts
from onward.compaction.omissions import NOTICE_TOKENS, At, Omissions
from onward.compaction.situation import Situation, Summaries
from onward.handoff.working_set import UNDER_EDIT, fading
from onward.transcript.exchanges import Exchange, exchanges
from onward.transcript.file_events import TELLING_CHARS, Seen, Written, file_events, lines_of
from onward.transcript.message import Kind, Part
from onward.transcript.paths import may_be_same, segments
from onward.transcript.results import Nature, nature

WHOLE_STEPS = 3  # the newest, left alone: the agent is still acting on them
TRIMMED_STEPS = 10  # logs up to this age keep their ends, where the command and the verdict are; older ones are cleared
TRIMMED_SHARE = 0.1  # of the room; in a small one, fewer results keep their ends
TRIM_OVER, TRIM_TO = 600, 300  # tokens
CLEAR_OVER = 120  # tokens; a smaller result is hardly longer than its notice
READS_SHARE = 0.3  # of the room, for the reads of files that stay; those under edit stay beyond it
TRIMMED_NAMES, CLEARED_NAMES = 0.1, 0.04  # of a result's tokens, the most that its names may take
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
    def nature(self) -> Nature:
        return nature(self.exchange) if self.exchange else Nature.LOG


def freeable(situation: Situation, draft: Checkpoint) -> dict[int, int]:
    """About how many tokens `prune` would free, for each number of newest steps that it leaves whole."""
    edges = [0] * WHOLE_STEPS + [*situation.history.cuts, len(situation.history)]
    freed = dict.fromkeys(range(WHOLE_STEPS + 1), 0)
    for result in _expendable(situation, draft):
        names = {Fate.TRIMMED: TRIMMED_NAMES, Fate.CLEARED: CLEARED_NAMES}.get(result.fate, 0)
        kept = NOTICE_TOKENS + (TRIM_TO if result.fate is Fate.TRIMMED else 0) + int(names * result.tokens * 0.7)
        for whole in freed:
            freed[whole] += result.tokens - kept if _goes(result, edges[-whole - 1], whole) else 0
    return freed


def prune(situation: Situation, draft: Checkpoint, whole: int = WHOLE_STEPS) -> Checkpoint:
    history = situation.history
    end = ([0] * whole + [*history.cuts, len(history)])[-whole - 1]
    chosen = [result for result in _expendable(situation, draft) if _goes(result, end, whole)]
    if not chosen:
        return draft
    omissions = Omissions(situation, draft, [result.at for result in chosen])
    changes = {result.at: _shortened(result, omissions) for result in chosen}
    trimmed = {result.at for result in chosen if result.fate is Fate.TRIMMED}
    return with_parts(history, draft, changes, situation.count, trimmed)


def _goes(result: _Result, end: int, whole: int) -> bool:
    """Whether a prune shortens it, if that leaves `whole` steps alone, which start at `end`."""
    return result.at[0] < end and not (result.is_live and whole in (0, WHOLE_STEPS))


def _shortened(result: _Result, omissions: Omissions) -> str:
    is_harmless = result.nature in (Nature.FILE, Nature.LOOK)
    if result.part.kind is Kind.IMAGE:
        return EVICTED
    if result.fate is Fate.TEMPLATE:
        return omissions.template(result.at)
    if result.fate is Fate.REPEATED:
        return omissions.repeated(result.at, result.again)
    if result.fate is Fate.TRIMMED:
        return omissions.trimmed(result.at, TRIM_TO + NOTICE_TOKENS, int(TRIMMED_NAMES * result.tokens), is_harmless)
    return omissions.cleared(result.at, int(CLEARED_NAMES * result.tokens), is_harmless)


def _expendable(situation: Situation, draft: Checkpoint) -> Iterator[_Result]:
    """Each result that a prune would shorten, with how. Newest first, but for the reads of files."""
    history = situation.history
    young = min(TRIMMED_STEPS, WHOLE_STEPS + situation.share(TRIMMED_SHARE) // TRIM_TO)
    old = history.cuts[-young] if len(history.cuts) > young else 0
    read_by_summariser = situation.summary.length if situation.summary else 0
    later = _Later()
    reads = []
    for result in _results(situation, draft):
        index, number = result.at
        is_whole = number not in draft.replaced(index)
        if result.part.kind is Kind.IMAGE:
            if index < old:
                yield result
        elif result.at in situation.transcript.finished_templates:
            yield replace(result, fate=Fate.TEMPLATE)
        elif is_whole and (again := later.showing(result)):
            yield replace(result, fate=Fate.REPEATED, again=again)
        elif result.nature is Nature.FILE and is_whole:
            reads.append(result)
        elif (
            result.nature is Nature.IRREPLACEABLE
            and is_whole
            and index >= read_by_summariser
            and situation.summaries is not Summaries.NONE
        ):
            continue
        elif index < old:
            yield result
        elif result.tokens > TRIM_OVER and is_whole:
            yield replace(result, fate=Fate.TRIMMED)
    yield from _surplus_reads(situation, reads)


def _results(situation: Situation, draft: Checkpoint) -> Iterator[_Result]:
    """Those in view that are worth shortening, newest first."""
    history, provenance = situation.history, situation.transcript.provenance
    start = max(draft.fold, history.floor)
    calls = {(each.index, number): each for each in exchanges(situation.transcript, start) for number in each.parts}
    for index in reversed(range(start, len(history))):
        edit = draft.edits.get(index)
        for number, part in reversed(list(enumerate(history.messages[index].parts))):
            tokens = part.tokens
            if edit and number in edit.parts:
                tokens = len(edit.parts[number] or "") // 4 if number in edit.trimmed else 0
            is_image = part.kind is Kind.IMAGE and part.call_id is not None and tokens
            is_text = number in provenance[index].outputs or (index, number) in situation.transcript.finished_templates
            if is_image or (is_text and tokens > CLEAR_OVER):
                yield _Result((index, number), part, tokens, calls.get((index, number)))


class _Later:
    """Finds results that a later one repeats. It remembers each that it is asked about, so ask newest first."""

    def __init__(self) -> None:
        self._texts: dict[str, int] = {}
        self._reads: dict[str, list[tuple[int, Seen]]] = {}  # with their messages, by path

    def showing(self, result: _Result) -> int:
        """The message that makes `result` redundant, or 0."""
        if again := self._texts.get(result.part.text):
            return again
        events = file_events(result.exchange) if result.exchange else []
        seen = next((event for event in events if isinstance(event, Seen) and event.output), None)
        if seen is None:
            self._texts[result.part.text] = result.at[0]
            return 0
        reads = self._reads.setdefault(seen.path, [])
        if later := [each for each in reads[-MOST_COMPARED:] if each[1] is not seen]:
            lines, shown = _telling(seen), set[str]().union(*(_telling(each) for _, each in later))
            if any(each.is_whole for _, each in later) or len(lines & shown) >= SHOWN_AGAIN * len(lines) > 0:
                return later[-1][0]
        reads.append((result.at[0], seen))
        return 0


def _telling(seen: Seen) -> set[str]:
    return {line for line in lines_of(seen) if len(line) >= TELLING_CHARS}


def _surplus_reads(situation: Situation, reads: list[_Result]) -> Iterator[_Result]:
    """The reads that may go: those overwritten since, and those beyond READS_SHARE of the room.

    Those within the share are given too, marked `is_live`. Other reads of a file under edit are not given.
    """
    cuts = situation.history.cuts
    recent = exchanges(situation.transcript, cuts[-EDIT_STEPS] if len(cuts) > EDIT_STEPS else 0) if reads else []
    changes = [(each, event) for each in recent for event in file_events(each) if not isinstance(event, Seen)]
    edited = {event.path: each.step for each, event in changes}
    overwritten = {event.path: each.index for each, event in changes if isinstance(event, Written)}

    def latest(by_path: dict[str, int], read: _Result) -> int | None:
        own = [segments(each.path) for each in file_events(read.exchange)] if read.exchange else []
        return max(
            (at for mine in own for path, at in by_path.items() if may_be_same(segments(path), mine)), default=None
        )

    def worth(read: _Result) -> float:
        step = latest(edited, read)
        of_edit = 0.0 if step is None else UNDER_EDIT * fading(len(cuts) - step)
        return fading(len(cuts) - (read.exchange.step if read.exchange else 0)) + of_edit

    if not situation.room.holds_files:
        yield from reads
        return
    left = situation.share(READS_SHARE)
    for read in sorted(reads, key=worth, reverse=True):
        is_overwritten = (latest(overwritten, read) or 0) > read.at[0]
        if is_overwritten or (read.tokens > left and latest(edited, read) is None):
            yield read
            continue
        left -= read.tokens
        if latest(edited, read) is None:
            yield replace(read, is_live=True)
