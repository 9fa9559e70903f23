"""Whether two paths are one file, when the disk and the working directory cannot be seen.

There are two questions, and each errs on its own safe side. Copies are merged only under the same `normal` spelling.
Doubt passes between any two paths that `may_be_same`.
"""

from __future__ import annotations

import functools
import posixpath
import re

Segments = tuple[str, ...]
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_SEGMENT = re.compile(r"[\w.+-]+")
_PATH = re.compile(r"[\w.+/\\-]+")
_ASCII_PATH = re.compile(_PATH.pattern, re.ASCII)  # Chinese puts no space around a name


def normal(path: str) -> str:
    """One spelling for those that surely name the same file."""
    if _DRIVE.match(path):
        path = path[0].upper() + path[1:].replace("\\", "/")
    return posixpath.normpath(path) if "./" in path else path


def is_absolute(path: str) -> bool:
    return path.startswith(("/", "~")) or bool(_DRIVE.match(path))


@functools.lru_cache(maxsize=4096)
def segments(path: str) -> Segments:
    """The names that a path surely ends with, on a system that ignores case. A space parts two, as it does in prose."""
    names = [name for each in _SEGMENT.findall(path.casefold().rpartition("..")[2]) if (name := each.rstrip("."))]
    return tuple(names) or ("",)


def may_be_same(one: Segments, other: Segments) -> bool:
    shared = min(len(one), len(other))
    return one[-shared:] == other[-shared:]


def mentioned(text: str) -> dict[str, set[Segments]]:
    """Every word of a text as a path that it may be, by the path's last name."""
    found: dict[str, set[Segments]] = {}
    for word in {*_PATH.findall(text), *(() if text.isascii() else _ASCII_PATH.findall(text))}:
        for spelling in {word, re.sub(r"^.*\\[nrt]|^-[A-Za-z]|^[ab]/", "", word)}:  # after an escape, a flag, a diff
            names = segments.__wrapped__(spelling)
            found.setdefault(names[-1], set()).add(names)
    return found
