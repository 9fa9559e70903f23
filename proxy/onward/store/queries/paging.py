"""TODO."""

from __future__ import annotations

DEFAULT_PAGE_SIZE = 100


class BadCursorError(ValueError):
    def __init__(self) -> None:
        super().__init__("`cursor` must be the `next` of an earlier page.")
