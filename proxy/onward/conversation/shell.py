"""What a shell command reads, writes and runs, judged from its text.

This is not a shell. It splits a script into simple commands, minding quotes and skipping here-documents, and knows
a few programs. A word that only a shell could resolve (a variable, a glob) is never taken for a file.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from onward.conversation.tool_calls import PATH_CHARS, patched

SCRIPT_CHARS = 20_000  # read of a script, here-documents aside: the rest of a longer one is inline data

_HEREDOC = re.compile(r"""<<(?<!<<<)-?[ \t]{0,4}\\?(['"]?)([A-Za-z_][\w-]{0,60})\1""")
_TOKEN = re.compile(
    r"""\#[^\n]*|&&|\|\||[0-9&]?>>?&?|<+|[;|&\n()]|(?:[^\s;|&<>()'"\\]+|'[^']*'?|"(?:[^"\\]+|\\.)*+"?|\\.)++""", re.S
)
_FILE = re.compile(r"(?!-|/dev/|/proc/|[\d.]+\Z)[^$*?`{}<>|=\n'\"]+")
_ENDS = frozenset({"&&", "||", ";", "|", "&", "\n", "(", ")"})
_WRITES = frozenset({">", ">>", "1>", "1>>"})
_PREFIXES = frozenset({"sudo", "env", "time", "nohup", "then", "do", "else", "{", "!"})
_READERS = frozenset({"cat", "head", "tail", "nl", "less", "more", "bat", "Get-Content"})
_IN_PLACE = re.compile(r"-[a-zA-Z0]{0,3}i|--in-place")
# These look around, and failing is their way to say "no".
_PROBES = _READERS | {"grep", "egrep", "rg", "find", "ls", "diff", "cmp", "which", "test", "[", "pgrep", "wc", "lsof"}
_TRIVIAL = frozenset({"cd", "echo", "printf", "export", "source", "set", "true", "sleep", "fi", "done", "}"})


@dataclass(slots=True)
class Effects:
    read: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    written_last: list[str] = field(default_factory=list)  # by the final command, which the exit status speaks for
    runs: list[str] = field(default_factory=list)  # each pipeline's first command, without redirections
    removed: list[str] = field(default_factory=list)
    killed: list[str] = field(default_factory=list)
    probe: bool = False  # ends by looking for something
    piped: bool = False  # ends in a pipe, which hides the exit status of the real work
    detached: bool = False


def effects(script: str) -> Effects:
    found = Effects()
    directory, before = "", ""
    for words, written, end in _commands(script):
        if words[:2] in (["git", "mv"], ["git", "rm"]):
            del words[0]
        program, read = words[0].rpartition("/")[2], []
        if program == "cd" and len(words) > 1:
            directory = posixpath.join(directory, words[1].strip("'\""))[:PATH_CHARS]
        elif program in _READERS:
            read = [word for word in words[1:] if "." in word or "/" in word or word[0].isupper()]
        elif program in ("sed", "perl") and any(_IN_PLACE.match(word) for word in words):
            written += _operands(words)
        elif program == "sed":
            read = _operands(words)
        elif program == "tee":
            written += words[1:]
        elif program == "rm":
            _remove(found, _files(words[1:], directory))
        elif program == "mv" and len(ends := [word for word in words[1:] if word[0] != "-"]) == 2:
            _remove(found, _files(ends[:1], directory))
            written.append(ends[1] + posixpath.basename(ends[0]) if ends[1].endswith("/") else ends[1])
        elif program == "patch" and "-i" not in words:
            written += [word for word in words[1:] if word[0] != "-"][:1]
        elif program == "kill":
            found.killed += words[1:]
        found.read += _files(read, directory)
        found.written_last = _files(written, directory)
        if program in ("apply_patch", "patch") or words[:2] == ["git", "apply"]:
            found.written_last += _files(patched([script]), directory)
            script = ""  # its paths are taken once
        found.written += found.written_last
        found.piped = before == "|"
        if not found.piped and program not in _TRIVIAL:
            found.runs.append(" ".join(words))
        if program not in _TRIVIAL and (not found.piped or "grep" in program):
            found.probe = program in _PROBES and not written
        found.detached = (found.detached or end == "&") and program not in ("wait", "kill")
        before = end
    return found


def _remove(found: Effects, paths: list[str]) -> None:
    found.removed += paths
    gone = set(paths)
    found.written = [path for path in found.written if path not in gone]


def _commands(script: str) -> Iterator[tuple[list[str], list[str], str]]:
    """Each simple command: its words, the targets of its output, and the operator that ends it."""
    words: list[str] = []
    written: list[str] = []
    redirect = ""
    for token in [*_TOKEN.findall(_without_heredocs(script)[:SCRIPT_CHARS].replace("\\\n", " ")), ";"]:
        if token in _ENDS:
            if words or written:
                yield words or ["true"], written, token
            words, written, redirect = [], [], ""
        elif redirect:
            if redirect in _WRITES:
                written.append(token)
            redirect = ""
        elif token[-1] in "<>&" and not token.strip("<>&0123456789"):
            redirect = token
        elif token[0] != "#" and (words or not (token in _PREFIXES or "=" in token)):
            words.append(token)


def _without_heredocs(script: str) -> str:
    kept, at = [], 0
    while (opening := _HEREDOC.search(script, at)) and (body := script.find("\n", opening.end())) >= 0:
        kept.append(script[at:body])
        at = body
        while (at := script.find(opening[2], at + 1)) >= 0:
            end = at + len(opening[2])
            if script[max(body, at - 16) : at].rstrip(" \t").endswith("\n") and script[end : end + 1] in "\r\n":
                break
        at = len(script) if at < 0 else end
    return "".join(kept) + script[at:]


def _operands(words: list[str]) -> list[str]:
    """The files of a sed or perl command: what is left without options and scripts."""
    flagged = {at + 1 for at, word in enumerate(words) if word in ("-e", "-f", "-pe", "--expression")}
    rest = [word for at, word in enumerate(words) if at and at not in flagged and word[0] != "-" and word.strip("'\"")]
    return rest if flagged else rest[1:]


def _files(words: list[str], directory: str) -> list[str]:
    if not words:
        return []
    names = (word.strip("'\"") for word in words if len(word) <= PATH_CHARS)
    return [name if name[0] == "~" else posixpath.join(directory, name) for name in names if _FILE.fullmatch(name)]
