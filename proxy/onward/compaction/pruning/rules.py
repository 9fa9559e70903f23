"""The rules that decide what a prune does with each tool result.

Every result is offered to the functions in `RULES`, in order. A rule returns a `PruneDecision`, or None to leave the
result to the next rule. A result that no rule decides on is kept. Results are offered newest first, so a rule can know
what came after a result.

To add a rule:

1. Write a function with the signature of `Rule`, and put it into `RULES` at the right priority.
2. If it shortens a result in a new way, add a `PruneAction`, its text in `notices`, and a case in `prune._replacement`.
3. Test it in tests/compaction/pruning, and measure what it is worth with a row in tests/benchmarks/ablation.py.

A rule need not protect the newest steps or skip small results, since `prune` does both. Later rules never see a result
that an earlier rule has decided on, so a rule placed before `clear_repeated_results` also hides that result's repeats.

Shares are of the *working size*, which is the size that a checkpoint is made for: see `context.ViewBudget`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import base_name, normalize_line, paths_edited, paths_read
from onward.analysis.tools.results import ResultKind, classify_result
from onward.compaction.context import PlanContext, SummaryMode
from onward.compaction.handoff.relevance import names_under_discussion
from onward.history.history import History
from onward.history.memo import Memo, memoize
from onward.history.message import Part, PartKind
from onward.history.pairing import PartPosition

# Recent logs keep their ends, where the command and the verdict are, and older logs are cleared. Between these two
# numbers of steps count as recent, depending on how many trimmed logs fit their share of the working size.
MIN_RECENT_STEPS = 3
MAX_RECENT_STEPS = 10
TRIMMED_SHARE = 0.1
# A recent result that is longer than the first size is trimmed to the second.
MAX_UNTRIMMED_TOKENS = 600
TRIMMED_TOKENS = 300
# The share of the working size for the reads of files that stay. Files that are in use stay even beyond it.
FILE_READS_SHARE = 0.3
# A file counts as in use for so many steps after an edit.
EDITED_FILE_STEPS = 40
# A read is superseded once later results show this share of its lines.
MIN_REPEATED_LINE_SHARE = 0.9
# A read is compared with only so many of the nearest later reads of the same file.
MAX_COMPARED_READS = 20


class PruneAction(Enum):
    """What a prune does with a result.

    Attributes:
        KEEP: Leave the result as it is.
        TRIM: Keep only the result's ends and its unique lines.
        CLEAR: Replace the result with a notice.
        CLEAR_REPEAT: Replace the result with a pointer to the later result that shows the same.
        CLEAR_TEMPLATE: Replace the template of a finished slash command with a notice.
        CLEAR_IF_SURPLUS: Clear this read of a file if the file is not in use and newer reads fill FILE_READS_SHARE.
    """

    KEEP = auto()
    TRIM = auto()
    CLEAR = auto()
    CLEAR_REPEAT = auto()
    CLEAR_TEMPLATE = auto()
    CLEAR_IF_SURPLUS = auto()


@dataclass(frozen=True, slots=True)
class PruneCandidate:
    """A part in the view that is large enough to prune: a tool's text or image, or a slash command's template.

    Attributes:
        position: Where the part is in the history.
        part: The part as the client sent it.
        tokens: The part's size as the view shows it now.
        exchange: The exchange whose result the part is, or None if no tool call is known for it.
        is_trimmed: Whether an earlier checkpoint has already replaced the part with other content.
    """

    position: PartPosition
    part: Part
    tokens: int
    exchange: Exchange | None
    is_trimmed: bool

    @property
    def message_index(self) -> int:
        """The index of the message that holds the part."""
        return self.position[0]

    @property
    def result_kind(self) -> ResultKind:
        """What the result holds. A result without a known tool call is treated as a log."""
        return classify_result(self.exchange) if self.exchange else ResultKind.LOG


class PruneDecision(NamedTuple):
    """A rule's decision about one candidate.

    Attributes:
        action: What to do with the candidate.
        repeated_at: For CLEAR_REPEAT, the index of the later message that shows the same.
        is_last_resort: Whether the candidate is still of use, so that only a last-resort prune takes it.
    """

    action: PruneAction
    repeated_at: int = 0
    is_last_resort: bool = False


class PruneScan:
    """What the rules can know during one pass over the candidates.

    Attributes:
        context: The call that is being planned.
        repeats: The results that the pass has seen so far, which are all later than the current candidate.
    """

    def __init__(self, context: PlanContext) -> None:
        self.context = context
        self.repeats = RepeatFinder()
        affordable_steps = MIN_RECENT_STEPS + context.share_of_working_size(TRIMMED_SHARE) // TRIMMED_TOKENS
        self._recent_start = _start_of_last_steps(context.history, min(MAX_RECENT_STEPS, affordable_steps))

    def is_old(self, candidate: PruneCandidate) -> bool:
        """Return whether a candidate lies before the recent steps."""
        return candidate.message_index < self._recent_start


Rule = Callable[[PruneCandidate, PruneScan], PruneDecision | None]


def clear_old_images(candidate: PruneCandidate, scan: PruneScan) -> PruneDecision | None:
    """Clear a tool's image once it is old. No later rule applies to images."""
    if candidate.part.kind is not PartKind.IMAGE:
        return None
    return PruneDecision(PruneAction.CLEAR if scan.is_old(candidate) else PruneAction.KEEP)


