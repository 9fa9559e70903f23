"""What an exchange shows of files, and what it does to them."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from onward.agents.tools import Does, Shape
from onward.conversation.exchanges import EDGE_CHARS, Exchange, ToolCall, ToolResult, per_exchange
from onward.conversation.file_text import Excerpt, excerpts, says_unchanged
from onward.conversation.tool_calls import Arguments, first_string, paths

LONGEST_FILE = 400_000  # characters; more is data, which no one edits by hand

_WHOLE_KEYS = ("content", "file_text", "contents")
_OLD_KEYS = ("old_string", "oldString", "oldText", "old_text", "old_str")
# In the name of a tool or of an argument, these show that a call is about only part of a file.
_PART = re.compile(r"(?i)offset|limit|range|line(?!_count)|page|^head|^tail|^start|^end|append|prepend|insert")
_FILE_CHORE = re.compile(r"(?i)(?:^|_)(?:(delete|remove)|move|rename)_?file$")
_SEARCH_REPLACE = re.compile(
    r"^[<-]{5,9} SEARCH\n(?::\w+:\d+\n)*(?:-{7}\n)?(.*?)\n={5,9}\n(.*?)\n?[>+]{5,9} REPLACE", re.S | re.M
)
_PATCH_FILE = re.compile(r"^(?:\*\*\* (Add|Update|Delete) File: |\+\+\+ b/)([^\t\r\n]+)[^\n]*\n?", re.M)
_SUBSTITUTION = re.compile(r"""['"]?[\d,$]*s([/|#@])((?:(?!\1).)+)\1(?:(?!\1).)*\1g?['"]?""")
_WRITE_FAULT = re.compile(r"^(?:sed|tee|bash|sh|/bin/\w{1,4}|patch|error): [^\n]*", re.M)


@dataclass(frozen=True)
class Seen:
    path: str
    output: str = ""  # empty where it cannot be told apart as this file's text
    asked_for_all: bool = False

    @cached_property
    def _parsed(self) -> tuple[list[Excerpt], bool]:
        """Not before it is needed: most reads of a long history never are."""
        return excerpts(self.output) if self.output else ([], False)

    @property
    def excerpts(self) -> list[Excerpt]:
        return self._parsed[0]

    @property
    def is_whole(self) -> bool:
        shown, is_cut = self._parsed
        return self.asked_for_all and not is_cut and len(shown) == 1 and shown[0].start <= 1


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


@dataclass(frozen=True, slots=True)
class Altered:
    """Changed in a way that cannot be worked out."""

    path: str
    is_local: bool = False  # a stream editor changed some lines, so the rest is still a guide
    only_lines_with: str = ""  # where it is certain that other lines are as they were


@dataclass(frozen=True, slots=True)
class Copied:
    path: str
    source: str


@dataclass(frozen=True, slots=True)
class Removed:
    path: str


FileEvent = Seen | Written | Replaced | Altered | Copied | Removed


@per_exchange
def file_events(exchange: Exchange) -> list[FileEvent]:
    """None for a call that failed."""
    does, result = exchange.shape.does, exchange.result
    if does is Does.RUN:
        return list(_of_command(exchange))
    if does is Does.NOTHING and (chore := _FILE_CHORE.search(exchange.call.name)) and not result.says_no:
        return _of_chore(exchange.call.arguments, is_removal=bool(chore[1]))
    if result.refused or does not in (Does.READ, Does.EDIT):
        return []
    named = [normal(path) for path in paths(exchange.shape, exchange.call.arguments)]
    if does is Does.READ:
        is_listing = result.text.startswith("Here's the files and dir")
        return [] if is_listing else _seen(named, result.text, not _is_partial(exchange.call))
    has_failed = result.text.startswith(("Exit code", '{"output"')) and result.status
    is_trial = any(exchange.call.arguments.get(key) in (True, "true") for key in ("dryRun", "dry_run"))
    if has_failed or is_trial or result.says_no:
        return []
    is_amended = "user modified the" in result.text[: 2 * EDGE_CHARS].lower()
    return [Altered(path) for path in named] if is_amended else list(_of_edit(named, exchange.call))


def lines_of(event: FileEvent) -> list[str]:
    """Those that it shows as they now are."""
    if isinstance(event, Seen):
        return [line for excerpt in event.excerpts for line in excerpt.lines]
    return (
        event.text.split("\n")
        if isinstance(event, Written)
        else event.new.split("\n")
        if isinstance(event, Replaced)
        else []
    )


def normal(path: str) -> str:
    return posixpath.normpath(path) if "./" in path else path


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def is_same_file(one: str, other: str) -> bool:
    """A relative path is taken for an absolute one that ends with it."""
    short, long = sorted((one, other), key=len)
    return short == long or (long.startswith("/") and long.endswith("/" + short))


def is_within(path: str, folder: str) -> bool:
    return path.startswith(normal(folder).rstrip("/") + "/")


def _is_partial(call: ToolCall) -> bool:
    given = [key for key, value in call.arguments.items() if value is not None and value is not False]
    words = [call.name.rpartition("__")[2], first_string(call.arguments, ("mode", "command")), *given]
    return any(_PART.search(word) for word in words)


def _of_chore(arguments: Arguments, is_removal: bool) -> list[FileEvent]:
    """Of a tool that deletes or moves a file."""
    source = first_string(arguments, ("source", "source_path", "old_path", "from"))
    target = "" if is_removal else first_string(arguments, ("destination", "destination_path", "new_path", "to"))
    gone = [source] if source else paths(Shape(Does.EDIT), arguments)
    copies = [Copied(normal(target), normal(path)) for path in gone if target]
    return [*copies, *(Removed(normal(path)) for path in gone)]


