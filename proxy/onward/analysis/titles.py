"""What is particular to a user's request, as a title. Harnesses wrap a task in a template, and chats open with "hi"."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence, Set

TITLE_CHARACTERS = 160
MOST_LINES = 120
TELLING_BYTES = 24  # about five words in any script; "hi there" and "I need help" take fewer
_SUBJECT = r"task|issue|description|query|request|problem|question|ticket|goal"
_ELEMENT = re.compile(rf"(?i)<(\w{{0,20}}(?:{_SUBJECT})\w{{0,20}})>")
_LABEL = re.compile(rf"(?im)^[#* ]{{0,8}}(?:\w{{1,20}} )?(?:{_SUBJECT})[* ]{{0,3}}(?::|$)")
_EXAMPLES_END = re.compile(r"(?im)^[-=#* ]{0,20}end of (?:the )?(?:demonstration|example)s?[-=#* ]{0,20}$")
_BREAK = re.compile(r"\n|(?<=[.!?])\s|(?<=[。！？])")
_ONLY_FRAME = re.compile(r"(?:</?\w+>|\W)*+|.*[:：]\W*")  # tags, rules, and a line that only introduces the next


def task_lines(words: str) -> list[str]:
    """Its lines and sentences, from where a tag or a label says that the task begins."""
    words = _EXAMPLES_END.split(words)[-1]
    if (element := _ELEMENT.search(words)) and (end := words.find(f"</{element[1]}>", element.end())) >= 0:
        words = words[element.end() : end]
    elif (label := _LABEL.search(words)) and not _is_an_aside(label):
        words = words[label.end() :].strip() or words
    lines = [" ".join(each.split())[:TITLE_CHARACTERS] for each in _BREAK.split(words)]
    return ([each for each in lines if not _ONLY_FRAME.fullmatch(each)] or [*filter(None, lines)])[:MOST_LINES]


def _is_an_aside(label: re.Match[str]) -> bool:
    """As in "One question: ...", after a request. A template's label is a heading, or follows a long preamble."""
    before, rest = label.string[: label.start()], label.string[label.end() :].partition("\n")[0]
    return bool(rest.strip(" *\r")) and len(before) <= TITLE_CHARACTERS and is_telling([before.strip()])


def opening_lines(messages: Sequence[Sequence[str]]) -> list[str]:
    """Of the first messages that say anything, as many as it takes to get past a polite opening."""
    lines: list[str] = []
    for each in filter(is_telling, messages):
        if len("".join(lines).encode(errors="replace")) < 2 * TELLING_BYTES:
            lines += each
    return lines or list(max(messages, key=lambda each: len("".join(each)), default=[]))


def is_telling(lines: Sequence[str]) -> bool:
    return sum(len(each.encode(errors="replace")) for each in lines) >= TELLING_BYTES


def build_title(lines: Sequence[str], peers: Sequence[Set[str]]) -> str:
    """`peers` has the lines of each session, this one included. Those that others have too are a template's."""
    own = set(lines)
    times = Counter(line for each in peers for line in each & own)
    rarest = min((times[each] for each in lines if is_telling([each])), default=0)
    retried = {line for each in peers if each < own for line in each}  # another session's whole task
    title = " ".join(each for each in lines if not rarest or times[each] <= rarest or each in retried)
    return title if len(title) <= TITLE_CHARACTERS else f"{title[: TITLE_CHARACTERS - 1].rstrip()}…"
