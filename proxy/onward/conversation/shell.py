"""What a shell command reads, writes and runs, judged from its text.

This is not a shell. It splits a script into simple commands, minding quotes and skipping here-documents, and knows
a few programs. A word that only a shell could resolve (a variable, a glob) is never taken for a file.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from onward.conversation.tool_calls import PATH_CHARS, patched

SCRIPT_CHARS = 20_000  # read of a script, here-documents aside: the rest of a longer one is inline data

_HEREDOC = re.compile(r"""<<(?<!<<<)-?[ \t]{0,4}\\?(['"]?)([A-Za-z_][\w-]{0,60})\1""")
_TOKEN = re.compile(
    r"""\#[^\n]*|&&|\|\||[0-9&]?>>?&?|<+|[;|&\n()]|(?:[^\s;|&<>()'"\\]+|'[^']*'?|"(?:[^"\\]+|\\.)*+"?|\\.)++""", re.S
)
_INNER_SCRIPT = re.compile(r"""(?:/[\w/]*/)?(?:ba|z)?sh -l?c (['"])((?:(?!\1).)*)\1""", re.S)
_FILE = re.compile(r"(?!-|/dev/|/proc/|[\d.]+\Z)[^$*?`{}<>|=\n'\"]+")
_DIRECTORY = re.compile(r"(?!-)[^$*?`{}~]+|~/[^$*?`{}]+")
_HAS_EXTENSION = re.compile(r"\.[A-Za-z]{1,5}$")
_ENDS = frozenset({"&&", "||", ";", "|", "&", "\n", "(", ")"})
_WRITES = frozenset({">", ">>", "1>", "1>>"})
_PREFIXES = frozenset({"sudo", "env", "time", "nohup", "then", "do", "else", "{", "!"})
_READERS = frozenset({"cat", "head", "tail", "nl", "less", "more", "bat", "Get-Content"})
_IN_PLACE = re.compile(r"-[a-zA-Z0]{0,3}i|--in-place")
# These look around, and failing is their way to say "no".
_PROBES = _READERS | {"grep", "egrep", "rg", "find", "ls", "diff", "cmp", "which", "test", "[", "pgrep", "wc", "lsof"}
_TRIVIAL = frozenset({"cd", "echo", "printf", "export", "source", "set", "true", "sleep", "fi", "done", "}"})
_FILTERS = frozenset({"head", "tail", "sed", "nl", "cat"})  # after a reader, these only pick or number its lines
_LOOKS = _PROBES | {"sed", "awk", "sort", "uniq", "cut", "tr", "jq", "tree", "pwd", "stat", "file", "du", "ps", "fd"}
_FILE_CHORES = frozenset({"mkdir", "touch", "chmod", "mv", "cp"})
_GIT_LOOKS = frozenset({"status", "diff", "log", "show", "blame", "grep", "ls-files", "rev-parse", "merge-base"})
_GIT_RESTORES = frozenset({"checkout", "restore"})
_GIT_REWRITES = _GIT_RESTORES | {"switch", "stash", "reset", "merge", "rebase", "pull", "cherry-pick", "revert", "am"}
# A build, a test or a linter, by the words that such commands go by in any language.
_CHECK = re.compile(
    r"(?:^|[\s/_:.-])(?:(?:py|unit|run|c|vi)?tests?|jest|check|lint|build|vet|tsc|noEmit|mypy|ruff|eslint|clippy|tox)(?:$|[\s_:.])"
)
# A formatter, or inline code that writes a file.
_REWRITES = re.compile(
    r"\w*fmt (?:-|\.|$)|(?<![-.\w])format(?![(\w=])|--write\b|--fix\b|\bblack\b"
    r"""|write_text|writeFile|,\s?['"][wa]b?\+?['"]"""
)
# Programs that change files in place, wherever they stand in a command, as after `xargs` or `find -exec`.
_EDITS_IN_PLACE = re.compile(
    r"\b(?:sed|perl)(?: -\w+)* (?:-[a-zA-Z0]{0,3}i|--in-place)"
    r"|awk -i inplace|^(?:patch|git apply)\b|\b(?:Set|Add)-Content\b"
)
_TRIALS = frozenset({"--check", "--dry-run", "--stat", "--numstat"})
_SHOWS_LINES = re.compile(r"""['"]?(?:[\d,$+;pq ]|/[^/]*/)+['"]?""")  # a script of sed that changes none
_ECHOES = frozenset({"echo", "printf", "Write-Output", "Write-Host"})
_UNKNOWN = "$"  # a directory that only a shell could work out


@dataclass(slots=True)
class Effects:
    read: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    written_last: list[str] = field(default_factory=list)  # by the final command, which the exit status speaks for
    unplaced: list[str] = field(default_factory=list)  # the names of files written in a directory that is not known
    runs: list[str] = field(default_factory=list)  # each pipeline's first command, without redirections
    removed: list[str] = field(default_factory=list)
    killed: list[str] = field(default_factory=list)
    echoed: list[str] = field(default_factory=list)
    substitutions: dict[str, list[str]] = field(default_factory=dict)  # the scripts of `sed -i`, by file
    documents: dict[str, str] = field(default_factory=dict)  # files written whole, from a here-document
    copies: dict[str, str] = field(default_factory=dict)  # the source of each file that was moved or copied
    only_reads: bool = True  # its output is the text of the files that it read
    only_looks: bool = True  # it changes nothing
    is_repeatable: bool = True  # it only looks, builds, tests, or writes files
    may_rewrite: bool = False  # it may change files without naming them as its targets
    probe: bool = False  # ends by looking for something
    piped: bool = False  # ends in a pipe, which hides the exit status of the real work
    masked: bool = False  # goes on after a failure, so that the exit status speaks only for its end
    reverses: bool = False  # applies its patch backwards
    detached: bool = False


class _Command(NamedTuple):
    words: list[str]
    written: list[str]  # the targets of its output
    appends: bool
    document: str | None  # its here-document, if the shell passes that on unchanged
    end: str  # the operator that ends it


def rewrites(code: str) -> bool:
    """Whether a script in any language looks as if it writes files."""
    return bool(_REWRITES.search(code, 0, SCRIPT_CHARS))


def effects(script: str, directory: str = "") -> Effects:
    found, has_rewriting_code = Effects(), rewrites(script)
    outer: list[str] = []  # the directories to go back to when each open subshell ends
    before = ""
    for each in _commands(script):
        found.masked |= bool(found.runs) and before in (";", "\n", "||")
        if each.words[0] in ("cd", "pushd", "popd"):
            target = each.words[1].strip("'\"") if len(each.words) > 1 else _UNKNOWN
            directory = posixpath.join(directory, target)[:PATH_CHARS] if _DIRECTORY.fullmatch(target) else _UNKNOWN
        else:
            is_patch = _note_files(found, each._replace(document=None) if before == "||" else each, directory, script)
            script = "" if is_patch else script  # its paths are taken once
            _note_nature(found, each, is_piped=before == "|")
        if each.end == "(":
            outer.append(directory)
        elif each.end == ")" and outer:
            directory = outer.pop()
        before = each.end
    if has_rewriting_code:  # the text of a file that it writes is not run
        found.may_rewrite |= not found.documents or any(map(rewrites, found.runs))
    return found


def _note_files(found: Effects, command: _Command, directory: str, script: str) -> bool:
    """Returns whether the command applies a patch."""
    words, written, read = command.words, [*command.written], list[str]()
    words = words[1:] if words[:2] in (["git", "mv"], ["git", "rm"]) else words
    program, operands = words[0].rpartition("/")[2], [word for word in words[1:] if word[0] != "-"]
    if program in _READERS:
        read = [word for word in words[1:] if "." in word or "/" in word or word[0].isupper()]
    elif program in ("sed", "perl") and any(_IN_PLACE.match(word) for word in words):
        scripts, files = _sed_operands(words)
        written += files
        for path in _files(files, directory):
            found.substitutions.setdefault(path, []).extend(scripts)
    elif program == "sed":
        read = _sed_operands(words)[1]
    elif program == "tee":
        written += words[1:]
    elif program == "rm":
        _remove(found, _files(words[1:], directory))
    elif program in ("mv", "cp") and len(operands) > 1:
        written += _note_copies(found, operands, directory, is_move=program == "mv")
    elif program == "patch" and "-i" not in words and _TRIALS.isdisjoint(words):
        written += operands[:1]
    elif program == "git" and _GIT_RESTORES.intersection(operands[:1]):
        written += [word for word in operands[1:] if _HAS_EXTENSION.search(word)]
    elif program == "kill":
        found.killed += words[1:]
    elif program in _ECHOES and not written:
        found.echoed.append(" ".join(word.strip("'\"") for word in words[1:]))
    is_patch = program in ("apply_patch", "patch") or words[:2] == ["git", "apply"]
    is_patch &= _TRIALS.isdisjoint(words)
    written += patched([script]) if is_patch else []
    found.reverses |= is_patch and ("-R" in words or "--reverse" in words)
    found.read += _files(read, directory)
    found.written_last = _files(written, directory)
    is_quoting = program in _ECHOES or program in ("grep", "rg")
    if not is_quoting and _EDITS_IN_PLACE.search(" ".join(words)) and _TRIALS.isdisjoint(words):
        is_named = (is_patch and not script) or len(written) == len(_files(written, "")) > 0
        found.may_rewrite |= not is_named
        found.only_looks = False
    found.written += found.written_last
    found.unplaced += _files(written, "") if directory.startswith(_UNKNOWN) else []
    for path in found.written_last:
        found.documents.pop(path, None)
        if words == ["cat"] and command.document is not None and not command.appends:
            found.documents[path] = command.document
    return is_patch


def _note_copies(found: Effects, operands: list[str], directory: str, is_move: bool) -> list[str]:
    """Returns the files written. Only a slash, or several sources, show that the target is a directory."""
    *sources, target = operands
    is_folder = target.endswith(("/", ".")) or len(sources) > 1
    if not is_folder and "." in posixpath.basename(sources[0]) and "." not in posixpath.basename(target):
        found.unplaced += _files(operands, "")  # the target may be a directory or a new name
        _remove(found, _files(sources, directory) if is_move else [])
        return []
    targets = [posixpath.join(target, posixpath.basename(source)) if is_folder else target for source in sources]
    for pair in zip(sources, targets, strict=True):
        if len(both := _files(list(pair), directory)) == 2 and both[0] not in found.written:
            found.copies[both[1]] = both[0]
    _remove(found, _files(sources, directory) if is_move else [])
    return targets


def _note_nature(found: Effects, command: _Command, is_piped: bool) -> None:
    words, program = command.words, command.words[0].rpartition("/")[2]
    found.detached = (found.detached or command.end == "&") and program not in ("wait", "kill")
    found.piped, writes = is_piped, bool(found.written_last)
    if program in _TRIVIAL:
        found.only_reads &= program not in ("echo", "printf")
        found.only_looks &= not writes
        return
    if not is_piped:
        found.runs.append(" ".join(words))
    if not is_piped or "grep" in program:
        found.probe = program in _PROBES and not writes
    plain = (word for before, word in pairwise(words) if word[0] != "-" and before not in ("-C", "-c"))
    git = next(plain, "") if program == "git" else ""
    looks = program in _LOOKS or git in _GIT_LOOKS
    found.only_reads &= (
        program in (_FILTERS if is_piped else _READERS | _FILTERS) and _is_faithful(words) and not writes
    )
    found.only_looks &= looks and not writes
    found.is_repeatable &= (
        looks or writes or program in _FILE_CHORES or git == "add" or bool(_CHECK.search(" ".join(words[:4])))
    )
    found.may_rewrite |= git in _GIT_REWRITES and "-b" not in words and "-c" not in words


def _is_faithful(words: list[str]) -> bool:
    """Whether a reader shows lines as they are, and only of files that it names."""
    if words[0].endswith("sed"):
        return "-n" in words and all(_SHOWS_LINES.fullmatch(script) for script in _sed_operands(words)[0])
    marks_blanks = words[0].endswith("cat") and any(re.match(r"-\w*[AETetv]", word) for word in words)
    return not marks_blanks and not any(re.search(r"[$*?`]", word) for word in words)


def _remove(found: Effects, paths: list[str]) -> None:
    found.removed += paths
    gone = set(paths)
    found.written = [path for path in found.written if path not in gone]


def _commands(script: str) -> Iterator[_Command]:
    plain, documents = _without_heredocs(script)
    words: list[str] = []
    written: list[str] = []
    redirect, appends, document = "", False, None
    for token in [*_TOKEN.findall(plain[:SCRIPT_CHARS].replace("\\\n", " ")), ";"]:
        if token in _ENDS:
            if not written and (inner := _INNER_SCRIPT.fullmatch(" ".join(words))):
                yield from (_Command(["true"], [], False, None, "("), *_commands(inner[2]))
                yield from (_Command(["true"], [], False, None, end) for end in (")", token))
            elif words or written or token in "()":
                yield _Command(words or ["true"], written, appends, document, token)
            words, written, redirect, appends, document = [], [], "", False, None
        elif redirect:
            if redirect in _WRITES:
                written.append(token)
                appends = redirect.endswith(">>")
            elif redirect == "<<" and documents:
                document = documents.pop(0)
            redirect = ""
        elif token[-1] in "<>&" and not token.strip("<>&0123456789"):
            redirect = token
        elif token[0] != "#" and (words or not (token in _PREFIXES or "=" in token)):
            words.append(token)


def _without_heredocs(script: str) -> tuple[str, list[str | None]]:
    """The script without its here-documents, and each of those; None for one that the shell would expand."""
    kept, documents, at = [], list[str | None](), 0
    while (opening := _HEREDOC.search(script, at)) and (body := script.find("\n", opening.end())) >= 0:
        kept.append(script[at:body])
        at = body
        while (at := script.find(opening[2], at + 1)) >= 0:
            end = at + len(opening[2])
            if script[max(body, at - 16) : at].rstrip(" \t").endswith("\n") and script[end : end + 1] in "\r\n":
                break
        text = script[body + 1 : at].rstrip(" \t")
        is_literal = at >= 0 and (opening[1] or not re.search(r"[$`\\]", text))
        documents.append(text if is_literal else None)
        at = len(script) if at < 0 else end
    return "".join(kept) + script[at:], documents


def _sed_operands(words: list[str]) -> tuple[list[str], list[str]]:
    """The scripts and the files of a sed or perl command."""
    flagged = {at + 1 for at, word in enumerate(words) if word in ("-e", "-f", "-pe", "--expression")}
    rest = [word for at, word in enumerate(words) if at and at not in flagged and word[0] != "-" and word.strip("'\"")]
    return ([word for at, word in enumerate(words) if at in flagged], rest) if flagged else (rest[:1], rest[1:])


def _files(words: list[str], directory: str) -> list[str]:
    """Leaves out a relative name where the directory is not known."""
    names = (word.strip("'\"") for word in words if len(word) <= PATH_CHARS)
    placed = (name if name[0] == "~" else posixpath.join(directory, name) for name in names if _FILE.fullmatch(name))
    return [path for path in placed if not path.startswith(_UNKNOWN)]
