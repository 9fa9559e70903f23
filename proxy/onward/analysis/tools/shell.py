"""Tells the few shell commands that plainly only read, or only run checks, from all others.

Nothing here works out what a command does to files. A command that is not recognised is assumed to do anything, which
costs tokens but is never wrong.
"""

from __future__ import annotations

import re
import shlex
from enum import IntEnum
from itertools import groupby

# A longer command line is a script, and is not parsed.
MAX_COMMAND_CHARACTERS = 4000
# A commit's command line may be longer, since its message is removed before it is parsed.
MAX_COMMIT_CHARACTERS = 4 * MAX_COMMAND_CHARACTERS
# So many words at the start of a command are searched for a sign that it is a check.
CHECK_SEARCH_WORDS = 4

ECHO_PROGRAMS = frozenset({"echo", "printf", "Write-Output", "Write-Host"})
_SEPARATORS = ";&|\n"
_READ_PROGRAMS = frozenset({"cat", "head", "tail", "nl", "sed", "Get-Content"})
_SEARCH_PROGRAMS = frozenset(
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
_FILTER_PROGRAMS = frozenset({"cd", "pwd", "true", "sort", "uniq", "cut", "tr", "jq", *ECHO_PROGRAMS})
_FILE_CHANGING_PROGRAMS = frozenset({"rm", "mv", "cp"})
_GIT_QUERIES = frozenset({"status", "diff", "log", "show", "blame", "grep", "ls-files", "rev-parse"})
_GIT_COMMIT_STEPS = frozenset({"add", "commit", "push"})

_HEREDOC_COMMIT_MESSAGE = re.compile(r"""(?<=-m )"\$\(cat <<'(\w+)'\n.*?\n[ \t]*\1\n[ \t]*\)\"""", re.S)
_HARMLESS_REDIRECTION = re.compile(r"(?<=\s)(?:2>&1|[12&]?> ?/dev/null)(?![\w/])")
_SHELL_WRAPPER = re.compile(r"\S*sh -l?c")
# A redirection, a subshell or an option with which even a program from the lists above may write.
_WRITING_WORD = re.compile(
    r"[;&|\n]*[<>()][<>();&|\n]*|-(?:delete|exec\w*|ok\w*|fprint\w*|fls)|--(?:output|pre|fix|write|update)\b.*"
)
_SED_PRINT_SCRIPT = re.compile(r"(?:\s*(?:[\d$]+|/[^/]*/)(?:,(?:\+?[\d$]+|/[^/]*/))?[pq];?)+")
# A test, a build or a linter, by the words that such commands go by in any programming language.
_CHECK_WORD = re.compile(
    r"(?:^|[\s/_:.-])(?:(?:py|unit|run|c|vi)?tests?|jest|(?:type)?check|lint|build|vet"
    r"|tsc|tsgo|mypy|pyright|ruff|eslint|clippy|tox)(?:$|[\s_:.])"
)


class CommandKind(IntEnum):
    """What a shell command is for. A command line has the highest kind of any command in it.

    Attributes:
        SEARCH: It lists, searches or filters, and changes nothing.
        READ: It prints files, and changes nothing.
        CHECK: It tests, builds or lints.
        OTHER: It may do anything.
    """

    SEARCH = 1
    READ = 2
    CHECK = 3
    OTHER = 4


def split_commands(line: str) -> list[list[str]]:
    """Split a command line into the words of each command. Return nothing for a script or a here-document."""
    if len(line) > MAX_COMMAND_CHARACTERS or "<<" in line:
        return []
    lexer = shlex.shlex(_HARMLESS_REDIRECTION.sub("", line), posix=True, punctuation_chars=f"()<>{_SEPARATORS}")
    lexer.whitespace = " \t\r"
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:
        return []
    commands = [list(run) for is_separator, run in groupby(words, _is_separator) if not is_separator]
    if len(commands) == 1:
        *leading_words, last_word = commands[0]
        if _SHELL_WRAPPER.fullmatch(" ".join(leading_words)):
            return split_commands(last_word)
    return commands


def classify_command_line(line: str) -> CommandKind:
    """Return the kind of a whole command line."""
    if _has_substitution(line):
        return CommandKind.OTHER
    return max(map(_classify_command, split_commands(line)), default=CommandKind.OTHER)


def only_commits(line: str) -> bool:
    """Return whether a command line stages, commits or pushes, and otherwise only reads, so that no file changes."""
    if "git " not in line or len(line) > MAX_COMMIT_CHARACTERS:
        return False
    line = _HEREDOC_COMMIT_MESSAGE.sub("message", line)
    if _has_substitution(line):
        return False
    other_commands = [words for words in split_commands(line) if _classify_command(words) > CommandKind.READ]
    return bool(other_commands) and all(map(_is_commit_step, other_commands))


def find_printed_files(line: str) -> list[str]:
    """Return the operands of the commands in a command line that print files."""
    return [name for words in split_commands(line) if words[0] in _READ_PROGRAMS for name in _operands(words)]


def _is_separator(word: str) -> bool:
    return bool(word) and not word.strip(_SEPARATORS)


def _has_substitution(line: str) -> bool:
    return "$(" in line or "`" in line


def _is_commit_step(words: list[str]) -> bool:
    return words[0] == "git" and len(words) > 1 and words[1] in _GIT_COMMIT_STEPS and not _may_write(words)


def _classify_command(words: list[str]) -> CommandKind:
    program = words[0]
    if _may_write(words):
        return CommandKind.OTHER
    if program in _READ_PROGRAMS:
        # Without a file to print, the program only filters another command's output.
        return CommandKind.READ if _operands(words) else CommandKind.SEARCH
    if program in _SEARCH_PROGRAMS or program in _FILTER_PROGRAMS:
        return CommandKind.SEARCH
    if program == "git":
        operands = _operands(words)
        is_query = bool(operands) and operands[0] in _GIT_QUERIES
        return CommandKind.SEARCH if is_query else CommandKind.OTHER
    if program not in _FILE_CHANGING_PROGRAMS and _CHECK_WORD.search(" ".join(words[:CHECK_SEARCH_WORDS])):
        return CommandKind.CHECK
    return CommandKind.OTHER


def _may_write(words: list[str]) -> bool:
    """Return whether a command's arguments could make even a program that usually only reads write a file."""
    program, *arguments = words
    if any(map(_WRITING_WORD.fullmatch, words)):
        return True
    if program == "sed":
        return not _is_printing_sed(arguments)
    if program in ("sort", "uniq"):  # An operand of these may be a file to write.
        return bool(_operands(words))
    return program == "tree" and "-o" in arguments


def _is_printing_sed(arguments: list[str]) -> bool:
    """Return whether the arguments of `sed` have the form `-n '10,20p' FILE...`."""
    match arguments:
        case ["-n", script, *files]:
            return bool(_SED_PRINT_SCRIPT.fullmatch(script)) and not any(word.startswith("-") for word in files)
    return False


def _operands(words: list[str]) -> list[str]:
    """Return a command's arguments that are neither options nor numbers."""
    arguments = words[1:]
    if words[0] == "sed":
        arguments = arguments[2:]  # These follow `-n` and the script.
    return [word for word in arguments if not word.startswith(("-", "+")) and not word.isdigit()]
