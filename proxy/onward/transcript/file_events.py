"""What an exchange shows of files, and what it does to them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from onward.agents.tools import Does, Shape
from onward.transcript.exchanges import EDGE_CHARS, Exchange, ToolCall, ToolResult, per_exchange
from onward.transcript.file_text import Excerpt, Numbers, excerpts, says_unchanged
from onward.transcript.paths import normal
from onward.transcript.secrets import redact
from onward.transcript.shell import Shown
from onward.transcript.tool_calls import Arguments, first_string, name_words, paths

LONGEST_FILE = 400_000  # characters; more is data, which no one edits by hand
READ_LINES = 2000  # after which several agents' read tools stop without saying so
TELLING_CHARS = 12  # a shorter line, such as a closing brace, recurs too often to show where a text belongs

_WHOLE_KEYS = ("content", "file_text", "contents")
_OLD_KEYS = ("old_string", "oldString", "oldText", "old_text", "old_str")
# In the name of a tool or of an argument, these show that a call is about only part of a file.
_PART = re.compile(r"(?i)offset|limit|range|line(?!_count)|page|^head|^tail|^start|^end|append|prepend|insert")
_FILE_CHORE = re.compile(r"(?i)(?:^|_)(?:(delete|remove)|move|rename)_?file$")
_BLOCK_MARK = re.compile(r"^(?:([<-]{5,9} SEARCH)>?\n(?::\w+:\d+\n)*(?:-{7}\n)?|(={5,9})\n|[>+]{5,9} REPLACE$)", re.M)
_PATCH_FILE = re.compile(r"^(?:\*\*\* (Add|Update|Delete) File: |\+\+\+ b/)([^\t\r\n]+)[^\n]*\n?", re.M)
# A tool that was only guessed to read or edit is believed if its name and its arguments hold no other words.
_PLAIN_NAME = name_words("read view cat open get show load write create edit save replace str text file lines in")
_PLAIN_ARGUMENT = re.compile(r"(?i)path|file|^old|^new|content|^edits$|^diff$|encoding|description|explanation|replace")
_PLAIN_MODES = ("w", "write", "rewrite", "overwrite", "create", "literal", "text", "utf-8", "utf8", "false")
_AMENDED = re.compile(r"(?i)user (?:modified|made|edited)|\b(?:auto-?|re)?formatt(?:ed|ing|er)\b")


@dataclass(frozen=True)
class Seen:
    path: str
    output: str = ""  # empty where it cannot be told apart as this file's text
    asked_for_all: bool = False
    numbers: Numbers = Numbers.NO

    @cached_property
    def _parsed(self) -> tuple[list[Excerpt], bool]:
        """Not before it is needed: most reads of a long history never are."""
        return excerpts(redact(self.output), self.numbers, not self.asked_for_all) if self.output else ([], False)

    @property
    def excerpts(self) -> list[Excerpt]:
        return self._parsed[0]

    @property
    def is_whole(self) -> bool:
        shown, is_cut = self._parsed
        is_one = len(shown) == 1 and shown[0].start <= 1 and len(shown[0].lines) != READ_LINES
        return self.asked_for_all and is_one and not is_cut


@dataclass(frozen=True, slots=True)
class Written:
    path: str
    text: str


@dataclass(frozen=True, slots=True)
class Replaced:
    path: str
    old: str
    new: str
    everywhere: bool = False
    is_hunk: bool = False  # whole lines, whose tool does not insist that they occur only once


@dataclass(frozen=True, slots=True)
class Altered:
    """Changed in a way that cannot be worked out."""

    path: str


@dataclass(frozen=True, slots=True)
class Removed:
    path: str  # of a file or a directory


@dataclass(frozen=True, slots=True)
class Doubted:
    """Not known to have changed, but no longer known to be as it was: a call on it failed, or may not have run."""

    path: str


FileEvent = Seen | Written | Replaced | Altered | Removed | Doubted


@per_exchange
def file_events(exchange: Exchange) -> list[FileEvent]:
    """In order. Texts are without their secrets. What a call may do to files that it only mentions is in `doubt`."""
    does, result = exchange.shape.does, exchange.result
    if does is Does.RUN:
        return list(_of_command(exchange))
    if does is Does.NOTHING and (chore := _FILE_CHORE.search(exchange.call.name)) and not result.says_no:
        return _of_chore(exchange.call.arguments, is_removal=bool(chore[1]))
    if does not in (Does.READ, Does.EDIT):
        return []
    named = [normal(path) for path in paths(exchange.shape, exchange.call.arguments)]
    if does is Does.READ:
        return _of_read(named, exchange)
    is_trial = any(exchange.call.arguments.get(key) in (True, "true") for key in ("dryRun", "dry_run"))
    is_about_files = is_understood(exchange) or name_words(exchange.call.name) & {"file", "edit", "write", "patch"}
    if is_trial or has_failed_to_edit(result) or not is_about_files:
        return [Doubted(path) for path in named]
    if _AMENDED.search(result.text, 0, 2 * EDGE_CHARS) or not is_understood(exchange) or _has_mode(exchange.call):
        return [Altered(path) for path in named]
    return list(_of_edit(named, exchange.call))


def has_failed_to_edit(result: ToolResult) -> bool:
    """Or may have."""
    return not result.says_yes or bool(result.text.startswith(("Exit code", '{"output"')) and result.status)


def is_understood(exchange: Exchange) -> bool:
    """`get_file_info` shows no file, and `get_file` with a `branch` does not show the one on the disk."""
    keys = (key for key in exchange.call.arguments if not _PART.search(key))
    return not exchange.shape.is_guess or (
        name_words(exchange.call.name) <= _PLAIN_NAME and all(map(_PLAIN_ARGUMENT.search, keys))
    )


def lines_of(event: FileEvent) -> list[str]:
    """Those that it shows as they now are."""
    if isinstance(event, Seen):
        return [line for excerpt in event.excerpts for line in excerpt.lines]
    if isinstance(event, Written):
        return event.text.split("\n")
    return event.new.split("\n") if isinstance(event, Replaced) else []


def _has_mode(call: ToolCall) -> bool:
    """Whether an argument says that its text is not to be written as it stands."""
    modes = (value for key, value in call.arguments.items() if re.search(r"(?i)mode|encoding|regex|format", key))
    return any(value and str(value).lower() not in _PLAIN_MODES for value in modes)


def _is_partial(call: ToolCall) -> bool:
    given = [key for key, value in call.arguments.items() if value is not None and value is not False]
    words = [call.name.rpartition("__")[2], first_string(call.arguments, ("mode", "command")), *given]
    return any(_PART.search(word) for word in words)


def _of_chore(arguments: Arguments, is_removal: bool) -> list[FileEvent]:
    """Of a tool that deletes or moves a file."""
    source = first_string(arguments, ("source", "source_path", "old_path", "from"))
    target = "" if is_removal else first_string(arguments, ("destination", "destination_path", "new_path", "to"))
    gone: list[FileEvent] = [
        Removed(normal(each)) for each in ([source] if source else paths(Shape(Does.EDIT), arguments))
    ]
    return [*gone, Altered(normal(target))] if target else gone


def _of_read(named: list[str], exchange: Exchange) -> list[FileEvent]:
    output = exchange.result.text
    if output.startswith("Here's the files and dir"):
        return []
    if exchange.result.refused or _is_complaint(exchange.result):
        return [Doubted(path) for path in named]
    is_text = len(output) <= LONGEST_FILE and is_understood(exchange) and not says_unchanged(output)
    if len(named) != 1 or not is_text or not exchange.parts or named[0].endswith((".ipynb", ".pdf")):
        return [Seen(path) for path in named]
    numbers = Numbers.YES if exchange.shape.numbers_lines else Numbers.MAYBE
    return [Seen(named[0], output, not _is_partial(exchange.call), numbers)]


def _of_edit(named: list[str], call: ToolCall) -> Iterator[FileEvent]:
    if len(named) == 1 and (changes := list(_of_arguments(named[0], call.arguments, _is_partial(call)))):
        yield from changes
        return
    patches = [event for text in call.arguments.values() if isinstance(text, str) for event in _of_patch(text)]
    yield from patches
    patched = {event.path for event in patches}
    yield from (Altered(path) for path in named if path not in patched)


def _of_arguments(path: str, arguments: Arguments, is_partial: bool) -> Iterator[FileEvent]:
    edits = arguments.get("edits")
    listed: list[Arguments] = (
        [edit if isinstance(edit, dict) else {} for edit in edits] if isinstance(edits, list) else []
    )
    for each in listed or [arguments]:
        news = [text for key, text in each.items() if key.startswith(("new", "replacement")) and isinstance(text, str)]
        old = next((text for key in _OLD_KEYS if isinstance(text := each.get(key), str)), None)
        if old and len(news) == 1 and not is_partial:
            everywhere = any(each.get(key) for key in ("replace_all", "replaceAll", "allow_multiple"))
            yield Replaced(path, _copied(old), _copied(news[0]), everywhere)
        elif listed or old is not None:
            yield Altered(path)
    if isinstance(diff := arguments.get("diff"), str) and " SEARCH" in diff:
        yield from _of_blocks(path, _copied(diff))
    for key in () if is_partial else _WHOLE_KEYS:
        if isinstance(text := arguments.get(key), str):
            yield _written(path, text)


def _copied(text: str) -> str:
    return redact(text).replace("\r\n", "\n")


def _written(path: str, text: str) -> FileEvent:
    return Written(path, redact(text)) if len(text) <= LONGEST_FILE else Altered(path)


def _of_blocks(path: str, diff: str) -> Iterator[FileEvent]:
    """Of SEARCH and REPLACE blocks, which are followed only if all three marks of each are in their order."""
    marks = list(_BLOCK_MARK.finditer(diff))
    if not marks or [mark.lastindex for mark in marks] != [1, 2, None] * (len(marks) // 3):
        yield Altered(path)
        return
    for search, divider, end in zip(marks[::3], marks[1::3], marks[2::3], strict=True):
        yield Replaced(path, diff[search.end() : divider.start()], diff[divider.end() : end.start()], is_hunk=True)


def _of_patch(patch: str) -> Iterator[FileEvent]:
    """Of a unified diff, or of a patch in the `*** Begin Patch` format."""
    _, *pieces = _PATCH_FILE.split(patch)
    for verb, name, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        path, body = normal(name.strip()), re.split(r"(?m)^(?:\*\*\* End Patch|diff --git|--- a/)", _copied(body))[0]
        if verb == "Delete" or body.startswith("*** Move to"):
            yield Removed(path)
        elif verb == "Add":
            yield _written(path, _side(body, "+"))
        else:
            hunks = filter(None, re.split(r"(?m)^@@.*\n", body))
            yield from (Replaced(path, _side(hunk, " -"), _side(hunk, " +"), is_hunk=True) for hunk in hunks)


def _side(hunk: str, signs: str) -> str:
    return "".join(f"{line[1:]}\n" for line in hunk.removesuffix("\n").split("\n") if line[:1] in signs)


def _of_command(exchange: Exchange) -> Iterator[FileEvent]:
    did, result = exchange.effects, exchange.result
    is_turned_down = result.status is None and result.refused
    has_ended_well = not (result.failed or result.complains or exchange.is_detached or result.status == -1)
    if did.patch and has_ended_well and not result.says_no:
        places = {normal(change.name): change.path for change in did.changes}
        yield from (replace(event, path=places.get(event.path) or event.path) for event in _of_patch(did.patch))
        return
    has_begun_well = not (result.complains or exchange.is_detached or (result.status is None and result.says_no))
    for change in did.changes:
        has_failed = result.failed and (change.is_last or (result.complains and change.name in result.text))
        if not change.path or is_turned_down or has_failed or _failed_to_enter(exchange):
            yield Doubted(change.name)
        elif change.is_removal:
            yield Removed(change.path)
        elif change.document is not None and has_begun_well:
            yield _written(change.path, change.document)
        else:
            yield Altered(change.path)
    if did.shown:
        yield _of_reader(did.shown, exchange) if has_ended_well else Doubted(did.shown.path)
    elif has_ended_well and not re.search(r"2> ?/dev/null|\|\|", exchange.command):  # which would hide a failure
        yield from map(Seen, did.read)


def _of_reader(shown: Shown, exchange: Exchange) -> FileEvent:
    result = exchange.result
    is_silenced = "2>" in exchange.command and not excerpts(result.text, Numbers.NO, is_partial=True)[0]
    if is_silenced or result.was_cut_short or (result.status is None and _is_complaint(result)):
        return Doubted(shown.path)
    is_echoed = exchange.command.strip() in result.text and not result.text.startswith("Command: ")  # by a terminal
    if is_echoed or len(result.text) > LONGEST_FILE:
        return Seen(shown.path)
    return Seen(shown.path, result.text, shown.is_whole, Numbers.YES if shown.is_numbered else Numbers.NO)


def _is_complaint(result: ToolResult) -> bool:
    """A harness's few words, or a tool's crash, in the place of a file."""
    is_short = len(result.text) < 2 * EDGE_CHARS and result.text.strip().count("\n") < 3
    is_crash = result.text.startswith("Traceback (most recent call last)")
    return is_crash or (is_short and result.says_no and not says_unchanged(result.text))


def _failed_to_enter(exchange: Exchange) -> bool:
    return exchange.effects.directory != "" and bool(re.search(r"\bcd:", exchange.result.text[: 2 * EDGE_CHARS]))
