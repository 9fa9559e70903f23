"""The short list of programs that are known to be harmless to files. Any other may do anything.

A program that is missing here costs a model one read, or a warning. One that is here wrongly makes a handoff lie.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import dropwhile


class Reach(Enum):
    """What a command can do to the text of files, redirections aside."""

    LOOKS = auto()  # nothing, and to nothing else either
    LEAVES = auto()  # nothing, though it does other things: it tests, stages or makes a directory
    UNKNOWN = auto()


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


READERS = _set("cat head tail nl sed less more bat Get-Content")
ECHOES = _set("echo printf Write-Output Write-Host")
TRIVIAL = ECHOES | _set("cd pushd popd set true : sleep")  # says nothing of what a command is for
# Failing is their way to say "no".
PROBES = (READERS - {"sed"}) | _set("grep egrep fgrep rg find ls diff cmp which test pgrep wc lsof")
_LOOKS = (PROBES | TRIVIAL) | _set(
    "sed awk sort uniq cut tr jq tree pwd stat file du df ps fd basename dirname realpath readlink date whoami uname "
    "printenv od md5sum sha256sum column tac rev seq comm paste false "
    "Get-ChildItem Select-String Select-Object Test-Path"
)
# The arguments with which one of those writes after all. A variable might hold any of them.
_WRITES_WITH = {
    "find": r" -(?:delete|exec|ok|fprint|fls)",
    "fd": r" -\w*[xX]| --exec",
    "rg": r" --pre\b",
    "sort": r" -\w*o| --o",
    "tree": r" -\w*o",
    "awk": r"[>|]|system| -[if]| --",
    "uniq": r" [^-\d]",
    "less": r" -\w*[oO]",
}
_GIT_LOOKS = _set("status diff log show blame grep ls-files ls-tree rev-parse rev-list merge-base describe shortlog")
_LEAVES = re.compile(
    r"(?:mkdir|touch|chmod|kill|wait|git (?:add|fetch|push|tag|branch|remote)"
    r"|git (?:checkout -b|switch -c) \S+$|gh (?:pr|issue|run) (?:view|list|diff|checks|status)"
    # Tests and checks, by the tools that run them.
    r"|(?:python[\d.]* -m )?(?:pytest|unittest|mypy|pyright|flake8|pylint|py_compile|ruff check)|jest|vitest|eslint"
    r"|tsc\b.* --noEmit|go (?:test|vet|build)|cargo (?:test|check|build|clippy)"
    r"|(?:npm|yarn|pnpm|bun|make)(?: run)? test$"
    r")(?: |$)"
)
_UPDATES = re.compile(r" (?:-[\w=-]{0,40}(?:fix|write|update|regen|bless|record|output)|-[ou]\b)")
_WRAPPERS = _set("sudo env time nohup timeout command npx")
_INTERPRETER = re.compile(r"python[\d.]*|node|tsx|bun|ruby|perl|php|(?:ba|z)?sh|source|\.")
_SED_PLACE = r"(?:\d+|\$|/(?:[^/\\]|\\.)*+/)"
_SED_RANGE = rf"(?:{_SED_PLACE}(?:,\+?{_SED_PLACE})?)?"
# Prints, deletes, substitutes or quits. Its other commands can write to any file, or run programs.
_PLAIN_SED = re.compile(
    rf"(?:\s*{_SED_RANGE}(?:[pdq=]|s([/|#@:])(?:(?:(?!\1)[^\\]|\\.)*+\1){{2}}[gIp\d]*)\s*(?:;|$))++"
)
_IN_PLACE = re.compile(r"-[a-zA-Z0]{0,3}i|--in-place")


def unwrapped(words: Sequence[str]) -> list[str]:
    """Without what only launches the program, as `sudo` and `timeout 60` do."""
    rest = list(dropwhile(lambda word: word in _WRAPPERS or re.fullmatch(r"\w+=.*|\d+[smh]?", word), words))
    return rest[2:] if rest[:2] in (["uv", "run"], ["poetry", "run"]) else rest


def program_of(words: Sequence[str]) -> str:
    """`/usr/bin/cat` is `cat`, but `./cat` could be anything."""
    return re.sub(r"^(?:/usr(?:/local)?|\S*venv)?/bin/", "", words[0]) if words else ""


def reach(typed: Sequence[str], has_variable: bool) -> Reach:
    words = unwrapped(typed)
    settings = "".join(f" -{word.lower()}" for word in typed[: len(typed) - len(words)])  # as in UPDATE_EXPECT=1
    program, line = program_of(words), " ".join(["", *words[1:]])
    if program == "git":
        rest = words[3:] if words[1:2] == ["-C"] else words[1:]
        words = ["git", *(word for word in rest if word != "--no-pager")]
        if _GIT_LOOKS.intersection(words[1:2]):
            return Reach.UNKNOWN if " --output" in line else Reach.LOOKS
        line = " ".join(["", *words[1:]])
    if program == "sed":
        return Reach.LOOKS if is_plain_sed(words) and not (has_variable or is_in_place(words)) else Reach.UNKNOWN
    if program in _WRITES_WITH and (has_variable or re.search(_WRITES_WITH[program], line)):
        return Reach.UNKNOWN
    if program in _LOOKS or not program:
        return Reach.LOOKS
    is_updating = program not in ("git", "gh") and _UPDATES.search(settings + line)
    return Reach.LEAVES if _LEAVES.match(program + line) and not is_updating else Reach.UNKNOWN


def script_of(words: Sequence[str]) -> str:
    """The file that a command runs as a program, if it is plain which."""
    if words and _INTERPRETER.fullmatch(program_of(words)):
        return words[1] if len(words) > 1 and not words[1].startswith("-") else ""
    return words[0] if words and "/" in words[0] else ""


def is_in_place(words: Sequence[str]) -> bool:
    return program_of(words) in ("sed", "perl") and any(_IN_PLACE.match(word) for word in words[1:])


def is_plain_sed(words: Sequence[str]) -> bool:
    scripts = sed_operands(words)[0]
    has_odd_flag = any(re.match(r"-\w*f|--(?!in-place|quiet)|-\w+e|-e.", word) for word in words[1:])
    return program_of(words) == "sed" and bool(scripts) and not has_odd_flag and all(map(_PLAIN_SED.fullmatch, scripts))


def sed_operands(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The scripts and the files of a sed or perl command."""
    flagged = {at + 1 for at, word in enumerate(words) if word in ("-e", "-f", "-pe")}
    rest = [word for at, word in enumerate(words) if at and at not in flagged and word and word[0] != "-"]
    return ([word for at, word in enumerate(words) if at in flagged], rest) if flagged else (rest[:1], rest[1:])
