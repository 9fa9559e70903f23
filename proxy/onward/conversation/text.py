"""Fitting text into a number of tokens."""

from __future__ import annotations

from collections.abc import Sequence

from onward.conversation.message import Count

GAP = "\n[... shortened in this copy only ...]\n"


def shorten(text: str, limit: int, count: Count, gap: str = GAP, tokens: int | None = None) -> str:
    """`text` if it fits, else both of its ends around `gap`; empty if not even that fits."""
    tokens = count(text) if tokens is None else tokens
    if tokens <= limit:
        return text
    head, tail = two_ends(text, limit, count, gap, tokens)
    return head + gap + tail if head else ""


def two_ends(text: str, limit: int, count: Count, gap: str, tokens: int) -> tuple[str, str]:
    """The start and the end of a text of `tokens`, which with `gap` between them fit `limit`. Both may be empty."""
    spare = limit - count(gap)
    end = int(len(text) * spare / tokens / 2)
    while end > 0:
        excess = count(text[:end] + gap + text[-end:]) - limit
        if excess <= 0:
            return text[:end], text[-end:]
        end = min(end - 1, int(end * 0.97 * spare / (spare + excess)))
    return "", ""


def head(text: str, limit: int, count: Count) -> str:
    """As much of the start of `text` as fits `limit`, ending with a line where one ends near there."""
    end = len(text)
    while end > 1 and (tokens := count(text[:end])) > limit:
        end = max(1, min(end - 1, int(end * 0.97 * limit / tokens)))
    return text if end == len(text) else text[: text.rfind("\n", end * 3 // 4, end) + 1 or end]


def ends(text: str, characters: int) -> str:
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
