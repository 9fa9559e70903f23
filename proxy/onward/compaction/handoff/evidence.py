"""Finds the past exchanges that show the text of files, and decides which of them a handoff may quote.

Onward cannot see the disk, and never works out what a file holds. It quotes the history, so that the model can draw the
conclusions that it would have drawn without Onward. That is safe only if nothing later is left out:

- A piece of *evidence* about a file is quoted only with all later evidence about that file: reads, edits with the
  tool's answer, search hits, and the lines in which a test or a build points into the file.
- Evidence is *invalidated*, and not quoted at all, once anything else has mentioned the file: a script, an unknown
  tool, an edit that the harness reports as failed, or a notice. Staging or committing a file does not count.

The history is read backwards, so when an exchange is reached, all that happened to its files afterwards is known. What
the user and the assistant say about a file invalidates nothing, because the handoff quotes their words.
"""

from __future__ import annotations

import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import recall_queries
from onward.analysis.text.secrets import redact, redact_value
from onward.analysis.tools.arguments import argument_text, iter_leaf_values, join_values
from onward.analysis.tools.call_lines import build_call_line
from onward.analysis.tools.exchanges import Exchange, list_exchanges
from onward.analysis.tools.files import base_name, names_with_extension, paths_edited, paths_read, possible_file_names
from onward.analysis.tools.results import (
    READ_ONLY_KINDS,
    ResultKind,
    classify_result,
    harness_footer,
    says_unchanged,
    tool_output,
)
from onward.analysis.tools.shell import CommandKind, only_commits
from onward.compaction.handoff.search_hits import (
    HitsByFile,
    find_diagnostics,
    find_prefixed_hits,
    find_search_hits,
    strip_diagnostic_positions,
)
from onward.history.memo import Memo, memoize
from onward.history.message import PartKind, Role

# Only so much at the end of a history is searched. Nothing earlier would be worth its space.
MAX_SEARCHED_TOKENS = 400_000
# A longer text is data. It is not quoted, and invalidates the evidence about its file like any other mention.
MAX_QUOTED_CHARACTERS = 400_000
# A script is quoted whole, so a longer one would crowd out all else.
MAX_SCRIPT_CHARACTERS = 20_000

_OLD_TEXT_KEY = re.compile(r"(?i)(?:^|\.)old[^.]*$")
_NEW_TEXT_KEY = re.compile(r"(?i)(?:^|\.)new[^.]*$|^(?:contents?|file_text)$")
_PATCH_SECTION_START = re.compile(r"^(?=\*\*\* (?:Add|Update|Delete) File: )", re.M)
_CAT_OF_ONE_FILE = re.compile(r"cat [^\s;&|]+")
# The lines in which git lists what it has committed or staged, or repeats the commit's subject.
_GIT_LISTING = re.compile(
    r"^(?: create mode \d+ |\[[^]\n]+ [\da-f]{7,}\] |[ AM?]{2} |\t(?:modified|new file): ).*", re.M
)


class EvidenceKind(Enum):
    """What an exchange did to the files that it shows.

    Attributes:
        READ: It shows their text.
        EDIT: It changes them, with an edit tool or a script.
        SEARCH: It shows single lines, as a search or a check does.
    """

    READ = auto()
    EDIT = auto()
    SEARCH = auto()


@dataclass(frozen=True, slots=True)
class EvidenceText:
    """Consecutive lines of one argument of a tool call, or of its result.

    Attributes:
        label: The argument's name or a patch's header, or empty for a result.
        lines: The lines.
        start_line: The index of the first line within the whole argument or result.
        order: The text's position among the labelled texts of its tool call.
        is_divisible: Whether a part of the text may be quoted alone. A part of a script could mislead.
        is_old_text: Whether this is the text that an edit replaces.
        memo: Values that `memoize` has cached on the text.
    """

    label: str
    lines: Sequence[str]
    start_line: int = 0
    order: int = 0
    is_divisible: bool = True
    is_old_text: bool = False
    memo: Memo = field(default_factory=dict, compare=False, repr=False)


@dataclass(eq=False, slots=True)
class Evidence:
    """What one exchange shows of some files.

    Attributes:
        exchange: The exchange.
        kind: What the exchange did to the files.
        names: The base names of the files.
        texts: The lines that the exchange shows.
        successors: For each of the files, the next evidence about it.
    """

    exchange: Exchange
    kind: EvidenceKind
    names: Set[str]
    texts: Sequence[EvidenceText]
    successors: list[Evidence] = field(default_factory=list)


