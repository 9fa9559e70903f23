"""Shortening what a user has pasted more than once, such as the same log after each failed attempt."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import groupby

from onward.transcript.text import END_CHARACTERS

MIN_REPEATED_CHARACTERS = 300  # a shorter run of lines is hardly longer than the mark that would replace it
_CLOCK = re.compile(r"\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:\d\d[.,\d]*")


def without_repeated_pastes(messages: Mapping[int, str], references: Mapping[int, str]) -> dict[int, str]:
    """Return the messages that repeat a later one, without those lines. Both ends of each message stay.

    `messages` holds the user's words by index, oldest first. Lines count as the same if only their timestamps differ.
    """
    shortened = {}
    later_lines: set[str] = set()
    for index, text in reversed(list(messages.items())):
        if len(text) < MIN_REPEATED_CHARACTERS:
            continue
        lines = text.splitlines(keepends=True)
        keys = [_CLOCK.sub("", line).strip() for line in lines]
        shorter = _without(lines, [key in later_lines for key in keys], references[index])
        if len(shorter) < len(text):
            shortened[index] = shorter
        later_lines.update(keys)
    return shortened


def _without(lines: list[str], repeats: list[bool], reference: str) -> str:
    total = sum(map(len, lines))
    goes = []
    start = 0
    for line, is_repeat in zip(lines, repeats, strict=True):
        goes.append(is_repeat and END_CHARACTERS <= start <= total - END_CHARACTERS - len(line))
        start += len(line)
    where = f"; {reference} has them" if reference else ""
    kept = []
    for is_gone, group in groupby(zip(lines, goes, strict=True), lambda each: each[1]):
        run = [line for line, _ in group]
        if is_gone and sum(map(len, run)) >= MIN_REPEATED_CHARACTERS:
            kept.append(f"[... {len(run)} lines that the user pasted again later are left out{where} ...]\n")
        else:
            kept += run
    return "".join(kept)
