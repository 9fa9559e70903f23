"""TODO."""

from __future__ import annotations

from onward.errors import StoreError


class ReopenRequiredError(StoreError):
    """The database has closed itself, and nothing works until `open` does."""


class IncompatibleStoreError(Exception):
    """Trying again will not help, so Onward does not start."""


class WrongKeyError(IncompatibleStoreError):
    def __init__(self, where: str, *, has_key: bool, is_sealed: bool) -> None:
        if not is_sealed:
            cause = "is not encrypted, but a key is set. Run `onward encrypt`, or unset ONWARD_STORE_KEY."
        elif has_key:
            cause = "is encrypted with another key than that of ONWARD_STORE_KEY. It was left as it is."
        else:
            cause = "is encrypted. Set ONWARD_STORE_KEY to its key."
        super().__init__(f"The store {where} {cause}")


class NewerSchemaError(IncompatibleStoreError):
    def __init__(self, where: str, found: int, known: int) -> None:
        super().__init__(
            f"The store {where} has schema version {found}, but this Onward knows only up to {known}. "
            "Upgrade Onward, or give another --store."
        )
