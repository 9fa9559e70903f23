"""Fits a text into a number of tokens, and marks each place where something was cut.

A text loses its repetitive lines first, and then its middle. A list keeps the start of every item instead. Several
functions take a `reference`, such as "@42", by which the model can recall the whole text; each marker then names it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from onward.analysis.text.repetition import drop_repetitive_lines
from onward.history.message import TokenCounter

CUT_MARKER = "\n[... shortened in this copy only ...]\n"
# Only so much of a text, half from each end, is searched for the lines that stand out.
MAX_SCANNED_CHARACTERS = 500_000
# A length that is scaled to fit a token limit is reduced by this factor too, so that it rarely needs another try.
UNDERSHOOT = 0.97
# Avoiding half a word may cost up to this much of even a short text.
MAX_PARTIAL_WORD_CHARACTERS = 40
# It may cost this share of a long text, and never more than the second share of a short text.
PARTIAL_WORD_SHARE = 1 / 8
MAX_PARTIAL_WORD_SHARE = 2 / 3
# Avoiding half a line may cost this share of a text.
PARTIAL_LINE_SHARE = 1 / 3
# A text that is cut to a token limit ends at a line break, if that keeps this share of what fits.
MIN_WHOLE_LINES_SHARE = 3 / 4

# With fewer characters, a line of a list can no longer be recognised by its start.
MIN_LINE_START_CHARACTERS = 60
# As a last resort, when only the items and their headings are kept, they may be cut to this length.
MIN_ITEM_START_CHARACTERS = 20
# The shares of its estimated space that an outline tries to fill. The starts of lines have more tokens to the
# character than the rest, so the estimate is too high.
OUTLINE_FILL_SHARES = (0.9, 0.7)
# The ellipsis, its space and the line break on each line of an outline.
OUTLINE_LINE_OVERHEAD_CHARACTERS = 3

# An item that the user can name by its number or letter: in a list, in a heading, or in a table's first column.
LIST_ITEM = re.compile(
    r"^[#*\s]{0,8}(?:(?:\w{1,10} )?(?:\d{1,3}|[A-H一二三四五])[.):、．）：]|\(?[1-9a-h]\)|\| ?\d{1,3} +\|)", re.M
)
# A heading, which says what the items under it are.
_HEADING = re.compile(r"#{1,6} |\*\*[^*]{1,60}\*\*:?$|\w.{0,60}:$")
# `split_ends` reverses the end of a text in order to trim it, so a URL may also read backwards.
_URL_SCHEME_SEPARATOR = re.compile("://|//:")


def shorten(
    text: str,
    max_tokens: int,
    count_tokens: TokenCounter,
    text_tokens: int | None = None,
    *,
    fill: bool = True,
    reference: str = "",
) -> str:
    """Return a text within `max_tokens`: the same object if it fits, and "" if not even its two ends fit.

    Pass `text_tokens` if the text has already been counted. Without `fill`, space that the unique lines leave is not
    filled with repetitive lines.
    """
    if text_tokens is None:
        text_tokens = count_tokens(text)
    if text_tokens <= max_tokens:
        return text
    if max_tokens <= 0:
        return ""

    max_characters = len(text) * max_tokens // text_tokens
    scanned = keep_ends(text, MAX_SCANNED_CHARACTERS)
    text = drop_repetitive_lines(scanned, max_characters, fill=fill, reference=reference)
    text_tokens = count_tokens(text)
    if text_tokens <= max_tokens:
        return text

    marker = CUT_MARKER
    if reference:
        marker = f"\n[... shortened in this copy only; {reference} has it all ...]\n"
    start, end = split_ends(text, max_tokens, count_tokens, marker, text_tokens)
    if not start:
        return ""
    return start + marker + end


def shorten_list(text: str, max_tokens: int, count_tokens: TokenCounter, reference: str = "") -> str:
    """Shorten a text that holds a list. Every item keeps its start if possible, since people name items by number."""
    text_tokens = count_tokens(text)
    if text_tokens <= max_tokens:
        return text

    lines = [line for line in text.split("\n") if line.strip()]
    attempts = [(lines, MIN_LINE_START_CHARACTERS)]
    item_lines = _keep_items_and_headings(lines)
    if len(item_lines) > 1:
        attempts.append((item_lines, MIN_ITEM_START_CHARACTERS))

    estimated_characters = len(text) * max_tokens / text_tokens
    for kept_lines, min_length in attempts:
        lengths = [len(line) for line in kept_lines]
        overhead = OUTLINE_LINE_OVERHEAD_CHARACTERS * len(kept_lines)
        for share in OUTLINE_FILL_SHARES:
            max_length = equal_share_cap(lengths, int(estimated_characters * share) - overhead)
            if max_length < min(min_length, max(lengths)):
                continue
            outline = "\n".join(_cut_line(line, max_length) for line in kept_lines)
            if count_tokens(outline) <= max_tokens:
                return outline
    return shorten(text, max_tokens, count_tokens, text_tokens, reference=reference)


def _keep_items_and_headings(lines: list[str]) -> list[str]:
    """Return the first line, each item's first line and each heading over items. An ellipsis stands for the rest."""
    kept: list[str] = []
    for index, line in enumerate(lines):
        is_before_item = index + 1 < len(lines) and LIST_ITEM.match(lines[index + 1])
        if index == 0 or LIST_ITEM.match(line) or (is_before_item and _HEADING.match(line)):
            kept.append(line)
        elif not kept[-1].endswith(" …"):
            kept[-1] += " …"
    return kept


