"""Cursors for lists that are read a page at a time.

Each page has a `next` cursor, which names the page's last item and is None on the last page. So a list that grows while
it is being read repeats no item.
"""

from __future__ import annotations

import math
from typing import NamedTuple

DEFAULT_PAGE_SIZE = 100


class BadCursorError(ValueError):
    """A client gave a cursor that no page could have given it."""

    def __init__(self) -> None:
        super().__init__("`cursor` must be the `next` of an earlier page.")


class SessionCursor(NamedTuple):
    """A position in a list of sessions. Such a list is in descending order of these two fields."""

    updated: float
    key: str

    @classmethod
    def parse(cls, text: str) -> SessionCursor:
        """Reverse `encode`. Raises `BadCursorError` for any other text."""
        updated_text, _, key = text.partition("_")
        try:
            updated = float(updated_text)
        except ValueError:
            raise BadCursorError from None
        if not math.isfinite(updated) or not key.isalnum():
            raise BadCursorError
        return cls(updated, key)

    def encode(self) -> str:
        """Return the text that a client passes back as `cursor`."""
        return f"{self.updated!r}_{self.key}"