class _OwnEvidence(NamedTuple):
    """The part of an `Evidence` that depends on its exchange alone, and so can be cached from request to request."""

    kind: EvidenceKind
    names: frozenset[str]
    texts: list[EvidenceText]


@memoize
def find_quotable_evidence(analysis: AnalyzedHistory) -> list[Evidence]:
    """Return the evidence that may be quoted, newest first. Each piece needs all that its `successors` lead to."""
    sizes = analysis.history.cumulative_sizes
    start = bisect_left(sizes, sizes[-1].tokens - MAX_SEARCHED_TOKENS, key=lambda size: size.tokens)
    exchanges = list_exchanges(analysis, start)
    known_names = set[str]().union(*map(_own_names, exchanges))
    events: list[tuple[int, Exchange | str]] = [(exchange.result_index, exchange) for exchange in exchanges]
    events += _find_other_texts(analysis, exchanges, start)
    events.sort(key=lambda event: event[0])

    collector = _EvidenceCollector(known_names)
    for _, event in reversed(events):
        if isinstance(event, str):
            collector.invalidate(possible_file_names(event))
        else:
            collector.add_exchange(event)
    return collector.quotable


@memoize
def exchanges_quotable_alone(analysis: AnalyzedHistory) -> set[Exchange]:
    """Return the exchanges that may be quoted on their own, because nothing later bears on their files."""
    return {evidence.exchange for evidence in find_quotable_evidence(analysis) if not evidence.successors}


def is_search_or_check(exchange: Exchange) -> bool:
    """Return whether an exchange is quoted only for its lines about files that other exchanges have read or edited."""
    return classify_result(exchange) is ResultKind.SEARCH or _is_check(exchange)


def is_script(exchange: Exchange) -> bool:
    """Return whether an exchange runs a command of several lines that may change files."""
    command = exchange.command
    return "\n" in command.strip() and exchange.command_kind is CommandKind.OTHER and not only_commits(command)


def count_argument_texts(exchange: Exchange) -> int:
    """Return how many texts a tool call's arguments have, so that an excerpt can say if it lacks some."""
    return sum(bool(text.label) for evidence in _own_evidence(exchange) for text in evidence.texts)


class _EvidenceCollector:
    """Collects the quotable evidence from events that are given newest first."""

    def __init__(self, known_names: Set[str]) -> None:
        self.quotable: list[Evidence] = []
        # These are the known names that have not been invalidated.
        self._tracked_names = set(known_names)
        self._next_evidence: dict[str, Evidence] = {}
        self._invalidated_names: set[str] = set()
        self._paths_read_whole_later: set[str] = set()

    def invalidate(self, names: Set[str]) -> None:
        """Rule out all earlier evidence about these files."""
        self._invalidated_names.update(names)
        self._tracked_names.difference_update(names)

    def add_exchange(self, exchange: Exchange) -> None:
        paths = _own_paths(exchange)
        if paths and self._paths_read_whole_later.issuperset(paths):
            # The later read supersedes this exchange. An earlier one may have spelt the path differently, though, and
            # must not be quoted without this edit.
            self.invalidate({base_name(path) for path in paths_edited(exchange)})
            return
        for evidence in reversed(_find_evidence(exchange, self._tracked_names)):
            self._add_evidence(evidence)
        if _may_change_files_unseen(exchange):
            self.invalidate(_names_invalidated_by(exchange))
        if _reads_whole_file(exchange):
            self._paths_read_whole_later.update(paths_read(exchange))

    def _add_evidence(self, evidence: Evidence) -> None:
        if not self._invalidated_names.isdisjoint(evidence.names):
            self.invalidate(evidence.names)  # This cannot be shown, and so neither can what came before it.
            return
        if shown_later := evidence.names & self._next_evidence.keys():
            evidence.successors = list(dict.fromkeys(self._next_evidence[name] for name in shown_later))
        self._next_evidence.update(dict.fromkeys(evidence.names, evidence))
        self.quotable.append(evidence)