def clear_finished_templates(candidate: PruneCandidate, scan: PruneScan) -> PruneDecision | None:
    """Clear the template of a slash command that the user has moved on from."""
    if candidate.position in scan.context.analysis.finished_templates:
        return PruneDecision(PruneAction.CLEAR_TEMPLATE)
    return None


def clear_repeated_results(candidate: PruneCandidate, scan: PruneScan) -> PruneDecision | None:
    """Clear a result that a later result shows again."""
    if candidate.is_trimmed:
        return None
    repeated_at = scan.repeats.find_or_remember(candidate)
    if repeated_at:
        return PruneDecision(PruneAction.CLEAR_REPEAT, repeated_at)
    return None


def clear_surplus_file_reads(candidate: PruneCandidate, scan: PruneScan) -> PruneDecision | None:
    """Keep or clear a read of a file as a whole, since a file's two ends are of no use for editing it."""
    if candidate.result_kind is ResultKind.FILE and not candidate.is_trimmed:
        return PruneDecision(PruneAction.CLEAR_IF_SURPLUS)
    return None


def keep_until_summarised(candidate: PruneCandidate, scan: PruneScan) -> PruneDecision | None:
    """Keep a result that cannot be had again until a summary has read it."""
    context = scan.context
    if candidate.is_trimmed or context.summary_mode is SummaryMode.UNAVAILABLE:
        return None
    summarised_count = context.summary.length if context.summary else 0
    if candidate.result_kind is ResultKind.IRREPLACEABLE and candidate.message_index >= summarised_count:
        return PruneDecision(PruneAction.KEEP)
    return None


def clear_old_results(candidate: PruneCandidate, scan: PruneScan) -> PruneDecision | None:
    """Clear any other result once it is old."""
    if scan.is_old(candidate):
        return PruneDecision(PruneAction.CLEAR)
    return None


def trim_long_results(candidate: PruneCandidate, scan: PruneScan) -> PruneDecision | None:
    """Trim a recent result that is long."""
    if candidate.tokens > MAX_UNTRIMMED_TOKENS and not candidate.is_trimmed:
        return PruneDecision(PruneAction.TRIM)
    return None


RULES: tuple[Rule, ...] = (
    clear_old_images,
    clear_finished_templates,
    clear_repeated_results,
    clear_surplus_file_reads,
    keep_until_summarised,
    clear_old_results,
    trim_long_results,
)


