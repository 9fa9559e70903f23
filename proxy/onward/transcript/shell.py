"""What a shell script shows of files, and what it may do to them.

Nothing is interpreted. Two things are taken as certain: one plain reader's output is a file's text, and a
here-document that a script opens with is written. Any command that `programs` does not know to be harmless is suspect.
"""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from onward.transcript import programs
from onward.transcript.paths import is_absolute, normal
from onward.transcript.programs import ECHOES, PROBES, READERS, TRIVIAL, Reach
from onward.transcript.shell_syntax import Command, parse
from onward.transcript.tool_calls import PATH_CHARS, patched

_MOVES = ("cd", "pushd", "popd")
_FILE_NAME = re.compile(r"[^/]\.\w{1,8}$")
# A build, a test or a linter, by the words that such commands go by in any language.
_CHECK = re.compile(
    r"(?:^|[\s/_:.-])(?:(?:py|unit|run|c|vi)?tests?|jest|check|lint|build|vet|tsc|noEmit|mypy|ruff|eslint|clippy|tox)(?:$|[\s_:.])"
)
# Each reader with the options under which it shows whole lines, unchanged and in one run.
_FAITHFUL = re.compile(
    r"cat(?: -n)?|nl -ba|Get-Content(?: -Raw)?|(?:head|tail)(?: -n ?\+?\d+| -\d+)?|sed -n \d+(?:,(?:\+?\d+|\$))?p"
)
_NUMBERING = ("cat -n", "nl -ba")


class Change(NamedTuple):
    """To a file or a directory that a command names as its target."""

    name: str  # as it was written
    path: str  # from where the script began; empty if that is not known, or the change may not have been made
    document: str | None = None  # the whole new text, where that is certain
    is_removal: bool = False
    is_last: bool = False  # made by the final command, which the exit status speaks for


class Shown(NamedTuple):
    """The one file whose text a script's output is."""

    path: str
    is_whole: bool
    is_numbered: bool


@dataclass(slots=True)
class Effects:
    read: list[str] = field(default_factory=list)
    shown: Shown | None = None
    changes: list[Change] = field(default_factory=list)
    patch: str = ""  # that it hands to `apply_patch`, and does nothing else
    suspect: str = ""  # the text of the commands that may change any file
    scripts: list[str] = field(default_factory=list)  # files that those run as programs
    runs: list[str] = field(default_factory=list)  # each pipeline's first command, without redirections
    killed: list[str] = field(default_factory=list)
    echoed: list[str] = field(default_factory=list)
    directory: str | None = ""  # where it ends, from where it began; None if only a shell could tell
    moved_to: str | None = ""  # the same, but empty unless a command of its own took it there
    only_looks: bool = True  # it changes nothing
    is_repeatable: bool = True  # it only looks, builds, tests, or writes files
    probe: bool = False  # ends by looking for something
    piped: bool = False  # ends in a pipe, which hides the exit status of the real work
    masked: bool = False  # goes on after a failure, so that the exit status speaks only for its end
    detached: bool = False


def unreadable(script: str) -> Effects:
    line = script.lstrip()[:PATH_CHARS].partition("\n")[0]
    found = Effects(suspect=script, runs=[line] if line else [], only_looks=False, is_repeatable=False)
    if re.search(r"\b(?:cd|pushd|popd)\b", script):
        found.directory = found.moved_to = None
    return found


