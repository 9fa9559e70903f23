"""How a view points to a message of the history: `@42` is the 42nd after the leading system messages."""

from __future__ import annotations


def reference(index: int) -> str:
    return f"@{index + 1}"


def index_of(number: int) -> int:
    return number - 1