def _cut_line(line: str, max_characters: int) -> str:
    if len(line) <= max_characters:
        return line
    return f"{_drop_partial_ending(line[:max_characters])} …"


def _drop_partial_ending(text: str) -> str:
    """Return a text that was just cut without its last line or word, which may be incomplete, if little is lost.

    Half an amount is a false amount, and half a line of code cannot be read.
    """
    last_line_break = text.rfind("\n")
    if last_line_break > 0 and len(text) - last_line_break <= PARTIAL_LINE_SHARE * len(text):
        return text[:last_line_break]
    last_break = max(text.rfind(" "), last_line_break)
    if last_break <= 0:
        return text
    last_word = text[last_break:]
    acceptable_loss = max(
        PARTIAL_WORD_SHARE * len(text), min(MAX_PARTIAL_WORD_SHARE * len(text), MAX_PARTIAL_WORD_CHARACTERS)
    )
    if len(last_word) <= acceptable_loss or _URL_SCHEME_SEPARATOR.search(last_word):
        return text[:last_break]
    return text


def split_ends(
    text: str, max_tokens: int, count_tokens: TokenCounter, marker: str, text_tokens: int
) -> tuple[str, str]:
    """Return a start and an end of a text that fit `max_tokens` with `marker` between them. Both may be empty."""
    available = max_tokens - count_tokens(marker)
    length = int(len(text) * available / text_tokens / 2)
    while length > 0:
        start = _drop_partial_ending(text[:length])
        reversed_end = text[-length:][::-1]
        end = _drop_partial_ending(reversed_end)[::-1]
        excess = count_tokens(start + marker + end) - max_tokens
        if excess <= 0:
            return start, end
        length = min(length - 1, int(length * UNDERSHOOT * available / (available + excess)))
    return "", ""


def keep_start(text: str, max_tokens: int, count_tokens: TokenCounter) -> str:
    """Return as much of a text's start as fits `max_tokens`. It ends with a line, if one ends in its last quarter."""
    length = len(text)
    while length > 1:
        tokens = count_tokens(text[:length])
        if tokens <= max_tokens:
            break
        length = max(1, min(length - 1, int(length * UNDERSHOOT * max_tokens / tokens)))
    if length == len(text):
        return text
    last_line_break = text.rfind("\n", int(MIN_WHOLE_LINES_SHARE * length), length)
    if last_line_break >= 0:
        return text[: last_line_break + 1]
    return text[:length]


def keep_ends(text: str, max_characters: int) -> str:
    """Cut the middle out of a text by characters, for places where counting tokens is not worth its cost."""
    if len(text) <= max_characters + len(CUT_MARKER):
        return text
    half = max_characters // 2
    return text[:half] + CUT_MARKER + text[-half:]


def equal_share_cap(sizes: Sequence[int], total: int) -> int:
    """Return the highest cap on each of `sizes` that keeps their sum within `total`.

    Small items stay whole, and the large items share what is left equally.
    """
    remaining = total
    for whole_count, size in enumerate(sorted(sizes)):
        sharing_count = len(sizes) - whole_count
        if size * sharing_count > remaining:
            return max(0, remaining // sharing_count)
        remaining -= size
    return max(sizes, default=0)


def join_nonempty(separator: str, texts: Iterable[str]) -> str:
    """Join the texts that are not empty."""
    return separator.join(filter(None, texts))