def effects(script: str, directory: str = "") -> Effects:
    commands = parse(script)
    if commands and len(commands) == 1 and (inner := _inner_script(commands[0])):
        commands = parse(inner)
    if commands is None:
        return unreadable(script)
    found, suspects = Effects(directory=directory), list[str]()
    is_certain = not any(each.in_background or each.joined_by == "||" for each in commands)  # that each so far ran
    for command, after in zip(commands, [*commands[1:], None], strict=False):
        typed = [word.text for word in command.words]
        words = programs.unwrapped(typed)
        program = programs.program_of(words)
        is_alone = not (command.is_nested or _is_piped(command) or _is_piped(after))
        reach = programs.reach(
            [*re.findall(r"\A\w+=", command.text), *typed],
            any("$" in word.text and not word.is_literal for word in command.words),
        )
        is_document = is_certain and is_alone and words == ["cat"] and command.replaces
        is_harmless_start = program in ("mkdir", "echo", "cd", "set") and command.text.count(">") == command.replaces
        is_certain &= is_alone and (is_document or is_harmless_start)  # whose failure would show in the output
        if program in _MOVES:
            _move(found, command, after, is_alone)
        changes, are_all = _changes(command, words, found.directory, is_last=after is None)
        found.changes += [each._replace(document=command.document) for each in changes] if is_document else changes
        if not are_all or (reach is Reach.UNKNOWN and not _edits_only_its_operands(words)):
            ran = programs.script_of(words)
            suspects.append(_suspect_text(command, words, ran, script))
            found.scripts += [ran] if ran else []
        _note_nature(found, command, words, reach, bool(changes))
    found.suspect = "\n".join(dict.fromkeys(suspects))
    _note_sole_purpose(found, [each for each in commands if not (each.words and each.words[0].text == "cd")])
    return found


def _suspect_text(command: Command, words: list[str], ran: str, script: str) -> str:
    """The text in which to look for the files that a command may change."""
    if words[:2] == ["git", "commit"]:  # its hooks may change any file, but its message names none for them
        return "git commit"
    if (
        command.is_nested
        or _is_piped(command)
        or not all(word.is_literal for word in (*command.words, *command.outputs))
    ):
        return script  # another command may hand it their names
    return f"{command.text.replace(ran, '', 1)} "


def _inner_script(command: Command) -> str:
    words = [word.text for word in command.words]
    is_shell = len(words) == 3 and re.fullmatch(r"(?:ba|z)?sh -l?c", f"{programs.program_of(words)} {words[1]}")
    return words[2] if is_shell and command.words[2].is_literal and not command.is_redirected else ""


def _is_piped(command: Command | None) -> bool:
    return command is not None and command.joined_by.startswith("|") and command.joined_by != "||"


def _move(found: Effects, command: Command, after: Command | None, is_alone: bool) -> None:
    """A `cd` is followed only where it surely ran, and its failure would show or would stop what comes after."""
    if command.in_subshell:
        return
    target = command.words[-1]
    is_plain = len(command.words) == 2 and command.words[0].text == "cd" and target.is_literal and target.text != "-"
    is_open = ">" not in command.text and (after is None or after.joined_by != "||")
    is_reached = command.joined_by == "" or (command.joined_by == "&&" and (after is None or after.joined_by == "&&"))
    is_followed = is_alone and is_plain and is_open and is_reached and not command.in_background
    found.directory = found.moved_to = (_placed(target.text, found.directory) or None) if is_followed else None


def _placed(name: str, directory: str | None) -> str:
    if len(name) > PATH_CHARS or not name or "\n" in name:
        return ""
    if is_absolute(name):
        return normal(name)
    return "" if directory is None else normal(posixpath.join(directory, name))[:PATH_CHARS]


