"""Fitting text into a number of tokens."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from onward.analysis.text.repetition import likenesses
from onward.history.message import TokenCounter

GAP = "\n[... shortened in this copy only ...]\n"
EXAMPLE_CHARACTERS = 120  # of the pattern that stands for the lines which are left out
MAX_PATTERNS = 3  # that are named for one run of such lines
END_CHARACTERS = 400  # stay at each end even if they repeat: a text says there what it is, and how it ended
SIFTED_CHARACTERS = 500_000  # of a text, half at each end, that are searched for lines that stand out
LONG_LINE = 400  # characters; a longer line is judged by its sentences, or by the records of its JSON
FILLER = 0.01  # the novelty of a line with dozens on its pattern. Such lines go before those of a short list.
_NUMBER = re.compile(r"\d+")
_PIECE_END = re.compile(r"\\n|[.!?] |。|\},")
# An item that the user can name by its number or letter: in a list, in a heading, or in a table's first column.
ITEM = re.compile(
    r"^[#*\s]{0,8}(?:(?:\w{1,10} )?(?:\d{1,3}|[A-H一二三四五])[.):、．）：]|\(?[1-9a-h]\)|\| ?\d{1,3} +\|)", re.M
)
_HEADING = re.compile(r"#{1,6} |\*\*[^*]{1,60}\*\*:?$|\w.{0,60}:$")  # which says what the items under it are
LEAST_LINE = 60  # characters; with fewer, an item of a list is no longer known by its start


def shorten(
    text: str, limit: int, count: TokenCounter, tokens: int | None = None, *, is_sparing: bool = False, source: str = ""
) -> str:
    """`text` if it fits. Else it loses its repeats, and then its middle. Empty if not even its ends fit.

    With `is_sparing`, space that the unique lines leave is not filled with repeats. `source` is the reference that
    restores the text, which each cut then names.
    """
    tokens = count(text) if tokens is None else tokens
    if tokens <= limit or limit <= 0:
        return text if tokens <= limit else ""
    text = without_repeats(text, len(text) * limit // tokens, is_sparing=is_sparing, source=source)
    if (tokens := count(text)) <= limit:
        return text
    gap = gap_in(source)
    head, tail = two_ends(text, limit, count, gap, tokens)
    return head + gap + tail if head else ""


def gap_in(source: str) -> str:
    """Return the mark for a cut in the text that the reference `source` restores."""
    return f"\n[... shortened in this copy only; {source} has it all ...]\n" if source else GAP


def shorten_list(text: str, limit: int, count: TokenCounter, source: str = "") -> str:
    """Keeps the start of every line where it can, since people refer to the items of a list by their numbers."""
    if (tokens := count(text)) <= limit:
        return text
    lines = [line for line in text.split("\n") if line.strip()]
    heads: list[str] = []
    for at, line in enumerate(lines):
        heads_items = _HEADING.match(line) and any(map(ITEM.match, lines[at + 1 : at + 2]))
        if ITEM.match(line) or heads_items or at == 0:
            heads.append(line)
        elif not heads[-1].endswith(" …"):
            heads[-1] += " …"
    for kept, least in ((lines, LEAST_LINE), (heads, LEAST_LINE // 3)) if len(heads) > 1 else ((lines, LEAST_LINE),):
        for margin in (0.9, 0.7):  # the starts of lines have more tokens to the character than the rest
            cap = level([len(line) for line in kept], int(len(text) * limit / tokens * margin) - 3 * len(kept))
            outline = "\n".join(line if len(line) <= cap else f"{_whole_words(line[:cap])} …" for line in kept)
            if cap >= min(least, max(map(len, kept))) and count(outline) <= limit:
                return outline
    return shorten(text, limit, count, tokens, source=source)


def _whole_words(start: str) -> str:
    """Return a text without its last line or word, which may be only part of one, if little is lost by that.

    Half an amount is a false one, and half a line of code cannot be read.
    """
    line_end = start.rfind("\n")
    if line_end > 0 and len(start) - line_end <= len(start) // 3:
        return start[:line_end]
    end = max(start.rfind(" "), line_end)
    if end > 0 and re.search("://|//:", start[end:]):  # a URL, which the end of a text gives backwards
        return start[:end]
    return start[:end] if end > 0 and len(start) - end <= max(len(start) // 8, min(len(start) * 2 // 3, 40)) else start


def without_repeats(text: str, characters: int, *, is_sparing: bool = False, source: str = "") -> str:
    """Brings `text` towards so many characters by leaving out repetitive lines. Unique lines all stay."""
    lines = list(_lines(keep_ends(text, SIFTED_CHARACTERS)))
    alike, copies = likenesses(lines), Counter(lines)
    novelty = [alike[line].novelty / copies[line] for line in lines]
    repeats = [alike[line].is_repetitive or copies[line] > 2 for line in lines]
    filler = [repeat and new < FILLER for repeat, new in zip(repeats, novelty, strict=True)]
    if (spare := characters - len(_without(lines, filler, END_CHARACTERS, source))) >= 0:
        repeats = filler
    else:
        spare = characters - len(_without(lines, repeats, END_CHARACTERS, source))
    more = 0 if is_sparing else max(spare, 0) * 9 // 20  # a little under half for each end, as tokens vary in length
    return _without(lines, repeats, min(END_CHARACTERS, characters // 3) + more, source)


def _lines(text: str) -> Iterator[str]:
    for line in text.splitlines(keepends=True):
        start = 0
        for edge in _PIECE_END.finditer(line) if len(line) > LONG_LINE else ():
            yield line[start : edge.end()]
            start = edge.end()
        if start < len(line):
            yield line[start:]


def _without(lines: list[str], expendable: list[bool], at_each_end: int, source: str) -> str:
    total, start, goes = sum(map(len, lines)), 0, []
    for line, is_expendable in zip(lines, expendable, strict=True):
        goes.append(is_expendable and at_each_end <= start <= total - at_each_end - len(line))
        start += len(line)
    kept = []
    for is_gone, group in groupby(zip(lines, goes, strict=True), lambda each: each[1]):
        run = [line for line, _ in group]
        text = "".join(run)
        mark = _mark_for(run, source) if is_gone and len(run) > 1 else text
        kept.append(mark if 2 * len(mark) < len(text) else text)
    return "".join(kept)


def _mark_for(lines: list[str], source: str) -> str:
    """Return the mark that stands for repetitive lines. It says what they have in common, which is always true."""
    where = f" ({source} has them)" if source else ""
    opening = f"[... {len(lines)} lines left out of this copy{where}"
    patterns = Counter(_NUMBER.sub("#", line.strip()) for line in lines if line.strip())
    if not patterns:
        return f"{opening}, all blank ...]\n"
    if len(patterns) <= MAX_PATTERNS and all(len(each) <= EXAMPLE_CHARACTERS for each in patterns):
        listed = " or ".join(f'"{_with_values(pattern, lines)}"' for pattern in patterns)
        note = ", where # is a number" if "#" in listed else ""
        return f"{opening}; each is {listed}{note} ...]\n"
    first, *others = patterns
    common = set(first.split()).intersection(*map(str.split, others))
    words = " ".join(dict.fromkeys(word for word in first.split() if word in common))
    words = f"{words} "[:EXAMPLE_CHARACTERS].rpartition(" ")[0]
    if any(map(str.isalpha, words)):
        return f'{opening}; each has the words "{words}", where # is a number ...]\n'
    example = next(line.strip() for line in lines if line.strip())[:EXAMPLE_CHARACTERS]
    return f'{opening}; their words recur in other lines, and the first begins "{example}" ...]\n'


def _with_values(pattern: str, lines: list[str]) -> str:
    """Return a pattern with each number that takes few values spelt out, so that one 500 among 200s shows."""
    alike = [line.strip() for line in lines if _NUMBER.sub("#", line.strip()) == pattern]
    columns = zip(*map(_NUMBER.findall, alike), strict=False)
    values = (sorted(set(column)) for column in columns)
    return _NUMBER.sub(lambda _: _alternatives(next(values, [])), alike[0])


def _alternatives(values: list[str]) -> str:
    if not values or len(values) > MAX_PATTERNS or max(map(len, values)) > EXAMPLE_CHARACTERS // 10:
        return "#"
    return values[0] if len(values) == 1 else f"({' or '.join(values)})"


def two_ends(text: str, limit: int, count: TokenCounter, gap: str, tokens: int) -> tuple[str, str]:
    """The start and the end of a text of `tokens`, which with `gap` between them fit `limit`. Both may be empty."""
    spare = limit - count(gap)
    end = int(len(text) * spare / tokens / 2)
    while end > 0:
        head, tail = _whole_words(text[:end]), _whole_words(text[: -end - 1 : -1])[::-1]
        if (excess := count(head + gap + tail) - limit) <= 0:
            return head, tail
        end = min(end - 1, int(end * 0.97 * spare / (spare + excess)))
    return "", ""


def head(text: str, limit: int, count: TokenCounter) -> str:
    """As much of the start of `text` as fits `limit`, ending with a line where one ends near there."""
    end = len(text)
    while end > 1 and (tokens := count(text[:end])) > limit:
        end = max(1, min(end - 1, int(end * 0.97 * limit / tokens)))
    return text if end == len(text) else text[: text.rfind("\n", end * 3 // 4, end) + 1 or end]


def keep_ends(text: str, characters: int) -> str:
    """`shorten` by characters, where an exact count is not worth its cost."""
    half = characters // 2
    return text if len(text) <= characters + len(GAP) else text[:half] + GAP + text[-half:]


def level(sizes: Sequence[int], total: int) -> int:
    """The highest cap on each of `sizes` that keeps their sum within `total`."""
    left = total
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > left:
            return max(0, left // (len(sizes) - done))
        left -= size
    return max(sizes, default=0)