def apply_rules(
    context: PlanContext, newest_first: Iterable[PruneCandidate]
) -> Iterator[tuple[PruneCandidate, PruneDecision]]:
    """Yield each candidate that the rules would shorten, with the decision on how."""
    scan = PruneScan(context)
    file_reads = []
    for candidate in newest_first:
        decision = _first_decision(candidate, scan)
        if decision.action is PruneAction.CLEAR_IF_SURPLUS:
            file_reads.append(candidate)
        elif decision.action is not PruneAction.KEEP:
            yield candidate, decision
    if file_reads:
        yield from _decide_file_reads(context, file_reads)


def _first_decision(candidate: PruneCandidate, scan: PruneScan) -> PruneDecision:
    for rule in RULES:
        if decision := rule(candidate, scan):
            return decision
    return PruneDecision(PruneAction.KEEP)


def _decide_file_reads(
    context: PlanContext, newest_first: list[PruneCandidate]
) -> Iterator[tuple[PruneCandidate, PruneDecision]]:
    """Decide on all reads of files together, since they compete for FILE_READS_SHARE.

    Reads of a file that is being edited or discussed are never cleared. Of the others, the newest that fit the share
    are cleared only as a last resort.
    """
    if not context.budget.has_space_for_files:
        for read in newest_first:
            yield read, PruneDecision(PruneAction.CLEAR)
        return

    names_in_use = _find_names_in_use(context)
    remaining_tokens = context.share_of_working_size(FILE_READS_SHARE)
    other_reads = []
    for read in newest_first:
        if read.exchange and not names_in_use.isdisjoint(map(base_name, paths_read(read.exchange))):
            remaining_tokens -= read.tokens
        else:
            other_reads.append(read)
    for read in other_reads:
        fits = read.tokens <= remaining_tokens
        if fits:
            remaining_tokens -= read.tokens
        yield read, PruneDecision(PruneAction.CLEAR, is_last_resort=fits)


def _find_names_in_use(context: PlanContext) -> set[str]:
    recent_exchanges = list_exchanges(context.analysis, _start_of_last_steps(context.history, EDITED_FILE_STEPS))
    edited_names = {base_name(path) for exchange in recent_exchanges for path in paths_edited(exchange)}
    return edited_names | names_under_discussion(context.analysis)


def _start_of_last_steps(history: History, step_count: int) -> int:
    """Return the index at which the last `step_count` steps start, or 0 if there are no earlier steps."""
    if len(history.step_starts) <= step_count:
        return 0
    return history.step_starts[-step_count]


@dataclass(slots=True)
class _FileRead:
    """The text of a read, and the index of the message that holds it."""

    message_index: int
    text: str
    memo: Memo = field(default_factory=dict)

    @property
    @memoize
    def lines(self) -> set[str]:
        """The distinct lines. Most files are read only once, and their lines are never needed."""
        return set(map(normalize_line, self.text.split("\n"))) - {""}


class RepeatFinder:
    """Finds the results that a later result repeats. It has to be given the results newest first."""

    def __init__(self) -> None:
        self._index_by_text: dict[str, int] = {}
        self._reads_by_paths: dict[tuple[str, ...], list[_FileRead]] = {}

    def find_or_remember(self, candidate: PruneCandidate) -> int | None:
        """Return the index of the later message that makes a candidate redundant, or else remember the candidate."""
        text = candidate.part.text
        if text in self._index_by_text:
            return self._index_by_text[text]
        paths = tuple(paths_read(candidate.exchange)) if candidate.exchange else ()
        if not paths:
            self._index_by_text[text] = candidate.message_index
            return None

        # Reads of one file are compared by their lines, since the ranges and the line numbers may differ.
        read = _FileRead(candidate.message_index, text)
        later_reads = self._reads_by_paths.setdefault(paths, [])
        if later_reads and read.lines:
            shared_lines = [(later, read.lines & later.lines) for later in later_reads[-MAX_COMPARED_READS:]]
            repeated_lines = set[str]().union(*(lines for _, lines in shared_lines))
            if len(repeated_lines) >= MIN_REPEATED_LINE_SHARE * len(read.lines):
                closest, _ = max(shared_lines, key=lambda pair: len(pair[1]))
                return closest.message_index
        later_reads.append(read)
        return None
