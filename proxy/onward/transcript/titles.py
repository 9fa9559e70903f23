"""What is particular to a user's request, as a title. Harnesses wrap a task in a template, and chats open with "hi"."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

TITLE_CHARACTERS = 160
MOST_LINES = 120
TELLING_BYTES = 24  # about five words in any script; "hi there" and "I need help" take fewer
_SUBJECT = r"task|issue|description|query|request|problem|question|ticket|goal"
_ELEMENT = re.compile(rf"(?i)<(\w{{0,20}}(?:{_SUBJECT})\w{{0,20}})>")
_LABEL = re.compile(rf"(?im)^[#* ]{{0,8}}(?:\w{{1,20}} )?(?:{_SUBJECT})[* ]{{0,3}}(?::|$)")
_BREAK = re.compile(r"\n|(?<=[.!?])\s|(?<=[。！？])")
_ONLY_FRAME = re.compile(r"(?:</?\w+>|\W)*+|.*[:：]\W*")  # tags, rules, and a line that only introduces the next


def lines_of(words: str) -> list[str]:
    """Its lines and sentences, from where a tag or a label says that the task begins."""
    if (element := _ELEMENT.search(words)) and (end := words.find(f"</{element[1]}>", element.end())) >= 0:
        words = words[element.end() : end]
    elif label := _LABEL.search(words):
        words = words[label.end() :].strip() or words
    lines = [" ".join(each.split())[:TITLE_CHARACTERS] for each in _BREAK.split(words)]
    return ([each for each in lines if not _ONLY_FRAME.fullmatch(each)] or [*filter(None, lines)])[:MOST_LINES]


def is_telling(lines: Sequence[str]) -> bool:
    return sum(len(each.encode(errors="replace")) for each in lines) >= TELLING_BYTES


def title_of(lines: Sequence[str], times: Mapping[str, int]) -> str:
    """`times` says in how many sessions each line stands."""
    rarest = min((times[each] for each in lines if is_telling([each])), default=0)
    title = " ".join(each for each in lines if not rarest or times[each] <= rarest)
    return title if len(title) <= TITLE_CHARACTERS else f"{title[: TITLE_CHARACTERS - 1].rstrip()}…"
