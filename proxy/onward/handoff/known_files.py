"""The text of each file as the history last shows it, found by replaying its reads and edits in order.

Onward cannot see the disk. So what is known of a file is some runs of consecutive lines. An edit is applied where its
old text is found. Where it cannot be applied, the lines that it may have changed are forgotten or marked as
outdated, never guessed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

from onward.conversation.exchanges import Exchange, exchanges
from onward.conversation.file_events import (
    Altered,
    Copied,
    FileEvent,
    Removed,
    Replaced,
    Seen,
    Written,
    file_events,
    is_same_file,
    is_within,
    name_of,
)
from onward.conversation.shell import Effects, rewrites
from onward.conversation.transcript import Transcript

MOST_FILES = 200  # the latest touched; earlier ones would be worth too little to be quoted
TELLING_CHARS = 12  # a shorter line, such as a closing brace, recurs too often to show where a text belongs


@dataclass(frozen=True, slots=True)
class Run:
    lines: list[str]
    start: int  # its first line's number when it was seen, or 0; only orders the runs
    step: int  # at which it was seen
    among: int  # lines that were seen with it; the fewer, the closer the agent was looking
    outdated: int | None = None  # the message of a later change to the file, which could not be applied to it


@dataclass(slots=True)
class KnownFile:
    path: str
    runs: list[Run] = field(default_factory=list)
    written: dict[str, int] = field(default_factory=dict)  # the step at which an edit last held each line
    step: int = 0  # at which it was last read or changed
    index: int = 0  # of the last message that showed or changed its text
    was_edit: bool = False  # that message
    edited: int | None = None  # the step of its last change
    is_whole: bool = False
    doubt: int | None = None  # a message whose command may have changed it since it was read whole


class _Replay:
    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self._by_name: dict[str, list[KnownFile]] = {}
        names = (name_of(event.path) for exchange in reversed(exchanges) for event in file_events(exchange))
        followed = set(islice(dict.fromkeys(names), MOST_FILES))
        for exchange in exchanges:
            if exchange.command:
                self._note_command(exchange)
            for event in file_events(exchange):
                if name_of(event.path) in followed:
                    self._apply(event, exchange)

    def all(self) -> list[KnownFile]:
        return [file for files in self._by_name.values() for file in files]

    def _note_command(self, exchange: Exchange) -> None:
        did = exchange.effects
        for name in did.unplaced:
            for file in self._by_name.get(name_of(name), ()):
                file.runs, file.is_whole = [], False
        for folder in () if exchange.result.failed else did.removed:
            for file in self.all():
                if is_within(file.path, folder):
                    file.runs, file.is_whole = [], False
        if did.only_looks:
            return
        scripts = self._run_by(did)
        texts = [*did.documents.values()] if len(did.runs) > len(did.documents) else []
        texts += ["\n".join(run.lines) for file in scripts for run in file.runs]
        code = "\n".join([exchange.command] * did.may_rewrite + [*filter(rewrites, texts)])
        named = [file for name, files in self._by_name.items() if code and name in code for file in files]
        for file in named or (self.all() if did.may_rewrite else []):
            file.doubt = exchange.index

    def _run_by(self, did: Effects) -> list[KnownFile]:
        """The known files that a command hands to an interpreter."""
        names = (name_of(word) for run in did.runs for word in run.split()[:2])
        return [file for name in names for file in self._by_name.get(name, ()) if file.edited is not None]

    def _apply(self, event: FileEvent, exchange: Exchange) -> None:
        namesakes = self._by_name.setdefault(name_of(event.path), [])
        if isinstance(event, Copied):
            sources = [each for each in self.all() if is_same_file(each.path, event.source)]
            copy = replace(sources[0], runs=[*sources[0].runs]) if len(sources) == 1 else KnownFile(event.path)
            namesakes[:] = [each for each in namesakes if not is_same_file(each.path, event.path)]
            namesakes.append(replace(copy, path=event.path, step=exchange.step, index=exchange.index, was_edit=False))
            return
        file = _the_one(namesakes, event.path)
        if isinstance(event, Removed):
            namesakes.remove(file)
            return
        file.step = exchange.step
        if not isinstance(event, Seen) or event.excerpts:
            file.index, file.was_edit = exchange.index, not isinstance(event, Seen)
        if isinstance(event, Seen):
            for excerpt in event.excerpts:
                among = sum(len(each.lines) for each in event.excerpts)
                _see(file, Run(excerpt.lines, excerpt.start, exchange.step, among), event.is_whole)
            return
        file.edited = exchange.step
        if isinstance(event, Written):
            lines = event.text.removesuffix("\n").split("\n")
            _see(file, Run(lines, 1, exchange.step, len(lines)), is_whole=True)
        elif isinstance(event, Altered) and event.is_local and not event.only_lines_with:
            file.runs = [replace(run, outdated=exchange.index) for run in file.runs]
        elif isinstance(event, Altered):
            needed = event.only_lines_with
            _forget(file, lambda line: needed in line)
        else:
            _replace(file, event, exchange.step)


def known_files(transcript: Transcript) -> list[KnownFile]:
    return _Replay(exchanges(transcript)).all()


def _the_one(namesakes: list[KnownFile], path: str) -> KnownFile:
    """Where `path` could mean several known files, none of them can be trusted to be untouched."""
    same = [file for file in namesakes if file.path == path] or [f for f in namesakes if is_same_file(f.path, path)]
    if len(same) == 1:
        same[0].path = max(same[0].path, path, key=len)
        return same[0]
    for file in same:
        file.runs, file.is_whole = [], False
    namesakes.append(KnownFile(path))
    return namesakes[-1]


def _see(file: KnownFile, new: Run, is_whole: bool) -> None:
    """`new` takes the place of all that it overlaps."""
    if is_whole:
        file.runs, file.is_whole, file.doubt = [replace(new, start=1)], True, None
        return
    places = {line: at for at, line in enumerate(new.lines) if len(line.strip()) >= TELLING_CHARS}
    runs, is_placed = [], False
    for run in file.runs:
        overlap = _overlap(run, new, places)
        if overlap is None:
            runs.append(run)
            continue
        first, last = overlap
        runs += [replace(run, lines=run.lines[:first]), *[new] * (not is_placed)]
        runs.append(replace(run, lines=run.lines[last:], start=run.start and run.start + last))
        is_placed = True
    if not is_placed:
        is_contradicted = file.is_whole and places and 0 < new.start <= sum(len(run.lines) for run in runs)
        runs = [] if is_contradicted else runs  # the file was changed in a way that the history does not show
        runs.insert(next((at for at, run in enumerate(runs) if 0 < new.start < run.start), len(runs)), new)
    file.runs = [run for run in runs if run.lines]
    file.is_whole = file.is_whole and is_placed and all(run.outdated is None for run in file.runs)


def _overlap(run: Run, new: Run, places: dict[str, int]) -> tuple[int, int] | None:
    """The range of `run` that `new` shows again, judged by the telling lines that they share."""
    shared = [(at, places[line]) for at, line in enumerate(run.lines) if line in places]
    if not shared:
        return None
    shifts = sorted(at - place for at, place in shared)
    shift = shifts[len(shifts) // 2]
    near = [(at, place) for at, place in shared if abs(at - place - shift) <= len(new.lines) // 4]
    first, last = max(near[0][0] - near[0][1], 0), near[-1][0] + len(new.lines) - near[-1][1]
    telling = sum(len(line.strip()) >= TELLING_CHARS for line in run.lines[first:last])
    return (first, last) if 2 * len(near) > telling else None


def _replace(file: KnownFile, edit: Replaced, step: int) -> None:
    new_lines = edit.new.split("\n")
    file.written.update(dict.fromkeys(new_lines, step))
    texts = ["\n".join(run.lines) for run in file.runs]
    found = sum(text.count(edit.old) for text in texts) if edit.old else 0
    if found == 1 or (found and edit.everywhere):
        for at, text in enumerate(texts):
            if edit.old in text:
                file.runs[at] = replace(file.runs[at], lines=text.replace(edit.old, edit.new).split("\n"))
        return
    old_lines = {line.strip() for line in edit.old.split("\n")} - {""}
    telling = {line for line in old_lines if len(line) >= TELLING_CHARS} or old_lines
    first, last = edit.old.strip().partition("\n")[0], edit.old.strip().rpartition("\n")[2].strip()
    ends = telling & {first, last}  # these may be only parts of their lines
    _forget(file, lambda line: line.strip() in telling or any(end in line for end in ends))
    file.runs = [_without_edges(run, old_lines | {""}) for run in file.runs]
    file.runs = [run for run in file.runs if run.lines]
    if edit.new.strip():
        file.runs.append(Run(new_lines, 0, step, len(new_lines)))


def _without_edges(run: Run, doubtful: set[str]) -> Run:
    """A brace at the edge of a run may belong to an edit that began beyond it."""
    sure = [at for at, line in enumerate(run.lines) if line.strip() not in doubtful] or [0, -1]
    return replace(run, lines=run.lines[sure[0] : sure[-1] + 1], start=run.start and run.start + sure[0])


def _forget(file: KnownFile, is_stale: Callable[[str], bool]) -> None:
    """Splits the runs around the stale lines. A scrap that is left between two of them says nothing, and goes too."""
    runs = []
    for run in file.runs:
        start = run.start
        for stale, group in groupby(run.lines, is_stale):
            lines = list(group)
            if not stale and any(len(line.strip()) >= TELLING_CHARS for line in lines):
                runs.append(replace(run, lines=lines, start=start))
            start = start and start + len(lines)
    file.runs, file.is_whole = runs, False
