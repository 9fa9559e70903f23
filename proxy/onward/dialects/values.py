"""Reading JSON of any shape: what is missing, or of another type, reads as empty."""

from __future__ import annotations

from typing import Any


def dig(value: Any, *path: str | int) -> Any:
    """The value at `path`, or None if the way there has another shape."""
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


def number(value: Any, *path: str | int) -> int:
    found = dig(value, *path)
    return found if type(found) is int and found > 0 else 0


def listed(value: Any, *path: str | int) -> list[Any]:
    found = dig(value, *path)
    return found if isinstance(found, list) else []


def string(value: Any, *path: str | int) -> str:
    found = dig(value, *path)
    return found if isinstance(found, str) else ""
