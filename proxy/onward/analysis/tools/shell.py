"""Telling the few shell commands that plainly only read, or only run checks, from all others.

Nothing here works out what a command does to files. A command that is not recognised is assumed to do anything, which
costs tokens but is never wrong.
"""

from __future__ import annotations

import re
import shlex
from enum import IntEnum
from itertools import groupby

MAX_CHARACTERS = 4000  # a longer command is a script
SEPARATORS = ";&|\n"
ECHOES = frozenset({"echo", "printf", "Write-Output", "Write-Host"})
_READERS = frozenset({"cat", "head", "tail", "nl", "sed", "Get-Content"})
_SEARCHERS = frozenset(
    {
        "grep",
        "egrep",
        "rg",
        "find",
        "ls",
        "tree",
        "wc",
        "diff",
        "stat",
        "file",
        "which",
        "Select-String",
        "Get-ChildItem",
    }
)
_FILTERS = frozenset({"cd", "pwd", "true", "sort", "uniq", "cut", "tr", "jq", *ECHOES})
_GIT_QUERIES = frozenset({"status", "diff", "log", "show", "blame", "grep", "ls-files", "rev-parse"})
_GIT_RECORDS = frozenset({"add", "commit", "push"})
_COMMIT_MESSAGE = re.compile(r"""(?<=-m )"\$\(cat <<'(\w+)'\n.*?\n[ \t]*\1\n[ \t]*\)\"""", re.S)
_HARMLESS_REDIRECTION = re.compile(r"(?<=\s)(?:2>&1|[12&]?> ?/dev/null)(?![\w/])")
# With one of these, a program from the lists above may write after all.
_WRITES = re.compile(
    r"[;&|\n]*[<>()][<>();&|\n]*|-(?:delete|exec\w*|ok\w*|fprint\w*|fls)|--(?:output|pre|fix|write|update)\b.*"
)
_SED_PRINT = re.compile(r"(?:\s*(?:[\d$]+|/[^/]*/)(?:,(?:\+?[\d$]+|/[^/]*/))?[pq];?)+")
# A test, a build or a linter, by the words that such commands go by in any language.
_CHECK = re.compile(
    r"(?:^|[\s/_:.-])(?:(?:py|unit|run|c|vi)?tests?|jest|(?:type)?check|lint|build|vet"
    r"|tsc|tsgo|mypy|pyright|ruff|eslint|clippy|tox)(?:$|[\s_:.])"
)
CHECK_WORDS = 4  # at the start of a command, among which such a word is looked for


class CommandKind(IntEnum):
    """What a command is for. A command line has the highest kind of any command in it."""

    SEARCH = 1  # lists, searches or filters, and changes nothing
    READ = 2  # prints files, and changes nothing
    CHECK = 3  # tests, builds or lints
    OTHER = 4


def simple_commands(line: str) -> list[list[str]]:
    """Split a command line into the words of each command. Return nothing for a script or a here-document."""
    if len(line) > MAX_CHARACTERS or "<<" in line:
        return []
    lexer = shlex.shlex(_HARMLESS_REDIRECTION.sub("", line), posix=True, punctuation_chars=f"()<>{SEPARATORS}")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        return []
    runs = groupby(words, lambda word: bool(word) and not word.strip(SEPARATORS))
    commands = [list(run) for is_separator, run in runs if not is_separator]
    if len(commands) == 1 and re.fullmatch(r"\S*sh -l?c", " ".join(commands[0][:-1])):
        return simple_commands(commands[0][-1])
    return commands


def kind_of(line: str) -> CommandKind:
    """Classify a whole command line."""
    if "$(" in line or "`" in line:
        return CommandKind.OTHER
    kinds = [_kind_of_command(words) for words in simple_commands(line)]
    return max(kinds, default=CommandKind.OTHER)


def only_commits(line: str) -> bool:
    """Return whether a command line stages, commits or pushes, and otherwise only looks, so that no file changes."""
    if "git " not in line or len(line) > 4 * MAX_CHARACTERS:
        return False
    line = _COMMIT_MESSAGE.sub("message", line)
    if "$(" in line or "`" in line:
        return False
    others = [words for words in simple_commands(line) if _kind_of_command(words) > CommandKind.READ]
    return bool(others) and all(
        words[0] == "git" and not _GIT_RECORDS.isdisjoint(words[1:2]) and not any(map(_WRITES.fullmatch, words))
        for words in others
    )


def files_printed(line: str) -> list[str]:
    """Return the operands of the commands in `line` that print files."""
    return [name for words in simple_commands(line) if words[0] in _READERS for name in _operands(words)]


def _kind_of_command(words: list[str]) -> CommandKind:
    program, arguments = words[0], words[1:]
    if any(map(_WRITES.fullmatch, words)):
        return CommandKind.OTHER
    if program == "sed" and not (len(arguments) > 1 and arguments[0] == "-n" and _is_plain_sed(arguments[1:])):
        return CommandKind.OTHER
    if (program in ("sort", "uniq") and _operands(words)) or (program == "tree" and "-o" in arguments):
        return CommandKind.OTHER  # these can be given a file to write
    if program in _READERS:
        return CommandKind.READ if _operands(words) else CommandKind.SEARCH
    if program in _SEARCHERS or program in _FILTERS:
        return CommandKind.SEARCH
    if program == "git":
        is_query = not _GIT_QUERIES.isdisjoint(_operands(words)[:1])
        return CommandKind.SEARCH if is_query else CommandKind.OTHER
    is_check = program not in ("rm", "mv", "cp") and _CHECK.search(" ".join(words[:CHECK_WORDS]))
    return CommandKind.CHECK if is_check else CommandKind.OTHER


def _is_plain_sed(arguments: list[str]) -> bool:
    return bool(_SED_PRINT.fullmatch(arguments[0])) and not any(word.startswith("-") for word in arguments[1:])


def _operands(words: list[str]) -> list[str]:
    arguments = words[3:] if words[0] == "sed" else words[1:]
    return [word for word in arguments if not word.startswith(("-", "+")) and not word.isdigit()]
