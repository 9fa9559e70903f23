"""The files that a history shows, found by replaying its reads, edits and disturbances in order.

A copy is updated by an edit that can be followed with certainty, and ends when doubt begins: a missing copy costs
the model one read, and a false one can cost the task.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import islice

from onward.agents.tools import Does
from onward.handoff.file_copy import SAMPLED_LINES, Copy, Touch, run_of, telling
from onward.transcript.doubt import Disturbance, Mentions, disturbances, is_move, mentions
from onward.transcript.exchanges import Exchange
from onward.transcript.file_events import (
    LONGEST_FILE,
    FileEvent,
    Removed,
    Replaced,
    Seen,
    Written,
    file_events,
    lines_of,
)
from onward.transcript.file_text import numbered_in
from onward.transcript.paths import Segments, is_absolute, may_be_same, mentioned, segments
from onward.transcript.secrets import redact
from onward.transcript.tool_calls import command_label
from onward.transcript.transcript import Transcript

MOST_FILES = 200  # the latest touched; earlier ones would be worth too little to be quoted
MOST_JOBS = 20  # in the background, the latest; earlier ones have ended
HEAD_CHARACTERS = 1000  # of a file, that are looked for in a result which may show all of it
_NOT_LETTERS = re.compile(r"[\W_]+")


@dataclass(slots=True, eq=False)
class KnownFile:
    path: str
    copy: Copy = field(default_factory=Copy)
    step: int = 0  # at which it was last read or changed
    index: int = 0  # of the last message that showed or changed its text
    was_edit: bool = False  # that message
    edited: int | None = None  # the step of its last change
    has_crlf: bool = False
    ended: int | None = None  # the message that ended its copy, if there has been none since
    ended_by: str = ""  # the call that it answers, if any
    doubt: int = -1  # the last message that may have changed it without ending the copy

    @property
    def names(self) -> Segments:
        return segments(self.path)


def known_files(transcript: Transcript) -> list[KnownFile]:
    timeline = transcript.once(disturbances)
    events = (event for _, each, _ in reversed(timeline) if each for event in file_events(each))
    copied = dict.fromkeys(event.path for event in events if isinstance(event, Seen | Written | Replaced))
    replay = _Replay(set(islice(copied, MOST_FILES)))
    under_way: list[Mentions] = []
    for index, exchange, disturbance in timeline:
        if exchange:
            replay.follow(exchange)
        if disturbance:
            replay.disturb(disturbance, index)
        if disturbance and exchange and (exchange.is_detached or (exchange.command and exchange.effects.detached)):
            under_way.append(disturbance.ends)
    files = replay.files()
    for file in files:  # a job may get to a file that it names only after that was read
        if any(mentions(named, file.names) for named in under_way[-MOST_JOBS:]):
            file.doubt = max(file.doubt, file.index)
    calls = {index: each for index, each, disturbance in timeline if each and (disturbance or file_events(each))}
    for file in files:
        if file.ended is not None and (call := calls.get(file.ended)):
            file.ended_by = command_label(redact(call.command)) or call.call.name
    return files


class _Replay:
    def __init__(self, followed: set[str]) -> None:
        self._followed = followed
        self._by_name: dict[str, dict[tuple[str, str], KnownFile]] = {}  # then by what a path starts from, and the path
        self._tools_start = self._shell_starts = ""  # stand for the directories that relative paths start from
        self._doubt = -1  # the last message that may have changed any file

    def files(self) -> list[KnownFile]:
        files = [file for namesakes in self._by_name.values() for file in namesakes.values()]
        for file in files:
            file.doubt = max(file.doubt, self._doubt)
        return files

    def follow(self, exchange: Exchange) -> None:
        events = file_events(exchange)
        changed = [file for event in events if (file := self._apply(event, exchange))]
        if exchange.shape.does is Does.EDIT:
            for file in dict.fromkeys(changed):
                self._compare_with_result(file, exchange, is_alone=len({event.path for event in events}) == 1)
        if is_move(exchange):
            self._tools_start = self._shell_starts = self._leave(self._tools_start, str(exchange.index), exchange.index)
        elif exchange.command and (directory := exchange.effects.moved_to) != "":  # some shells stay there
            place = directory if directory and is_absolute(directory) else str(exchange.index)
            self._shell_starts = self._leave(self._shell_starts, place, exchange.index)

    def disturb(self, disturbance: Disturbance, index: int) -> None:
        scripts = [file for script in disturbance.scripts for file in self._like(segments(script))]
        texts = [run.text for file in scripts if file.edited is not None for run in file.copy.runs]
        for file in [*self._among(disturbance.ends), *(self._among(mentioned("".join(texts))) if texts else ())]:
            if file not in scripts or mentions(disturbance.ends, file.names):
                _end(file, index)
        for file in self._among(disturbance.warns):
            file.doubt = index
        if disturbance.warns_all:
            self._doubt = index

    def _leave(self, old: str, new: str, index: int) -> str:
        """A path that started from the old directory may now mean another file."""
        for namesakes in self._by_name.values() if old != new else ():
            for (start, path), file in namesakes.items():
                if start == old and not is_absolute(path):
                    file.doubt = index
        return new

    def _like(self, names: Segments) -> list[KnownFile]:
        return [file for file in self._by_name.get(names[-1], {}).values() if may_be_same(file.names, names)]

    def _among(self, found: Mentions) -> list[KnownFile]:
        named = (file for name in found.keys() & self._by_name.keys() for file in self._by_name[name].values())
        return [file for file in named if mentions(found, file.names)]

    def _file(self, path: str, exchange: Exchange) -> KnownFile:
        start = "" if is_absolute(path) else self._shell_starts if exchange.command else self._tools_start
        namesakes = self._by_name.setdefault(segments(path)[-1], {})
        if (start, path) not in namesakes and len(namesakes) == MOST_FILES:  # one relative path, from many places
            del namesakes[next(iter(namesakes))]
        return namesakes.setdefault((start, path), KnownFile(path))

    def _apply(self, event: FileEvent, exchange: Exchange) -> KnownFile | None:
        """Returns the file, if the event has changed its copy."""
        names, index = segments(event.path), exchange.index
        has_text = isinstance(event, Seen | Written | Replaced) and event.path in self._followed
        file = self._file(event.path, exchange) if has_text else None
        if isinstance(event, Seen):
            if file:
                self._see(file, event, exchange)
            return None
        for other in self._like(names):
            other.step = other.edited = exchange.step
            if other is not file:
                _end(other, index)
        if isinstance(event, Removed) and "." not in names[-1][1:]:  # perhaps a directory
            for namesakes in self._by_name.values():
                for other in (each for each in namesakes.values() if names[-1] in each.names):
                    _end(other, index)
        if file and isinstance(event, Written):
            _write(file, event.text, exchange)
        elif file and isinstance(event, Replaced):
            if not file.copy.apply(event, index):
                _end(file, index)
            elif file.copy.runs:
                file.index, file.was_edit, file.ended = index, True, None
                file.copy.touches |= dict.fromkeys(event.new.split("\n"), Touch(exchange.step, 0))
        return file

    def _see(self, file: KnownFile, event: Seen, exchange: Exchange) -> None:
        file.step = exchange.step
        touch = Touch(exchange.step, sum(len(each.lines) for each in event.excerpts))
        for excerpt in event.excerpts:
            run = run_of(excerpt.lines, excerpt.start, exchange.index)
            for other in self._like(file.names):  # under another spelling: the newer text takes its place, or fits it
                if other is not file and (event.is_whole or (other.copy.is_whole and not other.copy.holds(run))):
                    other.copy, other.ended = Copy(), None
            file.copy.see(run, event.is_whole)
            file.copy.touches |= dict.fromkeys(excerpt.lines, touch)
            file.index, file.was_edit, file.ended, file.has_crlf = exchange.index, False, None, "\r\n" in event.output

    def _compare_with_result(self, file: KnownFile, exchange: Exchange, is_alone: bool) -> None:
        """A result that shows the saved text outranks the edit: a formatter or a person may have had a hand in it."""
        if "\n" not in (result := exchange.result.text.strip()) or not file.copy.runs:
            return
        if len(result) > LONGEST_FILE:
            _end(file, exchange.index)
        elif is_alone and (saved := _saved_text(result)):
            _write(file, redact(saved), exchange)
        elif shown := numbered_in(redact(result)):
            runs = [run_of(_without_blank_end(each.lines), each.start, exchange.index) for each in shown]
            if not all(map(file.copy.holds, runs)):
                _end(file, exchange.index)
                for run in runs if is_alone else ():
                    file.copy.see(run, is_whole=False)
                    file.ended = None
        elif _shows_text(result, file.copy, exchange):
            _end(file, exchange.index)


def _end(file: KnownFile, index: int) -> None:
    if file.copy.runs:
        file.copy, file.ended = Copy(), index


def _write(file: KnownFile, text: str, exchange: Exchange) -> None:
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    file.copy.see(run_of(lines, 1, exchange.index), is_whole=True)
    file.copy.touches |= dict.fromkeys(lines, Touch(exchange.step, len(lines)))
    file.index, file.was_edit, file.ended, file.has_crlf = exchange.index, True, None, "\r\n" in text


def _saved_text(result: str) -> str:
    return result.partition("<final_file_content")[2].partition("\n")[2].rpartition("\n</final_file_content>")[0]


def _without_blank_end(lines: list[str]) -> list[str]:
    """Some tools number the nothing that follows a file's last line break."""
    return lines[:-1] if len(lines) > 1 and not lines[-1] else lines


def _shows_text(result: str, copy: Copy, exchange: Exchange) -> bool:
    """Whether a result has lines of the file in it, in whatever layout."""
    letters = _NOT_LETTERS.sub("", result)
    new = [line for event in file_events(exchange) for line in lines_of(event)]
    samples = [*telling(new)[:SAMPLED_LINES], *copy.runs[-1].text[:HEAD_CHARACTERS].split("\n")]
    return any(len(line) >= 10 and line in letters for line in (_NOT_LETTERS.sub("", each) for each in samples))