def _find_other_texts(analysis: AnalyzedHistory, exchanges: list[Exchange], start: int) -> Iterator[tuple[int, str]]:
    """Yield the other texts that may mention a file, each with the index of the message at which it takes effect.

    These are what a harness has said between the exchanges or added to a result, and the tool calls without a result.
    """
    history = analysis.history
    provenance = analysis.provenance
    result_parts = {(exchange.result_index, part) for exchange in exchanges for part in exchange.result_parts}
    answered_calls = {(exchange.step, exchange.call.id) for exchange in exchanges}
    for index, message in enumerate(history.messages[start:], start):
        step = bisect_right(history.step_starts, index) - 1
        user_text = provenance[index].user_text
        for part_index, part in enumerate(message.parts):
            if part.kind is PartKind.TOOL_CALL and (step, part.call_id) not in answered_calls:
                yield history.step_end(index) - 1, argument_text(part)
            elif part.kind is PartKind.TEXT and message.role is not Role.ASSISTANT:
                text = harness_footer(part.text) if (index, part_index) in result_parts else part.text
                if text not in user_text:
                    yield index, text.replace(user_text, "")


def _own_paths(exchange: Exchange) -> list[str]:
    return paths_read(exchange) or paths_edited(exchange)


@memoize
def _own_names(exchange: Exchange) -> frozenset[str]:
    return frozenset(map(base_name, _own_paths(exchange)))


def _is_check(exchange: Exchange) -> bool:
    return bool(exchange.command) and exchange.command_kind is CommandKind.CHECK


def _is_plain_read_or_edit(exchange: Exchange) -> bool:
    """Return whether an exchange is a read or an edit that can be quoted, and that was not reported as failed."""
    if not _own_paths(exchange) or exchange.result.failed:
        return False
    return len(exchange.result.text) + len(join_values(exchange.call.arguments)) <= MAX_QUOTED_CHARACTERS


@memoize
def _reads_whole_file(exchange: Exchange) -> bool:
    """Return whether a tool call asked for all of a file, and got more than an error or a note that it is unchanged."""
    if not paths_read(exchange) or exchange.result.failed or says_unchanged(tool_output(exchange)):
        return False
    if exchange.command:
        return bool(_CAT_OF_ONE_FILE.fullmatch(exchange.command.strip()))
    # Any argument besides the path, and an editor tool's "view" command, may be a range.
    given_keys = {key for key, value in exchange.call.arguments.items() if value is not None}
    return len(given_keys - {"command"}) == 1


@memoize
def _may_change_files_unseen(exchange: Exchange) -> bool:
    """Return whether an exchange may have changed files in a way that cannot be quoted."""
    if recall_queries(exchange) or exchange.spec.kind in (ToolKind.TODO, ToolKind.PLAN, ToolKind.ASK):
        return False
    if _is_plain_read_or_edit(exchange):
        return False
    is_quotable = len(exchange.result.text) <= MAX_QUOTED_CHARACTERS
    return not (is_quotable and classify_result(exchange) in READ_ONLY_KINDS and not paths_read(exchange))


def _names_invalidated_by(exchange: Exchange) -> set[str]:
    """Return the names of the files that an exchange may have changed unseen."""
    output = exchange.result.text
    is_quotable = len(output) <= MAX_QUOTED_CHARACTERS
    if only_commits(exchange.command):  # A hook that rewrites a file says so in the output.
        return possible_file_names(_GIT_LISTING.sub("", output))
    if is_quotable and _is_check(exchange):  # The diagnostics themselves are quoted as evidence.
        output = strip_diagnostic_positions(output)
    return possible_file_names(f"{join_values(exchange.call.arguments)}\n{output}")


def _find_evidence(exchange: Exchange, tracked_names: Set[str]) -> list[Evidence]:
    """Return what an exchange shows, oldest first. A search or a check counts only for the files in `tracked_names`."""
    if recall_queries(exchange):
        return []
    if _is_check(exchange):
        return _evidence_from_hits(exchange, find_diagnostics, tracked_names)
    if classify_result(exchange) is ResultKind.SEARCH:
        return _evidence_from_search(exchange, tracked_names)

    evidence = [Evidence(exchange, *own) for own in _own_evidence(exchange)]
    if evidence and exchange.command and classify_result(exchange) is ResultKind.FILE:
        # One command line may both print files and search others.
        evidence[0].names |= possible_file_names(exchange.command) & tracked_names
        evidence += _evidence_from_hits(exchange, find_prefixed_hits, tracked_names - evidence[0].names)
    return evidence


def _evidence_from_search(exchange: Exchange, tracked_names: Set[str]) -> list[Evidence]:
    searched_names = possible_file_names(join_values(exchange.call.arguments)) & tracked_names
    if not searched_names:
        return _evidence_from_hits(exchange, partial(find_search_hits, names=tracked_names), tracked_names)
    # A search within a named file need not repeat that name on each hit, so all of its output counts.
    names = searched_names | (possible_file_names(tool_output(exchange)) & tracked_names)
    return [Evidence(exchange, EvidenceKind.SEARCH, names, [_whole_output(exchange)])]


