"""The store's specific errors.

A `StoreError` (see `onward.errors`) is temporary, and Onward goes on serving calls without the store. An
`IncompatibleStoreError` is permanent, and stops Onward from starting.
"""

from __future__ import annotations

from onward.errors import StoreError


class ReopenRequiredError(StoreError):
    """The database has closed itself, and nothing works until it has been opened again."""


class IncompatibleStoreError(Exception):
    """The store cannot be opened with these settings or by this release, and retrying will not help."""


class WrongKeyError(IncompatibleStoreError):
    """The configured encryption key, or the lack of a key, does not match the store."""

    def __init__(self, description: str, *, has_key: bool, is_encrypted: bool) -> None:
        if not is_encrypted:
            cause = "is not encrypted, but a key is set. Run `onward encrypt`, or unset ONWARD_STORE_KEY."
        elif has_key:
            cause = "is encrypted with a key other than ONWARD_STORE_KEY. Nothing was changed."
        else:
            cause = "is encrypted. Set ONWARD_STORE_KEY to its key."
        super().__init__(f"The store {description} {cause}")


class NewerSchemaError(IncompatibleStoreError):
    """A later release of Onward has migrated the store to a schema that this release does not know."""

    def __init__(self, description: str, version: int, latest_version: int) -> None:
        super().__init__(
            f"The store {description} has schema version {version}, but this Onward knows only up to {latest_version}. "
            "Upgrade Onward, or use another --store."
        )