def _changes(command: Command, words: list[str], directory: str | None, is_last: bool) -> tuple[list[Change], bool]:
    """The targets that a command names, and whether each of them is plain to see."""
    program = words[1] if words[:2] in (["git", "mv"], ["git", "rm"]) else programs.program_of(words)
    operands = _operands(words[1:] if words[:1] == ["git"] else words)
    written, removed = [word.text for word in command.outputs], list[str]()
    if programs.is_in_place(words):
        written += programs.sed_operands(words)[1]
    elif program == "tee":
        written += operands
    elif program == "rm":
        removed = operands
    elif program in ("mv", "cp") and len(operands) > 1:
        *sources, target = operands
        if target.endswith("/") or len(sources) > 1:
            written += [posixpath.join(target, posixpath.basename(source)) for source in sources]
        elif _FILE_NAME.search(target):  # any other may be a directory
            written.append(target)
        removed = sources if program == "mv" else []
    elif program in ("apply_patch", "patch") or words[:2] == ["git", "apply"]:
        written += [] if {"--check", "--dry-run", "--stat"}.intersection(words) else patched([command.text])
    unsure = {word.text for word in (*command.words, *command.outputs) if not word.is_literal}

    def change(name: str, is_removal: bool) -> Change:
        is_known = not (
            command.is_nested or command.joined_by == "||" or "*" in name or any(word in name for word in unsure)
        )
        return Change(name, _placed(name, directory) if is_known else "", None, is_removal, is_last)

    changes = [*(change(name, False) for name in written), *(change(name, True) for name in removed)]
    return changes, not (unsure if changes and program not in READERS | ECHOES else unsure.intersection(written))


def _operands(words: list[str]) -> list[str]:
    return [word for word in words[1:] if not word.startswith("-")]


def _edits_only_its_operands(words: list[str]) -> bool:
    program, operands = programs.program_of(words), _operands(words)
    if program in ("rm", "mv", "cp"):
        has_odd_flag = any(word not in ("-f", "-v") for word in words[1:] if word.startswith("-"))
        return not has_odd_flag and all(map(_FILE_NAME.search, operands))
    is_plain = programs.is_plain_sed(words) and "-i" in words and not any("$" in word[:2] for word in words)
    return program == "tee" or is_plain


def _note_nature(found: Effects, command: Command, words: list[str], reach: Reach, writes: bool) -> None:
    program, is_piped = programs.program_of(words), _is_piped(command)
    found.masked |= bool(found.runs) and command.joined_by in ("", "||") and not command.is_nested
    found.detached = (found.detached or command.in_background) and program not in ("wait", "kill")
    found.piped = is_piped
    found.only_looks &= reach is Reach.LOOKS and not writes
    if program in ECHOES and not writes:
        found.echoed.append(" ".join(words[1:]))
    if program in TRIVIAL or not program:
        return
    if not (is_piped or command.in_subshell) or not found.runs:
        found.runs.append(" ".join(words))
    if not is_piped or "grep" in program:
        found.probe = program in PROBES and not writes
    if program == "kill":
        found.killed += words[1:]
    if program in READERS and reach is Reach.LOOKS and not command.is_nested:
        names = programs.sed_operands(words)[1] if program == "sed" else _operands(words)
        literal = {word.text for word in command.words if word.is_literal and not word.text.lstrip("+").isdigit()}
        found.read += filter(None, (_placed(name, found.directory) for name in names if name in literal))
    is_chore = program in ("mkdir", "touch", "chmod") or words[:2] == ["git", "add"] or (writes and program != "rm")
    found.is_repeatable &= reach is Reach.LOOKS or is_chore or bool(_CHECK.search(" ".join(words[:4])))


def _note_sole_purpose(found: Effects, commands: list[Command]) -> None:
    """Of a script that, changes of directory aside, is one pipeline which shows a file or applies a patch."""
    if not commands or found.detached or found.directory is None or not all(map(_is_piped, commands[1:])):
        return
    first, stages = commands[0], [[word.text for word in each.words] for each in commands]
    if stages == [["apply_patch"]] and first.document and not first.outputs:
        found.patch, found.suspect = first.document, ""
    is_plain = all(word.is_literal for each in commands for word in each.words)
    if len(found.read) == 1 and is_plain and not any(each.is_redirected or each.is_nested for each in commands):
        options = [" ".join(stages[0][:-1]), *map(" ".join, stages[1:])]
        numberings = sum(each in _NUMBERING for each in options)
        if all(map(_FAITHFUL.fullmatch, options)) and numberings < 2:
            is_whole = all(each.startswith(("cat", "nl", "Get-Content")) for each in options)
            found.shown = Shown(found.read[0], is_whole, is_numbered=numberings == 1)