def _seen(named: list[str], output: str, is_whole: bool, is_text: bool = True) -> list[FileEvent]:
    is_complaint = len(output) < 2 * EDGE_CHARS and "\n" not in output.strip() and ToolResult(output).says_no
    if len(named) != 1 or not is_text or is_complaint or len(output) > LONGEST_FILE or says_unchanged(output):
        return [Seen(path) for path in named]
    return [Seen(named[0], output, is_whole)]


def _of_edit(named: list[str], call: ToolCall) -> Iterator[FileEvent]:
    if len(named) == 1 and (changes := list(_of_arguments(named[0], call.arguments, _is_partial(call)))):
        yield from changes
        return
    patches = [event for text in call.arguments.values() if isinstance(text, str) for event in _of_patch(text)]
    yield from patches
    yield from (Altered(path) for path in named if all(event.path != path for event in patches))


def _of_arguments(path: str, arguments: Arguments, is_partial: bool) -> Iterator[FileEvent]:
    edits = arguments.get("edits")
    for each in [arguments, *(edit for edit in (edits if isinstance(edits, list) else ()) if isinstance(edit, dict))]:
        new = next(
            (text for key, text in each.items() if key.startswith(("new", "replacement")) and isinstance(text, str)), ""
        )
        for old_key in _OLD_KEYS:
            if isinstance(old := each.get(old_key), str):
                everywhere = any(each.get(key) for key in ("replace_all", "replaceAll", "allow_multiple"))
                yield Replaced(path, old, new, everywhere) if old else Written(path, new)
    if isinstance(diff := arguments.get("diff"), str) and " SEARCH\n" in diff[:LONGEST_FILE]:
        yield from (Replaced(path, old, new) for old, new in _SEARCH_REPLACE.findall(diff))
    for key in () if is_partial else _WHOLE_KEYS:
        if isinstance(text := arguments.get(key), str):
            yield Written(path, text) if len(text) <= LONGEST_FILE else Altered(path)


def _of_patch(patch: str) -> Iterator[FileEvent]:
    """Of a unified diff, or of a patch in the `*** Begin Patch` format."""
    _, *pieces = _PATCH_FILE.split(patch)
    for verb, name, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        path, body = normal(name.strip()), re.split(r"(?m)^(?:\*\*\* End Patch|diff --git|--- a/)", body)[0]
        if verb == "Delete" or body.startswith("*** Move to"):
            yield Removed(path)
        elif verb == "Add":
            yield Written(path, _side(body, "+"))
        else:
            hunks = filter(None, re.split(r"(?m)^@@.*\n", body))
            yield from (Replaced(path, _side(hunk, " -"), _side(hunk, " +")) for hunk in hunks)


def _side(hunk: str, signs: str) -> str:
    return "\n".join(line[1:] for line in hunk.removesuffix("\n").split("\n") if line[:1] in signs)


def _of_command(exchange: Exchange) -> Iterator[FileEvent]:
    did, result = exchange.effects, exchange.result
    faults = "\n".join(_WRITE_FAULT.findall(result.text[: 5 * EDGE_CHARS])) if did.written else ""
    copies = {path: source for path, source in did.copies.items() if did.written.count(path) == 1 and not result.failed}
    yield from (Copied(normal(path), normal(source)) for path, source in copies.items())
    if not result.failed:
        yield from (Removed(normal(path)) for path in did.removed)
    is_turned_down = result.status is None and not result.was_cut_short
    never_ran = (result.failed and (is_turned_down or faults.startswith("sed: -e"))) or _failed_to_enter(exchange)
    patches = list(_of_patch(exchange.command)) if did.written and not (result.failed or did.reverses) else []
    for path in () if never_ran else dict.fromkeys(did.written):
        if path in copies or (result.failed and path in did.written_last) or posixpath.basename(path) in faults:
            continue
        hunks = [each for each in patches if isinstance(each, Replaced) and normal(path).endswith(each.path)]
        if path in did.documents:
            yield Written(normal(path), did.documents[path])
        elif hunks:
            yield from (Replaced(normal(path), each.old, each.new) for each in hunks)
        else:
            scripts = did.substitutions.get(path, [])
            is_only_substituted = scripts and did.written.count(path) <= len(scripts)
            yield from (
                Altered(normal(path), bool(each), _needed_text(each))
                for each in (scripts if is_only_substituted else [""])
            )
    if not result.failed:
        is_one_run = len(did.runs) == 1 and not re.search(r"p\s*;|-e .* -e ", did.runs[0])
        is_whole = is_one_run and did.runs[0].startswith("cat ") and not did.piped
        yield from _seen([normal(path) for path in did.read], result.text, is_whole, did.only_reads and is_one_run)


def _failed_to_enter(exchange: Exchange) -> bool:
    """Whether the `cd` that the rest of a command hangs on failed."""
    entry = re.match(r"cd ([^\s;]+) &&", exchange.command)
    faults = re.findall(r"\bcd:[^\n]*", exchange.result.text[: 2 * EDGE_CHARS])
    return entry is not None and any(entry[1].strip("'\"") in fault for fault in faults)


def _needed_text(script: str) -> str:
    """For sed's `s/A/B/`, a text that every line which it changes must hold. Empty if there is none to be sure of."""
    found = _SUBSTITUTION.fullmatch(script)
    if not found or re.search(r"[|\[{$]|\\n|\)\\?[*?]", found[2]):
        return ""
    return str(max(re.split(r"\\.\*?|.\\?[*?]|[.^+()]", found[2]), key=len))
