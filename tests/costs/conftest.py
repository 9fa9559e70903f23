"""The tests of the report use the store's fixtures, and so run once on each database."""

from tests.store.conftest import location, open_store, store

__all__ = ["location", "open_store", "store"]
