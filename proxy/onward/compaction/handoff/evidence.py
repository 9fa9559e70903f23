"""The past calls that show the text of files, and the rule for which of them a handoff may quote.

Onward cannot see the disk, and never works out what a file holds. It quotes the history, so that the model can draw the
conclusions that it would have drawn without Onward. That is safe only if nothing later is left out:

- An excerpt about a file is quoted only with all later evidence about that file: reads, edits with the tool's answer,
  search hits, and the lines in which a test or a build points into the file.
- An excerpt is not quoted at all once anything else has mentioned the file, such as a script, an unknown tool, an edit
  that the harness reports as failed, or a notice. Staging or committing a file does not count.

The history is read backwards, so when a call is reached, all that happened to its files afterwards is already known.
What the user and the assistant say about a file ends nothing: the handoff quotes their words.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from itertools import count

from onward.agents.tools import ToolKind
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.analysis.recall_channel import queries
from onward.analysis.text.secrets import redact, redact_value
from onward.analysis.tools.arguments import argument_text, named_values, values_text
from onward.analysis.tools.call_lines import call_line
from onward.analysis.tools.exchanges import Exchange, exchanges, per_exchange
from onward.analysis.tools.files import base_name, paths_edited, paths_read, with_extension, words_in
from onward.analysis.tools.results import ResultKind, footer_of, nature, output_of, says_unchanged
from onward.analysis.tools.shell import CommandKind, only_commits
from onward.compaction.handoff.search_hits import Hits, diagnostics, prefixed_hits, search_hits, without_positions
from onward.history.message import PartKind, Role

HORIZON_TOKENS = 400_000  # at the end of a history; nothing earlier would be worth its space
MAX_QUOTED_CHARACTERS = 400_000  # a longer text is data, and ends the excerpts of its file like any other mention
MAX_SCRIPT_CHARACTERS = 20_000  # a script is quoted whole, so a longer one would crowd out all else

_OLD_TEXT_KEY = re.compile(r"(?i)(?:^|\.)old[^.]*$")
_NEW_TEXT_KEY = re.compile(r"(?i)(?:^|\.)new[^.]*$|^(?:contents?|file_text)$")
_PATCH_HEADER = re.compile(r"^(?=\*\*\* (?:Add|Update|Delete) File: )", re.M)
# The lines in which git lists what it has committed or staged, or repeats the commit's subject.
_GIT_LISTING = re.compile(
    r"^(?: create mode \d+ |\[[^]\n]+ [\da-f]{7,}\] |[ AM?]{2} |\t(?:modified|new file): ).*", re.M
)


class Source(Enum):
    """What kind of call a piece of evidence comes from."""

    READ = auto()
    EDIT = auto()  # by an edit tool or by a script
    SEARCH = auto()  # or a check, which points at lines as a search does


@dataclass(frozen=True, slots=True)
class Passage:
    """Consecutive lines of one argument or of a result."""

    label: str  # the argument's name; empty for a result
    lines: Sequence[str]
    start: int = 0  # the position of the first line in that text
    order: int = 0  # among the call's labelled passages
    is_divisible: bool = True  # a part of it cannot mislead, as a part of a script could
    is_old_text: bool = False  # it is what an edit replaces


@dataclass(eq=False, slots=True)
class Evidence:
    """What one call shows of some files."""

    exchange: Exchange
    source: Source
    names: Set[str]  # the base names of those files
    passages: Sequence[Passage]
    later: list[Evidence] = field(default_factory=list)  # for each of the files, the next evidence about it


def quotable_evidence(transcript: AnalyzedHistory) -> list[Evidence]:
    """Return the evidence that may be quoted, newest first. Each piece needs all that its `later` leads to."""
    history = transcript.history
    start = bisect_left(
        history.cumulative_sizes, history.cumulative_sizes[-1].tokens - HORIZON_TOKENS, key=lambda weight: weight.tokens
    )
    calls = exchanges(transcript, start)
    known = {base_name(path) for call in calls for path in (*paths_read(call), *paths_edited(call))}
    events: list[tuple[int, Exchange | str]] = [(call.index, call) for call in calls]
    events += _notices(transcript, calls, start)

    quotable: list[Evidence] = []
    next_evidence: dict[str, Evidence] = {}
    ended: set[str] = set()
    rewritten: set[str] = set()  # paths whose whole text a later call shows
    events.sort(key=lambda each: each[0])
    for _, event in reversed(events):
        if isinstance(event, str):
            ended |= words_in(event)
            continue
        if _own_paths(event) and rewritten.issuperset(_own_paths(event)):
            ended.update(map(base_name, paths_edited(event)))  # an earlier call may have spelled the path otherwise
            continue
        for evidence in reversed(_evidence_in(event, known - ended)):
            if evidence.names & ended:
                ended |= evidence.names  # it cannot be shown, and so neither can what came before it
                continue
            evidence.later = list(dict.fromkeys(next_evidence[name] for name in evidence.names & next_evidence.keys()))
            next_evidence.update(dict.fromkeys(evidence.names, evidence))
            quotable.append(evidence)
        ended |= _mentions(event)
        if _reads_whole_file(event):
            rewritten.update(paths_read(event))
    return quotable


def latest_evidence(transcript: AnalyzedHistory) -> set[Exchange]:
    """Return the calls that may be quoted alone, because nothing later bears on their files."""
    return {evidence.exchange for evidence in transcript.once(quotable_evidence) if not evidence.later}


def _own_paths(call: Exchange) -> list[str]:
    return paths_read(call) or paths_edited(call)


def _reads_whole_file(call: Exchange) -> bool:
    """Return whether a call asked for all of a file, and got more than an error or a pointer to an earlier read."""
    if not paths_read(call) or call.result.failed or says_unchanged(output_of(call)):
        return False
    if call.command:
        return bool(re.fullmatch(r"cat [^\s;&|]+", call.command.strip()))
    return len({key for key, value in call.call.arguments.items() if value is not None} - {"command"}) == 1


def _notices(transcript: AnalyzedHistory, calls: list[Exchange], start: int) -> Iterator[tuple[int, str]]:
    """Yield what a harness has said between the calls or added to a result, and the calls that got no result."""
    history = transcript.history
    results = {(call.index, number) for call in calls for number in call.parts}
    answered = {(call.step, call.call.id) for call in calls}
    step = bisect_left(history.step_starts, start) - 1
    for index, message in enumerate(history.messages[start:], start):
        step += step + 1 < len(history.step_starts) and history.step_starts[step + 1] == index
        words = transcript.provenance[index].words
        for number, part in enumerate(message.parts):
            if part.kind is PartKind.TOOL_CALL and (step, part.call_id) not in answered:
                yield history.step_end(index) - 1, argument_text(part)
            elif part.kind is PartKind.TEXT and message.role is not Role.ASSISTANT:
                text = footer_of(part.text) if (index, number) in results else part.text
                if text and text not in words:
                    yield index, text.replace(words, "") if words else text


def _mentions(call: Exchange) -> set[str]:
    """Return the words by which a call ends the earlier excerpts of files. A plain read, search or edit ends none."""
    if queries(call) or call.shape.kind in (ToolKind.TODO, ToolKind.PLAN, ToolKind.ASK) or _is_plain(call):
        return set()
    is_quotable = len(call.result.text) <= MAX_QUOTED_CHARACTERS
    if nature(call) in (ResultKind.FILE, ResultKind.LOOK) and not paths_read(call) and is_quotable:
        return set()
    if only_commits(call.command):  # a hook that rewrites a file says so in the output
        return words_in(_GIT_LISTING.sub("", call.result.text))
    output = without_positions(call.result.text) if _is_check(call) and is_quotable else call.result.text
    return words_in(f"{values_text(call.call.arguments)}\n{output}")


def is_search(call: Exchange) -> bool:
    """Return whether a call is quoted only for its lines about files that other calls have read or edited."""
    return nature(call) is ResultKind.LOOK or _is_check(call)


def _is_check(call: Exchange) -> bool:
    return bool(call.command) and call.command_kind is CommandKind.CHECK


def _is_plain(call: Exchange) -> bool:
    """Return whether a call is a read or an edit that can be quoted, and whose failure the harness did not report."""
    size = len(call.result.text) + len(values_text(call.call.arguments))
    return bool(_own_paths(call)) and not call.result.failed and size <= MAX_QUOTED_CHARACTERS


def _evidence_in(call: Exchange, followed: Set[str]) -> list[Evidence]:
    """Return what a call shows, oldest first. A search or a check counts only for the files in `followed`."""
    if queries(call):
        return []
    if _is_check(call):
        return _hits(call, diagnostics, followed)
    if nature(call) is ResultKind.LOOK:
        if named := words_in(values_text(call.call.arguments)) & followed:  # its output need not repeat the name
            names = named | (words_in(output_of(call)) & followed)
            return [Evidence(call, Source.SEARCH, names, [Passage("", output_of(call).split("\n"))])]
        return _hits(call, partial(search_hits, names=followed), followed)
    own = [Evidence(call, *found) for found in _shown_by(call)]
    if call.command and nature(call) is ResultKind.FILE and own:  # one command line may both print and search
        own[0].names |= words_in(call.command) & followed
        own += _hits(call, prefixed_hits, followed - own[0].names)
    return own


def _hits(call: Exchange, find: Callable[[Sequence[str]], Hits], followed: Set[str]) -> list[Evidence]:
    """Return the lines of a call's output that `find` assigns to each followed file."""
    if followed.isdisjoint(words_in(output_of(call))):
        return []
    lines = output_of(call).split("\n")
    return [
        Evidence(call, Source.SEARCH, {name}, [Passage("", [lines[number]], number) for number in numbers])
        for name, numbers in find(lines).items()
        if name in followed
    ]


