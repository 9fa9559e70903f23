"""Makes a session's title from the user's first request.

The first words of a request are a poor title: harnesses wrap a task in a template, and chats open with "hi". So a title
starts where the task does, skips greetings, and leaves out the lines that other sessions also have.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence, Set

MAX_TITLE_CHARACTERS = 160
# Only so many lines of a request are candidates for its title.
MAX_TASK_LINES = 120
# This is about five words in any script, as UTF-8. "hi there" and "I need help" are shorter.
MIN_INFORMATIVE_BYTES = 24
# Further messages are added to a session's opening until it is this long.
MIN_OPENING_BYTES = 2 * MIN_INFORMATIVE_BYTES

_TASK_WORDS = r"task|issue|description|query|request|problem|question|ticket|goal"
_TASK_TAG = re.compile(rf"(?i)<(\w{{0,20}}(?:{_TASK_WORDS})\w{{0,20}})>")
_TASK_LABEL = re.compile(rf"(?im)^[#* ]{{0,8}}(?:\w{{1,20}} )?(?:{_TASK_WORDS})[* ]{{0,3}}(?::|$)")
_END_OF_EXAMPLES = re.compile(r"(?im)^[-=#* ]{0,20}end of (?:the )?(?:demonstration|example)s?[-=#* ]{0,20}$")
_LINE_OR_SENTENCE_BREAK = re.compile(r"\n|(?<=[.!?])\s|(?<=[。！？])")
# A line of nothing but tags or rules, or a line that only introduces the next.
_BOILERPLATE_LINE = re.compile(r"(?:</?\w+>|\W)*+|.*[:：]\W*")


def task_lines(request: str) -> list[str]:
    """Split a request into lines and sentences, starting where a tag or a label says that the task begins."""
    pieces = _LINE_OR_SENTENCE_BREAK.split(_extract_task(request))
    lines = [" ".join(piece.split())[:MAX_TITLE_CHARACTERS] for piece in pieces]
    content_lines = [line for line in lines if not _BOILERPLATE_LINE.fullmatch(line)]
    if not content_lines:
        content_lines = [line for line in lines if line]
    return content_lines[:MAX_TASK_LINES]


def _extract_task(request: str) -> str:
    text = _END_OF_EXAMPLES.split(request)[-1]
    if tag := _TASK_TAG.search(text):
        end = text.find(f"</{tag[1]}>", tag.end())
        if end >= 0:
            return text[tag.end() : end]
    label = _TASK_LABEL.search(text)
    if label and not _is_afterthought(label):
        return text[label.end() :].strip() or text
    return text


def _is_afterthought(label: re.Match[str]) -> bool:
    """Return whether a label follows the real request, as "One question: ..." may.

    A template's label, by contrast, is a heading or follows a long preamble.
    """
    before = label.string[: label.start()]
    rest_of_line = label.string[label.end() :].partition("\n")[0]
    is_heading = not rest_of_line.strip(" *\r")
    return not is_heading and len(before) <= MAX_TITLE_CHARACTERS and _is_informative([before.strip()])


def opening_lines(messages: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of as many of the first messages as it takes to get past a polite opening.

    Each message is given as its `task_lines`. If no message says anything, the longest message's lines are returned.
    """
    lines: list[str] = []
    for message_lines in messages:
        if _is_informative(message_lines) and _utf8_length(lines) < MIN_OPENING_BYTES:
            lines += message_lines
    if lines:
        return lines
    return list(max(messages, key=lambda message_lines: sum(map(len, message_lines)), default=[]))


def build_title(lines: Sequence[str], all_sessions: Sequence[Set[str]]) -> str:
    """Join a session's opening lines into a title, leaving out those that look like a template's.

    `all_sessions` has the opening lines of every session, including this one.
    """
    own_lines = set(lines)
    session_counts = Counter(line for session in all_sessions for line in session & own_lines)
    lowest_count = min((session_counts[line] for line in lines if _is_informative([line])), default=0)
    if lowest_count:
        # Lines that are another session's whole task are a task that was tried again, and not a template.
        retried_lines = {line for session in all_sessions if session < own_lines for line in session}
        lines = [line for line in lines if session_counts[line] <= lowest_count or line in retried_lines]
    title = " ".join(lines)
    if len(title) <= MAX_TITLE_CHARACTERS:
        return title
    return f"{title[: MAX_TITLE_CHARACTERS - 1].rstrip()}…"


def _is_informative(lines: Sequence[str]) -> bool:
    return _utf8_length(lines) >= MIN_INFORMATIVE_BYTES


def _utf8_length(lines: Sequence[str]) -> int:
    return len("".join(lines).encode(errors="surrogatepass"))