def _evidence_from_hits(
    exchange: Exchange, find_hits: Callable[[Sequence[str]], HitsByFile], tracked_names: Set[str]
) -> list[Evidence]:
    """Return one piece of evidence for each tracked file to which `find_hits` assigns lines of the output."""
    output = tool_output(exchange)
    if tracked_names.isdisjoint(possible_file_names(output)):
        return []
    lines = output.split("\n")
    evidence = []
    for name, indices in find_hits(lines).items():
        if name in tracked_names:
            texts = [EvidenceText("", [lines[index]], start_line=index) for index in indices]
            evidence.append(Evidence(exchange, EvidenceKind.SEARCH, {name}, texts))
    return evidence


def _whole_output(exchange: Exchange, is_divisible: bool = True) -> EvidenceText:
    return EvidenceText("", tool_output(exchange).split("\n"), is_divisible=is_divisible)


@memoize
def _own_evidence(exchange: Exchange) -> list[_OwnEvidence]:
    """Return what a read, an edit or a script shows of the files that it names."""
    if not _is_plain_read_or_edit(exchange):
        return _script_evidence(exchange)
    names = _own_names(exchange)
    if paths_read(exchange):
        kind = EvidenceKind.SEARCH if says_unchanged(tool_output(exchange)) else EvidenceKind.READ
        return [_OwnEvidence(kind, names, [_whole_output(exchange)])]
    evidence = _edit_evidence(exchange, names)
    if not build_call_line(exchange).has_whole_result:  # The result shows the saved file, or says a lot more.
        evidence.append(_OwnEvidence(EvidenceKind.READ, names, [_whole_output(exchange)]))
    return evidence


def _script_evidence(exchange: Exchange) -> list[_OwnEvidence]:
    """Return a script that names files, such as one that writes a here-document, with its output."""
    if not is_script(exchange) or exchange.result.failed or len(exchange.command) > MAX_SCRIPT_CHARACTERS:
        return []
    names = names_with_extension(possible_file_names(exchange.command))
    if not names:
        return []
    texts = [EvidenceText("command", redact(exchange.command).strip().split("\n"), is_divisible=False)]
    if not build_call_line(exchange).has_whole_result:
        texts.append(_whole_output(exchange, is_divisible=False))
    return [_OwnEvidence(EvidenceKind.EDIT, frozenset(names), texts)]


def _edit_evidence(exchange: Exchange, names: frozenset[str]) -> list[_OwnEvidence]:
    """Return an edit's text arguments as evidence. A patch gives one piece of evidence for each of its files."""
    evidence = []
    texts = []
    orders = itertools.count()
    for key, value in _text_arguments(exchange):
        patch_sections = _PATCH_SECTION_START.split(value)[1:]
        evidence += [_patch_evidence(section, next(orders)) for section in patch_sections]
        if not patch_sections:
            is_old_text = bool(_OLD_TEXT_KEY.search(key))
            is_new_text = not is_old_text and bool(_NEW_TEXT_KEY.search(key))
            lines = value.split("\n")
            texts.append(
                EvidenceText(key, lines, order=next(orders), is_divisible=is_new_text, is_old_text=is_old_text)
            )
    if not texts and not evidence:
        texts.append(EvidenceText("", []))  # The tool call's line alone shows this edit.
    if texts:
        evidence.append(_OwnEvidence(EvidenceKind.EDIT, names, texts))
    return evidence


def _text_arguments(exchange: Exchange) -> Iterator[tuple[str, str]]:
    """Yield an edit's string arguments without secrets, except for those that its one-line description shows."""
    call_line = build_call_line(exchange).call
    for key, value in iter_leaf_values(exchange.call.arguments):
        if isinstance(value, str) and value not in paths_edited(exchange) and f"{key}={value}" not in call_line:
            yield key, redact_value(key, value)


def _patch_evidence(section: str, order: int) -> _OwnEvidence:
    header, *lines = section.rstrip("\n").removesuffix("\n*** End Patch").split("\n")
    names = {base_name(header)}
    if lines and lines[0].startswith("*** Move to: "):
        names.add(base_name(lines[0]))
    return _OwnEvidence(EvidenceKind.EDIT, frozenset(names), [EvidenceText(header, lines, order=order)])