@per_exchange
def _shown_by(call: Exchange) -> list[tuple[Source, frozenset[str], list[Passage]]]:
    names = frozenset(map(base_name, _own_paths(call)))
    output = [Passage("", output_of(call).split("\n"))]
    if not _is_plain(call):
        return list(_script(call))
    if paths_read(call):
        return [(Source.SEARCH if says_unchanged(output_of(call)) else Source.READ, names, output)]
    shown = list(_edits(call, names))
    if not call_line(call).has_all:  # the answer shows the saved file, or says more than one line can
        shown.append((Source.READ, names, output))
    return shown


def argument_passages(call: Exchange) -> int:
    """Return how many passages a call's arguments have, so that an excerpt can say if it lacks some."""
    return sum(bool(passage.label) for _, _, passages in _shown_by(call) for passage in passages)


def is_script(call: Exchange) -> bool:
    """Return whether a call runs a command of several lines that may change files."""
    return "\n" in call.command.strip() and call.command_kind is CommandKind.OTHER and not only_commits(call.command)


def _script(call: Exchange) -> Iterator[tuple[Source, frozenset[str], list[Passage]]]:
    """Yield a script that names files, such as one that writes a here-document, with its output."""
    is_quotable = is_script(call) and not call.result.failed and len(call.command) <= MAX_SCRIPT_CHARACTERS
    if is_quotable and (names := with_extension(words_in(call.command))):
        passages = [Passage("command", redact(call.command).strip().split("\n"), is_divisible=False)]
        if not call_line(call).has_all:
            passages.append(Passage("", output_of(call).split("\n"), is_divisible=False))
        yield Source.EDIT, frozenset(names), passages


def _edits(call: Exchange, names: frozenset[str]) -> Iterator[tuple[Source, frozenset[str], list[Passage]]]:
    """Yield an edit's text arguments. A patch gives one piece of evidence for each file."""
    passages = []
    has_patch = False
    order = count()
    for key, value in named_values(call.call.arguments):
        if not isinstance(value, str) or value in paths_edited(call) or f"{key}={value}" in call_line(call).call:
            continue
        text = redact_value(key, value)
        sections = _PATCH_HEADER.split(text)[1:]
        for section in sections:
            has_patch = True
            header, *lines = section.rstrip("\n").removesuffix("\n*** End Patch").split("\n")
            moves = [line for line in lines[:1] if line.startswith("*** Move to: ")]
            yield Source.EDIT, frozenset(map(base_name, [header, *moves])), [Passage(header, lines, order=next(order))]
        if not sections:
            is_old_text = bool(_OLD_TEXT_KEY.search(key))
            is_divisible = not is_old_text and bool(_NEW_TEXT_KEY.search(key))
            passages.append(Passage(key, text.split("\n"), 0, next(order), is_divisible, is_old_text))
    if passages or not has_patch:
        yield Source.EDIT, names, passages or [Passage("", [])]
